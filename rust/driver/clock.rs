// SPDX-License-Identifier: GPL-2.0

//! Reads the kernel's clocks in the units of `proto`, and sleeps.

use kernel::time::{delay::fsleep, ClockSource, Delta, RealTime, NSEC_PER_SEC};
use proto::time::Instant;

#[inline]
pub(crate) fn now() -> Instant {
    Instant(sys::time::now_ms())
}

/// Seconds since 1970.
pub(crate) fn wall_clock() -> u64 {
    (RealTime::ktime_get() / NSEC_PER_SEC).unsigned_abs()
}

pub(crate) fn sleep_ms(milliseconds: u8) {
    fsleep(Delta::from_millis(milliseconds.into()));
}

/// Waits for something that another context is about to finish, and that wakes nobody.
pub(crate) fn wait_for<T>(mut take: impl FnMut() -> Option<T>) -> T {
    loop {
        match take() {
            Some(value) => return value,
            None => sleep_ms(1),
        }
    }
}
