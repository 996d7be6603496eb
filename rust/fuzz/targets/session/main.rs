// SPDX-License-Identifier: GPL-2.0

//! Runs a whole session against a target that sends anything, and a user who does anything.
//!
//! `sim::initiator` checks the invariants of commands, sockets and the transport class. This target
//! adds that the error handler gets its answer, and that a forced removal ends the session in time.

#![no_main]

mod bench;
mod login;
mod setup;
mod target;
mod user;

use bench::Bench;
use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};

/// Many short runs find more than a few long ones.
const MAX_STEPS: usize = 200;

#[derive(Arbitrary, Debug)]
enum Step {
    /// The target or the network does something to the connection with this number.
    Target(u8, target::Act),
    User(user::Act),
    Wait(u8),
    /// The target behaves for a while. Few inputs would get past a recovery without this.
    Behave(u8),
}

#[derive(Arbitrary, Debug)]
struct Input {
    setup: setup::Setup,
    steps: Vec<Step>,
}

fuzz_target!(|input: Input| {
    let mut bench = Bench::new(&input.setup);
    if !input.setup.starts_down {
        bench.behave(6);
    }
    for step in input.steps.iter().take(MAX_STEPS) {
        if bench.is_destroyed {
            break;
        }
        bench.trace(step);
        match step {
            Step::Target(number, act) => bench.play_target(*number, act),
            Step::User(act) => bench.play_user(act),
            // The timers range from a millisecond to minutes.
            Step::Wait(root) => bench.wait(u64::from(*root).pow(2) / 2),
            Step::Behave(rounds) => bench.behave(1 + rounds % 8),
        }
        bench.settle();
    }
    bench.finish();
});
