// SPDX-License-Identifier: GPL-2.0

//! A session, and the state that its contexts share.

use crate::{
    link::Control,
    log::Log,
    settings::Settings,
    transmit::{Path, Transmit},
};
use core::fmt::Arguments;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, CondVar, Mutex,
    },
};
use proto::{
    command::{Completion, Outcome, TaskId},
    connection::{runs_for, Clock, Connection, Run, Slot, State, MAX_CONTROL_DATA},
    failure::Failure,
    login::Upgrade,
    serial::CmdSn,
    time::Instant,
    window::Window,
};
use sys::{
    iscsi::Class,
    lock::{SpinLockBh, SpinLockBhGuard},
    net::Stream,
    new_spinlock_bh,
    scsi::{self, Commands, Ticket},
    work::{Queue, Work},
};

// What Documentation/usage.rst states as the cost of a slot.
const _: () = assert!(size_of::<Slot>() + 2 * size_of::<Run>() + Commands::SLOT_SIZE <= 384);

#[inline]
pub(crate) fn now() -> Instant {
    Instant(sys::time::now_ms())
}

#[inline]
pub(crate) fn ticket(id: TaskId) -> Ticket {
    Ticket {
        tag: id.slot,
        generation: id.generation,
    }
}

#[inline]
pub(crate) fn task_id(ticket: Ticket) -> TaskId {
    TaskId {
        slot: ticket.tag,
        generation: ticket.generation,
    }
}

/// The work queues that all sessions share.
pub(crate) struct Queues {
    worker: Arc<Queue>,
    softirq: Arc<Queue>,
}

impl Queues {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            worker: Queue::for_reclaim(c"iscsi_rs")?,
            softirq: Queue::in_softirq(c"iscsi_rs_bh")?,
        })
    }
}

/// What the connection's lock guards.
pub(crate) struct Core {
    pub(crate) life: proto::session::Session,
    pub(crate) state: State,
    window: Window,
    slots: KVVec<Slot>,
    runs: KVVec<Run>,
    pub(crate) upgrade: Upgrade,
    /// The data segment of the current Login or Text Request.
    pub(crate) request_text: KVec<u8>,
    pub(crate) stream: Option<Arc<Stream<Session>>>,
    pub(crate) transmit: Transmit,
}

impl Core {
    fn new(slots: u16, first: CmdSn) -> Result<Self> {
        Ok(Self {
            life: Default::default(),
            state: State::default(),
            window: Window::closed_at(first),
            slots: KVVec::from_elem(Slot::default(), slots.into(), GFP_KERNEL)?,
            runs: KVVec::from_elem(Run::default(), runs_for(slots), GFP_KERNEL)?,
            upgrade: Upgrade::default(),
            request_text: KVec::zeroed(MAX_CONTROL_DATA, GFP_KERNEL)?,
            stream: None,
            transmit: Transmit::default(),
        })
    }

    #[inline]
    pub(crate) fn connection(&mut self) -> Connection<'_> {
        Connection::new(
            &mut self.state,
            &mut self.window,
            &mut self.slots,
            &mut self.runs,
        )
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock {
            now: now(),
            acked: self.stream.as_ref().map_or(0, |stream| stream.acked()),
        }
    }
}

pub(crate) type Locked<'a> = SpinLockBhGuard<'a, Core>;

/// A session's work items.
pub(crate) struct Works {
    /// Sends from softirq context.
    pub(crate) softirq_send: Arc<Work<Session>>,
    /// Sends what the other paths could not.
    pub(crate) send: Arc<Work<Session>>,
    /// Reads what softirq context left.
    pub(crate) receive: Arc<Work<Session>>,
    /// Runs the timers, and tears a failed connection down.
    pub(crate) supervise: Arc<Work<Session>>,
}

