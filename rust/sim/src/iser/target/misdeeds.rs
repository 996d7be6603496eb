// SPDX-License-Identifier: GPL-2.0

//! Defines how the target breaks the rules, and what the initiator must make of it.

use super::{encode, Target, ALLOWANCE};
use crate::{
    iser::{
        queue_pair::{QueuePair, UNKNOWN_KEY},
        Misdeed, World,
    },
    wire::{at, opcode, Pdu, FINAL, NO_TAG},
};
use proto::{failure::Failure, iser::Fault};
use rand::Rng;

fn malformed(opcode: u8, field: &'static str, value: u32) -> Failure {
    Failure::Malformed {
        opcode,
        field,
        value,
    }
}

impl Target {
    /// Commits the misdeed, if there is one and the moment suits it.
    pub(super) fn misbehave(&mut self, world: &mut World, pair: &mut QueuePair) {
        // With all receive buffers free, it is the protocol that has to notice, and not the device.
        let Some(misdeed) = self.misdeed.filter(|_| pair.received.is_empty()) else {
            return;
        };
        let mut exposed = self
            .tasks
            .iter()
            .filter_map(|task| Some((task.itt, task.region?.0)));
        let (Some((itt, key)), other) = (exposed.next(), exposed.next()) else {
            return;
        };
        let mut pdu = Pdu::new(opcode::SCSI_RESPONSE, FINAL, itt);
        let (mut invalidated, wrong_key) = (None, Failure::Rdma(Fault::WrongKey));
        let iser_opcode = [0, 2, 3, 15][world.rng.gen_range(0..4)];
        let failure = match misdeed {
            Misdeed::Overstep => return self.overstep(world, pair),
            Misdeed::InvalidateAnother => {
                let Some((_, key)) = other else { return };
                invalidated = Some(key);
                wrong_key
            }
            Misdeed::InvalidateUnknown => {
                invalidated = Some(UNKNOWN_KEY);
                wrong_key
            }
            Misdeed::InvalidateWithoutResponse => {
                (pdu.bhs[0], invalidated) = (opcode::NOP_IN, Some(key));
                pdu.set(at::TTT, NO_TAG);
                wrong_key
            }
            Misdeed::DataIn => {
                pdu = Pdu::new(opcode::DATA_IN, FINAL, itt).with_data(vec![0]);
                malformed(opcode::DATA_IN, "Opcode", opcode::DATA_IN.into())
            }
            Misdeed::R2t => {
                pdu = Pdu::new(opcode::R2T, FINAL, itt).with(at::DESIRED_LENGTH, 1);
                malformed(opcode::R2T, "Opcode", opcode::R2T.into())
            }
            Misdeed::ShortMessage => Failure::Rdma(Fault::ShortMessage),
            Misdeed::MissingData => {
                pdu = pdu.with_data(vec![0; 20]);
                pdu.data.pop();
                malformed(opcode::SCSI_RESPONSE, "DataSegmentLength", 20)
            }
            Misdeed::BadOpcode => {
                malformed(opcode::SCSI_RESPONSE, "iSER Opcode", iser_opcode.into())
            }
        };
        let mut message = encode(&self.number(pdu));
        match misdeed {
            Misdeed::ShortMessage => message.truncate(world.rng.gen_range(0..message.len())),
            Misdeed::BadOpcode => message[0] = iser_opcode << 4,
            _ => {}
        }
        world.trace(format_args!("<- {misdeed:?}"));
        world.reach(&format!("{misdeed:?}"));
        pair.deliver(message, invalidated);
        (self.misdeed, self.due_failure) = (None, Some(failure));
    }

    /// These share one StatSN, so nothing that the initiator sends in between can retire them.
    fn overstep(&mut self, world: &mut World, pair: &mut QueuePair) {
        for _ in 0..=ALLOWANCE {
            let nop = Pdu::new(opcode::NOP_IN, FINAL, NO_TAG).with(at::TTT, NO_TAG);
            self.send_unexpected(world, pair, nop);
        }
        self.misdeed = None;
        if self.scenario.config().knows_allowance {
            world.reach("Overstep");
            self.due_failure = Some(Failure::Rdma(Fault::TooManyUnexpected));
        } else {
            world.reach("an overstep that is tolerated");
        }
    }
}
