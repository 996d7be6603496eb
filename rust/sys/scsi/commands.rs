// SPDX-License-Identifier: GPL-2.0

//! This module keeps the commands that a host has been given, in a table indexed by block tag.
//!
//! The midlayer can take a command back: after a timeout it finishes or reuses the command whatever
//! the driver says. So a driver never owns one. It holds a [`Ticket`], which gives no access to
//! memory, and trades it for a [`Lease`] for the length of one copy.
//!
//! The error handler waits until a slot is free before it lets the midlayer have the command, so a
//! lease that is leaked causes a hang, and not a use after free.

use super::{
    buffers::InternalBuffers,
    lease::{Lease, Reach},
    slot::{
        with_lease, CommandInfo, CommandSlot, Cursor, FINISHERS, LEASE, LEASES, LOANED, OPEN,
        RESETTING, WALKED, WRITES,
    },
    DataDirection, ScsiResult, Ticket,
};
use crate::{atomic::Peek, bindings, compat::Subtract};
use core::{cell::UnsafeCell, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc,
    },
    time::{delay::fsleep, Delta},
};

const START_STOP_UNIT: u8 = 0x1b;

/// What a command asks for.
pub struct ScsiCommand {
    /// The ticket by which the driver refers to the command from here on.
    pub ticket: Ticket,
    /// The hardware queue that it comes from.
    pub queue: u32,
    /// Whether that queue is a polled one.
    pub is_polled: bool,
    /// The logical unit, in Linux's form.
    pub lun: u64,
    /// The command descriptor block. Bytes past `cdb_len` mean nothing.
    pub cdb: [u8; 32],
    /// The length of the command descriptor block.
    pub cdb_len: u16,
    /// Which way the data goes.
    pub direction: DataDirection,
    /// The size of the buffer.
    pub length: u32,
    /// A transfer of fewer bytes is an error.
    pub min_length: u32,
    /// Whether an earlier attempt failed.
    pub is_retry: bool,
    /// Whether the error handler has made it, and not the block layer or a user.
    pub is_error_handlers: bool,
    /// Whether it ends a batch. If not, another command or a commit follows.
    pub is_last: bool,
}

/// How long a command has been tried.
pub struct Attempts {
    /// Milliseconds since its first dispatch.
    pub age_ms: u32,
    /// How many of its attempts have failed.
    pub retries: u32,
}

/// The table of a host's commands. Its methods can be called in task or softirq context.
pub struct Commands {
    /// One for each tag, and then one for each of `buffers`.
    pub(super) slots: KVVec<CommandSlot>,
    pub(super) tags: u16,
    pub(super) buffers: InternalBuffers,
}

// SAFETY: Commands are not tied to a thread, and `CommandSlot::state` orders all access to them.
unsafe impl Send for Commands {}
// SAFETY: As above.
unsafe impl Sync for Commands {}

impl Commands {
    /// How many bytes each tag costs here.
    pub const SLOT_SIZE: usize = size_of::<CommandSlot>();

    pub(crate) fn new(tags: u16, internal: u16) -> Result<Arc<Self>> {
        let count = tags.checked_add(internal).ok_or(EINVAL)?;
        let mut slots = KVVec::with_capacity(count.into(), GFP_KERNEL)?;
        for _ in 0..count {
            let dispatch = CommandInfo {
                command: ptr::null_mut(),
                list: ptr::null_mut(),
                entries: 0,
                length: 0,
                direction: DataDirection::None,
            };
            let cursor = UnsafeCell::new(Cursor::at_start(&dispatch));
            // INVARIANT: The slot is free.
            slots.push_within_capacity(CommandSlot {
                state: Atomic::new(0),
                dispatch: UnsafeCell::new(dispatch),
                cursor,
            })?;
        }
        let buffers = InternalBuffers::new(internal)?;
        Ok(Arc::new(
            Self {
                slots,
                tags,
                buffers,
            },
            GFP_KERNEL,
        )?)
    }

    /// How many slots there are, with those of internal commands.
    pub fn count(&self) -> u16 {
        self.slots.len() as u16
    }

