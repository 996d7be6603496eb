// SPDX-License-Identifier: GPL-2.0

//! An outgoing reliable connection, from the connection manager's first event to its end.

use crate::{
    bindings,
    buffer::Buffer,
    device::Device,
    keys::Keys,
    queues::{Completion, Queues, Step},
    Fault, Posting, Shape,
};
use core::{
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc, ArcBorrow, Mutex, SetOnce,
    },
    workqueue::{impl_has_work, new_work, Work, WorkItem},
};
use sys::{
    lock::SpinLockBh,
    net::{Origin, RawAddress},
    new_spinlock_bh,
    reclaim::without_io,
    scsi::Commands,
    work::WorkQueue,
};

const RESOLVE_MS: usize = 2000;

/// The most that InfiniBand allows. For a receiver that is not ready, it means no limit.
const RETRIES: u8 = 7;

/// Hears that [`Connection::poll`] has something. It is called in any context.
pub trait Listener: Send + Sync {
    /// There is something.
    fn stir(&self);
}

struct Identifier(NonNull<bindings::rdma_cm_id>);

// SAFETY: An identifier can be used and destroyed on any thread.
unsafe impl Send for Identifier {}

/// # Invariants
///
/// It lives in an `Arc`. While it has an identifier or queues, whose callbacks point to it, either
/// a [`Connection`] or the pending `closer` holds a reference.
#[pin_data]
pub(crate) struct Inner {
    shape: Shape,
    /// Held while the connection is closed. The identifier's handler never takes it.
    #[pin]
    identifier: Mutex<Option<Identifier>>,
    /// Taken in task and softirq context.
    #[pin]
    pub(crate) queues: SpinLockBh<Option<KBox<Queues>>>,
    /// Set when the connection has come about: the local and the remote end.
    addresses: SetOnce<(SocketAddr, SocketAddr)>,
    fault: SetOnce<Fault>,
    listener: SetOnce<KBox<dyn Listener>>,
    completed: Atomic<u64>,
    closing: Arc<WorkQueue>,
    #[pin]
    closer: Work<Inner>,
}

impl_has_work! {
    impl HasWork<Self> for Inner { self.closer }
}

impl WorkItem for Inner {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.close();
    }
}

impl Inner {
    pub(crate) fn is_up(&self) -> bool {
        self.addresses.as_ref().is_some() && self.fault.as_ref().is_none()
    }

    pub(crate) fn stir(&self) {
        if let Some(listener) = self.listener.as_ref() {
            listener.stir();
        }
    }

    /// The first fault stands. Any context.
    pub(crate) fn fail(&self, fault: Fault) {
        self.fault.populate(fault);
        match self.listener.as_ref() {
            Some(listener) => listener.stir(),
            // Nobody may come to close it.
            None => self.close_later(),
        }
    }

    fn close_later(&self) {
        // SAFETY: By the invariant it lives in an `Arc`, of which the caller has a reference or
        // relies on that of the invariant.
        let this = Arc::from(unsafe { ArcBorrow::from_raw(self) });
        // If it is pending already, that holds another reference.
        let _ = self.closing.enqueue(this);
    }

    /// Some devices allocate memory for this, while the disks are blocked.
    fn close(&self) {
        without_io(|| self.destroy());
    }

    fn destroy(&self) {
        let mut identifier = self.identifier.lock();
        if let Some(Identifier(id)) = identifier.take() {
            // SAFETY: The identifier is ours. Destroying it waits for its handler.
            unsafe {
                if self.addresses.as_ref().is_some() {
                    bindings::rdma_disconnect(id.as_ptr());
                }
                bindings::rdma_destroy_id(id.as_ptr());
            }
        }
        let queues = self.queues.lock().take();
        if queues.as_ref().is_some_and(|queues| queues.keys.is_some()) {
            // Otherwise a mapping that `poll` is dropping could have the last reference to the
            // device, where it cannot sleep.
            // SAFETY: The call has no requirements.
            unsafe { bindings::synchronize_rcu_expedited() };
        }
        drop(queues);
    }

