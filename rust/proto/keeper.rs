// SPDX-License-Identifier: GPL-2.0

//! Keeps a session logged in: who connects, when and where, and how the session ends.
//!
//! There is one stage at a time, so the kernel and iscsid never log the session in side by side.

mod actions;
mod daemon;
mod messages;
mod old_session;
mod portals;
mod standby;
#[cfg(test)]
mod tests;
mod trouble;

pub use actions::logout_request;
pub use messages::{for_daemon, is_scsi_event};
pub use old_session::{Errand, OldSession};
pub use portals::{Portals, MAX_ADDRESSES, MAX_REDIRECTS};
pub use trouble::Trouble;

use crate::{
    failure::Failure,
    iser::Transport,
    login::LoginError,
    pacing::{back_off, MIN_PAUSE},
    pdu::Bhs,
    time::{Instant, Millis},
};
use core::net::{IpAddr, SocketAddr};
use standby::Standby;

/// How long iscsid may leave its login waiting.
const DAEMONS_TURN: Millis = Millis::from_secs(10);

/// How long commands get to finish before a logout.
const DRAIN_LIMIT: Millis = Millis::from_secs(5);

/// How long a shutdown waits for a session that is down.
const LAST_CHANCE: Millis = Millis::from_secs(5);

/// Who made the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// iscsid, which logs it in for as long as it can.
    Daemon,
    /// We did.
    Kernel,
}

/// What a session is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It has no connection.
    Waiting,
    /// TCP is connecting.
    Connecting,
    /// A login is under way.
    LoggingIn,
    /// It is in the full feature phase.
    LoggedIn,
    /// It is logging out, in order to log in again.
    LoggingOut,
    /// It is being removed.
    Removing,
}

/// What the caller knows and the keeper does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// iscsid has not taken note of the last error that it was sent.
    pub is_daemon_silent: bool,
    /// No command is at the target.
    pub is_quiet: bool,
    /// Some command waits to be sent.
    pub has_commands: bool,
    /// The disks have been removed.
    pub are_disks_gone: bool,
    /// The session has been agreed with a feature that it must go without.
    pub is_overreaching: bool,
    /// The target's Logout Response does not mean that its commands are over.
    pub answers_logout_early: bool,
}

/// What the caller is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect, and then call [`Keeper::handle_connected`] or [`Keeper::handle_loss`].
    Connect(SocketAddr),
    /// The same for an [`Errand`], by the old session's route: to this peer, from this address.
    Revisit(SocketAddr, Option<IpAddr>),
    /// End the connection or the attempt, and call [`Keeper::handle_loss`].
    Disconnect(Option<Trouble>),
    /// Start no more commands on the connection.
    Drain,
    /// Send this Logout Request.
    Logout(Bhs),
    /// Look for new LUNs.
    Scan,
    /// Remove the disks, which flushes their caches.
    RemoveDisks,
    /// Destroy the session. This is the last action.
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Only iscsid or the user can start a login.
    Idle,
    /// iscsid is logging in, and must move by then.
    Lent(Instant),
    Waiting(Instant),
    Connecting,
    LoggingIn,
    Online,
    Draining(Instant),
    LoggingOut,
    /// The connection has served its purpose.
    Spent,
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Removal {
    #[default]
    None,
    Orderly,
    Forced,
}

/// A session's settings that concern the keeper.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long one login may take, from its connect.
    pub login_timeout: Millis,
    /// How long to try for the first login before the session is removed. Without a limit, not
    /// even a refusal removes it.
    pub first_login_timeout: Option<Millis>,
    /// Whether to look for LUNs.
    pub scans: bool,
    /// What to connect by.
    pub transport: Transport,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            login_timeout: Millis::from_secs(15),
            first_login_timeout: Some(Millis::from_secs(15)),
            scans: true,
            transport: Transport::Tcp,
        }
    }
}

