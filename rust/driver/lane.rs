// SPDX-License-Identifier: GPL-2.0

//! A lane is a connection's place in its session: its tasks, its lock and its work items. It
//! outlasts the sockets that it gets, and is made when it is first needed.

use crate::{
    history::History,
    rdma::{receive::Inbox, Channel},
    registry::Registry,
    session::{now, Session},
    transmit::Transmit,
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
};
use proto::{
    cid::Cid,
    connection::{runs_for, Clock, Connection, Run, Slot, State, MAX_CONTROL_DATA},
    failure::Failure,
    latency::Histogram,
    pdu::Bhs,
    placement::Load,
};
use sys::{
    heap::boxed,
    lock::{SpinLockBh, SpinLockBhGuard},
    net::Stream,
    new_spinlock_bh,
    scsi::Commands,
    work::WorkItem,
};

// What Documentation/usage.rst states as the cost of a slot.
const _: () = assert!(size_of::<Slot>() + 2 * size_of::<Run>() + Commands::SLOT_SIZE + 4 <= 384);

/// The answers to this many short commands come in bursts, so it pays to let them gather.
const MANY_COMMANDS: u64 = 4;
const SHORT_COMMAND: u64 = 36 << 10;

/// What carries a connection.
pub(crate) enum Pipe {
    Tcp(Arc<Stream>),
    Rdma(Arc<dyn Channel>),
}

/// What a lane's lock guards.
pub(crate) struct Core {
    pub(crate) state: KBox<State>,
    slots: KVVec<Slot>,
    runs: KVVec<Run>,
    pub(crate) latency: KBox<Histogram>,
    /// When the first command since the last [`Session::transmit`] was taken, in microseconds.
    pub(crate) batch_began: Option<u32>,
    /// The data segment of the current Login or Text Request, and then of `login_response`.
    pub(crate) request_text: KVec<u8>,
    /// The answer to a Login Request of our own, until the supervisor takes it.
    pub(crate) login_response: Option<Bhs>,
    pub(crate) pipe: Option<Pipe>,
    /// Over RDMA, unless it is in use.
    pub(crate) inbox: Option<Inbox>,
    /// Somebody has found it in use, so its user must look again.
    pub(crate) is_inbox_wanted: bool,
    /// The local and the remote end of `pipe`.
    pub(crate) addresses: Option<(SocketAddr, SocketAddr)>,
    /// What has befallen this connection alone.
    pub(crate) history: History,
    pub(crate) transmit: Transmit,
}

impl Core {
    fn new(cid: Cid, slots: u16) -> Result<Self> {
        Ok(Self {
            state: boxed(|| State::new(cid))?,
            slots: KVVec::from_elem(Slot::default(), slots.into(), GFP_KERNEL)?,
            runs: KVVec::from_elem(Run::default(), runs_for(slots), GFP_KERNEL)?,
            latency: boxed(Histogram::default)?,
            batch_began: None,
            request_text: KVec::zeroed(MAX_CONTROL_DATA, GFP_KERNEL)?,
            login_response: None,
            pipe: None,
            inbox: None,
            is_inbox_wanted: false,
            addresses: None,
            history: History::default(),
            transmit: Transmit::default(),
        })
    }

    #[inline]
    pub(crate) fn connection<'a>(&'a mut self, session: &'a Session) -> Connection<'a> {
        let window = session.dispatch.window();
        Connection::new(&mut self.state, window, &mut self.slots, &mut self.runs)
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock {
            now: now(),
            acked: match &self.pipe {
                Some(Pipe::Tcp(stream)) => stream.acked(),
                Some(Pipe::Rdma(channel)) => channel.completed(),
                None => 0,
            },
        }
    }

    pub(crate) fn stream(&self) -> Option<Arc<Stream>> {
        match &self.pipe {
            Some(Pipe::Tcp(stream)) => Some(stream.clone()),
            _ => None,
        }
    }
}

pub(crate) type Locked<'a> = SpinLockBhGuard<'a, Core>;

