// SPDX-License-Identifier: GPL-2.0

//! This module holds an RDMA device, with a protection domain that serves one connection.

use crate::{
    bindings,
    fit::{fit, DeviceAttributes, Fit},
    RdmaError, Shape,
};
use core::ptr::NonNull;
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// # Invariants
///
/// It owns a reference to the device's registration, so the device's removal waits for it.
struct DeviceRef(NonNull<bindings::ib_device>);

impl DeviceRef {
    fn limits(&self) -> &bindings::ib_device_attr {
        // SAFETY: The attributes of a registered device do not change.
        unsafe { &*bindings::rs_ib_limits(self.0.as_ptr()) }
    }

    fn attributes(&self) -> DeviceAttributes {
        let limits = self.limits();
        // SAFETY: The device is registered.
        let max_mapping = unsafe { bindings::rs_ib_max_mapping(self.0.as_ptr()) };
        DeviceAttributes {
            can_register: limits.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64
                != 0,
            can_register_gaps: limits.kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0,
            page_size_cap: limits.page_size_cap,
            max_fast_reg_page_list_len: limits.max_fast_reg_page_list_len,
            max_send_sge: count(limits.max_send_sge),
            max_qp_wr: count(limits.max_qp_wr),
            max_cqe: count(limits.max_cqe),
            max_mapping: u32::try_from(max_mapping).ok(),
        }
    }
}

/// Several attributes are signed in some kernels and unsigned in others.
fn count(attribute: impl TryInto<u32>) -> u32 {
    attribute.try_into().unwrap_or(0)
}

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
    pub(crate) fit: Fit,
}

// SAFETY: The verbs can be called from any thread.
unsafe impl Send for IbDevice {}
// SAFETY: They do their own locking.
unsafe impl Sync for IbDevice {}

impl IbDevice {
    /// # Safety
    ///
    /// For the handler of `id` only, once that is bound to a device.
    pub(crate) unsafe fn of(
        id: *mut bindings::rdma_cm_id,
        shape: &Shape,
    ) -> Result<Arc<Self>, RdmaError> {
        // SAFETY: The identifier holds its device during the call.
        let device = NonNull::new(unsafe { bindings::rs_rdma_get_device(id) });
        // INVARIANT: The helper has taken the reference.
        let device = DeviceRef(device.ok_or(RdmaError::DeviceRemoved)?);
        let fit = fit(&device.attributes(), shape.max_transfer, PAGE_SIZE as u32)
            .map_err(RdmaError::Unsuitable)?;
        // SAFETY: The device is registered.
        let domain = from_err_ptr(unsafe { bindings::rs_ib_alloc_pd(device.0.as_ptr()) })?;
        let this = Self {
            domain,
            // SAFETY: The device is registered.
            is_iwarp: unsafe { bindings::rs_ib_is_iwarp(device.0.as_ptr()) },
            device,
            fit,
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

    /// How many RDMA Reads the peer may have under way.
    pub(crate) fn responder_resources(&self) -> u8 {
        u8::try_from(self.device.limits().max_qp_rd_atom).unwrap_or(u8::MAX)
    }
}

impl Drop for IbDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the domain is ours and empty.
        unsafe { bindings::rs_ib_dealloc_pd(self.domain) }
    }
}
