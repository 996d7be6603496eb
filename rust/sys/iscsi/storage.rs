// SPDX-License-Identifier: GPL-2.0

//! This module holds the static memory of a transport, through which the class's callbacks find it.

use super::{endpoint_table::EndpointTable, EndpointOf, IscsiTransport};
use crate::{bindings, compat::AtomicPointer};
use core::{cell::UnsafeCell, mem::MaybeUninit};
use kernel::{sync::atomic::Atomic, types::Opaque};

/// The static memory of a registration. It has to be static because the class passes no context to
/// its callbacks, and userspace knows a transport by its address.
///
/// # Invariants
///
/// Whoever takes `users` from zero may write the cells, and does so before registering. They are
/// then initialised, and unchanged, for as long as the class can call us. `class_template` is null
/// until the registration is complete.
pub struct Storage<T: IscsiTransport> {
    pub(super) users: Atomic<u32>,
    pub(super) transport: Opaque<bindings::iscsi_transport>,
    pub(super) host_template: Opaque<bindings::scsi_host_template>,
    pub(super) class_template: AtomicPointer,
    pub(super) common: UnsafeCell<MaybeUninit<Common<T>>>,
}

/// What a transport's callbacks share. The endpoints are dropped first, because closing them may
/// need `shared`.
pub(super) struct Common<T: IscsiTransport> {
    pub(super) endpoints: EndpointTable<EndpointOf<T>>,
    pub(super) shared: T::Shared,
}

// SAFETY: By the invariants, the cells have one writer or only readers. `Common` is `Sync`.
unsafe impl<T: IscsiTransport> Sync for Storage<T> {}

impl<T: IscsiTransport> Storage<T> {
    /// Makes storage that no registration uses yet.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            users: Atomic::new(0),
            transport: Opaque::uninit(),
            host_template: Opaque::uninit(),
            class_template: AtomicPointer::null(),
            common: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// A reference to this storage, in the form that a constant can hold.
    pub const fn by_ref(&'static self) -> StorageRef<T> {
        StorageRef(self)
    }

    pub(super) fn transport(&self) -> *mut bindings::iscsi_transport {
        self.transport.get()
    }

    pub(super) fn host_template(&self) -> *const bindings::scsi_host_template {
        self.host_template.get()
    }

    /// # Safety
    ///
    /// The storage must be filled, and stay so while the result lives.
    pub(super) unsafe fn common(&self) -> &Common<T> {
        // SAFETY: By the caller's guarantee.
        unsafe { (*self.common.get()).assume_init_ref() }
    }
}

/// A `&'static Storage<T>`. A constant may not hold a reference to mutable memory, and a function
/// could return another each time.
pub struct StorageRef<T: IscsiTransport>(*const Storage<T>);

impl<T: IscsiTransport> StorageRef<T> {
    pub(super) fn get(&self) -> &'static Storage<T> {
        // SAFETY: The pointer was made from a `'static` reference.
        unsafe { &*self.0 }
    }
}
