// SPDX-License-Identifier: GPL-2.0

//! Writes a session's lines to the kernel log. A target can cause only so many of them.

use crate::{clock::now, parameters};
use core::fmt::Arguments;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const PERIOD_MS: u64 = 5000;

pub(crate) struct Log {
    period: Atomic<u64>,
    lines: Atomic<u32>,
    lines_per_period: u32,
}

impl Log {
    pub(crate) fn new(lines_per_period: u32) -> Self {
        Self {
            period: Atomic::new(0),
            lines: Atomic::new(0),
            lines_per_period,
        }
    }

    /// Any context.
    #[cold]
    pub(crate) fn warn(&self, session: u32, message: Arguments<'_>) {
        let period = now().0 / PERIOD_MS;
        if self.period.xchg(period, Relaxed) != period {
            self.lines.store(0, Relaxed);
        }
        if self.lines.fetch_add(1, Relaxed) < self.lines_per_period {
            pr_warn!("session{}: {}\n", session, message);
        }
    }
}

/// Traces a change of state, and logs it if the user has asked for that.
pub(crate) fn state(session: u32, state: &str) {
    sys::trace::state(session, state);
    if parameters::DEBUG.get() != 0 {
        pr_info!("session{}: {}\n", session, state);
    }
}
