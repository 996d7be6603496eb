// SPDX-License-Identifier: GPL-2.0

//! Tests several connections in one session.

use super::*;
use proto::{
    cid::{Cid, CidSet},
    command::Lun,
    connection::{Function, Managed},
    session::ConnectionActivity,
};

const FAST_ABORT: (&str, &str) = ("TaskReporting", "FastAbort");
const UNIT_RESET: Function = Function::ResetUnit(Lun([0; 8]));

fn cid(number: u32) -> Cid {
    Cid::new(number).unwrap()
}

/// Sends a write with all of its unsolicited data, and has the target acknowledge the command.
fn acknowledged_write(script: &mut SessionScript, cid: usize, slot: u16) -> Pdu {
    let write = begin(script, cid, slot, Direction::Write, 4);
    script.reply(cid, nop_in(NO_TAG));
    write
}

#[test]
fn a_joining_login_names_the_session_and_offers_no_key_of_the_leading_one() {
    let mut script = session(1, &[]);
    let read = begin(&mut script, 0, 0, Direction::Read, 1);
    script
        .initiator
        .handle(Event::AddConnection(cid(1), Default::default()))
        .unwrap();
    script.wait(1000);
    let logins = script.serve_login(1);
    for login in &logins {
        assert_eq!((login.tsih(), login.cid()), (SessionScript::TSIH, 1));
        assert_eq!(
            login.word(at::CMD_SN),
            read.word(at::CMD_SN).wrapping_add(1)
        );
    }
    let keys: Vec<_> = logins
        .iter()
        .flat_map(Pdu::pairs)
        .map(|(key, _)| key)
        .collect();
    let allowed =
        "InitiatorName TargetName AuthMethod MaxRecvDataSegmentLength HeaderDigest DataDigest";
    assert_eq!(keys.join(" "), allowed);
    assert_eq!(script.initiator.session.choice().usable(), CidSet(0b11));
}

#[test]
fn connections_that_the_target_does_not_grant_are_not_tried() {
    let mut script = session(3, &[("MaxConnections", "2")]);
    script.wait(1000);
    assert_eq!(script.serve_login(2), []);
    let activities =
        [0, 1, 2].map(|number| script.initiator.session.describe(cid(number)).unwrap().0);
    assert_eq!(
        activities,
        [
            ConnectionActivity::LoggedIn,
            ConnectionActivity::LoggedIn,
            ConnectionActivity::NotGranted
        ]
    );
}

#[test]
fn a_removed_connection_finishes_its_commands_and_then_logs_itself_out() {
    let mut script = session(2, &[]);
    let read = begin(&mut script, 1, 0, Direction::Read, 1);
    script
        .initiator
        .handle(Event::RemoveConnection(cid(1)))
        .unwrap();
    script.wait(1000);
    assert_eq!(
        (
            requests(&mut script, 1),
            script.initiator.session.choice().usable()
        ),
        (vec![], CidSet(1))
    );
    script.reply(1, data_in(&read, 0, LAST));
    script.wait(20);
    let logout = only_request(&mut script, 1);
    assert_eq!(
        (logout.bhs[1], logout.cid(), logout.word(at::EXP_STAT_SN)),
        (0x81, 1, script.stat_sns[1])
    );
    script.reply(1, verdict(&logout, 0));
    assert_eq!(
        (
            script.initiator.session.describe(cid(1)).is_some(),
            script.losses
        ),
        (false, vec![])
    );
}

#[test]
fn the_targets_wish_for_a_logout_comes_before_the_users() {
    let mut script = session(2, &[]);
    let read = begin(&mut script, 0, 0, Direction::Read, 1);
    script.reply(0, async_message(1, [0, 0, 10]));
    script
        .initiator
        .handle(Event::RemoveConnection(cid(1)))
        .unwrap();
    script.reply(0, data_in(&read, 0, LAST));
    script.wait(20);
    let logout = only_request(&mut script, 0);
    assert_eq!(requests(&mut script, 1), []);
    script.reply(0, verdict(&logout, 0));
    script.wait(200);
    script.serve_login(0);
    assert_eq!(only_request(&mut script, 1).bhs[..2], [0x46, 0x81]);
}

