// SPDX-License-Identifier: GPL-2.0

//! Responses that are not a command's own: to logins, pings and other requests, and Rejects.

use super::{status::Statuses, table::Queue, Connection, Delivery, Phase};
use crate::{
    command::Lun,
    failure::Failure,
    itt::{Control, Itt},
    params::Reporting,
    pdu::{
        inbound::{Body, Inbound},
        opcode, Bhs, NO_TTT,
    },
    serial::{CmdSn, StatSn},
    task::Stage,
};

const TASK_TERMINATION: u8 = 5;

const REJECT_DATA_DIGEST: u8 = 0x02;
const REJECT_TOO_MANY_IMMEDIATE: u8 = 0x06;

impl Connection<'_> {
    pub(super) fn end_login_response(
        &mut self,
        pdu: &Inbound,
        bhs: &Bhs,
        succeeded: bool,
        is_last: bool,
    ) -> Result<Delivery, Failure> {
        self.take_reply(pdu, bhs)?;
        // Section 11.13.4: the numbers mean nothing in a refusal or a redirect.
        if !succeeded {
            self.wire.phase = Phase::Over(self.books.now);
            return Ok(Delivery::PassUp);
        }
        self.wire.statuses = Statuses::starting_at(pdu.stat_sn.next());
        if is_last {
            if self.books.is_leading {
                self.window.close_at(pdu.exp_cmd_sn);
            }
            self.wire.exp_cmd_sn_at_login = pdu.exp_cmd_sn;
            self.update_window(pdu, bhs)?;
            self.wire.phase = Phase::Starting;
        }
        Ok(Delivery::PassUp)
    }

    fn take_reply(&mut self, pdu: &Inbound, bhs: &Bhs) -> Result<(), Failure> {
        if pdu.itt != self.request_itt() {
            return Err(bhs.malformed("Initiator Task Tag", pdu.itt.0));
        }
        match self.wire.outbox.take_reply(bhs.opcode()) {
            true => Ok(()),
            false => Err(bhs.malformed("Opcode", bhs.opcode().into())),
        }
    }

    /// Handles a numbered response that belongs to no command.
    pub(super) fn end_control(
        &mut self,
        pdu: &Inbound,
        bhs: &Bhs,
        control: &[u8],
    ) -> Result<Delivery, Failure> {
        match pdu.body {
            Body::PingReply if pdu.itt.is(Control::Ping) => {
                self.handle_ping_reply(pdu.itt)?;
                self.handle_ping_behind_surplus(pdu.itt);
            }
            Body::Management { response } if self.handle_management_response(pdu.itt, response) => {
            }
            Body::Management { response } if self.awaits_reassignment(pdu.itt) => {
                self.handle_reassigned(pdu.itt, response)?
            }
            Body::TextResponse => return self.take_reply(pdu, bhs).map(|()| Delivery::PassUp),
            Body::LogoutResponse => {
                self.take_reply(pdu, bhs)?;
                if self.wire.outbox.logout_since.take().is_some() && bhs.byte::<2>() == 0 {
                    self.wire.phase = Phase::Over(self.books.now);
                }
                return Ok(Delivery::PassUp);
            }
            Body::Async {
                event: TASK_TERMINATION,
            } if self.wire.params.reporting == Reporting::FastAbort => {
                self.handle_task_termination(Lun(bhs.get::<8, 8>()))
            }
            Body::Async { event } if self.wire.timers.admit_async(event) => {
                return Ok(Delivery::PassUp)
            }
            Body::Async { .. } => {}
            Body::Reject { reason } => {
                let rejected = Bhs(control.first_chunk().copied().unwrap_or(Bhs::default().0));
                return self.handle_reject(pdu.stat_sn, &rejected, reason);
            }
            _ => return Err(bhs.malformed("Initiator Task Tag", pdu.itt.0)),
        }
        Ok(Delivery::Consumed)
    }

    /// A command that went out before the ping, and is still not acknowledged, was lost.
    fn handle_ping_reply(&mut self, itt: Itt) -> Result<(), Failure> {
        if itt
            != Itt::of_control(
                self.books.cid,
                Control::Ping,
                self.wire.liveness.ping_generation(),
            )
        {
            return Ok(());
        }
        let hole = self.window.expected();
        let is_lost = |cmd_sn: CmdSn| hole.precedes(cmd_sn) && self.wire.params.retransmits();
        if !self.wire.liveness.finish_ping().is_some_and(is_lost) {
            return Ok(());
        }
        // Only the command at the hole: LIO would execute a second copy of a later one.
        let lost = self
            .table
            .tasks()
            .find(|task| task.stage == Stage::Sent(hole));
        lost.map(|task| task.command.id.slot)
            .map_or(Ok(()), |slot| self.resend_command(slot))
    }

    fn resend_command(&mut self, slot: u16) -> Result<(), Failure> {
        if let Some(task) = self.table.get_mut(slot) {
            task.handle_command_loss()?;
        }
        self.requeue(slot);
        Ok(())
    }

    #[cold]
    fn handle_reject(
        &mut self,
        stat_sn: StatSn,
        rejected: &Bhs,
        reason: u8,
    ) -> Result<Delivery, Failure> {
        let (opcode, itt) = (rejected.opcode(), Itt(rejected.word::<16>()));
        let slot = self.look_up(rejected, itt).ok().flatten();
        let can_repair = reason == REJECT_DATA_DIGEST && self.wire.params.retransmits();
        if reason == REJECT_DATA_DIGEST {
            self.distrust_buffers();
        }
        match (opcode, slot) {
            (opcode::SCSI_COMMAND, Some(slot)) if can_repair => {
                self.resend_command(slot)?;
                return Ok(Delivery::Consumed);
            }
            // Only a recovery R2T makes us send data again (section 11.17.1). LIO drops the
            // write if this Reject is acknowledged before that R2T is answered.
            (opcode::DATA_OUT, Some(slot)) if can_repair => {
                let may_hold = !self.is_fenced_in(slot);
                if let Some(task) = self.table.get_mut(slot).filter(|_| may_hold) {
                    self.wire.statuses.hold(*task.held.get_or_insert(stat_sn));
                    self.table.push(Queue::Repairing, slot);
                }
                return Ok(Delivery::Consumed);
            }
            // Section 7.3: the target still owes the task a response.
            (opcode::DATA_OUT, _) => self.note_unexpected(stat_sn, NO_TTT)?,
            // Section 7.3: one that had a number has left a hole, which holds up all that follows.
            (opcode::NOP_OUT | opcode::TMF_REQUEST, _) if !rejected.is_immediate() => {
                return Err(Failure::Rejected { opcode, reason })
            }
            (opcode::NOP_OUT, _) if reason == REJECT_TOO_MANY_IMMEDIATE => {}
            (opcode::TMF_REQUEST, _)
                if reason == REJECT_TOO_MANY_IMMEDIATE && self.awaits_reassignment(itt) =>
            {
                return self.retry_reassignment(itt).map(|()| Delivery::Consumed)
            }
            (opcode::TMF_REQUEST, _) if self.handle_management_response(itt, u8::MAX) => {}
            // The SNACK was late: its task has ended since, and needs nothing.
            (opcode::SNACK, None) if itt != Itt::NONE => {}
            _ => return Err(Failure::Rejected { opcode, reason }),
        }
        Ok(Delivery::Rejected { opcode, reason })
    }
}
