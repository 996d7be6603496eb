// SPDX-License-Identifier: GPL-2.0

//! Tests task management.

use super::*;
use proto::{
    command::Lun,
    connection::{Function, Managed},
    time::Millis,
};

fn manage(script: &mut Script, function: Function) -> Vec<Pdu> {
    let now = script.datamover.now();
    script
        .datamover
        .connection()
        .handle_management(now, function, Millis(3000));
    script.transmit()
}

fn answer(script: &mut Script, request: &Pdu, response: u8) -> Option<Managed> {
    script.reply(Pdu::new(opcode::TMF_RESPONSE, FINAL, request.itt()).with_bytes(2, &[response]));
    script.datamover.connection().poll_managed()
}

fn abort_a_read(script: &mut Script) -> (Pdu, Pdu) {
    let id = script.try_submit(0, Direction::Read, SEGMENT).unwrap();
    let read = script.transmit().remove(0);
    (read, manage(script, Function::Abort(id)).remove(0))
}

#[test]
fn an_abort_names_its_task_and_late_data_is_dropped() {
    let mut script = Script::new(params(0));
    let (read, abort) = abort_a_read(&mut script);
    assert_eq!(
        (abort.word(at::TTT), abort.word(at::REF_CMD_SN)),
        (read.itt(), read.word(at::CMD_SN))
    );
    assert_eq!(answer(&mut script, &abort, 0), Some(Managed::Done));
    assert_eq!(script.outcomes(), [Outcome::Aborted]);
    start(&mut script, 0, Direction::Read, 1);
    script.reply(data_in(&read, 0, LAST));
    assert_eq!((script.outcomes(), script.failure()), (vec![], None));
    assert_eq!(script.datamover.state.exp_stat_sn().0, script.stat_sn);
}

#[test]
fn no_such_task_is_believed_only_of_an_answered_task() {
    for is_answered in [true, false] {
        let mut script = Script::new(params(0));
        let (read, abort) = abort_a_read(&mut script);
        if is_answered {
            script.reply(data_in(&read, 0, LAST));
        }
        assert_eq!(
            answer(&mut script, &abort, 1),
            Some(if is_answered {
                Managed::Done
            } else {
                Managed::Failed
            })
        );
    }
}

#[test]
fn a_reset_passes_a_closed_window_and_settles_every_command() {
    let mut script = Script::new(params(0));
    script.window = 1;
    script.reconnect();
    start(&mut script, 0, Direction::Read, 1);
    script.try_submit(1, Direction::Read, SEGMENT);
    let reset = manage(&mut script, Function::ResetUnit(Lun::default()));
    assert_eq!(opcodes(&reset), [opcode::TMF_REQUEST]);
    script.reply(nop_in(NO_TAG));
    assert_eq!(
        script.transmit(),
        [],
        "a command was started during the reset"
    );
    assert_eq!(answer(&mut script, &reset[0], 0), Some(Managed::Done));
    assert_eq!(script.outcomes(), [Outcome::Reset, Outcome::Unsent]);
}

#[test]
fn an_unanswered_function_ends_the_connection() {
    let mut script = Script::new(params(0));
    abort_a_read(&mut script);
    script.wait(3500);
    assert_eq!(script.failure(), Some(Failure::ManagementTimeout));
    assert_eq!(script.datamover.connection().poll_managed(), None);
    script.reconnect();
    assert_eq!(
        script.datamover.connection().poll_managed(),
        Some(Managed::Done)
    );
}

#[test]
fn a_rejected_function_costs_the_connection_only_if_it_had_a_number() {
    for is_immediate in [true, false] {
        let mut script = Script::new(params(0));
        let (_, mut abort) = abort_a_read(&mut script);
        abort.bhs[0] = opcode::TMF_REQUEST | if is_immediate { 0x40 } else { 0 };
        script.reply(reject(&abort, 9));
        assert_eq!(script.failure().is_none(), is_immediate);
    }
}

#[test]
fn the_reject_of_a_command_that_has_been_aborted_since_costs_nothing() {
    let mut script = Script::new(params(1));
    let (read, abort) = abort_a_read(&mut script);
    script.exp_cmd_sn = read.word(at::CMD_SN);
    assert_eq!(answer(&mut script, &abort, 0), Some(Managed::Done));
    script.reply(reject(&read, 2));
    assert_eq!((script.failure(), script.transmit()), (None, vec![]));
}
