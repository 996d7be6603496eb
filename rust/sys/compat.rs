// SPDX-License-Identifier: GPL-2.0

//! This module holds what the `kernel` crate has in some of the supported kernels and lacks in others.
//!
//! Each item is defined in a way that suits them all, or by a `cfg` that Kbuild sets after a look at
//! the kernel's tree. Nothing depends on a kernel's version.

use crate::bindings;
use core::num::NonZeroI32;
use kernel::{
    alloc::Allocator,
    prelude::*,
    sync::atomic::{ordering::Ordering, Acquire, Atomic, Full, Release},
};

macro_rules! errors {
    ($($name:ident),*) => {$(
        #[doc = concat!("The error `", stringify!($name), "`.")]
        pub const $name: Error = {
            let errno = NonZeroI32::new(-(kernel::bindings::$name as i32)).unwrap();
            // SAFETY: An `Error` has one field, which is a valid errno, negated, of this type. The
            // compiler checks that it has room for nothing else.
            unsafe { core::mem::transmute::<NonZeroI32, Error>(errno) }
        };
    )*};
}

errors!(
    EADDRNOTAVAIL,
    ECONNREFUSED,
    ECONNRESET,
    EMSGSIZE,
    ENOKEY,
    ENOSYS,
    ENOTCONN,
    EPROTO,
    EPROTONOSUPPORT
);

/// Allocates `length` bytes that are zero. May sleep.
pub fn zeroed<A: Allocator>(length: usize) -> Result<Vec<u8, A>> {
    Ok(Vec::from_elem(0, length, GFP_KERNEL)?)
}

/// A full memory barrier. The `kernel` crate's takes an argument in some kernels.
pub fn smp_mb() {
    // SAFETY: A barrier has no requirements.
    unsafe { kernel::bindings::smp_mb() }
}

/// The system's queue for work that may take long, on any CPU.
pub(crate) fn queue_for_long_work() -> *mut bindings::workqueue_struct {
    #[cfg(has_system_dfl_long_wq)]
    let queue = &raw const bindings::system_dfl_long_wq;
    #[cfg(not(has_system_dfl_long_wq))]
    let queue = &raw const bindings::system_dfl_wq;
    // SAFETY: The variable is set at boot, and never changes.
    unsafe { queue.read() }
}

/// An atomic `bool`. On x86-64 and arm64 this is what the `kernel` crate's own type amounts to, in the
/// kernels that have one.
pub type AtomicFlag = Atomic<bool>;

/// Stands for `Atomic::fetch_sub`, which some kernels lack.
pub trait Subtract<T> {
    /// Subtracts `amount`, and returns the old value.
    fn subtract(&self, amount: T, ordering: impl Ordering) -> T;
}

macro_rules! subtract {
    ($word:ty) => {
        impl Subtract<$word> for Atomic<$word> {
            #[inline(always)]
            fn subtract(&self, amount: $word, ordering: impl Ordering) -> $word {
                self.fetch_add(amount.wrapping_neg(), ordering)
            }
        }
    };
}

subtract!(u32);
subtract!(u64);

/// An atomic pointer. The `kernel` crate's `Atomic` takes only integers in some kernels.
#[repr(transparent)]
pub(crate) struct AtomicPointer(Atomic<usize>);

impl AtomicPointer {
    pub(crate) const fn null() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn load_acquire(&self) -> *mut c_void {
        self.0.load(Acquire) as *mut c_void
    }

    /// # Safety
    ///
    /// Nothing may write the pointer meanwhile.
    #[inline]
    pub(crate) unsafe fn read(&self) -> *mut c_void {
        // SAFETY: The word is live, and the caller rules a race out.
        unsafe { self.0.as_ptr().read() as *mut c_void }
    }

    pub(crate) fn store_release(&self, pointer: *mut c_void) {
        self.0.store(pointer as usize, Release);
    }

    /// Exchanges the pointer for null, fully ordered.
    pub(crate) fn take(&self) -> *mut c_void {
        self.0.xchg(0, Full) as *mut c_void
    }
}

/// The module that this crate is linked into, for use in a constant. It is null for built-in code.
pub(crate) const fn this_module() -> *mut kernel::bindings::module {
    #[cfg(MODULE)]
    {
        #[allow(improper_ctypes)]
        extern "C" {
            static mut __this_module: kernel::bindings::module;
        }
        &raw mut __this_module
    }
    #[cfg(not(MODULE))]
    core::ptr::null_mut()
}
