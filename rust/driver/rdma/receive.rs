// SPDX-License-Identifier: GPL-2.0

//! Receiving over RDMA: a work item takes the channel's events.

use super::{Channel, Event, Listener};
use crate::{
    lane::{Lane, Locked, SessionLane},
    transmit::Path,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::{Delivery, Sink},
    failure::Failure,
    iser::{self, Invalidated, HEADERS_LEN, SEND_SEGMENT},
    usize_from,
};

/// What one run may do before other softirqs get their turn.
const EVENTS_PER_PASS: u32 = 64;

/// The right to take a channel's events.
pub(crate) struct Inbox {
    channel: Arc<dyn Channel>,
    message: KVec<u8>,
}

impl Inbox {
    pub(crate) fn new(channel: Arc<dyn Channel>) -> Result<Self> {
        let length = usize_from(HEADERS_LEN.saturating_add(SEND_SEGMENT));
        Ok(Self {
            channel,
            message: KVec::zeroed(length, GFP_KERNEL)?,
        })
    }
}

impl Listener for Lane {
    /// A soft device reports from a task. A softirq would then run for each message, and wake its
    /// thread as well, while a worker finds all that a busy device has had to do.
    fn wake(&self) {
        match self.expects_many_packets() && sys::work::is_in_task() {
            true => self.batch_receive.schedule_in(0),
            false => self.softirq_receive.schedule_in(0),
        }
    }
}

impl SessionLane {
    pub(crate) fn receive_from_channel(&self) {
        let (session, lane) = (&*self.session, &*self.lane);
        let mut core = lane.core.lock();
        let Some(mut inbox) = core.inbox.take() else {
            core.is_inbox_wanted = true;
            return;
        };
        let mut budget = 0..EVENTS_PER_PASS;
        let mut is_clock_stale = true;
        while core.connection(session).digests().is_some() {
            if budget.next().is_none() {
                lane.wake();
                break;
            }
            drop(core);
            match inbox.channel.poll(&mut inbox.message) {
                Some(Event::Message(length, invalidated)) => {
                    let message = inbox.message.get_mut(..length).unwrap_or_default();
                    core = self.take_message(message, invalidated, is_clock_stale);
                    is_clock_stale = false;
                    continue;
                }
                Some(Event::Sent) => lane.resume_transmit(),
                Some(Event::Closed) => session.fail(lane, Failure::Closed),
                Some(Event::Failed(fault)) => session.fail(lane, Failure::Rdma(fault)),
                None => {
                    core = lane.core.lock();
                    break;
                }
            }
            (core, is_clock_stale) = (lane.core.lock(), true);
        }
        let clock = core.clock();
        core.connection(session).handle_sent(clock);
        core.inbox = Some(inbox);
        if core::mem::take(&mut core.is_inbox_wanted) {
            lane.wake();
        }
        if core.connection(session).wants_transmit() {
            return session.transmit(lane, core, Path::Softirq);
        }
        session.publish(lane, &mut core);
        session.complete_now(lane, core);
    }

    /// Returns with the lane's lock held.
    fn take_message(
        &self,
        message: &mut [u8],
        invalidated: Option<Invalidated>,
        is_clock_stale: bool,
    ) -> Locked<'_> {
        let (session, lane) = (&*self.session, &*self.lane);
        let (bhs, data) = match iser::parse(message) {
            Ok((bhs, range)) => (bhs, message.get_mut(range).unwrap_or_default()),
            Err(failure) => {
                session.fail(lane, failure);
                return lane.core.lock();
            }
        };
        sys::trace::pdu(session.class.id(), false, &bhs.0);
        let mut core = lane.core.lock();
        if is_clock_stale {
            let clock = core.clock();
            core.connection(session).handle_traffic(clock);
        }
        let sink = core.connection(session).handle_message(&bhs, invalidated);
        if let (
            Sink::Control {
                sense_for: Some(id),
            },
            false,
        ) = (sink, data.is_empty())
        {
            drop(core);
            session.store_sense(id, &bhs, data);
            core = lane.core.lock();
        }
        let delivery = core.connection(session).handle_pdu(&bhs, data, true);
        core.connection(session).handle_end_of_message();
        if matches!(delivery, Delivery::Consumed) {
            return core;
        }
        drop(core);
        session.deliver(lane, delivery, &bhs, data);
        lane.core.lock()
    }
}
