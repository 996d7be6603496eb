// SPDX-License-Identifier: GPL-2.0

//! Moves the PDUs and the data of a session's connections, and completes its commands.
//!
//! None of this takes a lock of the whole session for a command that goes well.

pub(crate) mod completion;
mod delivery;
pub(crate) mod handlers;
pub(crate) mod poll;
mod rdma;
mod tcp;
pub(crate) mod transmit;
