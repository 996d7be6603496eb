// SPDX-License-Identifier: GPL-2.0

//! Tests that a disk's commands reach only the volume that it was found with.

use super::*;
use proto::{
    cid::Cid,
    command::{Direction, Lun},
    gate::PAGE_LENGTH,
    session,
};
use sim::target::{Naming, Notice};

const FOREIGN: u16 = 9;

fn used(options: Options) -> Bench {
    let mut bench = Bench::new(settings(), options);
    bench.load(1);
    bench
}

/// LUN 0 must fail, say so once, leave LUN 1 alone, and come back with its volume.
fn assert_guarded(mut bench: Bench) {
    let lun = Lun::default();
    assert_eq!(bench.write(0, 7), Outcome::WrongVolume);
    assert_eq!(bench.read(0), Err(Outcome::WrongVolume));
    assert_eq!(bench.write(1, 7), GOOD);
    assert_eq!(bench.path().disk_news, [session::Notice::DiskReplaced(lun)]);
    bench.target.remap(0, Some(0), Notice::Nothing);
    assert_eq!((bench.read(0), bench.write(0, 8)), (Ok(1), GOOD));
    assert_eq!(
        bench.path().disk_news[1..],
        [session::Notice::DiskReturned(lun)]
    );
    assert!(bench.target.is_blank(FOREIGN));
}

#[test]
fn a_lun_that_is_reused_during_an_outage_fails_until_its_volume_returns() {
    for naming in [Naming::Designator, Naming::SerialNumber] {
        let mut bench = used(Options {
            naming,
            ..with_habits(&[])
        });
        bench.cut(0);
        bench.target.remap(0, Some(FOREIGN), Notice::Nothing);
        assert_guarded(bench);
    }
}

#[test]
fn a_live_change_is_noticed_by_a_unit_attention_or_a_message() {
    for notice in [Notice::UnitAttention, Notice::AsyncMessage] {
        let mut bench = used(with_habits(&[]));
        bench.target.remap(0, Some(FOREIGN), notice);
        bench.wait(2);
        assert_guarded(bench);
    }
}

#[test]
fn a_live_change_is_noticed_by_the_absence_before_it() {
    let mut bench = used(with_habits(&[]));
    bench.target.remap(0, None, Notice::Nothing);
    assert_ne!(bench.write(0, 7), GOOD);
    bench.target.remap(0, Some(FOREIGN), Notice::Nothing);
    assert_guarded(bench);
}

#[test]
fn an_idle_disk_of_lios_is_checked_without_any_notice() {
    let mut bench = used(like(Kind::Lio));
    bench.wait(100);
    bench.target.remap(0, Some(FOREIGN), Notice::Nothing);
    assert_guarded(bench);
}

#[test]
fn a_scan_can_list_the_luns_through_a_replaced_disk() {
    let mut bench = used(with_habits(&[]));
    bench.target.remap(0, Some(FOREIGN), Notice::UnitAttention);
    assert_eq!(bench.write(0, 7), Outcome::WrongVolume);
    let report_luns = [0xa0, 0, 0, 0, 0, 0, 0, 0, 0, 24, 0, 0];
    let slot = bench.start(0, &report_luns, Direction::Read, vec![0; 24]);
    assert_eq!(bench.finish(slot).outcome, GOOD);
}

#[test]
fn commands_that_go_well_cost_no_check() {
    for options in [with_habits(&[]), like(Kind::Lio)] {
        let mut bench = used(options);
        bench.load(100);
        assert_eq!(bench.executions(INQUIRY), 2);
    }
}

#[test]
fn a_slow_disk_of_lios_is_not_taken_for_an_idle_one() {
    let mut bench = used(like(Kind::Lio));
    (bench.target.options.holds, bench.target.options.hold_ms) = (20, 200);
    (0..20).for_each(|byte| assert_eq!(bench.write(0, byte), GOOD));
    assert_eq!(bench.executions(INQUIRY), 2);
}

#[test]
fn a_volume_without_a_name_is_not_asked_again() {
    let mut bench = used(Options {
        naming: Naming::Nothing,
        ..with_habits(&[])
    });
    let asked = bench.executions(INQUIRY);
    bench.cut(0);
    bench.load(1);
    assert_eq!(
        (bench.executions(INQUIRY), bench.target.report.logins),
        (asked, 2)
    );
}

#[test]
fn a_volume_that_fails_or_ignores_the_question_is_still_served() {
    let fails = Options {
        failing: vec![INQUIRY],
        ..with_habits(&[])
    };
    let ignores = Options {
        held: vec![INQUIRY],
        ..with_habits(&[])
    };
    for options in [fails, ignores] {
        assert_eq!(used(options).target.report.logins, 1);
    }
}

