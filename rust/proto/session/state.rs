// SPDX-License-Identifier: GPL-2.0

//! Holds the state of a session and of its connections, and derives what follows from it.

use super::{
    event::{Action, ChangeState, Notice, Owner},
    history::History,
    old_session::{OldSession, Reinstatement},
    policy::Options,
    routes::{Redirects, Routes},
    standby::Standby,
    timers::{Timer, Timers},
};
use crate::{
    address::HostName,
    cid::{Cid, CidSet, PerConnection},
    departure::Departures,
    failure::Failure,
    feature::{Feature, FeatureSet, Features},
    gate::Gate,
    login::{Agreement, LoginError, LoginTemplate, Preferences, Transcript, Upgrade},
    management::Management,
    params::{Keepalive, Params},
    serial::{CmdSn, StatSn},
    time::{Instant, Millis},
    trouble::Trouble,
};
use core::net::{IpAddr, SocketAddr};

/// The states of RFC 7143, section 8.1.1. The leading connection has the same as any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ConnectionState {
    /// It has no socket.
    #[default]
    Free,
    /// TCP or RDMA is connecting.
    XptWait,
    InLogin,
    LoggedIn,
    /// The target wants it logged out. It finishes its commands first.
    LogoutRequested,
    /// Its Logout Request has been queued, at the target's request or at ours.
    InLogout,
}

impl ConnectionState {
    /// Whether it is on its way to the full feature phase, and so has no tasks at the target.
    pub(super) fn is_attempt(self) -> bool {
        matches!(self, Self::XptWait | Self::InLogin)
    }
}

/// The states of section 8.2.1, which a lost connection goes through at level 2. They run beside its
/// [`ConnectionState`], because a new login with the same CID is one way to clean it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CleanupState {
    /// The target still has the connection.
    CleanupWait,
    /// This other connection carries its Logout Request.
    InCleanup(Cid),
    /// The target has let go of it, with this ExpCmdSN. Its tasks have yet to move.
    Free(CmdSn),
}

/// Why a connection or the whole session is closed. That decides what follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// It has failed, or an attempt to make it has.
    Failed(Trouble),
    /// The target has announced that it drops it, with this Time2Wait and this Time2Retain.
    Dropped(Millis, Millis),
    /// The target has answered its logout with success.
    LoggedOut,
    /// The target has refused its logout, or was not asked because it would answer too early.
    LeftWithoutLogout,
    /// Nobody needs it any more.
    Unneeded,
    /// iscsid or the transport class has asked for it.
    Stopped,
    /// Its login has been sent elsewhere.
    Redirected { to: SocketAddr, is_permanent: bool },
    /// The target has answered a [`Reinstatement`], and has or has not shown the old session gone.
    Answered { is_gone: bool },
    /// The connect has only shown that the portal is back, and iscsid gets its chance to be first.
    LeftToIscsid,
}

impl Ending {
    /// What the user is told. `was_requested` says that the target has asked for a logout.
    pub(super) fn trouble(self, was_requested: bool) -> Option<Trouble> {
        match self {
            Self::Failed(trouble) => Some(trouble),
            Self::Dropped(..) => Some(Trouble::Dropped),
            Self::LoggedOut | Self::LeftWithoutLogout if was_requested => {
                Some(Trouble::LogoutRequested)
            }
            _ => None,
        }
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self::Failed(Trouble::Lost(failure))
    }
}

impl From<LoginError> for Ending {
    fn from(error: LoginError) -> Self {
        Self::Failed(Trouble::Login(error))
    }
}

/// What the slow path knows of one connection.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ConnectionEntry {
    pub(super) state: ConnectionState,
    /// Set from the decision to close it until that has been done. The first reason stands.
    pub(super) ending: Option<Ending>,
    /// The result of its login, from the last Login Response until it starts.
    pub(super) accepted: Option<Agreement>,
    /// Where the target has sent its logins to the current session.
    pub(super) redirects: Redirects,
    /// When its latest connect began.
    pub(super) attempted: Instant,
    /// The last back-off, or zero after a login.
    pub(super) pause: Millis,
    /// The time that the target has allowed for its logout, if it has asked for one.
    pub(super) logout_within: Option<Millis>,
    /// Whether it is logged in, but nothing moves on it.
    pub(super) is_stalled: bool,
    /// Whether it has been lost since the session's login.
    pub(super) was_lost: bool,
    pub(super) cleanup: Option<CleanupState>,
    /// How many logouts and logins have begun for that cleanup.
    pub(super) cleanup_attempts: u8,
    /// When the logout of another connection was last answered on it, and its next StatSN then.
    pub(super) carried: Option<(Instant, StatSn)>,
    /// The connections that were lost while they carried a Logout Request for this one.
    pub(super) lost_carriers: CidSet,
    /// Whether it had any when it last logged in, so that such a request may have ended it since.
    pub(super) had_lost_carriers: bool,
    /// What has befallen this connection alone, since the session's login.
    pub(super) history: History,
}

