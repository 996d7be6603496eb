// SPDX-License-Identifier: GPL-2.0

//! This module records whether the target really does the error recovery that it has negotiated.

use super::{table::Queue, Connection};
use crate::time::{Instant, Millis};

/// A target that cannot take a SNACK shows that within this time.
const FIRST_SNACK_TRIAL: Millis = Millis::from_secs(2);

/// The steps of recovery that have succeeded.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Proofs {
    /// A PDU that was asked for again has come.
    pub(crate) has_repaired: bool,
    /// The target has agreed to a TASK REASSIGN.
    pub(crate) has_reassigned: bool,
}

impl Connection<'_> {
    /// What has succeeded since the last call.
    pub(crate) fn take_proofs(&mut self) -> Proofs {
        core::mem::take(&mut self.lasting.proofs)
    }

    /// Whether a failure now could be the target's answer to a SNACK. A DataACK gets no answer of
    /// its own, so only the first is suspected.
    pub(crate) fn awaits_repair(&self, now: Instant) -> bool {
        self.wire.first_snack_at.is_some_and(|first| {
            now.since(first) < FIRST_SNACK_TRIAL
                || self.table.first(Queue::Repairing).is_some()
                || !self.wire.statuses.is_whole()
        })
    }
}
