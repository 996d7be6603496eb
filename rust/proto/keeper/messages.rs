// SPDX-License-Identifier: GPL-2.0

//! The PDUs that concern a session as a whole.

use super::{Keeper, Owner, Stage, Trouble, DAEMONS_TURN, DRAIN_LIMIT};
use crate::{
    login::Status,
    pdu::{opcode, Bhs},
    sense::Sense,
    time::{Instant, Millis},
};

impl Keeper {
    /// Takes a PDU that the connection has passed up. Says whether it is ours, and not iscsid's.
    pub fn handle_pdu(&mut self, now: Instant, bhs: &Bhs, data: &[u8]) -> bool {
        match (bhs.opcode(), self.stage) {
            (opcode::LOGIN_RESPONSE, Stage::LoggingIn) => return true,
            (opcode::LOGIN_RESPONSE, Stage::Lent(_)) => {
                self.stage = Stage::Lent(now.after(DAEMONS_TURN));
                self.is_daemon_redirected = Status::of(bhs).class() == 1;
            }
            (opcode::LOGOUT_RESPONSE, Stage::LoggingOut) => {
                // DefaultTime2Wait is for connections that end unexpectedly (section 13.15).
                if bhs.byte::<2>() == 0 {
                    self.announced_wait = Some(Millis(0));
                }
                self.stage = Stage::Spent;
                return true;
            }
            _ if self.owner == Owner::Kernel => self.handle_unclaimed(bhs, data),
            _ => {}
        }
        self.owner == Owner::Kernel
    }

    /// Takes a PDU that no iscsid is there for. Only asynchronous messages matter (section 11.9.1).
    pub fn handle_unclaimed(&mut self, bhs: &Bhs, data: &[u8]) {
        if bhs.opcode() != opcode::ASYNC_MESSAGE || !self.is_logged_in() {
            return;
        }
        match (bhs.byte::<36>(), u16::from_be_bytes(bhs.get::<38, 2>())) {
            (0, _) => {
                let sense = Sense::parse(data.get(2..).unwrap_or_default());
                self.wants_scan |= self.policy.scans && sense.reports_changed_luns()
            }
            // A request to negotiate can be answered with a logout too.
            (1 | 4, _) => {
                let half_of_limit =
                    Millis(Millis::from_secs(u16::from_be_bytes(bhs.get::<42, 2>()).into()).0 >> 1);
                self.wanted_logout = Some(half_of_limit.min(DRAIN_LIMIT));
                self.ending = Some(Trouble::LogoutRequested);
            }
            (2, 0) | (3, _) => {
                self.announced_wait = Some(Millis::from_secs(
                    u16::from_be_bytes(bhs.get::<40, 2>()).min(3600).into(),
                ));
                (self.stage, self.ending) = (Stage::Spent, Some(Trouble::Dropped));
            }
            _ => {}
        }
    }
}

/// A PDU as iscsid is to see it. It meets a request to negotiate by closing the connection, and
/// section 11.9.1 asks for a logout. Parameter3 is the time limit in both events.
pub fn for_daemon(mut bhs: Bhs) -> Bhs {
    if bhs.opcode() == opcode::ASYNC_MESSAGE && bhs.byte::<36>() == 4 {
        bhs.set::<36, 1>([1]);
    }
    bhs
}

/// Whether a PDU that has been passed up is for [`Gate::handle_scsi_event`](crate::gate::Gate).
pub fn is_scsi_event(bhs: &Bhs) -> bool {
    bhs.opcode() == opcode::ASYNC_MESSAGE && bhs.byte::<36>() == 0
}
