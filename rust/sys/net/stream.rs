// SPDX-License-Identifier: GPL-2.0

//! This module attaches a handler to a connected socket, and sends batches on that socket.

use super::{
    hooks::{acked_since, AnyHooks, Hooks},
    socket::{try_with_lock, with_lock},
    Batch, Packets, SocketHandler, TcpSocket,
};
use crate::{bindings, reclaim::without_reclaim};
use kernel::{
    prelude::*,
    sync::{Arc, UniqueArc},
};

/// How far a send got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// The batch is empty.
    All,
    /// The socket is full. [`SocketHandler::writable`] will be called.
    UntilFull,
    /// Memory is short. Nothing may tell when it is worth trying again.
    UntilNoMemory,
    /// Nothing was sent, because a task has the socket locked.
    Contended,
}

/// TCP holds a send's last packet back until the one before has left, in case more comes. After
/// this many bytes, that is not worth the wait and the softirq.
const LONG_BATCH: usize = 32 << 10;

/// A socket to send on. What it receives goes to the handler that [`Attached::new`] was given.
pub struct Stream {
    socket: TcpSocket,
    hooks: Arc<dyn AnyHooks>,
    /// What `bytes_acked` will be once everything from before the attachment is acknowledged.
    origin: u64,
    packets: Arc<Packets>,
}

impl Stream {
    /// How many of the bytes sent since the socket was attached the peer has acknowledged.
    #[inline]
    pub fn acked(&self) -> u64 {
        // SAFETY: The socket is live, and is TCP's.
        unsafe { acked_since(self.socket.sk(), self.origin) }
    }

    /// The socket.
    pub fn socket(&self) -> &TcpSocket {
        &self.socket
    }

    /// The packets of the watched batches that have been sent. They can outlast the connection.
    pub fn packets(&self) -> &Arc<Packets> {
        &self.packets
    }

    /// Calls [`SocketHandler::readable`], unless the stream has been detached. May sleep.
    pub fn poll(&self) {
        // SAFETY: The socket is that of the hooks, and is locked.
        with_lock(&self.socket, || unsafe {
            self.hooks.poll(self.socket.sk())
        });
    }

    /// Like [`Self::poll`], but never sleeps. Returns false, and does nothing, if a task has the socket
    /// locked.
    pub fn poll_atomic(&self) -> bool {
        // SAFETY: The socket is that of the hooks, and is locked.
        try_with_lock(&self.socket, || unsafe {
            self.hooks.poll(self.socket.sk())
        })
        .is_some()
    }

    /// Has the network device hand over the packets that it has for this socket's receive queue, without
    /// waiting for its interrupt. They reach the handler as usual. Task context, with no lock held.
    pub fn busy_poll(&self) {
        // SAFETY: The socket is live.
        unsafe { bindings::rs_sk_busy_poll(self.socket.sk()) }
    }

    /// Sends as much of `batch` as the socket takes without waiting for room. May sleep.
    ///
    /// `more` holds back a last partial segment, and promises another send.
    pub fn send(&self, batch: &mut Batch, more: bool) -> Result<Sent> {
        // SAFETY: The socket is locked.
        with_lock(&self.socket, || unsafe { self.send_locked(batch, more) })
    }

    /// Like [`Self::send`], but never sleeps.
    pub fn send_atomic(&self, batch: &mut Batch, more: bool) -> Result<Sent> {
        // SAFETY: The socket is locked.
        try_with_lock(&self.socket, || unsafe { self.send_locked(batch, more) })
            .unwrap_or(Ok(Sent::Contended))
    }

    /// # Safety
    ///
    /// The socket must be locked.
    unsafe fn send_locked(&self, batch: &mut Batch, more: bool) -> Result<Sent> {
        let sk = self.socket.sk();
        let mut message = bindings::msghdr::default();
        let mut flags = bindings::MSG_DONTWAIT | bindings::MSG_NOSIGNAL;
        if batch.is_watched() {
            flags |= bindings::MSG_ZEROCOPY;
            // SAFETY: The call only sets fields of the message. Its data will be the batch's ranges,
            // which are not empty and are fit for splicing.
            unsafe { bindings::rs_zerocopy_attach(&mut message, self.packets.as_ptr()) };
        } else {
            flags |= bindings::MSG_SPLICE_PAGES;
        }
        let length = batch.unsent(&mut message.msg_iter);
        message.msg_flags = flags
            | match (more, length) {
                (true, _) => bindings::MSG_MORE,
                (false, LONG_BATCH..) => bindings::MSG_EOR,
                (false, _) => 0,
            };
        // SAFETY: The socket is locked, and the message describes pages that are fit for splicing.
        // Its `ubuf_info`, if it has one, is this socket's. With `MSG_DONTWAIT` and an atomic
        // `sk_allocation`, the call does not sleep.
        let result = unsafe { bindings::tcp_sendmsg_locked(sk, &mut message, length) };
        match u32::try_from(result) {
            Ok(count) => batch.advance(count),
            Err(_) if result == EAGAIN.to_errno() => {}
            Err(_) => return Err(Error::from_errno(result)),
        }
        Ok(if batch.is_empty() {
            Sent::All
        // SAFETY: The socket is live.
        } else if unsafe { bindings::rs_sk_stream_memory_free(sk) } {
            Sent::UntilNoMemory
        } else {
            Sent::UntilFull
        })
    }
}

/// Keeps a [`Stream`] attached to its socket.
///
/// Dropping it resets the connection, which discards what TCP has queued, and waits until the
/// handler is not running and never will again. That may sleep.
pub struct Attached {
    stream: Arc<Stream>,
}

impl Attached {
    /// Takes a connected socket over, unless something else has. May sleep.
    ///
    /// Data that is already queued raises no call: use [`Stream::poll`].
    pub fn new<H: SocketHandler>(
        socket: TcpSocket,
        handler: Arc<H>,
        reading: H::Reading,
    ) -> Result<Self> {
        let packets = Arc::new(Packets::new(&socket)?, GFP_KERNEL)?;
        let hooks = Arc::new(Hooks::new(handler, reading), GFP_KERNEL)?;
        let room = UniqueArc::<Stream>::new_uninit(GFP_KERNEL)?;
        // SAFETY: The socket is TCP's and is locked, and the hooks are new. Nothing fails after
        // this, and the result keeps the hooks alive until it has removed them.
        let origin = with_lock(&socket, || unsafe { hooks.install(socket.sk()) })?;
        let stream = room
            .write(Stream {
                socket,
                hooks,
                origin,
                packets,
            })
            .into();
        Ok(Self { stream })
    }

    /// The stream, which stays safe to use after it is detached.
    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let (stream, sk) = (&self.stream, self.stream.socket.sk());
        // SAFETY: The socket is locked, and `new` has installed the hooks on it.
        with_lock(&stream.socket, || unsafe { stream.hooks.remove(sk) });
        // SAFETY: The socket is TCP's, and is not locked.
        without_reclaim(|| unsafe { bindings::tcp_abort(sk, bindings::ECONNABORTED as c_int) });
    }
}
