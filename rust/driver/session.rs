// SPDX-License-Identifier: GPL-2.0

//! A session, and the state that its contexts share.

use crate::{
    dispatch::Dispatch, lane::Lane, link::Control, log::Log, rdma::Mover, registry::Registry,
    settings::Settings,
};
use core::{fmt::Arguments, net::SocketAddr};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, CondVar, Mutex, SetOnce,
    },
};
use proto::{
    bundle::{Bundle, Connections},
    cid::{Cid, MAX_CONNECTIONS},
    command::{Lun, TaskId},
    connection::Connection,
    gate::{Gate, Unit},
    keeper::{Keeper, Owner},
    login::{Upgrade, Witness},
    serial::CmdSn,
    stats::Times,
    time::{Instant, Millis},
};
use sys::{
    heap::boxed,
    iscsi::{Class, ConnectionError},
    lock::SpinLockBh,
    net::Namespace,
    new_spinlock_bh,
    scsi::{Commands, Ticket},
    work::WorkItem,
};

/// How many lines of each kind a session may log in five seconds. A notice stands for a lasting fact,
/// such as one LUN's, and must not be lost in a storm of warnings.
const WARNINGS: u32 = 10;
const NOTICES: u32 = 1024;

#[inline]
pub(crate) fn now() -> Instant {
    Instant(sys::time::now_ms())
}

/// The SCSI wrapper's name for a command.
#[inline]
pub fn ticket(id: TaskId) -> Ticket {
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
    pub(crate) first_cmd_sn: CmdSn,
    pub(crate) keeper: KBox<Keeper>,
    pub(crate) bundle: KBox<Bundle>,
    pub(crate) settings: KBox<Settings>,
    pub(crate) mover: Option<Arc<dyn Mover>>,
}

/// The session's slow path.
pub(crate) struct Hub {
    pub(crate) life: proto::session::Session,
    pub(crate) keeper: KBox<Keeper>,
    pub(crate) bundle: KBox<Bundle>,
    pub(crate) gate: KBox<Gate>,
    /// The disks, in the order of their LUNs.
    pub(crate) units: KVVec<Unit>,
    /// The lowest and the highest LUN whose volume has returned since the watcher's last visit.
    pub(crate) returned: Option<(Lun, Lun)>,
    /// The recovery timeout as it was at the last loss, because softirqs cannot ask the class.
    pub(crate) patience: Option<Millis>,
    /// What iscsid is to hear once the keeper has run its errands.
    pub(crate) unreported: Option<ConnectionError>,
    pub(crate) is_scanning: bool,
    /// The lanes' times, up to their last reading.
    pub(crate) times: Times,
    /// When the reaper is to destroy the session.
    pub(crate) destroy_at: Option<Instant>,
    /// These two follow a login of iscsid's. The first is made for its first request.
    pub(crate) upgrade: Option<Upgrade>,
    pub(crate) witness: Witness,
}

