// SPDX-License-Identifier: GPL-2.0

//! This module keeps a connection's tasks in a table, and links its slots into queues.

use crate::{command::TaskId, task::Task};

/// The queues that a task can be on, several at a time.
#[derive(Clone, Copy, Debug)]
pub(super) enum Queue {
    /// Waiting until the gate knows that its LUN leads to the right volume.
    Held,
    /// Waiting for the command window.
    Parked,
    /// Has a SNACK or a command to send again.
    Urgent,
    /// Has Data-Out to send.
    Data,
    /// Waits for a retransmission, or holds back a StatSN.
    Repairing,
    /// Waits until its lost connection has been logged out.
    Stranded,
    /// Has a TASK REASSIGN to send.
    Reassigning,
    /// Finished, but TCP or the RDMA device may still need its pages.
    Draining,
    /// Draining, and its memory key is still to be invalidated.
    Invalidating,
    /// Finished, for the caller to collect.
    Done,
}

const QUEUES: usize = 10;
const NONE: u16 = u16::MAX;

#[derive(Clone, Copy, Debug)]
struct Neighbours {
    before: u16,
    after: u16,
}

impl Default for Neighbours {
    fn default() -> Self {
        Self {
            before: NONE,
            after: NONE,
        }
    }
}

/// The room for one task.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    task: Task,
    is_used: bool,
    /// One bit for each queue that it is on.
    queued: u16,
    links: [Neighbours; QUEUES],
}

/// For each queue, `after` is its first slot and `before` its last.
#[derive(Debug, Default)]
pub(super) struct Ends([Neighbours; QUEUES]);

pub(super) struct Table<'a> {
    pub(super) slots: &'a mut [Slot],
    pub(super) ends: &'a mut Ends,
}

impl Queue {
    /// Those of tasks that are not finished.
    const OF_LIVE_TASKS: [Self; 7] = [
        Self::Held,
        Self::Parked,
        Self::Urgent,
        Self::Data,
        Self::Repairing,
        Self::Stranded,
        Self::Reassigning,
    ];

    #[inline]
    fn bit(self) -> u16 {
        1u16.wrapping_shl(self as u32)
    }
}

impl Table<'_> {
    /// See `Connection::aside`.
    #[inline(always)]
    pub(super) fn aside(&mut self) -> Table<'_> {
        Table {
            slots: self.slots,
            ends: self.ends,
        }
    }

    #[inline]
    pub(super) fn capacity(&self) -> u16 {
        u16::try_from(self.slots.len()).unwrap_or(NONE)
    }

    #[inline]
    pub(super) fn get(&self, slot: u16) -> Option<&Task> {
        let slot = self.slots.get(usize::from(slot));
        slot.filter(|slot| slot.is_used).map(|slot| &slot.task)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, slot: u16) -> Option<&mut Task> {
        let slot = self.slots.get_mut(usize::from(slot));
        slot.filter(|slot| slot.is_used).map(|slot| &mut slot.task)
    }

    /// Whether the slot has a task, and that task passes `test`.
    #[inline(always)]
    pub(super) fn has(&self, slot: u16, test: impl FnOnce(&Task) -> bool) -> bool {
        self.get(slot).is_some_and(test)
    }

    /// The task of this command, unless its slot is free or has been used again.
    pub(super) fn find(&self, id: TaskId) -> Option<&Task> {
        self.get(id.slot).filter(|task| task.command.id == id)
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &Task> {
        let used = self.slots.iter().filter(|slot| slot.is_used);
        used.map(|slot| &slot.task)
    }

    /// Claims a free slot, whose task the caller then sets.
    #[inline]
    pub(super) fn claim(&mut self, slot: u16) -> Option<&mut Task> {
        let slot = self.slots.get_mut(usize::from(slot));
        let slot = slot.filter(|slot| !slot.is_used)?;
        slot.is_used = true;
        Some(&mut slot.task)
    }

    /// Frees a slot that is on no queue.
    #[inline]
    pub(super) fn release(&mut self, slot: u16) {
        if let Some(slot) = self.slots.get_mut(usize::from(slot)) {
            slot.is_used = false;
        }
    }

    #[inline]
    pub(super) fn first(&self, queue: Queue) -> Option<u16> {
        let ends = self.ends.0.get(queue as usize);
        ends.map(|ends| ends.after).filter(|&slot| slot != NONE)
    }

    #[inline]
    pub(super) fn after(&self, queue: Queue, slot: u16) -> Option<u16> {
        let slot = self.slots.get(usize::from(slot))?;
        let links = slot.links.get(queue as usize)?;
        Some(links.after).filter(|&slot| slot != NONE)
    }

    pub(super) fn is_queued(&self, queue: Queue, slot: u16) -> bool {
        let slot = self.slots.get(usize::from(slot));
        slot.is_some_and(|slot| slot.queued & queue.bit() != 0)
    }

    /// The links of a slot, or with [`NONE`] those of the queue itself, which closes the ring.
    #[inline]
    fn edit(&mut self, queue: Queue, slot: u16, change: impl FnOnce(&mut Neighbours)) {
        let slot = self.slots.get_mut(usize::from(slot));
        let all = slot.map_or(&mut self.ends.0, |slot| &mut slot.links);
        all.get_mut(queue as usize).map(change);
    }

    /// Sets whether a slot is marked as queued, and says whether that changed anything.
    #[inline]
    fn mark(&mut self, queue: Queue, slot: u16, is_queued: bool) -> bool {
        match self.slots.get_mut(usize::from(slot)) {
            Some(slot) if (slot.queued & queue.bit() != 0) != is_queued => {
                slot.queued ^= queue.bit();
                true
            }
            _ => false,
        }
    }

    /// Appends a slot, unless it is on the queue already.
    #[inline]
    pub(super) fn push(&mut self, queue: Queue, slot: u16) {
        if self.mark(queue, slot, true) {
            let mut last = NONE;
            self.edit(queue, NONE, |ends| {
                last = core::mem::replace(&mut ends.before, slot)
            });
            self.edit(queue, last, |links| links.after = slot);
            let (before, after) = (last, NONE);
            self.edit(queue, slot, |links| *links = Neighbours { before, after });
        }
    }

    /// Takes a slot off a queue, if it is on it.
    #[inline]
    pub(super) fn remove(&mut self, queue: Queue, slot: u16) {
        if self.mark(queue, slot, false) {
            let mut own = Neighbours::default();
            self.edit(queue, slot, |links| own = *links);
            self.edit(queue, own.before, |links| links.after = own.after);
            self.edit(queue, own.after, |links| links.before = own.before);
        }
    }

    /// Takes a task that is not finished off whichever queues it is on.
    #[inline(always)]
    pub(super) fn remove_from_all(&mut self, slot: u16) {
        let is_queued = |slot: &Slot| slot.queued != 0;
        if self.slots.get(usize::from(slot)).is_some_and(is_queued) {
            self.aside().remove_from_each(slot);
        }
    }

    #[inline(never)]
    fn remove_from_each(&mut self, slot: u16) {
        for queue in Queue::OF_LIVE_TASKS {
            self.remove(queue, slot);
        }
    }

    #[inline]
    pub(super) fn set_queued(&mut self, queue: Queue, slot: u16, is_queued: bool) {
        match is_queued {
            true => self.push(queue, slot),
            false => self.remove(queue, slot),
        }
    }
}
