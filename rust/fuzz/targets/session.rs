// SPDX-License-Identifier: GPL-2.0

//! A whole session against a target that sends anything. `sim::initiator` checks the invariants.

#![no_main]

use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use proto::{
    command::{Direction, Lun},
    connection::Function,
    params::{Digests, Params},
    time::Millis,
};
use sim::{
    script::Script,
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
    Reply(Reply),
    Wait(u8),
    Manage(u8),
    Overdue,
    Resegment,
    Close,
    Reconnect,
}

const UNIT: u32 = 64;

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
    Some(Pdu {
        is_data_intact: reply.is_intact,
        ..pdu.with_data(data)
    })
}

fuzz_target!(|input: ([bool; 4], Vec<Event>)| {
    let ([retransmits, sequences_in_order, initial_r2t, immediate_data], events) = input;
    let params = Params {
        digests: Digests {
            header: false,
            data: true,
        },
        max_send_segment: 512,
        first_burst: 1024,
        max_burst: 1024,
        recovery_level: retransmits.into(),
        sequences_in_order,
        initial_r2t,
        immediate_data,
        ..Params::default()
    };
    let mut script = Script::new(params);
    let (mut sent, mut is_managing) = (Vec::new(), false);
    for event in events {
        let clock = script.initiator.clock();
        let oldest = script
            .initiator
            .outstanding()
            .next()
            .map(|command| command.id);
        is_managing &= script.initiator.connection().poll_managed().is_none();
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
                    u16::from(slot) % Script::SLOTS,
                    direction,
                    u32::from(length % 64) * UNIT,
                );
            }
            Event::Transmit => sent.extend(script.transmit_unacknowledged()),
            Event::Acknowledge => script.initiator.acked = script.initiator.sent,
            Event::Reply(reply) => {
                if let Some(pdu) = forge(&reply, &sent) {
                    let mut pdu = script.number(pdu);
                    pdu.set(
                        at::STAT_SN,
                        pdu.word(at::STAT_SN)
                            .wrapping_add_signed((reply.stat_sn_error / 16).into()),
                    );
                    if let Some((word, value)) = reply.overwrite {
                        pdu.set(usize::from(word % 12) * 4, value);
                    }
                    script.deliver(&pdu);
                }
            }
            Event::Wait(tenths) => script.wait(u64::from(tenths) * 100),
            Event::Manage(choice) if !is_managing => {
                let function = match (choice % 3, oldest) {
                    (0, Some(id)) => Function::Abort(id),
                    (1, _) => Function::ResetUnit(Lun::default()),
                    _ => Function::ResetTarget,
                };
                script
                    .initiator
                    .connection()
                    .handle_management(clock.now, function, Millis(5000));
                is_managing = true;
            }
            Event::Manage(_) => {}
            Event::Overdue => {
                if let Some(id) = oldest {
                    script
                        .initiator
                        .connection()
                        .handle_overdue(clock, id, false);
                }
            }
            Event::Resegment => script.initiator.connection().handle_segment_length(4096),
            Event::Close => script.initiator.connection().handle_closing(clock.now),
            Event::Reconnect => script.reconnect(),
        }
    }
    script.initiator.quiesce();
    assert!(
        !is_managing || script.initiator.connection().poll_managed().is_some(),
        "the error handler would hang"
    );
});
