// SPDX-License-Identifier: GPL-2.0

//! This module keeps the send queue as a ring of work requests, and tracks which have completed.

use crate::{
    bindings,
    buffer::DmaBuffer,
    device::IbDevice,
    fit::MAX_PIECES,
    keys::{Keys, Mapping},
};
use core::ptr;
use kernel::{prelude::*, sync::Arc};

/// The longest head of a message.
pub(crate) const HEAD: usize = 128;

/// Whether entries have yet to complete, and whether that must cause an interrupt.
pub(crate) enum Outstanding {
    None,
    Unawaited,
    Awaited,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SendRequest {
    /// Only a registration uses more than its first field.
    pub(crate) request: bindings::ib_reg_wr,
    pub(crate) pieces: [bindings::ib_sge; MAX_PIECES as usize],
    pub(crate) mark: Option<u64>,
    /// The tag whose mapping it uses, and the key that it invalidates.
    pub(crate) tag: Option<u16>,
    pub(crate) invalidates: Option<u32>,
}

/// The work requests of a send queue. They are numbered from the start of the connection, and each
/// is queued, then completed by the device, and then retired, which frees its place.
///
/// # Invariants
///
/// `retired <= completed <= queued <= retired + entries.len()`. The entries below `completed` have
/// been executed, and the head of each entry from `retired` to `queued` is the device's.
pub(crate) struct Ring {
    entries: KVVec<SendRequest>,
    pub(crate) heads: DmaBuffer,
    pub(crate) copied: DmaBuffer,
    pub(crate) copied_until: u64,
    queued: u64,
    completed: u64,
    retired: u64,
    /// Somebody may be waiting for the entries below this.
    pub(crate) awaited: u64,
    /// The caller's mark of the last retired entry that had one.
    pub(crate) mark: u64,
}

// SAFETY: The pointers in the entries are only used while they are being posted.
unsafe impl Send for Ring {}

impl Ring {
    /// It gets the greatest power of two that `room` allows, so that an index needs no division. May
    /// sleep.
    pub(crate) fn new(device: &Arc<IbDevice>, room: u32, max_data: u32) -> Result<Self> {
        let length = 1usize.wrapping_shl(room.checked_ilog2().ok_or(EINVAL)?);
        Ok(Self {
            entries: KVVec::from_elem(SendRequest::default(), length, GFP_KERNEL)?,
            heads: DmaBuffer::new(device, length.saturating_mul(HEAD), bindings::DMA_TO_DEVICE)?,
            copied: DmaBuffer::new(device, max_data as usize, bindings::DMA_TO_DEVICE)?,
            copied_until: 0,
            queued: 0,
            completed: 0,
            retired: 0,
            awaited: 0,
            mark: 0,
        })
    }

    pub(crate) fn index(&self, number: u64) -> usize {
        number as usize & self.entries.len().wrapping_sub(1)
    }

    pub(crate) fn room(&self) -> usize {
        self.entries
            .len()
            .saturating_sub(self.queued.wrapping_sub(self.retired) as usize)
    }

    /// # Safety
    ///
    /// The device must have reported the success of the request with this ID.
    pub(crate) unsafe fn complete(&mut self, id: u64) {
        // INVARIANT: A queue pair executes its requests in order.
        self.completed = id.min(self.queued).max(self.completed);
    }

    pub(crate) fn has_completed(&self) -> bool {
        self.retired < self.completed
    }

    pub(crate) fn outstanding(&self) -> Outstanding {
        match self.completed {
            completed if completed < self.awaited => Outstanding::Awaited,
            completed if completed < self.queued => Outstanding::Unawaited,
            _ => Outstanding::None,
        }
    }

    /// Makes every queued entry awaited, and returns whether any was not awaited before.
    pub(crate) fn await_all(&mut self) -> bool {
        core::mem::replace(&mut self.awaited, self.queued) < self.queued
    }

    /// Frees entries that have completed, up to the first that ends a mapping.
    pub(crate) fn retire(&mut self, mut keys: Option<&mut Keys>) -> Option<Mapping> {
        while self.has_completed() {
            let entry = self.entries.get(self.index(self.retired))?;
            self.retired = self.retired.wrapping_add(1);
            self.mark = entry.mark.unwrap_or(self.mark);
            let Some(slot) = entry.tag.and_then(|tag| keys.as_mut()?.slot(tag)) else {
                continue;
            };
            // SAFETY: By the invariant, this entry and those before it have been executed.
            if let Some(mapping) = unsafe { slot.release(self.retired, entry.invalidates) } {
                return Some(mapping);
            }
        }
        None
    }

    pub(crate) fn retired(&self) -> u64 {
        self.retired
    }

    pub(crate) fn queued(&self) -> u64 {
        self.queued
    }

    /// Queues an entry. The caller has seen that there is [`Self::room`] for it.
    #[inline(always)]
    pub(crate) fn push(&mut self, entry: SendRequest) {
        let index = self.index(self.queued);
        // INVARIANT: There is room, so the entry at this index has been retired.
        self.queued = self.queued.wrapping_add(1);
        if let Some(place) = self.entries.get_mut(index) {
            *place = entry;
            place.request.wr.__bindgen_anon_1.wr_id = self.queued;
        }
    }

    /// Links the entries from `first` on. The last reports its completion, for all.
    pub(crate) fn link(&mut self, first: u64) -> *mut bindings::ib_send_wr {
        let (entries, mut next) = (self.entries.as_mut_ptr(), ptr::null_mut());
        for number in (first..self.queued).rev() {
            // SAFETY: The index is in bounds, and nothing else refers to the entries.
            unsafe {
                let entry = entries.add(self.index(number));
                let request = &raw mut (*entry).request.wr;
                (*request).sg_list = (&raw mut (*entry).pieces).cast();
                (*request).next = next;
                if next.is_null() {
                    (*request).send_flags |= bindings::IB_SEND_SIGNALED as c_int;
                }
                next = request;
            }
        }
        next
    }
}
