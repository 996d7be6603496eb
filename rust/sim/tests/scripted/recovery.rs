// SPDX-License-Identifier: GPL-2.0

//! Tests recovery level 1.

use super::*;
use sim::wire::ACKNOWLEDGE;

/// Sends a command that the target does not count, and waits for the ping that follows.
fn stall_a_command(script: &mut Script, direction: Direction) -> (Pdu, Pdu) {
    let command = start(script, 0, direction, 2);
    script.exp_cmd_sn = command.word(at::CMD_SN);
    script.wait(1600);
    (command, script.transmit().remove(0))
}

#[test]
fn a_damaged_pdu_in_the_middle_is_asked_for_alone() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 3);
    script.reply(damaged(data_in(&read, 0, 0)));
    assert_eq!(snacks(&mut script), []);
    script.reply(data_in(&read, 1, 0));
    assert_eq!(snacks(&mut script), [(0, 0, 1)]);
    let status = script.reply(data_in(&read, 2, LAST)).word(at::STAT_SN);
    assert_eq!(
        (script.outcomes(), script.datamover.state.exp_stat_sn().0),
        (vec![], status)
    );
    script.reply(data_in(&read, 0, 0));
    assert_eq!(
        (script.outcomes(), script.datamover.state.exp_stat_sn().0),
        (vec![GOOD], status)
    );
    let ping = script.transmit().remove(0);
    script.reply(nop_in(ping.itt()));
    assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
}

#[test]
fn a_repaired_read_is_acknowledged_only_after_the_reply_to_a_later_ping() {
    let mut script = Script::new(params(1));
    let reads = [0, 1].map(|slot| start(&mut script, slot, Direction::Read, 1));
    let first = repair_a_read(&mut script, &reads[0]);
    let early_ping = script.transmit().remove(0);
    assert_eq!(early_ping.word(at::EXP_STAT_SN), first);
    let second = repair_a_read(&mut script, &reads[1]);
    assert_eq!(script.transmit(), []);
    script.reply(nop_in(early_ping.itt()));
    let ping = script.transmit().remove(0);
    assert_eq!(ping.word(at::EXP_STAT_SN), second);
    script.reply(nop_in(ping.itt()));
    assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
}

#[test]
fn the_ping_behind_a_repair_is_repeated_and_either_reply_will_do() {
    for answered in [0, 1] {
        let mut script = Script::new(params(1));
        let read = start(&mut script, 0, Direction::Read, 1);
        let status = repair_a_read(&mut script, &read);
        let first = script.transmit().remove(0);
        script.wait(600);
        let pings = [first, script.transmit().remove(0)];
        assert_eq!(pings[1].word(at::EXP_STAT_SN), status);
        script.reply(nop_in(pings[answered].itt()));
        assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
    }
}

#[test]
fn a_status_that_follows_the_repaired_data_also_waits_for_the_ping() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 1);
    script.reply(damaged(data_in(&read, 0, FINAL)));
    assert_eq!(snacks(&mut script).len(), 1);
    script.reply(data_in(&read, 0, FINAL));
    let status = script.reply(response(&read).with(at::DATA_SN, 1));
    assert_eq!(script.outcomes(), [GOOD]);
    let ping = script.transmit().remove(0);
    assert_eq!(ping.word(at::EXP_STAT_SN), status.word(at::STAT_SN));
}

#[test]
fn the_last_pdu_is_asked_for_with_an_open_run() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 2);
    script.reply(data_in(&read, 0, 0));
    let last = script.reply(damaged(data_in(&read, 1, LAST)));
    assert_eq!(snacks(&mut script), [(0, 1, 0)]);
    script.deliver(&Pdu {
        is_data_intact: true,
        ..last
    });
    assert_eq!(script.outcomes(), [GOOD]);
}

#[test]
fn a_gap_in_an_older_sequence_is_asked_for_only_if_sequences_may_be_out_of_order() {
    for sequences_in_order in [false, true] {
        let mut script = Script::new(Params {
            sequences_in_order,
            ..params(1)
        });
        let read = start(&mut script, 0, Direction::Read, 3);
        script.reply(damaged(data_in(&read, 0, FINAL)));
        script.reply(data_in(&read, 1, FINAL | ACKNOWLEDGE));
        // An abandoned read is acknowledged, so that the target goes on to the status.
        assert_eq!(
            snacks(&mut script),
            [if sequences_in_order {
                (2, 2, 0)
            } else {
                (0, 0, 1)
            }]
        );
        script.reply(data_in(&read, 2, LAST));
        script.reply(data_in(&read, 0, FINAL));
        assert_eq!(
            script.outcomes(),
            [if sequences_in_order {
                Outcome::DataLost
            } else {
                GOOD
            }]
        );
        assert_eq!(script.failure(), None);
    }
}

