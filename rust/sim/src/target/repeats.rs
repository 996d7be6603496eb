// SPDX-License-Identifier: GPL-2.0

//! Recognises the SCSI retry of a write that has been executed.
//!
//! A retry has a new tag and number, so only its contents give it away. Equal writes are common
//! too, but not after one whose status the initiator may never have seen.

use super::Target;
use crate::wire::Pdu;
use std::collections::VecDeque;

const MOST_REMEMBERED: usize = 4096;

/// The fingerprints of such writes, and how often each has been executed.
#[derive(Default)]
pub struct Unconfirmed(VecDeque<(u32, u32)>);

fn fingerprint(command: &Pdu, data: &[u8]) -> u32 {
    [&command.lun()[..], &command.bhs[32..], &command.ahs, data]
        .into_iter()
        .fold(0, crc32c::crc32c_append)
}

impl Target {
    /// An executed command is dropped before its status has been acknowledged.
    pub(super) fn note_unconfirmed(&mut self, command: &Pdu, data: &[u8], executions: u32) {
        let writes = &mut self.unconfirmed.0;
        if !data.is_empty() {
            writes.truncate(MOST_REMEMBERED - 1);
            writes.push_front((fingerprint(command, data), executions));
        }
    }

    /// Counts an execution, and returns how many the command has had with this one.
    pub(super) fn count_execution(&mut self, command: &Pdu, data: &[u8]) -> u32 {
        let writes = &mut self.unconfirmed.0;
        let earlier = (!writes.is_empty())
            .then(|| fingerprint(command, data))
            .and_then(|own| writes.iter().position(|&(other, _)| other == own))
            .and_then(|index| writes.remove(index));
        let executions = earlier.map_or(1, |(_, executions)| executions + 1);
        self.report.most_executions = self.report.most_executions.max(executions);
        executions
    }
}
