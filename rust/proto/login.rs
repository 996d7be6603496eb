// SPDX-License-Identifier: GPL-2.0

//! The login phase: a login of our own, and what is done to one that iscsid drives.

mod chap;
mod conversion;
mod error;
mod exchange;
mod keys;
mod offer;
#[cfg(test)]
mod tests;
mod upgrade;
mod witness;

pub use chap::{Algorithm, Algorithms, Chap, Credentials, Crypto, MAX_HASH};
pub use error::{LoginError, Status};
pub use exchange::{Login, Membership, Progress, Terms, SCRATCH_LENGTH};
pub use offer::{Agreement, Aims, DigestChoice, Isid, Offer};
pub use upgrade::Upgrade;
pub use witness::{Precedent, Witness};
