// SPDX-License-Identifier: GPL-2.0

//! Holds the negotiated settings that a connection uses in the full feature phase.

use crate::time::Millis;
use core::{fmt, ops::RangeInclusive};

/// The longest data segment during login, and the default afterwards (section 13.12).
pub const DEFAULT_SEGMENT_LENGTH: u32 = 8192;

pub(crate) const DEFAULT_FIRST_BURST: u32 = 65536;
pub(crate) const DEFAULT_MAX_BURST: u32 = 262144;

/// The values that a key for a length can have, and those for a count.
pub(crate) const LENGTHS: RangeInclusive<u32> = 512..=0xff_ffff;
pub(crate) const COUNTS: RangeInclusive<u32> = 1..=65535;

/// The segments that we send are whole words.
pub(crate) const SHORTEST_SEGMENT: u32 = 4;

/// Which digests a PDU carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digests {
    /// A CRC32C follows the header.
    pub header: bool,
    /// A CRC32C follows a data segment that is not empty.
    pub data: bool,
}

/// TaskReporting (section 13.23).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reporting {
    /// No more than RFC 3720 has.
    #[default]
    Rfc3720,
    /// Some responses wait until all connections have acknowledged the earlier ones.
    ResponseFence,
    /// That too, and a reset does not wait for write data.
    FastAbort,
}

impl Reporting {
    /// The list to offer.
    pub(crate) const OFFER: &'static [u8] = b"FastAbort,ResponseFence,RFC3720";

    /// A target that does not know the key has the default.
    pub(crate) fn from_answer(answer: &[u8]) -> Self {
        match answer {
            b"FastAbort" => Self::FastAbort,
            b"ResponseFence" => Self::ResponseFence,
            _ => Self::Rfc3720,
        }
    }
}

/// What a login with RDMAExtensions=Yes has settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IserParams {
    /// Whether the target has understood our MaxOutstandingUnexpectedPDUs.
    pub knows_allowance: bool,
    /// The target's own, or zero for no limit.
    pub allowance: u32,
}

/// The outcome of negotiation (RFC 7143, section 13).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params {
    /// HeaderDigest and DataDigest.
    pub digests: Digests,
    /// The MaxRecvDataSegmentLength that we declared.
    pub max_recv_segment: u32,
    /// The MaxRecvDataSegmentLength that the target declared.
    pub max_send_segment: u32,
    /// InitialR2T.
    pub initial_r2t: bool,
    /// ImmediateData.
    pub immediate_data: bool,
    /// FirstBurstLength.
    pub first_burst: u32,
    /// MaxBurstLength.
    pub max_burst: u32,
    /// MaxOutstandingR2T.
    pub max_outstanding_r2t: u32,
    /// DataPDUInOrder.
    pub pdus_in_order: bool,
    /// DataSequenceInOrder.
    pub sequences_in_order: bool,
    /// ErrorRecoveryLevel.
    pub recovery_level: u8,
    /// MaxConnections.
    pub max_connections: u32,
    /// DefaultTime2Retain, in seconds.
    pub time_to_retain: u32,
    /// TaskReporting.
    pub reporting: Reporting,
    /// Set if RDMAExtensions is Yes.
    pub rdma: Option<IserParams>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            digests: Digests::default(),
            max_recv_segment: DEFAULT_SEGMENT_LENGTH,
            max_send_segment: DEFAULT_SEGMENT_LENGTH,
            initial_r2t: true,
            immediate_data: true,
            first_burst: DEFAULT_FIRST_BURST,
            max_burst: DEFAULT_MAX_BURST,
            max_outstanding_r2t: 1,
            pdus_in_order: true,
            sequences_in_order: true,
            recovery_level: 0,
            max_connections: 1,
            time_to_retain: 0,
            reporting: Reporting::Rfc3720,
            rdma: None,
        }
    }
}

/// A negotiated value that lies outside its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfRange {
    /// The key's name.
    pub key: &'static str,
    /// Its value.
    pub value: u32,
}

impl fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={} is out of range", self.key, self.value)
    }
}

