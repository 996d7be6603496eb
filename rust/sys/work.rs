// SPDX-License-Identifier: GPL-2.0

//! Work queues of our own, and work items that can be stopped for good.

use crate::{bindings, time::jiffies_from_ms};
use core::ptr::{self, NonNull};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc,
    },
    types::Opaque,
};

pub(crate) const ANY_CPU: c_int = bindings::WORK_CPU_UNBOUND as c_int;

/// Whether the caller is a task, and not an interrupt or a softirq.
#[inline]
pub fn is_in_task() -> bool {
    // SAFETY: It can be called anywhere.
    unsafe { bindings::rs_in_task() }
}

/// A work queue. Dropping it may sleep.
///
/// # Invariants
///
/// `raw` points to a live queue that this value owns.
pub struct Queue {
    raw: NonNull<bindings::workqueue_struct>,
    flags: c_uint,
}

// SAFETY: A work queue can be used and destroyed from any thread.
unsafe impl Send for Queue {}
// SAFETY: A work queue does its own locking.
unsafe impl Sync for Queue {}

impl Queue {
    /// A queue whose items may sleep, and which makes progress when memory is short.
    pub fn for_reclaim(name: &CStr) -> Result<Arc<Self>> {
        Self::new(
            name,
            bindings::WQ_MEM_RECLAIM | bindings::WQ_HIGHPRI | bindings::WQ_PERCPU,
        )
    }

    /// The same, but an item does not preempt the task that has scheduled it.
    pub fn for_batches(name: &CStr) -> Result<Arc<Self>> {
        Self::new(name, bindings::WQ_MEM_RECLAIM | bindings::WQ_PERCPU)
    }

    /// A queue whose items may wait for I/O.
    pub fn for_waiting(name: &CStr) -> Result<Arc<Self>> {
        Self::new(name, bindings::WQ_UNBOUND)
    }

    /// A queue whose items run in softirq context, on the CPU that scheduled them.
    pub fn in_softirq(name: &CStr) -> Result<Arc<Self>> {
        Self::new(name, bindings::WQ_BH | bindings::WQ_PERCPU)
    }

    /// Runs one of the `kernel` crate's work items. There is no form with a delay, whose timer
    /// could outlive the queue.
    pub fn enqueue<W, const ID: u64>(&self, item: W) -> W::EnqueueOutput
    where
        W: kernel::workqueue::RawWorkItem<ID> + Send + 'static,
    {
        // SAFETY: The queue is live while `self` is.
        unsafe { kernel::workqueue::Queue::from_raw(self.raw.as_ptr().cast()) }.enqueue(item)
    }

    /// Waits until the queue is empty. Sleeps.
    pub fn drain(&self) {
        // SAFETY: The queue is live.
        unsafe { bindings::drain_workqueue(self.raw.as_ptr()) }
    }

    fn new(name: &CStr, flags: c_uint) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, which the call copies.
        let queue = unsafe { bindings::rs_alloc_workqueue(name.as_char_ptr(), flags) };
        // INVARIANT: The queue was just made.
        let queue = Self {
            raw: NonNull::new(queue).ok_or(ENOMEM)?,
            flags,
        };
        Ok(Arc::new(queue, GFP_KERNEL)?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours. No `Work` is on it, because each holds a reference to it, and the
        // call waits for any other item.
        unsafe { bindings::destroy_workqueue(self.raw.as_ptr()) }
    }
}

/// A function to run on a [`Queue`], never twice at once. Scheduling it does nothing unless an
/// [`Enabled`] exists for it.
///
/// # Invariants
///
/// `work` is initialised. It is enabled only while an [`Enabled`] exists, which keeps this value
/// alive, and `owner` then points to the `T` that the [`Enabled`] also keeps alive.
#[pin_data]
#[repr(C)]
pub struct Work<T> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    queue: Arc<Queue>,
    run: fn(&T),
    owner: Atomic<*mut c_void>,
}

// SAFETY: A disabled work item is plain memory, and `Work` owns no `T`.
unsafe impl<T: Sync> Send for Work<T> {}
// SAFETY: The work queue functions do their own locking, and `T` is only ever shared.
unsafe impl<T: Sync> Sync for Work<T> {}

impl<T: Send + Sync + 'static> Work<T> {
    /// Makes a disabled work item. May sleep.
    pub fn new(queue: &Arc<Queue>, run: fn(&T)) -> Result<Arc<Self>> {
        let flags = queue.flags;
        let work = Opaque::ffi_init(move |work| {
            // SAFETY: `work` is valid for writes and pinned, and is initialised by the first call.
            unsafe {
                bindings::rs_init_delayed_work(work, Some(Self::trampoline), flags);
                bindings::disable_delayed_work(work);
            }
        });
        let (queue, owner) = (queue.clone(), Atomic::new(ptr::null_mut()));
        // INVARIANT: The item starts out disabled.
        Arc::pin_init(
            pin_init!(Self { work <- work, queue, run, owner }),
            GFP_KERNEL,
        )
    }

    /// Lets the item run on `owner` until the result is dropped.
    pub fn enable(self: &Arc<Self>, owner: Arc<T>) -> Result<Enabled<T>> {
        let pointer = Arc::as_ptr(&owner).cast_mut().cast();
        self.owner
            .cmpxchg(ptr::null_mut(), pointer, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: The item is initialised, and disabled because `owner` was null.
        unsafe { bindings::enable_delayed_work(self.work.get()) };
        // INVARIANT: The result keeps both alive.
        Ok(Enabled {
            work: self.clone(),
            _owner: owner,
        })
    }

    /// Runs the item after a delay, unless it is pending already. Any context.
    #[inline]
    pub fn schedule_in(&self, milliseconds: u32) {
        let delay = jiffies_from_ms(milliseconds);
        // SAFETY: The queue and the item are live, and the item is queued only if it is enabled.
        unsafe {
            bindings::queue_delayed_work_on(
                ANY_CPU,
                self.queue.raw.as_ptr(),
                self.work.get(),
                delay,
            )
        };
    }

    /// Runs the item now, even if it is pending with a delay. Any context.
    pub fn hasten(&self) {
        // SAFETY: As in `schedule_in`.
        unsafe {
            bindings::mod_delayed_work_on(ANY_CPU, self.queue.raw.as_ptr(), self.work.get(), 0)
        };
    }

    /// # Safety
    ///
    /// Only a work queue may call this, for the item of a `Work<T>`.
    unsafe extern "C" fn trampoline(work: *mut bindings::work_struct) {
        // SAFETY: `work` is the first field of the first field of a `Work<T>`. That is enabled, or
        // `Enabled::drop` is waiting for this call, so it is alive.
        let this = unsafe { &*work.cast::<Self>() };
        // SAFETY: For the same reason, `owner` points to a live `T`.
        (this.run)(unsafe { &*this.owner.load(Acquire).cast::<T>() });
    }
}

/// Keeps a [`Work`] enabled. Dropping it cancels the item and waits for it, so that may sleep,
/// and must not be done by the item itself.
pub struct Enabled<T> {
    work: Arc<Work<T>>,
    _owner: Arc<T>,
}

impl<T> Drop for Enabled<T> {
    fn drop(&mut self) {
        // SAFETY: The item is initialised.
        unsafe { bindings::disable_delayed_work_sync(self.work.work.get()) };
        self.work.owner.store(ptr::null_mut(), Release);
    }
}
