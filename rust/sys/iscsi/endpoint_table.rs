// SPDX-License-Identifier: GPL-2.0

//! This module keeps the endpoints that a transport has made for iscsid.
//!
//! The class does not know which transport an endpoint belongs to, and can pass one that has been
//! destroyed. So each transport keeps a table, and an endpoint that is not in it is left alone.

use super::IscsiEndpoint;
use crate::bindings;
use core::ptr::NonNull;
use kernel::{new_mutex, prelude::*, sync::Mutex};

pub(super) type RawEndpoint = *mut bindings::iscsi_endpoint;

/// Bounds the table, because an iscsid that is killed leaves its endpoints behind.
const MAX_ENDPOINTS: usize = 8192;

/// # Invariants
///
/// `raw` is a registered endpoint, which this value is to destroy.
struct Row<E: IscsiEndpoint> {
    raw: NonNull<bindings::iscsi_endpoint>,
    endpoint: E,
}

// SAFETY: The class's endpoints can be used from any thread, and `E` is `Send`.
unsafe impl<E: IscsiEndpoint> Send for Row<E> {}

impl<E: IscsiEndpoint> Drop for Row<E> {
    fn drop(&mut self) {
        self.endpoint.close();
        // SAFETY: By the invariant.
        unsafe { bindings::iscsi_destroy_endpoint(self.raw.as_ptr()) }
    }
}

/// A transport's endpoints. Dropping it destroys those that are left. The mutex guards the list,
/// and is taken in task context, from the class's callbacks.
pub(super) struct EndpointTable<E: IscsiEndpoint>(Pin<KBox<Mutex<KVVec<Row<E>>>>>);

impl<E: IscsiEndpoint> EndpointTable<E> {
    pub(super) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVVec::new()), GFP_KERNEL).map(Self)
    }

    pub(super) fn add(&self, endpoint: E) -> Result<RawEndpoint> {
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

    pub(super) fn get(&self, raw: RawEndpoint) -> Result<E> {
        let rows = self.0.lock();
        let row = rows.iter().find(|row| row.raw.as_ptr() == raw);
        Ok(row.ok_or(EINVAL)?.endpoint.clone())
    }

    pub(super) fn remove(&self, raw: RawEndpoint) {
        let mut rows = self.0.lock();
        let index = rows.iter().position(|row| row.raw.as_ptr() == raw);
        let row = index.map(|index| rows.remove(index));
        drop(rows);
        drop(row);
    }
}
