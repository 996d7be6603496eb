// SPDX-License-Identifier: GPL-2.0

//! This module creates and destroys a class session, together with its SCSI host and its
//! connection.

use super::{class::ClassObject, Class, ClassSession, IscsiTransport};
use crate::{
    bindings,
    compat::{AtomicFlag, Subtract},
    scsi::{Commands, HostLimits, ScsiHost},
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Release},
        Arc,
    },
    types::ScopeGuard,
};

/// Counts a session in its transport's storage, and pins the module.
struct ModulePin<T: IscsiTransport>(PhantomData<T>);

impl<T: IscsiTransport> ModulePin<T> {
    /// # Safety
    ///
    /// The transport must be registered during the call.
    unsafe fn new() -> Result<Self> {
        // SAFETY: By the caller's guarantee. A null module is allowed.
        if !unsafe { bindings::try_module_get((*T::STORAGE.get().transport()).owner) } {
            return Err(ENODEV);
        }
        T::STORAGE.get().users.fetch_add(1, Full);
        Ok(Self(PhantomData))
    }
}

impl<T: IscsiTransport> Drop for ModulePin<T> {
    fn drop(&mut self) {
        // SAFETY: Our count keeps the storage as it is.
        let module = unsafe { (*T::STORAGE.get().transport()).owner };
        T::STORAGE.get().users.subtract(1, Release);
        // SAFETY: `new` took this reference.
        unsafe { bindings::module_put(module) };
    }
}

/// What a class session's driver data points to. The fields are dropped in this order.
pub(super) struct SessionData<T: IscsiTransport> {
    host: ScsiHost<T::Session>,
    pub(super) driver: Arc<T::Session>,
    pub(super) class: Arc<Class>,
    /// Until this is set, whoever makes the session is still using it outside the class's mutex.
    pub(super) is_complete: AtomicFlag,
    /// The handle of the endpoint that was bound last. No endpoint has zero.
    pub(super) endpoint: Atomic<u64>,
    pin: ModulePin<T>,
}

/// Makes a session with its host, and calls [`ClassSession::registered`]. The caller then marks the
/// session as complete.
///
/// # Safety
///
/// The transport must be registered during the call.
pub(super) unsafe fn create_session<T: IscsiTransport>(
    limits: &HostLimits,
    make: impl FnOnce(&T::Shared, Arc<Commands>, Arc<Class>) -> Result<Arc<T::Session>>,
) -> Result<*mut bindings::iscsi_cls_session> {
    let storage = T::STORAGE.get();
    // SAFETY: By the caller's guarantee.
    let pin = unsafe { ModulePin::<T>::new() }?;
    let class_template = NonNull::new(storage.class_template.load_acquire()).ok_or(ENODEV)?;
    // SAFETY: The storage is filled, and `pin` keeps it so.
    let shared = unsafe { &storage.common().shared };

    let (commands, class) = (
        Commands::new(limits.can_queue, limits.internal)?,
        Class::new()?,
    );
    let room = KBox::<SessionData<T>>::new_uninit(GFP_KERNEL)?;
    let driver = make(shared, commands.clone(), class.clone())?;
    let undo = ScopeGuard::new_with_data(driver.clone(), |driver| {
        driver.destroy();
        driver.destroyed();
    });
    // SAFETY: The templates are those of `T`, and `pin` outlives the host. `commands` is new.
    let host = unsafe {
        ScsiHost::new(
            storage.host_template(),
            class_template.as_ptr().cast(),
            limits,
            driver.clone(),
            commands,
        )
    }?;
    // SAFETY: The host and the transport are valid.
    let session = NonNull::new(unsafe {
        bindings::iscsi_alloc_session(host.as_ptr(), storage.transport(), 0)
    })
    .ok_or(ENOMEM)?;
    let (raw, entry) = (
        session.as_ptr(),
        KBox::into_raw(room.write(SessionData {
            host,
            driver,
            class: class.clone(),
            is_complete: AtomicFlag::new(false),
            endpoint: Atomic::new(0),
            pin,
        })),
    );

    // SAFETY: The session is ours until it is added, and sysfs finds its driver data set. If it
    // cannot be added, nothing else refers to it or to the entry.
    unsafe {
        (*raw).dd_data = entry.cast();
        if let Err(error) = to_result(bindings::iscsi_add_session(raw, 0)) {
            drop(undo);
            bindings::put_device(&raw mut (*raw).dev);
            drop(KBox::from_raw(entry));
            return Err(error);
        }
        class.id.store((*raw).sid as u32, Release);
    }
    // INVARIANT: The session is registered now.
    *class.session.lock() = Some(ClassObject(session));
    undo.dismiss().registered();
    Ok(raw)
}

/// Gives a session its connection.
///
/// # Safety
///
/// `session` must be registered, have no connection and belong to `entry`, and nothing else may
/// add a connection to it or destroy it during the call.
pub(super) unsafe fn add_connection<T: IscsiTransport>(
    session: *mut bindings::iscsi_cls_session,
    entry: &SessionData<T>,
) -> Result<*mut bindings::iscsi_cls_conn> {
    // SAFETY: The session is registered.
    let connection = unsafe { bindings::iscsi_alloc_conn(session, 0, 0) };
    let connection = NonNull::new(connection).ok_or(ENOMEM)?;
    // SAFETY: The connection is new, and is freed if it cannot be added.
    unsafe {
        to_result(bindings::iscsi_add_conn(connection.as_ptr()))
            .inspect_err(|_| bindings::iscsi_put_conn(connection.as_ptr()))?;
    }
    // INVARIANT: The connection is registered now.
    *entry.class.connection.lock() = Some(ClassObject(connection));
    Ok(connection.as_ptr())
}

/// Removes a session and its host.
///
/// # Safety
///
/// `session` must come from [`create_session::<T>`], have no connection, and not be used again.
pub(super) unsafe fn destroy_session<T: IscsiTransport>(session: *mut bindings::iscsi_cls_session) {
    // SAFETY: The entry lives until it is freed below.
    let entry = unsafe { (*session).dd_data }.cast::<SessionData<T>>();
    // SAFETY: As above. Removing the session waits for its sysfs files and its work items, which
    // are the only other users of the entry.
    let SessionData {
        host,
        driver,
        class,
        pin,
        ..
    } = unsafe {
        (*entry).driver.destroy();
        let class: &Class = &(*entry).class;
        *class.session.lock() = None;
        // The class cancels the recovery timer only if no block is pending.
        bindings::flush_work(&raw mut (*session).block_work);
        bindings::iscsi_remove_session(session);
        KBox::into_inner(KBox::from_raw(entry))
    };
    drop(host);
    // SAFETY: The session has been removed, and this drops our reference. It still holds the host,
    // whose number goes into the event that tells iscsid.
    unsafe { bindings::iscsi_free_session(session) };
    driver.destroyed();
    drop((driver, class));
    drop(pin);
}
