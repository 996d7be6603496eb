// SPDX-License-Identifier: GPL-2.0

//! A completion queue, and the callbacks by which a device stirs a connection.

use crate::{bindings, connection::Inner, device::Device, Fault};
use core::ptr;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

/// # Safety
///
/// For the device only, with an [`Inner`] as the context.
unsafe extern "C" fn completed(_: *mut bindings::ib_cq, context: *mut c_void) {
    // SAFETY: The `Inner` outlives its queues.
    unsafe { &*context.cast::<Inner>() }.stir();
}

/// # Safety
///
/// For the device only, with an [`Inner`] as the context.
pub(crate) unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: The event is valid during the call, and the `Inner` outlives its queues.
    let (kind, inner) = unsafe { ((*event).event, &*context.cast::<Inner>()) };
    match kind {
        bindings::IB_EVENT_CQ_ERR | bindings::IB_EVENT_QP_FATAL => inner.fail(Fault::Other(EIO)),
        bindings::IB_EVENT_QP_REQ_ERR => inner.fail(Fault::Other(EPROTO)),
        bindings::IB_EVENT_QP_ACCESS_ERR => inner.fail(Fault::Other(EACCES)),
        _ => {}
    }
}

/// # Invariants
///
/// It owns the completion queue.
pub(crate) struct Completions(*mut bindings::ib_cq);

impl Completions {
    /// May sleep.
    ///
    /// # Safety
    ///
    /// `device` and `inner` must outlive the result, and a queue pair that uses it must not.
    pub(crate) unsafe fn new(device: &Device, inner: &Inner, length: u32) -> Result<Self> {
        let context = ptr::from_ref(inner).cast_mut().cast();
        // SAFETY: The device is registered, and the callbacks expect this context.
        let queue = unsafe {
            bindings::rs_ib_create_cq(device.raw(), Some(completed), Some(event), context, length)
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

    #[inline(always)]
    pub(crate) fn poll(&self) -> Result<Option<bindings::ib_wc>, Fault> {
        let mut completion = bindings::ib_wc::default();
        // SAFETY: The queue is live, and `completion` is valid for writes.
        let count = unsafe { bindings::rs_ib_poll_cq(self.0, &mut completion) };
        to_result(count)?;
        match completion.status {
            _ if count == 0 => Ok(None),
            bindings::IB_WC_SUCCESS => Ok(Some(completion)),
            bindings::IB_WC_WR_FLUSH_ERR => Err(Fault::Closed),
            status => Err(Fault::Completion(status)),
        }
    }

    /// With nothing to return, this has asked for an interrupt.
    #[inline(always)]
    pub(crate) fn poll_or_arm(&self) -> Result<Option<bindings::ib_wc>, Fault> {
        if let Some(completion) = self.poll()? {
            return Ok(Some(completion));
        }
        self.arm()?;
        // Whatever the call says of missed events, one more look finds them.
        self.poll()
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        // SAFETY: It is ours, and no queue pair uses it any more.
        unsafe { bindings::rs_ib_destroy_cq(self.0) }
    }
}
