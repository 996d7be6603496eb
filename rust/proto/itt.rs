// SPDX-License-Identifier: GPL-2.0

//! Initiator task tags.
//!
//! From the top: 4 bits of queue, 14 of slot and 14 of generation. The slots above
//! [`MAX_SLOTS`] name the PDUs that are not commands, so those never wait for a free slot. The
//! highest slot is unused, which keeps the reserved tag `0xffffffff` off the wire.

use crate::command::{TaskId, MAX_SLOTS};

const FIELD: u32 = 0x3fff;

/// A tag as it stands in a PDU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Itt(pub(crate) u32);

/// The kinds of request that have a slot of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(crate) enum Control {
    Request = 0x3ff0,
    Ping,
    Management,
}

const _: () = assert!(MAX_SLOTS <= Control::Request as u16);

impl Itt {
    pub(crate) const NONE: Self = Self(u32::MAX);

    fn compose(queue: u8, slot: u16, generation: u16) -> Self {
        let (slot, generation) = (u32::from(slot) & FIELD, u32::from(generation) & FIELD);
        Self((u32::from(queue) << 28) | (slot << 14) | generation)
    }

    pub(crate) fn of_task(queue: u8, id: TaskId) -> Self {
        Self::compose(queue, id.slot, id.generation)
    }

    pub(crate) fn of_control(queue: u8, kind: Control, generation: u16) -> Self {
        Self::compose(queue, kind as u16, generation)
    }

    pub(crate) fn queue(self) -> u8 {
        (self.0 >> 28) as u8
    }

    pub(crate) fn slot(self) -> u16 {
        ((self.0 >> 14) & FIELD) as u16
    }

    pub(crate) fn is(self, kind: Control) -> bool {
        self.slot() == kind as u16
    }
}
