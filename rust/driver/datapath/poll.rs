// SPDX-License-Identifier: GPL-2.0

//! Lets a task that waits for polled I/O do the work of the interrupts.
//!
//! Nothing depends on such a task. A connection still receives in softirq context whenever the network
//! device interrupts first, so its pings are answered and its commands end while nobody polls.

use super::{completion::complete_now, rdma};
use crate::{state::SessionState, transport::datamover::Datamover};

/// Looks once for answers to the commands of a polled hardware queue. The task holds no lock of ours.
pub(crate) fn poll(session: &SessionState, queue: u32) {
    let choice = session.dispatch.choice();
    if let Some(own) = choice
        .polled_for(queue)
        .and_then(|cid| session.datamover(cid))
    {
        return reap(session, own);
    }
    // The task may have a low priority, so it must not come to hold the commands of others.
    let shared = choice.usable().from_turn(queue).next();
    let stream = shared.and_then(|cid| session.datamover(cid)?.lock().stream());
    stream.inspect(|stream| stream.busy_poll());
}

fn reap(session: &SessionState, datamover: &Datamover) {
    let mut guarded = datamover.lock();
    let Some(stream) = guarded.stream() else {
        drop(guarded);
        return rdma::receive(session, datamover);
    };
    guarded.pollers = guarded.pollers.wrapping_add(1);
    drop(guarded);
    stream.busy_poll();
    let mut guarded = datamover.lock();
    guarded.pollers = guarded.pollers.wrapping_sub(1);
    complete_now(session, datamover, guarded);
}
