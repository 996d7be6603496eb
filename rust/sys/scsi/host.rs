// SPDX-License-Identifier: GPL-2.0

//! This module adds and removes a SCSI host, and passes the callbacks of its template to a driver.

use super::{Commands, ScsiCommand, ScsiResult, Ticket};
use crate::{bindings, compat::AtomicPointer};
use core::{
    marker::PhantomData,
    ptr::{self, NonNull},
};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{rcu, Arc, ArcBorrow, Mutex},
};

/// The driver cannot take a command now. The midlayer will offer it again.
pub struct TargetBusy;

/// The result of a reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    /// The commands in its scope have ended, and the devices can be used.
    Done,
    /// The commands have ended, but the transport is down for now.
    Unreachable,
    /// The next coarser reset is needed.
    Failed,
}

/// What a driver needs of a new device's queue.
#[derive(Default)]
pub struct DeviceLimits {
    /// Pages must not change while they are being written.
    pub stable_writes: bool,
    /// The longest request, in bytes, if the host has [`DmaLimits`] and the device is to have less.
    pub max_length: Option<u32>,
    /// The longest request by default, in bytes. The user can raise it.
    pub preferred_max_length: Option<u32>,
}

/// The size of a host.
pub struct HostLimits {
    /// How many commands it takes at once.
    pub can_queue: u16,
    /// How many commands of its own the driver can have beside those.
    pub internal: u16,
    /// How many of the midlayer's commands one device may have at once.
    pub per_device: u16,
    /// How many hardware queues share the commands. The host gets no more than there are CPUs.
    pub queues: u32,
    /// How many polled ones it has besides, with the same limit. Their numbers follow the others'.
    pub poll_queues: u32,
    /// The highest LUN to scan.
    pub max_lun: u64,
    /// Set if a device may have to reach the buffers.
    pub dma: Option<DmaLimits>,
}

/// The limits of a host whose buffers must each fit one list of whole pages, as for an RDMA key.
#[derive(Clone, Copy)]
pub struct DmaLimits {
    /// The longest buffer, in bytes.
    pub max_length: u32,
    /// The longest command descriptor block.
    pub max_cdb: u16,
}

/// A SCSI low-level driver. [`Self::queue`], [`Self::commit`], [`Self::poll`] and
/// [`Self::timed_out`] must not sleep, and the other methods may.
///
/// The wrapper revokes what an abort or a reset leaves of the commands in its scope.
pub trait ScsiDriver: Send + Sync + Sized + 'static {
    /// What the driver keeps with each device.
    type Device: Default + Send + Sync;

    /// Takes a command for `device`, to end it later with [`Commands::complete`].
    fn queue(&self, request: &ScsiCommand, device: &Self::Device) -> Result<(), TargetBusy>;

    /// A hardware queue's batch has ended without a command that was marked as its last.
    fn commit(&self, queue: u32);

    /// A task waits for commands of this polled hardware queue, and lends its time to end them.
    fn poll(&self, queue: u32);

    /// Describes the queue of a device that was just found.
    fn device_limits(&self) -> DeviceLimits;

    /// The device that was just found is a disk. Nothing above the midlayer has used it yet.
    fn add_disk(&self, lun: u64, device: &Self::Device) -> Result;

    /// The device that was just found is a tape, a changer or an optical drive.
    fn add_removable_medium(&self);

    /// A device is gone, with all of its commands. It need not have been a disk.
    fn remove_device(&self, lun: u64, device: &Self::Device);

    /// A command has timed out. Returns true to give it another period.
    fn timed_out(&self, ticket: Ticket) -> bool;

    /// Ends a command, which may have ended already. Returns false if that takes a reset.
    fn abort(&self, ticket: Ticket) -> bool;

    /// Resets a logical unit.
    fn reset_device(&self, lun: u64) -> Reset;

    /// Resets the target.
    fn reset_target(&self) -> Reset;

    /// The last resort. Every command is revoked afterwards, whatever the result.
    fn reset_host(&self) -> Reset;
}

