// SPDX-License-Identifier: GPL-2.0

//! This module makes outgoing TCP connections from inside the kernel.

use super::{address::RawAddress, Namespace, TcpSocket};
use crate::{bindings, compat::ENOTCONN, reclaim::without_reclaim};
use core::{
    net::{IpAddr, SocketAddr},
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
};

/// The name of a network interface.
///
/// # Invariants
///
/// The last byte is zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Interface([u8; bindings::IFNAMSIZ as usize]);

impl Interface {
    /// Fails if `name` is empty or too long.
    pub fn new(name: &[u8]) -> Result<Self> {
        let mut bytes = [0; bindings::IFNAMSIZ as usize];
        if name.is_empty() || name.len() >= bytes.len() {
            return Err(EINVAL);
        }
        bytes
            .iter_mut()
            .zip(name)
            .for_each(|(to, from)| *to = *from);
        // INVARIANT: `name` is shorter than `bytes`.
        Ok(Self(bytes))
    }

    /// The name.
    pub fn name(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Where a connection starts.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    /// The namespace.
    pub namespace: Namespace,
    /// The interface to bind to. It is looked up at each connect, so it can be replaced.
    pub interface: Option<Interface>,
    /// The local address to bind to.
    pub source: Option<IpAddr>,
}

impl Origin {
    /// The machine's initial namespace, with any interface and any local address.
    pub fn initial() -> Self {
        Self {
            namespace: Namespace::initial(),
            interface: None,
            source: None,
        }
    }
}

impl TcpSocket {
    /// Begins to connect, and may use the memory reserves for it. May sleep, but does not wait for
    /// the peer: see [`Self::is_connected`].
    pub fn connect(origin: &Origin, peer: SocketAddr, requires_ipsec: bool) -> Result<Self> {
        without_reclaim(|| {
            let this = Self::create(&origin.namespace, peer)?;
            let socket = this.as_ptr();
            if let Some(Interface(name)) = &origin.interface {
                // SAFETY: The socket is live, and `name` is a C string.
                to_result(unsafe { bindings::rs_sock_bind_to_device(socket, name.as_ptr()) })?;
            }
            if let Some(source) = origin.source {
                let mut source = RawAddress::from(SocketAddr::new(source, 0));
                // SAFETY: The socket is live, and the address has this length.
                to_result(unsafe {
                    bindings::kernel_bind(socket, source.as_mut_ptr(), RawAddress::LENGTH)
                })?;
            }
            if requires_ipsec {
                this.require_ipsec(peer)?;
            }
            let mut peer = RawAddress::from(peer);
            // SAFETY: As above.
            let result = unsafe {
                bindings::kernel_connect(
                    socket,
                    peer.as_mut_ptr(),
                    RawAddress::LENGTH,
                    bindings::O_NONBLOCK as c_int,
                )
            };
            if result != -(bindings::EINPROGRESS as c_int) {
                to_result(result)?;
            }
            Ok(this)
        })
    }

    fn create(namespace: &Namespace, peer: SocketAddr) -> Result<Self> {
        let family = if peer.is_ipv4() {
            bindings::AF_INET
        } else {
            bindings::AF_INET6
        };
        let mut socket = ptr::null_mut();
        // SAFETY: The namespace is live, and `socket` is valid for writes.
        to_result(unsafe {
            bindings::sock_create_kern(
                namespace.as_ptr(),
                family as c_int,
                bindings::SOCK_STREAM as c_int,
                bindings::IPPROTO_TCP as c_int,
                &mut socket,
            )
        })?;
        let socket = NonNull::new(socket).ok_or(ENOMEM)?;
        // SAFETY: The socket is new, TCP's and ours alone. From here on it holds its namespace.
        // `sock_alloc_file` releases it on failure, and otherwise gives it a file that we own.
        unsafe {
            let sk = (*socket.as_ptr()).sk;
            bindings::sk_net_refcnt_upgrade(sk);
            bindings::tcp_sock_set_nodelay(sk);
            super::socket::serve_reclaim(sk);
            from_err_ptr(bindings::sock_alloc_file(socket.as_ptr(), 0, ptr::null()))?;
            Ok(Self::from_raw(socket))
        }
    }

    /// Whether [`Self::connect`] has succeeded by now, or why it has failed.
    pub fn is_connected(&self) -> Result<bool> {
        let sk = self.sk();
        // SAFETY: The socket is live. The lock orders its state and its error.
        let (state, error) = super::socket::with_lock(self, || unsafe {
            (
                (*sk).__sk_common.skc_state,
                (&raw const (*sk).sk_err).read_volatile(),
            )
        });
        match u32::from(state) {
            bindings::TCP_SYN_SENT => Ok(false),
            bindings::TCP_CLOSE if error > 0 => Err(Error::from_errno(error.wrapping_neg())),
            bindings::TCP_CLOSE => Err(ENOTCONN),
            _ => Ok(true),
        }
    }

    /// What it takes to make another connection like this one. May sleep.
    pub fn origin(&self) -> Result<Origin> {
        let (sk, mut name) = (self.sk(), [0; bindings::IFNAMSIZ as usize]);
        // SAFETY: The socket is live, and holds its namespace. `name` has the length that the
        // helper expects, and its last byte stays zero.
        let (namespace, is_bound) = unsafe {
            bindings::rs_sk_bound_device(sk, name.as_mut_ptr());
            (
                Namespace::new(bindings::rs_sock_net(sk)),
                bindings::rs_sk_has_bound_address(sk),
            )
        };
        Ok(Origin {
            namespace,
            interface: (name[0] != 0).then_some(Interface(name)),
            source: Some(self.local_address()?.ip()).filter(|_| is_bound),
        })
    }
}
