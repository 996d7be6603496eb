// SPDX-License-Identifier: GPL-2.0

//! This module holds the callbacks by which iscsid has the kernel make, poll, bind and end a
//! connection. The class calls such a connection an endpoint.

use super::{
    endpoint_table::{EndpointTable, RawEndpoint},
    lifetime::SessionData,
    Binding, ClassSession, EndpointOf, IscsiEndpoint, IscsiTransport,
};
use crate::{bindings, net::RawAddress, reclaim::without_io};
use core::ptr::{self, NonNull};
use kernel::{error::from_result, prelude::*, sync::atomic::Relaxed};

/// # Safety
///
/// The transport must be registered for all of `'a`.
unsafe fn table<'a, T: IscsiTransport>() -> &'a EndpointTable<EndpointOf<T>> {
    // SAFETY: By the caller's guarantee.
    unsafe { &T::STORAGE.get().common().endpoints }
}

/// # Safety
///
/// For the class only, as are the two callbacks below.
pub(super) unsafe extern "C" fn connect<T: IscsiTransport>(
    _: *mut bindings::Scsi_Host,
    peer: *mut bindings::sockaddr,
    _is_non_blocking: c_int,
) -> RawEndpoint {
    // SAFETY: The transport is registered. The address ends a netlink message, of whose length the
    // class has checked 16 bytes. If an administrator cuts an IPv6 address short, which the class
    // gives no way to tell, the other 12 lie within the buffer, before or in its shared info.
    let (common, peer) = unsafe { (T::STORAGE.get().common(), RawAddress::read(peer.cast())) };
    let connect = || {
        let endpoint = T::CONNECT.ok_or(EINVAL)?(&common.shared, peer.parse()?)?;
        common.endpoints.add(endpoint)
    };
    without_io(connect).unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// For the class only.
pub(super) unsafe extern "C" fn poll<T: IscsiTransport>(
    raw: RawEndpoint,
    _timeout_ms: c_int,
) -> c_int {
    // SAFETY: The transport is registered.
    from_result(|| Ok(unsafe { table::<T>() }.get(raw)?.poll()?.into()))
}

/// # Safety
///
/// For the class only.
pub(super) unsafe extern "C" fn disconnect<T: IscsiTransport>(raw: RawEndpoint) {
    // SAFETY: The transport is registered.
    without_io(|| unsafe { table::<T>() }.remove(raw))
}

/// # Safety
///
/// For the class's bind only, whose connection belongs to `entry`.
pub(super) unsafe fn bind<T: IscsiTransport>(
    entry: &SessionData<T>,
    connection: *mut bindings::iscsi_cls_conn,
    handle: u64,
) -> Result {
    // SAFETY: The call takes any number, and returns null or a reference.
    let raw = NonNull::new(unsafe { bindings::iscsi_lookup_endpoint(handle) }).ok_or(EINVAL)?;
    let raw = raw.as_ptr();
    // SAFETY: The transport is registered, and both objects are live. The class's two mutexes keep
    // their links as they are.
    let (endpoint, is_free) = unsafe {
        let is_free = (*raw).conn.is_null() && (*connection).ep.is_null();
        (table::<T>().get(raw), is_free)
    };
    let result = endpoint
        .and_then(|endpoint| is_free.then_some(endpoint).ok_or(EBUSY))
        .and_then(|endpoint| entry.driver.bind(Binding::Endpoint(endpoint)));
    // SAFETY: No other netlink callback runs, and after a success the connection had no endpoint.
    // The reference is ours.
    unsafe {
        if result.is_ok() {
            forget(entry.endpoint.xchg(handle, Relaxed), connection);
        }
        bindings::iscsi_put_endpoint(raw);
    }
    result
}

/// Clears the link from the endpoint with this handle to `connection`. After an error the class
/// keeps the endpoint for iscsid, and would follow that link when iscsid disconnects the endpoint,
/// even after the connection has been freed.
///
/// # Safety
///
/// No other netlink callback may run, and `connection` must have no endpoint.
unsafe fn forget(handle: u64, connection: *mut bindings::iscsi_cls_conn) {
    // SAFETY: The lookup returns null or a reference. Only netlink callbacks use the link now.
    unsafe {
        let old = bindings::iscsi_lookup_endpoint(handle);
        if !old.is_null() {
            if (*old).conn == connection {
                (*old).conn = ptr::null_mut();
            }
            bindings::iscsi_put_endpoint(old);
        }
    }
}

/// Ends the endpoint of a connection that is going away.
///
/// # Safety
///
/// For the class's call to destroy the connection of `entry`, once nothing else uses that.
pub(super) unsafe fn part_from<T: IscsiTransport>(
    entry: &SessionData<T>,
    connection: *mut bindings::iscsi_cls_conn,
) {
    // SAFETY: By the caller's guarantee.
    unsafe {
        table::<T>().remove((&raw mut (*connection).ep).replace(ptr::null_mut()));
        forget(entry.endpoint.load(Relaxed), connection);
    }
}