    /// # Safety
    ///
    /// For the connection manager only, with an identifier whose context is an `Inner`.
    unsafe extern "C" fn handler(
        id: *mut bindings::rdma_cm_id,
        event: *mut bindings::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the invariant the context is live, and so is the event during the call.
        let (this, kind, status) = unsafe {
            (
                &*bindings::rs_rdma_context(id).cast::<Self>(),
                (*event).event,
                (*event).status,
            )
        };
        let no_device = [ENODEV, EADDRNOTAVAIL].map(Error::to_errno);
        let result = match kind {
            _ if this.fault.as_ref().is_some() => Ok(()),
            bindings::RDMA_CM_EVENT_ADDR_RESOLVED => {
                // SAFETY: The identifier is live.
                to_result(unsafe { bindings::rdma_resolve_route(id, RESOLVE_MS) })
                    .map_err(Fault::from)
            }
            // SAFETY: This is its handler, and the event comes once.
            bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => without_io(|| unsafe { this.connect(id) }),
            bindings::RDMA_CM_EVENT_ESTABLISHED => {
                let address = |local| {
                    // SAFETY: The identifier is live, and each address is a `sockaddr_storage`.
                    unsafe { RawAddress::read(bindings::rs_rdma_address(id, local)) }.parse()
                };
                let ends = address(true).and_then(|local| Ok((local, address(false)?)));
                ends.map(|ends| _ = this.addresses.populate(ends))
                    .map_err(Fault::from)
            }
            bindings::RDMA_CM_EVENT_ADDR_ERROR if no_device.contains(&status) => {
                Err(Fault::NoDevice)
            }
            bindings::RDMA_CM_EVENT_REJECTED => Err(Fault::Rejected(status)),
            bindings::RDMA_CM_EVENT_CONNECT_ERROR if status < 0 => {
                Err(Error::from_errno(status).into())
            }
            bindings::RDMA_CM_EVENT_ADDR_ERROR
            | bindings::RDMA_CM_EVENT_ROUTE_ERROR
            | bindings::RDMA_CM_EVENT_CONNECT_ERROR
            | bindings::RDMA_CM_EVENT_UNREACHABLE => Err(Fault::Unreachable),
            bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => Err(Fault::DeviceRemoved),
            bindings::RDMA_CM_EVENT_DISCONNECTED
            | bindings::RDMA_CM_EVENT_ADDR_CHANGE
            | bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT => Err(Fault::Closed),
            _ => Ok(()),
        };
        if let Err(fault) = result {
            this.fail(fault);
        }
        if kind == bindings::RDMA_CM_EVENT_DEVICE_REMOVAL {
            // The removal waits for the identifier, and the listener may not be polling.
            this.close_later();
        }
        0
    }

    /// # Safety
    ///
    /// For the handler of `id` only, once, when its route is known.
    unsafe fn connect(&self, id: *mut bindings::rdma_cm_id) -> Result<(), Fault> {
        // SAFETY: By the caller's guarantee. `close` destroys the identifier and then the queues.
        let queues = unsafe { Queues::new(id, self, &self.shape) }?;
        let mut wanted = bindings::rdma_conn_param {
            private_data: self.shape.private_data.as_ptr().cast(),
            private_data_len: self.shape.private_data.len() as u8,
            responder_resources: u8::try_from(queues.device.limits().max_qp_rd_atom)
                .unwrap_or(u8::MAX),
            // We read nothing, but iWARP can open a connection with an empty read.
            initiator_depth: 1,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            ..Default::default()
        };
        *self.queues.lock() = Some(queues);
        // SAFETY: This is the handler, and the identifier has its queue pair.
        match to_result(unsafe { bindings::rdma_connect_locked(id, &mut wanted) }) {
            // Soft iWARP makes its TCP connection during the call.
            Err(error) if error == ECONNREFUSED => Err(Fault::Rejected(error.to_errno())),
            result => Ok(result?),
        }
    }
}

/// Makes connections. Dropping it waits until those that are being closed are gone.
pub struct Manager(Arc<WorkQueue>);

impl Manager {
    /// `name` is that of its work queue. May sleep.
    pub fn new(name: &CStr) -> Result<Self> {
        WorkQueue::for_waiting(name).map(Self)
    }

