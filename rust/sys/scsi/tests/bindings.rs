// SPDX-License-Identifier: GPL-2.0

//! This module stands in for the C that the slots use. A page is simply the address of its bytes.
//!
//! Each function needs what its namesake in the kernel needs: pointers to live objects.

#![allow(non_camel_case_types)]

use crate::cell::Watch;
use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
    ptr,
    rc::Rc,
};

pub(crate) const DID_OK: u32 = 0;
pub(crate) const DID_ABORT: u32 = 1;
pub(crate) const DID_ERROR: u32 = 2;
pub(crate) const DID_PARITY: u32 = 3;
pub(crate) const DID_REQUEUE: u32 = 4;
pub(crate) const DID_RESET: u32 = 5;
pub(crate) const DID_TRANSPORT_DISRUPTED: u32 = 6;
pub(crate) const DID_TRANSPORT_FAILFAST: u32 = 7;
pub(crate) const DMA_TO_DEVICE: u32 = 1;
pub(crate) const DMA_FROM_DEVICE: u32 = 2;
pub(crate) const SCMD_LAST: u32 = 1;
pub(crate) const SCSI_SENSE_BUFFERSIZE: u32 = 96;
pub(crate) const SUBMITTED_BY_BLOCK_LAYER: u32 = 0;
pub(crate) const SUBMITTED_BY_SCSI_ERROR_HANDLER: u32 = 1;

/// What has been done to one command.
#[derive(Default)]
pub(crate) struct Trace {
    /// The pages and their list. A copy counts as a read, because several may run at once.
    pub(crate) buffer: Watch,
    /// The fields that say how it has ended.
    pub(crate) outcome: Watch,
    /// The host byte at each call of `scsi_done`.
    pub(crate) results: RefCell<Vec<u32>>,
    pub(crate) is_taken_back: Cell<bool>,
}

impl Trace {
    /// The midlayer may do anything with the command from now on.
    pub(crate) fn take_back(&self) {
        self.buffer.write();
        self.outcome.write();
        self.is_taken_back.set(true);
    }

    pub(crate) fn use_buffer(&self) {
        assert!(!self.is_taken_back.get(), "a use after the command's end");
        self.buffer.read();
    }
}

pub(crate) type page = u8;

/// The only entry of its list.
pub(crate) struct scatterlist {
    pub(crate) page: *mut page,
    pub(crate) offset: u32,
    pub(crate) length: u32,
    /// Null for an internal command.
    pub(crate) trace: *const Trace,
}

pub(crate) struct sg_table {
    pub(crate) sgl: *mut scatterlist,
    pub(crate) nents: u32,
}

pub(crate) struct scsi_data_buffer {
    pub(crate) table: sg_table,
    pub(crate) length: u32,
}

pub(crate) struct scsi_device {
    pub(crate) lun: u64,
}

pub(crate) struct scsi_cmnd {
    pub(crate) device: *mut scsi_device,
    pub(crate) cmnd: [u8; 32],
    pub(crate) cmd_len: u16,
    pub(crate) sc_data_direction: u32,
    pub(crate) sdb: scsi_data_buffer,
    pub(crate) underflow: u32,
    pub(crate) submitter: u32,
    pub(crate) flags: c_int,
    pub(crate) retries: c_int,
    pub(crate) result: c_int,
    pub(crate) resid_len: u32,
    pub(crate) sense_buffer: *mut u8,
    pub(crate) trace: Rc<Trace>,
}

pub(crate) unsafe fn scsi_done(command: *mut scsi_cmnd) {
    // SAFETY: The command is live.
    let scsi_cmnd { trace, result, .. } = unsafe { &*command };
    trace.take_back();
    trace.results.borrow_mut().push(*result as u32 >> 16);
}

pub(crate) unsafe fn rs_scsi_cmd_spare_retry(command: *mut scsi_cmnd) {
    // SAFETY: The command is live.
    unsafe { &*command }.trace.outcome.write();
}

pub(crate) unsafe fn rs_sg_page(entry: *mut scatterlist) -> *mut page {
    // SAFETY: The entry is live, and so is its trace if it has one.
    let (page, trace) = unsafe { ((*entry).page, (*entry).trace.as_ref()) };
    trace.inspect(|trace| trace.use_buffer());
    page
}

pub(crate) unsafe fn sg_init_one(entry: *mut scatterlist, bytes: *mut c_void, length: u32) {
    let new = scatterlist {
        page: bytes.cast(),
        offset: 0,
        length,
        trace: ptr::null(),
    };
    // SAFETY: The entry is live, and is the caller's to write.
    unsafe { entry.write(new) }
}

pub(crate) unsafe fn sg_next(_: *mut scatterlist) -> *mut scatterlist {
    ptr::null_mut()
}

pub(crate) unsafe fn rs_page_address(page: *mut page) -> *mut c_void {
    page.cast()
}

pub(crate) unsafe fn rs_scsi_cmd_tag(_: *mut scsi_cmnd) -> c_int {
    0
}

pub(crate) unsafe fn rs_scsi_cmd_queue(_: *mut scsi_cmnd, _: *mut bool) -> u32 {
    0
}

pub(crate) unsafe fn rs_scsi_cmd_age_ms(_: *mut scsi_cmnd) -> u32 {
    unreachable!("no test asks for a command's age")
}

pub(crate) unsafe fn rs_scsi_forget_eh_completion(_: *mut scsi_cmnd) {
    unreachable!("no test sends a command of the error handler's")
}

pub(crate) unsafe fn crc32c(_: u32, _: *const c_void, _: usize) -> u32 {
    unreachable!("no test takes a digest")
}
