// SPDX-License-Identifier: GPL-2.0

//! Names the features of the protocol that a session can go without.

mod evidence;
#[cfg(test)]
mod tests;

pub use evidence::{Cause, Features};

pub(crate) use evidence::Evidence;

use crate::kinds::kinds;
use core::fmt;

kinds! {
    /// Something that a session can do without. Its meaning says what the session does in its place.
    /// A login gives features up in the order of this table.
    Feature:
    /// Offering the key TaskReporting.
    TaskReporting "task-reporting" "not offering TaskReporting";
    /// ErrorRecoveryLevel 2.
    Level2 "recovery-level-2" "staying below recovery level 2";
    /// Any ErrorRecoveryLevel above 0.
    Level1 "recovery-level-1" "staying at recovery level 0";
    /// More than one connection.
    SeveralConnections "several-connections" "keeping to one connection";
    /// Beginning a login without CHAP in the security stage.
    SecurityStage "security-stage" "logging in without a security stage";
    /// Offering other CHAP algorithms ahead of MD5.
    ChapOrder "chap-order" "offering MD5 first for CHAP";
    /// Sending writes on more than one connection.
    SpreadWrites "spread-writes" "sending all writes on one connection";
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.meaning())
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeatureSet(u8);

impl FeatureSet {
    /// Whether `feature` is among them.
    pub fn contains(self, feature: Feature) -> bool {
        self.0.wrapping_shr(feature as u32) & 1 != 0
    }

    /// These and `feature`.
    pub fn with(self, feature: Feature) -> Self {
        self.with_if(feature, true)
    }

    /// These, and `feature` if it `is_among` them.
    pub(crate) fn with_if(self, feature: Feature, is_among: bool) -> Self {
        Self(self.0 | u8::from(is_among).wrapping_shl(feature as u32))
    }

    /// The features that a login uses when it offers this level, and several connections or one.
    pub(crate) fn offered(level: u8, has_several_connections: bool) -> Self {
        Self::default()
            .with_if(Feature::Level2, level > 1)
            .with_if(Feature::Level1, level > 0)
            .with_if(Feature::SeveralConnections, has_several_connections)
    }

    /// The features, in order.
    pub fn iter(self) -> impl Iterator<Item = Feature> {
        let all = Feature::ALL.into_iter();
        all.filter(move |&feature| self.contains(feature))
    }
}

impl FromIterator<Feature> for FeatureSet {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().fold(Self::default(), Self::with)
    }
}
