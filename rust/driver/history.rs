// SPDX-License-Identifier: GPL-2.0

//! What has gone wrong with a session.

use proto::{keeper::Trouble, stats::Counter};

#[derive(Clone, Copy, Default)]
pub(crate) struct History {
    /// With its time, in seconds since 1970.
    pub(crate) last_error: Option<(Trouble, u64)>,
    pub(crate) failed_logins: Counter,
    has_logged_in_since: bool,
}

impl History {
    /// Says whether this is news, and not the same failure in the same outage.
    pub(crate) fn record(&mut self, trouble: Trouble, was_online: bool) -> bool {
        self.failed_logins.add((!was_online).into());
        let last = self.last_error.replace((
            trouble,
            (<kernel::time::RealTime as kernel::time::ClockSource>::ktime_get()
                / kernel::time::NSEC_PER_SEC) as u64,
        ));
        core::mem::take(&mut self.has_logged_in_since)
            || last.is_none_or(|(last, _)| last != trouble)
    }

    /// Whether no login has succeeded since the last error.
    pub(crate) fn is_unresolved(&self) -> bool {
        !self.has_logged_in_since
    }

    pub(crate) fn handle_login(&mut self) {
        self.has_logged_in_since = true;
    }
}
