// SPDX-License-Identifier: GPL-2.0

//! This module tells when the network stack no longer refers to the pages that were sent.
//!
//! A reset empties a socket's own queues, but a packet can still wait in a queueing discipline or
//! in a device, and reach the peer later. The stack's way to report on those is that of
//! `MSG_ZEROCOPY`: each packet holds a reference to a `struct ubuf_info`.

use super::{socket::with_lock, TcpSocket};
use crate::bindings;
use core::ptr::NonNull;
use kernel::prelude::*;

/// The packets of one socket that carry a [watched](super::Batch::watch) batch.
///
/// # Invariants
///
/// It owns a reference to a `struct ubuf_info` from `msg_zerocopy_realloc`, which holds `sk`.
pub struct Packets {
    info: NonNull<bindings::ubuf_info>,
    sk: *mut bindings::sock,
}

// SAFETY: The reference can be dropped on any thread.
unsafe impl Send for Packets {}
// SAFETY: Through a shared reference, only atomic counts are used.
unsafe impl Sync for Packets {}

impl Packets {
    /// May sleep.
    pub(super) fn new(socket: &TcpSocket) -> Result<Self> {
        // SAFETY: The socket is live and locked, and the caller is a task.
        let info = with_lock(socket, || unsafe { bindings::rs_zerocopy_new(socket.sk()) });
        // INVARIANT: It was just made for this socket, with one reference.
        Ok(Self {
            info: NonNull::new(info).ok_or(ENOMEM)?,
            sk: socket.sk(),
        })
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::ubuf_info {
        self.info.as_ptr()
    }

    /// Whether the stack still has any of the packets. Once the socket has been reset, `false` is
    /// final.
    ///
    /// An MTU probe shares their pages without such a reference, so any packet that is still
    /// charged to the socket counts too.
    pub fn are_under_way(&self) -> bool {
        // SAFETY: Both are live by the invariant.
        unsafe {
            bindings::rs_zerocopy_is_shared(self.as_ptr()) || bindings::rs_sk_has_packets(self.sk)
        }
    }
}

impl Drop for Packets {
    fn drop(&mut self) {
        // SAFETY: The reference is ours. This form of dropping it also cancels the notice that
        // would go to the socket's error queue. What frees it later is the kernel's code, and not
        // ours.
        unsafe { bindings::msg_zerocopy_put_abort(self.as_ptr(), true) }
    }
}
