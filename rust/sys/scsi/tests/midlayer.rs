// SPDX-License-Identifier: GPL-2.0

//! This module plays the SCSI midlayer, for a host with one tag and one internal slot.

use crate::{
    bindings::{self, scatterlist, scsi_cmnd, scsi_data_buffer, scsi_device, sg_table, Trace},
    cell::opening,
    sync::Arc,
    Commands, Ticket,
};
use std::{cell::Cell, rc::Rc};

pub(crate) const LENGTH: usize = 2;

/// A command, and the memory that it points to. The test's threads reach it only through cells.
pub(crate) struct Request {
    command: Cell<Option<scsi_cmnd>>,
    list: Cell<Option<scatterlist>>,
    device: Cell<scsi_device>,
    sense: Cell<[u8; bindings::SCSI_SENSE_BUFFERSIZE as usize]>,
    pub(crate) bytes: Cell<[u8; LENGTH]>,
    pub(crate) trace: Rc<Trace>,
}

impl Request {
    fn new() -> Self {
        Self {
            command: Cell::new(None),
            list: Cell::new(None),
            device: Cell::new(scsi_device { lun: 0 }),
            sense: Cell::new([0; bindings::SCSI_SENSE_BUFFERSIZE as usize]),
            bytes: Cell::default(),
            trace: Rc::default(),
        }
    }

    fn prepare(&self, direction: u32) -> *mut scsi_cmnd {
        self.trace.buffer.write();
        self.trace.outcome.write();
        let list = scatterlist {
            page: self.bytes.as_ptr().cast(),
            offset: 0,
            length: LENGTH as u32,
            trace: Rc::as_ptr(&self.trace),
        };
        let command = scsi_cmnd {
            device: self.device.as_ptr(),
            cmnd: [0; 32],
            cmd_len: 10,
            sc_data_direction: direction,
            sdb: scsi_data_buffer {
                table: sg_table {
                    sgl: put(&self.list, list),
                    nents: 1,
                },
                length: LENGTH as u32,
            },
            underflow: 0,
            submitter: bindings::SUBMITTED_BY_BLOCK_LAYER,
            flags: 0,
            retries: 0,
            result: -1,
            resid_len: 0,
            sense_buffer: self.sense.as_ptr().cast(),
            trace: self.trace.clone(),
        };
        put(&self.command, command)
    }

    /// The host byte at each call of `scsi_done`.
    pub(crate) fn results(&self) -> Vec<u32> {
        self.trace.results.borrow().clone()
    }
}

fn put<T>(place: &Cell<Option<T>>, value: T) -> *mut T {
    // SAFETY: Loom runs one thread at a time, and no reference into the cell outlasts a call.
    unsafe { &mut *place.as_ptr() }.insert(value)
}

/// The two requests have the same tag.
pub(crate) struct Host {
    pub(crate) commands: Arc<Commands>,
    pub(crate) requests: [Request; 2],
}

impl Host {
    pub(crate) fn new() -> Rc<Self> {
        Rc::new(Self {
            commands: Commands::new(1, 1).unwrap(),
            requests: [Request::new(), Request::new()],
        })
    }

    /// Dispatches one of the requests, unless the slot is in use. Each may be offered once.
    pub(crate) fn queue(&self, request: usize, direction: u32) -> Option<Ticket> {
        let command = self.requests[request].prepare(direction);
        // SAFETY: This is the host's `queuecommand`. The command lasts as long as the host, which
        // stays in its `Rc`.
        opening(|| unsafe { self.commands.begin(command) }).map(|command| command.ticket)
    }

    /// Copies one byte of a read, and says whether it could.
    pub(crate) fn copy(&self, ticket: Ticket, offset: u32, byte: u8) -> bool {
        let lease = self.commands.lease(ticket);
        lease.is_some_and(|mut lease| lease.fill(offset, [byte].as_slice().into()))
    }
}