impl Params {
    /// Checks the numbers that nothing can be sent or received without. iscsid passes on the
    /// target's values unchecked. The other numbers do no harm outside their ranges.
    pub fn check(&self) -> Result<(), OutOfRange> {
        let key = "MaxRecvDataSegmentLength";
        match (self.max_recv_segment, self.max_send_segment) {
            (value, _) if !LENGTHS.contains(&value) => Err(OutOfRange { key, value }),
            (_, value @ ..SHORTEST_SEGMENT) => Err(OutOfRange { key, value }),
            _ => Ok(()),
        }
    }

    /// The longest read of which any PDU can be asked for again, if there is a limit.
    ///
    /// With DataSequenceInOrder=Yes only the last sequence can (section 13.19).
    pub fn recoverable_read_length(&self) -> Option<u32> {
        (self.retransmits() && self.sequences_in_order).then_some(self.max_burst)
    }

    pub(crate) fn retransmits(&self) -> bool {
        self.recovery_level > 0
    }

    /// Section 13.19 allows one R2T above level 0 with sequences in order.
    pub(crate) fn allowed_r2ts(level: u32, sequences_in_order: bool, wanted: u32) -> u32 {
        if level > 0 && sequences_in_order {
            1
        } else {
            wanted
        }
    }

    /// A target's allowance of unexpected PDUs is for the session, and each connection would count only
    /// its own (RFC 7145, section 6.7). So a session that has one keeps to one connection.
    pub(crate) fn heed_allowance(&mut self) {
        if self.rdma.is_some_and(|iser| iser.allowance > 0) {
            self.max_connections = 1;
        }
    }

    /// The longest data segment to send: whole words, as section 11.7.7 asks, but over RDMA
    /// exactly what was negotiated (RFC 7145, section 6.4).
    pub(crate) fn send_segment(&self) -> u32 {
        let length = self.max_send_segment.min(*LENGTHS.end());
        match self.rdma {
            Some(_) => length,
            None => length & !3,
        }
    }

    /// How much of a write goes in the command PDU, and how much goes without an R2T in all.
    #[inline]
    pub(crate) fn unsolicited(&self, length: u32) -> (u32, u32) {
        let burst = length.min(self.first_burst).min(self.max_burst);
        let immediate = if self.immediate_data {
            burst.min(self.send_segment())
        } else {
            0
        };
        (immediate, if self.initial_r2t { immediate } else { burst })
    }
}

/// When to ping a silent target, and when to give up on it. Zero in either turns pings off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keepalive {
    /// The silence after which a ping is sent.
    pub interval: Millis,
    /// The further silence after which the connection counts as dead.
    pub timeout: Millis,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_segment_length_is_named() {
        let params = Params {
            max_send_segment: 0,
            ..Params::default()
        };
        let message = params.check().unwrap_err().to_string();
        assert_eq!(message, "MaxRecvDataSegmentLength=0 is out of range");
    }

    #[test]
    fn only_tcp_rounds_a_segment_down() {
        let segment = |rdma| {
            let params = Params {
                max_send_segment: 4098,
                rdma,
                ..Params::default()
            };
            params.send_segment()
        };
        assert_eq!([None, Some(Default::default())].map(segment), [4096, 4098]);
    }

    #[test]
    fn lengths_outside_their_range_are_kept_to_as_far_as_a_pdu_can() {
        let params = |first_burst, max_send_segment| Params {
            first_burst,
            max_send_segment,
            max_burst: u32::MAX,
            ..Params::default()
        };
        for (params, immediate) in [
            (params(0, 8192), 0),
            (params(4096, 256), 256),
            (params(u32::MAX, 1 << 24), 0xff_fffc),
        ] {
            assert_eq!(params.check(), Ok(()));
            assert_eq!(params.unsolicited(1 << 25).0, immediate);
        }
    }

    #[test]
    fn unsolicited_data_follows_both_keys() {
        let split = |immediate_data, initial_r2t| {
            Params {
                immediate_data,
                initial_r2t,
                ..Params::default()
            }
            .unsolicited(1 << 20)
        };
        assert_eq!(split(true, true), (8192, 8192));
        assert_eq!(split(true, false), (8192, 65536));
        assert_eq!(split(false, true), (0, 0));
        assert_eq!(split(false, false), (0, 65536));
    }
}
