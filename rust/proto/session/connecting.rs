// SPDX-License-Identifier: GPL-2.0

//! Decides which connection connects next, to where and by what, and how long it then gets.

use super::{
    event::{Action, Refusal},
    policy::{Defaults, Policy, Route},
    routes::Assignment,
    state::{
        CleanupState, ConnectionEntry, ConnectionState, Ending, IscsidLogin, LogoutStep, Session,
    },
    timers::Timer,
};
use crate::{
    cid::Cid,
    feature::Feature,
    iser::Transport,
    login::Agreement,
    time::{Instant, Millis},
    trouble::Trouble,
};
use core::net::{IpAddr, SocketAddr};

/// A new connect is quicker than TCP's own back-off.
const CONNECT_LIMIT: Millis = Millis::from_secs(5);

/// What an attempt gets when the time for the first login is up, so that a quick answer, and not
/// the deadline, is the reason that the user sees.
const LAST_ATTEMPT: Millis = Millis::from_secs(1);

impl Session {
    /// Whether the current connection, or else the next, is to use RDMA.
    pub(super) fn uses_rdma(&self) -> bool {
        self.options.transport != Transport::Tcp && self.fallback.is_none()
    }

    /// The same, for any login. Only a session over TCP has to be ended by a login of its own.
    pub(super) fn logs_in_over_rdma(&self) -> bool {
        self.uses_rdma() && self.reinstatement().is_none()
    }

    /// Whether the next leading login is left to iscsid for a while.
    pub(super) fn defers_to_iscsid(&self) -> bool {
        self.is_iscsids
            && !self.is_urged
            && self.timers[Timer::Shutdown].is_none()
            && self.reinstatement().is_none()
    }

    /// When the kernel may take over, if the login is left to iscsid until then.
    fn takeover(&self) -> Option<Instant> {
        let earliest = self.standby.earliest_connect(self.time_to_wait?);
        self.defers_to_iscsid().then_some(earliest)
    }

    /// Whether the target allows one more connection.
    pub(super) fn has_room(&self) -> bool {
        let count = self.connections.those(ConnectionEntry::is_active).size();
        // Without a TSIH, another login would end the session.
        let is_granted = |one: &Agreement| one.tsih != 0 && count < one.params.max_connections;
        self.agreement().is_some_and(is_granted) && !self.withholds(Feature::SeveralConnections)
    }

    /// Whether a new socket for this connection would be of any use.
    fn needs_socket(&self, now: Instant, cid: Cid) -> bool {
        let (entry, is_wanted) = (&self.connections[cid], self.routes.of[cid].is_wanted);
        match (self.is_logged_in(), self.online().is_empty()) {
            (false, _) => cid == Cid::LEADING && !self.is_leaving(now),
            (true, true) => is_wanted || entry.cleanup.is_some(),
            // A lost connection is reinstated only if no other can log it out.
            (true, false) => is_wanted && !entry.awaits_cleanup() && !self.is_closing(),
        }
    }

    fn is_connect_due(&self, now: Instant, cid: Cid) -> bool {
        let entry = &self.connections[cid];
        match entry.cleanup {
            _ if entry.has_socket() || self.timers.is_running(Timer::Pause(cid), now) => false,
            _ if !self.needs_socket(now, cid) => false,
            _ if !self.is_logged_in() => !self.is_dormant() && self.takeover() <= Some(now),
            _ if self.has_stray_logout(cid) => false,
            None => self.has_room() && !self.uses_what_is_withheld(),
            Some(CleanupState::CleanupWait) => !self.timers.is_running(Timer::Time2Wait(cid), now),
            Some(CleanupState::InCleanup(_)) => false,
            Some(CleanupState::Free(_)) => true,
        }
    }

    pub(super) fn begin_due_connect(&mut self, now: Instant) {
        self.timers[Timer::Takeover] = self.takeover();
        // A connect wakes nobody when it ends, and takes between microseconds and seconds.
        for cid in self.in_state(ConnectionState::XptWait) {
            let quarter = Millis((now.since(self.connections[cid].attempted).0 >> 2).max(1));
            self.timers.advance(Timer::Look, now.after(quarter));
        }
        // The target closes all connections at the session's logout.
        let is_due = |&cid: &Cid| self.leaver().is_none() && self.is_connect_due(now, cid);
        let Some(cid) = Cid::all().find(is_due) else {
            return;
        };
        match (self.established.as_ref(), self.route_to_old_session()) {
            (Some(session), _) => self.connect_by_route(now, cid, Some(session.home)),
            (None, Some(route)) => self.connect(now, cid, route),
            (None, None) => self.actions.push(Action::FindPolicy),
        }
    }

    /// Takes the policy for a leading login, and begins that login if it is ours. Connections that were
    /// added or removed by hand stay so until the policy changes.
    pub(super) fn handle_policy(
        &mut self,
        now: Instant,
        found: Option<(u32, &Policy)>,
        defaults: Defaults,
    ) {
        // iscsid can send a request just when a login is due that must go by the old session's route.
        let is_ours = !self.is_logged_in()
            && self.is_connect_due(now, Cid::LEADING)
            && self.route_to_old_session().is_none();
        let is_first_request = |login: &IscsidLogin| login.upgrade.is_none();
        if !is_ours && !self.iscsid_login.as_ref().is_some_and(is_first_request) {
            return;
        }
        if self.is_iscsids {
            let arrangement = (found.map(|(serial, _)| serial), defaults.connections);
            let policy = found.map_or(&Policy::NONE, |(_, policy)| policy);
            match self.arranged_by.replace(arrangement) == Some(arrangement) {
                true => self.adopt_preferences(policy, defaults),
                false => self.adopt_policy(policy, defaults),
            }
        }
        let is_mended = self.is_target_mended.unwrap_or(defaults.is_target_mended);
        self.features.set_mended(is_mended);
        if is_ours {
            if self.routes.redirects.latest.is_none() {
                self.routes.choose_leader();
            }
            self.connect_by_route(now, Cid::LEADING, self.routes.address());
        }
    }

