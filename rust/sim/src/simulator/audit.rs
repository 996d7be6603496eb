// SPDX-License-Identifier: GPL-2.0

//! Checks of what the initiator sends that no target could make, because they need the PDUs that
//! get lost, or the time at which the initiator noticed a loss.

use crate::wire::{at, opcode, precedes, Pdu, NO_TAG};
use proto::cid::{Cid, MAX_CONNECTIONS};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The TASK REASSIGNs, one other function and one logout.
const MOST_UNANSWERED: usize = 32 + 2;
const MOST_PINGS_PER_SECOND: usize = 3;

#[derive(Default)]
struct Connection {
    highest_cmd_sn: Option<u32>,
    /// The tags of immediate requests other than pings.
    unanswered: BTreeSet<u32>,
    /// When the pings since the last answer to one were sent.
    pings: VecDeque<u64>,
    /// By tag, how many unsolicited Data-Out PDUs have followed the command or its latest retry.
    unsolicited: BTreeMap<u32, u32>,
}

/// What is known of a session since its leading login.
#[derive(Default)]
pub struct Audit {
    connections: [Connection; MAX_CONNECTIONS],
    next_cmd_sn: Option<u32>,
    /// When Time2Wait is over for each connection that was lost.
    respites: [u64; MAX_CONNECTIONS],
}

impl Audit {
    pub fn note_loss(&mut self, cid: Cid, respite_until: u64) {
        self.respites[cid.index()] = respite_until;
    }

    /// Whether a PDU is a command that has been sent before.
    pub fn is_retry(&self, pdu: &Pdu) -> bool {
        pdu.opcode() == opcode::SCSI_COMMAND
            && self
                .next_cmd_sn
                .is_some_and(|next| precedes(pdu.word(at::CMD_SN), next))
    }

    pub fn check_sent(&mut self, now: u64, cid: Cid, pdu: &Pdu) {
        let is_retry = self.is_retry(pdu);
        let connection = &mut self.connections[cid.index()];
        let is_recovery = match pdu.opcode() {
            opcode::LOGIN_REQUEST => pdu.tsih() != 0,
            opcode::LOGOUT_REQUEST => pdu.bhs[1] & 0x7f == 2,
            _ => false,
        };
        assert!(
            !is_recovery || now >= self.respites[usize::from(pdu.cid())],
            "a recovery began before Time2Wait"
        );
        if pdu.opcode() == opcode::SCSI_COMMAND {
            connection.unsolicited.insert(pdu.itt(), 0);
        }
        match pdu.opcode() {
            opcode::LOGIN_REQUEST if pdu.tsih() == 0 => *self = Self::default(),
            opcode::LOGIN_REQUEST => *connection = Connection::default(),
            opcode::SCSI_COMMAND if !is_retry => {
                let cmd_sn = pdu.word(at::CMD_SN);
                let highest = connection.highest_cmd_sn.replace(cmd_sn);
                assert!(
                    highest.is_none_or(|highest| precedes(highest, cmd_sn)),
                    "CmdSN does not rise on a connection"
                );
                let next = self.next_cmd_sn.replace(cmd_sn.wrapping_add(1));
                assert!(
                    next.is_none_or(|next| next == cmd_sn),
                    "a CmdSN was skipped"
                );
            }
            opcode::DATA_OUT if pdu.word(at::TTT) == NO_TAG => {
                let data_sn = pdu.word(at::DATA_SN);
                assert!(
                    connection.unsolicited.insert(pdu.itt(), data_sn + 1) == Some(data_sn),
                    "unsolicited data is repeated or skipped"
                );
            }
            opcode::NOP_OUT if pdu.itt() != NO_TAG => {
                connection.pings.retain(|&then| now < then + 1000);
                connection.pings.push_back(now);
                assert!(
                    connection.pings.len() <= MOST_PINGS_PER_SECOND,
                    "too many pings"
                );
            }
            opcode::TMF_REQUEST | opcode::LOGOUT_REQUEST => {
                connection.unanswered.insert(pdu.itt());
                assert!(
                    connection.unanswered.len() <= MOST_UNANSWERED,
                    "too many immediate requests are unanswered"
                );
            }
            _ => {}
        }
    }

    pub fn note_answer(&mut self, cid: Cid, pdu: &Pdu) {
        let connection = &mut self.connections[cid.index()];
        match (pdu.opcode(), pdu.data.first_chunk()) {
            (opcode::NOP_IN, _) if pdu.itt() != NO_TAG => connection.pings.clear(),
            (opcode::REJECT, Some(&rejected)) => {
                connection
                    .unanswered
                    .remove(&Pdu::from_header(rejected).itt());
            }
            _ => drop(connection.unanswered.remove(&pdu.itt())),
        }
    }
}
