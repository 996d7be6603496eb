// SPDX-License-Identifier: GPL-2.0

//! Sends over RDMA. The protocol's work goes to the channel's send queue.

use super::{
    channel::{Channel, PostError},
    source::DataSource,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::{Connection, MAX_CONTROL_DATA},
    failure::Failure,
    iser::Work,
    pdu::{Outbound, Payload},
    text::Writer,
};
use sys::{compat::zeroed, net::Sent};

/// As many as one doorbell serves.
const WORK_PER_ROUND: usize = 32;

pub(crate) struct RdmaSender {
    channel: Arc<dyn Channel>,
    work: KVec<(Work, u64)>,
    /// How much of `work` is in use.
    count: usize,
    /// The first of `work` that has not been posted.
    next: usize,
    /// A copy of the connection's request text, because its lock is not held while posting.
    text: KVec<u8>,
}

impl RdmaSender {
    pub(super) fn new(channel: Arc<dyn Channel>) -> Result<Self> {
        Ok(Self {
            channel,
            work: KVec::from_elem(Default::default(), WORK_PER_ROUND, GFP_KERNEL)?,
            count: 0,
            next: 0,
            text: zeroed(MAX_CONTROL_DATA)?,
        })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.next < self.count
    }

    pub(super) fn take_work(&mut self, mut connection: Connection<'_>) {
        (self.count, self.next) = (0, 0);
        for (work, place) in self.work.iter_mut() {
            let (map, unmap) = (|id| self.channel.map(id), |id| self.channel.unmap(id));
            let Some(position) = connection.poll_work_into(work, map, unmap) else {
                break;
            };
            (*place, self.count) = (position, self.count.wrapping_add(1));
        }
    }

    pub(super) fn send(&mut self, source: &impl DataSource) -> Result<Sent, Failure> {
        let work = self.work.get(self.next..self.count).unwrap_or_default();
        if pdus(work).any(|pdu| matches!(pdu.payload, Payload::Request)) {
            // Both buffers have the same length.
            let _ = source.with_request_text(|text| Writer::new(&mut self.text).raw(text));
        }
        let count = match self.channel.post(work, &self.text) {
            Ok(count) => count,
            Err(PostError::Revoked) => return Err(Failure::BufferRevoked),
            // What the target sent before the end is read first: it may be the reason.
            Err(PostError::Ended) => 0,
        };
        let session = source.session_id();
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
