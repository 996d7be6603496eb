// SPDX-License-Identifier: GPL-2.0

//! Decides what follows when a connection or the session has been closed: a recovery, another attempt
//! after a pause, or nothing.

use super::{
    event::{Context, Notice, Owner},
    old_session::{OldSession, Reinstatement, Tries},
    policy::Route,
    standby,
    state::{ConnectionState, Ending, Established, Removal, Session},
    timers::Timer,
};
use crate::{
    cid::Cid,
    failure::Failure,
    gate::Gate,
    iser::Transport,
    login::{LoginError, Membership},
    time::{Instant, Millis},
    trouble::Trouble,
};

/// The least time from one connect to the next, and the first step of the back-off.
const MIN_PAUSE: Millis = Millis(100);
const MAX_PAUSE: Millis = Millis::from_secs(4);

/// The longest back-off after a refusal that takes an administrator to lift.
const MAX_PAUSE_IF_REFUSED: Millis = Millis::from_secs(30);

/// Within this time, LIO notices the loss of a connection by itself.
const TARGET_NOTICES: Millis = Millis::from_secs(3);

impl Session {
    /// One socket is dead, and nothing touches the buffers of its tasks any more.
    pub(super) fn handle_closed(&mut self, cx: &mut Context<'_>, cid: Cid) {
        let (now, entry) = (cx.now, &mut self.connections[cid]);
        let Some(mut ending) = entry.ending.take() else {
            return;
        };
        let state = core::mem::take(&mut entry.state);
        (entry.accepted, entry.is_stalled) = (None, false);
        self.timers[Timer::Attempt(cid)] = None;
        self.timers[Timer::Pause(cid)] = Some(entry.attempted.after(MIN_PAUSE));
        if let Ending::Redirected { to, is_permanent } = ending {
            self.notify(Notice::Redirected(to));
            if matches!(self.reinstatement(), Some(Reinstatement::Session)) {
                ending = Ending::Answered { is_gone: false };
            } else if !self.redirects(cid).follow(to, is_permanent) {
                ending = LoginError::RedirectLoop.into();
            }
        }
        match ending {
            Ending::Redirected { .. } => self.timers[Timer::Pause(cid)] = None,
            Ending::LeftToIscsid => self
                .timers
                .postpone(Timer::Pause(cid), now.after(standby::GRACE)),
            Ending::Answered { is_gone } => self.handle_old_sessions_answer(now, is_gone),
            _ if self.is_logged_in() => self.go_on_without(cx, cid, state, ending),
            _ => self.handle_failed_leading_login(cx, state, ending),
        }
        cx.host.with_parts(cid, |mut parts| {
            *parts.login = None;
            parts.connection.handle_suspended();
        });
    }

    /// Sets when a connection whose attempt has failed tries again. `is_passing` says that the cause
    /// may go away by itself.
    fn back_off(&mut self, now: Instant, cid: Cid, is_passing: bool) {
        let entry = &mut self.connections[cid];
        let doubled = Millis(entry.pause.0.saturating_mul(2)).max(MIN_PAUSE);
        entry.pause = match is_passing {
            true => doubled.min(MAX_PAUSE),
            false => doubled.min(MAX_PAUSE_IF_REFUSED),
        };
        self.timers[Timer::Pause(cid)] = Some(now.after(entry.pause));
        self.redirects(cid).handle_failure();
    }

    /// A connection has ended in `state`, and the session is still there.
    fn go_on_without(&mut self, cx: &Context<'_>, cid: Cid, state: ConnectionState, why: Ending) {
        let entry = &mut self.connections[cid];
        let trouble = why.trouble(entry.logout_within.take().is_some());
        let now = cx.host.wall_clock();
        let is_news = trouble.is_some_and(|trouble| entry.history.record(trouble, now));
        match (state.is_attempt(), trouble) {
            (true, None) => entry.redirects.end_attempt(),
            (true, Some(trouble)) => {
                self.back_off(cx.now, cid, trouble.is_passing());
                self.handle_failed_reinstatement(cid, trouble);
                self.blame_join(cid, trouble);
            }
            _ if matches!(why, Ending::LoggedOut | Ending::LeftWithoutLogout) => {}
            _ => self.begin_recovery(cx, cid, state, why),
        }
        self.notify(Notice::ConnectionDown {
            cid,
            trouble,
            is_news,
        });
    }

