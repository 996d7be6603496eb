// SPDX-License-Identifier: GPL-2.0

//! A TCP socket.

use crate::bindings;
use core::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6},
    ptr::NonNull,
};
use kernel::{error::to_result, prelude::*};

/// A TCP socket that userspace has made, and may still hold.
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
        let mut storage = bindings::__kernel_sockaddr_storage::default();
        let storage = &raw mut storage;
        to_result(get(self.0.as_ptr(), storage.cast()))?;
        // SAFETY: The storage is initialised, is large and aligned enough for both types, and any
        // bytes are valid for them.
        let (v4, v6, v6_bytes) = unsafe {
            let v6 = storage.cast::<bindings::sockaddr_in6>().read();
            (
                storage.cast::<bindings::sockaddr_in>().read(),
                v6,
                v6.sin6_addr.in6_u.u6_addr8,
            )
        };
        let port = u16::from_be(v4.sin_port);
        match u32::from(v4.sin_family) {
            bindings::AF_INET => Ok(SocketAddrV4::new(
                Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()),
                port,
            )
            .into()),
            bindings::AF_INET6 => {
                Ok(SocketAddrV6::new(Ipv6Addr::from(v6_bytes), port, 0, v6.sin6_scope_id).into())
            }
            _ => Err(EINVAL),
        }
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        // SAFETY: The file reference is ours. `fput` defers the release, so any context will do.
        unsafe { bindings::fput((*self.0.as_ptr()).file) }
    }
}
