// SPDX-License-Identifier: GPL-2.0

//! Decides how a lost session is ended at the target, where the next login is not enough for that.
//!
//! A write of the old session must not land after its retry. A login reinstates the old session only
//! in the same portal group, and some targets need more than that. So another login can come first,
//! which serves only as a [`Reinstatement`]. Its connection is closed as soon as the target answers.

use crate::{login::Membership, time::Instant};
use core::net::{IpAddr, SocketAddr};

/// How many logins for [`Reinstatement::Connection`] may reach the target without finding the session
/// gone. LIO holds up every later login for as long as it still works on one of them.
const MAX_TRIES: u8 = 20;

/// A login that only serves to end the old session.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reinstatement {
    /// Begins to reinstate this connection, with [`Login::probing`](crate::login::Login::probing). The
    /// target answers when the connection's commands are over, and then gives the session up.
    Connection(Membership),
    /// Reinstates the session, with one connection at level 0.
    Session,
}

/// What the target may still have of a session that we have lost.
#[derive(Clone, Copy, Debug)]
pub(super) struct OldSession {
    /// Where its leading login ended up, after any redirects.
    pub(super) home: SocketAddr,
    /// The likeliest way to reach its portal group: a peer, and the local address to use.
    pub(super) route: (SocketAddr, Option<IpAddr>),
    pub(super) portal_group: Option<u16>,
    /// The connection that has to be reinstated before any other login, if there is one.
    pub(super) connection_to_end: Option<Membership>,
    /// Whether it has left writes over TCP without an answer.
    pub(super) has_writes: bool,
    /// Whether the session has to be reinstated by a login of its own.
    pub(super) needs_reinstating: bool,
    /// When the session's own next login may begin.
    pub(super) next_login: Instant,
    pub(super) progress: Tries,
}

/// What the logins for an old session have come to.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tries {
    /// How many have reached the target.
    count: u8,
    is_reinstated: bool,
    /// The old route and the session's portal take turns.
    pub(super) is_portals_turn: bool,
}

impl OldSession {
    /// The login that is still needed, if one is.
    pub(super) fn reinstatement(&self) -> Option<Reinstatement> {
        match self.connection_to_end {
            Some(membership) => Some(Reinstatement::Connection(membership)),
            None => self.needs_reinstating.then_some(Reinstatement::Session),
        }
    }

    /// The session's next login goes to another portal than it would have.
    pub(super) fn handle_move(&mut self, portal: Option<SocketAddr>) {
        self.needs_reinstating |=
            self.has_writes && !self.progress.is_reinstated && portal != Some(self.home);
    }

    /// Whether a login that has ended up in this portal group leaves nothing of the old session.
    pub(super) fn is_ended_by_login_in(&self, portal_group: Option<u16>) -> bool {
        let groups = self.portal_group.zip(portal_group);
        self.progress.is_reinstated || groups.is_none_or(|(old, new)| old == new)
    }

    /// The target has answered that login, and `is_gone` says whether it has shown the old session to
    /// be over. `is_elsewhere` says that the answer has come from another portal than the session's
    /// home, and `is_recent` that the target may not have noticed the loss yet.
    pub(super) fn handle_answer(&mut self, is_gone: bool, is_elsewhere: bool, is_recent: bool) {
        let tries = &mut self.progress;
        tries.count = tries.count.saturating_add(1);
        // Another portal group never had the session. Its answer counts only when LIO has given the
        // session up by itself.
        let is_trusted = !(is_elsewhere && is_recent);
        tries.is_portals_turn &= is_trusted;
        if self.connection_to_end.is_none() {
            (self.needs_reinstating, tries.is_reinstated) = (false, is_gone);
        } else if (is_gone && is_trusted) || tries.count >= MAX_TRIES {
            (self.connection_to_end, tries.is_portals_turn) = (None, false);
            // Its own portal group may still have it, and would crash on being made to reinstate it.
            self.needs_reinstating &= !is_elsewhere;
        }
    }

    /// That login has failed, before or after it has connected.
    pub(super) fn handle_failure(&mut self, has_connected: bool) {
        let tries = &mut self.progress;
        tries.count = tries.count.saturating_add(has_connected.into());
        if self.connection_to_end.is_none() {
            // The old portal may be gone for good, and the gate has another way.
            self.needs_reinstating = false;
        } else if tries.count >= MAX_TRIES {
            (self.connection_to_end, tries.is_portals_turn) = (None, false);
        } else {
            tries.is_portals_turn = !tries.is_portals_turn;
        }
    }
}
