// SPDX-License-Identifier: GPL-2.0

//! Tests which commands succeed.

use super::*;
use proto::{
    pdu::{AsyncEvent, Message},
    time::Millis,
};

#[test]
fn a_read_with_a_hole_does_not_succeed() {
    let mut script = Script::new(params(0));
    let read = start(&mut script, 0, Direction::Read, 2);
    script.reply(data_in(&read, 0, 0));
    script.reply(data_in(&read, 1, LAST).with(at::OFFSET, 0));
    assert_eq!(
        (script.outcomes(), script.failure()),
        (vec![Outcome::DataLost], None)
    );
}

#[test]
fn a_recovered_error_does_not_vouch_for_missing_data() {
    let mut script = Script::new(params(0));
    let read = start(&mut script, 0, Direction::Read, 2);
    script.reply(check_condition(&read, 1));
    assert_eq!(script.outcomes(), [Outcome::TargetFailure]);
}

#[test]
fn a_failed_read_reports_what_did_arrive() {
    let mut script = Script::new(params(0));
    let read = start(&mut script, 0, Direction::Read, 3);
    script.reply(data_in(&read, 0, FINAL));
    script.reply(check_condition(&read, 3));
    assert_eq!(
        script.datamover.shared.commands().finished[0].sense,
        [0x70, 0, 3]
    );
    assert_eq!(
        script.outcomes(),
        [Outcome::Status {
            status: 2,
            residual: 2 * SEGMENT
        }]
    );
}

#[test]
fn a_write_does_not_succeed_before_its_data_was_asked_for() {
    let mut script = Script::new(params(0));
    let write = start(&mut script, 0, Direction::Write, 3);
    script.reply(response(&write));
    assert_eq!(
        (script.outcomes(), script.failure()),
        (vec![Outcome::TargetFailure], None)
    );
}

#[test]
fn sense_without_a_residual_ends_only_the_write() {
    let mut script = Script::new(params(0));
    let write = start(&mut script, 0, Direction::Write, 3);
    script.reply(check_condition(&write, 0));
    assert_eq!(
        (script.outcomes(), script.failure()),
        (vec![Outcome::TargetFailure], None)
    );
}

#[test]
fn an_early_answer_waits_until_tcp_has_let_go_of_the_pages() {
    for is_taken in [true, false] {
        let mut script = Script::new(params(0));
        script.try_submit(0, Direction::Write, SEGMENT);
        let write = script.transmit_unacknowledged().remove(0);
        script.reply(response(&write));
        script.wait(5000);
        assert_eq!(script.outcomes(), []);
        if is_taken {
            script.datamover.acked = script.datamover.sent;
        }
        script.wait(6000);
        assert_eq!(
            script.failure(),
            (!is_taken).then_some(Failure::DataNotTaken)
        );
        script.reconnect();
        assert_eq!(
            script.outcomes(),
            [if is_taken { GOOD } else { Outcome::Disrupted }]
        );
    }
}

#[test]
fn only_unsent_commands_are_requeued() {
    let mut script = Script::new(params(0));
    script.window = 1;
    script.reconnect();
    script.try_submit(0, Direction::Write, SEGMENT);
    script.try_submit(1, Direction::Write, SEGMENT);
    assert_eq!(script.transmit().len(), 1);
    script.reconnect();
    assert_eq!(script.outcomes(), [Outcome::Disrupted, Outcome::Unsent]);
}

#[test]
fn a_target_cannot_ask_for_data_without_end() {
    let mut script = Script::new(params(0));
    let write = start(&mut script, 0, Direction::Write, 1);
    let served = (0..100).take_while(|&number| {
        script.reply(r2t(&write, number, 0));
        script.transmit().len() == 1
    });
    assert_eq!(
        (served.count(), script.failure()),
        (9, Some(Failure::RetriesExhausted))
    );
}

#[test]
fn vendor_messages_do_not_crowd_out_a_logout_request() {
    let mut script = Script::new(params(0));
    for event in [255; 100].into_iter().chain([1]) {
        script.reply(Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG).with_bytes(36, &[event]));
    }
    let request = AsyncEvent::LogoutRequested { within: Millis(0) };
    let events = [AsyncEvent::Other; 8].into_iter().chain([request]);
    assert_eq!(
        script.passed_up,
        events.map(Message::Async).collect::<Vec<_>>()
    );
}
