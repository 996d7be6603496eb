// SPDX-License-Identifier: GPL-2.0

//! Runs the seeds of the iSER simulation.

use sim::iser::{self, Misdeed};
use std::collections::BTreeMap;

const SEEDS: u64 = 800;

/// How many seeds must reach each milestone.
const LEAST: usize = 5;

const MILESTONES: [&str; 16] = [
    "a local invalidation",
    "a remote invalidation",
    "an RDMA Read after unsolicited data",
    "data for a task that has ended",
    "a full send queue",
    "our whole allowance in use",
    "an overstep that is tolerated",
    "a numbered ping",
    "a numbered function",
    "a cut",
    "a buffer that cannot be mapped",
    "a response that overtakes",
    "Aborted",
    "Reset",
    "Disrupted",
    "Unsent",
];

#[test]
fn the_iser_seeds_hold_the_invariants_and_reach_every_misdeed() {
    let (mut counts, mut failed) = (BTreeMap::<String, usize>::new(), Vec::new());
    for seed in 0..SEEDS {
        match std::panic::catch_unwind(|| iser::run(seed, false)) {
            Ok(summary) => summary
                .milestones
                .into_iter()
                .for_each(|name| *counts.entry(name).or_default() += 1),
            Err(_) => failed.push(seed),
        }
    }
    assert!(
        failed.is_empty(),
        "replay {failed:?} with: iscsi-model simulate --iser --trace --seed SEED"
    );
    let misdeeds = Misdeed::ALL.map(|misdeed| format!("{misdeed:?}"));
    for name in MILESTONES.map(String::from).into_iter().chain(misdeeds) {
        assert!(counts.get(&name) >= Some(&LEAST), "{name}: {counts:?}");
    }
}

#[test]
fn an_iser_seed_replays() {
    for seed in 0..10 {
        assert_eq!(iser::run(seed, false), iser::run(seed, false));
    }
}
