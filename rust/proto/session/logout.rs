// SPDX-License-Identifier: GPL-2.0

//! Logs the whole session out, and takes it through its removal or through a shutdown.

use super::{
    event::{Action, Context, Notice, Observed, Refusal},
    state::{ConnectionState, Ending, Life, LogoutStep, Removal, Session},
    timers::Timer,
};
use crate::{
    cid::Cid,
    connection::RequestError,
    pdu::{Bhs, Logout},
    time::{Instant, Millis},
};

/// How long commands get to finish before a logout.
const DRAIN_LIMIT: Millis = Millis::from_secs(5);

/// How long a shutdown waits for a login or a connection recovery, which may yet let the disks' last
/// cache flush through.
const LAST_CHANCE: Millis = Millis::from_secs(5);

/// How long iscsid gets to destroy a session of its own that is being removed. If we are first, it
/// may not forget the session.
const ISCSID_DESTROYS: Millis = Millis::from_secs(2);

/// Destroying a session can fail for want of memory, and is then tried again after this time.
const DESTROY_AGAIN: Millis = Millis(500);

impl Session {
    /// Has the session logged out and in again. `limit` is given if the target has asked for that.
    pub(super) fn want_logout(&mut self, limit: Option<Millis>) {
        if let Some(session) = &mut self.established {
            let half = limit.map(|limit| Millis(limit.0 >> 1).min(DRAIN_LIMIT));
            session.wanted_logout = half.or(session.wanted_logout).or(Some(DRAIN_LIMIT));
            session.is_logout_requested |= limit.is_some();
        }
    }

    /// A connection whose logout the target has requested leaves its work to the others. If those have
    /// gone meanwhile, only the session's logout can meet the request (section 11.9.1).
    fn meet_stranded_logout_requests(&mut self) {
        if self.in_state(ConnectionState::LoggedIn).is_empty() {
            let requested = self.in_state(ConnectionState::LogoutRequested);
            let limits = requested.filter_map(|cid| self.connections[cid].logout_within);
            if let Some(limit) = limits.min() {
                self.want_logout(Some(limit));
            }
        }
    }

    /// Whether a removal that begins now can be orderly.
    fn can_flush(&self) -> bool {
        self.logout_step() == Some(LogoutStep::NotBegun)
            || !self.has_logged_in()
            || self.is_being_removed()
    }

    pub(super) fn handle_remove(&mut self, is_forced: bool) -> Result<(), Refusal> {
        if !is_forced && self.options.is_root {
            return Err(Refusal::Root);
        }
        if !is_forced && (self.is_cut_off() || !self.can_flush()) {
            return Err(Refusal::NotConnected);
        }
        self.removal = match is_forced {
            true => Removal::Forced,
            false => self.removal.max(Removal::Orderly),
        };
        Ok(())
    }

    /// Neither a logout by iscsid nor a shutdown is announced before it waits for the disks' I/O.
    pub(super) fn notice_closing(&mut self, cx: &Context<'_>, observed: &Observed) {
        if observed.is_namespace_abandoned && self.removal == Removal::NotWanted {
            self.removal = match self.can_flush() {
                true => Removal::Orderly,
                false => Removal::Forced,
            };
        }
        if self.is_closing()
            || observed.are_disks_going
            || (observed.is_shutdown && !self.has_last_chance(cx.now))
        {
            self.begin_closing(cx);
        }
    }

    /// Whether a shutdown is to wait a little longer for a login.
    fn has_last_chance(&mut self, now: Instant) -> bool {
        if self.timers[Timer::Shutdown].is_none() {
            self.timers[Timer::Shutdown] = Some(now.after(LAST_CHANCE));
            if !self.is_logged_in() && !self.is_dormant() {
                self.handle_reconnect();
            }
        }
        let is_trying = match self.logout_step() {
            Some(step) => step != LogoutStep::NotBegun,
            None => !self.is_dormant() || self.iscsid_login.is_some(),
        };
        is_trying && self.timers.is_running(Timer::Shutdown, now)
    }

    /// From now on nothing waits for a login, and every other wait has a limit.
    pub(super) fn begin_closing(&mut self, cx: &Context<'_>) {
        cx.host.each(|connection| connection.handle_closing(cx.now));
        if self.is_closing() {
            return;
        }
        self.life = Life::Closing;
        let limit = cx.now.after(LAST_CHANCE);
        for cid in self.in_cleanup() {
            self.timers.advance(Timer::Time2Retain(cid), limit);
        }
        if core::mem::take(&mut self.are_disks_blocked) {
            self.actions.push(Action::FailDisks);
        }
        self.notify(Notice::Closing);
    }

