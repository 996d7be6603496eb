// SPDX-License-Identifier: GPL-2.0

//! A session's counters, which each of its lanes keeps for itself.

use crate::session::Session;
use proto::{latency::Histogram, stats::Stats};

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) stats: Stats,
    pub(crate) outstanding: u32,
    /// As in [`Transmit`](crate::transmit::Transmit).
    pub(crate) recovery_pdus: [u64; 3],
}

impl Session {
    pub(crate) fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for lane in self.lanes() {
            let mut core = lane.core.lock();
            totals.stats.merge(core.state.stats());
            totals.outstanding = totals
                .outstanding
                .saturating_add(core.state.outstanding().into());
            for (sum, count) in totals
                .recovery_pdus
                .iter_mut()
                .zip(core.transmit.recovery_pdus)
            {
                *sum = sum.wrapping_add(count.0);
            }
        }
        totals
    }

    pub(crate) fn latency(&self) -> Histogram {
        let mut latency = Histogram::default();
        self.lanes()
            .for_each(|lane| latency.merge(&lane.core.lock().latency));
        latency
    }
}
