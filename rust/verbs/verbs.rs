// SPDX-License-Identifier: GPL-2.0

//! This crate provides safe wrappers for the RDMA connection manager and the verbs.
//!
//! All of `ib_iser_rs`'s `unsafe` code is here, and it is meant to be sound for any safe caller. It
//! knows nothing of iSER. An [`RdmaConnection`] owns whatever its device can reach, so nothing is
//! freed or given back before the device has let go of it.
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h),
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

mod bindings;
mod buffer;
mod cm;
mod completions;
mod connection;
mod device;
mod fit;
mod keys;
mod posting;
mod queues;
mod receive;
mod send;

pub use cm::Waker;
pub use connection::{Manager, RdmaConnection};
pub use keys::MapError;
pub use posting::{Data, Posting, Refused};
pub use queues::{InvalidatedKey, WorkCompletion};

use kernel::error::Error;

const __LOG_PREFIX: &[u8] = b"ib_iser_rs\0";

/// What a connection needs of its device.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The most receive buffers. A small device gives fewer.
    pub receives: u32,
    /// The longest buffer of a command, in bytes. A small device allows less.
    pub max_transfer: u32,
    /// The longest data in a message that is sent.
    pub max_data: u32,
    /// A head this long is put into the request itself, if it is alone and the device can do that.
    pub inline: u32,
    /// For the peer's connection manager.
    pub private_data: [u8; 4],
}

/// Why a connection has ended, or did not come about.
#[derive(Clone, Copy)]
pub enum RdmaError {
    /// The route has no RDMA device.
    NoDevice,
    /// The device falls short of this limit.
    Unsuitable(&'static str),
    /// With the reason code of a CM reject, or on iWARP an errno, negated.
    Rejected(i32),
    /// Nothing answered.
    Unreachable,
    /// One of the two ends has closed it.
    Closed,
    /// The device is going away.
    DeviceRemoved,
    /// A work request ended with this status.
    Completion(u32),
    /// A call failed.
    Other(Error),
}

impl From<Error> for RdmaError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}