impl ConnectionEntry {
    pub(super) fn has_socket(&self) -> bool {
        self.state != ConnectionState::Free
    }

    /// Whether its CID is in use, by us or by the target.
    pub(super) fn is_active(&self) -> bool {
        self.has_socket() || self.cleanup.is_some()
    }

    /// Whether it is in the full feature phase, and has not begun its logout.
    pub(super) fn is_online(&self) -> bool {
        self.state == ConnectionState::LoggedIn || self.state == ConnectionState::LogoutRequested
    }

    /// Whether the target still has the lost connection that had this CID.
    pub(super) fn awaits_cleanup(&self) -> bool {
        !matches!(self.cleanup, None | Some(CleanupState::Free(_)))
    }
}

/// How far our own logout of the whole session has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LogoutStep {
    NotBegun,
    /// No command starts, and those at the target get some time to finish.
    Draining,
    Sent,
}

/// What exists from a leading login until the session is lost. That is the states LOGGED_IN and
/// FAILED of section 8.3.1, which differ only in whether any connection is logged in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Established {
    pub(super) agreement: Agreement,
    pub(super) logged_in_by: Owner,
    /// Where a route without a portal of its own leads.
    pub(super) home: SocketAddr,
    /// Set from the decision to close the session until that has been done. The first reason stands.
    pub(super) ending: Option<Ending>,
    /// The Time2Wait that the target has announced with a drop that ends the session.
    pub(super) announced_wait: Option<Millis>,
    /// If a logout is wanted, how long commands get to finish before it.
    pub(super) wanted_logout: Option<Millis>,
    /// Whether it is the target that wants it.
    pub(super) is_logout_requested: bool,
    pub(super) logout: LogoutStep,
    /// The connection that carries a request for the session as a whole, and whether that request is
    /// the session's logout.
    pub(super) request: Option<(Cid, bool)>,
    /// How many connections in a row have died right after logging another out.
    pub(super) spent_carriers: u8,
    /// When a second connection first began its login.
    pub(super) shared_since: Option<Instant>,
    /// The connection that takes all writes, while they may not be spread.
    pub(super) writer: Cid,
    /// A connection that had not failed when the session did, so that its route probably works.
    pub(super) survivor: Option<Cid>,
}

/// A leading login that iscsid drives, and that the kernel follows.
#[derive(Clone, Debug)]
pub(super) struct IscsidLogin {
    pub(super) peer: SocketAddr,
    pub(super) transcript: Transcript,
    /// It is made for the first request, because iscsid names the target only after its bind.
    pub(super) upgrade: Option<Upgrade>,
}

/// Whether the user wants the session gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Removal {
    #[default]
    NotWanted,
    /// After the disks' caches have been flushed, and with a logout.
    Orderly,
    Forced,
}

/// How far the session is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    #[default]
    Open,
    /// Somebody else removes the disks or shuts them down. Nothing waits for a login any more.
    Closing,
    /// We have asked for the removal of the disks.
    RemovingDisks,
    /// Only its destruction is left.
    Ended,
}

/// A scan that the session begins by itself is quiet, so that its state does not flicker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ScanKind {
    Quiet,
    /// It shows in the session's state, and its end is announced.
    Shown,
}

/// A host name that the target has sent a login to, and its address once user space has supplied that.
#[derive(Clone, Copy, Debug)]
pub(super) struct NamedRedirect {
    pub(super) name: HostName,
    pub(super) address: Option<IpAddr>,
}

/// During a change, the settings that are not in use: first the new ones, and then the old.
#[derive(Debug, Default)]
pub(super) struct Spare {
    pub(super) template: LoginTemplate,
    pub(super) preferences: Preferences,
    pub(super) is_target_mended: Option<bool>,
    pub(super) requires_ipsec: bool,
    pub(super) routes: Routes,
    pub(super) features: Features,
}