#[test]
fn a_request_for_a_logout_is_met_even_if_the_other_connection_is_lost_for_good() {
    let mut script = session(2, &[]);
    let read = begin(&mut script, 0, 0, Direction::Read, 1);
    script.reply(0, async_message(1, [0, 0, 10]));
    script.cut(1);
    let cleanup = only_request(&mut script, 0);
    script.reply(0, verdict(&cleanup, 0));
    script.reply(0, data_in(&read, 0, LAST));
    script.wait(20);
    assert_eq!(only_request(&mut script, 0).bhs[..2], [0x46, 0x80]);
}

#[test]
fn below_level_2_one_loss_ends_the_commands_of_all_connections() {
    let mut script = session(2, &[("ErrorRecoveryLevel", "1")]);
    begin(&mut script, 0, 0, Direction::Read, 1);
    script.cut(1);
    assert_eq!(script.outcomes(), [Outcome::Disrupted]);
    assert_eq!(script.try_submit(0, 0, Direction::Read, SEGMENT), None);
    script.wait(2200);
    assert_eq!(script.serve_login(0)[0].tsih(), 0);
}

#[test]
fn a_stalled_connection_is_passed_over_until_it_moves_again() {
    let mut script = session(2, &[]);
    script.transmit(0);
    script.try_submit(1, 0, Direction::Read, SEGMENT);
    script.transmit_unacknowledged(1);
    script.wait(1100);
    assert_eq!(script.initiator.session.choice().usable(), CidSet(0b01));
    script.acknowledge(1);
    script.wait(500);
    assert_eq!(script.initiator.session.choice().usable(), CidSet(0b11));
}

#[test]
fn a_command_that_waits_while_other_connections_use_the_window_gets_more_time() {
    let mut script = session(2, &[]);
    let parked = script.try_submit(1, 0, Direction::Read, SEGMENT).unwrap();
    script.wait(30_000);
    assert!(!script.initiator.handle_overdue(parked));
    begin(&mut script, 0, 1, Direction::Read, 1);
    script.wait(500);
    assert!(script.initiator.handle_overdue(parked));
}

#[test]
fn an_abort_goes_to_the_connection_of_its_task() {
    let mut script = session(2, &[]);
    let id = script.try_submit(1, 0, Direction::Read, SEGMENT).unwrap();
    let read = only_request(&mut script, 1);
    script.manage(Function::Abort(id));
    assert_eq!(requests(&mut script, 0), []);
    let abort = only_request(&mut script, 1);
    assert_eq!(abort.word(at::REF_CMD_SN), read.word(at::CMD_SN));
}

#[test]
fn a_reset_waits_for_earlier_commands_and_ends_those_of_all_connections() {
    let mut script = session(2, &[]);
    begin(&mut script, 1, 0, Direction::Read, 1);
    script.manage(UNIT_RESET);
    script.try_submit(1, 1, Direction::Read, SEGMENT);
    assert_eq!(requests(&mut script, 0), []);
    script.reply(1, nop_in(NO_TAG));
    script.wait(20);
    let reset = only_request(&mut script, 0);
    assert_eq!(requests(&mut script, 1), []);
    script.reply(0, verdict(&reset, 0));
    assert_eq!(script.initiator.session.poll_managed(), Some(Managed::Done));
    assert_eq!(script.outcomes(), [Outcome::Reset, Outcome::Unsent]);
}

#[test]
fn only_fast_abort_leaves_r2ts_on_the_issuing_connection_unanswered() {
    for (reporting, answers) in [("RFC3720", 1), ("FastAbort", 0)] {
        let mut script = session(2, &[("TaskReporting", reporting)]);
        let writes = [0, 1].map(|cid| acknowledged_write(&mut script, cid, cid as u16));
        script.manage(UNIT_RESET);
        assert_eq!(only_request(&mut script, 0).bhs[1], 0x85);
        let answered = [0, 1].map(|cid| {
            script.reply(cid, r2t(&writes[cid], 0, 2));
            requests(&mut script, cid).len()
        });
        assert_eq!(answered, [answers, 1]);
    }
}

