// SPDX-License-Identifier: GPL-2.0

//! Represents instants and spans of time. The crate has no clock, so the caller reports the time.

/// A span of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub u64);

impl Millis {
    /// Converts from seconds.
    pub const fn from_secs(seconds: u32) -> Self {
        Self((seconds as u64).saturating_mul(1000))
    }
}

/// A reading of a monotonic clock, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Instant {
    /// The instant that lies `span` later.
    #[inline]
    pub const fn after(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }

    /// The time that has passed since `earlier`, or zero.
    #[inline]
    pub const fn since(self, earlier: Self) -> Millis {
        Millis(self.0.saturating_sub(earlier.0))
    }
}