/// The state machine. After any input, call [`Self::poll`] until it returns nothing.
#[derive(Debug)]
pub struct Keeper {
    owner: Owner,
    policy: Policy,
    stage: Stage,
    portals: Portals,
    standby: Standby,
    created: Instant,
    /// When the latest connect began.
    attempted: Instant,
    /// The last back-off, or zero after a login.
    pause: Millis,
    /// The negotiated DefaultTime2Wait, once there has been a login.
    time_to_wait: Option<Millis>,
    /// The wait that replaces it for the current connection.
    announced_wait: Option<Millis>,
    /// Why the current connection is to end.
    ending: Option<Trouble>,
    /// Whether iscsid bound the current connection.
    is_daemons_link: bool,
    /// Whether iscsid's next connection is to where a redirect leads, and not to the portal.
    is_daemon_redirected: bool,
    /// Whether the user has asked for a login, which then does not wait for iscsid.
    is_urged: bool,
    /// How long commands get before the logout that is wanted.
    wanted_logout: Option<Millis>,
    was_login_closed: bool,
    wants_scan: bool,
    /// Whether a connection has ended since the latest scan began.
    is_scan_broken: bool,
    is_closing: bool,
    last_chance: Option<Instant>,
    removal: Removal,
    is_removing_disks: bool,
    /// Why the current connection, or else the next, is TCP's although RDMA is preferred.
    fallback: Option<Trouble>,
    /// Whether iscsid has made the session for a discovery, which is not worth a new login.
    is_discovery: bool,
    /// What may be left of the last session at the target, until the next login.
    remains: Option<old_session::Remains>,
    /// Whether the next login will offer less than the one that is failing.
    will_offer_less: bool,
}

impl Keeper {
    /// For a session that iscsid has made.
    pub fn for_daemon(now: Instant, transport: Transport) -> Self {
        let policy = Policy {
            first_login_timeout: None,
            scans: false,
            transport,
            ..Policy::default()
        };
        Self {
            owner: Owner::Daemon,
            stage: Stage::Idle,
            ..Self::for_kernel(now, Portals::default(), policy)
        }
    }

    /// For a session of our own, which connects at once.
    pub fn for_kernel(now: Instant, portals: Portals, policy: Policy) -> Self {
        Self {
            owner: Owner::Kernel,
            policy,
            stage: Stage::Waiting(now),
            portals,
            standby: Standby::default(),
            created: now,
            attempted: now,
            pause: Millis(0),
            time_to_wait: None,
            announced_wait: None,
            ending: None,
            is_daemons_link: false,
            is_daemon_redirected: false,
            is_urged: false,
            was_login_closed: false,
            wanted_logout: None,
            is_scan_broken: false,
            wants_scan: policy.scans,
            is_closing: false,
            last_chance: None,
            removal: Removal::None,
            is_removing_disks: false,
            fallback: None,
            is_discovery: false,
            remains: None,
            will_offer_less: false,
        }
    }

    /// Who made the session.
    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// How long one login may take.
    pub fn login_timeout(&self) -> Millis {
        self.policy.login_timeout
    }

    /// What it was asked to connect by.
    pub fn transport(&self) -> Transport {
        self.policy.transport
    }

    /// Whether the current connection, or else the next, is to use RDMA.
    pub fn uses_rdma(&self) -> bool {
        self.policy.transport != Transport::Tcp && self.fallback.is_none()
    }

    /// Why it is not, if it could.
    pub fn fallback(&self) -> Option<Trouble> {
        self.fallback
    }

    /// Where it logs in.
    pub fn portals(&self) -> &Portals {
        &self.portals
    }

    /// What it is doing.
    pub fn activity(&self) -> Activity {
        match self.stage {
            _ if self.removal != Removal::None || self.is_closing => Activity::Removing,
            Stage::Idle | Stage::Waiting(_) | Stage::Spent | Stage::Ended => Activity::Waiting,
            Stage::Connecting => Activity::Connecting,
            Stage::Lent(_) | Stage::LoggingIn => Activity::LoggingIn,
            Stage::Online => Activity::LoggedIn,
            Stage::Draining(_) | Stage::LoggingOut => Activity::LoggingOut,
        }
    }

