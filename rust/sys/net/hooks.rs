// SPDX-License-Identifier: GPL-2.0

//! This module replaces a socket's callbacks with ones that call a [`SocketHandler`].
//!
//! The callbacks are generic in the handler, so TCP reaches it without a further indirect call.

use super::{socket::serve_reclaim, Reader};
use crate::bindings;
use core::{
    cell::{Cell, UnsafeCell},
    marker::PhantomData,
    ptr,
};
use kernel::{prelude::*, sync::Arc};

/// Receives a socket's events. Every method runs with the socket locked, often in softirq context,
/// and possibly in the middle of a send on the same thread. None may sleep or send.
pub trait SocketHandler: Send + Sync + Sized + 'static {
    /// What the handler keeps for reading one socket. The socket's lock guards it.
    type Reading: Send;

    /// There may be data. `is_polled` says that the stream has been polled, and that the stack is
    /// not the caller.
    /// Data that is left queued raises no new call.
    fn readable(&self, reading: &mut Self::Reading, reader: &mut Reader<'_>, is_polled: bool);

    /// There may be room to send.
    fn writable(&self);

    /// The TCP state has changed.
    fn state_changed(&self);
}

const NOT_INHERITED: usize = bindings::SK_USER_DATA_NOCOPY as usize;

type Callback = Option<unsafe extern "C" fn(*mut bindings::sock)>;

/// What the user data of a socket points to while the socket has our callbacks.
///
/// # Invariants
///
/// The socket's lock guards the cells. It is taken in task and softirq context.
pub(super) struct Hooks<H: SocketHandler> {
    handler: Arc<H>,
    reading: UnsafeCell<H::Reading>,
    /// Whether `reading` may be lent out: the hooks are installed, and it is not lent out already.
    is_available: Cell<bool>,
    /// The socket's own `sk_data_ready`, `sk_write_space` and `sk_state_change`.
    original: Cell<[Callback; 3]>,
    /// What `bytes_acked` will be once everything from before the installation is acknowledged.
    origin: Cell<u64>,
}

// SAFETY: The cells are only accessed under the socket's lock, and their contents are `Send`.
unsafe impl<H: SocketHandler> Sync for Hooks<H> {}

/// The uses of [`Hooks`] that do not need the handler's type.
pub(super) trait AnyHooks: Send + Sync {
    /// Calls [`SocketHandler::readable`], unless the hooks have been removed.
    ///
    /// # Safety
    ///
    /// `sk` must be the socket that the hooks were installed on, and be locked.
    unsafe fn poll(&self, sk: *mut bindings::sock);

    /// Gives the socket its own callbacks back.
    ///
    /// # Safety
    ///
    /// The hooks must be installed on `sk`, which the caller must have locked itself.
    unsafe fn remove(&self, sk: *mut bindings::sock);
}

impl<H: SocketHandler> AnyHooks for Hooks<H> {
    unsafe fn poll(&self, sk: *mut bindings::sock) {
        // SAFETY: By the caller's guarantee.
        unsafe { self.read(sk, true) }
    }

    unsafe fn remove(&self, sk: *mut bindings::sock) {
        // SAFETY: The socket is locked, so no callback is running, and the originals need no data.
        unsafe { set_callbacks(sk, ptr::null_mut(), self.original.get()) };
        self.is_available.set(false);
    }
}

impl<H: SocketHandler> Hooks<H> {
    pub(super) fn new(handler: Arc<H>, reading: H::Reading) -> Self {
        Self {
            handler,
            reading: UnsafeCell::new(reading),
            is_available: Cell::new(true),
            original: Cell::default(),
            origin: Cell::new(0),
        }
    }

    /// Takes a connected socket over, unless something else has. Returns the `origin`.
    ///
    /// # Safety
    ///
    /// `sk` must be a locked TCP socket. This may be called once, and after a success `self` must
    /// stay where it is until [`AnyHooks::remove`].
    pub(super) unsafe fn install(&self, sk: *mut bindings::sock) -> Result<u64> {
        let ours: [Callback; 3] = [
            Some(Self::data_ready),
            Some(Self::write_space),
            Some(Self::state_change),
        ];
        let user_data = ptr::from_ref(self).map_addr(|address| address | NOT_INHERITED);
        // SAFETY: By the caller's guarantee. The user data is what our callbacks expect.
        unsafe {
            let is_listener = u32::from((*sk).__sk_common.skc_state) == bindings::TCP_LISTEN;
            if !(*sk).sk_user_data.is_null() || !bindings::rs_sk_is_plain_tcp(sk) || is_listener {
                return Err(EBUSY);
            }
            let tcp = sk.cast::<bindings::tcp_sock>();
            let unacked = (*tcp).write_seq.wrapping_sub((*tcp).snd_una);
            let original = [
                (*sk).sk_data_ready,
                (*sk).sk_write_space,
                (*sk).sk_state_change,
            ];
            self.origin
                .set((*tcp).bytes_acked.wrapping_add(unacked.into()));
            self.original.set(original);
            serve_reclaim(sk);
            set_callbacks(sk, user_data.cast_mut().cast(), ours);
        }
        Ok(self.origin.get())
    }

    /// # Safety
    ///
    /// `sk` must be the socket that the hooks were installed on, and be locked.
    #[inline]
    unsafe fn read(&self, sk: *mut bindings::sock, is_polled: bool) {
        if !self.is_available.replace(false) {
            return;
        }
        // SAFETY: The socket is TCP's and is locked, and the flag keeps a nested call from making a
        // second `&mut`.
        let (acked, reading) =
            unsafe { (acked_since(sk, self.origin.get()), &mut *self.reading.get()) };
        // INVARIANT: The socket stays locked until the reader is gone.
        let mut reader = Reader {
            sk,
            acked,
            _lock: PhantomData,
        };
        self.handler.readable(reading, &mut reader, is_polled);
        self.is_available.set(true);
    }

    /// The hooks of a socket. A child of a socket that its owner has turned into a listener has
    /// our callbacks, but no hooks.
    ///
    /// # Safety
    ///
    /// `sk` must be locked for `'a`, and have the callbacks of a `Hooks<H>`.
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
        // SAFETY: The socket is that of the hooks, and is locked.
        unsafe { this.read(sk, false) };
    }

    /// # Safety
    ///
    /// For TCP only, which calls it with the socket locked.
    unsafe extern "C" fn write_space(sk: *mut bindings::sock) {
        // SAFETY: By the caller's guarantee.
        let this = unsafe { Self::of(sk) };
        if let Some((this, [_, Some(original), _])) = this.map(|this| (this, this.original.get())) {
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
        if let Some((this, [_, _, Some(original)])) = this.map(|this| (this, this.original.get())) {
            // SAFETY: It is the socket's own callback, in its usual context.
            unsafe { original(sk) };
            this.handler.state_changed();
        }
    }
}

/// How many bytes beyond `origin` the peer has acknowledged.
///
/// # Safety
///
/// `sk` must be a live TCP socket.
#[inline]
pub(super) unsafe fn acked_since(sk: *mut bindings::sock, origin: u64) -> u64 {
    let tcp = sk.cast::<bindings::tcp_sock>();
    // SAFETY: By the caller's guarantee. The counter is an aligned word, so this is `READ_ONCE`.
    unsafe { (&raw const (*tcp).bytes_acked).read_volatile() }.saturating_sub(origin)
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
