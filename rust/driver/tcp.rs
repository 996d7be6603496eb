// SPDX-License-Identifier: GPL-2.0

//! The data mover for TCP.

pub(crate) mod receive;
pub(crate) mod send;
