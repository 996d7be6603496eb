// SPDX-License-Identifier: GPL-2.0

//! Receives over RDMA. A work item takes the events of the channel.

use super::{
    completion::{complete_now, fail},
    delivery::{deliver, store_sense},
    transmit::{transmit, wake_for_window, Path},
};
use crate::{
    state::SessionState,
    transport::{
        channel::{ChannelEvent, Listener},
        datamover::{Datamover, Locked},
    },
};
use proto::{
    connection::{Delivery, Sink},
    failure::Failure,
    iser::Invalidated,
    pdu::iser,
};

/// What one run may do before other softirqs get their turn.
const EVENTS_PER_PASS: u32 = 64;

/// Takes the channel's events, as far as one run may.
pub(super) fn receive(session: &SessionState, datamover: &Datamover) {
    let mut guarded = datamover.lock();
    let Some(mut inbox) = guarded.inbox.take() else {
        guarded.is_inbox_wanted = true;
        return;
    };
    let mut budget = 0..EVENTS_PER_PASS;
    let mut is_clock_stale = true;
    while guarded.connection(session.window()).digests().is_some() {
        if budget.next().is_none() {
            datamover.wake();
            break;
        }
        drop(guarded);
        match inbox.channel.poll(&mut inbox.message) {
            Some(ChannelEvent::Message(length, invalidated)) => {
                let message = inbox.message.get_mut(..length).unwrap_or_default();
                guarded = take_message(session, datamover, message, invalidated, is_clock_stale);
                is_clock_stale = false;
                continue;
            }
            Some(ChannelEvent::Sent) => datamover.resume_sending(),
            Some(ChannelEvent::Closed) => fail(session, datamover, Failure::Closed),
            Some(ChannelEvent::Failed(fault)) => fail(session, datamover, Failure::Rdma(fault)),
            None => {
                guarded = datamover.lock();
                break;
            }
        }
        (guarded, is_clock_stale) = (datamover.lock(), true);
    }
    let clock = guarded.clock();
    guarded.connection(session.window()).handle_sent(clock);
    guarded.inbox = Some(inbox);
    if core::mem::take(&mut guarded.is_inbox_wanted) {
        datamover.wake();
    }
    wake_for_window(session);
    if guarded.connection(session.window()).wants_transmit() {
        return transmit(session, datamover, guarded, Path::Softirq);
    }
    session.publish(datamover, &mut guarded);
    complete_now(session, datamover, guarded);
}

/// Returns with the datamover's lock held.
fn take_message<'a>(
    session: &SessionState,
    datamover: &'a Datamover,
    message: &mut [u8],
    invalidated: Option<Invalidated>,
    is_clock_stale: bool,
) -> Locked<'a> {
    let (bhs, data) = match iser::parse(message) {
        Ok((bhs, range)) => (bhs, message.get_mut(range).unwrap_or_default()),
        Err(failure) => {
            fail(session, datamover, failure);
            return datamover.lock();
        }
    };
    sys::trace::pdu(session.class.id(), false, &bhs.0);
    let mut guarded = datamover.lock();
    if is_clock_stale {
        let clock = guarded.clock();
        guarded.connection(session.window()).handle_traffic(clock);
    }
    let sink = guarded
        .connection(session.window())
        .handle_message(&bhs, invalidated);
    if let (
        Sink::Control {
            sense_for: Some(id),
        },
        false,
    ) = (sink, data.is_empty())
    {
        drop(guarded);
        store_sense(session, id, &bhs, data);
        guarded = datamover.lock();
    }
    let delivery = guarded
        .connection(session.window())
        .handle_pdu(&bhs, data, true);
    guarded.connection(session.window()).handle_end_of_message();
    if matches!(delivery, Delivery::Consumed) {
        return guarded;
    }
    drop(guarded);
    deliver(session, datamover.cid, delivery, bhs, data);
    datamover.lock()
}
