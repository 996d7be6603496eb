// SPDX-License-Identifier: GPL-2.0

//! This module queues messages, registrations and invalidations, and posts them as one chain.

use crate::{
    bindings,
    cm::CmConnection,
    completions::QueueContext,
    keys::{KeySlot, Keys, MapError},
    queues::Queues,
    send::{SendRequest, HEAD},
    RdmaError,
};
use core::ops::Range;
use kernel::{error::to_result, prelude::*};
use sys::{lock::SpinLockBhGuard, scsi::Ticket};

/// What follows the head of a message.
pub enum Data<'a> {
    /// Nothing.
    None,
    /// A copy of these two parts. Only one such message can be under way.
    Copied([&'a [u8]; 2]),
    /// A range of a write's buffer. It goes by reference, or as such a copy if it has more pieces
    /// than the device takes.
    Command(Ticket, Range<u32>),
}

/// Why an entry was not queued.
pub enum Refused {
    /// There is no room, in the queue or for a mapping, until more has completed.
    Full,
    /// The command has ended, or the request does not fit it or the connection's shape.
    Invalid,
}

/// A command's slot, with its buffer mapped.
#[inline(always)]
fn mapped(keys: &mut Option<Keys>, ticket: Ticket) -> Result<&mut KeySlot, Refused> {
    let slot = keys.as_mut().ok_or(Refused::Invalid)?.mapped(ticket);
    slot.map_err(|error| match error {
        MapError::Exhausted => Refused::Full,
        MapError::Ended | MapError::Gaps => Refused::Invalid,
    })
}

/// Queues work, and posts it when it is dropped. It holds a spinlock.
///
/// A mark is a number of the caller's, for
/// [`RdmaConnection::completed`](crate::RdmaConnection::completed).
pub struct Posting<'a> {
    inner: &'a CmConnection,
    queues: SpinLockBhGuard<'a, Option<KBox<Queues>>>,
    first: u64,
    /// No message has followed the last registration.
    has_registered: bool,
}

impl<'a> Posting<'a> {
    pub(crate) fn new(inner: &'a CmConnection) -> Option<Self> {
        let queues = inner.queues.lock();
        let first = queues
            .as_ref()
            .filter(|queues| queues.may_send && inner.is_up())?
            .ring
            .queued();
        Some(Self {
            inner,
            queues,
            first,
            has_registered: false,
        })
    }

    /// The queues, if another entry fits.
    #[inline(always)]
    fn with_room(&mut self) -> Result<&mut Queues, Refused> {
        let queues = self.queues.as_deref_mut().ok_or(Refused::Full)?;
        if queues.ring.room() > 0 {
            return Ok(queues);
        }
        // Their completions may have been added already, without an interrupt.
        if queues.ring.await_all() {
            self.inner.wake();
        }
        Err(Refused::Full)
    }

    /// Lets the peer reach a command's buffer, unless it can already, and returns its key and its
    /// address. The command cannot end until the key is invalid.
    #[inline(always)]
    pub fn expose(&mut self, ticket: Ticket) -> Result<(u32, u64), Refused> {
        let Queues { ring, keys, .. } = self.with_room()?;
        let slot = mapped(keys, ticket)?;
        if let Some(exposure) = slot.exposure() {
            return Ok(exposure);
        }
        let mut entry = SendRequest::default();
        let exposure = slot.register(&mut entry.request, ring.queued().wrapping_add(1));
        let exposure = exposure.ok_or(Refused::Invalid)?;
        ring.push(entry);
        self.has_registered = true;
        Ok(exposure)
    }

    /// Says that a message with a tag's key has been queued. Before that, an invalidation by the
    /// peer does not count, because the message's next attempt would expose the buffer anew.
    #[inline]
    pub fn note_announced(&mut self, tag: u16) {
        let keys = self
            .queues
            .as_deref_mut()
            .and_then(|queues| queues.keys.as_mut());
        if let Some(slot) = keys.and_then(|keys| keys.slot(tag)) {
            slot.is_announced = true;
        }
    }