/// What a host's private data points to.
#[pin_data]
pub(crate) struct Bound<T> {
    pub(crate) driver: Arc<T>,
    commands: Arc<Commands>,
    poll_queues: u32,
    /// Guards the `RESETTING` flags of the commands, by letting one reset run at a time: the midlayer
    /// lets ioctls run resets side by side. Taken in task context.
    #[pin]
    resetting: Mutex<()>,
}

/// # Safety
///
/// `host` must be live for `'a`, and have been made by [`ScsiHost::new`].
#[inline]
unsafe fn private<'a>(host: *mut bindings::Scsi_Host) -> &'a AtomicPointer {
    // SAFETY: The private data is one aligned pointer, which is only written atomically.
    // `running` reads it plainly, but only while nothing writes it.
    unsafe { &*(&raw mut (*host).hostdata).cast() }
}

/// The driver of a host that has requests in flight.
///
/// # Safety
///
/// `host` must come from [`ScsiHost::<T>::new`], and `scsi_remove_host` must not return during
/// `'a`.
#[inline]
unsafe fn running<'a, T>(host: *mut bindings::Scsi_Host) -> &'a Bound<T> {
    // SAFETY: The pointer is set before the host is added, and cleared after it is removed. So
    // nothing writes it now.
    unsafe { &*private(host).read().cast() }
}

/// The driver of a host, for callers such as ioctls that can race with its removal.
///
/// # Safety
///
/// `host` must be live, and come from [`ScsiHost::<T>::new`].
pub(crate) unsafe fn driver_of<T>(host: *mut bindings::Scsi_Host) -> Option<Arc<Bound<T>>> {
    let _guard = rcu::read_lock();
    // SAFETY: The pointer is null or came from `Arc::into_raw`, and that reference is dropped
    // only a grace period after the pointer is cleared.
    unsafe {
        let bound = private(host).load_acquire();
        (!bound.is_null()).then(|| ArcBorrow::from_raw(bound.cast::<Bound<T>>()).into())
    }
}

/// A host that has been added. Dropping it removes the host, and sleeps.
///
/// # Invariants
///
/// It owns a reference to the host, whose private data holds an `Arc<Bound<T>>`.
pub(crate) struct ScsiHost<T> {
    raw: NonNull<bindings::Scsi_Host>,
    is_added: bool,
    _driver: PhantomData<T>,
}

