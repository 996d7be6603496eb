// SPDX-License-Identifier: GPL-2.0

//! This module limits what memory reclaim may do for the current task. Reclaim can write dirty
//! pages to our own disks, so code that those disks depend on must not wait for it.

use crate::bindings;

/// Runs `action` such that its allocations start no I/O. For task context only.
pub fn without_io<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task.
    let flags = unsafe { bindings::rs_memalloc_noio_save() };
    let result = action();
    // SAFETY: `flags` came from the matching call on this task.
    unsafe { bindings::rs_memalloc_noio_restore(flags) };
    result
}

/// Runs `action` such that its allocations reclaim nothing, and may use the reserves.
pub fn without_reclaim<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task.
    let flags = unsafe { bindings::rs_memalloc_noreclaim_save() };
    let result = action();
    // SAFETY: `flags` came from the matching call on this task.
    unsafe { bindings::rs_memalloc_noreclaim_restore(flags) };
    result
}
