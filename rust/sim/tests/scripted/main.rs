// SPDX-License-Identifier: GPL-2.0

//! Tests exact sequences of PDUs, and what the protocol core must make of them.

mod connections;
mod departures;
mod management;
mod prediction;
mod reassignment;
mod recovery;
mod timing;
mod transfers;

use proto::{
    command::{Direction, Outcome},
    departure::Departure,
    failure::Failure,
    params::{Digests, Params},
    session::Event,
    trouble::Trouble,
};
use sim::{
    script::{Script, SessionScript},
    wire::{at, opcode, Pdu, FINAL, HAS_STATUS, NO_TAG},
};

const SEGMENT: u32 = 512;
const LAST: u8 = FINAL | HAS_STATUS;
const GOOD: Outcome = Outcome::Status {
    status: 0,
    residual: 0,
};

fn params(recovery_level: u8) -> Params {
    Params {
        digests: Digests {
            header: true,
            data: true,
        },
        max_send_segment: SEGMENT,
        first_burst: 2 * SEGMENT,
        initial_r2t: false,
        recovery_level,
        ..Params::default()
    }
}

/// Sends a command of so many segments, and returns its PDU.
fn start(script: &mut Script, slot: u16, direction: Direction, segments: u32) -> Pdu {
    script
        .try_submit(slot, direction, segments * SEGMENT)
        .unwrap();
    script.transmit().remove(0)
}

/// A session at level 2 with the lengths of [`params`], unless `keys` say otherwise.
fn session(connections: u8, keys: &[(&str, &str)]) -> SessionScript {
    let lengths = [
        ("MaxRecvDataSegmentLength", "512"),
        ("FirstBurstLength", "1024"),
    ];
    SessionScript::new(connections, &[keys, &lengths].concat())
}

/// Sends a command of so many segments, which the target does not acknowledge.
fn send(
    script: &mut SessionScript,
    cid: usize,
    slot: u16,
    direction: Direction,
    segments: u32,
) -> Pdu {
    script
        .try_submit(cid, slot, direction, segments * SEGMENT)
        .unwrap();
    script.transmit(cid).remove(0)
}

/// The same, but the target's next PDU acknowledges it.
fn begin(
    script: &mut SessionScript,
    cid: usize,
    slot: u16,
    direction: Direction,
    segments: u32,
) -> Pdu {
    let command = send(script, cid, slot, direction, segments);
    script.exp_cmd_sn = command.word(at::CMD_SN).wrapping_add(1);
    command
}

/// What a connection sends, without pings and acknowledgements.
fn requests(script: &mut SessionScript, cid: usize) -> Vec<Pdu> {
    let mut pdus = script.transmit(cid);
    pdus.retain(|pdu| pdu.opcode() != opcode::NOP_OUT);
    pdus
}

#[track_caller]
fn only_request(script: &mut SessionScript, cid: usize) -> Pdu {
    let [request] = <[Pdu; 1]>::try_from(requests(script, cid)).unwrap();
    request
}

/// The response with this code to a Logout or Task Management Function Request.
fn verdict(request: &Pdu, code: u8) -> Pdu {
    Pdu::new(request.opcode() | 0x20, FINAL, request.itt()).with_bytes(2, &[code])
}

fn async_message(event: u8, parameters: [u16; 3]) -> Pdu {
    Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG)
        .with_bytes(36, &[event])
        .with_bytes(38, parameters.map(u16::to_be_bytes).as_flattened())
}

fn lost(failure: Failure) -> [Option<Trouble>; 1] {
    [Some(Trouble::Lost(failure))]
}

/// The Data-In for one segment of a read.
fn data_in(command: &Pdu, index: u32, flags: u8) -> Pdu {
    Pdu::new(opcode::DATA_IN, flags, command.itt())
        .with(at::DATA_SN, index)
        .with(at::OFFSET, index * SEGMENT)
        .with_data(vec![7; SEGMENT as usize])
}

fn damaged(pdu: Pdu) -> Pdu {
    Pdu {
        is_data_intact: false,
        ..pdu
    }
}

fn response(command: &Pdu) -> Pdu {
    Pdu::new(opcode::SCSI_RESPONSE, FINAL, command.itt())
}

fn check_condition(command: &Pdu, key: u8) -> Pdu {
    response(command)
        .with_bytes(3, &[2])
        .with_data(vec![0, 3, 0x70, 0, key])
}

fn r2t(command: &Pdu, number: u32, index: u32) -> Pdu {
    Pdu::new(opcode::R2T, FINAL, command.itt())
        .with(at::TTT, 100 + number)
        .with(at::DATA_SN, number)
        .with(at::OFFSET, index * SEGMENT)
        .with(at::DESIRED_LENGTH, SEGMENT)
}

fn reject(pdu: &Pdu, reason: u8) -> Pdu {
    Pdu::new(opcode::REJECT, FINAL, NO_TAG)
        .with_bytes(2, &[reason])
        .with_data(pdu.bhs.to_vec())
}

fn nop_in(itt: u32) -> Pdu {
    Pdu::new(opcode::NOP_IN, FINAL, itt).with(at::TTT, NO_TAG)
}

/// The type, BegRun and RunLength of each PDU, all of which must be SNACKs.
fn snacks(script: &mut Script) -> Vec<(u8, u32, u32)> {
    let describe = |pdu: &Pdu| {
        assert_eq!(pdu.opcode(), opcode::SNACK);
        (
            pdu.bhs[1] & 0x0f,
            pdu.word(at::BEG_RUN),
            pdu.word(at::RUN_LENGTH),
        )
    };
    script.transmit().iter().map(describe).collect()
}

/// Ends a read of one segment after a SNACK, and returns its StatSN.
fn repair_a_read(script: &mut Script, read: &Pdu) -> u32 {
    let last = script.reply(damaged(data_in(read, 0, LAST)));
    assert_eq!(snacks(script), [(0, 0, 0)]);
    let status = last.word(at::STAT_SN);
    script.deliver(&Pdu {
        is_data_intact: true,
        ..last
    });
    assert_eq!(script.outcomes(), [GOOD]);
    status
}

fn opcodes(pdus: &[Pdu]) -> Vec<u8> {
    pdus.iter().map(Pdu::opcode).collect()
}
