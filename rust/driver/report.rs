// SPDX-License-Identifier: GPL-2.0

//! Tells the user of a session: as netlink replies, as netlink events, and in the kernel log.

mod connections;
pub(crate) mod description;
pub(crate) mod fields;
mod findings;
pub(crate) mod notices;
mod settings;
pub(crate) mod statistics;
