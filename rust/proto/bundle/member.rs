// SPDX-License-Identifier: GPL-2.0

//! What the bundle knows of one connection.

use super::{recovery::Debt, Bundle, Route};
use crate::{
    cid::{Cid, CidSet},
    feature::Feature,
    time::{Instant, Millis},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It has no socket, and gets none before then.
    Waiting(Instant),
    Connecting,
    LoggingIn,
    Online,
    /// It has asked to be closed.
    LoggingOut,
    /// The target has closed it.
    Spent,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Waiting(Instant(0))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Member {
    /// Set while the user wants this connection.
    pub(super) is_wanted: bool,
    pub(super) route: Route,
    /// Whether its route is known to lead to the session's portal group.
    pub(super) is_proven: bool,
    pub(super) stage: Stage,
    /// When its latest connect began.
    pub(super) attempted: Instant,
    /// The last back-off, or zero after a login.
    pub(super) pause: Millis,
    pub(super) is_stalled: bool,
    /// Whether it has been lost since the session's login.
    pub(super) was_lost: bool,
    /// The target wants it logged out.
    pub(super) is_asked_out: bool,
    /// The target drops it, and has given these as Time2Wait and Time2Retain.
    pub(super) dropped: Option<(Millis, Millis)>,
    /// When the logout of another connection was last answered on it.
    pub(super) carried_at: Option<Instant>,
    /// The connections that were lost with a Logout Request for this one on them.
    pub(super) lost_carriers: CidSet,
    pub(super) debt: Option<Debt>,
}

impl Member {
    pub(super) fn has_socket(&self) -> bool {
        !matches!(self.stage, Stage::Waiting(_))
    }

    /// Whether its CID is in use, by us or by the target.
    pub(super) fn is_active(&self) -> bool {
        self.has_socket() || self.debt.is_some()
    }

    pub(super) fn is_retiring(&self) -> bool {
        !self.is_wanted || self.is_asked_out
    }

    pub(super) fn go_online(&mut self) {
        (self.stage, self.pause, self.is_proven) = (Stage::Online, Millis(0), true);
        self.lost_carriers = CidSet::default();
    }

    /// Keeps only what outlasts the session's login.
    pub(super) fn reset(&mut self) {
        *self = Self {
            is_wanted: self.is_wanted,
            route: self.route,
            is_proven: self.is_proven,
            ..Self::default()
        };
    }
}

/// What a connection is doing, for the user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has no socket, and will get one.
    Waiting,
    /// TCP is connecting.
    Connecting,
    /// Its login is under way.
    LoggingIn,
    /// It carries commands.
    LoggedIn,
    /// It is logged in, but nothing moves on it.
    Stalled,
    /// It was lost, and its tasks have not been taken over yet.
    Recovering,
    /// It finishes its commands, and then logs out.
    Removing,
    /// The target allows no more connections.
    NotGranted,
}

impl Bundle {
    /// What a connection is doing and its route, if the session has it.
    pub fn describe(&self, cid: Cid) -> Option<(Standing, Route)> {
        let member = self.member(cid)?;
        let standing = match member.stage {
            _ if member.debt.is_some() => Standing::Recovering,
            Stage::Waiting(_) if !member.is_wanted => return None,
            _ if !member.is_wanted => Standing::Removing,
            Stage::Waiting(_) if self.is_online() && !self.has_room() => Standing::NotGranted,
            Stage::Waiting(_) => Standing::Waiting,
            Stage::Connecting => Standing::Connecting,
            Stage::LoggingIn => Standing::LoggingIn,
            Stage::Online if member.is_stalled => Standing::Stalled,
            Stage::Online => Standing::LoggedIn,
            Stage::LoggingOut | Stage::Spent => Standing::Removing,
        };
        Some((standing, member.route))
    }

    /// Whether the target allows one more connection.
    pub(super) fn has_room(&self) -> bool {
        self.epoch.is_some_and(|epoch| {
            // Without a TSIH, another login would end the session.
            epoch.agreement.tsih != 0
                && !self
                    .features
                    .withheld()
                    .contains(Feature::SeveralConnections)
                && self.those(Member::is_active).size() < epoch.agreement.params.max_connections
        })
    }
}
