// SPDX-License-Identifier: GPL-2.0

//! Runs one iSER connection against a target that sends any message and invalidates any key.
//!
//! `device` checks that the RDMA device is done with a buffer before its command ends. `initiator`
//! checks that each command ends once, and `target` makes the messages.

#![no_main]

mod device;
mod initiator;
mod target;

use initiator::{Initiator, Setup};
use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use target::{Key, Message, Target};

/// Many short runs find more than a few long ones.
const MAX_STEPS: usize = 200;

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Submit {
        slot: u8,
        kind: u8,
        length: u16,
    },
    /// Up to this many entries are posted.
    Transmit(u8),
    /// Up to this many entries of the send queue complete.
    Complete(u8),
    Receive(Message<'a>, Key),
    Wait(u8),
    Overdue(u8),
    Manage(u8),
    LogOut,
    BeginClosing,
    Cut,
    /// The connection is replaced. Its login is left to later steps unless this says otherwise.
    Reconnect {
        is_answered: bool,
    },
}

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    setup: Setup,
    steps: Vec<Step<'a>>,
}

fn log_in(initiator: &mut Initiator, is_answered: bool) -> Target {
    let mut target = Target::default();
    initiator.begin_login();
    target.take(initiator.transmit(1));
    if is_answered {
        target.send(initiator, &Message::Login, Key::None);
        assert!(initiator.is_reading(), "an honest login has failed");
    }
    target
}

fuzz_target!(|input: Input<'_>| {
    let mut initiator = Initiator::new(&input.setup);
    let mut target = log_in(&mut initiator, true);
    for step in input.steps.iter().take(MAX_STEPS) {
        match *step {
            Step::Submit { slot, kind, length } => initiator.submit(slot, kind, length),
            Step::Transmit(count) => target.take(initiator.transmit(1 + count % 32)),
            Step::Complete(count) => initiator.complete_sends(1 + count % 32),
            Step::Receive(ref message, key) => target.send(&mut initiator, message, key),
            Step::Wait(root) => initiator.wait(u64::from(root).pow(2) / 4),
            Step::Overdue(slot) => initiator.report_overdue(slot),
            Step::Manage(choice) => initiator.manage(choice),
            Step::LogOut => initiator.log_out(),
            Step::BeginClosing => initiator.begin_closing(),
            Step::Cut => initiator.cut(),
            Step::Reconnect { is_answered } => {
                initiator.quiesce();
                target = log_in(&mut initiator, is_answered);
            }
        }
        initiator.collect();
    }
    initiator.quiesce();
});
