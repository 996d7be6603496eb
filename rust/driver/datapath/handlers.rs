// SPDX-License-Identifier: GPL-2.0

//! Points a connection's socket callbacks and work items at the functions that send and receive.

use super::{
    rdma,
    tcp::{self, Receiver},
    transmit::{transmit, Path},
};
use crate::{
    parameters,
    state::SessionState,
    transport::{
        datamover::Datamover,
        link::{Link, Unattached},
    },
};
use kernel::{prelude::*, sync::Arc};
use proto::{cid::Cid, stats::Step};
use sys::{
    net::{Attached, Reader, SocketHandler},
    work::{Enabled, WorkItem},
};

/// What a socket and a work item are given, because a datamover cannot hold its own session.
struct Handler {
    session: Arc<SessionState>,
    datamover: Arc<Datamover>,
}

impl Handler {
    fn transmit(&self, path: Path) {
        transmit(&self.session, &self.datamover, self.datamover.lock(), path)
    }

    fn receive_from_channel(&self) {
        rdma::receive(&self.session, &self.datamover)
    }

    fn receive_in_softirq(&self) {
        let stream = self.datamover.lock().stream();
        match stream {
            Some(stream) if stream.poll_atomic() => {}
            Some(_) => self.datamover.receive.schedule_in(0),
            None => self.receive_from_channel(),
        }
    }

    fn receive_in_worker(&self) {
        let stream = self.datamover.lock().stream();
        match stream {
            Some(stream) => stream.poll(),
            None => self.datamover.softirq_receive.schedule_in(0),
        }
    }
}

impl SocketHandler for Handler {
    type Reading = Receiver;

    fn readable(&self, receiver: &mut Receiver, reader: &mut Reader<'_>, is_polled: bool) {
        if !is_polled && parameters::RECEIVE_IN_WORKER.get() {
            return self.datamover.receive.schedule_in(0);
        }
        // A burst of short answers is read once the network device has delivered all of it. TCP then
        // acknowledges it as a whole, and its commands are completed together. Long answers are read at
        // once, so that the target gets its window back early.
        if !is_polled && self.datamover.expects_many_packets() && !sys::work::is_in_task() {
            return self.datamover.softirq_receive.schedule_in(0);
        }
        tcp::receive(&self.session, &self.datamover, receiver, reader)
    }

    fn writable(&self) {
        self.datamover.resume_sending();
    }

    fn state_changed(&self) {
        self.datamover.receive.schedule_in(0);
    }
}

/// A connection whose work items can run. They hold its session, until this is dropped.
pub(crate) struct LiveLink {
    pub(crate) link: Link,
    _works: [Enabled; 6],
    handler: Arc<Handler>,
}

fn trace_step(session: u32, step: Step, itt: u32, number: u32) {
    sys::trace::recovery(session, step.name(), itt, number);
}

impl LiveLink {
    /// Gives the session its datamover for `cid`. The caller holds the session's mutex.
    pub(crate) fn new(session: &Arc<SessionState>, cid: Cid) -> Result<KBox<Self>> {
        let datamover = Datamover::new(&session.services, cid, session.commands.count())?;
        let handler = Arc::new(
            Handler {
                session: session.clone(),
                datamover: datamover.clone(),
            },
            GFP_KERNEL,
        )?;
        let enable = |work: &Arc<WorkItem>, run: fn(&Handler)| {
            let handler = handler.clone();
            work.enable(move || run(&handler))
        };
        let works = [
            enable(&datamover.softirq_send, |this| this.transmit(Path::Softirq))?,
            enable(&datamover.send, |this| this.transmit(Path::Worker))?,
            enable(&datamover.stream_send, |this| this.transmit(Path::Worker))?,
            enable(&datamover.softirq_receive, Handler::receive_in_softirq)?,
            enable(&datamover.batch_receive, Handler::receive_from_channel)?,
            enable(&datamover.receive, Handler::receive_in_worker)?,
        ];
        let this = KBox::new(
            Self {
                link: Link::new(datamover.clone()),
                _works: works,
                handler,
            },
            GFP_KERNEL,
        )?;
        // It can be reached from now on, so this comes last.
        session.datamovers[cid].populate(datamover);
        Ok(this)
    }

    /// Takes a connection. It is not read before the machine has begun a login on it.
    pub(crate) fn attach(&mut self, new: Unattached) -> Result {
        let Handler { session, datamover } = &*self.handler;
        datamover
            .lock()
            .state
            .stats()
            .trace_with(trace_step, session.class.id());
        self.link.attach(new, |socket| {
            Attached::new(socket, self.handler.clone(), Receiver::new()?)
        })
    }
}