#[pin_data]
pub(crate) struct Lane {
    /// Taken in task and softirq context, for decisions only: never across a copy of data, a call
    /// into the socket or a completion, and never with another lane's.
    #[pin]
    pub(crate) core: SpinLockBh<Core>,
    pub(crate) cid: Cid,
    /// A [`Load`], which is written with `core` held.
    load: Atomic<u32>,
    /// Also written with `core` held.
    expects_many_packets: AtomicFlag,
    /// Sends from softirq context, and completes the commands that a task has found finished.
    pub(crate) softirq_send: Arc<WorkItem>,
    /// Sends what the other paths could not.
    pub(crate) send: Arc<WorkItem>,
    /// Takes the events of an RDMA connection.
    pub(crate) softirq_receive: Arc<WorkItem>,
    /// The same, for a busy device that reports them from a task.
    pub(crate) batch_receive: Arc<WorkItem>,
    /// Reads what softirq context left.
    pub(crate) receive: Arc<WorkItem>,
}

/// What a socket and a work item are given, because a lane cannot hold its own session.
pub(crate) struct SessionLane {
    pub(crate) session: Arc<Session>,
    pub(crate) lane: Arc<Lane>,
}

impl SessionLane {
    pub(crate) fn transmit(&self, path: crate::transmit::Path) {
        self.session
            .transmit(&self.lane, self.lane.core.lock(), path)
    }
}

impl Lane {
    pub(crate) fn new(registry: &Registry, cid: Cid, slots: u16) -> Result<Arc<Self>> {
        let lane = try_pin_init!(Self {
            core <- new_spinlock_bh!(Core::new(cid, slots)?),
            cid,
            load: Atomic::new(0),
            expects_many_packets: AtomicFlag::new(false),
            softirq_send: WorkItem::new(&registry.softirq)?,
            send: WorkItem::new(&registry.worker)?,
            softirq_receive: WorkItem::new(&registry.softirq)?,
            batch_receive: WorkItem::new(&registry.batches)?,
            receive: WorkItem::new(&registry.worker)?,
        });
        Arc::pin_init(lane, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn load(&self) -> Load {
        Load(self.load.load(Relaxed))
    }

    #[inline]
    pub(crate) fn expects_many_packets(&self) -> bool {
        self.expects_many_packets.load(Relaxed)
    }

    #[inline]
    pub(crate) fn publish_load(&self, core: &Core) {
        let load = Load::new(core.state.load(), core.transmit.is_stalled);
        self.load.store(load.0, Relaxed);
    }

    #[inline]
    fn publish_expectation(&self, core: &Core) {
        let commands = u64::from(core.state.outstanding());
        let are_short = core.state.load() <= commands.saturating_mul(SHORT_COMMAND);
        self.expects_many_packets
            .store(commands >= MANY_COMMANDS && are_short, Relaxed);
    }
}

impl Session {
    /// Releases the lock, and carries out what the protocol has decided under it. Any context.
    #[inline]
    pub(crate) fn settle<'a>(&self, lane: &'a Lane, mut core: Locked<'a>) {
        if let Some(woken) = self.dispatch.poll_woken() {
            for other in woken.filter_map(|cid| self.lane(cid)) {
                other.softirq_send.schedule_in(0);
            }
        }
        if core.transmit.is_ready() && core.connection(self).wants_transmit() {
            lane.softirq_send.schedule_in(0);
        }
        self.settle_without_sending(lane, core);
    }

    #[inline]
    pub(crate) fn settle_without_sending<'a>(&self, lane: &'a Lane, mut core: Locked<'a>) {
        self.publish(lane, &mut core);
        self.complete_soon(lane, core);
    }

    /// Tells the other contexts what has changed under the lock.
    pub(crate) fn publish(&self, lane: &Lane, core: &mut Core) {
        lane.publish_load(core);
        lane.publish_expectation(core);
        if core.connection(self).poll_attention() {
            self.supervisor.hasten();
        }
    }

    /// Gives a connection up. Any context.
    #[cold]
    pub(crate) fn fail(&self, lane: &Lane, failure: Failure) {
        let mut core = lane.core.lock();
        core.connection(self).handle_failure(failure);
        self.settle_without_sending(lane, core);
    }
}
