// SPDX-License-Identifier: GPL-2.0

//! Decides when the kernel may log in a session that is iscsid's.
//!
//! A login of ours is undone as soon as iscsid binds a connection, which disrupts I/O a second
//! time. So a daemon that is at work gets every chance to be first.

use crate::time::{Instant, Millis};

/// How long iscsid gets to take note of a lost connection.
const ANSWER: Millis = Millis::from_secs(2);

/// How long an iscsid that has taken note gets, first to reconnect and then again once the portal
/// is seen to be up. Its longest pause between two SYNs is shorter.
pub(super) const GRACE: Millis = Millis::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standby {
    /// The last sign of iscsid, or the loss of the connection.
    since: Instant,
    is_silent: bool,
    has_seen_portal: bool,
}

impl Standby {
    pub(super) fn restart(&mut self, now: Instant) {
        (self.since, self.has_seen_portal) = (now, false);
    }

    /// `is_silent` says that iscsid has not taken note of the last error that it was sent.
    pub(super) fn observe(&mut self, now: Instant, is_silent: bool) {
        if core::mem::replace(&mut self.is_silent, is_silent) && !is_silent {
            self.restart(now);
        }
    }

    pub(super) fn earliest_connect(&self, time_to_wait: Millis) -> Instant {
        match self.is_silent {
            true => self.since.after(ANSWER),
            false => self.since.after(time_to_wait).after(GRACE),
        }
    }

    /// A TCP connection has come about. Says whether to log in on it.
    pub(super) fn handle_connected(&mut self) -> bool {
        core::mem::replace(&mut self.has_seen_portal, true) || self.is_silent
    }

    pub(super) fn handle_failure(&mut self) {
        self.has_seen_portal = false;
    }
}
