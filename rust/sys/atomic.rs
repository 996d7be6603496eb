// SPDX-License-Identifier: GPL-2.0

//! This module loads atomic words without a call.
//!
//! The `kernel` crate's `Atomic::load` calls a C helper, such as `rust_helper_atomic64_read`,
//! unless the kernel is built with helpers inlined. Every command needs about a dozen loads.

use core::sync::atomic::{compiler_fence, Ordering};
use kernel::sync::atomic::{Acquire, Atomic, Relaxed};

/// A word that can be loaded in line.
pub trait Peek<T> {
    /// The same as `load(Relaxed)`.
    fn peek(&self) -> T;

    /// The same as `load(Acquire)`.
    fn acquire(&self) -> T;
}

macro_rules! peek {
    ($word:ty) => {
        impl Peek<$word> for Atomic<$word> {
            #[inline(always)]
            fn peek(&self) -> $word {
                if !cfg!(CONFIG_64BIT) {
                    return self.load(Relaxed);
                }
                // SAFETY: The word is live and aligned, and no wider than the machine's. So this is
                // `READ_ONCE`, which is how the kernel reads an atomic.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline(always)]
            fn acquire(&self) -> $word {
                if !cfg!(CONFIG_X86_64) {
                    return self.load(Acquire);
                }
                // x86 lets nothing overtake a load, so only the compiler must be told.
                let value = self.peek();
                compiler_fence(Ordering::SeqCst);
                value
            }
        }
    };
}

peek!(u32);
peek!(u64);
