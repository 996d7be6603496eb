// SPDX-License-Identifier: GPL-2.0

//! This module composes Initiator Task Tags, and takes them apart.
//!
//! From the top: 4 bits of space, 14 of slot and 14 of generation. A command keeps its tag when it
//! moves to another connection, so commands share one space, and their TASK REASSIGNs another. The
//! slots above those of commands name a connection's other PDUs, in the space of its CID, so those never
//! wait for a free slot. The highest slot is unused, which keeps `0xffffffff` off the wire.

use crate::{
    cid::Cid,
    command::{TaskId, MAX_SLOTS, PROBE_SLOTS},
};

const COMMANDS: u8 = 0;
const REASSIGNMENTS: u8 = 1;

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

const TASK_SLOTS: u16 = MAX_SLOTS + PROBE_SLOTS;

const _: () = assert!(TASK_SLOTS <= Control::Request as u16);

impl Itt {
    pub(crate) const NONE: Self = Self(u32::MAX);

    fn compose(space: u8, slot: u16, generation: u16) -> Self {
        let (slot, generation) = (u32::from(slot) & FIELD, u32::from(generation) & FIELD);
        Self((u32::from(space) << 28) | (slot << 14) | generation)
    }

    pub(crate) fn of_task(id: TaskId) -> Self {
        Self::compose(COMMANDS, id.slot, id.generation)
    }

    pub(crate) fn of_reassignment(id: TaskId) -> Self {
        Self::compose(REASSIGNMENTS, id.slot, id.generation)
    }

    pub(crate) fn of_control(cid: Cid, kind: Control, generation: u16) -> Self {
        Self::compose(cid.number(), kind as u16, generation)
    }

    fn is_in(self, space: u8) -> bool {
        self.0 >> 28 == u32::from(space) && self.slot() < TASK_SLOTS
    }

    pub(crate) fn is_task(self) -> bool {
        self.is_in(COMMANDS)
    }

    pub(crate) fn is_reassignment(self) -> bool {
        self.is_in(REASSIGNMENTS)
    }

    pub(crate) fn slot(self) -> u16 {
        ((self.0 >> 14) & FIELD) as u16
    }

    /// Whether its generation is this one, or a later one.
    pub(crate) fn is_not_before(self, generation: u16) -> bool {
        self.0.wrapping_sub(generation.into()) & FIELD <= FIELD / 2
    }

    pub(crate) fn is(self, kind: Control) -> bool {
        self.slot() == kind as u16
    }
}
