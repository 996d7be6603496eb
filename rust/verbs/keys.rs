// SPDX-License-Identifier: GPL-2.0

//! This module maps commands' buffers for a device, and manages the memory keys by which the peer
//! reaches them.

use crate::{bindings, buffer::DmaBuffer, device::IbDevice, fit::Gaps};
use core::ops::Range;
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};
use sys::scsi::{Commands, DataDirection, Loan, Ticket};

/// Why a command's buffer was not mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapError {
    /// The command has ended.
    Ended,
    /// The device's bounce buffers or addresses are used up for now.
    Exhausted,
    /// Its bounce buffers have gaps between them, so that no key could cover them.
    Gaps,
}

/// A command whose buffer is mapped. Dropping it can complete the command, and may be done in
/// softirq context only while something else holds the device.
///
/// # Invariants
///
/// `list` is that of `loan`, with `entries` entries, and is mapped in `pieces` pieces.
pub(crate) struct Mapping {
    device: Arc<IbDevice>,
    list: *mut bindings::scatterlist,
    entries: c_int,
    pieces: c_int,
    loan: Loan,
}

fn dma_direction(loan: &Loan) -> bindings::dma_data_direction {
    match loan.direction() {
        DataDirection::Write => bindings::DMA_TO_DEVICE,
        _ => bindings::DMA_FROM_DEVICE,
    }
}

impl Mapping {
    /// Describes a range of a write's buffer, and returns how many of `pieces` that takes.
    pub(crate) fn describe(
        &self,
        range: Range<u32>,
        pieces: &mut [bindings::ib_sge],
    ) -> Option<usize> {
        if self.loan.direction() != DataDirection::Write {
            return None;
        }
        let (mut entry, mut count, mut skip) = (self.list, 0usize, range.start);
        let mut left = range.end.checked_sub(range.start)?;
        for _ in 0..self.pieces {
            if left == 0 {
                break;
            }
            let (mut address, mut length) = (0, 0);
            // SAFETY: The entry is one of those that are mapped.
            entry = unsafe { bindings::rs_sg_dma_step(entry, &mut address, &mut length) };
            let taken = length.saturating_sub(skip).min(left);
            address = address.wrapping_add(skip.into());
            (skip, left) = (skip.saturating_sub(length), left.wrapping_sub(taken));
            match pieces.get_mut(count.wrapping_sub(1)) {
                _ if taken == 0 => {}
                Some(last) if last.addr.wrapping_add(last.length.into()) == address => {
                    last.length = last.length.wrapping_add(taken)
                }
                _ => {
                    *pieces.get_mut(count)? = bindings::ib_sge {
                        addr: address,
                        length: taken,
                        lkey: self.device.local_key,
                    };
                    count = count.wrapping_add(1);
                }
            }
        }
        (left == 0).then_some(count)
    }

    /// Copies a range of a write's buffer, which has more pieces than a message can have.
    #[cold]
    pub(crate) fn copy(&self, range: Range<u32>, to: &mut DmaBuffer) -> Option<bindings::ib_sge> {
        if self.loan.direction() != DataDirection::Write {
            return None;
        }
        let (entries, length, mut copied) = (self.entries as c_uint, range.len(), 0);
        // SAFETY: The loan keeps the list and its pages, which the CPU may read while the device
        // does. There is room for `length` bytes at `start`.
        let piece = to.fill(length, |start| unsafe {
            copied = bindings::sg_pcopy_to_buffer(
                self.list,
                entries,
                start.cast(),
                length,
                range.start as isize,
            )
        });
        piece.filter(|_| copied == length)
    }

