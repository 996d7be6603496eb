// SPDX-License-Identifier: GPL-2.0

//! When and where iscsid connects, in a session that is its own.

use super::{portal, Initiator, Settings};
use proto::{
    cid::Cid,
    login::Offer,
    time::{Instant, Millis},
};
use std::net::SocketAddr;

/// The least that iscsid lets pass between a failure and its next connect.
const LEAST_PAUSE: Millis = Millis(250);

const LOGIN_TIMEOUT: Millis = Millis::from_secs(15);

#[derive(Default)]
pub(super) struct Iscsid {
    /// Whether it has yet to be told of the loss of its connection.
    pub(super) is_unaware: bool,
    pub(super) next_login: Option<Instant>,
    /// What the kernel has learnt from its last login.
    pub(super) precedent: Option<Offer>,
    redirect: Option<SocketAddr>,
    attempted: Instant,
    time_to_wait: Millis,
}

impl Iscsid {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            next_login: settings.is_by_daemon.then_some(Instant(0)),
            ..Self::default()
        }
    }

    pub(super) fn handle_login(&mut self, time_to_wait: Millis) {
        (self.is_unaware, self.next_login, self.time_to_wait) = (false, None, time_to_wait);
    }
}

impl Initiator {
    /// Tells iscsid of the loss of its connection, once the old session has been dealt with.
    pub(super) fn report_loss(&mut self) {
        if self.keeper.errand().is_none() && std::mem::take(&mut self.iscsid.is_unaware) {
            let pause = self.iscsid.time_to_wait.max(LEAST_PAUSE);
            self.iscsid.next_login = Some(self.now().after(pause));
        }
    }

    pub(super) fn redirect_iscsid(&mut self, to: SocketAddr) {
        let now = self.now();
        self.keeper.handle_daemon_stop(now, true);
        (self.iscsid.redirect, self.iscsid.next_login) = (Some(to), Some(now));
    }

    /// The real one binds its socket when that has connected. Here the two are one step, which
    /// waits for any attempt of the kernel's.
    pub(super) fn run_iscsid(&mut self) {
        let now = self.now();
        if self.keeper.is_lent() && now.since(self.iscsid.attempted) >= LOGIN_TIMEOUT {
            self.disconnect();
            self.keeper.handle_daemon_stop(now, true);
            self.iscsid.is_unaware = true;
        }
        if self.iscsid.next_login.take_if(|at| *at <= now).is_none() {
            return;
        }
        if !self.keeper.admits_daemon() || !self.links[Cid::LEADING.index()].is_idle() {
            self.iscsid.next_login = Some(now.after(LEAST_PAUSE));
            return;
        }
        let peer = self.iscsid.redirect.take().unwrap_or(portal(1));
        self.iscsid.attempted = now;
        self.keeper.handle_daemon_bind(now, peer);
        self.bundle.handle_daemon_bind(peer);
        self.connect(Cid::LEADING, peer);
    }
}
