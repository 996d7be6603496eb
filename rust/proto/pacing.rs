// SPDX-License-Identifier: GPL-2.0

//! How soon and for how long to try to connect.

use crate::time::{Instant, Millis};

/// The least time from one connect to the next, and the first step of the back-off.
pub(crate) const MIN_PAUSE: Millis = Millis(100);
const MAX_PAUSE: Millis = Millis::from_secs(4);

/// After a refusal that takes an administrator to lift.
const MAX_PAUSE_IF_REFUSED: Millis = Millis::from_secs(30);

/// A new connect is quicker than TCP's own back-off.
pub(crate) const CONNECT_LIMIT: Millis = Millis::from_secs(5);

/// How often to look while something is awaited that wakes nobody.
pub(crate) const QUICK_TICK: Millis = Millis(20);

/// The pause after one more failure. `is_passing` says that it may go away by itself.
pub(crate) fn back_off(last: Millis, is_passing: bool) -> Millis {
    let limit = if is_passing {
        MAX_PAUSE
    } else {
        MAX_PAUSE_IF_REFUSED
    };
    Millis(last.0.saturating_mul(2)).max(MIN_PAUSE).min(limit)
}

/// When to look at a connect again. It takes between microseconds and seconds.
pub(crate) fn next_look(now: Instant, began: Instant) -> Instant {
    now.after(Millis((now.since(began).0 >> 2).max(1)))
}
