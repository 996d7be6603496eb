// SPDX-License-Identifier: GPL-2.0

//! Works out a session's speed, and what limits it, from two readings of its counters.

use crate::session::{Bucket, Statistics};
use serde::Serialize;

/// Latencies of commands. Each is the upper end of a histogram bucket, and so up to 25% too high.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Percentiles {
    pub p50_us: u32,
    pub p90_us: u32,
    pub p99_us: u32,
    pub max_us: u32,
}

impl Percentiles {
    pub fn of(buckets: &[Bucket]) -> Option<Self> {
        let total: u64 = buckets.iter().map(|bucket| bucket.count).sum();
        let at = |percent: u64| {
            let (rank, mut seen) = ((total * percent).div_ceil(100).max(1), 0);
            let reaches = |bucket: &&Bucket| {
                seen += bucket.count;
                seen >= rank
            };
            buckets.iter().find(reaches).map(|bucket| bucket.limit_us)
        };
        Some(Self {
            p50_us: at(50)?,
            p90_us: at(90)?,
            p99_us: at(99)?,
            max_us: at(100)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Idle,
    Application,
    Tcp,
    Window,
    RoundTrip,
    Target,
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Application => "application",
            Self::Tcp => "tcp",
            Self::Window => "window",
            Self::RoundTrip => "round-trip",
            Self::Target => "target",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Self::Idle => "there is no I/O",
            Self::Application => "most of the time there is no command to do",
            Self::Tcp => "commands wait for the network to carry their data",
            Self::Window => "commands wait for the target's command window, which the target sets",
            Self::RoundTrip => {
                "commands take little more than a round trip, so more at once would help"
            }
            Self::Target => "commands wait for the target's answers",
        }
    }
}

/// What has happened between two readings.
#[derive(Serialize)]
pub struct Sample {
    pub interval_ms: u64,
    pub commands_per_second: u64,
    pub bytes_received_per_second: u64,
    pub bytes_sent_per_second: u64,
    /// Of the interval.
    pub busy_percent: u64,
    /// Of the busy time.
    pub window_closed_percent: u64,
    pub network_percent: u64,
    pub latency: Option<Percentiles>,
    pub limit: Limit,
}

impl Sample {
    pub fn between(before: &Statistics, after: &Statistics, is_on_rdma: bool) -> Self {
        let change = |field: fn(&Statistics) -> u64| field(after).saturating_sub(field(before));
        let (interval_ms, busy_ms) = (change(|at| at.clock_ms), change(|at| at.busy_ms));
        let rate = |field| change(field).saturating_mul(1000) / interval_ms.max(1);
        let percent = |part: u64, whole: u64| (part * 100 / whole.max(1)).min(100);
        let since = |bucket: &Bucket| {
            let earlier = before
                .latency
                .iter()
                .find(|other| other.limit_us == bucket.limit_us);
            Bucket {
                count: bucket
                    .count
                    .saturating_sub(earlier.map_or(0, |other| other.count)),
                ..*bucket
            }
        };
        let latency = Percentiles::of(&after.latency.iter().map(since).collect::<Vec<_>>());
        let busy_percent = percent(busy_ms, interval_ms);
        let window_closed_percent = percent(change(|at| at.window_closed_ms), busy_ms);
        let network_percent = percent(change(|at| at.network_ms), busy_ms);
        let is_near_round_trip = latency
            .zip(after.tcp)
            .is_some_and(|(latency, tcp)| latency.p50_us / 2 < tcp.min_round_trip_us);
        // While the network is full, a wider window would only lengthen the queue.
        let limit = match () {
            _ if busy_ms == 0 && change(|at| at.commands) == 0 && after.outstanding == 0 => {
                Limit::Idle
            }
            _ if busy_percent < 50 && (latency.is_some() || after.outstanding == 0) => {
                Limit::Application
            }
            _ if network_percent >= 50 && !is_on_rdma => Limit::Tcp,
            _ if window_closed_percent >= 50 => Limit::Window,
            _ if is_near_round_trip => Limit::RoundTrip,
            _ => Limit::Target,
        };
        Self {
            interval_ms,
            commands_per_second: rate(|at| at.commands),
            bytes_received_per_second: rate(|at| at.bytes_received),
            bytes_sent_per_second: rate(|at| at.bytes_sent),
            busy_percent,
            window_closed_percent,
            network_percent,
            latency,
            limit,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::Tcp;

    #[test]
    fn percentiles_are_the_buckets_that_reach_their_rank() {
        let buckets = [(10, 50), (20, 0), (30, 49), (40, 1), (50, 0)]
            .map(|(limit_us, count)| Bucket { limit_us, count });
        assert_eq!(
            Percentiles::of(&buckets),
            Some(Percentiles {
                p50_us: 10,
                p90_us: 30,
                p99_us: 30,
                max_us: 40
            })
        );
        assert_eq!(Percentiles::of(&buckets[1..2]), None);
    }

    #[test]
    fn the_limit_is_what_most_of_the_time_went_to() {
        let limit = |busy_ms, network_ms, window_closed_ms, limit_us| {
            let tcp = Some(Tcp {
                min_round_trip_us: 1000,
                ..Tcp::default()
            });
            let latency = vec![Bucket {
                limit_us,
                count: busy_ms,
            }];
            let after = Statistics {
                clock_ms: 1000,
                commands: busy_ms,
                busy_ms,
                network_ms,
                window_closed_ms,
                tcp,
                latency,
                ..Statistics::default()
            };
            let limit = Sample::between(&Statistics::default(), &after, false).limit;
            assert_eq!(serde_json::json!(limit), limit.name());
            limit
        };
        assert_eq!(limit(0, 0, 0, 0), Limit::Idle);
        assert_eq!(limit(400, 400, 0, 9000), Limit::Application);
        assert_eq!(limit(900, 500, 900, 9000), Limit::Tcp);
        assert_eq!(limit(900, 100, 500, 9000), Limit::Window);
        assert_eq!(limit(900, 100, 100, 1500), Limit::RoundTrip);
        assert_eq!(limit(900, 100, 100, 9000), Limit::Target);
    }

    #[test]
    fn tcp_is_not_blamed_over_rdma() {
        let after = Statistics {
            clock_ms: 1000,
            busy_ms: 900,
            network_ms: 900,
            ..Statistics::default()
        };
        let limit = |is_on_rdma| Sample::between(&Statistics::default(), &after, is_on_rdma).limit;
        assert_eq!([false, true].map(limit), [Limit::Tcp, Limit::Target]);
    }
}