    /// Gives access to a command's buffer, unless it has been completed or revoked.
    ///
    /// Dropping the lease can complete the command, so no lock should be held then. During a
    /// [`Loan`](super::Loan), a lease reaches only the sense data.
    #[inline]
    pub fn lease(&self, ticket: Ticket) -> Option<Lease<'_>> {
        self.lease_with(ticket, WALKED)
    }

    /// The lease reaches the buffer only if `mark` is [`WALKED`].
    #[inline(always)]
    fn lease_with(&self, ticket: Ticket, mark: u64) -> Option<Lease<'_>> {
        let slot = self.slots.get(usize::from(ticket.tag))?;
        let old = slot.change_if_open(ticket.generation, |state| with_lease(state | mark))?;
        let reach = match old & (LEASES | LOANED) {
            0 if mark == WALKED => Reach::First,
            _ if mark == WALKED && old & LOANED == 0 => Reach::Further,
            _ => Reach::NoBuffer,
        };
        // SAFETY: A count was added for this lease. It reaches the buffer only if there is no loan,
        // and `WALKED` then bars one.
        Some(unsafe { Lease::new(slot, reach) })
    }

    fn device_of(&self, ticket: Ticket) -> Option<*mut bindings::scsi_device> {
        let lease = self.lease_with(ticket, 0)?;
        // SAFETY: The lease keeps the command live, and its device never changes.
        Some(unsafe { (*lease.command()?.as_ptr()).device })
    }

    /// How long a command of the midlayer's has been tried, unless it has ended. Like a lease, this
    /// can complete the command, so no lock should be held.
    pub fn attempts(&self, ticket: Ticket) -> Option<Attempts> {
        let lease = self.lease_with(ticket, 0)?;
        let command = lease.command()?.as_ptr();
        // SAFETY: The lease keeps the command live. The midlayer writes these between dispatches.
        Some(unsafe {
            Attempts {
                age_ms: bindings::rs_scsi_cmd_age_ms(command),
                retries: (*command).retries.unsigned_abs(),
            }
        })
    }

    /// Takes a lease that [`Self::end_loan`] gives up, unless the command has ended, has one, or
    /// has had a [`Self::lease`].
    #[inline]
    pub(super) fn begin_loan(&self, ticket: Ticket) -> Option<CommandInfo> {
        let slot = self.slots.get(usize::from(ticket.tag))?;
        slot.change_if_open(ticket.generation, |state| {
            with_lease(state | LOANED).filter(|_| state & (LOANED | WALKED) == 0)
        })?;
        // SAFETY: The slot has our lease, so its dispatch does not change.
        Some(unsafe { *slot.dispatch.get() })
    }

    /// # Safety
    ///
    /// It must be called once for a successful [`Self::begin_loan`].
    #[inline]
    pub(super) unsafe fn end_loan(&self, ticket: Ticket) {
        if let Some(slot) = self.slots.get(usize::from(ticket.tag)) {
            slot.state.subtract(LOANED, Release);
            // SAFETY: The loan owned a count.
            unsafe { slot.release() };
        }
    }

    /// Ends a command, unless that has happened already. No lock should be held.
    #[inline]
    pub fn complete(&self, ticket: Ticket, outcome: ScsiResult) {
        let Some(slot) = self.slots.get(usize::from(ticket.tag)) else {
            return;
        };
        if slot.close(ticket.generation, outcome) {
            // SAFETY: Closing has given us a count.
            unsafe { slot.release() };
        }
    }

    /// Opens the slot of a command, unless it is in use.
    ///
    /// # Safety
    ///
    /// `command` must have been passed to the `queuecommand` of this table's host, in this call.
    /// It must stay valid until it is completed, or [`Self::revoke`] has returned for it.
    #[inline(always)]
    pub(super) unsafe fn begin(&self, command: *mut bindings::scsi_cmnd) -> Option<ScsiCommand> {
        // SAFETY: `command` is valid, and ours to read during `queuecommand`.
        let (tag, raw) = unsafe { (bindings::rs_scsi_cmd_tag(command), &*command) };
        let tag = u16::try_from(tag).ok().filter(|&tag| tag < self.tags)?;
        let slot = self.slots.get(usize::from(tag))?;
        let state = slot.state.acquire();
        if state & (OPEN | LEASES) != 0 {
            return None;
        }
        // If this succeeds, the error handler takes back all of the device's commands without
        // asking the driver. If it fails, a device reset follows.
        let is_error_handlers = raw.submitter == bindings::SUBMITTED_BY_SCSI_ERROR_HANDLER;
        if is_error_handlers && matches!(raw.cmnd, [START_STOP_UNIT, ..]) {
            if self.has_commands_of(raw.device) {
                return None;
            }
            // The handler waits on one completion for all of its attempts, and the command's last
            // dispatch may have ended since an earlier one was refused.
            // SAFETY: The error handler is the caller, so it has set the host's `eh_action`.
            unsafe { bindings::rs_scsi_forget_eh_completion(command) };
        }
        let (direction, length) = match (raw.sc_data_direction, raw.sdb.length) {
            (bindings::DMA_FROM_DEVICE, length @ 1..) => (DataDirection::Read, length),
            (bindings::DMA_TO_DEVICE, length @ 1..) => (DataDirection::Write, length),
            _ => (DataDirection::None, 0),
        };
        let generation = (state as u16).wrapping_add(1);
        let mut is_polled = false;
        let request = ScsiCommand {
            ticket: Ticket { tag, generation },
            // SAFETY: `command` is valid, and has a hardware queue while it has a tag.
            queue: unsafe { bindings::rs_scsi_cmd_queue(command, &mut is_polled) },
            is_polled,
            // SAFETY: A command's device outlives it.
            lun: unsafe { (*raw.device).lun },
            cdb: raw.cmnd,
            cdb_len: raw.cmd_len,
            direction,
            length,
            min_length: raw.underflow.min(length),
            is_retry: raw.retries > 0,
            is_error_handlers,
            is_last: raw.flags & bindings::SCMD_LAST as c_int != 0
                || raw.submitter != bindings::SUBMITTED_BY_BLOCK_LAYER,
        };
        let dispatch = CommandInfo {
            command,
            list: raw.sdb.table.sgl,
            entries: raw.sdb.table.nents as u16,
            length,
            direction,
        };
        // SAFETY: The slot is free, so nobody reads these, and a tag has one dispatcher at a time.
        unsafe {
            *slot.cursor.get() = Cursor::at_start(&dispatch);
            *slot.dispatch.get() = dispatch;
        }
        // INVARIANT: The slot opens after it is filled. In a free slot only `FINISHERS` changes,
        // so adding the difference of the other fields sets them.
        let writes = if direction == DataDirection::Write {
            WRITES
        } else {
            0
        };
        slot.state.fetch_add(
            (OPEN | writes | u64::from(generation)).wrapping_sub(state & !FINISHERS),
            Release,
        );
        Some(request)
    }

    /// Frees the slot of a command that the driver has refused, and says whether it could. If
    /// not, the driver has used the ticket, and the command ends through `scsi_done`.
    pub(super) fn withdraw(&self, ticket: Ticket) -> bool {
        let close_if_unused = |state: u64| (state & LEASES == 0).then_some(state & !OPEN);
        let slot = self.slots.get(usize::from(ticket.tag));
        let is_withdrawn = slot
            .and_then(|slot| slot.change_if_open(ticket.generation, close_if_unused))
            .is_some();
        if !is_withdrawn {
            self.complete(ticket, ScsiResult::Requeue { is_spared: false });
        }
        is_withdrawn
    }

    /// The latest dispatch of a tag, whether or not it is over.
    pub(super) fn ticket(&self, tag: u16) -> Option<Ticket> {
        let state = self.slots.get(usize::from(tag))?.state.load(Acquire);
        Some(Ticket {
            tag,
            generation: state as u16,
        })
    }

    /// The latest ticket and the slot of each block tag. Internal commands are left out.
    pub(super) fn tickets(&self) -> impl Iterator<Item = (Ticket, &CommandSlot)> {
        (0..self.tags)
            .map_while(|tag| self.ticket(tag))
            .zip(self.slots.iter())
    }

    /// Whether a command of `device` is open, or any command is closing.
    #[cold]
    fn has_commands_of(&self, device: *mut bindings::scsi_device) -> bool {
        self.tickets().any(|(ticket, slot)| {
            self.device_of(ticket) == Some(device) || slot.state.load(Acquire) & FINISHERS != 0
        })
    }

    /// Completes a command if the driver has not, and waits until nothing refers to it. Sleeps.
    pub(super) fn revoke(&self, ticket: Ticket, outcome: ScsiResult) {
        let Some(slot) = self.slots.get(usize::from(ticket.tag)) else {
            return;
        };
        if slot.close(ticket.generation, outcome) {
            // Wait until ours is the last lease, so that `scsi_done` runs here. The others can be
            // held under a socket's lock.
            while slot.state.load(Acquire) & LEASES != LEASE {
                fsleep(Delta::from_millis(1));
            }
            // SAFETY: Closing has given us a count.
            unsafe { slot.release() };
        }
        slot.wait_until_returned();
    }

    /// Runs `reset`. If that returns true, then revokes the commands that were there before it
    /// began: those of `device`, or all if that is null. Sleeps. One call at a time.
    pub(super) fn revoke_after(
        &self,
        device: *mut bindings::scsi_device,
        reset: impl FnOnce() -> bool,
    ) {
        for (ticket, slot) in self.tickets() {
            if self
                .device_of(ticket)
                .is_some_and(|own| device.is_null() || own == device)
            {
                slot.change_if_open(ticket.generation, |state| Some(state | RESETTING));
            }
        }
        let must_revoke = reset();
        for (ticket, slot) in self.tickets() {
            let old = slot.change_if_open(ticket.generation, |state| Some(state & !RESETTING));
            if must_revoke && old.is_none_or(|old| old & RESETTING != 0) {
                self.revoke(ticket, ScsiResult::Reset);
            }
        }
    }
}
