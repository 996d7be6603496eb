// SPDX-License-Identifier: GPL-2.0

//! This module allocates without a path to a panic, and without much stack.
//!
//! The `kernel` crate's `Vec::reserve` has checked arithmetic, and `push` and `extend_from_slice`
//! call it. They are generic, so each would bring a panic path into the crate that uses it, which
//! the build refuses. `KBox::new` takes its value in the caller's frame, which a large one
//! overflows.

use kernel::prelude::*;

/// Builds a large value outside the caller's stack frame.
#[inline(never)]
pub fn boxed<T>(make: impl FnOnce() -> T) -> Result<KBox<T>> {
    Ok(KBox::new_uninit(GFP_KERNEL)?.write(make()))
}

/// Makes room for one more item. The list's own `reserve` has arithmetic that can panic.
pub fn make_room<T>(list: &mut KVVec<T>) -> Result {
    if list.len() == list.capacity() {
        let mut longer = KVVec::with_capacity(list.len().saturating_mul(2).max(16), GFP_KERNEL)?;
        list.drain_all()
            .try_for_each(|old| longer.push_within_capacity(old))?;
        *list = longer;
    }
    Ok(())
}

/// Appends an item.
pub fn push<T>(list: &mut KVVec<T>, item: T) -> Result {
    make_room(list)?;
    Ok(list.push_within_capacity(item)?)
}

/// Copies bytes. [`KVec::extend_from_slice`] has arithmetic that could panic.
pub fn copy_of(bytes: &[u8]) -> Result<KVec<u8>> {
    let mut copy = KVec::with_capacity(bytes.len(), GFP_KERNEL)?;
    bytes
        .iter()
        .try_for_each(|&byte| copy.push_within_capacity(byte))?;
    Ok(copy)
}