    /// Queues a message, whose head is copied. If it `is_answered`, the waker need not hear of its
    /// completion until a message arrives.
    #[inline(always)]
    pub fn send(
        &mut self,
        head: [&[u8]; 2],
        data: Data<'_>,
        mark: u64,
        is_answered: bool,
    ) -> Result<(), Refused> {
        let follows_keys = core::mem::take(&mut self.has_registered);
        let Queues {
            ring,
            keys,
            device,
            max_inline,
            ..
        } = self.with_room()?;
        let (mut entry, end) = (SendRequest::default(), ring.queued().wrapping_add(1));
        // Its completion confirms the registrations before an answer can invalidate their keys.
        if follows_keys {
            entry.request.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
        }
        let [first, rest @ ..] = &mut entry.pieces;
        let is_copy_in_use = ring.copied_until > ring.retired();
        let count = match data {
            _ if head
                .iter()
                .map(|part| part.len())
                .fold(0, usize::saturating_add)
                > HEAD =>
            {
                None
            }
            Data::None => Some(0),
            Data::Copied(_) if is_copy_in_use => return Err(Refused::Full),
            Data::Copied(parts) => ring.copied.write(0, parts).map(|piece| {
                (rest[0], ring.copied_until) = (piece, end);
                1
            }),
            Data::Command(ticket, range) => {
                entry.tag = Some(ticket.tag);
                // Soft iWARP would leave the pages of an unsignalled message with TCP.
                if device.is_iwarp {
                    entry.request.wr.send_flags = bindings::IB_SEND_SIGNALED as c_int;
                }
                let mapping = mapped(keys, ticket)?
                    .keep_until(end)
                    .ok_or(Refused::Invalid)?;
                let room = device.fit.pieces.wrapping_sub(1) as usize;
                match mapping.describe(range.clone(), rest.get_mut(..room).unwrap_or_default()) {
                    Some(count) => Some(count),
                    None if is_copy_in_use => return Err(Refused::Full),
                    None => mapping.copy(range, &mut ring.copied).map(|piece| {
                        (rest[0], ring.copied_until) = (piece, end);
                        1
                    }),
                }
            }
        }
        .ok_or(Refused::Invalid)?;
        let place = ring.index(ring.queued()).wrapping_mul(HEAD);
        *first = ring.heads.write(place, head).ok_or(Refused::Invalid)?;
        if count == 0 && first.length <= *max_inline {
            first.addr = ring.heads.own_address(place);
            entry.request.wr.send_flags |= bindings::IB_SEND_INLINE as c_int;
        }
        entry.request.wr.opcode = bindings::IB_WR_SEND;
        entry.request.wr.num_sge = count.wrapping_add(1) as c_int;
        entry.mark = Some(mark);
        ring.push(entry);
        // The next copied message would wait for this one.
        if !is_answered || ring.copied_until == end {
            ring.await_all();
        }
        Ok(())
    }

    /// Queues the invalidation of a tag's key.
    pub fn invalidate(&mut self, tag: u16, mark: u64) -> Result<(), Refused> {
        let Queues { ring, keys, .. } = self.with_room()?;
        let slot = keys
            .as_mut()
            .and_then(|keys| keys.slot(tag))
            .ok_or(Refused::Invalid)?;
        let (key, _) = slot.exposure().ok_or(Refused::Invalid)?;
        slot.keep_until(ring.queued().wrapping_add(1));
        let mut entry = SendRequest {
            mark: Some(mark),
            tag: Some(tag),
            invalidates: Some(key),
            ..SendRequest::default()
        };
        entry.request.wr.opcode = bindings::IB_WR_LOCAL_INV;
        entry.request.wr.ex.invalidate_rkey = key;
        ring.push(entry);
        ring.await_all();
        Ok(())
    }
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        let Some(queues) = self.queues.as_deref_mut() else {
            return;
        };
        let chain = queues.ring.link(self.first);
        if chain.is_null() {
            return;
        }
        // What is sent may be answered at once.
        queues.post_receives();
        let armed = match queues.ring.awaited > self.first {
            true => queues.sent.arm(),
            false => Ok(()),
        };
        // SAFETY: The queue pair is live. What the requests refer to stays until they are retired,
        // or the queue pair has been destroyed.
        let posted = to_result(unsafe { bindings::rs_ib_post_send(queues.pair(), chain) });
        if let Err(error) = posted.and(armed) {
            // A later completion would be taken to cover the requests that were not posted.
            queues.may_send = false;
            self.inner.fail(RdmaError::Other(error));
        }
    }
}
