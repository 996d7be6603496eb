// SPDX-License-Identifier: GPL-2.0

//! Names the reasons for which an established connection is given up.

use crate::{iser::Fault, pdu::opcode};
use core::fmt;

/// The Reject of a request that has crossed the target's request for a logout (section 11.9.1).
const WAITING_FOR_LOGOUT: u8 = 0x0c;

/// The Reject of a PDU whose data digest did not match (section 11.17.1).
pub(crate) const DATA_DIGEST_ERROR: u8 = 0x02;

/// The reason for giving up a connection. What follows is connection or session recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A field of a PDU holds a value that the protocol or the task's state rules out.
    Malformed {
        /// The PDU's opcode.
        opcode: u8,
        /// The field's name in RFC 7143.
        field: &'static str,
        /// What it held.
        value: u32,
    },
    /// A header digest did not match, so PDU boundaries are lost.
    HeaderDigest,
    /// A data digest did not match, and the PDU cannot be asked for again.
    DataDigest,
    /// The target rejected a PDU that the session cannot do without.
    Rejected {
        /// The rejected PDU's opcode.
        opcode: u8,
        /// The reason code of section 11.17.1.
        reason: u8,
    },
    /// Retransmission was tried as often as is allowed.
    RetriesExhausted,
    /// The target left more gaps, or sent more R2Ts or task terminations, than can be recorded.
    TooFragmented,
    /// The target fell silent and did not answer a ping.
    PingTimeout,
    /// A task management request got no answer in time.
    ManagementTimeout,
    /// A check of a disk got no answer in time.
    ProbeTimeout,
    /// The target answered a write, but does not take the data that is queued for it.
    DataNotTaken,
    /// The target withheld a reply while the session was closing.
    Withheld,
    /// The SCSI error handler asked for a new session.
    SessionReset,
    /// The SCSI layer took a command back while its data was being sent.
    BufferRevoked,
    /// The target refused a step of connection recovery.
    RecoveryRefused {
        /// The request's opcode.
        opcode: u8,
        /// The response code, or the status of a login.
        response: u16,
    },
    /// Connection recovery did not succeed in the time that the target keeps tasks.
    RecoveryTimeout,
    /// Connection recovery itself keeps costing connections.
    RecoveryFutile,
    /// The target closed the connection.
    Closed,
    /// The socket failed with this errno, negated.
    Socket(i32),
    /// The RDMA connection failed, or the target broke a rule of iSER.
    Rdma(Fault),
}

impl Failure {
    /// Whether the far end has ended the connection, as far as we can tell.
    pub(crate) fn is_close_by_target(self) -> bool {
        const EPIPE: i32 = -32;
        const ECONNRESET: i32 = -104;
        matches!(self, Self::Closed | Self::Socket(EPIPE | ECONNRESET))
    }

    /// Whether a digest has shown that the link damages bytes.
    pub(crate) fn is_damage(self) -> bool {
        match self {
            Self::Rejected { reason, .. } => reason == DATA_DIGEST_ERROR,
            _ => matches!(self, Self::HeaderDigest | Self::DataDigest),
        }
    }

    /// Whether a bad link is enough to explain it.
    pub(crate) fn may_be_links_fault(self) -> bool {
        match self {
            Self::Rejected { reason, .. } => {
                matches!(reason, DATA_DIGEST_ERROR | WAITING_FOR_LOGOUT)
            }
            Self::Malformed { .. }
            | Self::TooFragmented
            | Self::ManagementTimeout
            | Self::ProbeTimeout
            | Self::SessionReset
            | Self::BufferRevoked => false,
            _ => true,
        }
    }

    /// Whether it is the connection's fault alone, so that its tasks could go on over another.
    pub(crate) fn spares_session(self) -> bool {
        match self {
            Self::Closed | Self::Socket(_) | Self::PingTimeout => true,
            Self::HeaderDigest | Self::RetriesExhausted => true,
            Self::Rejected { opcode, reason } => {
                opcode == opcode::SNACK || reason == WAITING_FOR_LOGOUT
            }
            _ => false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Malformed {
                opcode,
                field,
                value,
            } => {
                let pdu = opcode::name(opcode);
                return write!(f, "malformed {pdu}: bad {field} ({value:#x})");
            }
            Self::Rejected { opcode, reason } => {
                let pdu = opcode::name(opcode);
                return write!(f, "the target rejected our {pdu} with Reason {reason:#04x}");
            }
            Self::RecoveryRefused { opcode, response } => {
                let pdu = opcode::name(opcode);
                f.write_str("connection recovery: ")?;
                return write!(f, "our {pdu} was refused with {response:#x}");
            }
            Self::RecoveryTimeout => "connection recovery ran out of time",
            Self::RecoveryFutile => "connection recovery keeps losing connections",
            Self::Socket(errno) => {
                return write!(f, "socket error: {}", crate::errno::ErrnoText(errno))
            }
            Self::Rdma(fault) => return fault.fmt(f),
            Self::HeaderDigest => "bad HeaderDigest",
            Self::DataDigest => "bad DataDigest",
            Self::RetriesExhausted => "retransmission did not help",
            Self::TooFragmented => "too many gaps, outstanding R2Ts or task terminations",
            Self::PingTimeout => "no answer to a ping",
            Self::ManagementTimeout => "no answer to a task management request",
            Self::ProbeTimeout => "no answer to a check of a disk",
            Self::DataNotTaken => "the target answered a write without taking its data",
            Self::Withheld => "the target withheld a reply during logout",
            Self::SessionReset => "session reset by the SCSI error handler",
            Self::BufferRevoked => "a command was taken back in the middle of a PDU",
            Self::Closed => "closed by the target",
        })
    }
}
