// SPDX-License-Identifier: GPL-2.0

//! This module provides a spinlock for data that softirqs share with tasks.
//!
//! The `kernel` crate has no such lock: its `SpinLock` leaves bottom halves enabled, and its
//! `SpinLockIrq` disables hard interrupts. Only the backend is ours.

use crate::bindings;
use kernel::{
    ffi::c_char,
    sync::lock::{spinlock::SpinLockBackend, Backend, Guard, Lock},
};

/// A spinlock that is held with bottom halves disabled. It must not be taken in a hard interrupt.
pub type SpinLockBh<T> = Lock<T, SpinLockBhBackend>;

/// The guard of a [`SpinLockBh`].
pub type SpinLockBhGuard<'a, T> = Guard<'a, T, SpinLockBhBackend>;

/// Creates an initialiser for a [`SpinLockBh`] with a lock class of its own.
#[macro_export]
macro_rules! new_spinlock_bh {
    ($inner:expr) => {
        $crate::lock::SpinLockBh::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

/// The [`Backend`] of [`SpinLockBh`].
pub struct SpinLockBhBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for SpinLockBhBackend {
    type State = kernel::bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(
        ptr: *mut Self::State,
        name: *const c_char,
        key: *mut kernel::bindings::lock_class_key,
    ) {
        // SAFETY: The state is that of a plain spinlock, and the requirements are the same.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The caller guarantees that `ptr` points to an initialised lock.
        unsafe { bindings::rs_spin_lock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: The caller guarantees that `ptr` points to an initialised lock.
        (unsafe { bindings::rs_spin_trylock_bh(ptr.cast()) } != 0).then_some(())
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: The caller owns the lock, which `lock` or `try_lock` took.
        unsafe { bindings::rs_spin_unlock_bh(ptr.cast()) }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // Each guard is made through this, and without lockdep the call would do nothing.
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: As for `init`.
            unsafe { SpinLockBackend::assert_is_held(ptr) }
        }
    }
}
