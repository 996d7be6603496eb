// SPDX-License-Identifier: GPL-2.0

//! Models a TCP connection, which begins before its place in a session and may outlast it.

use super::{login::Login, Habit, Target};
use crate::wire::{at, opcode, precedes, Digests, Pdu, NO_TAG};
use std::collections::VecDeque;

/// A Logout Request that closes a connection.
#[derive(Clone, Copy)]
pub struct Farewell {
    pub cmd_sn: u32,
    pub came_this_way: bool,
}

#[derive(Default)]
pub struct Transport {
    /// The portal group that it has reached.
    pub group: u16,
    pub login: Option<Box<Login>>,
    /// The Login Request whose answer waits for the backend.
    pub delayed: Option<Pdu>,
    /// Set once the login has succeeded.
    pub tsih: Option<u16>,
    pub cid: u16,
    pub digests: Digests,
    pub outgoing: VecDeque<(Pdu, Digests)>,
    pub is_closed: bool,
    pub farewell: Option<Farewell>,
}

impl Transport {
    /// Whether this is a request that was made after the logout (section 11.14). If that came
    /// another way, only a CmdSN can show it.
    pub fn follows_logout(&self, pdu: &Pdu) -> bool {
        self.farewell.is_some_and(|farewell| match pdu.opcode() {
            _ if !pdu.is_header_intact => false,
            opcode::SCSI_COMMAND => !precedes(pdu.word(at::CMD_SN), farewell.cmd_sn),
            opcode::TMF_REQUEST | opcode::TEXT_REQUEST | opcode::NOP_OUT => {
                farewell.came_this_way && pdu.itt() != NO_TAG
            }
            _ => false,
        })
    }
}

impl Target {
    pub(super) fn queue(&mut self, id: usize, mut pdu: Pdu) {
        for (habit, field) in [(Habit::ZeroIsid, 8..14), (Habit::ZeroTsih, 14..16)] {
            if pdu.opcode() == opcode::LOGIN_RESPONSE && self.options.has(habit) {
                pdu.bhs[field].fill(0);
            }
        }
        if let Some(transport) = self
            .transports
            .get_mut(&id)
            .filter(|transport| !transport.is_closed)
        {
            transport.outgoing.push_back((pdu, transport.digests));
            self.stirred.insert(id);
        }
    }

    /// Nothing more is taken or queued.
    pub(super) fn shut(&mut self, id: usize) {
        if let Some(transport) = self
            .transports
            .get_mut(&id)
            .filter(|transport| !transport.is_closed)
        {
            transport.is_closed = true;
            self.report.connections -= usize::from(transport.tsih.is_some());
            self.stirred.insert(id);
        }
    }
}