#[test]
fn a_retry_during_a_fast_reset_fills_its_hole_without_data_out() {
    let mut script = session(2, &[FAST_ABORT]);
    let write = send(&mut script, 0, 0, Direction::Write, 2);
    script.manage(UNIT_RESET);
    script.wait(2100);
    assert_eq!(only_request(&mut script, 0).bhs[1], 0x85);
    script.reply(0, reject(&write, 2));
    assert_eq!(opcodes(&script.transmit(0)), [opcode::SCSI_COMMAND]);
}

#[test]
fn a_task_termination_stops_data_out_and_is_acknowledged_with_its_lun() {
    for (lun, answers) in [(0, 0), (1, 1)] {
        let mut script = session(2, &[FAST_ABORT]);
        let write = acknowledged_write(&mut script, 1, 0);
        script.reply(1, r2t(&write, 0, 2));
        let event = script.reply(1, async_message(5, [0; 3]).with_bytes(9, &[lun]));
        let sent = script.transmit(1);
        let expected = Pdu::new(0x40, FINAL, NO_TAG)
            .with_bytes(at::LUN, &event.lun())
            .with(at::TTT, NO_TAG)
            .with(at::CMD_SN, script.exp_cmd_sn)
            .with(at::EXP_STAT_SN, event.word(at::STAT_SN) + 1);
        assert_eq!((&sent[0], sent.len() - 1), (&expected, answers));
    }
}

#[test]
fn no_reject_stays_unacknowledged_in_the_way_of_a_resets_fence() {
    for is_rejected_first in [true, false] {
        let mut script = session(2, &[]);
        let write = acknowledged_write(&mut script, 1, 0);
        let rejection = reject(&Pdu::new(opcode::DATA_OUT, FINAL, write.itt()), 2);
        if is_rejected_first {
            script.reply(1, rejection.clone());
        }
        script.manage(UNIT_RESET);
        if !is_rejected_first {
            script.reply(1, rejection);
        }
        script.wait(20);
        let acknowledgement = script.transmit(1).pop().unwrap();
        assert_eq!(acknowledgement.word(at::EXP_STAT_SN), script.stat_sns[1]);
    }
}

#[test]
fn a_task_termination_that_cannot_be_acknowledged_ends_the_connection() {
    let mut script = session(2, &[FAST_ABORT, ("ErrorRecoveryLevel", "1")]);
    for lun in 0..17 {
        assert_eq!(script.losses, []);
        script.reply(1, async_message(5, [0; 3]).with_bytes(9, &[lun]));
    }
    assert_eq!(script.losses, lost(Failure::TooFragmented));
}

#[test]
fn the_leading_connections_drop_is_believed_from_another() {
    let mut script = session(2, &[("ErrorRecoveryLevel", "1")]);
    script.reply(1, async_message(2, [0, 0, 0]));
    assert_eq!(script.losses.len(), 1);
}

#[test]
fn a_reset_that_a_lost_command_could_follow_is_not_done() {
    for (has_arrived, result) in [(true, Managed::Done), (false, Managed::Failed)] {
        let mut script = session(1, &[("ErrorRecoveryLevel", "1")]);
        let write = send(&mut script, 0, 0, Direction::Write, 1);
        script.manage(UNIT_RESET);
        assert_eq!(requests(&mut script, 0), []);
        script.wait(2100);
        let reset = only_request(&mut script, 0);
        script.exp_cmd_sn = write.word(at::CMD_SN).wrapping_add(has_arrived.into());
        script.reply(0, verdict(&reset, 0));
        assert_eq!(script.initiator.poll_managed(), Some(result));
        assert_eq!(
            script.outcomes(),
            Vec::from_iter(has_arrived.then_some(Outcome::Reset))
        );
    }
}
