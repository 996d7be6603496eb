// SPDX-License-Identifier: GPL-2.0

//! Remembers what has gone wrong with a session or a connection, for `iscsictl status`.

use crate::{stats::Counter, trouble::Trouble};

/// The errors of a session or of one connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The latest error, with its time in seconds since 1970.
    pub last_error: Option<(Trouble, u64)>,
    /// How many leading logins have failed.
    pub failed_logins: Counter,
    /// Whether a login has succeeded since the latest error.
    pub is_resolved: bool,
}

impl History {
    /// Says whether this is news, and not the same error again in the same outage.
    pub(super) fn record(&mut self, trouble: Trouble, time: u64) -> bool {
        let last = self.last_error.replace((trouble, time));
        core::mem::take(&mut self.is_resolved) || last.is_none_or(|(last, _)| last != trouble)
    }
}
