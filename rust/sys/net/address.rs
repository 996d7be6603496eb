// SPDX-License-Identifier: GPL-2.0

//! This module converts socket addresses between Rust's types and the kernel's layout.

use crate::bindings;
use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use kernel::prelude::*;

/// Room for any address.
#[derive(Default)]
pub struct RawAddress(bindings::__kernel_sockaddr_storage);

impl RawAddress {
    pub(super) const LENGTH: c_int = size_of::<Self>() as c_int;

    /// # Safety
    ///
    /// `address` must be valid for reads of a `struct sockaddr`, and of a `struct sockaddr_in6` if
    /// it has that family.
    pub unsafe fn read(address: *const c_void) -> Self {
        let mut raw = Self::default();
        // SAFETY: Each address begins with its family.
        let length = match u32::from(unsafe { address.cast::<u16>().read_unaligned() }) {
            bindings::AF_INET6 => size_of::<bindings::sockaddr_in6>(),
            _ => size_of::<bindings::sockaddr_in>(),
        };
        // SAFETY: By the caller's guarantee. The storage is larger.
        unsafe { raw.as_mut_ptr::<u8>().copy_from(address.cast(), length) };
        raw
    }

    /// Unlike `from`, this keeps the scope.
    pub fn with_scope(address: SocketAddr) -> Self {
        let mut raw = Self::from(address);
        if let SocketAddr::V6(address) = address {
            // SAFETY: The storage is large and aligned enough.
            unsafe {
                (*raw.as_mut_ptr::<bindings::sockaddr_in6>()).sin6_scope_id = address.scope_id()
            };
        }
        raw
    }

    /// The address, for a call into C.
    pub fn as_mut_ptr<T>(&mut self) -> *mut T {
        (&raw mut self.0).cast()
    }

    /// Fails unless it is IPv4 or IPv6.
    pub fn parse(mut self) -> Result<SocketAddr> {
        // SAFETY: The storage is initialised, is large and aligned enough for both types, and any
        // bytes are valid for them.
        let (v4, v6, v6_bytes) = unsafe {
            let v6 = self.as_mut_ptr::<bindings::sockaddr_in6>().read();
            (
                self.as_mut_ptr::<bindings::sockaddr_in>().read(),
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

impl From<SocketAddr> for RawAddress {
    /// The scope is left out. It is the number of an interface, which binding by name replaces.
    fn from(address: SocketAddr) -> Self {
        let (mut raw, port) = (Self::default(), address.port().to_be());
        match address {
            SocketAddr::V4(address) => {
                let sin_addr = bindings::in_addr {
                    s_addr: u32::from_ne_bytes(address.ip().octets()),
                };
                let v4 = bindings::sockaddr_in {
                    sin_family: bindings::AF_INET as u16,
                    sin_port: port,
                    sin_addr,
                    ..Default::default()
                };
                // SAFETY: The storage is large and aligned enough, and the type has no padding.
                unsafe { raw.as_mut_ptr::<bindings::sockaddr_in>().write(v4) };
            }
            SocketAddr::V6(address) => {
                let mut v6 = bindings::sockaddr_in6 {
                    sin6_family: bindings::AF_INET6 as u16,
                    sin6_port: port,
                    ..Default::default()
                };
                v6.sin6_addr.in6_u.u6_addr8 = address.ip().octets();
                // SAFETY: As above.
                unsafe { raw.as_mut_ptr::<bindings::sockaddr_in6>().write(v6) };
            }
        }
        raw
    }
}
