// SPDX-License-Identifier: GPL-2.0

//! This module holds counted references to network namespaces.

use crate::bindings;

/// A reference to a network namespace. While it exists, the namespace's devices and sockets work,
/// even if userspace has deleted it. Its holder should watch [`Self::is_abandoned`].
///
/// # Invariants
///
/// It owns a reference to the namespace.
#[derive(PartialEq, Eq)]
pub struct Namespace(*mut bindings::net);

// SAFETY: The reference can be dropped on any thread, in any context.
unsafe impl Send for Namespace {}
// SAFETY: The methods only use atomic operations.
unsafe impl Sync for Namespace {}

impl Namespace {
    /// # Safety
    ///
    /// Somebody must hold a reference to `net` during the call.
    pub(crate) unsafe fn new(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's guarantee.
        // INVARIANT: This takes the reference.
        Self(unsafe { bindings::rs_get_net(net) })
    }

    /// The machine's first namespace.
    pub fn initial() -> Self {
        // SAFETY: It lasts for ever.
        unsafe { Self::new(&raw mut bindings::init_net) }
    }

    /// Whether no task, descriptor or mount uses the namespace any more.
    pub fn is_abandoned(&self) -> bool {
        // SAFETY: The namespace is live.
        !unsafe { bindings::rs_net_is_active(self.0) }
    }

    /// The `struct net`, for a call into C.
    pub fn as_ptr(&self) -> *mut bindings::net {
        self.0
    }
}

impl Clone for Namespace {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds a reference.
        unsafe { Self::new(self.0) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::rs_put_net(self.0) }
    }
}
