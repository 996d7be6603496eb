// SPDX-License-Identifier: GPL-2.0

//! The simulator's seeds, and the framer against random streams.

use proptest::{collection::vec, prelude::*, test_runner::TestRunner};
use proto::{params::Digests, stats::Step};
use sim::{framing, simulator, wire::Pdu};
use std::collections::BTreeMap;

const SEEDS: u64 = 4000;

/// How many seeds must reach each step and each milestone.
const LEAST: usize = 10;

const MILESTONES: [&str; 28] = [
    "sixteen connections",
    "placement by Cpu",
    "placement by RoundRobin",
    "placement by LeastBytes",
    "placement by Failover",
    "a connection not granted",
    "a stalled connection",
    "a connection logged out",
    "a logout at the target's wish",
    "an abort among connections",
    "a standard reset across connections",
    "a fast reset across connections",
    "an acknowledged Task Termination",
    "an announced drop",
    "a silent loss",
    "the loss of the last connection",
    "a logout for recovery",
    "a reinstated connection",
    "CID not found",
    "an unnoticed reassignment",
    "a read resumed in the middle",
    "a tape that outlives a loss",
    "a TASK REASSIGN rejected",
    "a refused Logout Request",
    "a refused Login Request",
    "a refused Task Management Function Request",
    "a recovery out of time",
    "a write repeated by session recovery",
];

const STEPS_OF_RECOVERY: [&str; 8] = [
    "a recovery logout",
    "a closing logout",
    "a Logout Response",
    "a reinstating login",
    "a Login Response",
    "a TASK REASSIGN",
    "a reassignment's response",
    "a command retry",
];

#[test]
fn the_seeds_hold_the_invariants_and_reach_every_kind_of_recovery() {
    let mut counts = BTreeMap::<String, usize>::new();
    for seed in 0..SEEDS {
        let summary =
            std::panic::catch_unwind(|| simulator::run(seed, false)).unwrap_or_else(|_| {
                panic!("replay it with: iscsi-model simulate --seed {seed} --trace")
            });
        let steps = Step::ALL
            .into_iter()
            .filter(|&step| summary.stats.steps(step) > 0);
        for name in steps
            .map(|step| step.name().into())
            .chain(summary.milestones)
        {
            *counts.entry(name).or_default() += 1;
        }
    }
    println!("{counts:#?}");
    let cuts = STEPS_OF_RECOVERY
        .map(|step| ["before", "after"].map(|when| format!("a cut {when} {step}")));
    let losses = [0, 1, 2].map(|level| format!("a session lost at level {level}"));
    let rare: Vec<_> = (cuts
        .as_flattened()
        .iter()
        .chain(&losses)
        .map(String::as_str))
    .chain(MILESTONES)
    .chain(Step::ALL.map(Step::name))
    .filter(|&name| counts.get(name).is_none_or(|&count| count < LEAST))
    .collect();
    assert_eq!(rare, [""; 0], "too few seeds reach these");
}

#[test]
fn a_seed_replays() {
    for seed in 0..50 {
        let [first, second] = [(); 2].map(|()| simulator::run(seed, false));
        assert_eq!(first.milestones, second.milestones);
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
