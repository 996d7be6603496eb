// SPDX-License-Identifier: GPL-2.0

//! Tests features that a target fails at, or is known to crash on.

use super::{bench::Fate, *};
use proto::{
    feature::{Cause, Feature},
    product::Product,
};
use sim::wire::opcode;

/// Damages the data of the next PDU with this opcode.
fn damage_next(bench: &mut Bench, code: u8) {
    let mut is_due = true;
    bench.tap = Box::new(move |pdu| {
        if pdu.opcode() == code && !pdu.data.is_empty() && std::mem::take(&mut is_due) {
            pdu.is_data_intact = false;
        }
        Fate::Pass
    });
}

fn level(bench: &mut Bench) -> u8 {
    let agreement = bench.initiator().session.agreement();
    agreement.unwrap().params.recovery_level
}

#[test]
fn a_target_that_cannot_order_across_connections_keeps_one() {
    for settings in both_doors(with_connections(4, settings())) {
        let mut bench = Bench::new(settings, like(Kind::Spdk));
        bench.load(100);
        assert_eq!(bench.withheld(), [Feature::SeveralConnections]);
        let logins = bench.target.report.logins;
        bench.cut(0);
        bench.load(100);
        let report = &bench.target.report;
        assert_eq!((report.logins, report.connections), (logins + 1, 1));
    }
}

#[test]
fn a_target_that_breaks_on_a_snack_stays_at_level_0() {
    for settings in both_doors(at_level(1, settings())) {
        let mut bench = Bench::new(settings, like(Kind::Spdk));
        assert_eq!((bench.write(0, 1), level(&mut bench)), (GOOD, 1));
        damage_next(&mut bench, opcode::DATA_IN);
        assert_eq!(bench.read(0), Ok(1));
        assert_eq!(
            (bench.withheld(), level(&mut bench)),
            (vec![Feature::Level1], 0)
        );
    }
}

#[test]
fn a_target_that_closes_on_a_key_is_not_offered_it_again() {
    for settings in both_doors(with_connections(2, settings())) {
        let mut bench = Bench::new(settings, with_habits(&[Habit::ClosesOnTaskReporting]));
        assert_eq!(bench.withheld(), [Feature::TaskReporting]);
        assert_eq!(bench.target.report.connections, 2);
    }
}

#[test]
fn a_cut_now_and_then_costs_no_feature() {
    let mut bench = Bench::new(
        with_connections(2, at_level(1, settings())),
        with_habits(&[]),
    );
    for _ in 0..13 {
        bench.wait(61_000);
        bench.cut(1);
        bench.load(1);
    }
    assert_eq!(bench.withheld(), []);
}

#[test]
fn lio_is_kept_from_the_recovery_that_crashes_it() {
    for settings in [1, 2]
        .into_iter()
        .flat_map(|level| both_doors(at_level(level, settings())))
    {
        let mut bench = Bench::new(settings, like(Kind::Lio));
        damage_next(&mut bench, opcode::SCSI_COMMAND);
        bench.load(1);
        bench.start_write(0, 1);
        bench.cut(0);
        bench.load(1);
        assert_eq!(level(&mut bench), 0);
        let causes: Vec<_> = bench.initiator().session.features().causes().collect();
        assert_eq!(causes, [(Feature::Level1, Cause::Crashes(Product::Lio))]);
    }
}

#[test]
fn a_lio_that_is_declared_mended_gets_that_recovery() {
    let mut settings = at_level(1, settings());
    settings.defaults.is_target_mended = true;
    let mut bench = Bench::new(settings, like(Kind::Lio));
    damage_next(&mut bench, opcode::SCSI_COMMAND);
    bench.load(1);
    assert_eq!(level(&mut bench), 1);
    let crashes = std::mem::take(&mut bench.target.report.violations);
    assert_eq!(crashes, ["a crash: CrashesInRecovery"]);
}

#[test]
fn lio_keeps_its_connections_for_reads() {
    let mut bench = Bench::new(with_connections(4, settings()), like(Kind::Lio));
    bench.load(8);
    assert_eq!(bench.withheld(), [Feature::SpreadWrites]);
    assert_eq!(bench.target.report.commands_by_cid.len(), 4);
}
