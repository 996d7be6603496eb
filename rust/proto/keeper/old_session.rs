// SPDX-License-Identifier: GPL-2.0

//! Ends a lost session at the target, where the next login would not be enough to do that.
//!
//! A write of the old session must not land after its retry. A login reinstates the old session only
//! in the same portal group, and some targets need more. So a login of another kind can come first:
//! an errand, whose connection is closed as soon as the target has answered.

use super::{Keeper, Owner, Stage};
use crate::{
    login::Membership,
    pacing::MIN_PAUSE,
    time::{Instant, Millis},
};
use core::net::{IpAddr, SocketAddr};

/// How many logins for [`Errand::EndConnection`] may reach the target without finding the session
/// gone. LIO holds up every later login for as long as it still works on one of them.
const MAX_TRIES: u8 = 20;

/// How long a removal waits for [`Errand::EndConnection`]. LIO has noticed the loss by itself then.
const REMOVAL_DELAY: Millis = Millis::from_secs(3);

/// What the target may still have of a session that we have lost.
#[derive(Clone, Copy, Debug)]
pub struct OldSession {
    /// Where its leading login ended up, after any redirects.
    pub(crate) home: SocketAddr,
    /// The likeliest way to reach its portal group.
    pub(crate) peer: SocketAddr,
    pub(crate) source: Option<IpAddr>,
    pub(crate) portal_group: Option<u16>,
    pub(crate) has_writes: bool,
    pub(crate) is_over_tcp: bool,
    /// Whether the target reinstates it only for a login that has a security stage.
    pub(crate) needs_security_stage: bool,
    pub(crate) connection_to_end: Option<Membership>,
}

/// A login that only serves to end the old session.
#[derive(Clone, Copy, Debug)]
pub enum Errand {
    /// Begin to reinstate this connection, with [`Login::probing`](crate::login::Login::probing). The
    /// target answers when the connection's commands are over, and then gives the session up.
    EndConnection(Membership),
    /// Reinstate the session, with one connection at level 0.
    Reinstate,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Remains {
    session: OldSession,
    lost_at: Instant,
    needs_reinstating: bool,
    is_reinstated: bool,
    tries: u8,
    /// The old peer and the portal take turns.
    is_portals_turn: bool,
    /// When the session's own next login may begin.
    pub(super) next_login: Instant,
}

impl Keeper {
    /// Takes what [`Bundle::handle_loss`](crate::bundle::Bundle::handle_loss) has returned, before
    /// [`Self::handle_loss`].
    pub fn handle_old_session(&mut self, now: Instant, session: OldSession) {
        let is_elsewhere = self.portals.current() != Some(session.home);
        let may_skip_stage = self.owner == Owner::Daemon && session.needs_security_stage;
        self.remains = Some(Remains {
            session,
            lost_at: now,
            needs_reinstating: session.has_writes
                && session.is_over_tcp
                && (is_elsewhere || may_skip_stage),
            is_reinstated: false,
            tries: 0,
            is_portals_turn: false,
            next_login: now,
        });
    }

    /// What the current or the next login is for, unless it is the session's own.
    pub fn errand(&self) -> Option<Errand> {
        let remains = self.remains.as_ref().filter(|_| !self.is_daemons_link)?;
        match remains.session.connection_to_end {
            Some(membership) => Some(Errand::EndConnection(membership)),
            None => remains.needs_reinstating.then_some(Errand::Reinstate),
        }
    }

    /// Whether any other login could crash the target, or overtake a write.
    pub(super) fn must_end_connection(&self) -> bool {
        matches!(self.errand(), Some(Errand::EndConnection(_)))
    }

    /// A new session can have the same ISID, so even one that is being removed runs that errand.
    pub(super) fn is_removal_delayed(&self, now: Instant) -> bool {
        let is_recent = |remains: &Remains| now.since(remains.lost_at) < REMOVAL_DELAY;
        self.must_end_connection() && self.remains.as_ref().is_some_and(is_recent)
    }

    /// Where the next connect goes, if that is not to the portal.
    pub(super) fn errands_route(&self) -> Option<(SocketAddr, Option<IpAddr>)> {
        let remains = self.errand().and(self.remains.as_ref())?;
        let is_direct = !remains.is_portals_turn && !self.portals.is_redirected();
        is_direct.then_some((remains.session.peer, remains.session.source))
    }

    /// The target has answered an errand, and the caller has closed the connection. `is_gone` says
    /// whether that has shown the old session to be over.
    pub fn handle_errand_answered(&mut self, now: Instant, is_gone: bool) {
        let is_direct = self.errands_route().is_some();
        let Some(remains) = &mut self.remains else {
            return;
        };
        remains.tries = remains.tries.saturating_add(1);
        // Another portal group never had the session. Its word is taken only when LIO has given the
        // session up by itself.
        let is_stranger = !is_direct && self.portals.current() != Some(remains.session.home);
        let is_hearsay = is_stranger && now.since(remains.lost_at) < REMOVAL_DELAY;
        remains.is_portals_turn &= !is_hearsay;
        if remains.session.connection_to_end.is_none() {
            (remains.needs_reinstating, remains.is_reinstated) = (false, is_gone);
        } else if (is_gone && !is_hearsay) || remains.tries >= MAX_TRIES {
            (remains.session.connection_to_end, remains.is_portals_turn) = (None, false);
            // Its own portal group may still have it, and would crash on being made to reinstate it.
            remains.needs_reinstating &= !is_stranger;
        }
        let next_login = remains.next_login;
        self.portals.forget_redirect();
        self.stage = Stage::Waiting(match self.errand() {
            Some(_) => now.after(MIN_PAUSE),
            None => next_login,
        });
        self.standby.restart(now);
    }

    /// An errand's connect or login has failed.
    pub(super) fn handle_errand_failure(&mut self) {
        let has_connected = self.stage == Stage::LoggingIn;
        let Some(remains) = &mut self.remains else {
            return;
        };
        remains.tries = remains.tries.saturating_add(has_connected.into());
        if remains.session.connection_to_end.is_none() {
            // The old portal may be gone for good, and the gate has another way.
            remains.needs_reinstating = false;
        } else if remains.tries >= MAX_TRIES {
            (remains.session.connection_to_end, remains.is_portals_turn) = (None, false);
        } else {
            remains.is_portals_turn = !remains.is_portals_turn;
        }
    }

    /// Whether a login that has ended up in this portal group leaves no old session behind.
    pub fn reinstates(&self, portal_group: Option<u16>) -> bool {
        self.remains.as_ref().is_none_or(|remains| {
            let groups = remains.session.portal_group.zip(portal_group);
            remains.is_reinstated || groups.is_none_or(|(old, new)| old == new)
        })
    }
}
