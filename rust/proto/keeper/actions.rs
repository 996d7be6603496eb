// SPDX-License-Identifier: GPL-2.0

//! What is due, in each stage, as time passes.

use super::{
    Action, Activity, Facts, Keeper, Owner, Removal, Stage, Transport, Trouble, DRAIN_LIMIT,
};
use crate::{
    pacing::{next_look, CONNECT_LIMIT, QUICK_TICK},
    pdu::{outbound::Logout, Bhs},
    time::{Instant, Millis},
};

/// What an attempt gets when the time for the first login is up, so that a quick answer, and not
/// the deadline, is the reason that the user sees.
const LAST_ATTEMPT: Millis = Millis::from_secs(1);

impl Keeper {
    fn next_connect(&self, not_before: Instant) -> Instant {
        match self.defers_to_daemon() {
            true => not_before.max(
                self.standby
                    .earliest_connect(self.time_to_wait.unwrap_or_default()),
            ),
            false => not_before,
        }
    }

    /// An RDMA connect waits for the target's program, and not only for its kernel. tgtd registers
    /// its memory then, and crashes if the connect is given up meanwhile.
    fn connect_limit(&self) -> Millis {
        match self.policy.transport {
            Transport::Iser => self.policy.login_timeout.max(CONNECT_LIMIT),
            Transport::Tcp | Transport::Auto => CONNECT_LIMIT,
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Instant, facts: Facts) -> Option<Action> {
        self.standby.observe(now, facts.is_daemon_silent);
        let is_late = self
            .first_login_deadline()
            .is_some_and(|deadline| now >= deadline);
        let is_delayed = self.is_removal_delayed(now);
        let is_leaving = self.activity() == Activity::Removing && !is_delayed;
        let has_taken =
            |limit| now.since(self.attempted) >= if is_late { LAST_ATTEMPT } else { limit };
        let trouble = match self.stage {
            Stage::Ended => return None,
            _ if self.has_link() && self.removal == Removal::Forced && !is_delayed => None,
            Stage::Connecting | Stage::LoggingIn if is_leaving => None,
            Stage::Lent(_) if self.removal != Removal::None => None,
            Stage::Connecting if has_taken(self.connect_limit()) => Some(Trouble::ConnectTimeout),
            Stage::LoggingIn if has_taken(self.policy.login_timeout) => Some(Trouble::LoginTimeout),
            Stage::Lent(deadline) if now >= deadline && self.time_to_wait.is_some() => {
                Some(Trouble::DaemonSilent)
            }
            Stage::Spent => self.ending,
            // Unlike that logout, the next login waits for the commands.
            Stage::Draining(deadline)
                if now >= deadline
                    && facts.answers_logout_early
                    && !facts.is_quiet
                    && !is_leaving =>
            {
                self.ending
            }
            _ => {
                // TCP gets its attempt even if RDMA has used all the time up.
                if is_late && !self.has_link() && self.fallback.is_none() {
                    self.removal = Removal::Forced;
                }
                return self.poll_step(now, facts);
            }
        };
        Some(Action::Disconnect(trouble))
    }

    fn poll_step(&mut self, now: Instant, facts: Facts) -> Option<Action> {
        let is_removed = self.removal != Removal::None;
        if is_removed && !core::mem::replace(&mut self.is_removing_disks, true) {
            return Some(Action::RemoveDisks);
        }
        let is_delayed = self.is_removal_delayed(now);
        let is_leaving = self.activity() == Activity::Removing && !is_delayed;
        let wants_logout = self.wanted_logout.is_some() || facts.is_overreaching;
        // iscsid scans only once, after its first login, and a scan finds nothing while the session
        // is down. One whose first command is waiting already goes on after the next login.
        let awaits_scan = self.owner == Owner::Daemon
            && facts.is_overreaching
            && !(facts.has_commands || is_leaving || self.wanted_logout.is_some());
        let (stage, action) = match self.stage {
            Stage::Idle | Stage::Waiting(_)
                if is_removed && facts.are_disks_gone && !is_delayed =>
            {
                (Stage::Ended, Action::Destroy)
            }
            Stage::Waiting(until) if !is_leaving && now >= self.next_connect(until) => {
                self.attempted = now;
                let action = match self.errands_route() {
                    Some((peer, source)) => Action::Revisit(peer, source),
                    None => Action::Connect(self.portals.current()?),
                };
                (Stage::Connecting, action)
            }
            Stage::Online
                if (wants_logout && !is_leaving) || (is_removed && facts.are_disks_gone) =>
            {
                (
                    Stage::Draining(now.after(self.wanted_logout.unwrap_or(DRAIN_LIMIT))),
                    Action::Drain,
                )
            }
            Stage::Online if !is_leaving && core::mem::take(&mut self.wants_scan) => {
                self.is_scan_broken = false;
                (Stage::Online, Action::Scan)
            }
            Stage::Draining(deadline) if (facts.is_quiet && !awaits_scan) || now >= deadline => {
                (Stage::LoggingOut, Action::Logout(logout_request()))
            }
            _ => return None,
        };
        self.stage = stage;
        Some(action)
    }

    /// When to call [`Self::poll`] again at the latest, if that is within half a second or so.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        match self.stage {
            Stage::Ended => None,
            _ if self.removal != Removal::None => Some(now.after(QUICK_TICK)),
            Stage::Waiting(_) if self.is_closing && !self.is_removal_delayed(now) => None,
            Stage::Waiting(until) => Some(self.next_connect(until)),
            Stage::Connecting => Some(next_look(now, self.attempted)),
            Stage::Draining(_) => Some(now.after(QUICK_TICK)),
            _ => None,
        }
    }
}

/// A request to close the session.
pub fn logout_request() -> Bhs {
    Logout::Session.request()
}
