// SPDX-License-Identifier: GPL-2.0

//! Models task management at the target (RFC 7143, section 11.6.1).

use super::Session;
use crate::{
    target::{backend::Fate, Habit, Policy, Target},
    wire::{at, opcode, precedes, Pdu, FINAL},
};

const ABORT_TASK: u8 = 1;
pub(super) const UNIT_RESET: u8 = 5;
const TASK_REASSIGN: u8 = 8;

pub(super) const COMPLETE: u8 = 0;
pub(super) const NO_SUCH_TASK: u8 = 1;
const REJECTED: u8 = 255;

const NO_CONNECTION: usize = usize::MAX;

pub(super) fn function(request: &Pdu) -> u8 {
    request.bhs[1] & 0x7f
}

impl Session {
    pub(super) fn handle_management(&mut self, target: &mut Target, id: usize, request: Pdu) {
        target.report.functions.push(function(&request));
        target.check(
            request.is_immediate(),
            "task management that is not immediate",
        );
        target.crash_if(
            Habit::CrashesInRecovery,
            function(&request) == TASK_REASSIGN,
        );
        let policy = match function(&request) {
            TASK_REASSIGN => return self.handle_reassign(target, id, &request),
            ABORT_TASK => target.options.abort,
            UNIT_RESET => target.options.unit_reset,
            _ => target.options.target_reset,
        };
        match policy {
            Policy::Ignore => {}
            Policy::Refuse => drop(self.answer_management(target, id, &request, REJECTED)),
            Policy::Serve if function(&request) == ABORT_TASK => {
                self.abort_task(target, id, &request)
            }
            Policy::Serve => self.handle_reset(id, request),
        }
    }

    fn abort_task(&mut self, target: &mut Target, id: usize, request: &Pdu) {
        let (itt, number) = (request.word(at::TTT), request.word(at::REF_CMD_SN));
        target.check(
            precedes(number, request.word(at::CMD_SN)),
            "RefCmdSN is not below CmdSN",
        );
        // An answered task may be an earlier one with the same tag.
        let other = self
            .tasks
            .get(&itt)
            .filter(|task| task.connection != id && task.command.word(at::CMD_SN) == number);
        target.check(
            other.is_none_or(|task| self.connections[&task.connection].is_logged_out()),
            "ABORT TASK on another connection than its task's",
        );
        let aborted = self.abort_where(target, |task| {
            task.command.itt() == itt
                && (!task.is_answered() || task.command.word(at::CMD_SN) == number)
        });
        let mut is_aborted = !aborted.is_empty();
        if target.options.has(Habit::AbortsEarly) {
            self.leave_behind(target, aborted, Fate::Forgotten);
        }
        if !is_aborted && !precedes(number, self.exp_cmd_sn) {
            self.connection(id).aborted.insert(itt);
            self.take_number(target, id, number, None);
            is_aborted = true;
        }
        // The initiator will not send this number again, so no logout may make a hole of it.
        if let Some((holder, _)) = self.early.get_mut(&number) {
            *holder = NO_CONNECTION;
        }
        self.answer_management(
            target,
            id,
            request,
            if is_aborted { COMPLETE } else { NO_SUCH_TASK },
        );
    }

    /// Returns the response's StatSN.
    pub(super) fn answer_management(
        &mut self,
        target: &mut Target,
        id: usize,
        request: &Pdu,
        response: u8,
    ) -> u32 {
        self.respond(
            target,
            id,
            Pdu::new(opcode::TMF_RESPONSE, FINAL, request.itt()).with_bytes(2, &[response]),
        )
    }
}