impl<T: ScsiDriver> ScsiHost<T> {
    /// # Safety
    ///
    /// `template` must come from [`template::<T>`], and it and `transport` must outlive the host.
    /// `commands` must not serve any other host.
    pub(crate) unsafe fn new(
        template: *const bindings::scsi_host_template,
        transport: *mut bindings::scsi_transport_template,
        limits: &HostLimits,
        driver: Arc<T>,
        commands: Arc<Commands>,
    ) -> Result<Self> {
        let bound = Arc::pin_init(
            pin_init!(Bound::<T> {
                driver,
                commands,
                poll_queues: limits.poll_queues,
                resetting <- new_mutex!(()),
            }),
            GFP_KERNEL,
        )?;
        // SAFETY: The template is valid.
        let raw = NonNull::new(unsafe {
            bindings::scsi_host_alloc(template, size_of::<*mut c_void>() as c_int)
        })
        .ok_or(ENOMEM)?;
        let host = raw.as_ptr();
        // SAFETY: The host is new and ours alone.
        unsafe {
            private(host).store_release(Arc::into_raw(bound).cast_mut().cast());
            (*host).transportt = transport;
            (*host).can_queue = limits.can_queue.into();
            bindings::rs_scsi_host_set_queues(host, limits.queues, limits.poll_queues);
            (*host).cmd_per_lun = i16::try_from(limits.per_device).unwrap_or(i16::MAX);
            (*host).max_lun = limits.max_lun;
            (*host).max_id = 0;
            (*host).max_channel = 0;
            (*host).max_cmd_len = 32;
            (*host).dma_alignment = 0;
            if let Some(dma) = limits.dma {
                (*host).max_cmd_len = dma.max_cdb.min(32);
                (*host).max_sectors = dma.max_length >> 9;
                (*host).virt_boundary_mask = kernel::page::PAGE_SIZE - 1;
                // Without a value of its own, a queue would take no buffer that splits a sector.
                (*host).dma_alignment = 3;
            }
        }
        // INVARIANT: The private data was set above.
        let mut this = Self {
            raw,
            is_added: false,
            _driver: PhantomData,
        };
        // SAFETY: The host is set up. With no parent it becomes a platform device.
        to_result(unsafe {
            bindings::scsi_add_host_with_dma(host, ptr::null_mut(), ptr::null_mut())
        })?;
        this.is_added = true;
        // The default is mq-deadline, which has one lock for all queues, and knows less of the
        // disks than the target does.
        // SAFETY: The host has been added, so it has its tag set.
        unsafe { bindings::rs_scsi_host_prefer_no_scheduler(host) };
        // Short of memory, the midlayer leaves the transport's part of a host uninitialised, and
        // does not say so.
        // SAFETY: The host has been added, with its transport.
        if !unsafe { bindings::rs_scsi_host_has_transport(host) } {
            return Err(ENOMEM);
        }
        Ok(this)
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::Scsi_Host {
        self.raw.as_ptr()
    }
}

impl<T> Drop for ScsiHost<T> {
    fn drop(&mut self) {
        let host = self.raw.as_ptr();
        // SAFETY: By the invariant, the host and the `Arc` are ours. No request outlives
        // `scsi_remove_host`, and no call of `driver_of` outlives the grace period.
        unsafe {
            if self.is_added {
                bindings::scsi_remove_host(host);
            }
            let bound = private(host).take();
            bindings::synchronize_rcu();
            drop(Arc::<Bound<T>>::from_raw(bound.cast_const().cast()));
            bindings::scsi_host_put(host);
        }
    }
}

/// The template for hosts of driver `T`.
pub(crate) fn template<T: ScsiDriver>(
    module: &'static ThisModule,
    name: &'static CStr,
    proc_name: &'static CStr,
) -> bindings::scsi_host_template {
    let mut template = bindings::scsi_host_template {
        module: module.as_ptr().cast(),
        name: name.as_char_ptr(),
        proc_name: proc_name.as_char_ptr(),
        queuecommand: Some(queue::<T>),
        commit_rqs: Some(commit::<T>),
        map_queues: Some(map_queues::<T>),
        mq_poll: Some(poll::<T>),
        sdev_init: Some(init_device::<T>),
        sdev_configure: Some(configure::<T>),
        sdev_destroy: Some(destroy_device::<T>),
        change_queue_depth: Some(bindings::scsi_change_queue_depth),
        eh_timed_out: Some(timed_out::<T>),
        eh_abort_handler: Some(abort::<T>),
        eh_device_reset_handler: Some(reset::<T, DEVICE>),
        eh_target_reset_handler: Some(reset::<T, TARGET>),
        eh_host_reset_handler: Some(reset::<T, HOST>),
        this_id: -1,
        sg_tablesize: 4096,
        max_sectors: 0xffff,
        max_segment_size: 0xffff << 9,
        dma_boundary: usize::MAX,
        ..Default::default()
    };
    template.set_track_queue_depth(1);
    template.set_skip_settle_delay(1);
    // Not `queuecommand_may_block`: dm-multipath dispatches under RCU, whatever a path asks for.
    template
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn queue<T: ScsiDriver>(
    host: *mut bindings::Scsi_Host,
    command: *mut bindings::scsi_cmnd,
) -> bindings::scsi_qc_status {
    // SAFETY: A request is in flight. The midlayer keeps the command until it is completed or one
    // of the handlers below succeeds, and those revoke it first. Its one other way, through
    // START STOP UNIT, is barred by `begin`.
    let (bound, request) = unsafe {
        let bound = running::<T>(host);
        (bound, bound.commands.begin(command))
    };
    let Some(request) = request else {
        return bindings::SCSI_MLQUEUE_TARGET_BUSY;
    };
    // SAFETY: The command's device is not destroyed while it has a request in flight.
    let device = unsafe { data_of::<T>((*command).device) };
    match bound.driver.queue(&request, device).is_ok() || !bound.commands.withdraw(request.ticket) {
        true => bindings::scsi_qc_status(0),
        false => bindings::SCSI_MLQUEUE_TARGET_BUSY,
    }
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn commit<T: ScsiDriver>(host: *mut bindings::Scsi_Host, queue: u16) {
    // SAFETY: The caller is dispatching on one of the host's queues, which removal waits for.
    unsafe { running::<T>(host) }.driver.commit(queue.into());
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn map_queues<T: ScsiDriver>(host: *mut bindings::Scsi_Host) {
    // SAFETY: The host is being added, and has been given this many polled queues.
    unsafe { bindings::rs_scsi_host_map_queues(host, running::<T>(host).poll_queues) }
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn poll<T: ScsiDriver>(host: *mut bindings::Scsi_Host, queue: c_uint) -> c_int {
    // SAFETY: The caller has entered one of the host's request queues, which removal waits for.
    unsafe { running::<T>(host) }.driver.poll(queue);
    // The command may have ended elsewhere, in a softirq or in another task's poll. This sends the
    // caller to look. After zero, the block layer would go on polling for up to two ticks.
    EAGAIN.to_errno()
}

/// # Safety
///
/// [`init_device::<T>`] must have succeeded for `device`, which must not be destroyed during `'a`.
#[inline]
unsafe fn data_of<'a, T: ScsiDriver>(device: *mut bindings::scsi_device) -> &'a T::Device {
    // SAFETY: By the caller's guarantee, the pointer is that of a live box.
    unsafe { &*(*device).hostdata.cast() }
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn init_device<T: ScsiDriver>(device: *mut bindings::scsi_device) -> c_int {
    kernel::error::from_result(|| {
        let data = KBox::new(T::Device::default(), GFP_KERNEL)?;
        // SAFETY: The device is new, and has had no command. The field is the driver's.
        unsafe { (*device).hostdata = KBox::into_raw(data).cast() };
        Ok(0)
    })
}

/// # Safety
///
/// For the midlayer only, through the template of `T`. It has drained the device's queue.
unsafe extern "C" fn destroy_device<T: ScsiDriver>(device: *mut bindings::scsi_device) {
    // SAFETY: The device is live, and holds its host. Its data is null or the box of `init_device`,
    // and no command is left to use that.
    unsafe {
        let data = (&raw mut (*device).hostdata).replace(ptr::null_mut());
        if !data.is_null() {
            let data = KBox::<T::Device>::from_raw(data.cast());
            if let Some(bound) = driver_of::<T>((*device).host) {
                bound.driver.remove_device((*device).lun, &data);
            }
        }
    }
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn configure<T: ScsiDriver>(
    device: *mut bindings::scsi_device,
    limits: *mut bindings::queue_limits,
) -> c_int {
    // SAFETY: A scan is under way, which removal waits for. `limits` is ours during the call.
    let (driver, limits) = unsafe { (&running::<T>((*device).host).driver, &mut *limits) };
    let wanted = driver.device_limits();
    if wanted.stable_writes {
        limits.features |= bindings::RS_BLK_FEAT_STABLE_WRITES;
    }
    if let Some(length) = wanted.max_length.filter(|_| limits.virt_boundary_mask != 0) {
        limits.max_hw_sectors = limits.max_hw_sectors.min(length >> 9);
    }
    // The block layer refuses a limit below one page.
    if let Some(length) = wanted
        .preferred_max_length
        .filter(|&length| length < 4 << 20)
    {
        limits.max_user_sectors = length.max(kernel::page::PAGE_SIZE as u32) >> 9;
    }
    // SAFETY: The scan holds the device, which has passed `init_device`.
    kernel::error::from_result(|| unsafe {
        if bindings::rs_scsi_device_is_disk(device) {
            driver.add_disk((*device).lun, data_of::<T>(device))?;
        } else if matches!(
            u32::from((*device).type_),
            bindings::TYPE_TAPE
                | bindings::TYPE_WORM
                | bindings::TYPE_ROM
                | bindings::TYPE_MEDIUM_CHANGER
        ) {
            driver.add_removable_medium();
        }
        Ok(0)
    })
}

/// # Safety
///
/// `command` must be a request in flight on a host of `T`, and stay so for `'a`.
unsafe fn in_flight<'a, T>(command: *mut bindings::scsi_cmnd) -> (&'a Bound<T>, Option<Ticket>) {
    // SAFETY: By the caller's guarantee.
    let (bound, tag) = unsafe {
        (
            running::<T>((*(*command).device).host),
            bindings::rs_scsi_cmd_tag(command),
        )
    };
    (
        bound,
        u16::try_from(tag)
            .ok()
            .and_then(|tag| bound.commands.ticket(tag)),
    )
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn timed_out<T: ScsiDriver>(
    command: *mut bindings::scsi_cmnd,
) -> bindings::scsi_timeout_action {
    // SAFETY: The block layer's timeout handler holds the request's queue.
    match unsafe { in_flight::<T>(command) } {
        // No abort could end a write that is held.
        (bound, Some(ticket))
            if bound.commands.is_held(ticket) || bound.driver.timed_out(ticket) =>
        {
            bindings::SCSI_EH_RESET_TIMER
        }
        _ => bindings::SCSI_EH_NOT_HANDLED,
    }
}

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn abort<T: ScsiDriver>(command: *mut bindings::scsi_cmnd) -> c_int {
    // SAFETY: The error handler owns the request until this returns.
    let (bound, ticket) = unsafe { in_flight::<T>(command) };
    if let Some(ticket) = ticket {
        if !bound.driver.abort(ticket) {
            return bindings::FAILED as c_int;
        }
        bound.commands.revoke(ticket, ScsiResult::Aborted);
    }
    bindings::SUCCESS as c_int
}

// The scopes of a reset.
const DEVICE: u8 = 0;
const TARGET: u8 = 1;
const HOST: u8 = 2;

/// # Safety
///
/// For the midlayer only, through the template of `T`.
unsafe extern "C" fn reset<T: ScsiDriver, const SCOPE: u8>(
    command: *mut bindings::scsi_cmnd,
) -> c_int {
    // SAFETY: The midlayer holds the device during the call, and that keeps its host alive. The
    // rest of the command may be a fake, and is not read.
    let (device, lun, bound) = unsafe {
        let device = (*command).device;
        (device, (*device).lun, driver_of::<T>((*device).host))
    };
    let mut result = Reset::Failed;
    if let Some(bound) = bound {
        let _turn = bound.resetting.lock();
        // A host has one target.
        let device = if SCOPE == DEVICE {
            device
        } else {
            ptr::null_mut()
        };
        bound.commands.revoke_after(device, || {
            result = match SCOPE {
                DEVICE => bound.driver.reset_device(lun),
                TARGET => bound.driver.reset_target(),
                _ => bound.driver.reset_host(),
            };
            result != Reset::Failed || SCOPE == HOST
        });
    }
    (match result {
        Reset::Done => bindings::SUCCESS,
        Reset::Unreachable => bindings::FAST_IO_FAIL,
        Reset::Failed => bindings::FAILED,
    }) as c_int
}
