// SPDX-License-Identifier: GPL-2.0

//! Keeps the RDMA device's own record of the memory keys and of the send queue.
//!
//! It learns only what a device would, so a mistake in `proto`'s record does not cancel itself out.

use proto::{
    command::TaskId,
    iser::{Invalidated, Work},
    pdu::Payload,
};
use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    /// A send, with the slot whose buffer its data comes from.
    Send(Option<u16>),
    Invalidate(u16),
}

#[derive(Default)]
pub struct Device {
    /// The slots whose buffers the target can reach.
    keys: BTreeSet<u16>,
    send_queue: VecDeque<(Entry, u64)>,
    /// The position of the last entry that has completed.
    pub completed: u64,
}

impl Device {
    pub fn has_key(&self, slot: u16) -> bool {
        self.keys.contains(&slot)
    }

    fn is_queued(&self, wanted: Entry) -> bool {
        self.send_queue.iter().any(|&(entry, _)| entry == wanted)
    }

    pub fn post(&mut self, work: &Work, position: u64) {
        let last = self.send_queue.back().map_or(self.completed, |last| last.1);
        assert!(position > last, "positions do not tell entries apart");
        let entry = match *work {
            Work::Invalidate(TaskId { slot, .. }) => {
                assert!(
                    self.has_key(slot) && !self.is_queued(Entry::Invalidate(slot)),
                    "a key is invalidated twice"
                );
                Entry::Invalidate(slot)
            }
            Work::Send(pdu, region) => {
                let is_new = region.is_none_or(|region| self.keys.insert(region.id.slot));
                assert!(is_new, "a buffer is registered twice");
                Entry::Send(match pdu.payload {
                    Payload::Task { id, .. } => Some(id.slot),
                    Payload::None | Payload::Request => None,
                })
            }
        };
        self.send_queue.push_back((entry, position));
    }

    /// Completes the oldest entry. Only that shows that an invalidation has taken effect.
    pub fn complete(&mut self) {
        if let Some((entry, position)) = self.send_queue.pop_front() {
            if let Entry::Invalidate(slot) = entry {
                self.keys.remove(&slot);
            }
            self.completed = position;
        }
    }

    /// Carries out a Send with Invalidate. A key that is unconfirmed has to count as valid.
    pub fn invalidate(&mut self, key: Invalidated) {
        if let Invalidated::Slot(slot) = key {
            self.keys.remove(&slot);
        }
    }

    /// Checks that the buffer in this slot can go back to the SCSI layer.
    pub fn release(&self, slot: u16) {
        assert!(
            !self.is_queued(Entry::Invalidate(slot)),
            "a command ends before its invalidation has completed"
        );
        assert!(!self.has_key(slot), "a command ends with a valid key");
        assert!(
            !self.is_queued(Entry::Send(Some(slot))),
            "a command ends before its data has been sent"
        );
    }
}
