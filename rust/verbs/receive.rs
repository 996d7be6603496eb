// SPDX-License-Identifier: GPL-2.0

//! This module manages the receive queue's buffers, which are polled and posted again in batches.

use crate::{bindings, buffer::DmaBuffer, completions::CompletionQueue, RdmaError};
use core::ptr;
use kernel::{error::to_result, prelude::*};
use sys::compat::EMSGSIZE;

/// How many messages one poll takes, and how many buffers one post gives back.
const BATCH: usize = 16;

#[derive(Clone, Copy, Default)]
struct ReceiveRequest {
    request: bindings::ib_recv_wr,
    piece: bindings::ib_sge,
}

/// The buffers of a receive queue, and the batch of messages that is being read.
pub(crate) struct Receives {
    /// It never grows past `capacity`, which is that of the receive queue.
    buffers: KVVec<DmaBuffer>,
    capacity: usize,
    /// The first `polled` are the current batch, of which the first `taken` have been read.
    arrivals: KVec<bindings::ib_wc>,
    polled: usize,
    taken: usize,
    /// The first `spent` are for buffers that have yet to be posted.
    requests: KVec<ReceiveRequest>,
    spent: usize,
}

impl Receives {
    /// May sleep.
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            buffers: KVVec::with_capacity(capacity, GFP_KERNEL)?,
            capacity,
            arrivals: KVec::from_elem(bindings::ib_wc::default(), BATCH, GFP_KERNEL)?,
            polled: 0,
            taken: 0,
            requests: KVec::from_elem(ReceiveRequest::default(), BATCH, GFP_KERNEL)?,
            spent: 0,
        })
    }

    /// Takes the buffer, unless the receive queue is full. It has yet to be posted.
    pub(crate) fn add(&mut self, buffer: &mut Option<DmaBuffer>) -> Result<(), RdmaError> {
        let index = self.buffers.len();
        let buffer = buffer.take_if(|_| index < self.capacity);
        let buffer = buffer.ok_or(RdmaError::Unsuitable("queue length"))?;
        self.buffers
            .push_within_capacity(buffer)
            .map_err(Error::from)?;
        Ok(self.spend(index).ok_or(EINVAL)?)
    }

    #[inline(always)]
    fn spend(&mut self, index: usize) -> Option<()> {
        let ReceiveRequest { request, piece } = self.requests.get_mut(self.spent)?;
        *piece = self.buffers.get(index)?.piece();
        request.__bindgen_anon_1.wr_id = index as u64;
        self.spent = self.spent.wrapping_add(1);
        Some(())
    }

    /// Whether a message of the current batch has yet to be read.
    #[inline(always)]
    pub(crate) fn has_arrivals(&self) -> bool {
        self.taken < self.polled
    }

    /// Copies the next message to the start of `message`, and returns its completion. With nothing
    /// to return, this has asked for an interrupt.
    ///
    /// The buffers of a batch must be posted before the next batch is begun.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        queue: &CompletionQueue,
        message: &mut [u8],
    ) -> Result<Option<&bindings::ib_wc>, RdmaError> {
        if !self.has_arrivals() {
            (self.polled, self.taken) = (queue.poll_or_arm(&mut self.arrivals)?, 0);
        }
        let place = self.taken;
        let Some(arrival) = self.arrivals.get(place).filter(|_| place < self.polled) else {
            return Ok(None);
        };
        self.taken = place.wrapping_add(1);
        let index = CompletionQueue::successful_id(arrival)? as usize;
        let room = message.get_mut(..arrival.byte_len as usize);
        let (buffer, room) = self.buffers.get_mut(index).zip(room).ok_or(EMSGSIZE)?;
        buffer.read(room).ok_or(EMSGSIZE)?;
        self.spend(index).ok_or(EINVAL)?;
        Ok(self.arrivals.get(place))
    }

    /// Gives the device the buffers that are new or have been read.
    ///
    /// # Safety
    ///
    /// `pair` must be live, and must be destroyed before `self` is.
    #[inline]
    pub(crate) unsafe fn post(&mut self, pair: *mut bindings::ib_qp) -> Result {
        let count = core::mem::take(&mut self.spent);
        let (requests, mut next) = (self.requests.as_mut_ptr(), ptr::null_mut());
        for index in (0..count.min(self.requests.len())).rev() {
            // SAFETY: The index is in bounds, and nothing else refers to the requests.
            unsafe {
                let entry = requests.add(index);
                let request = &raw mut (*entry).request;
                (*request).sg_list = &raw mut (*entry).piece;
                (*request).num_sge = 1;
                (*request).next = next;
                next = request;
            }
        }
        if next.is_null() {
            return Ok(());
        }
        // SAFETY: The queue pair is live, and the buffers outlive it.
        to_result(unsafe { bindings::rs_ib_post_recv(pair, next) })
    }
}
