// SPDX-License-Identifier: GPL-2.0

//! Tests PDUs that look like the plain end of their command, and are not.

use super::*;

#[test]
fn a_whole_read_that_is_damaged_is_asked_for_again() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 1);
    let only = script.reply(damaged(data_in(&read, 0, LAST)));
    assert_eq!(script.outcomes(), []);
    assert_eq!(opcodes(&script.transmit()), [opcode::SNACK]);
    script.deliver(&Pdu {
        is_data_intact: true,
        ..only
    });
    assert_eq!(script.outcomes(), [GOOD]);
}

#[test]
fn good_is_no_success_for_a_command_that_lacks_data() {
    type Reply = fn(&Pdu) -> Pdu;
    let cases: [(Direction, u32, Reply); 6] = [
        (Direction::Read, 1, response),
        (Direction::Write, 3, response),
        (Direction::Write, 1, |write| data_in(write, 0, LAST)),
        (Direction::Read, 2, |read| data_in(read, 0, LAST)),
        (Direction::Read, 1, |read| {
            data_in(read, 0, LAST).with(at::OFFSET, 4)
        }),
        (Direction::Read, 1, |read| damaged(data_in(read, 0, LAST))),
    ];
    for (number, (direction, segments, reply)) in cases.into_iter().enumerate() {
        let mut script = Script::new(params(0));
        let command = start(&mut script, 0, direction, segments);
        script.reply(reply(&command));
        let outcomes = script.outcomes();
        let has_failed = matches!(outcomes[..], [Outcome::DataLost | Outcome::TargetFailure]);
        match script.failure() {
            Some(failure) => assert_eq!((failure, outcomes), (Failure::DataDigest, vec![])),
            None => assert!(has_failed, "case {number}: {outcomes:?}"),
        }
    }
}

#[test]
fn a_whole_read_cannot_acknowledge_a_command_that_was_never_sent() {
    let mut script = Script::new(params(0));
    let read = start(&mut script, 0, Direction::Read, 1);
    script.exp_cmd_sn = read.word(at::CMD_SN).wrapping_add(2);
    script.reply(data_in(&read, 0, LAST));
    assert_eq!((script.outcomes(), script.failure()), (vec![GOOD], None));
    assert_eq!(
        script
            .datamover
            .state
            .stats()
            .departures(Departure::ExpCmdSn),
        1
    );
    // The next command is not taken for acknowledged, so its Reject leaves a hole.
    script.exp_cmd_sn = read.word(at::CMD_SN);
    let next = start(&mut script, 0, Direction::Read, 1);
    script.reply(reject(&next, 9));
    assert!(matches!(script.failure(), Some(Failure::Rejected { .. })));
}