/// The actions that wait for the caller. No event leads to more than half of these.
#[derive(Debug, Default)]
pub(super) struct Actions([Option<Action>; 12]);

impl Actions {
    pub(super) fn push(&mut self, action: Action) {
        let place = self.0.iter_mut().find(|place| place.is_none());
        debug_assert!(place.is_some(), "the caller has not polled its actions");
        if let Some(place) = place {
            *place = Some(action);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Action> {
        let places = self.0.iter_mut().rev();
        places.fold(None, |next, place| core::mem::replace(place, next))
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self.0, [None, ..])
    }
}

/// The state machine of one session. The [module](super) says how to run it.
///
/// It is too large for a kernel stack. So the caller puts a default one on the heap, and then opens
/// it in place with [`Self::open_for_iscsid`] or [`Self::open_for_kernel`].
#[derive(Debug, Default)]
pub struct Session {
    pub(super) is_iscsids: bool,
    pub(super) options: Options,
    pub(super) created: Instant,
    /// How a login of our own is to go. It repeats the last one that iscsid has made.
    pub(super) template: LoginTemplate,
    pub(super) preferences: Preferences,
    /// What the policy says of the target's known faults, if it says anything.
    pub(super) is_target_mended: Option<bool>,
    pub(super) requires_ipsec: bool,
    /// The policy and the default count by which the connections were last arranged.
    pub(super) arranged_by: Option<(Option<u32>, u8)>,
    /// The parameters in force, or those that iscsid has set for its next start.
    pub(super) params: Params,
    pub(super) keepalive: Keepalive,
    pub(super) recovery_timeout: Option<Millis>,
    pub(super) change: Option<ChangeState>,
    pub(super) spare: Spare,
    pub(super) has_exchanged: bool,
    /// How many more logins of the trial may fail while user space or a key manager does its part.
    pub(super) trial_retries: u8,
    /// Whether data digests may have come on after disks were set up without stable writes. A mounted
    /// filesystem would not learn of a change to that, so the writes are copied instead.
    pub(super) has_unstable_disks: bool,

    /// Absent in the state FREE of section 8.3.1. Only the leading connection is in use then.
    pub(super) established: Option<Established>,
    pub(super) connections: PerConnection<ConnectionEntry>,
    pub(super) routes: Routes,
    /// The latest comes first.
    pub(super) named_redirects: [Option<NamedRedirect>; 4],
    pub(super) timers: Timers,
    pub(super) management: Management,
    pub(super) gate: Gate,
    pub(super) features: Features,
    pub(super) actions: Actions,
    pub(super) needs_attention: bool,
    /// The time of the latest [`Event::Timeout`](super::Event::Timeout).
    pub(super) last_timeout: Instant,

    /// How many leading logins have succeeded, wrapping.
    pub(super) logins: u32,
    /// The negotiated DefaultTime2Wait, once there has been a login.
    pub(super) time_to_wait: Option<Millis>,
    /// The failure that has ended the session, if one has, until the next login.
    pub(super) loss: Option<Failure>,
    pub(super) old_session: Option<OldSession>,
    /// Whether the target has closed the last attempt without a word.
    pub(super) was_login_closed: bool,
    /// Why the current connection, or else the next, is TCP's although RDMA is preferred.
    pub(super) fallback: Option<Trouble>,
    /// Whether the user has asked for a login, which then does not wait for iscsid.
    pub(super) is_urged: bool,
    pub(super) history: History,

    pub(super) iscsid_login: Option<IscsidLogin>,
    pub(super) standby: Standby,
    /// Whether iscsid's next socket goes to where a redirect leads, and not to the portal.
    pub(super) is_iscsid_redirected: bool,
    /// The loss that iscsid is still to be told of, with its cause.
    pub(super) unreported_loss: Option<Option<Trouble>>,
    /// Whether iscsid has made the session for a discovery, which is not worth a new login.
    pub(super) is_discovery: bool,
    /// Whether the session has been stopped with no login to follow.
    pub(super) is_stopped: bool,

