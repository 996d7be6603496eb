// SPDX-License-Identifier: GPL-2.0

//! Exact sequences of PDUs, and what the protocol core must make of them.

mod management;
mod recovery;
mod timing;
mod transfers;

use proto::{
    command::{Direction, Outcome},
    params::{Digests, Params},
};
use sim::{
    script::Script,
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

fn opcodes(pdus: &[Pdu]) -> Vec<u8> {
    pdus.iter().map(Pdu::opcode).collect()
}
