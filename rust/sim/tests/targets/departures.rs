// SPDX-License-Identifier: GPL-2.0

//! Tests habits that are counted, and cost no login.

use super::*;
use proto::{command::Direction, departure::Departure};

fn assert_borne(mut bench: Bench, departure: Departure) {
    bench.load(3);
    assert_eq!(bench.target.report.logins, 1);
    assert!(bench.initiator().stats().departures(departure) > 0);
}

#[test]
fn status_numbers_that_repeat_are_borne() {
    for habit in [Habit::EchoesStatSn, Habit::RepeatsLoginStatSn] {
        for settings in both_doors(settings()) {
            assert_borne(
                Bench::new(settings, with_habits(&[habit])),
                Departure::StatSn,
            );
        }
    }
}

#[test]
fn a_ping_that_is_counted_as_a_command_is_borne() {
    let mut bench = Bench::new(settings(), with_habits(&[Habit::CountsPings]));
    bench.wait(6000);
    assert_borne(bench, Departure::ExpCmdSn);
}

#[test]
fn a_short_reply_is_as_long_as_what_has_arrived() {
    let mut bench = Bench::new(settings(), with_habits(&[Habit::WrongResidual]));
    let slot = bench.start(
        0,
        &[INQUIRY, 0, 0, 0, 254, 0],
        Direction::Read,
        vec![0; 254],
    );
    let expected = Outcome::Status {
        status: 0,
        residual: 254 - 36,
    };
    assert_eq!(bench.finish(slot).outcome, expected);
    assert_borne(bench, Departure::ResidualCount);
}

#[test]
fn a_check_condition_without_sense_fails_only_its_command() {
    let mut bench = Bench::new(settings(), with_habits(&[Habit::NoSense]));
    bench.target.options.failing = vec![READ];
    assert_eq!(bench.read(0), Err(Outcome::TargetFailure));
    bench.target.options.failing.clear();
    assert_borne(bench, Departure::SenseData);
}

#[test]
fn every_real_target_serves_both_doors_with_one_login() {
    for kind in Kind::ALL {
        for settings in both_doors(settings()) {
            let mut bench = Bench::new(settings, like(kind));
            bench.load(3);
            bench.wait(11_000);
            bench.load(3);
            assert_eq!(
                (bench.target.report.logins, bench.withheld()),
                (1, vec![]),
                "{kind:?}"
            );
        }
    }
}