    /// A leading login has ended in `state`, without a session.
    fn handle_failed_leading_login(
        &mut self,
        cx: &Context<'_>,
        state: ConnectionState,
        why: Ending,
    ) {
        let trouble = why.trouble(false);
        let will_offer_less = trouble.is_some_and(|trouble| self.blame_offer(cx, trouble));
        let was_by_old_route = self.route_to_old_session().is_some();
        if let Some(old) = self.reinstatement().and(self.old_session.as_mut()) {
            old.handle_failure(state == ConnectionState::InLogin);
        }
        let (by, refusal) = match self.iscsid_login.take() {
            Some(login) => (Owner::Iscsid, login.transcript.refusal()),
            None => (Owner::Kernel, None),
        };
        self.note_loss(cx.now, by, why, trouble);
        if will_offer_less {
            // Several offers may have to fail within the time for the first login.
            self.connections[Cid::LEADING].pause = Millis(0);
        }
        let is_passing = will_offer_less || trouble.is_none_or(Trouble::is_passing);
        self.plan_next_leading_login(cx.now, is_passing, was_by_old_route);
        self.report_loss_or_show_it(why);

        let refusal = refusal.map(|status| Trouble::Login(LoginError::Refused(status)));
        if let Some(cause) = refusal.or(trouble) {
            self.history.failed_logins.bump();
            let is_new_cause = self.history.record(cause, cx.host.wall_clock());
            // iscsid logs the refusal of its own login.
            let is_news = trouble.is_some() && (is_new_cause || by == Owner::Iscsid);
            self.notify(Notice::LoginFailed {
                by,
                trouble: cause,
                is_news,
            });
            let has_other_way = match was_by_old_route {
                true => is_passing,
                false => will_offer_less || self.fallback.is_some() || self.routes.is_in_round(),
            };
            if !has_other_way {
                self.reject_change(cause, cx.host.wall_clock());
            }
        }
    }

    fn plan_next_leading_login(&mut self, now: Instant, is_passing: bool, was_by_old_route: bool) {
        let pause = Timer::Pause(Cid::LEADING);
        if self.fallback.is_some() {
            // The same portal gets its other chance at once.
            self.timers[pause] = None;
            return;
        }
        if self.routes.redirects.stand_in().is_none() && !was_by_old_route {
            self.routes.try_next_address();
        }
        self.standby.handle_failure();
        self.back_off(now, Cid::LEADING, is_passing);
        // A login that ends the old session does not wait for Time2Wait, but the session's own does.
        if let (Some(old), None) = (&self.old_session, self.reinstatement()) {
            self.timers.postpone(pause, old.next_login);
        }
        if !is_passing && self.timers[Timer::FirstLogin].is_some() {
            self.removal = Removal::Forced;
        }
    }

    /// Notes what the loss of a session and a failed leading login have in common. `by` has logged
    /// that session in, or has tried to.
    fn note_loss(&mut self, now: Instant, by: Owner, ending: Ending, trouble: Option<Trouble>) {
        if by == Owner::Iscsid {
            self.standby.restart(now);
            // iscsid hears only of the loss of its own connections. It would ignore an error while it
            // connects, and the class would then refuse its binds for ever.
            self.unreported_loss = (ending != Ending::Stopped).then_some(trouble);
        }
        self.was_login_closed = trouble.is_some_and(is_close);
        self.is_urged = false;
        let may_fall_back = self.uses_rdma() && self.options.transport == Transport::Auto;
        self.fallback = trouble.filter(|trouble| may_fall_back && trouble.blames_rdma());
        if self.fallback.is_some() {
            self.features.handle_fallback();
        }
    }

    fn handle_old_sessions_answer(&mut self, now: Instant, is_gone: bool) {
        let portal = self
            .routes
            .portal()
            .filter(|_| self.route_to_old_session().is_none());
        let is_recent = self.timers.is_running(Timer::OldSession, now);
        if let Some(old) = &mut self.old_session {
            let is_elsewhere = portal.is_some_and(|portal| portal != old.home);
            old.handle_answer(is_gone, is_elsewhere, is_recent);
            let again = old.reinstatement().map(|_| now.after(MIN_PAUSE));
            self.timers[Timer::Pause(Cid::LEADING)] = again.or(Some(old.next_login));
        }
        self.routes.redirects.end_attempt();
        self.standby.restart(now);
    }

