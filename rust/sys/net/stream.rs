// SPDX-License-Identifier: GPL-2.0

//! A socket whose callbacks go to a handler.

use super::{Batch, Packets, Reader, TcpSocket};
use crate::{bindings, reclaim::without_reclaim};
use core::{cell::UnsafeCell, marker::PhantomData, ptr};
use kernel::{prelude::*, sync::Arc};

/// Receives a socket's events. Every method runs with the socket locked, often in softirq context,
/// and possibly in the middle of a send on the same thread. None may sleep or send.
pub trait Handler: Send + Sync + Sized + 'static {
    /// What the handler keeps for reading one socket. The socket's lock guards it.
    type Reading: Send;

    /// There may be data. `is_polled` says that [`Stream::poll`] is calling, and not the stack.
    /// Data that is left queued raises no new call.
    fn readable(&self, reading: &mut Self::Reading, reader: &mut Reader<'_>, is_polled: bool);

    /// There may be room to send.
    fn writable(&self);

    /// The TCP state has changed.
    fn state_changed(&self);
}

/// How far a send got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// The batch is empty.
    All,
    /// The socket is full. [`Handler::writable`] will be called.
    UntilFull,
    /// Memory is short. Nothing may tell when it is worth trying again.
    UntilNoMemory,
    /// Nothing was sent, because a task has the socket locked.
    Contended,
}

/// TCP holds a send's last packet back until the one before has left, in case more comes. After
/// this many bytes, that is not worth the wait and the softirq.
const LONG_BATCH: usize = 32 << 10;

const NOT_INHERITED: usize = bindings::SK_USER_DATA_NOCOPY as usize;

type Callback = Option<unsafe extern "C" fn(*mut bindings::sock)>;

/// What the socket's lock guards.
struct Locked<R> {
    reading: R,
    /// Whether `reading` may be lent out: the stream is attached, and it is not lent out already.
    is_available: bool,
}

/// A socket with its handler.
///
/// # Invariants
///
/// `locked` is accessed only with the socket locked. While an [`Attached`] exists, the socket's
/// user data points to this value, and its callbacks are ours.
pub struct Stream<H: Handler> {
    socket: TcpSocket,
    handler: Arc<H>,
    locked: UnsafeCell<Locked<H::Reading>>,
    /// The socket's own `sk_data_ready`, `sk_write_space` and `sk_state_change`.
    original: [Callback; 3],
    /// What `bytes_acked` will be once everything from before the attachment is acknowledged.
    origin: u64,
    packets: Arc<Packets>,
}

// SAFETY: `locked` is only accessed under the socket's lock, and its contents are `Send`.
unsafe impl<H: Handler> Sync for Stream<H> {}

impl<H: Handler> Stream<H> {
    /// How many of the bytes sent since the socket was attached the peer has acknowledged.
    #[inline]
    pub fn acked(&self) -> u64 {
        let tcp = self.socket.sk().cast::<bindings::tcp_sock>();
        // SAFETY: The socket is TCP's. The counter is an aligned word, so this is `READ_ONCE`.
        unsafe { (&raw const (*tcp).bytes_acked).read_volatile() }.saturating_sub(self.origin)
    }

    /// The socket.
    pub fn socket(&self) -> &TcpSocket {
        &self.socket
    }

    /// The packets of the watched batches that have been sent. They can outlast the connection.
    pub fn packets(&self) -> &Arc<Packets> {
        &self.packets
    }

