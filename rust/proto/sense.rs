// SPDX-License-Identifier: GPL-2.0

//! Interprets SCSI status bytes and sense data, as far as the transport has to understand them.

/// The status bytes of SAM.
#[allow(missing_docs)]
pub mod status {
    pub const GOOD: u8 = 0x00;
    pub const CHECK_CONDITION: u8 = 0x02;
    pub const BUSY: u8 = 0x08;
    pub const RESERVATION_CONFLICT: u8 = 0x18;
    pub const TASK_SET_FULL: u8 = 0x28;
    pub const ACA_ACTIVE: u8 = 0x30;
    pub const TASK_ABORTED: u8 = 0x40;
}

const ILLEGAL_REQUEST: u8 = 0x5;
const UNIT_ATTENTION: u8 = 0x6;
const DATA_PROTECT: u8 = 0x7;

/// The sense key, the additional sense code and its qualifier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sense(pub [u8; 3]);

impl Sense {
    /// LOGICAL UNIT NOT SUPPORTED.
    pub const NO_SUCH_UNIT: Self = Self([ILLEGAL_REQUEST, 0x25, 0]);

    /// Reads the fixed or the descriptor format. What is missing counts as zero.
    pub fn parse(data: &[u8]) -> Self {
        let byte = |at: usize| data.get(at).copied().unwrap_or(0);
        match byte(0) & 0x7e {
            0x70 => Self([byte(2) & 0x0f, byte(12), byte(13)]),
            0x72 => Self([byte(1) & 0x0f, byte(2), byte(3)]),
            _ => Self::default(),
        }
    }

    /// The same in the fixed format.
    pub fn to_fixed_format(self) -> [u8; 18] {
        let [key, code, qualifier] = self.0;
        [
            0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0,
        ]
    }

    /// NO SENSE, RECOVERED ERROR and COMPLETED do not make a command fail.
    pub(crate) fn is_success(self) -> bool {
        matches!(self.0, [0x0 | 0x1 | 0xf, ..])
    }

    pub(crate) fn is_illegal_request(self) -> bool {
        matches!(self.0, [ILLEGAL_REQUEST, ..])
    }

    pub(crate) fn is_unit_attention(self) -> bool {
        matches!(self.0, [UNIT_ATTENTION, ..])
    }

    /// Whether this is REPORTED LUNS DATA HAS CHANGED.
    pub(crate) fn reports_changed_luns(self) -> bool {
        matches!(self.0, [_, 0x3f, 0x0e])
    }

    /// Whether this is CAPACITY DATA HAS CHANGED.
    pub(crate) fn reports_changed_capacity(self) -> bool {
        matches!(self.0, [_, 0x2a, 0x09])
    }

    /// Whether the LUN may lead to another volume by now. LIO calls its LUN 0 write protected while
    /// nothing is mapped there.
    pub(crate) fn casts_doubt_on_unit(self) -> bool {
        matches!(self.0, [UNIT_ATTENTION | DATA_PROTECT, ..]) || self == Self::NO_SUCH_UNIT
    }
}
