// SPDX-License-Identifier: GPL-2.0

//! Models the habits that put a wrong value into a PDU on its way out.

use super::Session;
use crate::{
    target::{read::UNDERFLOW, Habit, Options},
    wire::{at, opcode, Pdu, NO_TAG},
};

impl Session {
    pub(super) fn distort(&self, options: &Options, id: usize, mut pdu: Pdu) -> Pdu {
        let task = self.tasks.get(&pdu.itt()).filter(|_| pdu.is_status());
        let command = task.map(|task| &task.command);
        if options.has(Habit::EchoesStatSn) {
            let stat_sn = match (pdu.opcode(), command) {
                (opcode::LOGIN_RESPONSE, _) => pdu.word(at::STAT_SN),
                (opcode::TMF_RESPONSE, _) => 0,
                (_, Some(command)) => command.word(at::EXP_STAT_SN),
                (_, None) => self.connections[&id].heard_exp_stat_sn,
            };
            pdu.set(at::STAT_SN, stat_sn);
        }
        if options.has(Habit::RepeatsLoginStatSn) && pdu.opcode() != opcode::LOGIN_RESPONSE {
            pdu.set(at::STAT_SN, pdu.word(at::STAT_SN).wrapping_sub(1));
        }
        if options.has(Habit::CountsPings) && pdu.opcode() == opcode::NOP_IN && pdu.itt() != NO_TAG
        {
            pdu.set(at::EXP_CMD_SN, pdu.word(at::EXP_CMD_SN).wrapping_add(1));
        }
        if let Some(command) = command {
            if options.has(Habit::WrongResidual) && pdu.has(UNDERFLOW) {
                let length = command.word(at::TRANSFER_LENGTH) - pdu.word(at::RESIDUAL);
                pdu.set(at::RESIDUAL, length);
            }
            if options.has(Habit::NoSense) && pdu.opcode() == opcode::SCSI_RESPONSE {
                pdu = pdu.with_data(Vec::new());
            }
        }
        pdu
    }
}
