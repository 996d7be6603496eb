// SPDX-License-Identifier: GPL-2.0

//! This module registers a transport with the class, and makes sessions that are not iscsid's.

use super::{
    callbacks,
    endpoint_table::EndpointTable,
    lifetime::{add_connection, create_session, SessionData},
    storage::Common,
    Class, IscsiTransport,
};
use crate::{
    bindings,
    compat::Subtract,
    scsi::{self, Commands, HostLimits},
};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Full, Release},
        Arc,
    },
    time::{delay::fsleep, Delta},
};

/// A registered transport. Each session pins the module, so this is meant to be dropped at module
/// exit. Dropped earlier, it waits until the last session is gone.
pub struct Registration<T: IscsiTransport>(PhantomData<T>);

/// The count in `Storage::users` that stands for the registration. Each session adds one.
const REGISTERED: u32 = 1;

impl<T: IscsiTransport> Registration<T> {
    /// Registers the transport. Fails with `EEXIST` if the class refuses the name. May sleep.
    pub fn new(module: &'static ThisModule, shared: T::Shared) -> Result<Self> {
        let (storage, endpoints) = (T::STORAGE.get(), EndpointTable::new()?);
        storage
            .users
            .cmpxchg(0, REGISTERED, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: We have claimed the storage, and fill it before the class learns of it.
        let class_template = unsafe {
            (*storage.common.get()).write(Common { endpoints, shared });
            storage
                .host_template
                .get()
                .write(scsi::template::<T::Session>(
                    module,
                    T::DESCRIPTION,
                    T::PROC_NAME,
                ));
            storage
                .transport
                .get()
                .write(callbacks::transport::<T>(module));
            bindings::iscsi_register_transport(storage.transport.get())
        };
        if class_template.is_null() {
            // SAFETY: The class does not know us, so nothing uses the storage.
            unsafe { release::<T>() };
            return Err(EEXIST);
        }
        storage.class_template.store_release(class_template.cast());
        Ok(Self(PhantomData))
    }

    /// What the transport's sessions share, if it is registered.
    pub fn shared() -> Option<T::Shared> {
        let storage = T::STORAGE.get();
        let mut users = storage.users.load(Acquire);
        while let Err(current) =
            storage
                .users
                .cmpxchg(users, users.checked_add(1).filter(|_| users > 0)?, Full)
        {
            users = current;
        }
        let is_registered = !storage.class_template.load_acquire().is_null();
        // SAFETY: We were counted before we saw the template, so the storage stays filled.
        let shared = is_registered.then(|| unsafe { storage.common() }.shared.clone());
        storage.users.subtract(1, Release);
        shared
    }

    /// Makes a session with its connection, which iscsid leaves alone. May sleep.
    ///
    /// `make` stands in for [`IscsiTransport::create`]. The session ends through
    /// [`Class::destroy`], also if the inner result says that it has not got its connection. The
    /// class may have found it by then, so it cannot be freed here.
    pub fn create_session(
        &self,
        limits: &HostLimits,
        make: impl FnOnce(Arc<Commands>, Arc<Class>) -> Result<Arc<T::Session>>,
    ) -> Result<(Arc<T::Session>, Result)> {
        // SAFETY: The transport is registered while `self` lives. The class can find the session,
        // but our callbacks leave it alone until it is marked as complete, so it stays registered.
        unsafe {
            let session = create_session::<T>(limits, |_, commands, class| make(commands, class))?;
            let entry = &*(*session).dd_data.cast::<SessionData<T>>();
            let driver = entry.driver.clone();
            let connection = add_connection(session, entry);
            entry.is_complete.store(true, Release);
            Ok((driver, connection.map(|_| ())))
        }
    }
}

/// # Safety
///
/// The storage must be claimed and filled, and nothing may use it any more.
unsafe fn release<T: IscsiTransport>() {
    // SAFETY: By the caller's guarantee.
    unsafe { (*T::STORAGE.get().common.get()).assume_init_drop() };
    T::STORAGE.get().users.subtract(REGISTERED, Release);
}

impl<T: IscsiTransport> Drop for Registration<T> {
    fn drop(&mut self) {
        let storage = T::STORAGE.get();
        // A session is counted before it looks at the template, so none can start after this.
        storage.class_template.take();
        while storage.users.load(Acquire) != REGISTERED {
            fsleep(Delta::from_millis(100));
        }
        // SAFETY: The transport is registered and has no sessions. Unregistering waits for running
        // callbacks. The grace period is for a worker that has just dropped the last session's
        // module reference, and is still on its way out of our code.
        unsafe {
            bindings::iscsi_unregister_transport(storage.transport.get());
            bindings::rs_synchronize_rcu_tasks();
            release::<T>();
        }
    }
}
