// SPDX-License-Identifier: GPL-2.0

//! This module follows the RDMA connection manager's events for one outgoing connection, from the
//! resolution of its address to the destruction of its identifier and its queues.

use crate::{bindings, completions::QueueContext, queues::Queues, RdmaError, Shape};
use core::{
    net::SocketAddr,
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc, ArcBorrow, Mutex, SetOnce},
    workqueue::{self, impl_has_work, new_work, Work},
};
use sys::{
    compat::{smp_mb, EADDRNOTAVAIL, ECONNREFUSED},
    lock::SpinLockBh,
    net::{Origin, RawAddress},
    new_spinlock_bh,
    reclaim::without_io,
    work::WorkQueue,
};

const RESOLVE_MS: usize = 2000;

/// How often a packet is retried, which is the most that InfiniBand allows. For a receiver that is
/// not ready, this value means no limit.
const RETRIES: u8 = 7;

/// Is told when [`RdmaConnection::poll`](crate::RdmaConnection::poll) has something to return.
pub trait Waker: Send + Sync {
    /// Asks for a poll. It is called in any context, so it must not sleep.
    fn wake(&self);
}

struct CmId(NonNull<bindings::rdma_cm_id>);

// SAFETY: An identifier can be used and destroyed on any thread.
unsafe impl Send for CmId {}

/// The state of a connection, which its owner shares with the callbacks of the device and of the
/// connection manager.
///
/// # Invariants
///
/// It lives in an `Arc`. While it has an identifier or queues, whose callbacks point to it, either
/// an `RdmaConnection` or the pending `closer` holds a reference.
#[pin_data]
pub(crate) struct CmConnection {
    pub(crate) shape: Shape,
    /// Guards the identifier, and is held for all of its creation and of the closing. Taken in task
    /// context, before `queues`, and never by the handler of the identifier.
    #[pin]
    identifier: Mutex<Option<CmId>>,
    /// Guards the queue pair, its rings and its keys. Taken in task and softirq context.
    #[pin]
    pub(crate) queues: SpinLockBh<Option<KBox<Queues>>>,
    /// The local and the remote end. They are set when the connection is established.
    pub(crate) addresses: SetOnce<(SocketAddr, SocketAddr)>,
    pub(crate) fault: SetOnce<RdmaError>,
    pub(crate) waker: SetOnce<KBox<dyn Waker>>,
    pub(crate) completed: Atomic<u64>,
    closing: Arc<WorkQueue>,
    #[pin]
    closer: Work<CmConnection>,
}

impl_has_work! {
    impl HasWork<Self> for CmConnection { self.closer }
}

impl workqueue::WorkItem for CmConnection {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.close();
    }
}

impl QueueContext for CmConnection {
    fn wake(&self) {
        if let Some(waker) = self.waker.as_ref() {
            waker.wake();
        }
    }

    fn fail(&self, fault: RdmaError) {
        self.fault.populate(fault);
        // This pairs with the barrier in scheduling the first poll, which follows the setting of the
        // waker. So either that poll sees the fault, or this sees the waker.
        smp_mb();
        match self.waker.as_ref() {
            Some(waker) => waker.wake(),
            // Without a waker, the owner might never learn that it has to close the connection.
            None => self.close_later(),
        }
    }
}

impl CmConnection {
    /// `closing` is the queue on which a connection that nobody waits for is closed.
    pub(crate) fn new(shape: Shape, closing: &Arc<WorkQueue>) -> Result<Arc<Self>> {
        let inner = pin_init!(CmConnection {
            shape,
            identifier <- new_mutex!(None),
            queues <- new_spinlock_bh!(None),
            addresses: SetOnce::new(),
            fault: SetOnce::new(),
            waker: SetOnce::new(),
            completed: Atomic::new(0),
            closing: closing.clone(),
            closer <- new_work!("CmConnection::closer"),
        });
        Arc::pin_init(inner, GFP_KERNEL)
    }

