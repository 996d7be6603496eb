// SPDX-License-Identifier: GPL-2.0

//! The connections that a transport makes for iscsid.
//!
//! The class does not know whose an endpoint is, and can pass one that has been destroyed. So
//! each transport keeps a table, and an endpoint that is not in it is left alone.

use super::{registration::Entry, Binding, Endpoint, EndpointOf, Session, Transport};
use crate::{bindings, net::RawAddress, reclaim::without_io};
use core::ptr::{self, NonNull};
use kernel::{
    error::from_result,
    new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Mutex},
};

type Raw = *mut bindings::iscsi_endpoint;

/// A daemon that is killed leaves its endpoints behind.
const MAX_ENDPOINTS: usize = 8192;

/// # Invariants
///
/// `raw` is a registered endpoint, which this value is to destroy.
struct Row<E: Endpoint> {
    raw: NonNull<bindings::iscsi_endpoint>,
    endpoint: E,
}

// SAFETY: The class's endpoints can be used from any thread, and `E` is `Send`.
unsafe impl<E: Endpoint> Send for Row<E> {}

impl<E: Endpoint> Drop for Row<E> {
    fn drop(&mut self) {
        self.endpoint.close();
        // SAFETY: By the invariant.
        unsafe { bindings::iscsi_destroy_endpoint(self.raw.as_ptr()) }
    }
}

/// A transport's endpoints. Dropping it destroys those that are left.
pub(super) struct Table<E: Endpoint>(Pin<KBox<Mutex<KVVec<Row<E>>>>>);

impl<E: Endpoint> Table<E> {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVVec::new()), GFP_KERNEL).map(Self)
    }

    fn add(&self, endpoint: E) -> Result<Raw> {
        // SAFETY: The call has no requirements.
        let raw = NonNull::new(unsafe { bindings::iscsi_create_endpoint(0) }).ok_or(ENOMEM)?;
        // INVARIANT: It was just registered.
        let row = Row { raw, endpoint };
        let mut rows = self.0.lock();
        if rows.len() >= MAX_ENDPOINTS {
            return Err(ENOSPC);
        }
        crate::heap::push(&mut rows, row)?;
        Ok(raw.as_ptr())
    }

    fn get(&self, raw: Raw) -> Result<E> {
        let rows = self.0.lock();
        let row = rows.iter().find(|row| row.raw.as_ptr() == raw);
        Ok(row.ok_or(EINVAL)?.endpoint.clone())
    }

    fn remove(&self, raw: Raw) {
        let mut rows = self.0.lock();
        let index = rows.iter().position(|row| row.raw.as_ptr() == raw);
        let row = index.map(|index| rows.remove(index));
        drop(rows);
        drop(row);
    }
}

/// # Safety
///
/// The transport must be registered for all of `'a`.
unsafe fn table<'a, T: Transport>() -> &'a Table<EndpointOf<T>> {
    // SAFETY: By the caller's guarantee.
    unsafe { &T::STORAGE.get().common().endpoints }
}

/// # Safety
///
/// For the class only, as are the two callbacks below.
pub(super) unsafe extern "C" fn connect<T: Transport>(
    _: *mut bindings::Scsi_Host,
    peer: *mut bindings::sockaddr,
    _is_non_blocking: c_int,
) -> Raw {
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
pub(super) unsafe extern "C" fn poll<T: Transport>(raw: Raw, _timeout_ms: c_int) -> c_int {
    // SAFETY: The transport is registered.
    from_result(|| Ok(unsafe { table::<T>() }.get(raw)?.poll()?.into()))
}

/// # Safety
///
/// For the class only.
pub(super) unsafe extern "C" fn disconnect<T: Transport>(raw: Raw) {
    // SAFETY: The transport is registered.
    without_io(|| unsafe { table::<T>() }.remove(raw))
}

/// # Safety
///
/// For the class's bind only, whose connection belongs to `entry`.
pub(super) unsafe fn bind<T: Transport>(
    entry: &Entry<T>,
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

/// After an error, the class keeps an endpoint for iscsid, still pointing to its connection. It
/// follows that when iscsid disconnects the endpoint, however late.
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
pub(super) unsafe fn part_from<T: Transport>(
    entry: &Entry<T>,
    connection: *mut bindings::iscsi_cls_conn,
) {
    // SAFETY: By the caller's guarantee.
    unsafe {
        table::<T>().remove((&raw mut (*connection).ep).replace(ptr::null_mut()));
        forget(entry.endpoint.load(Relaxed), connection);
    }
}
