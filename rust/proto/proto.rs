// SPDX-License-Identifier: GPL-2.0

//! Implements the initiator's side of iSCSI (RFC 7143), as state machines that decide and never
//! act.
//!
//! Inputs are `handle_*`, outputs are `poll_*`, and time is an argument. The crate does no I/O,
//! allocates nothing and never sees a command's data. It must not panic, because the kernel runs
//! it in softirq context on bytes that a target chose.

// Kbuild passes `no_std` itself, and warns when it is repeated.
#![cfg_attr(not(any(kbuild, test)), no_std)]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

pub mod address;
pub mod cid;
pub mod command;
pub mod connection;
pub mod departure;
pub mod discovery;
pub mod errno;
pub mod failure;
pub mod feature;
pub mod framer;
pub mod gate;
pub mod host;
pub mod iser;
mod itt;
mod kinds;
pub mod latency;
pub mod login;
pub mod losses;
mod management;
pub mod nexus;
pub mod params;
pub mod pdu;
pub mod placement;
pub mod product;
mod retry;
mod runs;
pub mod sense;
pub mod serial;
pub mod session;
pub mod stats;
mod task;
pub mod text;
pub mod time;
pub mod trouble;
pub mod window;

/// Widens a length. Lossless on every architecture that Linux supports.
#[inline]
pub const fn usize_from(length: u32) -> usize {
    length as usize
}

/// Narrows a length, saturating.
#[inline]
pub fn u32_from(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}
