// SPDX-License-Identifier: GPL-2.0

//! Tests the model target against hand-built PDUs, on a level 2 session with connections 0 and 1.

use sim::{
    target::{Options, Target},
    wire::{at, opcode, text, Pdu, FINAL},
};

fn login(target: &mut Target, tsih: u8, cid: u8, keys: &[(&str, &str)]) -> Pdu {
    let id = target.accept();
    let request = Pdu::new(0x43, 0x87, 0)
        .with_bytes(15, &[tsih])
        .with_bytes(21, &[cid])
        .with(at::EXP_STAT_SN, 2);
    target.handle_pdu(id, 0, request.with_data(text(keys)));
    target.poll_transmit(id).unwrap().0
}

/// The target, and each connection's ExpStatSN.
struct Bench(Target, [u32; 2]);

impl Bench {
    fn new() -> Self {
        let options = Options {
            recovery_level: 2,
            fast_abort: true,
            is_lossless: true,
            is_tape: true,
            ..Options::default()
        };
        let mut target = Target::new(options, 0);
        let keys = [
            ("MaxConnections", "2"),
            ("ErrorRecoveryLevel", "2"),
            ("TaskReporting", "FastAbort"),
        ];
        let responses = [
            login(&mut target, 0, 0, &keys),
            login(&mut target, 1, 1, &[]),
        ];
        Self(target, responses.map(|pdu| pdu.word(at::STAT_SN) + 1))
    }

    fn send(&mut self, id: usize, pdu: Pdu) -> Vec<Pdu> {
        let owner = if pdu.opcode() == opcode::LOGOUT_REQUEST {
            pdu.cid().into()
        } else {
            id
        };
        self.0
            .handle_pdu(id, 0, pdu.with(at::EXP_STAT_SN, self.1[owner]));
        std::iter::from_fn(|| Some(self.0.poll_transmit(id)?.0)).collect()
    }
}

/// Writes a record of four bytes. Its tag is its CmdSN.
fn write(cmd_sn: u32) -> Pdu {
    Pdu::new(1, 0xa0, cmd_sn)
        .with(at::CMD_SN, cmd_sn)
        .with(at::TRANSFER_LENGTH, 4)
        .with_bytes(32, &[0x0a, 0, 0, 0, 4])
}

fn data() -> Pdu {
    Pdu::new(5, FINAL, 0).with_data(vec![7; 4])
}

fn manage(function: u8) -> Pdu {
    Pdu::new(0x42, FINAL | function, 99).with(at::CMD_SN, 1)
}

fn logout(reason: u8) -> Pdu {
    Pdu::new(0x46, FINAL | reason, 98)
}

#[test]
fn logins_are_refused_or_reinstate() {
    let Bench(mut target, _) = Bench::new();
    assert_eq!(login(&mut target, 9, 2, &[]).bhs[36..38], [2, 0x0a]);
    assert_eq!(login(&mut target, 1, 2, &[]).bhs[36..38], [2, 6]);
    assert!(login(&mut target, 1, 0, &[("SessionType", "Normal")]).ends_login());
    assert!(target.is_closed(0) && !target.is_closed(1));
    assert_eq!(
        target.report.violations,
        ["SessionType in a login that is not leading"]
    );
}

#[test]
fn a_reassigned_write_executes_once_wherever_it_stopped() {
    for was_answered in [false, true] {
        let mut bench = Bench::new();
        bench.send(0, write(0));
        if was_answered {
            bench.send(0, data());
        }
        bench.0.close(0, 0);
        assert_eq!(bench.send(1, logout(2))[0].bhs[2], 0);
        let mut last = bench.send(1, manage(8)).remove(1);
        if !was_answered {
            last = bench
                .send(1, data().with(at::TTT, last.word(at::TTT)))
                .remove(0);
        }
        assert!(last.is_status());
        assert_eq!(bench.0.report.tape_records, 1);
        assert_eq!(bench.0.report.violations, [""; 0]);
    }
}

