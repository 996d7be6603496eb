// SPDX-License-Identifier: GPL-2.0

//! The SCSI midlayer's side of a session: its commands, its error handler and its disks.

mod disks;
mod host;
