// SPDX-License-Identifier: GPL-2.0

//! This program checks the command slots under loom. It is built on the host, as a test of the
//! `interleavings` crate, from the same files as the module.
//!
//! Beside what a test asserts, loom fails it if an access to a slot's cells or to a command is not
//! ordered against the midlayer's use of that command, or against the slot's next dispatch.

// The files under test get their `UnsafeCell` from `core`, so this crate stands in for that too.
extern crate self as core;
extern crate self as kernel;

pub use interleavings::{atomic, compat, prelude, sync, time, types};
pub use std::{clone, cmp, default, fmt, marker, option, ptr};

mod bindings;
mod cell;
mod midlayer;
mod races;

#[path = "../buffers.rs"]
mod buffers;
#[allow(dead_code)]
#[path = "../commands.rs"]
mod commands;
#[allow(dead_code)]
#[path = "../hold.rs"]
mod hold;
#[path = "../internal.rs"]
mod internal;
#[allow(dead_code)]
#[path = "../lease.rs"]
mod lease;
#[allow(dead_code)]
#[path = "../loan.rs"]
mod loan;
#[allow(dead_code)]
#[path = "../../memory.rs"]
mod memory;
#[allow(dead_code)]
#[path = "../slot.rs"]
mod slot;

use commands::Commands;
use loan::Loan;
use slot::{DataDirection, ScsiResult, Ticket};
