// SPDX-License-Identifier: GPL-2.0

//! The registration of a transport, and the life of its sessions.

use super::{callbacks, class::Registered, endpoints, Class, EndpointOf, Session, Transport};
use crate::{
    bindings,
    scsi::{self, Commands, Host, HostLimits},
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    mem::MaybeUninit,
    ops::Deref,
    ptr::{self, NonNull},
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Full, Release},
        Arc,
    },
    types::{Opaque, ScopeGuard},
};

/// Static room for a registration. The class's callbacks carry no context, and userspace knows a
/// transport by its address.
///
/// # Invariants
///
/// Whoever takes `users` from zero may write the cells, and does so before registering. They are then
/// initialised, and unchanged, for as long as the class can call us. `class_template` is null
/// until the registration is complete.
pub struct Storage<T: Transport> {
    users: Atomic<u32>,
    transport: Opaque<bindings::iscsi_transport>,
    host_template: Opaque<bindings::scsi_host_template>,
    class_template: Atomic<*mut c_void>,
    common: UnsafeCell<MaybeUninit<Common<T>>>,
}

/// The endpoints come first, because closing them may need what is shared.
pub(super) struct Common<T: Transport> {
    pub(super) endpoints: endpoints::Table<EndpointOf<T>>,
    pub(super) shared: T::Shared,
}

// SAFETY: By the invariants, the cells have one writer or only readers. `Common` is `Sync`.
unsafe impl<T: Transport> Sync for Storage<T> {}

impl<T: Transport> Storage<T> {
    /// Unclaimed room.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            users: Atomic::new(0),
            transport: Opaque::uninit(),
            host_template: Opaque::uninit(),
            class_template: Atomic::new(ptr::null_mut()),
            common: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// This room, in the form that a constant can hold.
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
pub struct StorageRef<T: Transport>(*const Storage<T>);

impl<T: Transport> StorageRef<T> {
    pub(super) fn get(&self) -> &'static Storage<T> {
        // SAFETY: The pointer was made from a `'static` reference.
        unsafe { &*self.0 }
    }
}

impl<T: Transport> Deref for StorageRef<T> {
    type Target = Storage<T>;

    fn deref(&self) -> &Storage<T> {
        self.get()
    }
}

/// A registered transport. Each session pins the module, so this is meant to be dropped at module
/// exit. Dropped earlier, it waits until the last session is gone.
pub struct Registration<T: Transport>(PhantomData<T>);

/// The count in `Storage::users` that stands for the registration. Each session adds one.
const REGISTERED: u32 = 1;

impl<T: Transport> Registration<T> {
    /// Registers the transport. Fails with `EEXIST` if the class refuses the name. May sleep.
    pub fn new(module: &'static ThisModule, shared: T::Shared) -> Result<Self> {
        let (storage, endpoints) = (T::STORAGE, endpoints::Table::new()?);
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
        storage.class_template.store(class_template.cast(), Release);
        Ok(Self(PhantomData))
    }

    /// What the transport's sessions share, if it is registered.
    pub fn shared() -> Option<T::Shared> {
        let storage = T::STORAGE;
        let mut users = storage.users.load(Acquire);
        while let Err(current) =
            storage
                .users
                .cmpxchg(users, users.checked_add(1).filter(|_| users > 0)?, Full)
        {
            users = current;
        }
        let is_registered = !storage.class_template.load(Acquire).is_null();
        // SAFETY: We were counted before we saw the template, so the storage stays filled.
        let shared = is_registered.then(|| unsafe { storage.common() }.shared.clone());
        storage.users.fetch_sub(1, Release);
        shared
    }

    /// Makes a session with its connection, which iscsid leaves alone. May sleep.
    ///
    /// `make` stands in for [`Transport::create`]. The session ends through [`Class::destroy`],
    /// also if the inner result says that [`Session::registered`] has failed or that the session
    /// has not got its connection. The class may have found it by then, so it cannot be freed here.
    pub fn create_session(
        &self,
        limits: &HostLimits,
        make: impl FnOnce(Arc<Commands>, Arc<Class>) -> Result<Arc<T::Session>>,
    ) -> Result<(Arc<T::Session>, Result)> {
        // SAFETY: The transport is registered while `self` lives. The class can find the session,
        // but our callbacks leave it alone until it is marked as complete, so it stays registered.
        unsafe {
            let session = create_session::<T>(limits, |_, commands, class| make(commands, class))?;
            let entry = &*(*session).dd_data.cast::<Entry<T>>();
            let driver = entry.driver.clone();
            let registered = driver.clone().registered();
            let connection = registered.and_then(|()| add_connection(session, entry));
            entry.is_complete.store(true, Release);
            Ok((driver, connection.map(|_| ())))
        }
    }
}

