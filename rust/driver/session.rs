// SPDX-License-Identifier: GPL-2.0

//! A session, and the state that its contexts share.

use crate::{
    link::Control,
    log::Log,
    registry::Registry,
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
    keeper::{Keeper, Owner},
    latency::Histogram,
    login::{Upgrade, Witness},
    pdu::Bhs,
    serial::CmdSn,
    time::Instant,
    window::Window,
};
use sys::{
    iscsi::Class,
    lock::{SpinLockBh, SpinLockBhGuard},
    net::{Namespace, Stream},
    new_spinlock_bh,
    scsi::{self, Commands, Ticket},
    work::Work,
};

// What Documentation/usage.rst states as the cost of a slot.
const _: () = assert!(
    size_of::<Slot>() + size_of::<u32>() + 2 * size_of::<Run>() + Commands::SLOT_SIZE <= 384
);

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

/// What differs between a session of iscsid's and one of our own.
pub(crate) struct Blueprint {
    pub(crate) namespace: Namespace,
    pub(crate) first_cmd_sn: CmdSn,
    pub(crate) keeper: KBox<Keeper>,
    pub(crate) settings: Settings,
}

/// What the connection's lock guards.
pub(crate) struct Core {
    pub(crate) life: proto::session::Session,
    pub(crate) state: State,
    window: Window,
    slots: KVVec<Slot>,
    runs: KVVec<Run>,
    /// When each slot's command was taken, in microseconds.
    pub(crate) taken_at: KVVec<u32>,
    pub(crate) latency: KBox<Histogram>,
    pub(crate) keeper: KBox<Keeper>,
    pub(crate) is_scanning: bool,
    /// When the reaper is to destroy the session.
    pub(crate) destroy_at: Option<Instant>,
    /// These two follow a login of iscsid's.
    pub(crate) upgrade: Upgrade,
    pub(crate) witness: Witness,
    /// The data segment of the current Login or Text Request, and then of `login_response`.
    pub(crate) request_text: KVec<u8>,
    /// The answer to a Login Request of our own, until the supervisor takes it.
    pub(crate) login_response: Option<Bhs>,
    pub(crate) stream: Option<Arc<Stream<Session>>>,
    pub(crate) transmit: Transmit,
}

impl Core {
    fn new(slots: u16, first: CmdSn, keeper: KBox<Keeper>) -> Result<Self> {
        Ok(Self {
            life: Default::default(),
            state: State::default(),
            window: Window::closed_at(first),
            slots: KVVec::from_elem(Slot::default(), slots.into(), GFP_KERNEL)?,
            runs: KVVec::from_elem(Run::default(), runs_for(slots), GFP_KERNEL)?,
            taken_at: KVVec::from_elem(0, slots.into(), GFP_KERNEL)?,
            latency: KBox::new(Histogram::default(), GFP_KERNEL)?,
            keeper,
            is_scanning: false,
            destroy_at: None,
            upgrade: Upgrade::default(),
            witness: Witness::default(),
            login_response: None,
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

    #[inline]
    fn note_latency(&mut self, id: TaskId) {
        if let Some(&taken_at) = self.taken_at.get(usize::from(id.slot)) {
            self.latency
                .record(sys::time::now_us().wrapping_sub(taken_at));
        }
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
    /// Runs the timers, tears a failed connection down, and logs in.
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
    /// What has been set, and what sysfs shows. Task context.
    #[pin]
    pub(crate) settings: Mutex<Settings>,
    /// Held by the error handler for the length of a task management function.
    #[pin]
    pub(crate) management: Mutex<()>,
    pub(crate) commands: Arc<Commands>,
    pub(crate) class: Arc<Class>,
    pub(crate) works: Works,
    pub(crate) registry: Arc<Registry>,
    pub(crate) owner: Owner,
    /// Where the netlink family shows the session.
    pub(crate) namespace: Namespace,
    log: Log,
    has_abandoned_flush: AtomicFlag,
}

impl Session {
    /// The session does nothing until it is launched, and must be shut down.
    pub(crate) fn new(
        registry: &Arc<Registry>,
        blueprint: Blueprint,
        slots: u16,
        commands: Arc<Commands>,
        class: Arc<Class>,
    ) -> Result<Arc<Self>> {
        let works = Works {
            softirq_send: Work::new(&registry.softirq, |this: &Self| {
                this.transmit(this.core.lock(), Path::Softirq)
            })?,
            send: Work::new(&registry.worker, |this: &Self| {
                this.transmit(this.core.lock(), Path::Worker)
            })?,
            receive: Work::new(&registry.worker, Self::receive_in_worker)?,
            supervise: Work::new(&registry.worker, Self::supervise)?,
        };
        let Blueprint {
            namespace,
            first_cmd_sn,
            keeper,
            settings,
        } = blueprint;
        let (owner, registry) = (keeper.owner(), registry.clone());
        let session = try_pin_init!(Self {
            core <- new_spinlock_bh!(Core::new(slots, first_cmd_sn, keeper)?),
            supervised <- new_condvar!(),
            control <- new_mutex!(Control::default()),
            settings <- new_mutex!(settings),
            management <- new_mutex!(()),
            commands,
            class,
            works,
            registry,
            owner,
            namespace,
            log: Log::new(),
            has_abandoned_flush: AtomicFlag::new(false),
        });
        let session = Arc::pin_init(session, GFP_KERNEL)?;
        session.power_up()?;
        Ok(session)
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
            if let Some(Completion {
                id,
                outcome: Outcome::Status { .. },
                ..
            }) = completion
            {
                core.note_latency(id);
            }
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