    /// Begins to connect. The origin's interface is not used. May sleep, but not for the peer.
    pub fn connect(
        &self,
        origin: &Origin,
        peer: SocketAddr,
        shape: Shape,
    ) -> Result<Connection, Fault> {
        let inner = pin_init!(Inner {
            shape,
            identifier <- new_mutex!(None),
            queues <- new_spinlock_bh!(None),
            addresses: SetOnce::new(),
            fault: SetOnce::new(),
            listener: SetOnce::new(),
            completed: Atomic::new(0),
            closing: self.0.clone(),
            closer <- new_work!("Inner::closer"),
        });
        let connection = Connection(Arc::pin_init(inner, GFP_KERNEL)?);
        let context = Arc::as_ptr(&connection.0).cast_mut().cast();
        let mut identifier = connection.0.identifier.lock();
        // SAFETY: The namespace is live, and the handler expects this context.
        let id = from_err_ptr(unsafe {
            bindings::rs_rdma_create_id(
                origin.namespace.as_raw().cast(),
                Some(Inner::handler),
                context,
            )
        })?;
        *identifier = NonNull::new(id).map(Identifier);
        let mut source = origin
            .source
            .map(|source| RawAddress::from(SocketAddr::new(source, 0)));
        let (source, mut peer) = (
            source
                .as_mut()
                .map_or(ptr::null_mut(), RawAddress::as_mut_ptr),
            RawAddress::with_scope(peer),
        );
        // SAFETY: The lock keeps the identifier, and the addresses are valid during the call.
        let result = to_result(unsafe {
            bindings::rdma_resolve_addr(id, source, peer.as_mut_ptr(), RESOLVE_MS)
        });
        drop(identifier);
        match result {
            Ok(()) => Ok(connection),
            Err(error) if error == ENODEV => Err(Fault::NoDevice),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.0.drain();
    }
}

/// A connection. Dropping it closes it, and may sleep.
pub struct Connection(Arc<Inner>);

impl Connection {
    /// The local and the remote end, once the connection has come about.
    pub fn addresses(&self) -> Result<Option<(SocketAddr, SocketAddr)>, Fault> {
        self.0.fault.copy().map_or(Ok(self.0.addresses.copy()), Err)
    }

    /// Sets who hears of completions and faults. From then on it is the caller who must close the
    /// connection soon after a fault.
    pub fn listen(&self, listener: KBox<dyn Listener>) -> Result {
        self.0
            .listener
            .populate(listener)
            .then_some(())
            .ok_or(EBUSY)
    }

    fn with_queues<R>(
        &self,
        action: impl FnOnce(&mut Queues) -> Result<R, Fault>,
    ) -> Result<R, Fault> {
        self.addresses()?.ok_or(ENOTCONN)?;
        action(self.0.queues.lock().as_deref_mut().ok_or(Fault::Closed)?)
    }

    fn device(&self) -> Result<Arc<Device>, Fault> {
        self.with_queues(|queues| Ok(queues.device.clone()))
    }

    /// Posts more receive buffers. They are posted again as they are used. May sleep.
    pub fn add_receives(&self, count: u32, length: u32) -> Result<(), Fault> {
        let device = self.device()?;
        (0..count).try_for_each(|_| {
            let mut buffer = Some(Buffer::new(
                &device,
                length as usize,
                bindings::DMA_FROM_DEVICE,
            )?);
            self.with_queues(|queues| queues.add_receive(&mut buffer))
        })
    }

    /// Gives each of the first `count` tags of `commands` a memory region. Once only. May sleep.
    pub fn add_keys(&self, commands: Arc<Commands>, count: u16) -> Result<(), Fault> {
        let mut keys = Some(Keys::new(
            &self.device()?,
            commands,
            count,
            self.0.shape.pages(),
        )?);
        self.with_queues(|queues| match queues.keys {
            Some(_) => Err(EBUSY.into()),
            None => {
                queues.keys = keys.take();
                Ok(())
            }
        })
    }

    /// Begins to queue work, unless the connection is not up. Task or softirq context.
    pub fn posting(&self) -> Option<Posting<'_>> {
        Posting::new(&self.0)
    }

    /// The mark of the last work that has completed.
    pub fn completed(&self) -> u64 {
        self.0.completed.load(Acquire)
    }

    /// The next completion, or after the last the fault. After `None`, the listener hears of the
    /// next. Task or softirq context. It can complete commands, so no lock should be held.
    pub fn poll(&self, message: &mut [u8]) -> Result<Option<Completion>, Fault> {
        loop {
            let earlier = self.0.fault.copy();
            // It outlasts the step's mapping, which `close` waits for in this way.
            let _reader = kernel::sync::rcu::read_lock();
            let mut queues = self.0.queues.lock();
            let step = queues.as_deref_mut().map_or(Ok(Step::Idle), |queues| {
                let step = queues.step(message);
                self.0.completed.store(queues.ring.mark, Release);
                step
            });
            drop(queues);
            match step {
                Ok(Step::Idle) => return earlier.map_or(Ok(None), Err),
                Ok(Step::Done(completion, mapping)) => {
                    drop(mapping);
                    if completion.is_some() {
                        return Ok(completion);
                    }
                }
                Err(fault) => {
                    self.0.fail(fault);
                    return Err(self.0.fault.copy().unwrap_or(fault));
                }
            }
        }
    }

    /// Ends the connection. Afterwards the device has let go of every command. Sleeps, but not for
    /// the peer.
    pub fn close(&self) {
        self.0.fault.populate(Fault::Closed);
        match self.0.addresses.as_ref() {
            Some(_) => self.0.close(),
            // It has no commands, and destroying an identifier that is connecting can take minutes.
            None => self.0.close_later(),
        }
        self.0.stir();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