#[test]
fn a_reset_waits_for_the_other_connection() {
    let mut bench = Bench::new();
    bench.send(0, write(0));
    assert_eq!(bench.send(1, manage(5)), []);
    assert_eq!(bench.0.poll_transmit(0).unwrap().0.bhs[36], 5);
    bench.1[0] += 1;
    bench.send(0, Pdu::new(0x40, FINAL, u32::MAX).with(at::TTT, u32::MAX));
    assert_eq!(
        bench.0.poll_transmit(1).unwrap().0.opcode(),
        opcode::TMF_RESPONSE
    );
    assert_eq!(bench.0.report.task_terminations_acknowledged, 1);
}

#[test]
fn each_violation_is_reported() {
    let recovered = |more: Vec<Pdu>| {
        [logout(2)]
            .into_iter()
            .chain(more)
            .map(|pdu| (1, pdu))
            .collect()
    };
    let cases: [(&str, Vec<(usize, Pdu)>); 12] = [
        ("does not rise", vec![(0, write(2)), (0, write(1))]),
        ("a task on another connection", vec![(1, data())]),
        ("ABORT TASK", vec![(1, manage(1))]),
        ("after a logout", vec![(0, logout(1)), (0, write(1))]),
        ("REASSIGN before", vec![(1, manage(8))]),
        ("retry on another", vec![(1, write(0))]),
        ("retry differs", vec![(0, write(0).with(at::ITT, 5))]),
        ("FastAbort", vec![(0, manage(5)), (0, data())]),
        (
            "not immediate",
            recovered(vec![manage(8).with_bytes(0, &[2])]),
        ),
        (
            "impossible",
            recovered(vec![manage(8).with(at::EXP_DATA_SN, 2)]),
        ),
        (
            "SNACK below",
            recovered(vec![
                manage(8).with(at::EXP_DATA_SN, 1),
                Pdu::new(0x10, FINAL, 0).with(at::RUN_LENGTH, 1),
            ]),
        ),
        ("too many", recovered(vec![manage(8).with(at::TTT, 5); 65])),
    ];
    for (expected, pdus) in cases {
        let mut bench = Bench::new();
        bench.send(0, write(0));
        for (id, pdu) in pdus {
            bench.send(id, pdu);
        }
        let found = &bench.0.report.violations;
        assert!(
            found.len() == 1 && found[0].contains(expected),
            "{expected}: {found:?}"
        );
    }
}

#[test]
fn only_the_retry_of_an_unconfirmed_write_counts_as_a_second_execution() {
    for is_confirmed in [false, true] {
        let mut bench = Bench::new();
        bench.send(0, write(0).with_data(vec![7; 4]));
        bench.1[0] += u32::from(is_confirmed);
        bench.send(0, logout(1));
        bench.send(1, write(1).with_data(vec![7; 4]));
        assert_eq!(bench.0.report.tape_records, 2);
        assert_eq!(
            bench.0.report.most_executions,
            if is_confirmed { 1 } else { 2 }
        );
    }
}

#[test]
fn tasks_are_kept_for_time2wait_and_time2retain() {
    for (now, result) in [(22_000, 0), (22_001, 1)] {
        let mut bench = Bench::new();
        bench.send(0, write(0));
        bench.send(1, logout(2));
        bench.0.handle_timeout(now);
        let mut sent = bench.send(1, manage(8));
        sent.retain(|pdu| pdu.opcode() == opcode::TMF_RESPONSE);
        assert_eq!(sent[0].bhs[2], result);
    }
}

#[test]
fn a_connection_that_holds_a_fence_up_is_dropped() {
    let mut bench = Bench::new();
    bench.send(0, write(0));
    bench.send(1, manage(5));
    bench.0.handle_timeout(9_999);
    assert!(!bench.0.is_closed(0));
    bench.0.handle_timeout(10_000);
    let mut sent = std::iter::from_fn(|| bench.0.poll_transmit(1));
    assert!(sent.any(|(pdu, _)| pdu.opcode() == opcode::TMF_RESPONSE));
    assert!(bench.0.is_closed(0));
}
