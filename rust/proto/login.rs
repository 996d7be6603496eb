// SPDX-License-Identifier: GPL-2.0

//! Runs one login exchange (RFC 7143, section 6): our own, or iscsid's as we follow and edit it.

mod chap;
mod config;
mod conversion;
mod error;
mod exchange;
mod keys;
mod offer;
#[cfg(test)]
mod tests;
mod transcript;
mod upgrade;

pub use config::{
    check_secrets, Algorithm, Algorithms, Chap, Credentials, Crypto, LoginConfig, SameSecrets,
    MAX_HASH,
};
pub use error::LoginError;
pub use exchange::{Login, Membership, Progress, SCRATCH_LENGTH};
pub use offer::{Agreement, DigestChoice, Isid, Offer, Preferences};
pub use transcript::{LoginTemplate, Transcript};
pub use upgrade::Upgrade;
