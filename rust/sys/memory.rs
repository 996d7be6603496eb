// SPDX-License-Identifier: GPL-2.0

//! This module handles memory that others may change at any time: packet data, and the pages of an
//! I/O. No Rust reference to it is ever formed. It is only copied and checksummed.
//!
//! The `kernel` crate has no CRC32C and no way to wipe a secret. Its `Page` copies within one page
//! and maps that for each copy, which would cost calls on the path of every command.

use crate::bindings;
use core::{marker::PhantomData, ptr};

/// Advances the state of a CRC32C, with no inversion before or after.
pub fn crc32c(state: u32, bytes: &[u8]) -> u32 {
    Shared::from(bytes).crc32c(state)
}

/// Zeroes a secret in a way that the compiler cannot leave out.
pub fn wipe(secret: &mut [u8]) {
    for byte in secret {
        // SAFETY: A `&mut u8` is valid for writes.
        unsafe { ptr::from_mut(byte).write_volatile(0) };
    }
}

/// Bytes that stay readable for `'a`, but may change.
///
/// # Invariants
///
/// `start` is valid for reads of `len` bytes for `'a`, and no `&mut` to them exists.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    start: *const u8,
    len: usize,
    _memory: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Shared<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: A slice is readable for its lifetime.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

impl Shared<'_> {
    /// # Safety
    ///
    /// The arguments must satisfy the type's invariants.
    #[inline]
    pub(crate) unsafe fn new(start: *const u8, len: usize) -> Self {
        Self {
            start,
            len,
            _memory: PhantomData,
        }
    }

    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Splits off the first `limit` bytes, or all if there are fewer.
    #[inline]
    pub fn take(&mut self, limit: usize) -> Self {
        let front = Self {
            len: limit.min(self.len),
            ..*self
        };
        // INVARIANT: Both parts lie within the old range.
        self.start = self.start.wrapping_add(front.len);
        self.len = self.len.wrapping_sub(front.len);
        front
    }

    /// Moves as many bytes as fit from the front into `buffer`, and returns their number.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let front = self.take(buffer.len());
        // SAFETY: `buffer` has room for `front`, and cannot overlap it because it is a `&mut`.
        unsafe { ptr::copy_nonoverlapping(front.start, buffer.as_mut_ptr(), front.len) };
        front.len
    }

    /// # Safety
    ///
    /// `to` must be valid for writes of `self.len()` bytes.
    #[inline]
    pub(crate) unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: The source is readable by the invariant. It may overlap the destination: on
        // loopback, a packet can consist of the very page that a read goes to.
        unsafe { ptr::copy(self.start, to, self.len) }
    }

    /// Advances the state of a CRC32C over these bytes.
    #[inline]
    pub fn crc32c(self, state: u32) -> u32 {
        // SAFETY: The range is readable by the invariant.
        unsafe { bindings::crc32c(state, self.start.cast(), self.len) }
    }
}

/// A physically contiguous part of an I/O buffer.
///
/// # Invariants
///
/// The `len` bytes from `offset` into `page` lie in pages whose `struct page`s follow each other,
/// and which stay allocated for `'a`. No Rust reference to them exists.
pub struct Pages<'a> {
    pub(crate) page: *mut bindings::page,
    pub(crate) offset: u32,
    pub(crate) len: u32,
    pub(crate) _buffer: PhantomData<&'a ()>,
}

impl<'a> Pages<'a> {
    #[inline]
    pub(crate) fn address(&self) -> *mut u8 {
        // SAFETY: The page is valid by the invariant. Without highmem, every page has an address.
        unsafe { bindings::rs_page_address(self.page) }
            .cast::<u8>()
            .wrapping_add(self.offset as usize)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> Shared<'a> {
        // SAFETY: Contiguous pages are contiguous in the linear map, and live for `'a`.
        unsafe { Shared::new(self.address(), self.len as usize) }
    }
}
