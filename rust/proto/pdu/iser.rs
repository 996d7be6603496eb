// SPDX-License-Identifier: GPL-2.0

//! Builds and reads the iSER header (RFC 7145, section 9.2), which precedes each PDU that travels by
//! RDMA.

use super::{Bhs, BHS_LEN};
use crate::{
    command::{Direction, TaskId},
    failure::Failure,
    iser::Fault,
    u32_from, usize_from,
};

/// The length of the iSER header.
pub const HEADER_LEN: usize = 28;

/// What precedes the data segment of each message.
pub const HEADERS_LEN: u32 = (HEADER_LEN + BHS_LEN) as u32;

const CONTROL_PDU: u8 = 0x10;
const HAS_WRITE_KEY: u8 = 0x08;
const HAS_READ_KEY: u8 = 0x04;

/// A command's buffer, which the target is to reach by a memory key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The command.
    pub id: TaskId,
    /// The only way in which the data may go.
    pub direction: Direction,
    /// Where the data that moves by RDMA begins.
    pub offset: u32,
}

impl Region {
    /// The iSER header for a buffer that has been registered at `address`.
    ///
    /// A write's address points past the unsolicited data. Section 6.9 has it at the start, but
    /// real targets would then misplace the data.
    #[inline]
    pub fn header(&self, key: u32, address: u64) -> [u8; HEADER_LEN] {
        let (flag, at) = match self.direction {
            Direction::Write => (HAS_WRITE_KEY, 4),
            _ => (HAS_READ_KEY, 16),
        };
        let address = address.wrapping_add(self.offset.into());
        let mut header = PLAIN_HEADER;
        header[0] |= flag;
        let field = header.get_mut(at..).unwrap_or_default();
        if let Some((to_key, rest)) = field.split_first_chunk_mut() {
            *to_key = key.to_be_bytes();
            if let Some(to_address) = rest.first_chunk_mut() {
                *to_address = address.to_be_bytes();
            }
        }
        header
    }
}

/// The iSER header of a PDU without a region.
pub const PLAIN_HEADER: [u8; HEADER_LEN] = {
    let mut header = [0; HEADER_LEN];
    header[0] = CONTROL_PDU;
    header
};

/// Finds the PDU in a message. Returns its header, and where its data segment lies.
#[inline]
pub fn parse(message: &[u8]) -> Result<(Bhs, core::ops::Range<usize>), Failure> {
    let bhs = message.get(HEADER_LEN..).and_then(<[u8]>::first_chunk);
    let length = u32_from(message.len());
    let bhs = Bhs(*bhs.ok_or(Failure::Rdma(Fault::ShortMessage))?);
    let flags = message.first().copied().unwrap_or(0);
    let end = HEADERS_LEN.saturating_add(bhs.data_length());
    match bhs.ahs_words() {
        _ if flags & 0xf0 != CONTROL_PDU => Err(bhs.malformed("iSER Opcode", (flags >> 4).into())),
        words @ 1.. => Err(bhs.malformed("TotalAHSLength", words.into())),
        _ if end > length => Err(bhs.malformed("DataSegmentLength", bhs.data_length())),
        _ => Ok((bhs, usize_from(HEADERS_LEN)..usize_from(end))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(direction: Direction, offset: u32) -> [u8; HEADER_LEN] {
        let region = Region {
            id: TaskId::default(),
            direction,
            offset,
        };
        region.header(0xa1a2_a3a4, 0x0102_0304_ffff_ff08)
    }

    /// Section 9.2.
    #[test]
    fn a_read_advertises_its_buffer_in_the_last_fields() {
        let header = header(Direction::Read, 0);
        assert_eq!(header[..4], [0x14, 0, 0, 0]);
        assert_eq!(header[4..16], [0; 12]);
        assert_eq!(header[16..20], [0xa1, 0xa2, 0xa3, 0xa4]);
        assert_eq!(header[20..], [1, 2, 3, 4, 0xff, 0xff, 0xff, 8]);
    }

    #[test]
    fn a_write_advertises_what_follows_its_unsolicited_data() {
        let header = header(Direction::Write, 0x200);
        assert_eq!(header[..4], [0x18, 0, 0, 0]);
        assert_eq!(header[4..8], [0xa1, 0xa2, 0xa3, 0xa4]);
        assert_eq!(header[8..16], [1, 2, 3, 5, 0, 0, 1, 8]);
        assert_eq!(header[16..], [0; 12]);
    }

    #[test]
    fn a_data_segment_is_found_with_or_without_padding() {
        let mut bhs = Bhs::new(0x21, 0x80);
        bhs.set_data_length(5);
        for length in [5, 8] {
            let mut message = [&PLAIN_HEADER[..], &bhs.0, &vec![7; length]].concat();
            assert_eq!(parse(&message).map(|(_, data)| data), Ok(76..81));
            message[HEADER_LEN + 4] = 1;
            let failure = bhs.malformed("TotalAHSLength", 1);
            assert_eq!(parse(&message).err(), Some(failure));
        }
    }
}