    /// All sockets are dead, so every task ends.
    pub(super) fn handle_session_closed(&mut self, cx: &mut Context<'_>, holds_writes: bool) {
        let Some(
            session @ Established {
                ending: Some(ending),
                ..
            },
        ) = self.established
        else {
            return;
        };
        let now = cx.now;
        let announced_wait = match ending {
            Ending::Dropped(time_to_wait, _) => Some(time_to_wait),
            // DefaultTime2Wait is for connections that end unexpectedly (section 13.15).
            Ending::LoggedOut => session.announced_wait.or(Some(Millis(0))),
            _ => session.announced_wait,
        };
        let next_login = match announced_wait.or(self.time_to_wait) {
            Some(wait) if self.timers[Timer::Shutdown].is_none() => now.after(wait),
            _ => now,
        };
        self.holds_writes |= holds_writes;
        self.with_gate(cx, Gate::handle_loss);
        let earliest = self.leader().attempted.after(MIN_PAUSE);
        self.old_session = Some(self.old_session_of(cx, &session, next_login));
        self.established = None;
        self.management.handle_loss();
        for cid in Cid::all() {
            self.reset_connection(cid);
            cx.host.with_parts(cid, |mut parts| {
                *parts.login = None;
                parts.connection.handle_quiesced();
            });
        }

        // A target that has asked for a logout may close without waiting for it.
        let trouble = match ending.trouble(session.is_logout_requested) {
            Some(end) if is_close(end) && session.is_logout_requested => {
                Some(Trouble::LogoutRequested)
            }
            other => other,
        };
        self.note_loss(now, session.logged_in_by, ending, trouble);
        let next_connect = match self.reinstatement() {
            None => next_login,
            // LIO can be made to wait for a connection only within two seconds of its loss.
            Some(Reinstatement::Connection(_)) => now,
            Some(Reinstatement::Session) => now.after(announced_wait.unwrap_or_default()),
        };
        self.timers[Timer::Pause(Cid::LEADING)] = Some(next_connect.max(earliest));
        self.timers[Timer::OldSession] = Some(now.after(TARGET_NOTICES));
        if let Some(trouble) = trouble {
            self.history.record(trouble, cx.host.wall_clock());
        }
        self.report_loss_or_show_it(ending);
        self.notify(Notice::SessionDown(trouble));
    }

    /// What the target may still have of the `lost` session, whose tasks have not been ended yet.
    fn old_session_of(
        &self,
        cx: &Context<'_>,
        lost: &Established,
        next_login: Instant,
    ) -> OldSession {
        let (host, habits, session) = (cx.host, self.features.habits(), lost.agreement);
        let writers = host.those(|one| one.unanswered_writes().next().is_some());
        let cid = writers.or(self.online()).first().unwrap_or(Cid::LEADING);
        let way = self.routes.of[lost.survivor.unwrap_or(cid)];
        let route = if way.is_proven {
            way.route
        } else {
            Route::default()
        };
        let is_over = |leaver| host.check(leaver, |one| one.is_over());
        // At level 2 the session would outlive the connection that is reinstated.
        let must_end_connection = habits.mishandles_shared_sessions
            && lost.shared_since.is_some()
            && session.params.rdma.is_none()
            && !self.has_level_2()
            && !self.leaver().is_some_and(is_over);
        // The next login is not enough if it goes elsewhere, or if it is iscsid's and may leave out the
        // security stage that this target needs.
        let may_miss = self.routes.portal() != Some(lost.home)
            || (self.is_iscsids && habits.reinstates_in_security_stage);
        let has_writes = !writers.is_empty() && session.params.rdma.is_none();
        OldSession {
            home: lost.home,
            route: (route.portal.unwrap_or(lost.home), route.source),
            portal_group: session.portal_group,
            connection_to_end: must_end_connection.then_some(Membership { cid, session }),
            has_writes,
            needs_reinstating: has_writes && may_miss,
            next_login,
            progress: Tries::default(),
        }
    }
}

/// Whether the connection has simply ended, with nothing to say why.
fn is_close(trouble: Trouble) -> bool {
    matches!(trouble, Trouble::Lost(Failure::Closed | Failure::Socket(_)))
}
