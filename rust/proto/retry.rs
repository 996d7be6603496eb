// SPDX-License-Identifier: GPL-2.0

//! This module limits how often, and for how long, a lost PDU is asked for again.

use crate::{
    failure::Failure,
    time::{Instant, Millis},
};

/// How often in a row a retransmission may itself be damaged or rejected.
const MAX_SETBACKS: u8 = 8;

/// How long to wait for each attempt. Together they stay under the usual SCSI timeout.
const PATIENCE: [Millis; 4] = [Millis(1000), Millis(2000), Millis(4000), Millis(8000)];

/// Returns `failure` unless a limit has been kept.
#[inline]
pub(crate) fn ensure(is_within_limit: bool, failure: Failure) -> Result<(), Failure> {
    is_within_limit.then_some(()).ok_or(failure)
}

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
        (self.setbacks, self.timeouts, self.since) = (0, 0, now);
    }

    pub(crate) fn suffer_setback(&mut self) -> Result<(), Failure> {
        self.setbacks = self.setbacks.saturating_add(1);
        ensure(self.setbacks <= MAX_SETBACKS, Failure::RetriesExhausted)
    }

    /// Whether it is time to ask again.
    pub(crate) fn is_due(&mut self, now: Instant) -> Result<bool, Failure> {
        let patience = PATIENCE.get(usize::from(self.timeouts));
        if now.since(self.since) < *patience.ok_or(Failure::RetriesExhausted)? {
            return Ok(false);
        }
        self.timeouts = self.timeouts.saturating_add(1);
        self.since = now;
        let has_attempt = usize::from(self.timeouts) < PATIENCE.len();
        ensure(has_attempt, Failure::RetriesExhausted).map(|()| true)
    }
}
