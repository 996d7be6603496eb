// SPDX-License-Identifier: GPL-2.0

//! Keeps a session logged in: who connects, when and where, and how the session ends.
//!
//! There is one stage at a time, so the kernel and iscsid never log the session in side by side.

mod portals;
mod standby;
#[cfg(test)]
mod tests;
mod trouble;

pub use portals::{Portals, MAX_ADDRESSES, MAX_REDIRECTS};
pub use trouble::Trouble;

use crate::{
    failure::Failure,
    login::LoginError,
    pdu::{opcode, Bhs, FINAL, IMMEDIATE},
    time::{Instant, Millis},
};
use core::net::SocketAddr;
use standby::Standby;

/// The least time from one connect to the next, and the first step of the back-off.
const MIN_PAUSE: Millis = Millis(100);
const MAX_PAUSE: Millis = Millis::from_secs(4);

/// After a refusal that takes an administrator to lift.
const MAX_PAUSE_IF_REFUSED: Millis = Millis::from_secs(30);

/// A new connect is quicker than TCP's own back-off.
const CONNECT_LIMIT: Millis = Millis::from_secs(5);

/// What an attempt gets when the time for the first login is up, so that a quick answer, and not
/// the deadline, is the reason that the user sees.
const LAST_ATTEMPT: Millis = Millis::from_secs(1);

/// How long iscsid's login may rest: with iscsid, and with the target, which iscsid times itself.
const DAEMONS_TURN: Millis = Millis::from_secs(10);
const TARGETS_TURN: Millis = Millis::from_secs(120);

/// How long commands get to finish before a logout.
const DRAIN_LIMIT: Millis = Millis::from_secs(5);

/// How long a shutdown waits for a session that is down.
const LAST_CHANCE: Millis = Millis::from_secs(5);

/// How often to look while something is awaited that wakes nobody.
const QUICK_TICK: Millis = Millis(20);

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
    /// The disks have been removed.
    pub are_disks_gone: bool,
}

/// What the caller is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect, and then call [`Keeper::handle_connected`] or [`Keeper::handle_loss`].
    Connect(SocketAddr),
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
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            login_timeout: Millis::from_secs(15),
            first_login_timeout: Some(Millis::from_secs(15)),
            scans: true,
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
}

impl Keeper {
    /// For a session that iscsid has made.
    pub fn for_daemon(now: Instant) -> Self {
        let policy = Policy {
            first_login_timeout: None,
            scans: false,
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
        }
    }

