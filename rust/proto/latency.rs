// SPDX-License-Identifier: GPL-2.0

//! This module keeps a histogram of how long commands take.

use crate::stats::Counters;

/// Each power of two has four buckets, so a bucket is at most a quarter as wide as its values.
const BUCKETS: usize = 124;

/// Counts durations in microseconds.
#[derive(Clone, Debug, Default)]
pub struct Histogram(Counters<BUCKETS>);

#[inline]
fn bucket_of(duration: u32) -> u32 {
    let shift = 29u32.saturating_sub(duration.leading_zeros());
    (shift << 2).wrapping_add(duration.wrapping_shr(shift))
}

fn limit_of(bucket: u32) -> u32 {
    let shift = (bucket >> 2).saturating_sub(1);
    let steps = bucket.wrapping_sub(shift << 2).wrapping_add(1);
    steps.wrapping_shl(shift).wrapping_sub(1)
}

impl Histogram {
    /// Counts one duration.
    #[inline]
    pub fn record(&mut self, microseconds: u32) {
        self.0.bump(crate::usize_from(bucket_of(microseconds)));
    }

    /// Adds another's counts.
    pub fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    /// The longest duration of each bucket that is not empty, with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u32, u64)> + '_ {
        (0..=u32::MAX)
            .zip(&self.0 .0)
            .filter(|(_, count)| count.0 != 0)
            .map(|(bucket, count)| (limit_of(bucket), count.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_at_most_a_quarter_above_its_duration() {
        let edges = (0..32).flat_map(|bit| [(1u32 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for duration in (0..3000).chain(edges).chain([u32::MAX]) {
            let mut histogram = Histogram::default();
            histogram.record(duration);
            let [(limit, 1)] = histogram.buckets().collect::<Vec<_>>()[..] else {
                panic!("{duration} was not counted once");
            };
            assert!(
                limit >= duration && limit - duration <= duration / 4,
                "{duration}"
            );
        }
    }
}
