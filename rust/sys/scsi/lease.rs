// SPDX-License-Identifier: GPL-2.0

//! This module gives access to a command's buffer and sense data for the length of one copy.

use super::slot::{CommandInfo, CommandSlot, Cursor, DataDirection};
use crate::{
    bindings,
    memory::{Pages, Shared},
};
use core::{marker::PhantomData, ptr::NonNull};

/// The part of a scatterlist entry that follows the last copy, where the next copy usually goes.
#[derive(Clone, Copy)]
struct Room {
    offset: u32,
    length: u32,
    start: *mut u8,
}

/// What a lease may do with the buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// There was no other lease when it was taken, so the slot's cursor is its own.
    First,
    /// There was another lease, so it walks the list from the start.
    Further,
    /// It may not touch the buffer, only the command and its sense data.
    NoBuffer,
}

/// Keeps a command from ending. It is for one bounded copy, and is not to be kept across a wait.
///
/// # Invariants
///
/// It owns one count of the slot's leases, and `cursor` points into the list of its command. `room`
/// is empty, or is the part of a read's buffer at its offset.
pub struct Lease<'a> {
    slot: &'a CommandSlot,
    cursor: Cursor,
    room: Room,
    /// Whether it may use the slot's cursor, which saves the next lease a walk from the start.
    is_first: bool,
}

impl<'a> Lease<'a> {
    /// # Safety
    ///
    /// The caller must hand over one count of the slot's leases. `reach` must be accurate, and
    /// may give access to the buffer only if there will be no loan while it lives.
    #[inline]
    pub(super) unsafe fn new(slot: &'a CommandSlot, reach: Reach) -> Self {
        // SAFETY: By the slot's invariant, `dispatch` is stable, and `cursor` is the first lease's.
        let cursor = unsafe {
            match reach {
                Reach::First => *slot.cursor.get(),
                Reach::Further => Cursor::at_start(&*slot.dispatch.get()),
                // No offset lies before this, so `seek` never leaves it.
                Reach::NoBuffer => Cursor {
                    entry: core::ptr::null_mut(),
                    start: 0,
                },
            }
        };
        Self {
            slot,
            cursor,
            room: Room {
                offset: 0,
                length: 0,
                start: core::ptr::null_mut(),
            },
            is_first: reach == Reach::First,
        }
    }

    #[inline]
    fn dispatch(&self) -> &CommandInfo {
        // SAFETY: It does not change while the slot has a lease.
        unsafe { &*self.slot.dispatch.get() }
    }

    /// The midlayer's command, which is live while the lease is. An internal command has none.
    pub(super) fn command(&self) -> Option<NonNull<bindings::scsi_cmnd>> {
        NonNull::new(self.dispatch().command)
    }

    /// Up to `limit` contiguous bytes at `offset`, if the buffer is for this direction.
    #[inline]
    fn seek(&mut self, direction: DataDirection, offset: u32, limit: u32) -> Option<Pages<'_>> {
        if self.dispatch().direction != direction || offset >= self.dispatch().length {
            return None;
        }
        if offset < self.cursor.start {
            self.cursor = Cursor::at_start(self.dispatch());
        }
        while !self.cursor.entry.is_null() {
            let Cursor { entry, start } = self.cursor;
            // SAFETY: The entry is in the list of a live command. Only a loan's mapping
            // changes that, and there is none.
            let (length, first) = unsafe { ((*entry).length, (*entry).offset) };
            let skip = offset.wrapping_sub(start);
            if skip < length {
                // INVARIANT: The range lies within one entry, whose pages the lease keeps alive.
                return Some(Pages {
                    // SAFETY: As above.
                    page: unsafe { bindings::rs_sg_page(entry) },
                    offset: first.checked_add(skip)?,
                    len: length.wrapping_sub(skip).min(limit),
                    _buffer: PhantomData,
                });
            }
            // SAFETY: As above. The result is the next entry, or null after the last.
            let entry = unsafe { kernel::bindings::sg_next(entry.cast()) }.cast();
            self.cursor = Cursor {
                entry,
                start: start.wrapping_add(length),
            };
        }
        None
    }

    /// Up to `limit` contiguous bytes at `offset` of a write's buffer.
    #[inline]
    pub fn source(&mut self, offset: u32, limit: u32) -> Option<Pages<'_>> {
        self.seek(DataDirection::Write, offset, limit)
    }

    /// Copies `bytes` to `offset` of a read's buffer, and says whether all of them fitted.
    #[must_use]
    #[inline]
    pub fn fill(&mut self, mut offset: u32, mut bytes: Shared<'_>) -> bool {
        while !bytes.is_empty() {
            if self.room.length == 0 || self.room.offset != offset {
                let Some(pages) = self.seek(DataDirection::Read, offset, u32::MAX) else {
                    return false;
                };
                let (length, start) = (pages.len, pages.address());
                self.room = Room {
                    offset,
                    length,
                    start,
                };
            }
            let part = bytes.take(self.room.length as usize);
            let Room { length, start, .. } = self.room;
            offset = offset.wrapping_add(part.len() as u32);
            // INVARIANT: This is the rest of the old room.
            self.room = Room {
                offset,
                length: length.wrapping_sub(part.len() as u32),
                start: start.wrapping_add(part.len()),
            };
            // SAFETY: The pages are the device's to write, and the room held the part.
            unsafe { part.copy_to(start) };
        }
        true
    }

    /// Stores sense data, as much as the midlayer has room for.
    pub fn set_sense(&self, sense: &[u8]) {
        let sense = Shared::from(sense).take(bindings::SCSI_SENSE_BUFFERSIZE as usize);
        if let Some(command) = self.command() {
            // SAFETY: The command is live, and its sense buffer has that size.
            unsafe { sense.copy_to((*command.as_ptr()).sense_buffer) }
        }
    }
}

impl Drop for Lease<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The slot's cursor is the first lease's, and the count is ours to give up.
        unsafe {
            if self.is_first {
                *self.slot.cursor.get() = self.cursor;
            }
            self.slot.release();
        }
    }
}
