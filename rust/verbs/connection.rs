// SPDX-License-Identifier: GPL-2.0

//! This module makes reliable connections, gives them buffers and keys, polls them and closes them.

use crate::{
    bindings,
    buffer::DmaBuffer,
    cm::{CmConnection, Waker},
    completions::QueueContext,
    device::IbDevice,
    keys::{Keys, MapError},
    queues::{PollStep, Queues, WorkCompletion},
    Posting, RdmaError, Shape,
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};
use sys::{
    compat::ENOTCONN,
    net::Origin,
    scsi::{Commands, Ticket},
    work::WorkQueue,
};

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
    ) -> Result<RdmaConnection, RdmaError> {
        // If the start fails, dropping the connection closes it.
        let connection = RdmaConnection(CmConnection::new(shape, &self.0)?);
        // SAFETY: It is new, and `connection` closes it before it drops its reference.
        unsafe { connection.0.resolve(origin, peer) }?;
        Ok(connection)
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.0.drain();
    }
}

/// A connection. Dropping it closes it, and may sleep.
pub struct RdmaConnection(Arc<CmConnection>);

impl RdmaConnection {
    /// The local and the remote end, once the connection has come about.
    pub fn addresses(&self) -> Result<Option<(SocketAddr, SocketAddr)>, RdmaError> {
        self.0.fault.copy().map_or(Ok(self.0.addresses.copy()), Err)
    }

    /// Sets who is told of completions and errors. From then on it is the caller who must close the
    /// connection soon after an error.
    pub fn set_waker(&self, waker: KBox<dyn Waker>) -> Result {
        self.0.waker.populate(waker).then_some(()).ok_or(EBUSY)
    }

    fn with_queues<R>(
        &self,
        action: impl FnOnce(&mut Queues) -> Result<R, RdmaError>,
    ) -> Result<R, RdmaError> {
        self.addresses()?.ok_or(ENOTCONN)?;
        action(
            self.0
                .queues
                .lock()
                .as_deref_mut()
                .ok_or(RdmaError::Closed)?,
        )
    }

    fn device(&self) -> Result<Arc<IbDevice>, RdmaError> {
        self.with_queues(|queues| Ok(queues.device.clone()))
    }

    /// The longest buffer that its device can take, in bytes.
    pub fn max_transfer(&self) -> Result<u32, RdmaError> {
        self.with_queues(|queues| Ok(queues.device.fit.max_transfer))
    }

    /// Posts more receive buffers. They are posted again as they are used. May sleep.
    pub fn add_receives(&self, count: u32, length: u32) -> Result<(), RdmaError> {
        let device = self.device()?;
        (0..count).try_for_each(|_| {
            let mut buffer = Some(DmaBuffer::new(
                &device,
                length as usize,
                bindings::DMA_FROM_DEVICE,
            )?);
            self.with_queues(|queues| queues.add_receive(&mut buffer))
        })
    }

    /// Gives each of the first `count` tags of `commands` a memory region. Once only. May sleep.
    pub fn add_keys(&self, commands: Arc<Commands>, count: u16) -> Result<(), RdmaError> {
        let mut keys = Some(Keys::new(&self.device()?, commands, count)?);
        self.with_queues(|queues| match queues.keys {
            Some(_) => Err(EBUSY.into()),
            None => {
                queues.keys = keys.take();
                Ok(())
            }
        })
    }

    /// Maps a command's buffer ahead of the first entry that uses it. The command cannot end until
    /// such an entry has been queued and is through, or the connection is closed. Task or softirq
    /// context.
    #[inline]
    pub fn map(&self, ticket: Ticket) -> Result<(), MapError> {
        let mut queues = self.0.queues.lock();
        let keys = queues
            .as_deref_mut()
            .and_then(|queues| queues.keys.as_mut());
        keys.ok_or(MapError::Ended)?.mapped(ticket).map(|_| ())
    }

    /// Gives up the mapping of a tag's command, unless a key or an entry uses it. The driver must not
    /// have completed the command, or that would take effect here, under a lock. Task or softirq context.
    pub fn unmap(&self, tag: u16) {
        let mut queues = self.0.queues.lock();
        let Some(Queues { keys, ring, .. }) = queues.as_deref_mut() else {
            return;
        };
        if let Some(slot) = keys.as_mut().and_then(|keys| keys.slot(tag)) {
            // SAFETY: The device has reported the entries that have been retired, and no key is named.
            drop(unsafe { slot.release(ring.retired(), None) });
        }
    }

    /// Begins to queue work, unless the connection is not up. Task or softirq context.
    pub fn posting(&self) -> Option<Posting<'_>> {
        Posting::new(&self.0)
    }

    /// The mark of the last work that has completed.
    pub fn completed(&self) -> u64 {
        self.0.completed.load(Acquire)
    }

    /// Returns the next completion, or the error once none is left. After `None`, the waker is
    /// called for the next. Task or softirq context. It can complete commands, so no lock should be
    /// held.
    #[inline]
    pub fn poll(&self, message: &mut [u8]) -> Result<Option<WorkCompletion>, RdmaError> {
        loop {
            let earlier = self.0.fault.copy();
            // A step can return a mapping, which is dropped below, outside the lock. This read-side
            // section covers that, and closing the connection waits for it.
            let _reader = kernel::sync::rcu::read_lock();
            let mut queues = self.0.queues.lock();
            let step = queues.as_deref_mut().map_or(Ok(PollStep::Idle), |queues| {
                let step = queues.step(message);
                self.0.completed.store(queues.ring.mark, Release);
                step
            });
            drop(queues);
            match step {
                Ok(PollStep::Idle) => return earlier.map_or(Ok(None), Err),
                Ok(PollStep::Done(completion, mapping)) => {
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
        self.0.fault.populate(RdmaError::Closed);
        match self.0.addresses.as_ref() {
            Some(_) => self.0.close(),
            // It has no commands, and destroying an identifier that is connecting can take minutes.
            None => self.0.close_later(),
        }
        self.0.wake();
    }
}

impl Drop for RdmaConnection {
    fn drop(&mut self) {
        self.close();
    }
}
