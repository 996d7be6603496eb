// SPDX-License-Identifier: GPL-2.0

//! This module handles Rejects, asynchronous messages, and the responses to logins, pings and other
//! requests that are not SCSI commands.

use super::{status::Statuses, table::Queue, Connection, Delivery, Phase};
use crate::{
    command::Outcome,
    departure::Departure,
    failure::{Failure, DATA_DIGEST_ERROR},
    itt::{Control, Itt},
    params::Reporting,
    pdu::{
        inbound::{Body, Inbound},
        opcode, AsyncEvent, Bhs, LoginResponse, LoginStatus, Message, NO_TTT,
    },
    serial::{CmdSn, StatSn},
    task::{Stage, Task},
};

const REJECT_TOO_MANY_IMMEDIATE: u8 = 0x06;

impl Connection<'_> {
    pub(super) fn end_login_response(
        &mut self,
        pdu: &Inbound,
        bhs: &Bhs,
        response: LoginResponse,
    ) -> Result<Delivery, Failure> {
        if !self.take_reply(pdu, bhs) {
            return Err(bhs.malformed("Opcode", bhs.opcode().into()));
        }
        // Section 11.13.4: the numbers mean nothing in a refusal or a redirect.
        let delivery = Delivery::Message(Message::Login(response));
        if response.status.class() != LoginStatus::SUCCESS {
            self.wire.phase = Phase::Over(self.lasting.now);
            return Ok(delivery);
        }
        self.wire.statuses = Statuses::starting_at(pdu.stat_sn.next());
        if response.next_stage == Some(LoginResponse::FULL_FEATURE) {
            match self.lasting.is_leading {
                true => self.open_window(pdu.exp_cmd_sn, pdu.max_cmd_sn),
                false => self.update_window(pdu.exp_cmd_sn, pdu.max_cmd_sn),
            }
            self.wire.exp_cmd_sn_at_login = pdu.exp_cmd_sn;
            self.wire.phase = Phase::Starting;
        }
        Ok(delivery)
    }

    /// Section 11.12.8 has the session go on from the login's own CmdSN. Targets that count the
    /// login, as tgt does over RDMA, or that leave the field zero, still expect that number next.
    fn open_window(&mut self, expected: CmdSn, max: CmdSn) {
        let own = self.window.current();
        let is_slip = expected != own && [own.next(), own.previous(), CmdSn(0)].contains(&expected);
        if is_slip {
            self.lasting.stats.note(Departure::ExpCmdSn);
            self.update_window(own, if max.precedes(own) { own } else { max });
        } else {
            self.window.close_at(expected);
            self.update_window(expected, max);
        }
    }

    /// Says whether a Login, Text or Logout Response is awaited. There is one such request at a
    /// time, so the tag is not needed to tell which it answers.
    fn take_reply(&mut self, pdu: &Inbound, bhs: &Bhs) -> bool {
        let is_awaited = self.wire.outbox.take_reply(bhs.opcode());
        if !is_awaited {
            self.lasting.stats.note(Departure::UnexpectedPdu);
        } else if pdu.itt != self.request_itt() {
            self.lasting.stats.note(Departure::TaskTag);
        }
        is_awaited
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
                self.handle_ping_reply(pdu.itt, pdu.exp_cmd_sn)?;
                self.release_deferred_ack(pdu.itt);
            }
            Body::Management { response } if self.handle_management_response(pdu.itt, response) => {
            }
            Body::Management { response } if self.awaits_reassignment(pdu.itt) => {
                self.handle_reassigned(pdu.itt, response)?
            }
            Body::Control(Message::Async(event)) => return Ok(self.take_async_event(event)),
            Body::Control(_) if !self.take_reply(pdu, bhs) => {}
            Body::Control(message) => {
                if let Message::Logout(response) = message {
                    if self.wire.outbox.logout_since.take().is_some() && response.is_success() {
                        self.wire.phase = Phase::Over(self.lasting.now);
                    }
                }
                return Ok(Delivery::Message(message));
            }
            Body::Reject { reason } => {
                let rejected = Bhs(control.first_chunk().copied().unwrap_or(Bhs::default().0));
                return self.handle_reject(pdu.stat_sn, &rejected, reason);
            }
            _ => self.lasting.stats.note(Departure::TaskTag),
        }
        Ok(Delivery::Consumed)
    }

    fn take_async_event(&mut self, event: AsyncEvent) -> Delivery {
        match event {
            AsyncEvent::TaskTermination(lun)
                if self.wire.params.reporting == Reporting::FastAbort =>
            {
                self.handle_task_termination(lun);
                return Delivery::Consumed;
            }
            AsyncEvent::Scsi => self.hold_parked(),
            _ => {}
        }
        match self.wire.timers.admit_async(event) {
            true => Delivery::Message(Message::Async(event)),
            false if event == AsyncEvent::Scsi => Delivery::ScsiEvent,
            false => Delivery::Consumed,
        }
    }

    /// A command that went out before the ping, and is still not acknowledged, was lost.
    fn handle_ping_reply(&mut self, itt: Itt, exp_cmd_sn: CmdSn) -> Result<(), Failure> {
        if itt != self.control_itt(Control::Ping, self.wire.liveness.ping_generation()) {
            return Ok(());
        }
        let hole = self.window.expected();
        // The window ignores numbers that contradict each other, but they still show no hole.
        let is_hole = !hole.precedes(exp_cmd_sn) && self.wire.params.retransmits();
        let is_lost = |cmd_sn: CmdSn| is_hole && hole.precedes(cmd_sn);
        if !self.wire.liveness.finish_ping().is_some_and(is_lost) {
            return Ok(());
        }
        // Only the command at the hole: LIO would execute a second copy of a later one.
        let is_at_hole = |task: &&Task| task.stage == Stage::Sent(hole);
        let lost = self.table.tasks().find(is_at_hole);
        lost.map(|task| task.command.id.slot)
            .map_or(Ok(()), |slot| self.resend_command(slot))
    }

    fn is_acknowledged(&self, slot: u16) -> bool {
        let task = self.table.get(slot);
        task.is_some_and(|task| task.is_acknowledged(self.window))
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
        let (opcode, itt) = (rejected.opcode(), rejected.itt());
        let slot = self.look_up(itt);
        let can_repair = reason == DATA_DIGEST_ERROR && self.wire.params.retransmits();
        // A header that the target has left blank reads as a numbered ping, which only RDMA needs.
        let is_blank = opcode == opcode::NOP_OUT && self.wire.params.rdma.is_none();
        let is_counted = self.window.is_acknowledged(rejected.cmd_sn());
        if reason == DATA_DIGEST_ERROR {
            self.distrust_buffers();
        }
        match (opcode, slot) {
            // A task that has been aborted since has left no hole (section 11.5.1).
            (opcode::SCSI_COMMAND, _) if can_repair => {
                slot.map_or(Ok(()), |slot| self.resend_command(slot))?;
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
            (opcode::NOP_OUT | opcode::TMF_REQUEST, _) if !rejected.is_immediate() && !is_blank => {
                return Err(Failure::Rejected { opcode, reason })
            }
            (opcode::TMF_REQUEST, _)
                if reason == REJECT_TOO_MANY_IMMEDIATE && self.awaits_reassignment(itt) =>
            {
                return self.retry_reassignment(itt).map(|()| Delivery::Consumed)
            }
            (opcode::TMF_REQUEST, _) if self.handle_management_response(itt, u8::MAX) => {}
            // The SNACK was late: its task has ended since, and needs nothing.
            (opcode::SNACK, None) if itt != Itt::NONE => {}
            // The target has counted the command all the same, so it holds up no other.
            (opcode::SCSI_COMMAND, Some(slot))
                if reason != DATA_DIGEST_ERROR && self.is_acknowledged(slot) =>
            {
                self.conclude(slot, Outcome::TargetFailure)
            }
            // It has been answered, or has lost only its data and is owed a response.
            (opcode::SCSI_COMMAND, _) if is_counted => {}
            // Somebody would wait for ever: for the command's number, or for the answer.
            (
                opcode::SCSI_COMMAND
                | opcode::SNACK
                | opcode::TMF_REQUEST
                | opcode::TEXT_REQUEST
                | opcode::LOGOUT_REQUEST,
                _,
            ) => return Err(Failure::Rejected { opcode, reason }),
            _ => {}
        }
        self.lasting.stats.note(Departure::Reject);
        Ok(Delivery::Rejected { opcode, reason })
    }
}
