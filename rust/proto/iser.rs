// SPDX-License-Identifier: GPL-2.0

//! iSER (RFC 7145): its header, its limits, and what a data mover with RDMA is told to do.

use crate::{
    command::{Direction, TaskId},
    failure::Failure,
    params::DEFAULT_SEGMENT_LENGTH,
    pdu::{Bhs, Outbound, BHS_LEN},
    u32_from, usize_from,
};
use core::fmt;

/// The length of the iSER header.
pub const HEADER_LEN: usize = 28;

/// What precedes the data segment of each message.
pub const HEADERS_LEN: u32 = (HEADER_LEN + BHS_LEN) as u32;

/// InitiatorRecvDataSegmentLength. With the headers, it fills a buffer of 1 KiB.
pub const RECV_SEGMENT: u32 = 1024 - HEADERS_LEN;

/// The longest data segment that we send, and that a login or a discovery receives.
pub const SEND_SEGMENT: u32 = DEFAULT_SEGMENT_LENGTH;

/// Our MaxOutstandingUnexpectedPDUs.
pub const ALLOWANCE: u32 = 8;

/// The receive buffers besides one for each command: the allowance, and the answers to two pings,
/// a task management function and a request.
pub const SPARE_BUFFERS: u32 = ALLOWANCE + 4;

/// The most commands in a session.
pub const MAX_COMMANDS: u16 = 512;

/// The most bytes in a command.
pub const MAX_TRANSFER: u32 = 512 << 10;

/// LIO does not look for an additional header segment in a message.
pub const MAX_CDB: u16 = 16;

/// How long a target gets to disconnect after its last response. If we are first, LIO can take that
/// response for lost, and warns.
pub const LINGER_MS: u32 = 500;

/// For the connection manager: addresses are not zero-based, and Send with Invalidate is welcome.
pub const PRIVATE_DATA: [u8; 4] = [0x80, 0, 0, 0];

const CONTROL_PDU: u8 = 0x10;
const HAS_WRITE_KEY: u8 = 0x08;
const HAS_READ_KEY: u8 = 0x04;

/// What a session is asked to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// TCP alone.
    #[default]
    Tcp,
    /// RDMA alone.
    Iser,
    /// RDMA, and TCP where that fails.
    Auto,
}

/// What a login with RDMAExtensions=Yes has settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// Whether the target has understood our MaxOutstandingUnexpectedPDUs.
    pub knows_allowance: bool,
    /// The target's own, or zero for no limit.
    pub allowance: u32,
}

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

/// An entry for the send queue.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Register the region, if there is one, and send the PDU.
    Send(Outbound, Option<Region>),
    /// Invalidate a command's key.
    Invalidate(TaskId),
}

impl Default for Work {
    fn default() -> Self {
        Self::Send(Outbound::default(), None)
    }
}

impl Work {
    /// Makes it a send, whose parts are to be overwritten.
    #[inline(always)]
    pub(crate) fn as_send(&mut self) -> (&mut Outbound, &mut Option<Region>) {
        loop {
            match self {
                Self::Send(pdu, region) => return (pdu, region),
                Self::Invalidate(_) => *self = Self::default(),
            }
        }
    }
}

/// The key that a Send with Invalidate has named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidated {
    /// The current key of the command in this slot.
    Slot(u16),
    /// The same, but the device cannot be relied on for that, so we invalidate it too.
    Unconfirmed(u16),
    /// Any other.
    Unknown,
}

/// Finds the PDU in a message. Returns its header, and where its data segment lies.
pub fn parse(message: &[u8]) -> Result<(Bhs, core::ops::Range<usize>), Failure> {
    let bhs = message.get(HEADER_LEN..).and_then(<[u8]>::first_chunk);
    let length = u32_from(message.len());
    let bhs = Bhs(*bhs.ok_or(Failure::Rdma(Fault::ShortMessage))?);
    let flags = message.first().copied().unwrap_or(0);
    let end = HEADERS_LEN.saturating_add(bhs.data_length());
    match bhs.byte::<4>() {
        _ if flags & 0xf0 != CONTROL_PDU => Err(bhs.malformed("iSER Opcode", (flags >> 4).into())),
        words @ 1.. => Err(bhs.malformed("TotalAHSLength", words.into())),
        _ if end > length => Err(bhs.malformed("DataSegmentLength", bhs.data_length())),
        _ => Ok((bhs, usize_from(HEADERS_LEN)..usize_from(end))),
    }
}

/// Why an RDMA connection did not come about, or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The data mover is not there.
    NoModule,
    /// The route to the portal has no RDMA device.
    NoDevice,
    /// The device falls short of this limit.
    Unsuitable(&'static str),
    /// With the reason code of a CM reject, or on iWARP an errno, negated.
    Rejected(i32),
    /// Nothing answered.
    Unreachable,
    /// The device is going away.
    DeviceRemoved,
    /// A work request ended with this status.
    Completion(u32),
    /// A call failed with this errno, negated.
    Errno(i32),
    /// A message is too short for its headers.
    ShortMessage,
    /// The target invalidated a key that is not that of the command that it answered.
    WrongKey,
    /// The target overstepped our MaxOutstandingUnexpectedPDUs.
    TooManyUnexpected,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ECONNRESET: i32 = -104;
        const REJECTED: &str = "the RDMA connection was rejected";
        f.write_str(match *self {
            Self::Rejected(ECONNRESET) => return write!(f, "{REJECTED}: MPA reject or reset"),
            Self::Rejected(..0) => return write!(f, "{REJECTED}: nobody listens"),
            Self::Rejected(reason) => {
                let meaning = match reason {
                    8 => " (nobody listens)",
                    28 => " (by the target)",
                    _ => "",
                };
                return write!(f, "{REJECTED}: CM reject, reason {reason}{meaning}");
            }
            Self::Unsuitable(limit) => return write!(f, "the RDMA device falls short in {limit}"),
            Self::Completion(status) => return write!(f, "RDMA completion with status {status}"),
            Self::Errno(errno) => return write!(f, "RDMA error {errno}"),
            Self::NoModule => "ib_iser_rs is not loaded",
            Self::NoDevice => "no RDMA device reaches the portal",
            Self::Unreachable => "the portal does not answer by RDMA",
            Self::DeviceRemoved => "the RDMA device was removed",
            Self::ShortMessage => "an iSER message is too short",
            Self::WrongKey => "the target invalidated the wrong memory key",
            Self::TooManyUnexpected => "the target overstepped MaxOutstandingUnexpectedPDUs",
        })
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
