// SPDX-License-Identifier: GPL-2.0

//! Lets the packets of one interrupt gather before TCP takes them.
//!
//! TCP processes and acknowledges each pushed packet by itself, unless a task has the socket: then
//! it merges them on the backlog. So the socket is marked as owned from the first packet until a
//! softirq work item runs, which is usually right after the network device's own softirq.
//! TCP limits the backlog to about twice the receive buffer.

use super::{Handler, Stream};
use crate::bindings;
use kernel::sync::atomic::Relaxed;

impl<H: Handler> Stream<H> {
    /// Runs `action` under the socket's spinlock, with no gathering under way.
    #[inline]
    pub(super) fn with_spinlock<R>(&self, action: impl FnOnce() -> R) -> R {
        let sk = self.socket.sk();
        // SAFETY: The socket is live.
        unsafe { bindings::rs_bh_lock_sock(sk) };
        if self.is_gathering.load(Relaxed) {
            // SAFETY: We hold the spinlock, and have just seen the flag.
            unsafe { self.end_gathering() };
        }
        let result = action();
        // SAFETY: It was locked above.
        unsafe { bindings::rs_bh_unlock_sock(sk) };
        result
    }

    /// Says whether what has arrived is to wait for a gathering, which this may begin.
    ///
    /// # Safety
    ///
    /// The stream must be attached. The socket must be locked: by its owner, or if it has none, by
    /// its spinlock.
    #[inline]
    pub(super) unsafe fn gathers(&self) -> bool {
        let sk = self.socket.sk();
        // SAFETY: The socket is live and locked.
        let is_free = unsafe {
            !bindings::rs_sock_owned_by_user(sk)
                && u32::from((*sk).__sk_common.skc_state) == bindings::TCP_ESTABLISHED
        };
        if is_free && self.handler.expects_more() {
            // INVARIANT: All three happen under the spinlock.
            self.is_gathering.store(true, Relaxed);
            // SAFETY: We hold the spinlock, and the socket has no owner.
            unsafe { bindings::rs_sock_set_owned(sk, true) };
            self.gatherer.schedule_in(0);
        }
        self.is_gathering.load(Relaxed)
    }

    /// What `release_sock` does, but without letting go of the spinlock, so that it cannot sleep and
    /// no more packets can come.
    ///
    /// # Safety
    ///
    /// The caller must hold the socket's spinlock, and `is_gathering` must be set.
    unsafe fn end_gathering(&self) {
        let sk = self.socket.sk();
        // SAFETY: By the invariant, the socket is locked.
        unsafe {
            while bindings::rs_sk_backlog_step(sk) {}
            self.read(false);
            bindings::rs_sk_release_cb(sk);
            self.is_gathering.store(false, Relaxed);
            bindings::rs_sock_set_owned(sk, false);
        }
    }
}
