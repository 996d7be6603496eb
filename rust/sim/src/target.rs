// SPDX-License-Identifier: GPL-2.0

//! A model target without I/O, which also checks the initiator against RFC 7143.

mod disk;
mod login;
mod options;
mod read;
pub mod server;
mod session;
mod write;

pub use disk::BLOCK;
pub use options::{Options, Policy};
pub use session::Session;

use rand::{rngs::StdRng, SeedableRng};
use serde::Serialize;
use std::collections::BTreeMap;

/// What the target has seen.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub logins: u32,
    /// The keys that the initiator sent in its latest login.
    pub offer: BTreeMap<String, String>,
    /// Commands that have arrived and are not answered, now and at the most.
    pub outstanding: usize,
    pub most_outstanding: usize,
    /// The most R2Ts that one write has had outstanding.
    pub most_r2ts: usize,
    /// How often each SCSI opcode was executed.
    pub executed: BTreeMap<u8, u64>,
    /// The task management functions that were asked for, in order.
    pub functions: Vec<u8>,
    pub ping_replies: u32,
    pub data_acks: u32,
    /// What the initiator did that RFC 7143 forbids.
    pub violations: Vec<String>,
}

/// What all sessions share.
pub struct Target {
    pub options: Options,
    pub report: Report,
    disks: disk::Disks,
    rng: StdRng,
}

impl Target {
    pub fn new(options: Options, seed: u64) -> Self {
        Self {
            options,
            report: Report::default(),
            disks: Default::default(),
            rng: StdRng::seed_from_u64(seed),
        }
    }

    /// The contents of a range of blocks.
    pub fn blocks(&self, lun: u16, first: u64, count: u64) -> Vec<u8> {
        self.disks.read(lun, first, count)
    }

    fn check(&mut self, is_allowed: bool, violation: &str) -> bool {
        if !is_allowed && self.report.violations.len() < 100 {
            self.report.violations.push(violation.to_owned());
        }
        is_allowed
    }
}
