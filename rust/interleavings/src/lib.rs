// SPDX-License-Identifier: GPL-2.0

//! Stands in for the `kernel` crate, so that the driver's own lock-free files run under loom.
//!
//! Loom runs a test once for each order of its threads' steps, and for each stale value that a load
//! may return. So it shows what a weakly ordered CPU could do, on any host.

#![deny(unsafe_code)]

extern crate self as kernel;

// No `CONFIG_*` is set here, so this takes the branches that do not rely on x86.
#[allow(unsafe_code)]
#[path = "../../sys/atomic.rs"]
pub mod atomic;
pub mod prelude;
pub mod sync;

use std::rc::Rc;

pub mod compat {
    pub use crate::sync::atomic::Subtract;
}

pub mod time {
    pub struct Delta;

    impl Delta {
        pub fn from_millis(_: i64) -> Self {
            Self
        }
    }

    pub mod delay {
        /// A sleep orders nothing. It only lets the other threads go on.
        pub fn fsleep(_: super::Delta) {
            loom::thread::yield_now();
        }
    }
}

pub mod types {
    use std::{cell::UnsafeCell, mem::MaybeUninit};

    pub struct Opaque<T>(UnsafeCell<MaybeUninit<T>>);

    impl<T> Opaque<T> {
        pub fn zeroed() -> Self {
            Self(UnsafeCell::new(MaybeUninit::zeroed()))
        }

        pub fn get(&self) -> *mut T {
            self.0.get().cast()
        }
    }
}

/// Checks `test` with either side of its race as the first to run.
///
/// Loom looks only at a word's latest access for steps to swap. If the second thread loads a word
/// before it changes it, that hides the first thread's load, which is then never tried later.
pub fn model(test: impl Fn(Race) + Copy + Send + Sync + 'static) {
    for is_swapped in [false, true] {
        loom::model(move || test(Race { is_swapped }));
    }
}

/// The part of a test in which two threads run.
pub struct Race {
    is_swapped: bool,
}

impl Race {
    /// Runs `left` and `right` on `shared` at once, and waits for both.
    pub fn run<S: 'static, L: 'static, R: 'static>(
        self,
        shared: &Rc<S>,
        left: impl FnOnce(&S) -> L + 'static,
        right: impl FnOnce(&S) -> R + 'static,
    ) -> (L, R) {
        if self.is_swapped {
            let (right, left) = Self { is_swapped: false }.run(shared, right, left);
            return (left, right);
        }
        let theirs = shared.clone();
        let thread = loom::thread::spawn(move || right(&theirs));
        (left(shared), thread.join().unwrap())
    }
}