#[test]
fn a_new_segment_length_calls_for_an_r_data_snack() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 1);
    script.datamover.connection().handle_segment_length(1024);
    let stat_sn = script
        .reply(damaged(data_in(&read, 0, LAST)))
        .word(at::STAT_SN);
    let snack = script.transmit().remove(0);
    assert_eq!(snack.bhs[1], FINAL | 3);
    script.stat_sn = stat_sn;
    script.reply(data_in(&read, 0, LAST));
    assert_eq!(script.outcomes(), []);
    script.stat_sn = stat_sn;
    script.reply(response(&read).with(at::TTT, snack.word(at::TTT)));
    assert_eq!(script.outcomes(), [GOOD]);
}

#[test]
fn a_retransmission_may_not_undo_an_overlay() {
    let mut script = Script::new(params(1));
    let read = start(&mut script, 0, Direction::Read, 2);
    script.reply(damaged(data_in(&read, 0, 0)));
    script.reply(data_in(&read, 1, 0).with(at::OFFSET, 0));
    script.reply(data_in(&read, 0, 0));
    assert!(matches!(
        script.failure(),
        Some(Failure::Malformed {
            field: "Buffer Offset",
            ..
        })
    ));
}

#[test]
fn only_an_r2t_resends_data_and_the_reject_is_acknowledged_after_it() {
    let mut script = Script::new(params(1));
    script.try_submit(0, Direction::Write, 2 * SEGMENT);
    let [write, data] = <[Pdu; 2]>::try_from(script.transmit()).unwrap();
    let rejection = script.reply(reject(&data, 2)).word(at::STAT_SN);
    assert_eq!(script.transmit(), []);
    script.reply(r2t(&write, 0, 1));
    let again = script.transmit().remove(0);
    assert_eq!(
        (&again.data, again.word(at::EXP_STAT_SN)),
        (&data.data, rejection)
    );
}

#[test]
fn an_older_status_takes_over_the_hold_of_a_reject() {
    let mut script = Script::new(params(1));
    script.try_submit(0, Direction::Write, 2 * SEGMENT);
    let [write, data] = <[Pdu; 2]>::try_from(script.transmit()).unwrap();
    let status = script.reply(damaged(check_condition(&write, 3)));
    script.reply(reject(&data, 2));
    assert_eq!(snacks(&mut script), [(1, status.word(at::STAT_SN), 1)]);
    script.deliver(&Pdu {
        is_data_intact: true,
        ..status
    });
    assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
}

#[test]
fn a_rejected_command_is_sent_again_once_with_its_tag_and_number() {
    let mut script = Script::new(params(1));
    let (write, ping) = stall_a_command(&mut script, Direction::Write);
    script.reply(reject(&write, 2));
    let again = script.transmit_unacknowledged().remove(0);
    assert_eq!(
        (&again.bhs[..28], &again.data),
        (&write.bhs[..28], &write.data)
    );
    script.exp_cmd_sn = write.word(at::CMD_SN);
    script.reply(nop_in(ping.itt()));
    assert_eq!(script.transmit(), []);
}

#[test]
fn a_retry_is_dropped_if_the_target_had_the_command_after_all() {
    let mut script = Script::new(params(1));
    let (read, ping) = stall_a_command(&mut script, Direction::Read);
    script.reply(nop_in(ping.itt()));
    script.exp_cmd_sn = script.exp_cmd_sn.wrapping_add(1);
    script.reply(data_in(&read, 0, 0));
    assert_eq!(script.transmit(), []);
    script.reply(data_in(&read, 1, LAST));
    assert_eq!(script.outcomes(), [GOOD]);
}

#[test]
fn retries_of_an_unacknowledged_command_are_paced() {
    let mut script = Script::new(params(1));
    let (_, ping) = stall_a_command(&mut script, Direction::Read);
    script.reply(nop_in(ping.itt()));
    assert_eq!(opcodes(&script.transmit()), [opcode::SCSI_COMMAND]);
}
