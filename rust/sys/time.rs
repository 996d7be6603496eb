// SPDX-License-Identifier: GPL-2.0

//! This module reads the clocks that the path of a command needs.
//!
//! The `kernel` crate cannot read the jiffies. Its `Monotonic::ktime_get` and `msecs_to_jiffies`
//! are not inlined, so each would cost a further call on the path of every command. To sleep or to
//! read the time of day, use `kernel::time`.

use crate::bindings;

const HZ: u64 = bindings::RS_HZ as u64;

/// Monotonic milliseconds, cheaply and in steps of one jiffy.
#[inline]
pub fn now_ms() -> u64 {
    // SAFETY: Reading the jiffies has no requirements.
    let jiffies = unsafe { bindings::rs_get_jiffies_64() };
    match 1000 % HZ {
        0 => jiffies.wrapping_mul(1000 / HZ),
        _ => jiffies.wrapping_mul(1000) / HZ,
    }
}

/// Monotonic microseconds, wrapping.
#[inline]
pub fn now_us() -> u32 {
    // SAFETY: Reading the clock has no requirements.
    (unsafe { bindings::ktime_get() } as u64 / 1000) as u32
}

#[inline]
pub(crate) fn jiffies_from_ms(milliseconds: u32) -> usize {
    usize::try_from(u64::from(milliseconds).saturating_mul(HZ).div_ceil(1000)).unwrap_or(usize::MAX)
}