    /// For [`crate::login::Terms::suspects_chap`].
    pub fn suspects_chap(&self) -> bool {
        self.was_login_closed && self.time_to_wait.is_none()
    }

    /// Whether a scan is still to be started.
    pub fn wants_scan(&self) -> bool {
        self.wants_scan
    }

    /// Whether the connection is in the full feature phase.
    pub fn is_logged_in(&self) -> bool {
        matches!(
            self.stage,
            Stage::Online | Stage::Draining(_) | Stage::LoggingOut
        )
    }

    /// How long the session has existed.
    pub fn age(&self, now: Instant) -> Millis {
        now.since(self.created)
    }

    /// The reason to give for a failed connection. A target that has asked for a logout may close
    /// without waiting for it.
    pub fn explain(&self, failure: Failure) -> Trouble {
        let is_close = matches!(failure, Failure::Closed | Failure::Socket(_));
        self.ending
            .filter(|_| is_close)
            .unwrap_or(Trouble::Lost(failure))
    }

    /// TCP has connected. Says whether to log in. If not, the caller only closes the socket.
    pub fn handle_connected(&mut self, now: Instant) -> bool {
        let is_ours = !self.defers_to_daemon() || self.standby.handle_connected();
        self.stage = if is_ours {
            Stage::LoggingIn
        } else {
            Stage::Waiting(now.after(standby::GRACE))
        };
        is_ours
    }

    /// The target has redirected our login, and the caller has closed the connection.
    pub fn handle_redirect(
        &mut self,
        now: Instant,
        to: SocketAddr,
        is_permanent: bool,
    ) -> Result<(), LoginError> {
        if matches!(self.errand(), Some(Errand::Reinstate)) {
            self.handle_errand_answered(now, false);
            return Ok(());
        }
        self.stage = Stage::Waiting(now);
        self.portals
            .follow(to, is_permanent)
            .then_some(())
            .ok_or(LoginError::RedirectLoop)
    }

    /// A login has succeeded, ours or iscsid's.
    pub fn handle_login(&mut self, time_to_wait: Millis) {
        (self.stage, self.pause, self.time_to_wait) =
            (Stage::Online, Millis(0), Some(time_to_wait));
        self.portals.handle_login();
        self.remains = None;
    }

    /// The login that is about to be reported as failed is not the last word, even if it was refused.
    pub fn expect_lesser_offer(&mut self) {
        self.will_offer_less = true;
    }

    /// A scan has ended. Says whether it was whole. Otherwise another follows the next login.
    pub fn handle_end_of_scan(&mut self) -> bool {
        self.wants_scan |= self.is_scan_broken;
        !self.is_scan_broken
    }

