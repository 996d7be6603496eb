// SPDX-License-Identifier: GPL-2.0

//! This module wraps SCSI hosts, and gives a driver safe access to the midlayer's commands.
//!
//! C header: [`include/scsi/scsi_host.h`](srctree/include/scsi/scsi_host.h)

mod buffers;
mod commands;
mod disk;
mod hold;
mod host;
mod internal;
mod lease;
mod loan;
mod slot;

pub use commands::{Attempts, Commands, ScsiCommand};
pub use disk::{Capacity, Disk};
pub use host::{DeviceLimits, DmaLimits, HostLimits, Reset, ScsiDriver, TargetBusy};
pub use lease::Lease;
pub use loan::Loan;
pub use slot::{DataDirection, ScsiResult, Ticket};

pub(crate) use host::{driver_of, template, ScsiHost};
