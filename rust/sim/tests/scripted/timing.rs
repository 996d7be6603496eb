// SPDX-License-Identifier: GPL-2.0

//! Tests pings, timeouts and logouts.

use super::*;
use proto::{params::Keepalive, time::Millis};

fn with_pings() -> Script {
    with_pings_at(0)
}

fn with_pings_at(recovery_level: u8) -> Script {
    let mut script = Script::new(Params {
        first_burst: 65536,
        ..params(recovery_level)
    });
    script.datamover.connection().set_keepalive(Keepalive {
        interval: Millis(1000),
        timeout: Millis(2000),
    });
    script
}

fn log_out(script: &mut Script) -> Pdu {
    script
        .datamover
        .request(&Pdu::new(0x40 | opcode::LOGOUT_REQUEST, FINAL, 0));
    script.transmit().remove(0)
}

#[test]
fn a_ping_behind_our_own_data_waits_as_long_as_that_moves() {
    let mut script = with_pings();
    script.try_submit(0, Direction::Write, 65536);
    for _ in 0..20 {
        script.transmit_unacknowledged();
        script.datamover.acked += 1000;
        script.wait(500);
    }
    assert_eq!(script.failure(), None);
    script.wait(2500);
    assert_eq!(script.failure(), Some(Failure::PingTimeout));
}

#[test]
fn further_pings_that_only_tcp_acknowledges_do_not_put_off_the_timeout() {
    for is_repaired in [false, true] {
        let mut script = with_pings_at(1);
        let read = start(&mut script, 0, Direction::Read, 1);
        if is_repaired {
            repair_a_read(&mut script, &read);
        }
        let mut pings = 0;
        for _ in 0..8 {
            pings += script.transmit().len();
            script.wait(500);
        }
        assert!(pings > 1);
        assert_eq!(script.failure(), Some(Failure::PingTimeout));
    }
}

#[test]
fn the_ping_behind_a_repair_follows_at_once_on_the_reply_to_a_keepalive() {
    let mut script = with_pings_at(1);
    let read = start(&mut script, 0, Direction::Read, 1);
    script.wait(1000);
    // No ping follows one that TCP has not acknowledged.
    let keepalive = script.transmit_unacknowledged().remove(0);
    let last = script.reply(damaged(data_in(&read, 0, LAST)));
    assert_eq!(opcodes(&script.transmit_unacknowledged()), [opcode::SNACK]);
    let status = last.word(at::STAT_SN);
    script.deliver(&Pdu {
        is_data_intact: true,
        ..last
    });
    assert_eq!(script.outcomes(), [GOOD]);
    assert_eq!(script.transmit(), []);
    script.reply(nop_in(keepalive.itt()));
    let [ping] = <[Pdu; 1]>::try_from(script.transmit()).unwrap();
    assert_eq!(ping.word(at::EXP_STAT_SN), status);
    script.reply(nop_in(ping.itt()));
    assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
}

#[test]
fn a_timeout_is_extended_only_behind_an_older_command_that_moves() {
    let mut script = Script::new(params(0));
    let ids = [0, 1, 2].map(|slot| {
        script
            .try_submit(slot, Direction::Read, 2 * SEGMENT)
            .unwrap()
    });
    let reads = script.transmit();
    script.wait(30_000);
    script.reply(data_in(&reads[1], 0, 0));
    let clock = script.datamover.clock();
    assert_eq!(
        ids.map(|id| script
            .datamover
            .connection()
            .handle_overdue(clock, id, false)),
        [false, true, true]
    );
    let extensions = (0..100).take_while(|_| {
        script
            .datamover
            .connection()
            .handle_overdue(clock, ids[2], false)
    });
    assert_eq!(extensions.count(), 15);
}

#[test]
fn a_closing_session_waits_ten_seconds_for_a_reply() {
    let mut script = Script::new(params(0));
    start(&mut script, 0, Direction::Read, 1);
    let now = script.datamover.now();
    script.datamover.connection().handle_closing(now);
    for _ in 0..10 {
        assert_eq!(script.failure(), None);
        script.reply(nop_in(NO_TAG));
        script.wait(1000);
    }
    assert_eq!(script.failure(), Some(Failure::Withheld));
}

#[test]
fn a_closing_session_counts_its_wait_from_the_last_progress() {
    let mut script = Script::new(params(0));
    let read = start(&mut script, 0, Direction::Read, 16);
    let now = script.datamover.now();
    script.datamover.connection().handle_closing(now);
    for index in 0..12 {
        script.wait(1000);
        script.reply(data_in(&read, index, 0));
    }
    for second in 1..=10 {
        script.reply(nop_in(NO_TAG));
        script.wait(1000);
        assert!(script.failure().is_none() || second > 6);
    }
    assert_eq!(script.failure(), Some(Failure::Withheld));
}

#[test]
fn nothing_follows_a_logout_request_unless_it_is_refused() {
    let mut script = with_pings();
    let logout = log_out(&mut script);
    script.try_submit(0, Direction::Read, SEGMENT);
    script.wait(5000);
    assert_eq!(script.transmit(), []);
    script.reply(Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, logout.itt()).with_bytes(2, &[3]));
    assert_eq!(opcodes(&script.transmit()), [opcode::SCSI_COMMAND]);
}

#[test]
fn no_acknowledgement_follows_a_logout_request() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 1);
    log_out(&mut script);
    script.reply(data_in(&read, 0, LAST));
    script.wait(2000);
    assert_eq!((script.outcomes(), script.transmit()), (vec![GOOD], vec![]));
}

#[test]
fn a_held_request_waits_its_time_and_commands_do_not() {
    let mut script = Script::new(params(0));
    let now = script.datamover.now();
    script
        .datamover
        .connection()
        .hold_requests(now.after(Millis(200)));
    script
        .datamover
        .request(&Pdu::new(0x40 | opcode::TEXT_REQUEST, FINAL, 0));
    assert!(script.datamover.connection().poll_timeout(now) <= now.after(Millis(50)));
    let read = start(&mut script, 0, Direction::Read, 1);
    assert_eq!(read.opcode(), opcode::SCSI_COMMAND);
    script.wait(100);
    assert_eq!(script.transmit(), vec![]);
    script.wait(100);
    assert_eq!(script.transmit().remove(0).opcode(), opcode::TEXT_REQUEST);
}

#[test]
fn a_logout_ends_the_connection_even_if_iscsid_has_died() {
    for is_answered in [true, false] {
        let mut script = Script::new(params(0));
        let logout = log_out(&mut script);
        if is_answered {
            script.reply(Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, logout.itt()));
        }
        script.wait(16_000);
        assert_eq!(
            script.failure(),
            Some(if is_answered {
                Failure::Closed
            } else {
                Failure::Withheld
            })
        );
    }
}
