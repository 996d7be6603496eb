// SPDX-License-Identifier: GPL-2.0

//! This module opens commands that the driver makes itself. They need no block tag, so they get
//! through even when the midlayer's commands have taken all tags, and the midlayer never hears of
//! them.

use super::{
    buffers::BUFFER_LENGTH,
    slot::{CommandInfo, CommandSlot, Cursor, FINISHERS, GENERATION, LEASE, LEASES, OPEN},
    Commands, DataDirection, Ticket,
};
use crate::{bindings, memory::Shared};
use core::ptr;
use kernel::sync::atomic::{Acquire, Full, Release};

/// Takes a slot that is free, and returns its generation. With a lease and not open, its state is
/// one that nobody else can change, so the caller may simply store the next.
fn claim(slot: &CommandSlot) -> Option<u16> {
    let state = slot.state.load(Acquire);
    let is_claimed = state & (OPEN | LEASES | FINISHERS) == 0
        && slot.state.cmpxchg(state, state | LEASE, Full).is_ok();
    is_claimed.then_some((state & GENERATION) as u16)
}

impl Commands {
    /// Opens the internal slot with this index, unless it is in use, for a command that reads
    /// `length` bytes. It is leased and completed like any other.
    pub fn begin_internal(&self, index: u16, length: u8) -> Option<Ticket> {
        let tag = self.tags.checked_add(index)?;
        let (slot, (bytes, list)) = (self.slots.get(usize::from(tag))?, self.buffers.get(index)?);
        let generation = claim(slot)?.wrapping_add(1);
        let dispatch = CommandInfo {
            command: ptr::null_mut(),
            list,
            entries: 1,
            length: length.into(),
            direction: if length > 0 {
                DataDirection::Read
            } else {
                DataDirection::None
            },
        };
        // SAFETY: The claim makes all of these ours, and no length exceeds the buffer's.
        unsafe {
            // Over RDMA a target can claim bytes that it has not written. They must not be those of
            // the command before.
            bytes.write_bytes(0, BUFFER_LENGTH);
            bindings::sg_init_one(list, bytes.cast(), length.into());
            *slot.cursor.get() = Cursor::at_start(&dispatch);
            *slot.dispatch.get() = dispatch;
        }
        // INVARIANT: The slot opens after it is filled.
        slot.state.store(OPEN | u64::from(generation), Release);
        Some(Ticket { tag, generation })
    }

    /// Copies the start of an internal command's buffer. Returns false unless the command has been
    /// completed, nothing refers to it any more, and its slot has not been used again.
    pub fn read_internal(&self, ticket: Ticket, into: &mut [u8]) -> bool {
        let buffer = ticket.tag.checked_sub(self.tags);
        let Some((slot, (bytes, _))) = (self.slots.get(usize::from(ticket.tag)))
            .zip(buffer.and_then(|index| self.buffers.get(index)))
        else {
            return false;
        };
        let Some(generation) = claim(slot) else {
            return false;
        };
        if generation == ticket.generation {
            // SAFETY: The claim makes the buffer ours, and it has this length.
            unsafe { Shared::new(bytes, BUFFER_LENGTH) }.read(into);
        }
        slot.state.store(generation.into(), Release);
        generation == ticket.generation
    }
}
