// SPDX-License-Identifier: GPL-2.0

//! This module allocates memory of our own, and maps it for a device to read or write.

use crate::{bindings, device::IbDevice};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use sys::compat::zeroed;

/// Memory that is mapped for a device. No Rust reference to its bytes is ever formed. Its owner
/// keeps it while a queue pair can use it.
///
/// # Invariants
///
/// The `length` bytes at `start` are those of `_memory`, and are mapped at `address`.
pub(crate) struct DmaBuffer {
    device: Arc<IbDevice>,
    start: *mut u8,
    length: usize,
    address: u64,
    direction: bindings::dma_data_direction,
    _memory: KVec<u8>,
}

// SAFETY: The memory is not tied to a thread.
unsafe impl Send for DmaBuffer {}

impl DmaBuffer {
    /// May sleep.
    pub(crate) fn new(
        device: &Arc<IbDevice>,
        length: usize,
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        let mut memory: KVec<u8> = zeroed(length.max(1))?;
        let (start, length, mut address) = (memory.as_mut_ptr(), memory.len(), 0);
        // SAFETY: The memory is from `kmalloc`, and `address` is valid for writes.
        if !unsafe {
            bindings::rs_ib_map(device.raw(), start.cast(), length, direction, &mut address)
        } {
            return Err(ENOMEM);
        }
        // INVARIANT: It was just mapped.
        Ok(Self {
            device: device.clone(),
            start,
            length,
            address,
            direction,
            _memory: memory,
        })
    }

    /// The whole of it, for a work request.
    pub(crate) fn piece(&self) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: self.address,
            length: self.length as u32,
            lkey: self.device.local_key,
        }
    }

    /// Where the CPU finds a byte, which is how an inline request names it.
    pub(crate) fn own_address(&self, offset: usize) -> u64 {
        self.start.wrapping_add(offset).expose_provenance() as u64
    }

    /// Lends a range to the CPU for the length of `copy`, unless it is out of bounds.
    fn access(&mut self, range: Range<usize>, copy: impl FnOnce(*mut u8)) -> Option<()> {
        if range.end > self.length || range.is_empty() {
            return (range.start == range.end).then_some(());
        }
        let address = self.address.wrapping_add(range.start as u64);
        // SAFETY: The range lies within the mapping.
        let sync = |for_cpu| unsafe {
            bindings::rs_ib_sync(
                self.device.raw(),
                address,
                range.len(),
                self.direction,
                for_cpu,
            )
        };
        sync(true);
        copy(self.start.wrapping_add(range.start));
        sync(false);
        Some(())
    }

    /// Copies `parts` to `offset`, one after the other, and returns them as a piece.
    pub(crate) fn write(&mut self, offset: usize, parts: [&[u8]; 2]) -> Option<bindings::ib_sge> {
        let [first, second] = parts;
        let length = first.len().checked_add(second.len())?;
        // SAFETY: `access` has checked that there is room for both.
        self.access(offset..offset.checked_add(length)?, |to| unsafe {
            to.copy_from_nonoverlapping(first.as_ptr(), first.len());
            to.add(first.len())
                .copy_from_nonoverlapping(second.as_ptr(), second.len());
        })?;
        Some(self.part(offset, length))
    }

    /// Lets `fill` write the first `length` bytes, and returns them as a piece.
    pub(crate) fn fill(
        &mut self,
        length: usize,
        fill: impl FnOnce(*mut u8),
    ) -> Option<bindings::ib_sge> {
        self.access(0..length, fill)?;
        Some(self.part(0, length))
    }

    fn part(&self, offset: usize, length: usize) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: self.address.wrapping_add(offset as u64),
            length: length as u32,
            ..self.piece()
        }
    }

    /// Fills `to` from the start of the buffer.
    pub(crate) fn read(&mut self, to: &mut [u8]) -> Option<()> {
        // SAFETY: `access` has checked that there is as much.
        self.access(0..to.len(), |from| unsafe {
            from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len())
        })
    }
}

impl Drop for DmaBuffer {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe {
            bindings::rs_ib_unmap(self.device.raw(), self.address, self.length, self.direction)
        }
    }
}
