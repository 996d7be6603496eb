// SPDX-License-Identifier: GPL-2.0

//! What a session can tell the class.

use crate::{bindings, lock::SpinLockBh, new_spinlock_bh};
use core::ptr::NonNull;
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

/// Why a connection has failed, in iscsid's terms.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum ConnectionError {
    /// No closer reason applies.
    Failed = bindings::ISCSI_ERR_CONN_FAILED,
    /// The target broke the protocol.
    Protocol = bindings::ISCSI_ERR_PROTO,
    /// A header digest did not match.
    HeaderDigest = bindings::ISCSI_ERR_HDR_DGST,
    /// A data digest did not match.
    DataDigest = bindings::ISCSI_ERR_DATA_DGST,
    /// The TCP connection was closed.
    Closed = bindings::ISCSI_ERR_TCP_CONN_CLOSE,
    /// The SCSI error handler wants a new session.
    SessionReset = bindings::ISCSI_ERR_SCSI_EH_SESSION_RST,
    /// A ping was not answered.
    PingTimeout = bindings::ISCSI_ERR_NOP_TIMEDOUT,
}

pub(super) struct Registered<T>(pub(super) NonNull<T>);

// SAFETY: The class's objects can be used from any thread.
unsafe impl<T> Send for Registered<T> {}

/// A session's side of its class objects. A call does nothing if its object is not there.
///
/// # Invariants
///
/// A pointer is set only while its object is registered, and is cleared before removal begins.
#[pin_data]
pub struct Class {
    /// Taken in task context.
    #[pin]
    pub(super) session: Mutex<Option<Registered<bindings::iscsi_cls_session>>>,
    /// Taken in task and softirq context.
    #[pin]
    pub(super) connection: SpinLockBh<Option<Registered<bindings::iscsi_cls_conn>>>,
    pub(super) id: Atomic<u32>,
}

impl Class {
    pub(super) fn new() -> Result<Arc<Self>> {
        let class = pin_init!(Self { session <- new_mutex!(None), connection <- new_spinlock_bh!(None), id: Atomic::new(0) });
        Arc::pin_init(class, GFP_KERNEL)
    }

    /// The `N` of `sessionN`, or zero before the session is registered.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }

    fn with_session<R>(
        &self,
        action: impl FnOnce(*mut bindings::iscsi_cls_session) -> R,
    ) -> Option<R> {
        self.session
            .lock()
            .as_ref()
            .map(|session| action(session.0.as_ptr()))
    }

    /// Starts to hold the disks' I/O, and starts the recovery timeout. May sleep.
    pub fn block(&self) {
        // SAFETY: The session is registered.
        self.with_session(|session| unsafe { bindings::iscsi_block_session(session) });
    }

    /// Marks the session as logged in, and lets its disks run. Sleeps.
    pub fn unblock(&self) {
        // SAFETY: The session is registered.
        self.with_session(|session| unsafe { bindings::iscsi_unblock_session(session) });
    }

    /// Fails the I/O of blocked disks, without waiting for the recovery timeout. Sleeps.
    pub fn fail_disks(&self) {
        // SAFETY: The session is registered, so its work item and its device are valid.
        self.with_session(|session| unsafe {
            bindings::flush_work(&raw mut (*session).block_work);
            bindings::scsi_target_unblock(
                &raw mut (*session).dev,
                bindings::SDEV_TRANSPORT_OFFLINE,
            );
        });
    }

    /// Whether a logout has begun to remove the disks. The class has no callback for that.
    pub fn is_unbinding(&self) -> bool {
        // SAFETY: The session is registered. The state is an aligned word, so this is `READ_ONCE`.
        let check = |session: *mut bindings::iscsi_cls_session| unsafe {
            // The work item waits for a running scan before it changes the state.
            bindings::work_busy(&raw mut (*session).unbind_work) != 0
                || matches!(
                    (&raw const (*session).target_state).read_volatile() as u32,
                    bindings::ISCSI_SESSION_TARGET_UNBINDING
                        | bindings::ISCSI_SESSION_TARGET_UNBOUND
                )
        };
        self.with_session(check) == Some(true)
    }

    /// Tells iscsid that the connection has failed. The class then calls `stop` from a worker.
    pub fn report(&self, error: ConnectionError) {
        if let Some(connection) = &*self.connection.lock() {
            // SAFETY: The connection is registered, and the call does not sleep.
            unsafe { bindings::iscsi_conn_error_event(connection.0.as_ptr(), error as u32) }
        }
    }

    /// Hands a PDU to iscsid, and fails with `ESRCH` if it is not there. Task or softirq context.
    pub fn pass_up(&self, header: &[u8; 48], data: &[u8]) -> Result {
        let length = u16::try_from(data.len())?;
        let guard = self.connection.lock();
        let connection = guard.as_ref().ok_or(ENOTCONN)?.0.as_ptr();
        // SAFETY: The connection is registered. The call does not sleep, and only copies 48 bytes
        // of `header` and `length` bytes of `data`.
        to_result(unsafe {
            bindings::iscsi_recv_pdu(
                connection,
                header.as_ptr().cast_mut().cast(),
                data.as_ptr().cast_mut(),
                length.into(),
            )
        })
    }
}
