// SPDX-License-Identifier: GPL-2.0

//! The bounds on asking for something again.

use crate::{
    failure::Failure,
    time::{Instant, Millis},
};

/// How often in a row a retransmission may itself be damaged or rejected.
const MAX_SETBACKS: u8 = 8;

/// How long to wait for each attempt. Together they stay under the usual SCSI timeout.
const PATIENCE: [Millis; 4] = [Millis(1000), Millis(2000), Millis(4000), Millis(8000)];

/// Counts the attempts since the last one that helped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retries {
    setbacks: u8,
    timeouts: u8,
    since: Instant,
}

impl Retries {
    /// Starts the wait anew.
    pub(crate) fn wait_from(&mut self, now: Instant) {
        self.since = now;
    }

    pub(crate) fn succeed(&mut self, now: Instant) {
        *self = Self {
            since: now,
            ..Self::default()
        };
    }

    pub(crate) fn suffer_setback(&mut self) -> Result<(), Failure> {
        self.setbacks = self.setbacks.saturating_add(1);
        (self.setbacks <= MAX_SETBACKS)
            .then_some(())
            .ok_or(Failure::RetriesExhausted)
    }

    /// Whether it is time to ask again.
    pub(crate) fn is_due(&mut self, now: Instant) -> Result<bool, Failure> {
        let patience = |timeouts| {
            PATIENCE
                .get(usize::from(timeouts))
                .ok_or(Failure::RetriesExhausted)
        };
        if now.since(self.since) < *patience(self.timeouts)? {
            return Ok(false);
        }
        self.timeouts = self.timeouts.saturating_add(1);
        self.since = now;
        patience(self.timeouts).map(|_| true)
    }
}
