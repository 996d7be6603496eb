// SPDX-License-Identifier: GPL-2.0

//! Describes what a login asks for, and what it ends with.

use super::Algorithm;
use crate::{
    cid::MAX_CONNECTIONS,
    departure::{Departure, Departures},
    feature::{Feature, FeatureSet},
    iser,
    params::{IserParams, Params, Reporting},
    product::Product,
    u32_from,
};

/// The initiator's half of a session's identity (RFC 7143, section 11.12.5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Isid(pub [u8; 6]);

impl Isid {
    /// The first byte of the random format. iscsid's ISIDs begin with `00:02:3d`.
    pub const PREFIX: u8 = 0x80;

    /// Makes an ISID in the format that we use for our own sessions.
    pub const fn own([a, b, c, d, e]: [u8; 5]) -> Self {
        Self([Self::PREFIX, a, b, c, d, e])
    }

    /// Whether it has our format, so that it cannot clash with an ISID of iscsid's.
    pub const fn is_own(self) -> bool {
        matches!(self.0, [Self::PREFIX, ..])
    }

    /// The ISID that iscsid gives to the session with this number.
    pub const fn of_iscsid(session: u32) -> Self {
        let [_, a, b, c] = session.to_be_bytes();
        Self([0x00, 0x02, 0x3d, a, b, c])
    }

    /// Whether it has iscsid's format. A session of ours takes such an ISID only to inherit the
    /// persistent reservations of one that iscsid had.
    pub const fn is_iscsids(self) -> bool {
        matches!(self.0, [0x00, 0x02, 0x3d, ..])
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
    /// Whether it is asked for, and not just put up with.
    pub fn is_wanted(self) -> bool {
        matches!(self, Self::Prefer | Self::Require)
    }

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

/// How far a session is to go beyond one connection at level 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preferences {
    /// The highest level to offer unasked. Level 1 is of use only with data digests.
    pub max_level: u8,
    /// The level that the user has asked for.
    pub level: Option<u8>,
    /// DefaultTime2Retain at level 2, in seconds.
    pub time_to_retain: Option<u32>,
    /// Whether the session wants more than one connection.
    pub has_several_connections: bool,
    /// The features that the session must go without, whatever the other fields ask for.
    pub withheld: FeatureSet,
}

impl Preferences {
    /// The ErrorRecoveryLevel to offer.
    pub(super) fn level(&self, has_data_digests: bool) -> u8 {
        let unasked = match self.max_level {
            1 => has_data_digests.into(),
            level => level,
        };
        let is_withheld = |feature| self.withheld.contains(feature);
        let highest = match (is_withheld(Feature::Level1), is_withheld(Feature::Level2)) {
            (true, _) => 0,
            (false, true) => 1,
            (false, false) => 2,
        };
        self.level.unwrap_or(unasked).min(highest)
    }

    /// A session over RDMA stays at level 0.
    pub(super) fn over_rdma(&self) -> Self {
        Self {
            level: Some(0),
            ..*self
        }
    }

    pub(super) fn offers_several_connections(&self) -> bool {
        self.has_several_connections && !self.withheld.contains(Feature::SeveralConnections)
    }

    /// TaskReporting matters only between connections.
    pub(super) fn offers_reporting(&self) -> bool {
        self.offers_several_connections() && !self.withheld.contains(Feature::TaskReporting)
    }

    /// The default is that of section 13.16.
    pub(super) fn time_to_retain(&self) -> u32 {
        self.time_to_retain.unwrap_or(20)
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
    /// The FirstBurstLength over RDMA.
    pub rdma_first_burst: u32,
}

impl Default for Offer {
    /// Asks for the settings with which a command takes the fewest round trips.
    fn default() -> Self {
        Self {
            header_digest: DigestChoice::Allow,
            data_digest: DigestChoice::Allow,
            params: Params {
                max_recv_segment: 256 << 10,
                initial_r2t: false,
                first_burst: 256 << 10,
                max_burst: 0xff_fc00,
                // Connections can be added later, but this cannot be negotiated again.
                max_connections: u32_from(MAX_CONNECTIONS),
                ..Params::default()
            },
            time_to_wait: 0,
            // More would take the target's receive buffers, and be copied out of them.
            rdma_first_burst: iser::SEND_SEGMENT,
        }
    }
}

impl Offer {
    /// Adds the recovery level and the connections that `preferences` call for.
    pub fn with_preferences(mut self, preferences: &Preferences) -> Self {
        let params = &mut self.params;
        params.recovery_level = preferences.level(self.data_digest.is_wanted());
        // Only with sequences in any order can every lost PDU be asked for again. The target may
        // still insist on order.
        params.sequences_in_order = params.recovery_level == 0;
        params.time_to_retain = match params.recovery_level {
            2 => preferences.time_to_retain(),
            _ => 0,
        };
        if preferences.offers_several_connections() {
            params.max_connections = u32_from(MAX_CONNECTIONS);
        } else if preferences.withheld.contains(Feature::SeveralConnections) {
            params.max_connections = 1;
        }
        params.reporting = match preferences.offers_reporting() {
            true => Reporting::FastAbort,
            false => Reporting::Rfc3720,
        };
        self
    }

    /// Asks for one connection at level 0, so that nothing is left of the session once that closes.
    pub fn plain(mut self) -> Self {
        self.params.max_connections = 1;
        self.with_preferences(&Preferences::default())
    }

    /// Asks for iSER, with the connections that `preferences` call for. It has no digests (RFC 7145,
    /// section 6.1).
    pub fn over_rdma(mut self, preferences: &Preferences) -> Self {
        self.header_digest = DigestChoice::Off;
        self.data_digest = DigestChoice::Off;
        self.params.max_recv_segment = iser::RECV_SEGMENT;
        self.params.first_burst = self.rdma_first_burst;
        self.params.rdma = Some(IserParams::default());
        self.with_preferences(&preferences.over_rdma())
    }

    /// Asks for exactly what a login has got.
    pub(super) fn repeating(mut params: Params, time_to_wait: u32) -> Self {
        // Where it is irrelevant, iscsid may report any FirstBurstLength.
        params.first_burst = params.first_burst.max(512);
        let exactly = |is_on| match is_on {
            true => DigestChoice::Require,
            false => DigestChoice::Off,
        };
        Self {
            header_digest: exactly(params.digests.header),
            data_digest: exactly(params.digests.data),
            params,
            time_to_wait,
            rdma_first_burst: params.first_burst,
        }
    }
}

/// The result of a login.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Agreement {
    /// The settings of the full feature phase. They have passed [`Params::check`].
    pub params: Params,
    /// DefaultTime2Wait, in seconds.
    pub time_to_wait: u32,
    /// The target's half of the session's identity.
    pub tsih: u16,
    /// TargetPortalGroupTag, if the target declared it.
    pub portal_group: Option<u16>,
    /// What CHAP used, if it ran.
    pub algorithm: Option<Algorithm>,
    /// Which target it is, if its alias gives it away.
    pub product: Option<Product>,
    /// The features that the login has offered, whether or not they were granted.
    pub offered: FeatureSet,
    /// How the target's side of the login has departed from the RFC.
    pub departures: Departures,
}

impl Agreement {
    /// A login with TSIH 0 makes a new session in place of the old. So a session that the target
    /// has given no TSIH can neither gain a connection nor recover one.
    pub(super) fn heeding_tsih(mut self) -> Self {
        if self.tsih == 0 {
            self.departures.insert(Departure::LoginHeader);
            self.params.max_connections = 1;
            self.params.recovery_level = self.params.recovery_level.min(1);
        }
        self
    }
}
