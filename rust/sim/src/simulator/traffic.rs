// SPDX-License-Identifier: GPL-2.0

//! Moves bytes between the sockets and their two ends.

use super::{
    network::{Flight, Socket},
    World,
};
use crate::wire::{at, opcode, Pdu};
use proto::{cid::Cid, failure::Failure, session::ConnectionActivity, trouble::Trouble};
use rand::Rng;

/// Two of the supervisor's ticks, and the time after which a connection counts as stalled.
const STALL_NOTICED_MS: u64 = 1600;

const REFUSED: Trouble = Trouble::Connect(111);

impl World {
    /// When what is sent now arrives.
    pub(super) fn arrival(&mut self) -> u64 {
        self.now + self.scenario.delay_ms + self.rng.gen_range(0..=self.scenario.jitter_ms)
    }

    pub(super) fn deliver_to_target(&mut self, socket: &mut Socket) {
        if socket.connects_at.take_if(|at| *at <= self.now).is_some() {
            let is_accepted = self.now >= self.faults.unreachable_until;
            socket.id = is_accepted.then(|| self.target.accept_in(socket.group));
            self.initiator.handle_connect(
                socket.cid.unwrap(),
                is_accepted.then_some(()).ok_or(REFUSED),
            );
        }
        let (Some(id), before) = (socket.id, socket.delivered) else {
            return;
        };
        while let Some(flight) = socket.to_target.poll(self.now) {
            socket.delivered = flight.position;
            if let Some((pdu, length)) = Pdu::decode(&flight.bytes, self.target.digests(id)) {
                assert_eq!(length, flight.bytes.len());
                self.target.handle_pdu(id, self.now, pdu);
            }
        }
        if socket.delivered > before {
            socket.to_initiator.push(Flight {
                arrival: self.arrival(),
                bytes: Vec::new(),
                position: socket.delivered,
            });
        }
        if socket.to_target.has_ended(self.now) {
            self.target.close(id, self.now);
            socket.id = None;
        }
    }

    pub(super) fn send_from_target(&mut self, socket: &mut Socket) {
        let Some(id) = socket.id else {
            return;
        };
        while let Some((pdu, digests)) = self.target.poll_transmit(id) {
            if let Some(cid) = socket.cid {
                self.audit.note_answer(cid, &pdu);
                self.note_milestones(&pdu);
                self.launch(socket, pdu, digests, socket.delivered);
            }
        }
        if self.target.is_closed(id) {
            socket.to_initiator.sever(Some(self.arrival()));
            self.target.close(id, self.now);
            socket.id = None;
        }
    }

    pub(super) fn deliver_to_initiator(&mut self, socket: &mut Socket) {
        let Some(cid) = socket.cid.filter(|&cid| self.initiator.is_attached(cid)) else {
            return;
        };
        while let Some(mut flight) = socket.to_initiator.poll(self.now) {
            self.initiator.datamover(cid).acked = flight.position;
            socket.stuck.take_if(|_| !flight.bytes.is_empty());
            let mut taken = 0;
            while taken < flight.bytes.len() {
                let length = self.rng.gen_range(1..=self.scenario.max_tcp_segment);
                let end = flight.bytes.len().min(taken + length);
                let mut segment = &flight.bytes[taken..end];
                self.initiator.receive(cid, &mut segment);
                taken = end - segment.len();
                if taken < end {
                    flight.bytes.drain(..taken);
                    return socket.to_initiator.flights.push_front(flight);
                }
            }
        }
        if socket.to_initiator.has_ended(self.now) {
            self.initiator
                .datamover(cid)
                .connection()
                .handle_failure(Failure::Closed);
        }
    }

    pub(super) fn send_from_initiator(&mut self, socket: &mut Socket) {
        let Some(cid) = socket.cid.filter(|&cid| self.initiator.is_attached(cid)) else {
            return;
        };
        let datamover = self.initiator.datamover(cid);
        let stuck = socket.stuck.filter(|&(acked, _)| acked == datamover.acked);
        while self.initiator.datamover(cid).is_writable() {
            let round = self.initiator.datamover(cid).transmit();
            if round.is_empty() {
                break;
            }
            for sent in round {
                if sent.pdu.opcode() == opcode::SCSI_COMMAND && !self.audit.is_retry(&sent.pdu) {
                    self.check_new_command(cid, stuck.map_or(0, |(_, since)| self.now - since));
                }
                self.note_milestones(&sent.pdu);
                self.launch(socket, sent.pdu.clone(), sent.digests, sent.end);
                self.audit.check_sent(self.now, cid, &sent.pdu);
            }
        }
        let datamover = self.initiator.datamover(cid);
        socket.stuck =
            stuck.or((datamover.sent > datamover.acked).then_some((datamover.acked, self.now)));
    }

    fn check_new_command(&mut self, cid: Cid, stuck_ms: u64) {
        assert!(
            self.disrupted_session != Some(self.target.report.logins),
            "a command could overtake a disrupted one, because the session was not reinstated"
        );
        let is_well = |other| {
            matches!(
                self.initiator.session.describe(other),
                Some((ConnectionActivity::LoggedIn, ..))
            )
        };
        // No command moves to another connection during a reset, and the gate makes resets too.
        assert!(
            stuck_ms.min(self.now - self.managed_at) < STALL_NOTICED_MS
                || self.scenario.has_management
                || self.scenario.has_churn
                || self.initiator.session.choice().writer() == Some(cid)
                || self.initiator.has_just_stopped_choosing(cid)
                || !self.logged_in.without(cid).any(is_well),
            "a stalled connection took a number: {cid:?}, stuck for {stuck_ms} ms"
        );
    }

    fn note_milestones(&mut self, pdu: &Pdu) {
        let milestone = match (pdu.opcode(), pdu.bhs[1] & 0x7f, pdu.bhs[2]) {
            (opcode::LOGOUT_REQUEST, 1, _) => "a connection logged out",
            (opcode::LOGOUT_RESPONSE, _, 1) => "CID not found",
            (opcode::TMF_REQUEST, 8, _) if pdu.word(at::EXP_DATA_SN) > 0 => {
                "a read resumed in the middle"
            }
            (opcode::REJECT, _, 6) => "a TASK REASSIGN rejected",
            _ => return,
        };
        self.reach(milestone);
    }
}
