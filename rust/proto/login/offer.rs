// SPDX-License-Identifier: GPL-2.0

//! What a login asks for, and what it ends with.

use super::Algorithm;
use crate::params::Params;

/// The initiator's half of a session's identity (RFC 7143, section 11.12.5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Isid(pub [u8; 6]);

impl Isid {
    /// The first byte of the random format. iscsid's ISIDs begin with `00:02:3d`.
    pub const PREFIX: u8 = 0x80;

    /// One of our own.
    pub const fn own([a, b, c, d, e]: [u8; 5]) -> Self {
        Self([Self::PREFIX, a, b, c, d, e])
    }

    /// Whether iscsid can never use it.
    pub const fn is_own(self) -> bool {
        matches!(self.0, [Self::PREFIX, ..])
    }
}

/// How much a digest is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DigestChoice {
    /// Never.
    Off,
    /// Only if the target insists.
    Allow,
    /// Unless the target refuses.
    Prefer,
    /// Always.
    Require,
}

impl DigestChoice {
    pub(super) fn list(self) -> &'static [u8] {
        match self {
            Self::Off => b"None",
            Self::Allow => b"None,CRC32C",
            Self::Prefer => b"CRC32C,None",
            Self::Require => b"CRC32C",
        }
    }

    pub(super) fn permits(self, is_on: bool) -> bool {
        self != if is_on { Self::Off } else { Self::Require }
    }
}

/// The operational keys to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// HeaderDigest.
    pub header_digest: DigestChoice,
    /// DataDigest.
    pub data_digest: DigestChoice,
    /// The other keys. Its digests and `max_send_segment` are not used.
    pub params: Params,
    /// DefaultTime2Wait, in seconds.
    pub time_to_wait: u32,
}

impl Default for Offer {
    /// As few round trips as the target allows.
    fn default() -> Self {
        Self {
            header_digest: DigestChoice::Allow,
            data_digest: DigestChoice::Allow,
            params: Params {
                max_recv_segment: 256 << 10,
                initial_r2t: false,
                first_burst: 256 << 10,
                max_burst: 0xff_fc00,
                ..Params::default()
            },
            time_to_wait: 0,
        }
    }
}

impl Offer {
    /// Offers retransmission too, up to `max_level`, if data digests are wanted.
    pub fn with_recovery(mut self, max_level: u8) -> Self {
        if max_level > 0
            && matches!(
                self.data_digest,
                DigestChoice::Prefer | DigestChoice::Require
            )
        {
            self.params.recovery_level = 1;
            // Only then can any lost PDU be asked for again. The target may still insist.
            self.params.sequences_in_order = false;
        }
        self
    }
}

/// The result of a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The settings of the full feature phase. They have passed [`Params::check`].
    pub params: Params,
    /// DefaultTime2Wait, in seconds.
    pub time_to_wait: u32,
    /// TargetPortalGroupTag, if the target declared it.
    pub portal_group: Option<u16>,
    /// What CHAP used, if it ran.
    pub algorithm: Option<Algorithm>,
}
