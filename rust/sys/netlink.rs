// SPDX-License-Identifier: GPL-2.0

//! This module provides generic netlink families with strict policies and one multicast group.
//!
//! C header: [`include/net/genetlink.h`](srctree/include/net/genetlink.h)

mod attributes;
mod family;
mod message;
mod policy;

pub use attributes::{NlAttributes, NlaValue};
pub use family::{Description, Family, GenlCommand, GenlError, GenlHandler, GenlRequest, Notifier};
pub use message::GenlMessage;
pub use policy::{NlaPolicy, NlaRule};
