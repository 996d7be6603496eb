// SPDX-License-Identifier: GPL-2.0

//! This module computes hashes through the kernel's crypto API, and draws random bytes.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, prelude::*};

/// The longest digest that a [`Hash`] makes.
pub const MAX_DIGEST: usize = 32;

/// A hash algorithm without a key.
///
/// # Invariants
///
/// It owns the transform, whose digest is at most [`MAX_DIGEST`] bytes long.
pub struct Hash(NonNull<bindings::crypto_shash>);

// SAFETY: A transform can be freed on any thread.
unsafe impl Send for Hash {}
// SAFETY: Without a key a transform never changes: each digest has a state of its own.
unsafe impl Sync for Hash {}

impl Hash {
    /// Finds an algorithm by its name in the crypto API. This may load a module, and so sleep.
    pub fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string.
        let raw = from_err_ptr(unsafe { bindings::crypto_alloc_shash(name.as_char_ptr(), 0, 0) })?;
        // INVARIANT: If the digest is too long, the value is only dropped.
        let this = Self(NonNull::new(raw).ok_or(ENOENT)?);
        // SAFETY: The transform is live.
        if unsafe { bindings::rs_shash_digestsize(raw) } as usize > MAX_DIGEST {
            return Err(EINVAL);
        }
        Ok(this)
    }

    /// Hashes the joined parts into the front of the result, and wipes its state. Does not sleep.
    pub fn digest(&self, parts: [&[u8]; 3]) -> Result<[u8; MAX_DIGEST]> {
        let mut digest = [0; MAX_DIGEST];
        let parts = parts.map(|part| bindings::kvec {
            iov_base: part.as_ptr().cast_mut().cast(),
            iov_len: part.len(),
        });
        // SAFETY: The parts are only read, and `digest` is long enough by the invariant.
        kernel::error::to_result(unsafe {
            bindings::rs_shash_digest(
                self.0.as_ptr(),
                parts.as_ptr(),
                parts.len(),
                digest.as_mut_ptr(),
            )
        })?;
        Ok(digest)
    }
}

impl Drop for Hash {
    fn drop(&mut self) {
        // SAFETY: The transform is ours.
        unsafe { bindings::rs_free_shash(self.0.as_ptr()) }
    }
}

/// Bytes from the kernel's generator. Any context.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: `bytes` is valid for writes of `N` bytes.
    unsafe { bindings::get_random_bytes(bytes.as_mut_ptr().cast(), N) };
    bytes
}
