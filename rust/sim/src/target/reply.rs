// SPDX-License-Identifier: GPL-2.0

//! Holds what the model's disks and its tape share: the form of a reply, and how a CDB is read.

/// Data for the initiator, or a sense key with an additional sense code.
pub type Reply = Result<Vec<u8>, (u8, u8)>;

pub const ILLEGAL_REQUEST: u8 = 5;

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |total, &byte| (total << 8) | u64::from(byte))
}