    /// Calls [`Handler::readable`], unless the stream has been detached. May sleep.
    pub fn poll(&self) {
        // SAFETY: The socket is locked.
        with_lock(&self.socket, || unsafe { self.read(true) });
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
        let sk = self.socket.sk();
        // SAFETY: The socket is live. Its spinlock, with no owner, is the socket's lock.
        unsafe {
            bindings::rs_bh_lock_sock(sk);
            let sent = match bindings::rs_sock_owned_by_user(sk) {
                true => Ok(Sent::Contended),
                false => self.send_locked(batch, more),
            };
            bindings::rs_bh_unlock_sock(sk);
            sent
        }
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
            message.msg_ubuf = self.packets.as_ptr();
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

    /// # Safety
    ///
    /// The socket must be locked.
    #[inline]
    unsafe fn read(&self, is_polled: bool) {
        let locked = self.locked.get();
        // SAFETY: The socket is locked, and the flag keeps a nested call from a second `&mut`.
        unsafe {
            if !(&raw mut (*locked).is_available).replace(false) {
                return;
            }
            // INVARIANT: The socket stays locked until the reader is gone.
            let mut reader = Reader {
                sk: self.socket.sk(),
                acked: self.acked(),
                _lock: PhantomData,
            };
            self.handler
                .readable(&mut (*locked).reading, &mut reader, is_polled);
            (*locked).is_available = true;
        }
    }

    /// The stream of a socket. A child of a socket that its owner has turned into a listener has
    /// our callbacks, but no stream.
    ///
    /// # Safety
    ///
    /// `sk` must be locked for `'a`, and have the callbacks of a `Stream<H>`.
    #[inline]
    unsafe fn of<'a>(sk: *mut bindings::sock) -> Option<&'a Self> {
        // SAFETY: The user data and the callbacks change together, with the socket locked.
        unsafe {
            (*sk)
                .sk_user_data
                .map_addr(|address| address & !NOT_INHERITED)
                .cast::<Self>()
                .as_ref()
        }
    }

    /// # Safety
    ///
    /// For TCP only, which calls it with the socket locked, unless that is a listener.
    unsafe extern "C" fn data_ready(sk: *mut bindings::sock) {
        // SAFETY: The socket is live.
        let state = unsafe { (&raw const (*sk).__sk_common.skc_state).read_volatile() };
        // Userspace can turn the socket into a listener, and close that again.
        if matches!(u32::from(state), bindings::TCP_LISTEN | bindings::TCP_CLOSE) {
            return;
        }
        // SAFETY: By the caller's guarantee.
        let Some(this) = (unsafe { Self::of(sk) }) else {
            return;
        };
        // SAFETY: The socket is locked.
        unsafe { this.read(false) };
    }

    /// # Safety
    ///
    /// For TCP only, which calls it with the socket locked.
    unsafe extern "C" fn write_space(sk: *mut bindings::sock) {
        // SAFETY: By the caller's guarantee.
        let this = unsafe { Self::of(sk) };
        if let Some((this, [_, Some(original), _])) = this.map(|this| (this, this.original)) {
            // SAFETY: It is the socket's own callback, in its usual context.
            unsafe { original(sk) };
            this.handler.writable();
        }
    }

    /// # Safety
    ///
    /// For TCP only, which calls it with the socket locked.
    unsafe extern "C" fn state_change(sk: *mut bindings::sock) {
        // SAFETY: By the caller's guarantee.
        let this = unsafe { Self::of(sk) };
        if let Some((this, [_, _, Some(original)])) = this.map(|this| (this, this.original)) {
            // SAFETY: It is the socket's own callback, in its usual context.
            unsafe { original(sk) };
            this.handler.state_changed();
        }
    }
}

/// Runs `action` as the socket's owner. May sleep.
///
/// An owner also takes the packets that have arrived meanwhile, and their memory is charged to the
/// socket's cgroup. If that led to reclaim, the owner could wait for I/O that needs this socket.
#[inline]
pub(super) fn with_lock<R>(socket: &TcpSocket, action: impl FnOnce() -> R) -> R {
    without_reclaim(|| {
        // SAFETY: The socket is live.
        unsafe { bindings::rs_lock_sock(socket.sk()) };
        let result = action();
        // SAFETY: It was locked above.
        unsafe { bindings::release_sock(socket.sk()) };
        result
    })
}

/// # Safety
///
/// The socket must be locked, and `user_data` must be what the callbacks expect.
unsafe fn set_callbacks(sk: *mut bindings::sock, user_data: *mut c_void, callbacks: [Callback; 3]) {
    // SAFETY: By the caller's guarantee. Other users of these fields take the callback lock.
    unsafe {
        bindings::rs_lock_callbacks(sk);
        (*sk).sk_user_data = user_data;
        [
            (*sk).sk_data_ready,
            (*sk).sk_write_space,
            (*sk).sk_state_change,
        ] = callbacks;
        bindings::rs_unlock_callbacks(sk);
    }
}

/// Keeps a [`Stream`] attached to its socket.
///
/// Dropping it resets the connection, which discards what TCP has queued, and waits until the
/// handler is not running and never will again. That may sleep.
pub struct Attached<H: Handler> {
    stream: Arc<Stream<H>>,
}

impl<H: Handler> Attached<H> {
    /// Takes a connected socket over, unless something else has. May sleep.
    ///
    /// Data that is already queued raises no call: use [`Stream::poll`].
    pub fn new(socket: TcpSocket, handler: Arc<H>, reading: H::Reading) -> Result<Self> {
        let sk = socket.sk();
        let locked = UnsafeCell::new(Locked {
            reading,
            is_available: true,
        });
        let stream = Stream {
            packets: Arc::new(Packets::new(&socket)?, GFP_KERNEL)?,
            socket,
            handler,
            locked,
            original: [None; 3],
            origin: 0,
        };
        let mut stream = kernel::sync::UniqueArc::new(stream, GFP_KERNEL)?;
        // SAFETY: The socket is TCP's and live, and is locked while its fields are used. The stream
        // is not changed once the callbacks can see it, and the result keeps it alive until they
        // are restored.
        without_reclaim(|| unsafe {
            bindings::rs_lock_sock(sk);
            let is_unconnected = u32::from((*sk).__sk_common.skc_state) == bindings::TCP_LISTEN;
            if !(*sk).sk_user_data.is_null() || !bindings::rs_sk_is_plain_tcp(sk) || is_unconnected
            {
                bindings::release_sock(sk);
                return Err(EBUSY);
            }
            let tcp = sk.cast::<bindings::tcp_sock>();
            stream.origin = (*tcp)
                .bytes_acked
                .wrapping_add((*tcp).write_seq.wrapping_sub((*tcp).snd_una).into());
            stream.original = [
                (*sk).sk_data_ready,
                (*sk).sk_write_space,
                (*sk).sk_state_change,
            ];
            let stream = Arc::<Stream<H>>::from(stream);

            super::socket::serve_reclaim(sk);

            let ours: [Callback; 3] = [
                Some(Stream::<H>::data_ready),
                Some(Stream::<H>::write_space),
                Some(Stream::<H>::state_change),
            ];
            let user_data = Arc::as_ptr(&stream).map_addr(|address| address | NOT_INHERITED);
            set_callbacks(sk, user_data.cast_mut().cast(), ours);
            bindings::release_sock(sk);
            Ok(Self { stream })
        })
    }

    /// The stream, which stays safe to use after it is detached.
    pub fn stream(&self) -> &Arc<Stream<H>> {
        &self.stream
    }
}

impl<H: Handler> Drop for Attached<H> {
    fn drop(&mut self) {
        let (stream, sk) = (&self.stream, self.stream.socket.sk());
        // SAFETY: The socket is locked, so no callback is running, and the originals need no data.
        with_lock(&stream.socket, || unsafe {
            set_callbacks(sk, ptr::null_mut(), stream.original);
            (*stream.locked.get()).is_available = false;
        });
        // SAFETY: The socket is TCP's, and is not locked.
        without_reclaim(|| unsafe { bindings::tcp_abort(sk, bindings::ECONNABORTED as c_int) });
    }
}