#[test]
fn a_volume_whose_first_answer_is_late_is_guarded_afterwards() {
    let mut bench = used(Options {
        held: vec![INQUIRY],
        ..with_habits(&[])
    });
    bench.target.options.held.clear();
    bench.wait(10);
    bench.load(1);
    bench.target.remap(0, Some(FOREIGN), Notice::UnitAttention);
    assert_guarded(bench);
}

#[test]
fn a_question_that_is_ignored_does_not_keep_the_window_shut() {
    let mut bench = used(Options {
        held: vec![INQUIRY],
        window: 1,
        ..with_habits(&[])
    });
    let logins = bench.target.report.logins;
    bench.wait(300_000);
    bench.load(1);
    assert_eq!(bench.target.report.logins, logins);
}

#[test]
fn a_target_that_is_slow_to_answer_loses_no_command() {
    let mut bench = used(with_habits(&[]));
    bench.target.options.held = vec![INQUIRY];
    bench.cut(0);
    let slot = bench.start_write(0, 7);
    bench.wait(100_000);
    assert!(!bench.is_finished(slot));
    bench.target.options.held.clear();
    assert_eq!(bench.finish(slot).outcome, GOOD);
}

#[test]
fn commands_at_the_gate_leave_a_connection_that_is_removed_and_stay_held() {
    let mut bench = Bench::new(with_connections(2, settings()), with_habits(&[]));
    bench.load(1);
    bench.target.options.held = vec![INQUIRY];
    bench.target.remap(0, Some(FOREIGN), Notice::AsyncMessage);
    bench.wait(2);
    let slots = [7, 8].map(|byte| bench.start_write(0, byte));
    bench.wait(2);
    let leaver = Cid::new(1).unwrap();
    assert!(bench.initiator().datamover(leaver).state.load() > 0);
    bench
        .initiator()
        .handle(session::Event::RemoveConnection(leaver))
        .unwrap();
    bench.wait(1000);
    let state = &bench.initiator().datamover(leaver).state;
    let probes = u64::from(state.outstanding());
    assert_eq!(state.load(), probes * (512 + u64::from(PAGE_LENGTH)));
    bench.target.options.held.clear();
    assert_eq!(
        slots.map(|slot| bench.finish(slot).outcome),
        [Outcome::WrongVolume; 2]
    );
}

#[test]
fn a_tape_gets_no_command_of_ours() {
    let settings = Settings {
        disks: vec![1],
        ..settings()
    };
    let options = Options {
        is_tape: true,
        ..with_habits(&[])
    };
    let mut bench = Bench::new(settings, options);
    for _ in 0..2 {
        let slot = bench.start(0, &[0x0a, 0, 0, 0, 16, 0], Direction::Write, vec![1; 16]);
        assert_eq!(bench.finish(slot).outcome, GOOD);
        bench.cut(0);
        bench.wait(3000);
    }
    assert_eq!(
        Vec::from_iter(bench.target.report.executed.clone()),
        [(0x0a, 2)]
    );
}

/// How many round trips it takes after a new login until each of the first `busy` LUNs has
/// finished a write, and how many checks are made.
fn cost_of_reconnect(disks: Vec<u16>, busy: u16) -> (u64, u64) {
    let settings = Settings {
        slots: 256,
        disks,
        ..settings()
    };
    let options = Options {
        luns: 256,
        window: 512,
        ..with_habits(&[])
    };
    let mut bench = Bench::new(settings, options);
    let write_to = |bench: &mut Bench, luns: u16| {
        let slots: Vec<_> = (0..luns).map(|lun| bench.start_write(lun, 1)).collect();
        for slot in slots {
            assert_eq!(bench.finish(slot).outcome, GOOD);
        }
    };
    write_to(&mut bench, 256);
    bench.cut(0);
    bench.wait(5000);
    let (began, checks) = (bench.now, bench.executions(INQUIRY));
    write_to(&mut bench, busy);
    (bench.now - began, bench.executions(INQUIRY) - checks)
}

#[test]
fn of_256_luns_only_those_in_use_are_checked_and_together() {
    let (unguarded, _) = cost_of_reconnect(Vec::new(), 256);
    let all = || (0..256).collect();
    assert_eq!(cost_of_reconnect(all(), 20), (unguarded + 1, 20));
    assert_eq!(cost_of_reconnect(all(), 256), (unguarded + 8, 256));
}
