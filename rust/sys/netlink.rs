// SPDX-License-Identifier: GPL-2.0

//! Generic netlink families with strict policies and one multicast group.
//!
//! C header: [`include/net/genetlink.h`](srctree/include/net/genetlink.h)

mod attributes;
mod family;
mod message;
mod policy;

pub use attributes::{Attributes, Value};
pub use family::{Command, Description, Family, Handler, Notifier, Refusal, Request};
pub use message::Message;
pub use policy::{Policy, Rule};
