// SPDX-License-Identifier: GPL-2.0

//! This module keeps a histogram of how long commands take.

use crate::stats::{Counter, Counters};

/// Each power of two has four buckets, so a bucket is at most a quarter as wide as its values.
const BUCKETS: usize = 124;

/// Counts durations in microseconds.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: Counters<BUCKETS>,
    sum: Counter,
}

/// The bounds of a coarse histogram, in microseconds. A bucket has the durations below its bound that no
/// earlier one has, and one more bucket has the rest. Each bound is also one of [`Histogram`]'s.
pub const COARSE_BOUNDS: [u32; 11] = [
    1 << 6,
    1 << 8,
    1 << 10,
    1 << 12,
    1 << 14,
    1 << 16,
    1 << 18,
    1 << 20,
    1 << 22,
    1 << 24,
    1 << 26,
];

/// Sums [`Histogram::buckets`] up by [`COARSE_BOUNDS`].
pub fn coarsen(buckets: impl Iterator<Item = (u32, u64)>) -> [u64; COARSE_BOUNDS.len() + 1] {
    let mut counts = [0u64; COARSE_BOUNDS.len() + 1];
    for (limit, count) in buckets {
        let place = COARSE_BOUNDS.iter().position(|&bound| limit < bound);
        if let Some(sum) = counts.get_mut(place.unwrap_or(COARSE_BOUNDS.len())) {
            *sum = sum.wrapping_add(count);
        }
    }
    counts
}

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
        self.counts.bump(crate::usize_from(bucket_of(microseconds)));
        self.sum.add(microseconds);
    }

    /// Adds another's counts.
    pub fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.sum.merge(other.sum);
    }

    /// All durations together.
    pub fn sum(&self) -> u64 {
        self.sum.0
    }

    /// The longest duration of each bucket that is not empty, with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u32, u64)> + '_ {
        (0..=u32::MAX)
            .zip(&self.counts.0)
            .filter(|(_, count)| count.0 != 0)
            .map(|(bucket, count)| (limit_of(bucket), count.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_coarse_bucket_has_exactly_the_durations_below_its_bound() {
        let mut histogram = Histogram::default();
        [0, 63, 64, 255, 256, u32::MAX].map(|duration| histogram.record(duration));
        assert_eq!(
            coarsen(histogram.buckets()),
            [2, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1]
        );
        assert_eq!(histogram.sum(), 638 + u64::from(u32::MAX));
    }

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