/// The lock order is `management`, `control`, `settings`, a socket's lock, `hub`, a lane's `core`.
#[pin_data]
pub(crate) struct Session {
    /// Taken in task and softirq context, for decisions only, and not for a command that goes well.
    #[pin]
    pub(crate) hub: SpinLockBh<Hub>,
    /// Signalled, with `hub`, by each run of the supervisor.
    #[pin]
    pub(crate) supervised: CondVar,
    /// Serialises binding, starting and tearing down. Task context.
    #[pin]
    pub(crate) control: Mutex<Control>,
    /// What has been set, and what sysfs shows. Task context.
    #[pin]
    pub(crate) settings: Mutex<KBox<Settings>>,
    /// Held by the error handler for the length of a task management function.
    #[pin]
    pub(crate) management: Mutex<()>,
    /// Set with `control` held.
    lanes: [SetOnce<Arc<Lane>>; MAX_CONNECTIONS],
    pub(crate) dispatch: KBox<Dispatch>,
    pub(crate) commands: Arc<Commands>,
    /// How many commands have left their lanes that the gate has yet to hear of.
    pub(crate) unheard: Atomic<u32>,
    /// When each tag's command was taken, in microseconds.
    pub(crate) taken_at: KVVec<Atomic<u32>>,
    pub(crate) class: Arc<Class>,
    /// Runs the timers, tears failed connections down, and logs in.
    pub(crate) supervisor: Arc<WorkItem>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) owner: Owner,
    /// Where the netlink family shows the session.
    pub(crate) namespace: Namespace,
    log: Log,
    notices: Log,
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
        let Blueprint {
            first_cmd_sn,
            keeper,
            bundle,
            settings,
            mover,
        } = blueprint;
        let dispatch = boxed(Dispatch::default)?;
        dispatch.window().close_at(first_cmd_sn);
        let mut taken_at = KVVec::with_capacity(slots.into(), GFP_KERNEL)?;
        (0..slots).try_for_each(|_| taken_at.push_within_capacity(Atomic::new(0)))?;
        let (owner, namespace) = (keeper.owner(), settings.origin.namespace.clone());
        let hub = Hub {
            life: Default::default(),
            keeper,
            bundle,
            gate: boxed(Gate::default)?,
            units: KVVec::new(),
            returned: None,
            patience: None,
            unreported: None,
            is_scanning: false,
            times: Times::default(),
            destroy_at: None,
            upgrade: None,
            witness: Witness::default(),
        };
        let session = try_pin_init!(Self {
            hub <- new_spinlock_bh!(hub),
            supervised <- new_condvar!(),
            control <- new_mutex!(Control::default()),
            settings <- new_mutex!(settings),
            management <- new_mutex!(()),
            lanes: Default::default(),
            dispatch,
            commands,
            unheard: Atomic::new(0),
            taken_at,
            class,
            supervisor: WorkItem::new(&registry.worker)?,
            registry: registry.clone(),
            owner,
            namespace,
            log: Log::new(WARNINGS),
            notices: Log::new(NOTICES),
            has_abandoned_flush: AtomicFlag::new(false),
        });
        let session = Arc::pin_init(session, GFP_KERNEL)?;
        session.dispatch.publish(&session.hub.lock().bundle);
        session.power_up(mover)?;
        Ok(session)
    }

    #[inline]
    pub(crate) fn lane(&self, cid: Cid) -> Option<&Lane> {
        Some(self.lanes.get(cid.index())?.as_ref()?)
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = &Lane> {
        Cid::all().filter_map(|cid| self.lane(cid))
    }

    /// Its work items must be enabled by now, because it can be reached at once.
    pub(crate) fn add_lane(&self, lane: Arc<Lane>) {
        if let Some(place) = self.lanes.get(lane.cid.index()) {
            place.populate(lane);
        }
    }

    /// Runs an input to the bundle. What that leaves to send or complete waits for the supervisor,
    /// unless the caller sees to it.
    pub(crate) fn with_hub<R>(&self, action: impl FnOnce(&mut Hub, &mut &Self) -> R) -> R {
        let mut hub = self.hub.lock();
        let result = action(&mut hub, &mut &*self);
        self.dispatch.publish(&hub.bundle);
        result
    }

    /// The local and the remote end of the connection that stands for the session.
    pub(crate) fn addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        self.lanes().find_map(|lane| lane.core.lock().addresses)
    }

    /// A cache flush has failed for want of a connection.
    #[cold]
    pub(crate) fn note_lost_flush(&self) {
        if self.hub.lock().life.is_closing() {
            self.warn_of_abandoned_flush();
        }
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

    pub(crate) fn notice(&self, message: Arguments<'_>) {
        self.notices.warn(self.class.id(), message);
    }

    pub(crate) fn note_state(&self, state: &str) {
        self.log.state(self.class.id(), state);
    }
}

impl Connections for &Session {
    fn with<R>(&mut self, cid: Cid, action: impl FnOnce(&mut Connection<'_>) -> R) -> Option<R> {
        let mut core = self.lane(cid)?.core.lock();
        Some(action(&mut core.connection(self)))
    }
}
