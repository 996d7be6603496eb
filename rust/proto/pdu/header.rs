// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the fields of the basic header segment (RFC 7143, section 11.2.1) that many PDUs
//! share.

use super::opcode;
use crate::{
    failure::Failure,
    itt::Itt,
    params::Digests,
    serial::{CmdSn, StatSn},
};

/// The length of the basic header segment.
pub const BHS_LEN: usize = 48;

/// The target transfer tag that stands for none.
pub(crate) const NO_TTT: u32 = u32::MAX;

/// The F bit of byte 1, which is the T bit in login PDUs.
pub(super) const FINAL: u8 = 0x80;

/// The C bit of byte 1 in Login and Text PDUs.
pub(super) const CONTINUE: u8 = 0x40;

/// The S bit of byte 1 in a Data-In.
pub(super) const HAS_STATUS: u8 = 0x01;

/// The I bit of byte 0.
pub(super) const IMMEDIATE: u8 = 0x40;

/// How many bytes of padding follow a data segment.
#[inline]
pub const fn padding(length: u32) -> u32 {
    length.wrapping_neg() & 3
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
    pub(super) fn new(first: u8, flags: u8) -> Self {
        let mut bhs = Self::default();
        bhs.set::<0, 2>([first, flags]);
        bhs
    }

    #[inline]
    pub(super) fn get<const AT: usize, const N: usize>(&self) -> [u8; N] {
        const { assert!(AT + N <= BHS_LEN) };
        let field = self.0.get(AT..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    #[inline]
    pub(super) fn set<const AT: usize, const N: usize>(&mut self, value: [u8; N]) {
        const { assert!(AT + N <= BHS_LEN) };
        if let Some(field) = self.0.get_mut(AT..).and_then(<[u8]>::first_chunk_mut) {
            *field = value;
        }
    }

    /// The byte at offset `AT`.
    #[inline]
    pub(super) fn byte<const AT: usize>(&self) -> u8 {
        u8::from_be_bytes(self.get::<AT, 1>())
    }

    /// The big-endian half word at offset `AT`.
    pub(super) fn half<const AT: usize>(&self) -> u16 {
        u16::from_be_bytes(self.get::<AT, 2>())
    }

    /// The big-endian word at offset `AT`.
    #[inline]
    pub(super) fn word<const AT: usize>(&self) -> u32 {
        u32::from_be_bytes(self.get::<AT, 4>())
    }

    #[inline]
    pub(super) fn set_word<const AT: usize>(&mut self, value: u32) {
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
    pub(super) fn flags(&self) -> u8 {
        self.byte::<1>()
    }

    /// Makes a request one that takes a CmdSN of its own.
    pub(crate) fn clear_immediate(&mut self) {
        self.set::<0, 1>([self.byte::<0>() & !IMMEDIATE]);
    }

    /// The Initiator Task Tag.
    #[inline]
    pub(crate) fn itt(&self) -> Itt {
        Itt(self.word::<16>())
    }

    /// The Target Transfer Tag, in the PDUs that have one.
    #[inline]
    pub(crate) fn ttt(&self) -> u32 {
        self.word::<20>()
    }

    /// The CmdSN of a request.
    #[inline]
    pub(crate) fn cmd_sn(&self) -> CmdSn {
        CmdSn(self.word::<24>())
    }

    /// The ExpStatSN of a request.
    pub(crate) fn exp_stat_sn(&self) -> StatSn {
        StatSn(self.word::<28>())
    }

    /// The StatSN of a PDU from the target.
    #[inline]
    pub(crate) fn stat_sn(&self) -> StatSn {
        StatSn(self.word::<24>())
    }

    /// The ExpCmdSN and the MaxCmdSN of a PDU from the target.
    #[inline]
    pub(crate) fn window(&self) -> (CmdSn, CmdSn) {
        (CmdSn(self.word::<28>()), CmdSn(self.word::<32>()))
    }

    /// The DataSN of a Data-In.
    pub(crate) fn data_sn(&self) -> u32 {
        self.word::<36>()
    }

    /// The BegRun of a SNACK.
    pub(crate) fn beg_run(&self) -> u32 {
        self.word::<40>()
    }

    /// Whether this is a Data-In that carries its command's status.
    #[inline]
    pub(crate) fn is_data_with_status(&self) -> bool {
        self.opcode() == opcode::DATA_IN && self.flags() & HAS_STATUS != 0
    }

    /// DataSegmentLength.
    #[inline]
    pub fn data_length(&self) -> u32 {
        self.word::<4>() & 0xff_ffff
    }

    /// TotalAHSLength, which counts words.
    #[inline]
    pub(crate) fn ahs_words(&self) -> u8 {
        self.byte::<4>()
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
        let words = u32::from(self.ahs_words())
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
