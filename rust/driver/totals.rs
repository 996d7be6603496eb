// SPDX-License-Identifier: GPL-2.0

//! A session's counters, which each of its lanes keeps for itself.

use crate::session::Session;
use proto::{
    latency::Histogram,
    stats::{Stats, Times},
};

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
        let mut longest = Times::default();
        for lane in self.lanes() {
            let mut core = lane.core.lock();
            longest.overlay(core::mem::take(&mut core.state.stats().times));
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
        let times = &mut self.hub.lock().times;
        times.append(longest);
        totals.stats.times = *times;
        totals
    }

    pub(crate) fn latency(&self) -> Histogram {
        let mut latency = Histogram::default();
        self.lanes()
            .for_each(|lane| latency.merge(&lane.core.lock().latency));
        latency
    }
}
