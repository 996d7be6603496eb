// SPDX-License-Identifier: GPL-2.0

//! This module holds an RDMA device with a protection domain that serves one connection, and checks
//! that the device can do what the connection needs.

use crate::{bindings, RdmaError, Shape};
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// How many pieces a message can have: its head, and data that starts in the middle of a page.
pub(crate) const MAX_PIECES: usize = 4;

/// The shortest usable queue. A shorter one has no room for a command and its registration beside
/// others.
const MIN_QUEUE: u32 = 16;

/// # Invariants
///
/// It owns a reference to the device's registration, so the device's removal waits for it.
struct DeviceRef(NonNull<bindings::ib_device>);

impl Drop for DeviceRef {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::ib_device_put(self.0.as_ptr()) }
    }
}

/// An RDMA device and a protection domain on it. Dropping it may sleep.
///
/// # Invariants
///
/// It owns `domain`, which belongs to `device`. Whatever is made in it holds a reference to this.
pub(crate) struct IbDevice {
    domain: *mut bindings::ib_pd,
    device: DeviceRef,
    /// The key for any address that is mapped for the device.
    pub(crate) local_key: u32,
    pub(crate) is_iwarp: bool,
}

// SAFETY: The verbs can be called from any thread.
unsafe impl Send for IbDevice {}
// SAFETY: They do their own locking.
unsafe impl Sync for IbDevice {}

impl Shape {
    pub(crate) fn pages(&self) -> u32 {
        self.max_transfer
            .div_ceil(PAGE_SIZE as u32)
            .saturating_add(1)
    }
}

impl IbDevice {
    /// # Safety
    ///
    /// For the handler of `id` only, once that is bound to a device.
    pub(crate) unsafe fn of(id: *mut bindings::rdma_cm_id) -> Result<Arc<Self>, RdmaError> {
        // SAFETY: The identifier holds its device during the call.
        let device = NonNull::new(unsafe { bindings::rs_rdma_get_device(id) });
        // INVARIANT: The helper has taken the reference.
        let device = DeviceRef(device.ok_or(RdmaError::DeviceRemoved)?);
        // SAFETY: The device is registered.
        let domain = from_err_ptr(unsafe { bindings::rs_ib_alloc_pd(device.0.as_ptr()) })?;
        let this = Self {
            domain,
            // SAFETY: The device is registered.
            is_iwarp: unsafe { bindings::rs_ib_is_iwarp(device.0.as_ptr()) },
            device,
            // SAFETY: The domain is live.
            local_key: unsafe { bindings::rs_ib_local_key(domain) },
        };
        Ok(Arc::new(this, GFP_KERNEL).map_err(Error::from)?)
    }

    pub(crate) fn raw(&self) -> *mut bindings::ib_device {
        self.device.0.as_ptr()
    }

    pub(crate) fn domain(&self) -> *mut bindings::ib_pd {
        self.domain
    }

    pub(crate) fn limits(&self) -> &bindings::ib_device_attr {
        // SAFETY: The attributes of a registered device do not change.
        unsafe { &*bindings::rs_ib_limits(self.raw()) }
    }

    /// The longest send or receive queue that a completion queue can serve.
    pub(crate) fn longest_queue(&self) -> u32 {
        self.limits().max_qp_wr.min(self.limits().max_cqe)
    }

    pub(crate) fn check(&self, shape: &Shape) -> Result<(), RdmaError> {
        let limits = self.limits();
        let registers =
            limits.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 != 0;
        let needs = [
            ("fast registration", registers),
            ("page sizes", limits.page_size_cap & PAGE_SIZE as u64 != 0),
            (
                "pages per key",
                limits.max_fast_reg_page_list_len >= shape.pages(),
            ),
            (
                "pieces per message",
                limits.max_send_sge as usize >= MAX_PIECES,
            ),
            ("queue length", self.longest_queue() >= MIN_QUEUE),
        ];
        match needs.into_iter().find(|&(_, is_met)| !is_met) {
            Some((limit, _)) => Err(RdmaError::Unsuitable(limit)),
            None => Ok(()),
        }
    }
}

impl Drop for IbDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the domain is ours and empty.
        unsafe { bindings::rs_ib_dealloc_pd(self.domain) }
    }
}
