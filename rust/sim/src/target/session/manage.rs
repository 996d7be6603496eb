// SPDX-License-Identifier: GPL-2.0

//! Task management at the target (RFC 7143, section 11.6.1).

use super::Session;
use crate::{
    target::{Policy, Target},
    wire::{at, opcode, precedes, Pdu, FINAL},
};

const ABORT_TASK: u8 = 1;
const UNIT_RESET: u8 = 5;

const COMPLETE: u8 = 0;
const NO_SUCH_TASK: u8 = 1;
const REJECTED: u8 = 255;

fn function(request: &Pdu) -> u8 {
    request.bhs[1] & 0x7f
}

impl Session {
    pub(super) fn handle_management(&mut self, target: &mut Target, request: Pdu) {
        target.report.functions.push(function(&request));
        target.check(
            request.is_immediate(),
            "task management that is not immediate",
        );
        let policy = match function(&request) {
            ABORT_TASK => target.options.abort,
            UNIT_RESET => target.options.unit_reset,
            _ => target.options.target_reset,
        };
        match policy {
            Policy::Ignore => {}
            Policy::Refuse => self.answer_management(target, &request, REJECTED),
            Policy::Serve if function(&request) == ABORT_TASK => self.abort_task(target, &request),
            Policy::Serve => {
                self.reset = Some(request);
                self.run_reset(target);
            }
        }
    }

    fn abort_task(&mut self, target: &mut Target, request: &Pdu) {
        let (itt, number) = (request.word(at::TTT), request.word(at::REF_CMD_SN));
        target.check(
            precedes(number, request.word(at::CMD_SN)),
            "RefCmdSN is not below CmdSN",
        );
        let mut is_aborted = self.abort_where(target, |command| command.itt() == itt);
        if !is_aborted && !precedes(number, self.exp_cmd_sn) {
            self.aborted.insert(itt);
            self.take_number(target, number, None);
            is_aborted = true;
        }
        self.answer_management(
            target,
            request,
            if is_aborted { COMPLETE } else { NO_SUCH_TASK },
        );
    }

    /// A reset acts once every command before it has arrived.
    pub(super) fn run_reset(&mut self, target: &mut Target) {
        if let Some(request) = self
            .reset
            .take_if(|request| !precedes(self.exp_cmd_sn, request.word(at::CMD_SN)))
        {
            let is_affected =
                |command: &Pdu| function(&request) != UNIT_RESET || command.lun() == request.lun();
            self.abort_where(target, is_affected);
            self.answer_management(target, &request, COMPLETE);
        }
    }

    fn answer_management(&mut self, target: &mut Target, request: &Pdu, response: u8) {
        self.respond(
            target,
            Pdu::new(opcode::TMF_RESPONSE, FINAL, request.itt()).with_bytes(2, &[response]),
        );
    }
}
