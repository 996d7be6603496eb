// SPDX-License-Identifier: GPL-2.0

//! The layout of PDUs (RFC 7143, section 11): raw fields here, checked forms in the submodules.

pub(crate) mod inbound;
pub(crate) mod outbound;

pub use inbound::sense_in;
pub use outbound::{Outbound, Payload};

use crate::{failure::Failure, params::Digests};

/// The length of the basic header segment.
pub const BHS_LEN: usize = 48;

/// The target transfer tag that stands for none.
pub(crate) const NO_TTT: u32 = u32::MAX;

/// The F bit of byte 1, which is the T bit in login PDUs.
pub(crate) const FINAL: u8 = 0x80;

/// The C bit of byte 1 in Login and Text PDUs.
pub(crate) const CONTINUE: u8 = 0x40;

/// The I bit of byte 0.
pub(crate) const IMMEDIATE: u8 = 0x40;

/// How many bytes of padding follow a data segment.
#[inline]
pub const fn padding(length: u32) -> u32 {
    length.wrapping_neg() & 3
}

/// The opcodes of section 11.2.1.2.
#[allow(missing_docs)]
pub mod opcode {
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
}

/// A basic header segment, unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bhs(pub [u8; BHS_LEN]);

impl Default for Bhs {
    #[inline]
    fn default() -> Self {
        Self([0; BHS_LEN])
    }
}

impl Bhs {
    /// A header that is zero but for its first two bytes.
    #[inline]
    pub(crate) fn new(first: u8, flags: u8) -> Self {
        let mut bhs = Self::default();
        bhs.set::<0, 2>([first, flags]);
        bhs
    }

    #[inline]
    pub(crate) fn get<const AT: usize, const N: usize>(&self) -> [u8; N] {
        const { assert!(AT + N <= BHS_LEN) };
        let field = self.0.get(AT..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    #[inline]
    pub(crate) fn set<const AT: usize, const N: usize>(&mut self, value: [u8; N]) {
        const { assert!(AT + N <= BHS_LEN) };
        if let Some(field) = self.0.get_mut(AT..).and_then(<[u8]>::first_chunk_mut) {
            *field = value;
        }
    }

    /// The byte at offset `AT`.
    #[inline]
    pub fn byte<const AT: usize>(&self) -> u8 {
        u8::from_be_bytes(self.get::<AT, 1>())
    }

    /// The big-endian word at offset `AT`.
    #[inline]
    pub fn word<const AT: usize>(&self) -> u32 {
        u32::from_be_bytes(self.get::<AT, 4>())
    }

    #[inline]
    pub(crate) fn set_word<const AT: usize>(&mut self, value: u32) {
        self.set::<AT, 4>(value.to_be_bytes());
    }

    /// The opcode, without the I bit.
    #[inline]
    pub fn opcode(&self) -> u8 {
        self.byte::<0>() & 0x3f
    }

    pub(crate) fn is_immediate(&self) -> bool {
        self.byte::<0>() & IMMEDIATE != 0
    }

    #[inline]
    pub(crate) fn flags(&self) -> u8 {
        self.byte::<1>()
    }

    /// DataSegmentLength.
    #[inline]
    pub fn data_length(&self) -> u32 {
        self.word::<4>() & 0xff_ffff
    }

    /// TotalAHSLength, in bytes.
    #[inline]
    pub(crate) fn ahs_length(&self) -> u32 {
        u32::from(self.byte::<4>()) << 2
    }

    /// Sets DataSegmentLength, and TotalAHSLength to zero.
    #[inline]
    pub(crate) fn set_data_length(&mut self, length: u32) {
        self.set_word::<4>(length & 0xff_ffff);
    }

    /// The length of the whole PDU.
    #[inline]
    pub(crate) fn wire_length(&self, digests: Digests) -> u32 {
        let length = self.data_length();
        let words = u32::from(self.byte::<4>())
            .wrapping_add(12)
            .wrapping_add(digests.header.into())
            .wrapping_add((digests.data && length != 0).into());
        words
            .wrapping_mul(4)
            .wrapping_add(length)
            .wrapping_add(padding(length))
    }

    pub(crate) fn malformed(&self, field: &'static str, value: u32) -> Failure {
        let opcode = self.opcode();
        Failure::Malformed {
            opcode,
            field,
            value,
        }
    }
}
