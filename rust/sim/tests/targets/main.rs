// SPDX-License-Identifier: GPL-2.0

//! Tests whole sessions against the model target, with one habit or fault of a real target each.

mod bench;
mod departures;
mod features;
mod identity;
mod lost_writes;
mod outages;

use bench::{Bench, GOOD};
use proto::{
    command::Outcome,
    login::{DigestChoice, Offer},
    params::Keepalive,
    placement::Placement,
    session::Defaults,
    time::Millis,
};
use sim::{
    initiator::Settings,
    target::{Habit, Kind, Options},
};

const READ: u8 = 0x28;
const WRITE: u8 = 0x2a;
const INQUIRY: u8 = 0x12;
const UNIT_RESET: u8 = 5;

/// The driver's defaults, with two disks.
fn settings() -> Settings {
    Settings {
        slots: 16,
        defaults: Defaults {
            max_level: 1,
            ..Defaults::default()
        },
        keepalive: Keepalive {
            interval: Millis(5000),
            timeout: Millis(5000),
        },
        recovery_timeout: Some(Millis::from_secs(120)),
        disks: vec![0, 1],
        ..Settings::default()
    }
}

fn with_connections(connections: u8, mut settings: Settings) -> Settings {
    settings.policy.connections = Some(connections);
    settings.policy.placement = Some(Placement::RoundRobin);
    settings
}

fn at_level(level: u8, mut settings: Settings) -> Settings {
    settings.policy.level = Some(level);
    settings.offer = Offer {
        data_digest: DigestChoice::Prefer,
        ..settings.offer
    };
    settings
}

/// The same session from iscsictl and from iscsid.
fn both_doors(settings: Settings) -> [Settings; 2] {
    [false, true].map(|is_by_iscsid| Settings {
        is_by_iscsid,
        ..settings.clone()
    })
}

fn with_habits(habits: &[Habit]) -> Options {
    Options {
        luns: 2,
        declares_group: true,
        recovery_level: 2,
        habits: habits.to_vec(),
        ..Options::default()
    }
}

fn like(kind: Kind) -> Options {
    Options {
        like: Some(kind),
        ..with_habits(&[])
    }
}