    /// The way for a login that ends the old session, unless that goes through the portal this time.
    pub(super) fn route_to_old_session(&self) -> Option<(SocketAddr, Option<IpAddr>)> {
        let old = self.reinstatement().and(self.old_session.as_ref())?;
        let is_redirected = self.routes.redirects.latest.is_some();
        (!old.progress.is_portals_turn && !is_redirected).then_some(old.route)
    }

    /// `portal` is where a route without a portal of its own leads.
    fn connect_by_route(&mut self, now: Instant, cid: Cid, portal: Option<SocketAddr>) {
        let (redirects, route) = (*self.redirects(cid), self.routes.of[cid].route);
        let own = redirects.latest.or(route.portal);
        if let Some(peer) = own.or(redirects.stand_in()).or(portal) {
            self.connect(now, cid, (peer, route.source));
        }
    }

    fn connect(&mut self, now: Instant, cid: Cid, (peer, source): (SocketAddr, Option<IpAddr>)) {
        // An RDMA connect waits for the target's program, and not only for its kernel. tgtd registers
        // its memory then, and crashes if the connect is given up meanwhile.
        let limit = match self.options.transport {
            Transport::Iser => self.options.login_timeout.max(CONNECT_LIMIT),
            Transport::Tcp | Transport::Auto => CONNECT_LIMIT,
        };
        self.timers[Timer::Attempt(cid)] = Some(now.after(limit));
        let entry = &mut self.connections[cid];
        (entry.state, entry.attempted) = (ConnectionState::XptWait, now);
        entry.cleanup_attempts = entry.cleanup_attempts.saturating_add(1);
        self.actions.push(Action::Connect {
            cid,
            peer,
            source,
            uses_rdma: self.logs_in_over_rdma(),
        });
    }

    /// Why a connect or a login of our own is to be given up, if it is.
    pub(super) fn end_of_attempt(&self, now: Instant, cid: Cid) -> Option<Ending> {
        let entry = &self.connections[cid];
        let is_connecting = entry.state == ConnectionState::XptWait;
        // A further connection's login is left to finish, because the target counts it already.
        if (is_connecting || !self.is_logged_in()) && !self.needs_socket(now, cid) {
            return Some(Ending::Unneeded);
        }
        let is_late = match self.timers.has_expired(Timer::FirstLogin, now) {
            true => now.since(entry.attempted) >= LAST_ATTEMPT,
            false => self.timers.has_expired(Timer::Attempt(cid), now),
        };
        let trouble = match is_connecting {
            true => Trouble::ConnectTimeout,
            false => Trouble::LoginTimeout,
        };
        (is_late && entry.accepted.is_none()).then_some(Ending::Failed(trouble))
    }

    /// The user wants a new login, now.
    pub(super) fn handle_reconnect(&mut self) {
        self.is_stopped &= self.is_iscsids;
        if self.logout_step() == Some(LogoutStep::NotBegun) {
            self.want_logout(None);
        } else if !(self.is_logged_in() || self.leader().has_socket() || self.is_dormant()) {
            self.timers[Timer::Pause(Cid::LEADING)] = None;
            if let Some(old) = &mut self.old_session {
                old.next_login = Instant(0);
            }
            (self.connections[Cid::LEADING].pause, self.is_urged) = (Millis(0), true);
        }
    }

    /// The CID that one more connection would get, unless there are as many as there can be.
    pub fn free_cid(&self) -> Option<Cid> {
        let is_free = |cid| !self.routes.of[cid].is_wanted && !self.connections[cid].is_active();
        Cid::all().find(|&cid| is_free(cid) && (self.is_logged_in() || cid != Cid::LEADING))
    }

    pub(super) fn add_connection(&mut self, cid: Cid, route: Route) -> Result<(), Refusal> {
        if self.free_cid() != Some(cid) {
            return Err(Refusal::Busy);
        }
        self.routes.of[cid] = Assignment {
            is_wanted: true,
            route,
            is_proven: false,
        };
        // A Logout Request for the last connection with this CID may still be on its way.
        let lost_carriers = self.connections[cid].lost_carriers;
        self.reset_connection(cid);
        self.connections[cid].lost_carriers = lost_carriers;
        Ok(())
    }

    pub(super) fn remove_connection(&mut self, cid: Cid) -> Result<(), Refusal> {
        self.describe(cid).ok_or(Refusal::NoSuchConnection)?;
        if !self.routes.can_spare(cid, self.online()) {
            return Err(Refusal::ConnectionNeeded);
        }
        self.routes.of[cid].is_wanted = false;
        Ok(())
    }

    /// Forgets what has happened under a CID.
    pub(super) fn reset_connection(&mut self, cid: Cid) {
        self.connections[cid] = ConnectionEntry::default();
        self.timers.stop_all(cid);
    }
}
