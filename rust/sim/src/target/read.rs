// SPDX-License-Identifier: GPL-2.0

//! Cuts a command's reply into PDUs.

use super::{outcome::Outcome, Target};
use crate::wire::{at, opcode, Pdu, ACKNOWLEDGE, FINAL, HAS_STATUS, NO_TAG};
use proto::params::Params;
use rand::seq::SliceRandom;

const OVERFLOW: u8 = 0x04;
pub const UNDERFLOW: u8 = 0x02;

pub fn data_in(target: &mut Target, params: &Params, command: &Pdu, data: &[u8]) -> Vec<Pdu> {
    let (burst, segment) = (params.max_burst as usize, params.max_recv_segment as usize);
    let mut sequences: Vec<_> = data.chunks(burst).enumerate().collect();
    if !params.sequences_in_order {
        sequences.shuffle(&mut target.rng);
    }
    let mut pdus: Vec<Pdu> = Vec::new();
    for (sequence, bytes) in sequences {
        let mut segments: Vec<_> = bytes.chunks(segment).enumerate().collect();
        if !params.pdus_in_order {
            segments.shuffle(&mut target.rng);
        }
        for (index, bytes) in segments {
            let pdu = Pdu::new(opcode::DATA_IN, 0, command.itt())
                .with(at::TTT, NO_TAG)
                .with(at::DATA_SN, pdus.len() as u32)
                .with(at::OFFSET, (sequence * burst + index * segment) as u32);
            pdus.push(pdu.with_data(bytes.to_vec()));
        }
        let last = pdus.last_mut().unwrap();
        last.bhs[1] |= FINAL;
        if target.options.asks_for_acks && params.recovery_level > 0 {
            last.bhs[1] |= ACKNOWLEDGE;
            last.set(at::TTT, command.itt());
            last.bhs[at::LUN..][..8].copy_from_slice(&command.lun());
        }
    }
    pdus
}

/// The SCSI Response that follows `count` Data-In PDUs.
pub fn response(command: &Pdu, outcome: &Outcome, count: usize) -> Pdu {
    let expected = command.word(at::TRANSFER_LENGTH) as usize;
    let is_write = command.has(0x20);
    let moved = if is_write && outcome.sense.is_none() {
        expected
    } else {
        outcome.data.len()
    };
    let flags = match moved.cmp(&expected) {
        std::cmp::Ordering::Less => UNDERFLOW,
        std::cmp::Ordering::Equal => 0,
        std::cmp::Ordering::Greater => OVERFLOW,
    };
    let response = Pdu::new(opcode::SCSI_RESPONSE, FINAL | flags, command.itt())
        .with(at::DATA_SN, count as u32)
        .with(at::RESIDUAL, moved.abs_diff(expected) as u32);
    match outcome.sense {
        Some(sense) => response
            .with_bytes(3, &[2])
            .with_data([&[0, 18][..], &sense].concat()),
        None => response,
    }
}

/// The PDUs that answer a command. The last has the status, but no StatSN yet.
pub fn answer(
    target: &mut Target,
    params: &Params,
    command: &Pdu,
    outcome: &Outcome,
    status_in_data: bool,
) -> Vec<Pdu> {
    let length = outcome
        .data
        .len()
        .min(command.word(at::TRANSFER_LENGTH) as usize);
    let mut pdus = data_in(target, params, command, &outcome.data[..length]);
    let response = response(command, outcome, pdus.len());
    match pdus.last_mut() {
        Some(last) if status_in_data && outcome.sense.is_none() => {
            last.bhs[1] |= response.bhs[1] | HAS_STATUS;
            last.set(at::RESIDUAL, response.word(at::RESIDUAL));
        }
        _ => pdus.push(response),
    }
    pdus
}

/// Cuts the Data-In PDUs from the number `first` on to a shorter segment length.
pub fn shorten(pdus: &mut Vec<Pdu>, first: usize, segment: usize) {
    for whole in pdus.split_off(first) {
        for (index, bytes) in whole.data.chunks(segment).enumerate() {
            let mut part = Pdu::from_header(whole.bhs)
                .with(at::DATA_SN, pdus.len() as u32)
                .with(
                    at::OFFSET,
                    whole.word(at::OFFSET) + (index * segment) as u32,
                );
            if (index + 1) * segment < whole.data.len() {
                part = part
                    .with_bytes(1, &[0])
                    .with(at::TTT, NO_TAG)
                    .with(at::STAT_SN, 0)
                    .with(at::RESIDUAL, 0);
            }
            pdus.push(part.with_data(bytes.to_vec()));
        }
    }
}