    /// Who made the session.
    pub fn owner(&self) -> Owner {
        self.owner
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

    /// Whether iscsid may bind a connection, which ends whatever we are doing.
    pub fn admits_daemon(&self) -> bool {
        self.owner == Owner::Daemon && self.removal == Removal::None
    }

    /// Whether iscsid bound the current connection.
    pub fn is_daemons_link(&self) -> bool {
        self.is_daemons_link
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

    /// Whether the current login is iscsid's.
    pub fn is_lent(&self) -> bool {
        matches!(self.stage, Stage::Lent(_))
    }

    /// iscsid has bound a connection to `peer`.
    pub fn handle_daemon_bind(&mut self, now: Instant, peer: SocketAddr) {
        if !core::mem::take(&mut self.is_daemon_redirected) {
            self.portals = [peer].into_iter().collect();
        }
        self.standby.restart(now);
        (self.stage, self.is_daemons_link) = (Stage::Lent(now.after(DAEMONS_TURN)), true);
    }

    /// iscsid wants to send a request. Says whether it may.
    pub fn handle_daemon_request(&mut self, now: Instant, bhs: &Bhs) -> bool {
        match self.stage {
            _ if !self.admits_daemon() => false,
            Stage::Lent(_) => {
                self.stage = Stage::Lent(now.after(TARGETS_TURN));
                true
            }
            Stage::Online => bhs.opcode() != opcode::LOGIN_REQUEST,
            _ => false,
        }
    }

    /// iscsid or the class has ended the connection, if there was one.
    pub fn handle_daemon_stop(&mut self, now: Instant, expect_login: bool) {
        self.standby.restart(now);
        if self.has_link() {
            self.handle_loss(now, None);
        }
        if !expect_login && self.stage != Stage::Ended {
            self.stage = Stage::Idle;
        }
    }

    /// Takes a PDU that the connection has passed up. Says whether it is ours, and not iscsid's.
    pub fn handle_pdu(&mut self, now: Instant, bhs: &Bhs, data: &[u8]) -> bool {
        match (bhs.opcode(), self.stage) {
            (opcode::LOGIN_RESPONSE, Stage::LoggingIn) => return true,
            (opcode::LOGIN_RESPONSE, Stage::Lent(_)) => {
                self.stage = Stage::Lent(now.after(DAEMONS_TURN));
                self.is_daemon_redirected = bhs.byte::<36>() == 1;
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
            (0, _) => self.wants_scan |= self.policy.scans && reports_new_luns(data),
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
    }

    /// A scan has ended. Says whether it was whole. Otherwise another follows the next login.
    pub fn handle_end_of_scan(&mut self) -> bool {
        self.wants_scan |= self.is_scan_broken;
        !self.is_scan_broken
    }

    /// The connection, or the attempt to make one, is gone.
    pub fn handle_loss(&mut self, now: Instant, trouble: Option<Trouble>) {
        let is_passing = trouble.is_none_or(Trouble::is_passing);
        if core::mem::take(&mut self.is_daemons_link) {
            self.standby.restart(now);
        }
        self.was_login_closed = matches!(
            trouble,
            Some(Trouble::Lost(Failure::Closed | Failure::Socket(_)))
        );
        (self.is_urged, self.is_scan_broken) = (false, true);
        let wait = if self.is_logged_in() || self.stage == Stage::Spent {
            self.announced_wait
                .or(self.time_to_wait)
                .filter(|_| self.last_chance.is_none())
                .unwrap_or_default()
        } else {
            self.standby.handle_failure();
            self.portals.handle_failure();
            let limit = if is_passing {
                MAX_PAUSE
            } else {
                MAX_PAUSE_IF_REFUSED
            };
            self.pause = Millis(self.pause.0.saturating_mul(2))
                .max(MIN_PAUSE)
                .min(limit);
            self.pause
        };
        (self.announced_wait, self.ending, self.wanted_logout) = (None, None, None);
        if !is_passing && self.first_login_deadline().is_some() {
            self.removal = Removal::Forced;
        }
        self.stage = match self.stage {
            Stage::Ended => Stage::Ended,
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
        self.owner == Owner::Daemon && !self.is_urged && self.last_chance.is_none()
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

    fn next_connect(&self, not_before: Instant) -> Instant {
        match self.defers_to_daemon() {
            true => not_before.max(
                self.standby
                    .earliest_connect(self.time_to_wait.unwrap_or_default()),
            ),
            false => not_before,
        }
    }

    /// The next thing to do.
    pub fn poll(&mut self, now: Instant, facts: Facts) -> Option<Action> {
        self.standby.observe(now, facts.is_daemon_silent);
        let is_late = self
            .first_login_deadline()
            .is_some_and(|deadline| now >= deadline);
        let is_leaving = self.activity() == Activity::Removing;
        let has_taken =
            |limit| now.since(self.attempted) >= if is_late { LAST_ATTEMPT } else { limit };
        let trouble = match self.stage {
            Stage::Ended => return None,
            _ if self.has_link() && self.removal == Removal::Forced => None,
            Stage::Connecting | Stage::LoggingIn if is_leaving => None,
            Stage::Lent(_) if self.removal != Removal::None => None,
            Stage::Connecting if has_taken(CONNECT_LIMIT) => Some(Trouble::ConnectTimeout),
            Stage::LoggingIn if has_taken(self.policy.login_timeout) => Some(Trouble::LoginTimeout),
            Stage::Lent(deadline) if now >= deadline && self.time_to_wait.is_some() => {
                Some(Trouble::DaemonSilent)
            }
            Stage::Spent => self.ending,
            _ => {
                if is_late && !self.has_link() {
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
        let is_leaving = is_removed || self.is_closing;
        let (stage, action) = match self.stage {
            Stage::Idle | Stage::Waiting(_) if is_removed && facts.are_disks_gone => {
                (Stage::Ended, Action::Destroy)
            }
            Stage::Waiting(until) if !is_leaving && now >= self.next_connect(until) => {
                self.attempted = now;
                (Stage::Connecting, Action::Connect(self.portals.current()?))
            }
            Stage::Online
                if (self.wanted_logout.is_some() && !is_leaving)
                    || (is_removed && facts.are_disks_gone) =>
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
            Stage::Draining(deadline) if facts.is_quiet || now >= deadline => {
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
            Stage::Waiting(_) if self.is_closing => None,
            Stage::Waiting(until) => Some(self.next_connect(until)),
            // A connect takes between microseconds and seconds.
            Stage::Connecting => Some(now.after(Millis((now.since(self.attempted).0 >> 2).max(1)))),
            Stage::Draining(_) => Some(now.after(QUICK_TICK)),
            _ => None,
        }
    }
}

/// A request to close the session.
pub fn logout_request() -> Bhs {
    Bhs::new(IMMEDIATE | opcode::LOGOUT_REQUEST, FINAL)
}

/// Whether the sense data of an asynchronous message is REPORTED LUNS DATA HAS CHANGED.
fn reports_new_luns(data: &[u8]) -> bool {
    let code = match data {
        [_, _, format, _, code @ ..] if format & 0x7e == 0x72 => code,
        _ => data.get(14..).unwrap_or_default(),
    };
    code.starts_with(&[0x3f, 0x0e])
}
