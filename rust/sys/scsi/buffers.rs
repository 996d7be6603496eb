// SPDX-License-Identifier: GPL-2.0

//! This module holds the data buffers of the commands that the driver makes itself.

use crate::bindings;
use kernel::{prelude::*, types::Opaque};

/// The longest buffer of an internal command.
pub(super) const BUFFER_LENGTH: usize = 256;

/// The data of one internal command. It shares no cache line with anything else, because a device
/// may write to it.
#[repr(align(256))]
struct InternalBuffer(Opaque<[u8; BUFFER_LENGTH]>);

/// A buffer and a scatterlist of one entry for each internal slot. They come from `kmalloc`, so
/// they are physically contiguous, and they never move. Whoever has claimed the slot may use them.
pub(super) struct InternalBuffers {
    bytes: KVec<InternalBuffer>,
    lists: KVec<Opaque<bindings::scatterlist>>,
}

impl InternalBuffers {
    pub(super) fn new(count: u16) -> Result<Self> {
        let mut this = Self {
            bytes: KVec::with_capacity(count.into(), GFP_KERNEL)?,
            lists: KVec::with_capacity(count.into(), GFP_KERNEL)?,
        };
        for _ in 0..count {
            this.bytes
                .push_within_capacity(InternalBuffer(Opaque::zeroed()))?;
            this.lists.push_within_capacity(Opaque::zeroed())?;
        }
        Ok(this)
    }

    pub(super) fn get(&self, index: u16) -> Option<(*mut u8, *mut bindings::scatterlist)> {
        let index = usize::from(index);
        Some((
            self.bytes.get(index)?.0.get().cast(),
            self.lists.get(index)?.get(),
        ))
    }
}
