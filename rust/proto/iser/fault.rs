// SPDX-License-Identifier: GPL-2.0

//! Names the ways in which an RDMA connection can fail.

use core::fmt;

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
            Self::Errno(errno) => {
                return write!(f, "RDMA error: {}", crate::errno::ErrnoText(errno))
            }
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
