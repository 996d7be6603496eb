// SPDX-License-Identifier: GPL-2.0

//! This module holds a reference to one of a host's devices, through which the driver can send it
//! commands and rescan it.

use crate::bindings;
use core::ptr::NonNull;
use kernel::prelude::*;

const TIMEOUT: c_int = 30 * bindings::RS_HZ as c_int;

/// A device, which may have been removed since. Dropping it may sleep.
///
/// # Invariants
///
/// It owns a reference from `scsi_device_get`.
pub struct Disk(NonNull<bindings::scsi_device>);

impl Disk {
    /// # Safety
    ///
    /// `host` must be live.
    pub(crate) unsafe fn find(host: *mut bindings::Scsi_Host, lun: u64) -> Option<Self> {
        // SAFETY: By the caller's guarantee. INVARIANT: The lookup takes the reference.
        NonNull::new(unsafe { bindings::scsi_device_lookup(host, 0, 0, lun) }).map(Self)
    }

    /// Sends a TEST UNIT READY, and waits for it, whatever its result.
    pub fn test_unit_ready(&self) {
        let mut sense = bindings::scsi_sense_hdr::default();
        // SAFETY: The device is live, and its queue refuses requests once it has been removed.
        unsafe { bindings::scsi_test_unit_ready(self.0.as_ptr(), TIMEOUT, 1, &mut sense) };
    }

    /// Has its size and its other properties read again, and waits for that I/O. Fails with
    /// `EAGAIN` while it is blocked or offline.
    pub fn rescan(&self) -> Result {
        // SAFETY: The device is live.
        kernel::error::to_result(unsafe { bindings::scsi_rescan_device(self.0.as_ptr()) })
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::scsi_device_put(self.0.as_ptr()) }
    }
}