/// The lock order is `management`, `control`, `settings`, the socket's lock, `core`.
#[pin_data]
pub(crate) struct Session {
    /// Taken in task and softirq context, for decisions only: never across a copy, a call into the
    /// socket or a completion.
    #[pin]
    pub(crate) core: SpinLockBh<Core>,
    /// Signalled, with `core`, by each run of the supervisor.
    #[pin]
    pub(crate) supervised: CondVar,
    /// Serialises binding, starting and tearing down. Task context.
    #[pin]
    pub(crate) control: Mutex<Control>,
    /// What iscsid has set, and what sysfs shows. Task context.
    #[pin]
    pub(crate) settings: Mutex<Settings>,
    /// Held by the error handler for the length of a task management function.
    #[pin]
    pub(crate) management: Mutex<()>,
    pub(crate) commands: Arc<Commands>,
    pub(crate) class: Arc<Class>,
    pub(crate) works: Works,
    log: Log,
    has_abandoned_flush: AtomicFlag,
}

impl Session {
    pub(crate) fn new(
        queues: &Queues,
        slots: u16,
        first: CmdSn,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Self>> {
        let works = Works {
            softirq_send: Work::new(&queues.softirq, |this: &Self| {
                this.transmit(this.core.lock(), Path::Softirq)
            })?,
            send: Work::new(&queues.worker, |this: &Self| {
                this.transmit(this.core.lock(), Path::Worker)
            })?,
            receive: Work::new(&queues.worker, Self::receive_in_worker)?,
            supervise: Work::new(&queues.worker, Self::supervise)?,
        };
        let session = try_pin_init!(Self {
            core <- new_spinlock_bh!(Core::new(slots, first)?),
            supervised <- new_condvar!(),
            control <- new_mutex!(Control::default()),
            settings <- new_mutex!(Settings::default()),
            management <- new_mutex!(()),
            commands,
            class,
            works,
            log: Log::new(),
            has_abandoned_flush: AtomicFlag::new(false),
        });
        Arc::pin_init(session, GFP_KERNEL)
    }

    /// Releases the lock, and carries out what the protocol has decided under it. Any context.
    #[inline]
    pub(crate) fn settle<'a>(&'a self, mut core: Locked<'a>) {
        if core.transmit.is_ready() && core.connection().wants_transmit() {
            self.works.softirq_send.schedule_in(0);
        }
        self.settle_without_sending(core);
    }

    pub(crate) fn settle_without_sending<'a>(&'a self, mut core: Locked<'a>) {
        if core.connection().poll_attention() {
            self.works.supervise.hasten();
        }
        while core.connection().has_completion() {
            let completion = core.connection().poll_completion();
            let (has_more, is_closing) =
                (core.connection().has_completion(), core.life.is_closing());
            drop(core);
            if let Some(completion) = completion {
                self.complete(completion, is_closing);
            }
            if !has_more {
                return;
            }
            core = self.core.lock();
        }
    }

    #[inline]
    fn complete(&self, completion: Completion, is_closing: bool) {
        let outcome = match completion.outcome {
            Outcome::Status { status, residual } => scsi::Outcome::Status { status, residual },
            Outcome::TargetFailure => scsi::Outcome::Error,
            Outcome::DataLost => scsi::Outcome::Parity,
            Outcome::Disrupted => scsi::Outcome::Disrupted,
            Outcome::Unsent => scsi::Outcome::Requeue,
            Outcome::Aborted => scsi::Outcome::Aborted,
            Outcome::Reset => scsi::Outcome::Reset,
        };
        if is_closing && completion.is_flush && completion.outcome == Outcome::Disrupted {
            self.warn_of_abandoned_flush();
        }
        self.commands.complete(ticket(completion.id), outcome);
    }

    /// Gives the connection up. Any context.
    #[cold]
    pub(crate) fn fail(&self, failure: Failure) {
        let mut core = self.core.lock();
        core.connection().handle_failure(failure);
        self.settle_without_sending(core);
    }

    /// Once, because the disk driver tries each flush many times.
    pub(crate) fn warn_of_abandoned_flush(&self) {
        if !self.has_abandoned_flush.xchg(true, Relaxed) {
            self.warn(format_args!(
                "abandoned a cache flush: the target may not have stored all writes"
            ));
        }
    }

    pub(crate) fn warn(&self, message: Arguments<'_>) {
        self.log.warn(self.class.id(), message);
    }

    pub(crate) fn note_state(&self, state: &str) {
        self.log.state(self.class.id(), state);
    }
}
