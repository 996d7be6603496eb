// SPDX-License-Identifier: GPL-2.0

//! Lists the opcodes of PDUs (RFC 7143, section 11.2.1.2).

/// Takes a row for each opcode: its constant, its number and the name of its PDU.
macro_rules! opcodes {
    ($($opcode:ident $number:literal $name:literal;)*) => {
        $(#[doc = $name] pub const $opcode: u8 = $number;)*

        /// The name of a PDU, for messages.
        pub fn name(opcode: u8) -> &'static str {
            match opcode { $($opcode => $name,)* _ => "PDU" }
        }
    };
}

opcodes! {
    NOP_OUT 0x00 "NOP-Out";
    SCSI_COMMAND 0x01 "SCSI Command";
    TMF_REQUEST 0x02 "Task Management Function Request";
    LOGIN_REQUEST 0x03 "Login Request";
    TEXT_REQUEST 0x04 "Text Request";
    DATA_OUT 0x05 "Data-Out";
    LOGOUT_REQUEST 0x06 "Logout Request";
    SNACK 0x10 "SNACK";
    NOP_IN 0x20 "NOP-In";
    SCSI_RESPONSE 0x21 "SCSI Response";
    TMF_RESPONSE 0x22 "Task Management Function Response";
    LOGIN_RESPONSE 0x23 "Login Response";
    TEXT_RESPONSE 0x24 "Text Response";
    DATA_IN 0x25 "Data-In";
    LOGOUT_RESPONSE 0x26 "Logout Response";
    R2T 0x31 "R2T";
    ASYNC_MESSAGE 0x32 "Asynchronous Message";
    REJECT 0x3f "Reject";
}
