// SPDX-License-Identifier: GPL-2.0

//! This module holds what the `kernel` crate has in some of the supported kernels and lacks in others.
//!
//! Each item is defined in a way that suits them all, so nothing depends on a kernel's version.

use core::num::NonZeroI32;
use kernel::{alloc::Allocator, prelude::*};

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
