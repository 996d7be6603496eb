// SPDX-License-Identifier: GPL-2.0

//! What iscsid does to a session, and when it may.

use super::{Keeper, Owner, Removal, Stage, DAEMONS_TURN};
use crate::{
    pdu::{opcode, Bhs},
    time::{Instant, Millis},
};
use core::net::SocketAddr;

/// How long the target may leave iscsid's login waiting. A live iscsid gives up sooner.
const TARGETS_TURN: Millis = Millis::from_secs(120);

impl Keeper {
    /// Whether iscsid may bind a connection, which ends whatever we are doing.
    pub fn admits_daemon(&self) -> bool {
        self.owner == Owner::Daemon && self.removal == Removal::None && !self.must_end_connection()
    }

    /// Whether the current connection is one that iscsid must leave alone when it stops its own.
    pub fn is_on_errand(&self) -> bool {
        self.errand().is_some() && matches!(self.stage, Stage::Connecting | Stage::LoggingIn)
    }

    /// Whether iscsid bound the current connection.
    pub fn is_daemons_link(&self) -> bool {
        self.is_daemons_link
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

    /// iscsid's login is that of a discovery session.
    pub fn handle_discovery(&mut self) {
        self.is_discovery = true;
    }

    /// Whether it was.
    pub fn is_discovery(&self) -> bool {
        self.is_discovery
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
}
