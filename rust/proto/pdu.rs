// SPDX-License-Identifier: GPL-2.0

//! Turns bytes into typed PDUs and back (RFC 7143, section 11, and RFC 7145, section 9).
//!
//! Only this module knows at which offset a field stands. The accessors that take an offset are
//! private to it.

mod control;
mod header;
pub(crate) mod inbound;
pub mod iser;
pub mod opcode;
pub(crate) mod outbound;

pub use control::{
    AsyncEvent, LoginRequest, LoginResponse, LoginStatus, Logout, LogoutResponse, Message,
    TextResponse,
};
pub use header::{padding, Bhs, BHS_LEN};
pub use inbound::sense_in;
pub use outbound::{Outbound, Payload};

pub(crate) use header::NO_TTT;
