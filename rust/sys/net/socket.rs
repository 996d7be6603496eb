// SPDX-License-Identifier: GPL-2.0

//! This module holds a reference to a TCP socket, locks it, and reads its addresses and statistics.

use super::address::RawAddress;
use crate::{bindings, reclaim::without_reclaim};
use core::{net::SocketAddr, ptr::NonNull};
use kernel::{error::to_result, prelude::*};

/// A TCP socket. If userspace has made it, userspace may still hold it.
///
/// # Invariants
///
/// The socket is TCP's, and this value owns a reference to its file.
pub struct TcpSocket(NonNull<bindings::socket>);

// SAFETY: A file reference can be dropped on any thread.
unsafe impl Send for TcpSocket {}
// SAFETY: Sockets do their own locking.
unsafe impl Sync for TcpSocket {}

impl TcpSocket {
    /// Takes a reference to the socket behind a descriptor of the current task.
    pub fn from_fd(fd: u64) -> Result<Self> {
        let (fd, mut error) = (c_int::try_from(fd).map_err(|_| EBADF)?, 0);
        // SAFETY: `error` is valid for writes.
        let socket = NonNull::new(unsafe { bindings::sockfd_lookup(fd, &mut error) });
        // INVARIANT: The lookup took a file reference. If it is not TCP, the value is only dropped.
        let this = Self(socket.ok_or_else(|| Error::from_errno(error))?);
        // SAFETY: A socket's `sk` is null or lives as long as its file.
        if this.sk().is_null() || !unsafe { bindings::rs_sk_is_plain_tcp(this.sk()) } {
            return Err(EINVAL);
        }
        Ok(this)
    }

    /// # Safety
    ///
    /// `socket` must be TCP's, and the caller must give up a reference to its file.
    pub(super) unsafe fn from_raw(socket: NonNull<bindings::socket>) -> Self {
        // INVARIANT: By the caller's guarantee.
        Self(socket)
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::socket {
        self.0.as_ptr()
    }

    #[inline]
    pub(super) fn sk(&self) -> *mut bindings::sock {
        // SAFETY: The socket is live, and its `sk` does not change while its file is open.
        unsafe { (*self.0.as_ptr()).sk }
    }

    /// The address of this end. May sleep.
    pub fn local_address(&self) -> Result<SocketAddr> {
        self.address(|socket, address| {
            // SAFETY: The socket is live, and `address` has room for any address.
            unsafe { bindings::kernel_getsockname(socket, address.cast()) }
        })
    }

    /// The address of the other end. May sleep.
    pub fn peer_address(&self) -> Result<SocketAddr> {
        self.address(|socket, address| {
            // SAFETY: The socket is live, and `address` has room for any address.
            unsafe { bindings::kernel_getpeername(socket, address.cast()) }
        })
    }

    fn address(
        &self,
        get: impl FnOnce(*mut bindings::socket, *mut c_void) -> c_int,
    ) -> Result<SocketAddr> {
        let mut address = RawAddress::default();
        // This takes the socket's lock.
        to_result(without_reclaim(|| {
            get(self.0.as_ptr(), address.as_mut_ptr())
        }))?;
        address.parse()
    }

    /// Makes the socket count as full while it has this many bytes that it has not sent yet. Zero
    /// stands for the system's default.
    pub fn limit_unsent(&self, bytes: u32) {
        let tcp = self.sk().cast::<bindings::tcp_sock>();
        // SAFETY: The socket is TCP's. Its own setter is a `WRITE_ONCE` without the lock too.
        unsafe { (&raw mut (*tcp).notsent_lowat).write_volatile(bytes) }
    }

    /// Whether it is connected, and neither end has begun to close.
    pub fn is_established(&self) -> bool {
        // SAFETY: The socket is live. The state changes under a lock that we lack, hence `READ_ONCE`.
        let state = unsafe { (&raw const (*self.sk()).__sk_common.skc_state).read_volatile() };
        u32::from(state) == bindings::TCP_ESTABLISHED
    }

    /// What TCP knows of the connection. May sleep.
    pub fn info(&self) -> TcpInfo {
        let mut info = bindings::tcp_info::default();
        // SAFETY: The socket is TCP's and is not locked by us, and `info` is valid for writes.
        without_reclaim(|| unsafe { bindings::tcp_get_info(self.sk(), &mut info) });
        TcpInfo {
            round_trip_us: info.tcpi_rtt,
            min_round_trip_us: info.tcpi_min_rtt,
            retransmits: info.tcpi_total_retrans,
            out_of_order: info.tcpi_rcv_ooopack,
            congestion_window: info.tcpi_snd_cwnd,
        }
    }
}

/// A part of `struct tcp_info`.
#[allow(missing_docs)]
pub struct TcpInfo {
    pub round_trip_us: u32,
    pub min_round_trip_us: u32,
    pub retransmits: u32,
    pub out_of_order: u32,
    pub congestion_window: u32,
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

/// Runs `action` with the socket locked, unless a task owns it. Neither may sleep.
#[inline]
pub(super) fn try_with_lock<R>(socket: &TcpSocket, action: impl FnOnce() -> R) -> Option<R> {
    let sk = socket.sk();
    // SAFETY: The socket is live. Its spinlock, with no owner, is the socket's lock.
    let is_owned = unsafe {
        bindings::rs_bh_lock_sock(sk);
        bindings::rs_sock_owned_by_user(sk)
    };
    let result = (!is_owned).then(action);
    // SAFETY: It was locked above.
    unsafe { bindings::rs_bh_unlock_sock(sk) };
    result
}

/// Lets a socket send in softirq context, and on behalf of memory reclaim.
///
/// # Safety
///
/// `sk` must be live, and be locked or known to nobody else.
pub(super) unsafe fn serve_reclaim(sk: *mut bindings::sock) {
    // SAFETY: By the caller's guarantee.
    unsafe {
        (*sk).sk_allocation = bindings::RS_GFP_SOCKET;
        (*sk).sk_use_task_frag = false;
        bindings::sk_set_memalloc(sk);
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        // SAFETY: The file reference is ours. `fput` defers the release, so any context will do.
        unsafe { bindings::fput((*self.0.as_ptr()).file) }
    }
}
