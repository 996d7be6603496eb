// SPDX-License-Identifier: GPL-2.0

//! Instruments for testing the initiator.
//!
//! The target and the relay have a PDU codec of their own, so that a mistake in `proto` does not
//! cancel itself out.

#![forbid(unsafe_code)]

pub mod control;
pub mod framing;
pub mod initiator;
pub mod iser;
pub mod relay;
pub mod script;
pub mod simulator;
pub mod target;
pub mod wire;