    /// Whether two of its pieces meet neither in memory nor at the boundaries of a key's pages.
    #[cold]
    fn has_gaps(&self) -> bool {
        let in_page = u64::from(self.device.fit.page_size.wrapping_sub(1));
        let (mut entry, mut last_end) = (self.list, None);
        (0..self.pieces).any(|_| {
            let (mut address, mut length) = (0, 0);
            // SAFETY: The entry is one of those that are mapped.
            entry = unsafe { bindings::rs_sg_dma_step(entry, &mut address, &mut length) };
            let end = last_end.replace(address.wrapping_add(length.into()));
            end.is_some_and(|end| end != address && (end | address) & in_page != 0)
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe {
            bindings::rs_ib_unmap_sg(
                self.device.raw(),
                self.list,
                self.entries,
                dma_direction(&self.loan),
            )
        }
    }
}

/// The memory region of one block tag, with the key and the mapping of its current command.
///
/// # Invariants
///
/// It owns `region`. `mapping` is set while `key` is, and while any of the first `busy_until`
/// entries of the send queue has yet to complete.
pub(crate) struct KeySlot {
    region: *mut bindings::ib_mr,
    /// The part of the region's keys that never changes.
    index: u32,
    /// Set from before the key is registered until it is known to be invalid.
    key: Option<u32>,
    /// The buffer's address under that key.
    address: u64,
    /// How many entries have completed once the key has been registered.
    registered_by: u64,
    /// A message has told the peer of the key. Until then it can only guess.
    pub(crate) is_announced: bool,
    mapping: Option<Mapping>,
    busy_until: u64,
    device: Arc<IbDevice>,
}

impl KeySlot {
    fn new(device: &Arc<IbDevice>) -> Result<Self> {
        let kind = match device.fit.gaps {
            Gaps::Covered => bindings::IB_MR_TYPE_SG_GAPS,
            Gaps::Impossible | Gaps::Fatal => bindings::IB_MR_TYPE_MEM_REG,
        };
        // SAFETY: The domain is live.
        let region = from_err_ptr(unsafe {
            bindings::ib_alloc_mr(device.domain(), kind, device.fit.pages)
        })?;
        Ok(Self {
            region,
            // SAFETY: The region is new, and ours.
            index: unsafe { bindings::rs_ib_next_key(region) } >> 8,
            key: None,
            address: 0,
            registered_by: 0,
            is_announced: false,
            mapping: None,
            busy_until: 0,
            device: device.clone(),
        })
    }

    /// Maps a command's buffer, in a slot that has no mapping.
    ///
    /// The loan is dropped here if the mapping fails. That completes no command, because the
    /// driver completes none that it is still sending, and the error handler waits for the loan.
    #[inline(never)]
    fn map(&mut self, commands: &Arc<Commands>, ticket: Ticket) -> Result<(), MapError> {
        let loan = Loan::new(commands, ticket).ok_or(MapError::Ended)?;
        let (list, entries) = loan.scatterlist().ok_or(MapError::Ended)?;
        let (list, entries) = (list.cast(), c_int::from(entries));
        // SAFETY: The loan keeps the list and its pages, and lets nobody else map it.
        let pieces = unsafe {
            bindings::rs_ib_map_sg(self.device.raw(), list, entries, dma_direction(&loan))
        };
        if pieces <= 0 {
            return Err(MapError::Exhausted);
        }
        // INVARIANT: It was just mapped.
        let mapping = Mapping {
            device: self.device.clone(),
            list,
            entries,
            pieces,
            loan,
        };
        if self.device.fit.gaps == Gaps::Fatal && mapping.has_gaps() {
            return Err(MapError::Gaps);
        }
        self.mapping = Some(mapping);
        Ok(())
    }

    /// The key that may be valid, and the buffer's address under it.
    pub(crate) fn exposure(&self) -> Option<(u32, u64)> {
        Some((self.key?, self.address))
    }

    /// Keeps the mapping until this many entries have completed, and returns it.
    pub(crate) fn keep_until(&mut self, entries: u64) -> Option<&Mapping> {
        self.busy_until = entries;
        self.mapping.as_ref()
    }

    /// Fills in the request that gives the whole buffer a new key, with no more access than its
    /// direction needs. `entries` counts the request.
    pub(crate) fn register(
        &mut self,
        request: &mut bindings::ib_reg_wr,
        entries: u64,
    ) -> Option<(u32, u64)> {
        let (mapping, region) = (
            self.mapping.as_ref().filter(|_| self.key.is_none())?,
            self.region,
        );
        // SAFETY: The region has no key, so the device is not using it. The list is mapped.
        let (taken, length, address, key) = unsafe {
            let no_offset = core::ptr::null_mut();
            (
                bindings::ib_map_mr_sg(
                    region,
                    mapping.list,
                    mapping.pieces,
                    no_offset,
                    self.device.fit.page_size,
                ),
                bindings::rs_ib_mr_length(region),
                bindings::rs_ib_mr_address(region),
                bindings::rs_ib_next_key(region),
            )
        };
        if taken != mapping.pieces || length != u64::from(mapping.loan.length()) {
            return None;
        }
        let access = match mapping.loan.direction() {
            DataDirection::Write => bindings::IB_ACCESS_REMOTE_READ,
            // The verbs allow no remote write without the local one.
            _ => bindings::IB_ACCESS_REMOTE_WRITE | bindings::IB_ACCESS_LOCAL_WRITE,
        };
        (request.mr, request.key, request.access) = (region, key, access as c_int);
        request.wr.opcode = bindings::IB_WR_REG_MR;
        (self.key, self.address, self.registered_by) = (Some(key), address, entries);
        self.is_announced = false;
        self.exposure()
    }

    /// Whether an invalidation by the peer is the end of its access.
    ///
    /// Soft iWARP accepts an invalidation of a key whose registration is still queued, and that
    /// registration may complete before we look. It also goes on with an RDMA Read that has begun.
    /// An invalidation of our own is ordered after both.
    pub(crate) fn trusts_peer(&self, completed: u64) -> bool {
        self.is_announced && self.registered_by <= completed && !self.device.is_iwarp
    }

    /// Takes the mapping if the device is done with it, now that `completed` entries have
    /// completed, and `invalid` is.
    ///
    /// # Safety
    ///
    /// The device must have reported both.
    pub(crate) unsafe fn release(
        &mut self,
        completed: u64,
        invalid: Option<u32>,
    ) -> Option<Mapping> {
        self.key.take_if(|key| Some(*key) == invalid);
        self.mapping
            .take_if(|_| self.key.is_none() && self.busy_until <= completed)
    }
}

impl Drop for KeySlot {
    fn drop(&mut self) {
        // SAFETY: The region is ours, and `Queues` has destroyed the queue pair that knew of it.
        // The mapping is dropped afterwards.
        unsafe { bindings::rs_ib_dereg_mr(self.region) }
    }
}

/// A slot for each tag, in the order of their regions' indexes.
pub(crate) struct Keys {
    slots: KVVec<KeySlot>,
    commands: Arc<Commands>,
}

// SAFETY: Regions and scatterlists can be used from any thread.
unsafe impl Send for Keys {}

impl Keys {
    /// May sleep.
    pub(crate) fn new(device: &Arc<IbDevice>, commands: Arc<Commands>, count: u16) -> Result<Self> {
        let mut slots = KVVec::<KeySlot>::with_capacity(count.into(), GFP_KERNEL)?;
        for _ in 0..count {
            let slot = KeySlot::new(device)?;
            let place = slots.partition_point(|other| other.index < slot.index);
            slots.insert_within_capacity(place, slot)?;
        }
        Ok(Self { slots, commands })
    }

    pub(crate) fn slot(&mut self, tag: u16) -> Option<&mut KeySlot> {
        self.slots.get_mut(usize::from(tag))
    }

    /// The tag that has this key now.
    pub(crate) fn owner_of(&self, key: u32) -> Option<u16> {
        // Regions that were made together mostly have consecutive indexes.
        let (index, first) = (key >> 8, self.slots.first()?.index);
        let guess = index.wrapping_sub(first) as usize;
        let tag = match self.slots.get(guess) {
            Some(slot) if slot.index == index => guess,
            _ => self.slots.partition_point(|slot| slot.index < index),
        };
        (self.slots.get(tag)?.key == Some(key)).then_some(tag as u16)
    }

    /// A command's slot, with its buffer mapped.
    #[inline(always)]
    pub(crate) fn mapped(&mut self, ticket: Ticket) -> Result<&mut KeySlot, MapError> {
        let slot = self
            .slots
            .get_mut(usize::from(ticket.tag))
            .ok_or(MapError::Ended)?;
        match &slot.mapping {
            Some(mapping) if mapping.loan.ticket() == ticket => {}
            Some(_) => return Err(MapError::Ended),
            None => slot.map(&self.commands, ticket)?,
        }
        Ok(slot)
    }
}
