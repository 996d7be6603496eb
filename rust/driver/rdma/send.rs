// SPDX-License-Identifier: GPL-2.0

//! Sending over RDMA: the protocol's work goes to the channel's send queue.

use super::{Channel, PostError};
use crate::lane::Lane;
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::{Connection, MAX_CONTROL_DATA},
    failure::Failure,
    iser::Work,
    pdu::{Outbound, Payload},
    text::Writer,
};
use sys::net::Sent;

/// As many as one doorbell serves.
const WORK_PER_ROUND: usize = 32;

pub(crate) struct RdmaSender {
    channel: Arc<dyn Channel>,
    work: KVec<(Work, u64)>,
    /// The first of `work` that has not been posted.
    next: usize,
    /// A copy of the lane's request text, because its lock is not held while posting.
    text: KVec<u8>,
}

impl RdmaSender {
    pub(crate) fn new(channel: Arc<dyn Channel>) -> Result<Self> {
        Ok(Self {
            channel,
            work: KVec::with_capacity(WORK_PER_ROUND, GFP_KERNEL)?,
            next: 0,
            text: KVec::zeroed(MAX_CONTROL_DATA, GFP_KERNEL)?,
        })
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.next < self.work.len()
    }

    pub(crate) fn take_work(&mut self, mut connection: Connection<'_>) {
        self.work.clear();
        self.next = 0;
        while self.work.len() < WORK_PER_ROUND {
            let Some(work) = connection.poll_work() else {
                break;
            };
            if self.work.push_within_capacity(work).is_err() {
                connection.handle_failure(Failure::Socket(ENOMEM.to_errno()));
            }
        }
    }

    pub(crate) fn send(&mut self, session: u32, lane: &Lane) -> Result<Sent, Failure> {
        let work = self.work.get(self.next..).unwrap_or_default();
        if pdus(work).any(|pdu| matches!(pdu.payload, Payload::Request)) {
            // Both buffers have the same length.
            let _ = Writer::new(&mut self.text).raw(&lane.core.lock().request_text);
        }
        let count = match self.channel.post(work, &self.text) {
            Ok(count) => count,
            Err(PostError::Revoked) => return Err(Failure::BufferRevoked),
            // What the target sent before the end is read first: it may be the reason.
            Err(PostError::Ended) => 0,
        };
        pdus(work.get(..count).unwrap_or_default())
            .for_each(|pdu| sys::trace::pdu(session, true, &pdu.bhs.0));
        self.next = self.next.saturating_add(count);
        Ok(if self.is_busy() {
            Sent::UntilFull
        } else {
            Sent::All
        })
    }
}

fn pdus(work: &[(Work, u64)]) -> impl Iterator<Item = &Outbound> {
    work.iter().filter_map(|(work, _)| match work {
        Work::Send(pdu, _) => Some(pdu),
        Work::Invalidate(_) => None,
    })
}
