// SPDX-License-Identifier: GPL-2.0

//! Models the ends of connections: loss, logout, reinstatement and expiry (sections 7.5 and 11.14).

use super::{
    commands::Stage,
    connection::{Connection, State},
    Session,
};
use crate::{
    target::{backend::Fate, login::Login, transport::Farewell, Habit, Policy, Target},
    wire::{at, opcode, precedes, Pdu, FINAL},
};

const CLOSE_SESSION: u8 = 0;
const FOR_RECOVERY: u8 = 2;

const CLOSED: u8 = 0;
const NO_SUCH_CID: u8 = 1;
const NO_RECOVERY: u8 = 2;

/// How long a target that falls back takes to act on the loss of a connection.
const FALL_BACK_MS: u64 = 2000;

fn reason(request: &Pdu) -> u8 {
    request.bhs[1] & 0x7f
}

impl Session {
    pub fn handle_loss(&mut self, target: &mut Target, id: usize, now: u64) {
        self.now = now;
        target.shut(id);
        self.connection(id).state = State::Lost(now);
        if !self.recovers_connections() {
            // The rest still runs, as it would behind a real target, and can overtake a retry.
            self.abort_where(target, |task| {
                task.connection == id && !task.write.is_complete()
            });
        }
    }

    pub fn end(&mut self, target: &mut Target, now: u64, fate: Fate) {
        self.now = now;
        while let Some((&id, _)) = self.connections.first_key_value() {
            self.terminate(target, id, fate);
        }
    }

    /// A login has named this CID. Says whether the session had it, and so has ended.
    pub fn fall_back_over(&mut self, target: &mut Target, cid: u16, now: u64) -> bool {
        let Some(id) = self.find(cid).filter(|_| !self.recovers_connections()) else {
            return false;
        };
        self.terminate(target, id, Fate::Awaited);
        self.end(target, now, Fate::Forgotten);
        true
    }

    pub(super) fn fall_back_in_time(&mut self, target: &mut Target) {
        // It finishes closing a connection only when the backend has finished that one's writes.
        let is_closed = |(&id, connection): (&usize, &Connection)| {
            let is_due = |since| self.now >= since + FALL_BACK_MS;
            matches!(connection.state, State::Lost(since) if is_due(since))
                && !self.has_writes_of(id)
        };
        if target.options.has(Habit::FallsBack)
            && self.is_shared()
            && !self.recovers_connections()
            && self.connections.iter().any(is_closed)
        {
            let fate = match target.is_lenient {
                true => Fate::Cancelled,
                false => Fate::Forgotten,
            };
            self.end(target, self.now, fate);
        }
    }

    /// Whether this PDU's ExpStatSN is not that of the connection that carries it.
    pub(super) fn logs_out_another(&self, id: usize, pdu: &Pdu) -> bool {
        pdu.opcode() == opcode::LOGOUT_REQUEST
            && reason(pdu) != CLOSE_SESSION
            && pdu.cid() != self.connections[&id].cid
    }