    /// Makes the identifier, and begins to resolve the address of `peer`. May sleep.
    ///
    /// # Safety
    ///
    /// It may be called once, by the holder of a reference who closes the connection before it
    /// drops that.
    pub(crate) unsafe fn resolve(
        self: &Arc<Self>,
        origin: &Origin,
        peer: SocketAddr,
    ) -> Result<(), RdmaError> {
        let context = Arc::as_ptr(self).cast_mut().cast();
        let mut identifier = self.identifier.lock();
        // SAFETY: The namespace is live, and the handler expects this context.
        let id = from_err_ptr(unsafe {
            bindings::rs_rdma_create_id(
                origin.namespace.as_ptr().cast(),
                Some(Self::handler),
                context,
            )
        })?;
        *identifier = NonNull::new(id).map(CmId);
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
            Err(error) if error == ENODEV => Err(RdmaError::NoDevice),
            result => Ok(result?),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.addresses.as_ref().is_some() && self.fault.as_ref().is_none()
    }

    pub(crate) fn close_later(&self) {
        // SAFETY: By the invariant it lives in an `Arc`, of which the caller has a reference or
        // relies on that of the invariant.
        let this = Arc::from(unsafe { ArcBorrow::from_raw(self) });
        // If it is pending already, that holds another reference.
        let _ = self.closing.enqueue(this);
    }

    /// Destroys the identifier and the queues. Some devices allocate memory for that, which must
    /// start no I/O, because the disks are blocked.
    pub(crate) fn close(&self) {
        without_io(|| self.destroy());
    }

    fn destroy(&self) {
        let mut identifier = self.identifier.lock();
        if let Some(CmId(id)) = identifier.take() {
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
    /// For the connection manager only, with an identifier whose context is a `CmConnection`.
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
                    .map_err(RdmaError::from)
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
                    .map_err(RdmaError::from)
            }
            bindings::RDMA_CM_EVENT_ADDR_ERROR if no_device.contains(&status) => {
                Err(RdmaError::NoDevice)
            }
            bindings::RDMA_CM_EVENT_REJECTED => Err(RdmaError::Rejected(status)),
            bindings::RDMA_CM_EVENT_CONNECT_ERROR if status < 0 => {
                Err(Error::from_errno(status).into())
            }
            bindings::RDMA_CM_EVENT_ADDR_ERROR
            | bindings::RDMA_CM_EVENT_ROUTE_ERROR
            | bindings::RDMA_CM_EVENT_CONNECT_ERROR
            | bindings::RDMA_CM_EVENT_UNREACHABLE => Err(RdmaError::Unreachable),
            bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => Err(RdmaError::DeviceRemoved),
            bindings::RDMA_CM_EVENT_DISCONNECTED
            | bindings::RDMA_CM_EVENT_ADDR_CHANGE
            | bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT => Err(RdmaError::Closed),
            _ => Ok(()),
        };
        if let Err(fault) = result {
            this.fail(fault);
        }
        if kind == bindings::RDMA_CM_EVENT_DEVICE_REMOVAL {
            // The removal waits for the identifier, and the waker may not be polling.
            this.close_later();
        }
        0
    }

    /// # Safety
    ///
    /// For the handler of `id` only, once, when its route is known.
    unsafe fn connect(&self, id: *mut bindings::rdma_cm_id) -> Result<(), RdmaError> {
        // SAFETY: By the caller's guarantee. `close` destroys the identifier and then the queues.
        let queues = unsafe { Queues::new(id, self, &self.shape) }?;
        let mut wanted = bindings::rdma_conn_param {
            private_data: self.shape.private_data.as_ptr().cast(),
            private_data_len: self.shape.private_data.len() as u8,
            responder_resources: queues.device.responder_resources(),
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
            Err(error) if error == ECONNREFUSED => Err(RdmaError::Rejected(error.to_errno())),
            result => Ok(result?),
        }
    }
}
