// SPDX-License-Identifier: GPL-2.0

//! Runs one iSER connection in virtual time: `proto`, a model queue pair and a model target.
//!
//! In each step every party may or may not move, so the seed decides how they interleave. A broken
//! invariant is a panic.

mod initiator;
mod queue_pair;
mod scenario;
mod target;

pub use scenario::Misdeed;

use initiator::Initiator;
use proto::{
    command::{Completion, Direction, Outcome},
    failure::Failure,
    time::{Instant, Millis},
};
use queue_pair::QueuePair;
use rand::{rngs::StdRng, Rng, SeedableRng};
use scenario::Scenario;
use std::collections::{BTreeMap, BTreeSet};
use target::Target;

const COMMANDS: u32 = 80;

/// Many times what the slowest seed takes.
const TIME_LIMIT: Instant = Instant(600_000);

/// How many steps it gets at the end to send what it owes.
const SETTLING_STEPS: u32 = 400;

/// What a seed has reached.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub milestones: BTreeSet<String>,
    pub ended: Instant,
}

/// The byte at `offset` of the command with this serial number. No shift maps it onto itself.
fn pattern(serial: u32, offset: usize) -> u8 {
    let mixed = (offset as u32 ^ (serial << 20)).wrapping_mul(0x9e37_79b1);
    ((mixed ^ (mixed >> 15)).wrapping_mul(0x85eb_ca6b) >> 24) as u8
}

fn is_patterned(serial: u32, data: &[u8]) -> bool {
    (0..)
        .zip(data)
        .all(|(at, &byte)| byte == pattern(serial, at))
}

/// What all parties share.
struct World {
    rng: StdRng,
    now: Instant,
    is_traced: bool,
    milestones: BTreeSet<String>,
    /// How the target has ended each command that it has seen, by serial number.
    verdicts: BTreeMap<u32, Option<Outcome>>,
    /// How each command must end whose buffer could not be mapped, by slot.
    unmapped: BTreeMap<u16, Outcome>,
}

impl World {
    fn trace(&self, line: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>7} {line}", self.now.0);
        }
    }

    fn reach(&mut self, milestone: &str) {
        if !self.milestones.contains(milestone) {
            self.milestones.insert(milestone.into());
        }
    }
}

struct Simulation {
    world: World,
    scenario: Scenario,
    initiator: Initiator,
    pair: QueuePair,
    target: Target,
    submitted: u32,
    paused_until: Instant,
}

/// Runs one seed, and with `is_traced` prints each message.
pub fn run(seed: u64, is_traced: bool) -> Summary {
    let mut rng = StdRng::seed_from_u64(seed);
    let scenario = Scenario::draw(&mut rng);
    let mut this = Simulation {
        initiator: Initiator::new(&scenario),
        pair: QueuePair::new(&scenario),
        target: Target::new(&scenario, scenario.misdeed),
        world: World {
            rng,
            now: Instant(0),
            is_traced,
            milestones: BTreeSet::new(),
            verdicts: BTreeMap::new(),
            unmapped: BTreeMap::new(),
        },
        scenario,
        submitted: 0,
        paused_until: Instant(0),
    };
    this.world.trace(format_args!("{scenario:?}"));
    this.initiator.log_in(this.world.now);
    while this.submitted < COMMANDS || !this.initiator.is_idle() {
        assert!(this.world.now < TIME_LIMIT, "it hangs");
        this.load();
        this.step();
    }
    this.target.is_quiet = true;
    (0..SETTLING_STEPS).for_each(|_| this.step());
    assert_eq!(this.target.due_failure, None, "a misdeed went unnoticed");
    assert!(
        this.target.has_room() || !scenario.config().knows_allowance,
        "an idle connection leaves the target no room for an unexpected PDU"
    );
    Summary {
        milestones: this.world.milestones,
        ended: this.world.now,
    }
}

impl Simulation {
    fn load(&mut self) {
        let world = &mut self.world;
        if world.rng.gen_ratio(1, 500) {
            self.paused_until = world.now.after(Millis(world.rng.gen_range(0..2000)));
        }
        if world.now < self.paused_until {
            return;
        }
        for _ in 0..world.rng.gen_range(0..4) {
            if self.submitted < COMMANDS
                && self.initiator.submit(world, &mut self.pair, self.submitted)
            {
                self.submitted += 1;
            }
        }
        if self.scenario.has_aborts && world.rng.gen_ratio(1, 40) {
            self.initiator.manage(world);
        }
        if self.scenario.has_cuts && world.rng.gen_ratio(1, 300) {
            world.reach("a cut");
            self.target.due_failure = Some(Failure::Closed);
            self.initiator.connection().handle_failure(Failure::Closed);
            self.reconnect(Failure::Closed);
        }
    }

    fn step(&mut self) {
        let (world, pair) = (&mut self.world, &mut self.pair);
        world.now = world.now.after(Millis(world.rng.gen_range(0..5)));
        let [send, execute, complete, receive] = self.scenario.paces.map(|pace| {
            let moves = world.rng.gen_ratio(1, pace);
            u32::from(moves) * world.rng.gen_range(1..16)
        });
        if send > 0 {
            self.initiator.transmit(world, pair);
        }
        for _ in 0..execute {
            if let Some(message) = pair.execute() {
                self.target.receive(world, pair, &message);
            }
        }
        self.target.act(world, pair);
        (0..complete).for_each(|_| pair.complete());
        self.initiator.receive(world, pair, receive);
        self.collect(false);
        if let Some(failure) = self.initiator.failure() {
            self.reconnect(failure);
        }
    }

    fn reconnect(&mut self, failure: Failure) {
        self.world.trace(format_args!("failed: {failure}"));
        assert_eq!(Some(failure), self.target.due_failure);
        self.pair.destroy();
        self.initiator.quiesce();
        self.collect(true);
        assert!(
            self.initiator.is_idle(),
            "something outlives the connection"
        );
        self.target = Target::new(&self.scenario, None);
        self.initiator.log_in(self.world.now);
    }

    fn collect(&mut self, is_lost: bool) {
        while let Some((Completion { id, outcome, .. }, serial, direction)) =
            self.initiator.poll_completion()
        {
            self.world
                .trace(format_args!("command {serial} in {id:?}: {outcome:?}"));
            let buffer = self.pair.take_back(id.slot);
            let verdict = self.world.verdicts.get(&serial).copied();
            let unmapped = self.world.unmapped.remove(&id.slot);
            match outcome {
                _ if unmapped.is_some() => {
                    assert_eq!((Some(outcome), verdict), (unmapped, None));
                    self.world.reach("a buffer that cannot be mapped");
                }
                Outcome::Unsent => assert_eq!(verdict, None, "the target has seen it"),
                Outcome::Disrupted => assert!(is_lost),
                _ => assert_eq!(verdict, Some(Some(outcome))),
            }
            match outcome {
                Outcome::Status {
                    status: 0,
                    residual,
                } if direction == Direction::Read => {
                    let data = &buffer[..buffer.len() - residual as usize];
                    assert!(is_patterned(serial, data), "a read has wrong data");
                }
                Outcome::Status { .. } => {}
                _ => self.world.reach(&format!("{outcome:?}")),
            }
        }
    }
}
