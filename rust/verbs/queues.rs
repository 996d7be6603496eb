// SPDX-License-Identifier: GPL-2.0

//! This module owns a queue pair, its completion queues and all memory that the device can reach
//! through it, and polls them one step at a time.

use crate::{
    bindings,
    buffer::DmaBuffer,
    completions::{self, CompletionQueue, QueueContext},
    device::IbDevice,
    keys::{Keys, Mapping},
    receive::Receives,
    send::{Outstanding, Ring},
    RdmaError, Shape,
};
use core::ptr::{self, NonNull};
use kernel::{error::to_result, prelude::*, sync::Arc};

/// The length of the send queue. A full one only makes senders wait, so it need not hold every
/// command.
const SEND_QUEUE: u32 = 256;

/// The key that the peer has invalidated with a message.
#[derive(Clone, Copy)]
pub enum InvalidatedKey {
    /// The current key of this tag.
    Tag(u16),
    /// The same, but it counts as valid until [`Posting::invalidate`](crate::Posting::invalidate).
    Unconfirmed(u16),
    /// Any other.
    Unknown,
}

/// What the device has done.
pub enum WorkCompletion {
    /// A message of this length has been copied out. Its buffer is posted again before anything is
    /// sent.
    Message(usize, Option<InvalidatedKey>),
    /// Entries of the send queue have completed.
    Sent,
}

/// One step of polling.
pub(crate) enum PollStep {
    Idle,
    /// The mapping is to be dropped with no lock held, before anybody hears of the completion.
    Done(Option<WorkCompletion>, Option<Mapping>),
}

/// # Invariants
///
/// It owns the queue pair.
struct QueuePair(NonNull<bindings::ib_qp>);

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: It is ours. `CmConnection` has destroyed the identifier that it was made for.
        unsafe { bindings::rs_ib_destroy_qp(self.0.as_ptr()) }
    }
}

/// The queue pair of a connection, and all that it uses. Dropping it may sleep. The queue pair is
/// dropped first, so the device has let go of the rest before that is freed.
pub(crate) struct Queues {
    pair: Option<QueuePair>,
    /// Armed only while an entry is awaited, so that a command costs one interrupt and not two.
    pub(crate) sent: CompletionQueue,
    received: CompletionQueue,
    pub(crate) keys: Option<Keys>,
    pub(crate) ring: Ring,
    receives: Receives,
    /// The longest message that the device takes within its request.
    pub(crate) max_inline: u32,
    pub(crate) may_send: bool,
    /// To be reported when no message is left.
    late_fault: Option<RdmaError>,
    pub(crate) device: Arc<IbDevice>,
}

// SAFETY: The verbs can be called from any thread.
unsafe impl Send for Queues {}

impl Queues {
    /// # Safety
    ///
    /// For the handler of `id` only, once, when its route is known. `owner` must outlive the
    /// result, and `id` must be destroyed first.
    pub(crate) unsafe fn new<T: QueueContext>(
        id: *mut bindings::rdma_cm_id,
        owner: &T,
        shape: &Shape,
    ) -> Result<KBox<Self>, RdmaError> {
        // SAFETY: By the caller's guarantee.
        let device = unsafe { IbDevice::of(id, shape) }?;
        let [sends, receives] =
            [SEND_QUEUE, shape.receives].map(|length| length.min(device.fit.longest_queue));
        // SAFETY: They are dropped before `device` and after the queue pair, here and in `Self`.
        let (sent, received) = unsafe {
            (
                CompletionQueue::new(&device, owner, sends)?,
                CompletionQueue::new(&device, owner, receives)?,
            )
        };
        let wanted = bindings::ib_qp_init_attr {
            event_handler: Some(completions::event::<T>),
            qp_context: ptr::from_ref(owner).cast_mut().cast(),
            send_cq: sent.raw(),
            recv_cq: received.raw(),
            cap: bindings::ib_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: device.fit.pieces,
                max_recv_sge: 1,
                ..Default::default()
            },
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        let this = Self {
            pair: None,
            sent,
            received,
            keys: None,
            ring: Ring::new(&device, sends, shape.max_data)?,
            receives: Receives::new(receives as usize)?,
            max_inline: 0,
            may_send: true,
            late_fault: None,
            device,
        };
        let mut this = KBox::new(this, GFP_KERNEL).map_err(Error::from)?;
        let create = |max_inline| {
            let mut wanted = wanted;
            wanted.cap.max_inline_data = max_inline;
            // SAFETY: The identifier has no queue pair yet, and gets none if this fails.
            to_result(unsafe { bindings::rdma_create_qp(id, this.device.domain(), &mut wanted) })
                .map(|()| wanted.cap.max_inline_data.min(max_inline))
        };
        // No attribute says how much a device can take inline. Some refuse too much, and others
        // grant less.
        this.max_inline = create(shape.inline).or_else(|_| create(0))?;
        // SAFETY: The identifier is live. Nothing can fail now that it has a queue pair.
        this.pair = NonNull::new(unsafe { bindings::rs_rdma_qp(id) }).map(QueuePair);
        Ok(this)
    }

