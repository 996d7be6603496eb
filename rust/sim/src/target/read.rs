// SPDX-License-Identifier: GPL-2.0

//! Cuts a command's reply into PDUs.

use super::{disk::Reply, Target};
use crate::wire::{at, opcode, Pdu, ACKNOWLEDGE, FINAL, HAS_STATUS, NO_TAG};
use proto::params::Params;
use rand::seq::SliceRandom;

const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;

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

/// The PDUs that answer a command. The last has the status, but no StatSN yet.
pub fn answer(
    target: &mut Target,
    params: &Params,
    command: &Pdu,
    reply: &Reply,
    status_in_data: bool,
) -> Vec<Pdu> {
    let expected = command.word(at::TRANSFER_LENGTH) as usize;
    let is_write = command.has(0x20);
    let data = reply.as_deref().unwrap_or_default();
    let moved = if is_write && reply.is_ok() {
        expected
    } else {
        data.len()
    };
    let flags = match moved.cmp(&expected) {
        std::cmp::Ordering::Less => UNDERFLOW,
        std::cmp::Ordering::Equal => 0,
        std::cmp::Ordering::Greater => OVERFLOW,
    };
    let mut pdus = data_in(target, params, command, &data[..data.len().min(expected)]);
    if pdus.is_empty() || !status_in_data {
        let mut response = Pdu::new(opcode::SCSI_RESPONSE, FINAL, command.itt())
            .with(at::DATA_SN, pdus.len() as u32);
        if let &Err((key, code)) = reply {
            let sense = [
                0, 18, 0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, 0, 0, 0, 0, 0,
            ];
            response = response.with_bytes(3, &[2]).with_data(sense.to_vec());
        }
        pdus.push(response);
    }
    let last = pdus.last_mut().unwrap();
    last.bhs[1] |= flags
        | if last.opcode() == opcode::DATA_IN {
            HAS_STATUS
        } else {
            0
        };
    last.set(at::RESIDUAL, moved.abs_diff(expected) as u32);
    pdus
}
