// SPDX-License-Identifier: GPL-2.0

//! This module holds the state of one block tag, in one atomic word. A slot is
//!
//! - *free*: not open, and without leases;
//! - *open*: dispatched, and leases can be taken;
//! - *closing*: completed or revoked. The last lease to go calls `scsi_done`.

use crate::{atomic::Peek, bindings, compat::Subtract};
use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Release},
    time::{delay::fsleep, Delta},
};

// The fields of a slot's state.
pub(super) const GENERATION: u64 = 0xffff;
pub(super) const OPEN: u64 = 1 << 16;
/// A reset that is under way will revoke the command.
pub(super) const RESETTING: u64 = 1 << 17;
/// One of the leases is a [`Loan`](super::Loan).
pub(super) const LOANED: u64 = 1 << 18;
/// A lease has been given out that can walk the scatterlist, which a loan's mapping would edit.
pub(super) const WALKED: u64 = 1 << 19;
/// The command sends data.
pub(super) const WRITES: u64 = 1 << 20;
/// One of the leases is that of `Commands::hold_writes`.
pub(super) const HELD: u64 = 1 << 21;
pub(super) const LEASE: u64 = 1 << 22;
pub(super) const LEASES: u64 = 0x3_ffff * LEASE;
/// Counts completions whose `scsi_done` has not returned. The tag can be dispatched again
/// before it does, so this count is kept across dispatches.
const FINISHER: u64 = 1 << 40;
pub(super) const FINISHERS: u64 = 0xff_ffff * FINISHER;

/// Names one dispatch of a command. It may be stale or made up: that only makes calls fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    /// The block tag.
    pub tag: u16,
    /// Changes with each dispatch of the tag.
    pub generation: u16,
}

/// Which way a command's data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataDirection {
    /// There is no data.
    None,
    /// From the device.
    Read,
    /// To the device.
    Write,
}

/// How a command ends.
#[derive(Clone, Copy)]
pub enum ScsiResult {
    /// The device answered.
    Status {
        /// The SCSI status byte.
        status: u8,
        /// How many bytes at the end of the buffer were not transferred.
        residual: u32,
    },
    /// `DID_ERROR`.
    Error,
    /// `DID_PARITY`.
    Parity,
    /// `DID_ABORT`.
    Aborted,
    /// `DID_RESET`.
    Reset,
    /// `DID_REQUEUE`.
    Requeue {
        /// The time that it has taken so far does not count towards the age at which the midlayer
        /// gives a command up.
        is_spared: bool,
    },
    /// `DID_TRANSPORT_DISRUPTED`.
    Disrupted {
        /// This attempt does not use up a retry, if the command may be repeated at all.
        is_spared: bool,
    },
    /// `DID_TRANSPORT_FAILFAST`.
    FailFast,
}

/// A copy of what we need of a command, taken at dispatch, because the error handler edits the
/// command itself.
#[derive(Clone, Copy)]
pub(super) struct CommandInfo {
    /// Null for an internal command.
    pub(super) command: *mut bindings::scsi_cmnd,
    pub(super) list: *mut bindings::scatterlist,
    pub(super) entries: u16,
    pub(super) length: u32,
    pub(super) direction: DataDirection,
}

/// An entry of a scatterlist, or null, and the offset in the buffer at which it starts.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) entry: *mut bindings::scatterlist,
    pub(super) start: u32,
}

impl Cursor {
    #[inline]
    pub(super) fn at_start(dispatch: &CommandInfo) -> Self {
        Self {
            entry: dispatch.list,
            start: 0,
        }
    }
}

/// The state of one tag.
///
/// # Invariants
///
/// While the slot is open or has leases, `dispatch` does not change, and describes a command that
/// the midlayer has not taken back, or an internal one. `cursor` belongs to the lease that took the
/// count from zero to one, and points into that command's list.
pub(super) struct CommandSlot {
    pub(super) state: Atomic<u64>,
    pub(super) dispatch: UnsafeCell<CommandInfo>,
    pub(super) cursor: UnsafeCell<Cursor>,
}