    pub(super) fn handle_logout(&mut self, target: &mut Target, id: usize, request: &Pdu) {
        let (reason, cmd_sn) = (reason(request), request.word(at::CMD_SN));
        if !request.is_immediate() {
            self.take_number(target, id, cmd_sn, None);
        }
        let closing = match reason {
            CLOSE_SESSION => self.connections.keys().copied().collect(),
            _ => Vec::from_iter(self.find(request.cid())),
        };
        for &other in &closing {
            if let Some(transport) = target
                .transports
                .get_mut(&other)
                .filter(|_| other == id || reason == CLOSE_SESSION)
            {
                transport.farewell = Some(Farewell {
                    cmd_sn,
                    came_this_way: other == id,
                });
            }
        }
        let is_recovery = reason == FOR_RECOVERY;
        let policy = if is_recovery {
            target.options.recovery_logout
        } else {
            target.options.logout
        };
        let result = match policy {
            Policy::Ignore => return,
            _ if is_recovery && (policy == Policy::Refuse || !self.recovers_connections()) => {
                NO_RECOVERY
            }
            _ if closing.is_empty() => NO_SUCH_CID,
            _ => CLOSED,
        };
        let retain = if is_recovery {
            self.terms.time_to_retain as u16
        } else {
            0
        };
        let response = Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, request.itt())
            .with_bytes(2, &[result])
            .with_bytes(42, &retain.to_be_bytes());
        self.respond(target, id, response);
        for old in closing.into_iter().filter(|_| result == CLOSED) {
            if is_recovery {
                target.report.recovery_logouts += 1;
                self.suspend(target, old, request.word(at::EXP_STAT_SN));
            } else {
                self.terminate(target, old, target.usual_fate());
            }
        }
    }

    /// Section 6.3.4: a login with a CID in use logs that connection out.
    pub(super) fn reinstate(&mut self, target: &mut Target, login: &Login) {
        let Some(old) = self.find(login.cid) else {
            return;
        };
        target.report.reinstated_connections += 1;
        if self.recovers_connections() {
            self.suspend(target, old, login.old_exp_stat_sn);
        } else {
            self.terminate(target, old, target.usual_fate());
        }
    }

    fn find(&self, cid: u16) -> Option<usize> {
        self.connections
            .iter()
            .find(|(_, connection)| connection.cid == cid && !connection.is_logged_out())
            .map(|(&id, _)| id)
    }

    fn suspend(&mut self, target: &mut Target, id: usize, exp_stat_sn: u32) {
        // An initiator that missed the end of the login still has an older connection's number.
        let connection = &self.connections[&id];
        let is_stray =
            target.expects_stray_logouts && precedes(exp_stat_sn, connection.exp_stat_sn);
        if connection.has_spoken && !is_stray {
            self.handle_acknowledgement(target, id, exp_stat_sn);
        }
        self.discard_unacknowledged(target, id);
        self.connection(id).state = State::LoggedOut(self.now);
    }

    fn terminate(&mut self, target: &mut Target, id: usize, fate: Fate) {
        self.discard_unacknowledged(target, id);
        self.connection(id).state = State::Lost(self.now);
        let tasks = self.abort_where(target, |task| task.connection == id);
        self.leave_behind(target, tasks, fate);
        self.connections.remove(&id);
    }

    /// Shuts a connection, and makes holes of its requests that ExpCmdSN does not cover.
    fn discard_unacknowledged(&mut self, target: &mut Target, id: usize) {
        target.shut(id);
        self.abort_where(target, |task| {
            task.connection == id && task.stage == Stage::Early
        });
        self.early.retain(|_, (connection, _)| *connection != id);
        self.resets.retain(|(connection, _)| *connection != id);
        self.history.lost_up_to = Some(self.max_cmd_sn).filter(|_| self.retransmits());
    }

    /// Forgets the connections that have been gone for too long. The session ends with the last.
    pub(super) fn expire(&mut self, target: &mut Target) {
        let (wait, retain) = (
            u64::from(self.terms.time_to_wait) * 1000,
            u64::from(self.terms.time_to_retain) * 1000,
        );
        let is_falling_back = target.options.has(Habit::FallsBack)
            && self.is_shared()
            && !self.recovers_connections();
        let expired: Vec<_> = self
            .connections
            .iter()
            .filter(|(&id, connection)| match connection.state {
                State::Live => false,
                State::Lost(since) => {
                    self.now > since + wait + retain && !self.has_orphans(id) && !is_falling_back
                }
                // The Logout Response has a Time2Wait of 0, but a reinstatement has no such field.
                State::LoggedOut(since) => self.now > since + wait + retain,
            })
            .map(|(&id, _)| id)
            .collect();
        expired
            .into_iter()
            .for_each(|id| self.terminate(target, id, Fate::Cancelled));
    }

    /// Whether a connection that was lost below level 2 has tasks that may yet execute.
    fn has_orphans(&self, id: usize) -> bool {
        let can_fill_holes = !self.live().is_empty();
        !self.recovers_connections()
            && self.tasks.values().any(|task| {
                task.connection == id
                    && !task.is_answered()
                    && (task.stage != Stage::Early || can_fill_holes)
            })
    }
}
