// SPDX-License-Identifier: GPL-2.0

//! This module holds a reference to one of a host's devices, through which the driver can send it
//! commands and rescan it.

use crate::bindings;
use core::ptr::NonNull;
use kernel::prelude::*;

const TIMEOUT: c_int = 30 * bindings::RS_HZ as c_int;

const READ_CAPACITY_10: [u8; 16] = [0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const READ_CAPACITY_16: [u8; 16] = [0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 32, 0, 0];

/// The answer to a READ CAPACITY.
pub enum Capacity {
    /// The size of the volume.
    Bytes(u64),
    /// The sense key, the additional sense code and its qualifier.
    Refused([u8; 3]),
    /// The command has failed in some other way.
    Unknown,
}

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

    /// Runs a command that brings exactly `N` bytes, and waits for it.
    fn read<const N: usize>(&self, cdb: &[u8; 16]) -> Result<[u8; N], Capacity> {
        // The block layer cannot take a buffer that is on the stack.
        let mut data = KBox::new([0; N], GFP_KERNEL).map_err(|_| Capacity::Unknown)?;
        let mut sense = [0; 3];
        // SAFETY: The device is live, and its queue refuses requests once it has been removed. `cdb` is
        // as long as any command, `data` has `N` bytes and `sense` three, and none is used after the call.
        let result = unsafe {
            let (device, length) = (self.0.as_ptr(), N as c_uint);
            bindings::rs_scsi_read(
                device,
                cdb.as_ptr(),
                data.as_mut_ptr(),
                length,
                sense.as_mut_ptr(),
            )
        };
        match result {
            0 => Ok(*data),
            1.. => Err(Capacity::Refused(sense)),
            _ => Err(Capacity::Unknown),
        }
    }

    /// Asks the volume for its size, and waits for the answer. The disk driver does not hear of it.
    pub fn read_capacity(&self) -> Capacity {
        let size = |last: u64, block: [u8; 4]| {
            let bytes = (last.checked_add(1))
                .and_then(|all| all.checked_mul(u32::from_be_bytes(block).into()));
            bytes.map_or(Capacity::Unknown, Capacity::Bytes)
        };
        // Every disk has the short form, which says when the long one is needed.
        match self.read(&READ_CAPACITY_10) {
            Ok([0xff, 0xff, 0xff, 0xff, _, _, _, _]) => {}
            Ok([a, b, c, d, block @ ..]) => {
                return size(u32::from_be_bytes([a, b, c, d]).into(), block)
            }
            Err(failure) => return failure,
        }
        match self.read::<32>(&READ_CAPACITY_16) {
            Ok([a, b, c, d, e, f, g, h, i, j, k, l, ..]) => {
                size(u64::from_be_bytes([a, b, c, d, e, f, g, h]), [i, j, k, l])
            }
            Err(failure) => failure,
        }
    }

    /// The size that the disk driver has for it, in bytes, if that driver has it. May sleep.
    pub fn size(&self) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: The device is live.
        unsafe { bindings::rs_scsi_disk_size(self.0.as_ptr(), &mut bytes) }.then_some(bytes)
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