    pub(super) fn advance_removal(&mut self, cx: &Context<'_>, observed: &Observed) {
        let now = cx.now;
        let is_down = !self.is_logged_in() && !self.leader().has_socket();
        // TCP gets its attempt even if RDMA has used all the time up.
        if is_down && self.timers.has_expired(Timer::FirstLogin, now) && self.fallback.is_none() {
            self.removal = Removal::Forced;
        }
        match self.life {
            Life::Ended if self.timers.has_expired(Timer::Destroy, now) => {
                self.timers[Timer::Destroy] = Some(now.after(DESTROY_AGAIN));
                self.actions.push(Action::Destroy);
            }
            Life::Ended => {}
            _ if self.removal == Removal::NotWanted => {}
            Life::Open | Life::Closing => {
                self.begin_closing(cx);
                self.life = Life::RemovingDisks;
                self.actions.push(Action::RemoveDisks);
            }
            Life::RemovingDisks
                if is_down && observed.are_disks_gone && !self.is_removal_delayed(now) =>
            {
                let (action, again) = match self.is_iscsids {
                    true => (Action::ReportRemoval, ISCSID_DESTROYS),
                    false => (Action::Destroy, DESTROY_AGAIN),
                };
                self.life = Life::Ended;
                self.timers[Timer::Destroy] = Some(now.after(again));
                self.actions.push(action);
            }
            Life::RemovingDisks => self.timers.look_soon(now),
        }
    }

    /// Takes the session's own logout a step further, or without one, begins a scan that is wanted.
    pub(super) fn advance_logout(&mut self, cx: &mut Context<'_>, observed: &Observed) {
        self.meet_stranded_logout_requests();
        let (is_leaving, is_unsafe) = (self.is_being_removed(), self.uses_what_is_withheld());
        let Some(session) = &mut self.established else {
            return;
        };
        let wanted = session.wanted_logout;
        if session.logout == LogoutStep::NotBegun {
            let is_removed = self.removal != Removal::NotWanted && observed.are_disks_gone;
            // What can crash the target or lose a write is given up even if no login will follow.
            if is_removed || is_unsafe || (wanted.is_some() && !is_leaving) {
                session.logout = LogoutStep::Draining;
                self.timers[Timer::Drain] = Some(cx.now.after(wanted.unwrap_or(DRAIN_LIMIT)));
                self.give_orders(cx);
            } else if !is_leaving {
                self.begin_due_scan(cx, observed);
            }
        }
        if self.logout_step() != Some(LogoutStep::Draining) {
            return;
        }
        // iscsid scans only once, after its first login, and a scan finds nothing while the session is
        // down. So a logout that only gives that up waits for the scan's first command, which then
        // goes on after the next login.
        let awaits_scan = self.is_iscsids
            && is_unsafe
            && !is_leaving
            && wanted.is_none()
            && !cx.host.any(|one| one.has_unsent());
        let is_cleaning_up = |cid| !self.carried_by(cid).is_empty();
        let is_quiet = !Cid::all().any(is_cleaning_up) && !cx.host.any(|one| !one.is_quiet());
        // A logout that iscsid has sent just now serves as ours.
        let is_unanswered = |cid| cx.host.check(cid, |one| !one.is_over());
        let is_under_way = self.leaver().is_some_and(is_unanswered);
        if self.timers.is_running(Timer::Drain, cx.now) && (!is_quiet || awaits_scan) {
            self.timers.look_soon(cx.now);
        } else if !is_quiet && !is_leaving && self.features.habits().answers_logout_early {
            // This target would answer the logout while commands still run. Its next login waits for them.
            self.close_session(cx, Ending::LeftWithoutLogout);
        } else if !is_under_way && self.send_request(cx, &Logout::Session.header()).is_err() {
            self.close_session(cx, Ending::Unneeded);
        } else if let Some(session) = &mut self.established {
            session.logout = LogoutStep::Sent;
        }
    }

    /// Hands a request that belongs to no task to [`Self::carrier`], which has its text already.
    pub(super) fn send_request(&mut self, cx: &Context<'_>, bhs: &Bhs) -> Result<(), RequestError> {
        let cid = self.carrier();
        let taken = cx.host.with(cid, |one| one.handle_request(cx.now, bhs));
        taken.unwrap_or(Err(RequestError::WrongPhase))?;
        if let Some(session) = &mut self.established {
            session.request = Some((cid, Logout::ends_its_connection(bhs)));
            self.give_orders(cx);
        }
        Ok(())
    }
}