    pub(crate) fn pair(&self) -> *mut bindings::ib_qp {
        self.pair
            .as_ref()
            .map_or(ptr::null_mut(), |pair| pair.0.as_ptr())
    }

    /// Takes the buffer and posts it, unless the receive queue is full.
    pub(crate) fn add_receive(&mut self, buffer: &mut Option<DmaBuffer>) -> Result<(), RdmaError> {
        self.post_receives();
        self.receives.add(buffer)?;
        // SAFETY: As in `post_receives`.
        Ok(unsafe { self.receives.post(self.pair()) }?)
    }

    /// Posts the buffers whose messages have been read.
    #[inline]
    pub(crate) fn post_receives(&mut self) {
        // SAFETY: The queue pair is live, and is the first of our fields to be dropped.
        if let Err(error) = unsafe { self.receives.post(self.pair()) } {
            // A queue pair that has just been closed refuses them, and the messages still count.
            self.late_fault.get_or_insert(error.into());
        }
    }

    /// Sends come first, so that a response finds its command's entries complete.
    pub(crate) fn step(&mut self, message: &mut [u8]) -> Result<PollStep, RdmaError> {
        if !self.ring.has_completed() && !self.receives.has_arrivals() {
            self.poll_sends();
        }
        if self.ring.has_completed() {
            let mapping = self.ring.retire(self.keys.as_mut());
            return Ok(PollStep::Done(
                (!self.ring.has_completed()).then_some(WorkCompletion::Sent),
                mapping,
            ));
        }
        let taken = self.receives.take(&self.received, message);
        let taken = taken.map(|arrival| arrival.map(|it| (it.byte_len as usize, key_of(it))));
        if !self.receives.has_arrivals() {
            self.post_receives();
        }
        match (taken, self.late_fault) {
            (Ok(Some((length, key))), _) => {
                self.ring.await_all();
                Ok(self.report_message(length, key))
            }
            (Ok(None), late) => late.map_or(Ok(PollStep::Idle), Err),
            // A send that fails has the receives flushed.
            (Err(RdmaError::Closed), Some(cause @ RdmaError::Completion(_))) | (Err(cause), _) => {
                Err(cause)
            }
        }
    }

    fn poll_sends(&mut self) {
        let outstanding = self.ring.outstanding();
        if matches!(outstanding, Outstanding::None) {
            return;
        }
        let mut room = [bindings::ib_wc::default()];
        let count = match outstanding {
            Outstanding::Awaited => self.sent.poll_or_arm(&mut room),
            _ => self.sent.poll(&mut room),
        };
        let [completion] = &room;
        let id = match count {
            Ok(0) => return,
            Ok(_) => CompletionQueue::successful_id(completion),
            Err(error) => Err(error.into()),
        };
        match id {
            // SAFETY: The device has just reported its success.
            Ok(id) => unsafe { self.ring.complete(id) },
            Err(fault) => _ = self.late_fault.get_or_insert(fault),
        }
    }

    /// `key` is what the device says that the message has invalidated.
    #[inline(always)]
    fn report_message(&mut self, length: usize, key: Option<u32>) -> PollStep {
        let Some(key) = key else {
            return PollStep::Done(Some(WorkCompletion::Message(length, None)), None);
        };
        let tag = self.keys.as_ref().and_then(|keys| keys.owner_of(key));
        let retired = self.ring.retired();
        let (invalidated, mapping) =
            match tag.and_then(|tag| Some((tag, self.keys.as_mut()?.slot(tag)?))) {
                None => (InvalidatedKey::Unknown, None),
                Some((tag, slot)) if !slot.trusts_peer(retired) => {
                    (InvalidatedKey::Unconfirmed(tag), None)
                }
                // SAFETY: The device has just reported the key, and earlier the entries.
                Some((tag, slot)) => (InvalidatedKey::Tag(tag), unsafe {
                    slot.release(retired, Some(key))
                }),
            };
        PollStep::Done(
            Some(WorkCompletion::Message(length, Some(invalidated))),
            mapping,
        )
    }
}

/// The key that a message has invalidated.
#[inline(always)]
fn key_of(arrival: &bindings::ib_wc) -> Option<u32> {
    let has_key = arrival.wc_flags as u32 & bindings::IB_WC_WITH_INVALIDATE != 0;
    // SAFETY: Each of the union's fields is a 32-bit integer, and the completion began as zeros.
    has_key.then_some(unsafe { arrival.ex.invalidate_rkey })
}
