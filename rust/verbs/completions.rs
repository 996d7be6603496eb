// SPDX-License-Identifier: GPL-2.0

//! This module wraps a completion queue, and the callbacks by which a device wakes a connection.

use crate::{bindings, device::IbDevice, RdmaError};
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};
use sys::compat::EPROTO;

/// What a device reports to about a connection's queues. It calls these in any context.
pub(crate) trait QueueContext: Sync {
    /// There is something to poll.
    fn wake(&self);

    /// The connection has failed. Only its first failure is kept.
    fn fail(&self, fault: RdmaError);
}

/// # Safety
///
/// For the device only, with a `T` as the context.
unsafe extern "C" fn completed<T: QueueContext>(_: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The `T` outlives its queues.
    unsafe { &*context.cast::<T>() }.wake();
}

/// # Safety
///
/// For the device only, with a `T` as the context.
pub(crate) unsafe extern "C" fn event<T: QueueContext>(
    event: *mut bindings::ib_event,
    context: *mut c_void,
) {
    // SAFETY: The event is valid during the call, and the `T` outlives its queues.
    let (kind, owner) = unsafe { ((*event).event, &*context.cast::<T>()) };
    match kind {
        bindings::IB_EVENT_CQ_ERR | bindings::IB_EVENT_QP_FATAL => {
            owner.fail(RdmaError::Other(EIO))
        }
        bindings::IB_EVENT_QP_REQ_ERR => owner.fail(RdmaError::Other(EPROTO)),
        bindings::IB_EVENT_QP_ACCESS_ERR => owner.fail(RdmaError::Other(EACCES)),
        _ => {}
    }
}

/// # Invariants
///
/// It owns the completion queue.
pub(crate) struct CompletionQueue(*mut bindings::ib_cq);

impl CompletionQueue {
    /// May sleep.
    ///
    /// # Safety
    ///
    /// `device` and `owner` must outlive the result, and a queue pair that uses it must not.
    pub(crate) unsafe fn new<T: QueueContext>(
        device: &IbDevice,
        owner: &T,
        length: u32,
    ) -> Result<Self> {
        let context = ptr::from_ref(owner).cast_mut().cast();
        // SAFETY: The device is registered, and the callbacks expect this context.
        let queue = unsafe {
            bindings::rs_ib_create_cq(
                device.raw(),
                Some(completed::<T>),
                Some(event::<T>),
                context,
                length,
            )
        };
        from_err_ptr(queue).map(Self)
    }

    pub(crate) fn raw(&self) -> *mut bindings::ib_cq {
        self.0
    }

    /// Asks for one interrupt, at the next completion that is added.
    pub(crate) fn arm(&self) -> Result {
        // SAFETY: The queue is live.
        to_result(unsafe { bindings::rs_ib_arm_cq(self.0) })
    }

    /// Fills the start of `room`, and returns how much of it.
    #[inline(always)]
    pub(crate) fn poll(&self, room: &mut [bindings::ib_wc]) -> Result<usize> {
        let length = c_int::try_from(room.len()).unwrap_or(c_int::MAX);
        // SAFETY: The queue is live, and `room` is valid for that many writes.
        let count = unsafe { bindings::rs_ib_poll_cq(self.0, length, room.as_mut_ptr()) };
        to_result(count).map(|()| count as usize)
    }

    /// Like [`Self::poll`], but asks for an interrupt if there is nothing to return.
    #[inline(always)]
    pub(crate) fn poll_or_arm(&self, room: &mut [bindings::ib_wc]) -> Result<usize> {
        match self.poll(room)? {
            // What was added before the request raises no interrupt, and one more look finds it.
            0 => self.arm().and_then(|()| self.poll(room)),
            count => Ok(count),
        }
    }

    /// The ID of a completion's request, unless that has failed.
    #[inline(always)]
    pub(crate) fn successful_id(completion: &bindings::ib_wc) -> Result<u64, RdmaError> {
        match completion.status {
            // SAFETY: All of our requests have a number for an ID.
            bindings::IB_WC_SUCCESS => Ok(unsafe { completion.__bindgen_anon_1.wr_id }),
            bindings::IB_WC_WR_FLUSH_ERR => Err(RdmaError::Closed),
            status => Err(RdmaError::Completion(status)),
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: It is ours, and no queue pair uses it any more.
        unsafe { bindings::rs_ib_destroy_cq(self.0) }
    }
}
