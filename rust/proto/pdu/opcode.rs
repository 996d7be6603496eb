// SPDX-License-Identifier: GPL-2.0

//! The opcodes of PDUs, as RFC 7143 lists them in section 11.2.1.2.

#![allow(missing_docs)]

pub const NOP_OUT: u8 = 0x00;
pub const SCSI_COMMAND: u8 = 0x01;
pub const TMF_REQUEST: u8 = 0x02;
pub const LOGIN_REQUEST: u8 = 0x03;
pub const TEXT_REQUEST: u8 = 0x04;
pub const DATA_OUT: u8 = 0x05;
pub const LOGOUT_REQUEST: u8 = 0x06;
pub const SNACK: u8 = 0x10;
pub const NOP_IN: u8 = 0x20;
pub const SCSI_RESPONSE: u8 = 0x21;
pub const TMF_RESPONSE: u8 = 0x22;
pub const LOGIN_RESPONSE: u8 = 0x23;
pub const TEXT_RESPONSE: u8 = 0x24;
pub const DATA_IN: u8 = 0x25;
pub const LOGOUT_RESPONSE: u8 = 0x26;
pub const R2T: u8 = 0x31;
pub const ASYNC_MESSAGE: u8 = 0x32;
pub const REJECT: u8 = 0x3f;

/// The name of a PDU, for messages.
pub fn name(opcode: u8) -> &'static str {
    match opcode {
        NOP_OUT => "NOP-Out",
        SCSI_COMMAND => "SCSI Command",
        TMF_REQUEST => "Task Management Function Request",
        LOGIN_REQUEST => "Login Request",
        TEXT_REQUEST => "Text Request",
        DATA_OUT => "Data-Out",
        LOGOUT_REQUEST => "Logout Request",
        SNACK => "SNACK",
        NOP_IN => "NOP-In",
        SCSI_RESPONSE => "SCSI Response",
        TMF_RESPONSE => "Task Management Function Response",
        LOGIN_RESPONSE => "Login Response",
        TEXT_RESPONSE => "Text Response",
        DATA_IN => "Data-In",
        LOGOUT_RESPONSE => "Logout Response",
        R2T => "R2T",
        ASYNC_MESSAGE => "Asynchronous Message",
        REJECT => "Reject",
        _ => "PDU",
    }
}
