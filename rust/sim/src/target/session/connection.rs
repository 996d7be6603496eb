// SPDX-License-Identifier: GPL-2.0

//! Holds what a session keeps for each connection, and the numbering of what is sent on it.

use super::Session;
use crate::{
    target::{login::Login, Target},
    wire::{at, opcode, precedes, Pdu, FINAL, NO_TAG},
};
use proto::params::Params;
use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Live,
    /// Its transport went at this time, and its tasks are still allegiant to it.
    Lost(u64),
    /// It was logged out for recovery at this time, and its tasks can be reassigned.
    LoggedOut(u64),
}

#[derive(Default)]
pub(super) struct Connection {
    pub cid: u16,
    pub state: State,
    pub params: Params,
    /// Whether a PDU has shown that the initiator saw the login succeed.
    pub has_spoken: bool,
    pub stat_sn: u32,
    pub exp_stat_sn: u32,
    /// That of the latest PDU, whether or not it made sense.
    pub heard_exp_stat_sn: u32,
    pub unacknowledged: VecDeque<Pdu>,
    pub highest_cmd_sn: Option<u32>,
    /// Tags for which PDUs may still be on their way.
    pub aborted: BTreeSet<u32>,
    /// Tags for which FastAbort forbids further Data-Out.
    pub silenced: BTreeSet<u32>,
    /// The StatSN and LUN of each Task Termination event that awaits its NOP-Out.
    pub terminations: Vec<(u32, [u8; 8])>,
    /// The StatSNs of unacknowledged answers to TASK REASSIGN.
    pub reassign_answers: BTreeSet<u32>,
    pub ignored_reassigns: usize,
    pub last_reassign: Option<u64>,
    pub last_data_out: u64,
    pub last_ping: u64,
}

impl Connection {
    pub fn is_live(&self) -> bool {
        self.state == State::Live
    }

    pub fn is_logged_out(&self) -> bool {
        matches!(self.state, State::LoggedOut(_))
    }
}

impl Session {
    pub fn has_room_for(&self, cid: u16) -> bool {
        let others = self
            .connections
            .values()
            .filter(|other| other.is_live() && other.cid != cid);
        others.count() < self.terms.max_connections as usize
    }

    /// Adds a connection, and sends it the last Login Response.
    pub fn join(&mut self, target: &mut Target, id: usize, now: u64, login: &Login, response: Pdu) {
        self.now = now;
        self.reinstate(target, login);
        let mut connection = Connection {
            cid: login.cid,
            stat_sn: login.stat_sn,
            exp_stat_sn: login.stat_sn,
            heard_exp_stat_sn: login.stat_sn,
            ..Connection::default()
        };
        connection.params.clone_from(&login.params);
        self.connections.insert(id, connection);
        self.send(target, id, response);
    }

    pub(super) fn connection(&mut self, id: usize) -> &mut Connection {
        self.connections.get_mut(&id).unwrap()
    }

    pub(super) fn live(&self) -> Vec<usize> {
        self.connections
            .iter()
            .filter(|(_, connection)| connection.is_live())
            .map(|(&id, _)| id)
            .collect()
    }

    pub(super) fn handle_acknowledgement(
        &mut self,
        target: &mut Target,
        id: usize,
        exp_stat_sn: u32,
    ) {
        let connection = self.connections.get_mut(&id).unwrap();
        let exp_stat_sn = match target.options.miscounts_statuses() {
            true => connection.stat_sn,
            false => exp_stat_sn,
        };
        target.check(
            !precedes(exp_stat_sn, connection.exp_stat_sn),
            "ExpStatSN went back",
        );
        target.check(
            !precedes(connection.stat_sn, exp_stat_sn),
            "ExpStatSN is ahead of StatSN",
        );
        connection.exp_stat_sn = exp_stat_sn;
        while connection
            .unacknowledged
            .front()
            .is_some_and(|pdu| precedes(pdu.word(at::STAT_SN), exp_stat_sn))
        {
            let pdu = connection.unacknowledged.pop_front().unwrap();
            let stat_sn = pdu.word(at::STAT_SN);
            connection.reassign_answers.remove(&stat_sn);
            // The tag may be another task's by now.
            if self
                .tasks
                .get(&pdu.itt())
                .is_some_and(|task| task.connection == id && task.stat_sn == Some(stat_sn))
            {
                self.tasks.remove(&pdu.itt());
            }
        }
    }

    pub(super) fn send_nop(&mut self, target: &mut Target, id: usize, wants_reply: bool) {
        self.connection(id).last_ping = self.now;
        let ttt = if wants_reply {
            self.now as u32 & 0xffff
        } else {
            NO_TAG
        };
        self.send(
            target,
            id,
            Pdu::new(opcode::NOP_IN, FINAL, NO_TAG).with(at::TTT, ttt),
        );
    }

    pub(super) fn reject(&mut self, target: &mut Target, id: usize, pdu: &Pdu, reason: u8) {
        let reject = Pdu::new(opcode::REJECT, FINAL, NO_TAG).with_bytes(2, &[reason]);
        self.respond(target, id, reject.with_data(pdu.bhs.to_vec()));
    }

    /// Sends a response with the connection's next StatSN, and returns that.
    pub(super) fn respond(&mut self, target: &mut Target, id: usize, mut pdu: Pdu) -> u32 {
        let connection = self.connection(id);
        let stat_sn = connection.stat_sn;
        pdu.set(at::STAT_SN, stat_sn);
        connection.stat_sn = stat_sn.wrapping_add(1);
        connection.unacknowledged.push_back(pdu.clone());
        self.send(target, id, pdu);
        stat_sn
    }

    pub(super) fn send(&mut self, target: &mut Target, id: usize, mut pdu: Pdu) {
        self.update_window(target);
        if !pdu.is_numbered() && pdu.opcode() != opcode::DATA_IN {
            pdu.set(at::STAT_SN, self.connections[&id].stat_sn);
        }
        pdu.set(at::EXP_CMD_SN, self.exp_cmd_sn);
        pdu.set(at::MAX_CMD_SN, self.max_cmd_sn);
        target.queue(id, self.distort(&target.options, id, pdu));
    }
}
