// SPDX-License-Identifier: GPL-2.0

//! The simulator's seeds, and the framer against random streams.

use proptest::{collection::vec, prelude::*, test_runner::TestRunner};
use proto::{params::Digests, stats::Step};
use sim::{framing, simulator, wire::Pdu};

#[test]
fn three_thousand_seeds_hold_the_invariants_and_reach_every_recovery_step() {
    let summaries: Vec<_> = (0..3000)
        .map(|seed| {
            std::panic::catch_unwind(|| simulator::run(seed, false)).unwrap_or_else(|_| {
                panic!("replay it with: iscsi-model simulate --seed {seed} --trace")
            })
        })
        .collect();
    let needs_level_2 = [Step::ConnectionRecovered, Step::TaskReassigned];
    for step in Step::ALL
        .into_iter()
        .filter(|step| !needs_level_2.contains(step))
    {
        let count: u64 = summaries
            .iter()
            .map(|summary| summary.stats.steps(step))
            .sum();
        assert!(count >= 20, "{step:?} was taken only {count} times");
    }
    assert!(
        summaries
            .iter()
            .filter(|summary| summary.logins > 1)
            .count()
            > 100
    );
    assert!(
        summaries
            .iter()
            .filter(|summary| summary.functions > 0)
            .count()
            > 100
    );
}

#[test]
fn a_seed_replays() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| simulator::run(seed, false));
        assert_eq!(first.duration_ms, second.duration_ms);
        assert_eq!(format!("{:?}", first.stats), format!("{:?}", second.stats));
    }
}

/// Header fields, data, and whether that is intact.
type Parts = ([u8; 32], Vec<u8>, bool);

#[test]
fn the_framer_finds_every_pdu_however_the_stream_is_cut() {
    let pdus = vec(
        (any::<[u8; 32]>(), vec(any::<u8>(), 0..70), any::<bool>()),
        1..8,
    );
    let check = |(pdus, header, data, cut): (Vec<Parts>, bool, bool, usize)| {
        let digests = Digests { header, data };
        let encode = |(fields, data, is_data_intact): &Parts| {
            let pdu = Pdu::new(0x25, 0, 0)
                .with_bytes(16, fields)
                .with_data(data.clone());
            Pdu {
                is_data_intact: *is_data_intact,
                ..pdu
            }
            .encode(digests)
        };
        let stream: Vec<_> = pdus.iter().flat_map(encode).collect();
        prop_assert_eq!(framing::check(&stream, digests, cut), pdus.len());
        Ok(())
    };
    TestRunner::deterministic()
        .run(&(pdus, any::<bool>(), any::<bool>(), 1..130usize), check)
        .unwrap();
}
