// SPDX-License-Identifier: GPL-2.0

//! The login phase.

mod upgrade;

pub use upgrade::Upgrade;
