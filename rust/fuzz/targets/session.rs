// SPDX-License-Identifier: GPL-2.0

//! A whole session against a target that sends anything. `sim::initiator` checks the invariants.

#![no_main]

use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use proto::{
    cid::Cid,
    command::{Direction, Lun},
    connection::Function,
    session::Route,
};
use sim::{
    script::SessionScript,
    wire::{at, opcode, Pdu},
};

/// Mostly near to what is right, which raw bytes would seldom hit.
#[derive(Arbitrary, Debug)]
struct Reply {
    kind: u8,
    /// Which of the PDUs that were sent it answers.
    to: u8,
    bytes: [u8; 3],
    stat_sn_error: i8,
    words: [u8; 3],
    length: u8,
    is_intact: bool,
    overwrite: Option<(u8, u32)>,
}

#[derive(Arbitrary, Debug)]
enum Event {
    Submit {
        slot: u8,
        is_write: bool,
        length: u8,
    },
    Transmit,
    Acknowledge,
    /// ExpCmdSN moves on by one.
    TakeCommand,
    Reply(Reply),
    Wait(u8),
    Manage(u8),
    Overdue,
    Resegment,
    Cut,
    ServeLogin,
    Add,
    Remove,
    LogOut,
}

const UNIT: u32 = 64;
const CONNECTIONS: u8 = 4;
const SLOTS: u8 = 4;

fn forge(reply: &Reply, sent: &[Pdu]) -> Option<Pdu> {
    use opcode::*;
    let kinds = [
        DATA_IN,
        DATA_IN,
        SCSI_RESPONSE,
        R2T,
        NOP_IN,
        TMF_RESPONSE,
        REJECT,
        ASYNC_MESSAGE,
        TEXT_RESPONSE,
        LOGOUT_RESPONSE,
    ];
    let request = sent
        .iter()
        .rev()
        .nth(usize::from(reply.to) % sent.len().max(1))?;
    let kind = kinds[usize::from(reply.kind) % kinds.len()];
    let data = match kind {
        REJECT => request.bhs.to_vec(),
        DATA_IN => vec![1; usize::from(reply.length % 16) * UNIT as usize],
        SCSI_RESPONSE if reply.bytes[2] == 2 => vec![0, 3, 0x70, 0, reply.length],
        _ => Vec::new(),
    };
    let pdu = Pdu::new(kind, 0, request.itt())
        .with_bytes(1, &reply.bytes)
        .with(
            at::TTT,
            if kind == NOP_IN {
                u32::MAX
            } else {
                reply.length.into()
            },
        )
        .with(at::DATA_SN, reply.words[0].into())
        .with(at::OFFSET, u32::from(reply.words[1]) * UNIT)
        .with(at::RESIDUAL, u32::from(reply.words[2]) * UNIT);
    let pdu = match kind {
        ASYNC_MESSAGE => {
            pdu.with_bytes(36, &[reply.length % 6, 0, 0, reply.words[0] % CONNECTIONS])
        }
        _ => pdu,
    };
    Some(Pdu {
        is_data_intact: reply.is_intact,
        ..pdu.with_data(data)
    })
}

#[derive(Arbitrary, Debug)]
struct Input {
    connections: u8,
    level: u8,
    sequences_in_order: bool,
    initial_r2t: bool,
    immediate_data: bool,
    fast_abort: bool,
    /// Each with the connection that it concerns.
    events: Vec<(u8, Event)>,
}

fn log_in(input: &Input) -> SessionScript {
    let yes_or_no = |is_on| if is_on { "Yes" } else { "No" };
    let keys = [
        ("MaxRecvDataSegmentLength", "512"),
        ("FirstBurstLength", "1024"),
        ("MaxBurstLength", "1024"),
        (
            "ErrorRecoveryLevel",
            ["2", "1", "0"][usize::from(input.level % 3)],
        ),
        ("DataSequenceInOrder", yes_or_no(input.sequences_in_order)),
        ("InitialR2T", yes_or_no(input.initial_r2t)),
        ("ImmediateData", yes_or_no(input.immediate_data)),
        (
            "TaskReporting",
            if input.fast_abort {
                "FastAbort"
            } else {
                "RFC3720"
            },
        ),
    ];
    SessionScript::new(1 + input.connections % CONNECTIONS, &keys)
}

fn answer(script: &mut SessionScript, cid: usize, reply: &Reply, sent: &[Pdu]) {
    let Some(pdu) = forge(reply, sent) else {
        return;
    };
    let mut pdu = script.number(cid, pdu);
    let error = (reply.stat_sn_error / 16).into();
    pdu.set(
        at::STAT_SN,
        pdu.word(at::STAT_SN).wrapping_add_signed(error),
    );
    if let Some((word, value)) = reply.overwrite {
        pdu.set(usize::from(word % 12) * 4, value);
    }
    script.deliver(cid, &pdu);
}

fuzz_target!(|input: Input| {
    let mut script = log_in(&input);
    let (mut sent, mut is_managing) = (Vec::new(), false);
    for (number, event) in input.events {
        let cid = usize::from(number % CONNECTIONS);
        let commands = script.initiator.shared.commands();
        let oldest = commands.outstanding().next().map(|command| command.id);
        drop(commands);
        is_managing &= script.initiator.session.poll_managed().is_none();
        match event {
            Event::Submit {
                slot,
                is_write,
                length,
            } => {
                let direction = if is_write {
                    Direction::Write
                } else {
                    Direction::Read
                };
                script.try_submit(
                    cid,
                    (slot % SLOTS).into(),
                    direction,
                    u32::from(length % 64) * UNIT,
                );
            }
            Event::Transmit => sent.extend(script.transmit_unacknowledged(cid)),
            Event::Acknowledge => script.acknowledge(cid),
            Event::TakeCommand => script.exp_cmd_sn = script.exp_cmd_sn.wrapping_add(1),
            Event::Reply(reply) => answer(&mut script, cid, &reply, &sent),
            Event::Wait(tenths) => script.wait(u64::from(tenths) * 100),
            Event::Manage(choice) if !is_managing => {
                script.manage(match (choice % 3, oldest) {
                    (0, Some(id)) => Function::Abort(id),
                    (1, _) => Function::ResetUnit(Lun::default()),
                    _ => Function::ResetTarget,
                });
                is_managing = true;
            }
            Event::Manage(_) => {}
            Event::Overdue => drop(oldest.map(|id| script.initiator.handle_overdue(id))),
            Event::Resegment => script.initiator.declare_segment_length(4096),
            Event::Cut => script.cut(cid),
            Event::ServeLogin => drop(script.serve_login(cid)),
            Event::Add if script.initiator.session.wanted() < CONNECTIONS.into() => {
                script.initiator.session.handle_addition(Route::default());
            }
            Event::Add => {}
            Event::Remove => {
                let _ = script
                    .initiator
                    .session
                    .handle_removal(Cid::new(cid as u32).unwrap());
            }
            Event::LogOut => drop(script.initiator.session.handle_removal(false)),
        }
    }
    // The teardown checks that every command has ended.
    script.initiator.session.handle_removal(true);
    script.wait(1000);
    assert!(
        !script.initiator.session.is_logged_in(),
        "the removal would hang"
    );
    assert!(
        !is_managing || script.initiator.session.poll_managed().is_some(),
        "the error handler would hang"
    );
});