impl CommandSlot {
    /// Changes the state of an open slot, unless `change` declines, and returns the old state.
    #[inline]
    pub(super) fn change_if_open(
        &self,
        generation: u16,
        change: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut state = self.state.peek();
        while state & (OPEN | GENERATION) == OPEN | u64::from(generation) {
            match self.state.cmpxchg(state, change(state)?, Full) {
                Ok(old) => return Some(old),
                Err(current) => state = current,
            }
        }
        None
    }

    /// # Safety
    ///
    /// The caller must own one count of [`LEASES`], which this gives up.
    #[inline]
    pub(super) unsafe fn release(&self) {
        // SAFETY: The slot still has our lease.
        let command = unsafe { (*self.dispatch.get()).command };
        if self.state.subtract(LEASE, Full) & (OPEN | LEASES) == LEASE {
            if !command.is_null() {
                // SAFETY: The slot was closed, which happens once for each dispatch, and this was
                // its last lease. The error handler waits for `FINISHERS`, so the command is live.
                unsafe { bindings::scsi_done(command) };
            }
            self.state.subtract(FINISHER, Release);
        }
    }

    /// Closes the slot and records the outcome, unless the command has ended. Says whether it has
    /// done so. The caller then owns one count of [`LEASES`].
    #[inline(always)]
    pub(super) fn close(&self, generation: u16, outcome: ScsiResult) -> bool {
        let close = |state: u64| Some((state & !OPEN).wrapping_add(LEASE | FINISHER));
        let is_ours = self.change_if_open(generation, close).is_some();
        if is_ours {
            // SAFETY: We hold a count of `LEASES`, so the command is live. Only one caller closes
            // the slot, so nobody else writes the result.
            unsafe { record(&*self.dispatch.get(), outcome) };
        }
        is_ours
    }

    /// Waits for every completion that has begun.
    pub(super) fn wait_until_returned(&self) {
        while self.state.load(Acquire) & FINISHERS != 0 {
            fsleep(Delta::from_millis(1));
        }
    }
}

/// `state` with one more lease, if there is room. One count is always left for `complete`.
#[inline]
pub(super) fn with_lease(state: u64) -> Option<u64> {
    (state & LEASES < LEASES - LEASE).then(|| state.wrapping_add(LEASE))
}

/// # Safety
///
/// The command of `dispatch`, if it has one, must be live, and nobody else may be writing its
/// result.
#[inline]
unsafe fn record(dispatch: &CommandInfo, outcome: ScsiResult) {
    let (host, status, residual) = match outcome {
        ScsiResult::Status { status, residual } => {
            (bindings::DID_OK, status, residual.min(dispatch.length))
        }
        ScsiResult::Error => (bindings::DID_ERROR, 0, dispatch.length),
        ScsiResult::Parity => (bindings::DID_PARITY, 0, dispatch.length),
        ScsiResult::Aborted => (bindings::DID_ABORT, 0, dispatch.length),
        ScsiResult::Reset => (bindings::DID_RESET, 0, dispatch.length),
        ScsiResult::Requeue { .. } => (bindings::DID_REQUEUE, 0, dispatch.length),
        ScsiResult::Disrupted { .. } => (bindings::DID_TRANSPORT_DISRUPTED, 0, dispatch.length),
        ScsiResult::FailFast => (bindings::DID_TRANSPORT_FAILFAST, 0, dispatch.length),
    };
    let command = dispatch.command;
    if command.is_null() {
        return;
    }
    // SAFETY: By the caller's guarantee. The sense buffer has `SCSI_SENSE_BUFFERSIZE` bytes.
    unsafe {
        (*command).result = ((host << 16) | u32::from(status)) as c_int;
        (*command).resid_len = residual;
        if host != bindings::DID_OK {
            // The midlayer would believe sense data of a response that did not count.
            (*command)
                .sense_buffer
                .write_bytes(0, bindings::SCSI_SENSE_BUFFERSIZE as usize);
            if let ScsiResult::Requeue { is_spared: true }
            | ScsiResult::Disrupted { is_spared: true } = outcome
            {
                bindings::rs_scsi_cmd_spare_retry(command);
            }
        }
    }
}
