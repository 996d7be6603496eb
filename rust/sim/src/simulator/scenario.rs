// SPDX-License-Identifier: GPL-2.0

//! What a seed decides before the run begins.

use crate::target::Options;
use proto::params::{Digests, Params};
use rand::{seq::SliceRandom, Rng};

/// Each kind has the faults of those before it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weather {
    Clear,
    /// Data segments are damaged.
    Noisy,
    /// Whole PDUs vanish.
    Lossy,
    /// Headers are damaged, connections cut, commands aborted and units reset.
    Storm,
}

#[derive(Debug)]
pub struct Scenario {
    pub weather: Weather,
    pub slots: u16,
    pub commands: u32,
    pub first_cmd_sn: u32,
    pub max_recovery_level: u8,
    /// Whether our segment length is declared anew from time to time.
    pub resegments: bool,
    pub offer: Params,
    pub target: Options,
    pub delay_ms: u64,
    pub jitter_ms: u64,
    pub max_tcp_segment: usize,
}

/// Lengths that are not whole words or blocks are among them.
pub fn length(rng: &mut impl Rng) -> u32 {
    *[512, 1024, 1538, 4096, 8192, 65536].choose(rng).unwrap()
}

/// A sequence number that is about to wrap, in half of all cases.
fn first_number(rng: &mut impl Rng) -> u32 {
    if rng.gen() {
        u32::MAX - rng.gen_range(0..30)
    } else {
        rng.gen()
    }
}

impl Scenario {
    pub fn draw(rng: &mut impl Rng) -> Self {
        let weather = *[
            Weather::Clear,
            Weather::Noisy,
            Weather::Lossy,
            Weather::Storm,
        ]
        .choose(rng)
        .unwrap();
        let offer = Params {
            digests: Digests {
                header: rng.gen(),
                data: rng.gen_ratio(4, 5),
            },
            max_recv_segment: length(rng),
            initial_r2t: rng.gen_ratio(1, 3),
            immediate_data: rng.gen_ratio(2, 3),
            max_outstanding_r2t: rng.gen_range(1..=4),
            ..Params::default()
        };
        let target = Options {
            luns: 2,
            max_recv_segment: length(rng),
            max_burst: length(rng),
            first_burst: length(rng),
            in_order: rng.gen(),
            window: *[1, 2, 5, 64].choose(rng).unwrap(),
            first_stat_sn: first_number(rng),
            status_in_data: rng.gen(),
            asks_for_acks: rng.gen(),
            latency_ms: *[0, 0, 30, 1500].choose(rng).unwrap(),
            ping_interval_ms: rng.gen_ratio(1, 4).then_some(700),
            ..Options::default()
        };
        Self {
            weather,
            slots: rng.gen_range(1..=12),
            commands: 60,
            first_cmd_sn: first_number(rng),
            max_recovery_level: rng.gen_ratio(5, 6).into(),
            resegments: rng.gen_ratio(1, 8),
            offer,
            target,
            delay_ms: *[1, 5, 50].choose(rng).unwrap(),
            jitter_ms: *[0, 3, 40].choose(rng).unwrap(),
            max_tcp_segment: *[7, 100, 1448, 65536].choose(rng).unwrap(),
        }
    }

    /// At level 1, damaged data alone must never cost the connection.
    pub fn may_lose_connection(&self, negotiated: &Params) -> bool {
        match self.weather {
            Weather::Clear => false,
            Weather::Noisy => negotiated.digests.data && negotiated.recovery_level == 0,
            Weather::Lossy | Weather::Storm => true,
        }
    }
}