/// # Safety
///
/// The storage must be claimed and filled, and nothing may use it any more.
unsafe fn release<T: Transport>() {
    // SAFETY: By the caller's guarantee.
    unsafe { (*T::STORAGE.common.get()).assume_init_drop() };
    T::STORAGE.users.fetch_sub(REGISTERED, Release);
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        let storage = T::STORAGE;
        // A session is counted before it looks at the template, so none can start after this.
        storage.class_template.xchg(ptr::null_mut(), Full);
        while storage.users.load(Acquire) != REGISTERED {
            crate::time::sleep_ms(100);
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

/// Counts a session in its transport's storage, and pins the module.
struct ModulePin<T: Transport>(PhantomData<T>);

impl<T: Transport> ModulePin<T> {
    /// # Safety
    ///
    /// The transport must be registered during the call.
    unsafe fn new() -> Result<Self> {
        // SAFETY: By the caller's guarantee. A null module is allowed.
        if !unsafe { bindings::try_module_get((*T::STORAGE.transport()).owner) } {
            return Err(ENODEV);
        }
        T::STORAGE.users.fetch_add(1, Full);
        Ok(Self(PhantomData))
    }
}

impl<T: Transport> Drop for ModulePin<T> {
    fn drop(&mut self) {
        // SAFETY: Our count keeps the storage as it is.
        let module = unsafe { (*T::STORAGE.transport()).owner };
        T::STORAGE.users.fetch_sub(1, Release);
        // SAFETY: `new` took this reference.
        unsafe { bindings::module_put(module) };
    }
}

/// What a class session's driver data points to. The fields are dropped in this order.
pub(super) struct Entry<T: Transport> {
    host: Host<T::Session>,
    pub(super) driver: Arc<T::Session>,
    pub(super) class: Arc<Class>,
    /// Until this is set, whoever makes the session is still using it outside the class's mutex.
    pub(super) is_complete: AtomicFlag,
    /// The handle of the endpoint that was bound last. No endpoint has zero.
    pub(super) endpoint: Atomic<u64>,
    pin: ModulePin<T>,
}

/// Makes a session with its host. The caller calls [`Session::registered`], and then marks the
/// session as complete.
///
/// # Safety
///
/// The transport must be registered during the call.
pub(super) unsafe fn create_session<T: Transport>(
    limits: &HostLimits,
    make: impl FnOnce(&T::Shared, Arc<Commands>, Arc<Class>) -> Result<Arc<T::Session>>,
) -> Result<*mut bindings::iscsi_cls_session> {
    let storage = T::STORAGE;
    // SAFETY: By the caller's guarantee.
    let pin = unsafe { ModulePin::<T>::new() }?;
    let class_template = NonNull::new(storage.class_template.load(Acquire)).ok_or(ENODEV)?;
    // SAFETY: The storage is filled, and `pin` keeps it so.
    let shared = unsafe { &storage.common().shared };

    let (commands, class) = (
        Commands::new(limits.can_queue, limits.internal)?,
        Class::new()?,
    );
    let room = KBox::<Entry<T>>::new_uninit(GFP_KERNEL)?;
    let driver = make(shared, commands.clone(), class.clone())?;
    let undo = ScopeGuard::new_with_data(driver.clone(), |driver| {
        driver.destroy();
        driver.destroyed();
    });
    // SAFETY: The templates are those of `T`, and `pin` outlives the host. `commands` is new.
    let host = unsafe {
        Host::new(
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
        KBox::into_raw(room.write(Entry {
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
    *class.session.lock() = Some(Registered(session));
    undo.dismiss();
    Ok(raw)
}

/// Gives a session its connection.
///
/// # Safety
///
/// `session` must be registered, have no connection and belong to `entry`, and nothing else may
/// add a connection to it or destroy it during the call.
pub(super) unsafe fn add_connection<T: Transport>(
    session: *mut bindings::iscsi_cls_session,
    entry: &Entry<T>,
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
    *entry.class.connection.lock() = Some(Registered(connection));
    Ok(connection.as_ptr())
}

/// Removes a session and its host.
///
/// # Safety
///
/// `session` must come from [`create_session::<T>`], have no connection, and not be used again.
pub(super) unsafe fn destroy_session<T: Transport>(session: *mut bindings::iscsi_cls_session) {
    // SAFETY: The entry lives until it is freed below.
    let entry = unsafe { (*session).dd_data }.cast::<Entry<T>>();
    // SAFETY: As above. Removing the session waits for its sysfs files and its work items, which
    // are the only other users of the entry.
    let Entry {
        host,
        driver,
        class,
        pin,
        ..
    } = unsafe {
        (*entry).driver.destroy();
        *(*entry).class.session.lock() = None;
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
