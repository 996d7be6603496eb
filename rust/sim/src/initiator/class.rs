// SPDX-License-Identifier: GPL-2.0

//! Models the kernel's iSCSI transport class, which stands between iscsid and the session.

use super::{Caller, Initiator, Output, Socket};
use proto::{
    cid::Cid,
    pdu::Bhs,
    session::{Event, Refusal},
    time::{Instant, Millis},
};
use std::net::SocketAddr;

/// The state of the connection that sysfs shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Shown {
    #[default]
    Failed,
    Up,
}

#[derive(Default)]
pub(super) struct Class {
    pub(super) shown: Shown,
    /// Set from an error report until iscsid's stop. iscsid's other calls are refused meanwhile.
    pub(super) is_cleaning_up: bool,
    /// When the class stops the connection by itself, after such a report.
    cleanup_at: Option<Instant>,
    /// Whether iscsid has bound a socket whose loss it has neither been told of nor caused.
    is_bound: bool,
    /// Set while the disks are blocked, with the end of the recovery timeout if there is one.
    blocked: Option<Option<Instant>>,
}

impl Class {
    pub(super) fn block(&mut self, now: Instant, timeout: Option<Millis>) {
        let before = self
            .blocked
            .replace(timeout.map(|timeout| now.after(timeout)));
        assert!(
            before.is_none(),
            "blocking the disks again has restarted the recovery timeout"
        );
    }

    pub(super) fn unblock(&mut self) {
        self.blocked = None;
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked.is_some()
    }

    pub(super) fn report(&mut self, now: Instant) {
        assert!(
            std::mem::take(&mut self.is_bound),
            "iscsid was told of a connection that is not its own"
        );
        if self.shown == Shown::Up && !std::mem::replace(&mut self.is_cleaning_up, true) {
            self.cleanup_at = Some(now.after(Millis(1)));
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.cleanup_at
            .into_iter()
            .chain(self.blocked.flatten())
            .min()
    }
}

impl Initiator {
    /// Whether the disks' I/O is being held.
    pub fn are_disks_blocked(&self) -> bool {
        self.class.is_blocked()
    }

    /// Whether sysfs shows the connection as up.
    pub fn is_shown_up(&self) -> bool {
        self.class.shown == Shown::Up
    }

    pub(super) fn run_class(&mut self) {
        let now = self.now();
        if self.class.cleanup_at.take_if(|at| *at <= now).is_some() {
            self.stop_connection(true);
        }
        if self
            .class
            .blocked
            .take_if(|end| end.is_some_and(|end| end <= now))
            .is_some()
        {
            self.handle(Event::RecoveryTimedOut).unwrap();
        }
    }

    fn stop_connection(&mut self, expect_login: bool) {
        (self.class.shown, self.class.is_bound) = (Shown::Failed, false);
        self.run(Event::Stop { expect_login }).unwrap();
    }

    /// A stop that follows an error report only waits for the class's own.
    pub(super) fn class_stop(&mut self, expect_login: bool) {
        let is_pending = self.class.cleanup_at.take().is_some();
        if !std::mem::take(&mut self.class.is_cleaning_up) || is_pending || !expect_login {
            self.stop_connection(expect_login);
        }
    }

    fn check_cleanup(&self) -> Result<(), Refusal> {
        (!self.class.is_cleaning_up)
            .then_some(())
            .ok_or(Refusal::NotConnected)
    }

    pub(super) fn class_bind(&mut self, peer: SocketAddr) -> Result<(), Refusal> {
        self.check_cleanup()?;
        self.run(Event::Bind)?;
        if !self.session.admits_iscsid() {
            return Err(Refusal::NotPermitted);
        }
        assert!(
            self.sockets.0.iter().all(|&socket| socket == Socket::None),
            "iscsid logs in beside the kernel"
        );
        self.attach(Cid::LEADING, Socket::Bound);
        self.outputs
            .push(Output::Connect(Cid::LEADING, peer, Caller::Iscsid));
        (self.class.shown, self.class.is_bound) = (Shown::Up, true);
        self.run(Event::Bound(peer))
    }

    pub(super) fn class_send(&mut self, bhs: Bhs, text: &[u8]) -> Result<(), Refusal> {
        self.check_cleanup()?;
        self.give_policy();
        self.run(Event::Request(bhs, text))
    }

    pub(super) fn class_start(&mut self) -> Result<(), Refusal> {
        self.check_cleanup()?;
        self.run(Event::Start)?;
        self.session
            .is_logged_in()
            .then_some(())
            .ok_or(Refusal::NotConnected)
    }
}