    /// The connection, or the attempt to make one, is gone.
    pub fn handle_loss(&mut self, now: Instant, trouble: Option<Trouble>) {
        let will_offer_less = core::mem::take(&mut self.will_offer_less);
        let is_passing = will_offer_less || trouble.is_none_or(Trouble::is_passing);
        if will_offer_less {
            // Several offers may have to fail within the time for the first login.
            self.pause = Millis(0);
        }
        if self.is_on_errand() {
            self.handle_errand_failure();
        }
        if core::mem::take(&mut self.is_daemons_link) {
            self.standby.restart(now);
        }
        self.was_login_closed = matches!(
            trouble,
            Some(Trouble::Lost(Failure::Closed | Failure::Socket(_)))
        );
        (self.is_urged, self.is_scan_broken) = (false, true);
        let may_fall_back = self.uses_rdma() && self.policy.transport == Transport::Auto;
        self.fallback = trouble.filter(|trouble| may_fall_back && trouble.blames_rdma());
        if self.fallback.is_some() && matches!(self.stage, Stage::Connecting | Stage::LoggingIn) {
            // The same portal gets its other chance at once.
            self.stage = Stage::Waiting(now);
            return;
        }
        let was_logged_in = self.is_logged_in() || self.stage == Stage::Spent;
        let mut wait = if was_logged_in {
            self.announced_wait
                .or(self.time_to_wait)
                .filter(|_| self.last_chance.is_none())
                .unwrap_or_default()
        } else {
            self.standby.handle_failure();
            self.portals.handle_failure();
            self.pause = back_off(self.pause, is_passing);
            self.pause
        };
        let (has_errand, is_urgent) = (self.errand().is_some(), self.must_end_connection());
        if let Some(remains) = self.remains.as_mut().filter(|_| was_logged_in) {
            remains.next_login = now.after(wait);
            // LIO can be made to wait for a connection only within two seconds of its loss.
            if has_errand {
                wait = self
                    .announced_wait
                    .filter(|_| !is_urgent)
                    .unwrap_or_default();
            }
        }
        (self.announced_wait, self.ending, self.wanted_logout) = (None, None, None);
        if !is_passing && self.first_login_deadline().is_some() {
            self.removal = Removal::Forced;
        }
        self.stage = match self.stage {
            Stage::Ended => Stage::Ended,
            _ if self.is_discovery => Stage::Idle,
            _ if self.owner == Owner::Daemon && self.time_to_wait.is_none() => Stage::Idle,
            _ => Stage::Waiting(now.after(wait).max(self.attempted.after(MIN_PAUSE))),
        };
    }

    /// The user wants a new connection, now.
    pub fn handle_reconnect(&mut self, now: Instant) {
        match self.stage {
            Stage::Online => self.wanted_logout = self.wanted_logout.or(Some(DRAIN_LIMIT)),
            Stage::Idle if self.owner == Owner::Daemon => {}
            Stage::Idle | Stage::Waiting(_) => {
                (self.stage, self.pause, self.is_urged) = (Stage::Waiting(now), Millis(0), true)
            }
            _ => {}
        }
    }

    /// The user wants the session gone. Returns false if that needs force, because the disks'
    /// caches cannot be flushed.
    pub fn handle_removal(&mut self, is_forced: bool) -> bool {
        let can_flush = self.stage == Stage::Online || self.time_to_wait.is_none();
        if !(is_forced || can_flush || self.activity() == Activity::Removing) {
            return false;
        }
        self.removal = self.removal.max(if is_forced {
            Removal::Forced
        } else {
            Removal::Orderly
        });
        true
    }

    /// The machine is shutting down. Says whether to keep the disks' I/O waiting a little longer,
    /// because a login may yet let their last cache flush through.
    pub fn handle_shutdown(&mut self, now: Instant) -> bool {
        if self.last_chance.is_none() && matches!(self.stage, Stage::Waiting(_)) {
            self.handle_reconnect(now);
        }
        let is_trying = !matches!(self.stage, Stage::Idle | Stage::Online | Stage::Ended);
        now < *self.last_chance.get_or_insert(now.after(LAST_CHANCE))
            && is_trying
            && !self.is_closing
    }

    /// The disks are being removed or shut down, so no more logins of ours are of use.
    pub fn handle_closing(&mut self) {
        self.is_closing = true;
    }

    fn defers_to_daemon(&self) -> bool {
        self.owner == Owner::Daemon
            && !self.is_urged
            && self.last_chance.is_none()
            && self.errand().is_none()
    }

    fn has_link(&self) -> bool {
        !matches!(self.stage, Stage::Idle | Stage::Waiting(_) | Stage::Ended)
    }

    fn first_login_deadline(&self) -> Option<Instant> {
        let limit = self
            .policy
            .first_login_timeout
            .filter(|_| self.time_to_wait.is_none())?;
        Some(self.created.after(limit))
    }
}
