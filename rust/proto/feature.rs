// SPDX-License-Identifier: GPL-2.0

//! Names the features of the protocol that a session can go without.

mod evidence;
#[cfg(test)]
mod tests;

pub use evidence::{Cause, Features};

pub(crate) use evidence::Evidence;

use core::fmt;

/// Something that a session can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Offering the key TaskReporting.
    TaskReporting,
    /// ErrorRecoveryLevel 2.
    Level2,
    /// Any ErrorRecoveryLevel above 0.
    Level1,
    /// More than one connection.
    SeveralConnections,
    /// Beginning a login without CHAP in the security stage.
    SecurityStage,
    /// Offering other CHAP algorithms ahead of MD5.
    ChapOrder,
    /// Sending writes on more than one connection.
    SpreadWrites,
}

impl Feature {
    /// Every feature, in the order of their discriminants. A login gives them up in this order.
    pub const ALL: [Self; 7] = [
        Self::TaskReporting,
        Self::Level2,
        Self::Level1,
        Self::SeveralConnections,
        Self::SecurityStage,
        Self::ChapOrder,
        Self::SpreadWrites,
    ];

    /// Its name, for programs.
    pub fn name(self) -> &'static str {
        match self {
            Self::TaskReporting => "task-reporting",
            Self::Level2 => "recovery-level-2",
            Self::Level1 => "recovery-level-1",
            Self::SeveralConnections => "several-connections",
            Self::SecurityStage => "security-stage",
            Self::ChapOrder => "chap-order",
            Self::SpreadWrites => "spread-writes",
        }
    }
}

/// What the session does in its place.
impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TaskReporting => "not offering TaskReporting",
            Self::Level2 => "staying below recovery level 2",
            Self::Level1 => "staying at recovery level 0",
            Self::SeveralConnections => "keeping to one connection",
            Self::SecurityStage => "logging in without a security stage",
            Self::ChapOrder => "offering MD5 first for CHAP",
            Self::SpreadWrites => "sending all writes on one connection",
        })
    }
}

/// Some features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeatureSet(u8);

impl FeatureSet {
    /// Whether `feature` is among them.
    pub fn contains(self, feature: Feature) -> bool {
        self.0.wrapping_shr(feature as u32) & 1 != 0
    }

    /// These and `feature`.
    pub fn with(self, feature: Feature) -> Self {
        Self(self.0 | 1u8.wrapping_shl(feature as u32))
    }

    /// These, and `feature` if it `is_among` them.
    pub(crate) fn with_if(self, feature: Feature, is_among: bool) -> Self {
        match is_among {
            true => self.with(feature),
            false => self,
        }
    }

    /// What an operational offer of this level and this many connections has.
    pub(crate) fn offered(level: u8, connections: u32) -> Self {
        Self::default()
            .with_if(Feature::Level2, level > 1)
            .with_if(Feature::Level1, level > 0)
            .with_if(Feature::SeveralConnections, connections > 1)
    }

    /// The features, in order.
    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL
            .into_iter()
            .filter(move |&feature| self.contains(feature))
    }
}

impl FromIterator<Feature> for FeatureSet {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().fold(Self::default(), Self::with)
    }
}
