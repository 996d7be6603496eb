// SPDX-License-Identifier: GPL-2.0

//! States the limits of iSER (RFC 7145), and what a datamover for RDMA is told to do.

mod fault;

pub use fault::Fault;

use crate::{
    command::TaskId,
    params::DEFAULT_SEGMENT_LENGTH,
    pdu::{
        iser::{Region, HEADERS_LEN},
        Outbound,
    },
};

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

/// The most bytes in a command. A small device allows less.
pub const MAX_TRANSFER: u32 = 512 << 10;

/// LIO does not look for an additional header segment in a message.
pub const MAX_CDB: u16 = 16;

/// How long a target gets to disconnect after its last response. If we are first, LIO can take that
/// response for lost, and warns.
pub const LINGER_MS: u32 = 500;

/// For the connection manager: addresses are not zero-based, and Send with Invalidate is welcome.
pub const PRIVATE_DATA: [u8; 4] = [0x80, 0, 0, 0];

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

/// The length of the longest command of a session that may use RDMA.
///
/// The disks are told it when they are found, and it cannot shrink after that: their queues may hold
/// long requests, which the block layer does not split again.
#[derive(Clone, Copy, Debug)]
pub struct TransferLimit {
    bytes: u32,
    is_promised: bool,
}

impl Default for TransferLimit {
    fn default() -> Self {
        Self {
            bytes: MAX_TRANSFER,
            is_promised: false,
        }
    }
}

impl TransferLimit {
    /// A connection's device takes buffers of up to `longest` bytes. Only a leading connection can raise
    /// the limit, because it has no others beside it.
    pub fn meet_device(&mut self, longest: u32, is_leading: bool) -> Result<(), Fault> {
        if !self.is_promised && (is_leading || longest < self.bytes) {
            self.bytes = longest;
        }
        let shortfall = Fault::Unsuitable("the command length that the session's disks have");
        (longest >= self.bytes).then_some(()).ok_or(shortfall)
    }

    /// The limit for a new disk.
    pub fn promise(&mut self) -> u32 {
        self.is_promised = true;
        self.bytes
    }
}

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

/// Why the device cannot reach a command's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unmapped {
    /// It lacks the resources for now.
    ForNow,
    /// No key can cover the buffer.
    ForGood,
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
