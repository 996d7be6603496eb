// SPDX-License-Identifier: GPL-2.0

//! Describes who logs in to what, and with which proof of its identity.

use crate::feature::FeatureSet;
use core::fmt;

/// The length of the longest hash.
pub const MAX_HASH: usize = 32;

/// A CHAP algorithm, with its number in CHAP_A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Algorithm {
    Md5 = 5,
    Sha1 = 6,
    Sha256 = 7,
    Sha3_256 = 8,
}

impl Algorithm {
    /// The default order of preference. SHA-256 comes last because tgt takes its number for
    /// SHA-1's, and would pick it.
    pub const PREFERRED: [Self; 4] = [Self::Sha3_256, Self::Sha1, Self::Md5, Self::Sha256];

    /// The algorithm with this number.
    pub fn new(number: u32) -> Option<Self> {
        let mut known = Self::PREFERRED.into_iter();
        known.find(|&algorithm| algorithm as u32 == number)
    }

    /// The part of a buffer that a hash by this algorithm fills.
    pub(super) fn cut(self, hash: &[u8; MAX_HASH]) -> &[u8] {
        let length = match self {
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha256 | Self::Sha3_256 => 32,
        };
        hash.get(..length).unwrap_or_default()
    }
}

/// Algorithms in order of preference, each once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Algorithms([Option<Algorithm>; 4]);

impl Algorithms {
    /// The algorithms, in order.
    pub fn iter(self) -> impl Iterator<Item = Algorithm> {
        self.0.into_iter().flatten()
    }

    /// The same algorithms, with MD5 first if it is among them. Some storage arrays look only at the
    /// first, and know only MD5.
    pub(super) fn with_md5_first(self) -> Self {
        let md5 = self.iter().filter(|&algorithm| algorithm == Algorithm::Md5);
        md5.chain(self.iter()).collect()
    }
}

impl FromIterator<Algorithm> for Algorithms {
    fn from_iter<I: IntoIterator<Item = Algorithm>>(algorithms: I) -> Self {
        let mut list = [None; 4];
        for algorithm in algorithms {
            let fits = |place: &&mut Option<_>| place.is_none_or(|other| other == algorithm);
            if let Some(place) = list.iter_mut().find(fits) {
                *place = Some(algorithm);
            }
        }
        Self(list)
    }
}

/// The caller's hashes and randomness.
pub trait Crypto {
    /// Hashes the joined parts into the front of the result, unless the algorithm is missing.
    fn hash(&self, algorithm: Algorithm, parts: [&[u8]; 3]) -> Option<[u8; MAX_HASH]>;

    /// Bytes that a target cannot predict.
    fn random(&self) -> [u8; MAX_HASH];
}

/// A name with its secret. The secret is only ever lent to [`Crypto::hash`], and never copied.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    /// CHAP_N.
    pub name: &'a [u8],
    /// The secret.
    pub secret: &'a [u8],
}

/// The secrets of the two directions of mutual CHAP are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SameSecrets;

impl fmt::Display for SameSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the two CHAP secrets must differ (RFC 7143, section 9.2.1)")
    }
}

/// Checks the secrets for mutual CHAP. With one for both directions, anybody could pass for the target
/// by having us answer our own challenge on another connection.
pub fn check_secrets(initiator: &[u8], target: &[u8]) -> Result<(), SameSecrets> {
    (initiator != target).then_some(()).ok_or(SameSecrets)
}

/// The authentication that a login insists on.
#[derive(Clone, Copy)]
pub struct Chap<'a> {
    /// What we prove.
    pub initiator: Credentials<'a>,
    /// What the target must prove, if anything.
    pub target: Option<Credentials<'a>>,
    /// The algorithms to accept.
    pub algorithms: Algorithms,
    /// Whether the target may go without checking us. That is its own risk, so this has no effect
    /// if it is the target that must prove itself.
    pub is_optional: bool,
}

impl Chap<'_> {
    pub(super) fn may_be_skipped(&self) -> bool {
        self.is_optional && self.target.is_none()
    }
}

/// Who logs in to what.
#[derive(Clone, Copy)]
pub struct LoginConfig<'a> {
    /// InitiatorName.
    pub initiator: &'a [u8],
    /// TargetName, or nothing for a discovery session.
    pub target: Option<&'a [u8]>,
    /// Without this, the login fails if the target wants authentication. With it, the login fails if
    /// the target would skip authentication that is not optional.
    pub chap: Option<Chap<'a>>,
    /// The target has closed the last login without a word, as LIO does when it wants CHAP and is
    /// offered none. Naming CHAP as a second choice makes it say so.
    pub suspects_chap: bool,
    /// The features that the target has failed at. Of these, only the security stage and the order
    /// of CHAP algorithms matter here.
    pub withheld: FeatureSet,
    /// Hashes and randomness for CHAP.
    pub crypto: &'a dyn Crypto,
}