    /// Whether the disks' I/O waits for the next login.
    pub(super) are_disks_blocked: bool,
    pub(super) holds_writes: bool,
    pub(super) wanted_scan: Option<ScanKind>,
    /// While a scan runs, the value that `logins` had when it began.
    pub(super) scan: Option<(u32, ScanKind)>,
    pub(super) has_found_no_disk: bool,
    pub(super) removal: Removal,
    pub(super) life: Life,
    /// What the user has been told already.
    pub(super) told_departures: Departures,
    pub(super) told_features: FeatureSet,
}

impl Session {
    pub(super) fn notify(&mut self, notice: Notice) {
        self.actions.push(Action::Notify(notice));
    }

    /// Has the session closed at the next timeout, if it is logged in.
    pub(super) fn end_session(&mut self, ending: impl Into<Ending>) {
        if let Some(session) = &mut self.established {
            session.ending.get_or_insert(ending.into());
            self.needs_attention = true;
        }
    }

    pub(super) fn has_logged_in(&self) -> bool {
        self.time_to_wait.is_some()
    }

    pub(super) fn online(&self) -> CidSet {
        self.connections.those(ConnectionEntry::is_online)
    }

    /// The connections that are logged in, and that neither the user nor the target wants gone.
    pub(super) fn staying(&self) -> CidSet {
        CidSet(self.in_state(ConnectionState::LoggedIn).0 & self.routes.wanted().0)
    }

    pub(super) fn in_state(&self, state: ConnectionState) -> CidSet {
        self.connections.those(|entry| entry.state == state)
    }

    pub(super) fn leader(&self) -> &ConnectionEntry {
        &self.connections[Cid::LEADING]
    }

    /// The redirects that a connection's current or next login goes by.
    pub(super) fn redirects(&mut self, cid: Cid) -> &mut Redirects {
        match self.established {
            Some(_) => &mut self.connections[cid].redirects,
            None => &mut self.routes.redirects,
        }
    }

    /// Whether the session goes without this feature.
    pub(super) fn withholds(&self, feature: Feature) -> bool {
        self.features.withheld().contains(feature)
    }

    /// The best of the connections that are logged in.
    pub(super) fn working(&self) -> CidSet {
        let staying = self.staying();
        let moving = staying.filter(|&cid| !self.connections[cid].is_stalled);
        match staying.is_empty() {
            false => moving.collect::<CidSet>().or(staying),
            // One that the user has removed stands in while the others log out and in again.
            true => self.in_state(ConnectionState::LoggedIn).or(self.online()),
        }
    }

    /// The connection that carries the session's Logout Request, ours or iscsid's.
    pub(super) fn leaver(&self) -> Option<Cid> {
        let (cid, is_logout) = self.established.as_ref()?.request?;
        is_logout.then_some(cid)
    }

    pub(super) fn logout_step(&self) -> Option<LogoutStep> {
        Some(self.established.as_ref()?.logout)
    }

    /// Whether lost connections can be recovered. That needs a TSIH, to name the session in a login.
    pub(super) fn has_level_2(&self) -> bool {
        self.agreement()
            .is_some_and(|one| one.params.recovery_level == 2 && one.tsih != 0)
    }

    /// What the current or the next leading login is for, unless it is the session's own.
    pub(super) fn reinstatement(&self) -> Option<Reinstatement> {
        let needed = self.old_session.as_ref()?.reinstatement();
        needed.filter(|_| self.iscsid_login.is_none())
    }

    /// Whether any other login than that one could crash the target, or overtake a write.
    pub(super) fn must_end_old_connection(&self) -> bool {
        matches!(self.reinstatement(), Some(Reinstatement::Connection(_)))
    }

    /// Whether the user wants the session gone, or its disks are going anyway.
    pub(super) fn is_being_removed(&self) -> bool {
        self.removal != Removal::NotWanted || self.is_closing()
    }

    /// A new session can have the same ISID. So even a session that is being removed ends its old
    /// connection first, until the target has had the time to notice the loss by itself.
    pub(super) fn is_removal_delayed(&self, now: Instant) -> bool {
        self.must_end_old_connection()
            && self.timers.is_running(Timer::OldSession, now)
            && self.life != Life::Ended
    }

    /// Whether no more leading logins are of use.
    pub(super) fn is_leaving(&self, now: Instant) -> bool {
        self.is_being_removed() && !self.is_removal_delayed(now)
    }

    /// Whether only iscsid or the user can start the next leading login.
    pub(super) fn is_dormant(&self) -> bool {
        self.is_stopped || self.is_discovery || (self.is_iscsids && !self.has_logged_in())
    }
}
