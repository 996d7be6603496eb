// SPDX-License-Identifier: GPL-2.0

//! Decides when a connection or the whole session is closed, and has that done.

use super::{
    event::{Action, Context},
    state::{ConnectionEntry, Ending, Removal, Session},
    timers::Timer,
};
use crate::{
    cid::Cid, failure::Failure, host::Parts, login::Login, time::Millis, trouble::Trouble,
};

/// How long LIO gets to end the connections of a session that has logged out.
const TARGET_DISCONNECTS: Millis = Millis::from_secs(3);

impl Session {
    pub(super) fn close_what_has_ended(&mut self, cx: &mut Context<'_>) {
        let is_forced = self.removal == Removal::Forced && !self.is_removal_delayed(cx.now);
        if let Some(session) = &self.established {
            if let Some(ending) = session.ending.or(is_forced.then_some(Ending::Unneeded)) {
                return self.close_session(cx, ending);
            }
        }
        // The target closes the other connections at the session's logout, maybe before it answers.
        let sockets = self.connections.those(ConnectionEntry::has_socket);
        for cid in sockets.filter(|&cid| self.leaver().is_none_or(|leaver| leaver == cid)) {
            if let Some(ending) = self.end_of_connection(cx, cid) {
                return self.close(cx, cid, ending);
            }
        }
    }

    /// Why a connection is to lose its socket, if it is.
    fn end_of_connection(&self, cx: &Context<'_>, cid: Cid) -> Option<Ending> {
        let entry = &self.connections[cid];
        let is_attempt = entry.state.is_attempt();
        match (entry.ending, cx.host.failure(cid)) {
            // An announced drop explains a close, but it must not hide anything worse.
            (Some(Ending::Dropped(..)), Some(worse)) if !worse.spares_session() => {
                Some(worse.into())
            }
            (Some(_), None) if self.timers.is_running(Timer::Pause(cid), cx.now) && is_attempt => {
                None
            }
            (Some(ending), _) => Some(ending),
            (None, Some(failure)) => Some(failure.into()),
            _ if self.iscsid_login.is_some() => self.end_of_iscsid_login(cx.now),
            _ if is_attempt => self.end_of_attempt(cx.now, cid),
            _ => None,
        }
    }

    /// Closes one connection or attempt, or the session if that cannot go on without the connection.
    pub(super) fn close(&mut self, cx: &mut Context<'_>, cid: Cid, ending: Ending) {
        let is_fatal = match (ending, self.connections[cid].state.is_attempt()) {
            (Ending::Failed(Trouble::Lost(_) | Trouble::LoginTimeout), true) => {
                self.may_have_joined_lio(cx, cid)
            }
            (Ending::Failed(Trouble::Lost(failure)), _) => !self.can_recover(cx, cid, failure),
            (Ending::Dropped(..), false) => !self.can_recover(cx, cid, Failure::Closed),
            _ => false,
        };
        if ending.trouble(false).is_some() {
            cx.host.with(cid, |one| one.stats().failures.bump());
        }
        if is_fatal {
            return self.close_session(cx, ending);
        }
        self.connections[cid].ending = Some(ending);
        cx.host.with(cid, |one| one.handle_failure(Failure::Closed));
        self.actions.push(Action::Close(cid));
    }

    /// Whether a target that gives a session up over one lost connection may already count this one as
    /// logged in. We must then be first to end the session, or it forgets the writes that it still has.
    fn may_have_joined_lio(&self, cx: &Context<'_>, cid: Cid) -> bool {
        let is_last = |parts: Parts<'_>| parts.login.as_ref().is_some_and(Login::is_last_request);
        self.is_logged_in()
            && self.features.habits().mishandles_shared_sessions
            && !self.has_level_2()
            && (self.connections[cid].accepted.is_some()
                || cx.host.with_parts(cid, is_last) == Some(true))
    }

    pub(super) fn close_session(&mut self, cx: &mut Context<'_>, ending: Ending) {
        let is_sound =
            |&cid: &Cid| self.connections[cid].ending.is_none() && cx.host.failure(cid).is_none();
        let survivor = match ending {
            Ending::Failed(_) | Ending::Dropped(..) => self.online().find(is_sound),
            _ => None,
        };
        if let Ending::Failed(Trouble::Lost(failure)) = ending {
            self.apportion_blame(cx, failure);
            self.loss = Some(failure);
        }
        if let Some(session) = &mut self.established {
            (session.ending, session.survivor) = (Some(ending), survivor);
        }
        // After a logout, LIO ends the connections one by one. It crashes if one goes out of turn.
        let is_over = |leaver| cx.host.check(leaver, |one| one.is_over());
        if self.features.habits().mishandles_shared_sessions
            && self.online().size() > 1
            && self.leaver().is_some_and(is_over)
        {
            self.actions
                .push(Action::AwaitDisconnects(TARGET_DISCONNECTS));
        }
        // No connection may go on while the commands of another are being given up.
        cx.host.each(|one| one.handle_failure(Failure::Closed));
        // The disks are blocked once for each outage, because blocking restarts the recovery timeout.
        if !self.is_closing() && !self.is_stopped {
            self.are_disks_blocked = true;
            self.actions.push(Action::BlockDisks);
        }
        self.actions.push(Action::CloseSession);
    }
}
