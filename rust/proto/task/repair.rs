// SPDX-License-Identifier: GPL-2.0

//! This module decides what a task asks for again, and sends again, at recovery level 1 (RFC 7143,
//! sections 7.2.1, 7.8, 7.9 and 11.16).

use super::{Stage, Task, TaskContext};
use crate::{
    command::Outcome,
    failure::Failure,
    params::Params,
    pdu::{
        inbound::{DataIn, TaskStatus},
        outbound::Snack,
        Outbound, NO_TTT,
    },
    retry::Retries,
    runs::RunQueue,
    stats::Step,
    window::Window,
};
use core::ops::Range;

/// Where the latest Data-In sequence began.
#[derive(Clone, Debug, Default)]
pub(super) struct Sequence {
    first: u32,
    offset: u32,
    /// The offset past its last byte, once its F bit has been seen.
    ended_at: Option<u32>,
}

impl Sequence {
    pub(super) fn beginning_at(first: u32, offset: u32) -> Self {
        Self {
            first,
            offset,
            ended_at: None,
        }
    }

    /// Follows a PDU that is numbered `expected` or higher.
    pub(super) fn enter(&mut self, params: &Params, expected: u32, pdu: &DataIn) {
        let end = pdu.offset.saturating_add(pdu.length);
        self.skip_to(params, expected, pdu.data_sn, end);
        self.ended_at = pdu.ends_sequence.then_some(end);
    }

    pub(super) fn skip_to(&mut self, params: &Params, expected: u32, number: u32, end: u32) {
        if let Some(offset) = self.ended_at.take() {
            (self.first, self.offset) = (expected, offset);
        }
        // An F bit may be among the PDUs that were lost, and must be if the burst is too long.
        if number > expected && end.saturating_sub(self.offset) > params.max_burst {
            self.first = number;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Repair {
    /// Runs of DataSNs or R2TSNs to ask for.
    pub(super) wanted: RunQueue,
    pub(super) retries: Retries,
    pub(super) sequence: Sequence,
    /// The newest PDU was damaged and another is sure to follow. LIO closes the connection on a
    /// SNACK that names its latest DataSN, and one with no end costs all later PDUs too.
    pub(super) awaits_successor: bool,
    /// A Data-In with status has been seen, so no higher DataSN exists.
    pub(super) knows_last: bool,
    pub(super) asked_for_tail: bool,
    asked_for_data: bool,
    pub(super) is_abandoned: bool,
    /// Our MaxRecvDataSegmentLength when the command was sent.
    pub(super) segment_length: u32,
    pub(super) must_resend_command: bool,
    /// The tag and the next DataSN of a DataACK that is owed.
    owed_ack: Option<(u32, u32)>,
    /// The tag of the latest R-Data SNACK, or zero.
    snack_tag: u32,
}

impl Repair {
    pub(super) fn want(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        numbers: Range<u32>,
    ) -> Result<(), Failure> {
        self.retries.wait_from(cx.now);
        match self.is_abandoned {
            true => Ok(()),
            false => self.wanted.push(cx.pool, numbers, 0),
        }
    }

    pub(super) fn is_resegmenting(&self) -> bool {
        self.snack_tag != 0
    }

    pub(super) fn accepts(&self, status: &TaskStatus) -> bool {
        !self.is_resegmenting() || status.snack_tag == self.snack_tag
    }

    /// With a status, ExpStatSN is the acknowledgement (section 11.7.2).
    pub(super) fn note_acknowledge_bit(&mut self, pdu: &DataIn) {
        let next = pdu.data_sn.saturating_add(1);
        if let (Some(ttt), None) = (pdu.acknowledge.filter(|&ttt| ttt != NO_TTT), pdu.status) {
            if self.owed_ack.is_none_or(|(_, owed)| owed < next) {
                self.owed_ack = Some((ttt, next));
            }
        }
    }
}

impl Task {
    /// Whether it waits for something that was lost.
    pub(crate) fn is_repairing(&self) -> bool {
        self.numbers.prefix() < self.next_number || self.expects_repeated_status()
    }

    #[inline]
    pub(crate) fn has_asked_for_data(&self) -> bool {
        self.repair.asked_for_data
    }

    /// Whether [`Self::poll_repair`] has something to do.
    pub(crate) fn has_repair(&self) -> bool {
        let repair = &self.repair;
        repair.must_resend_command
            || (!repair.wanted.is_empty() && !repair.awaits_successor)
            || self.due_ack().is_some()
    }

    /// A DataACK waits until the holes before it are filled. Those of an abandoned read never are,
    /// and the target may be waiting for the DataACK before it goes on to the status.
    fn due_ack(&self) -> Option<(u32, u32)> {
        let owed = self.repair.owed_ack;
        owed.filter(|&(_, next)| next <= self.numbers.prefix() || self.repair.is_abandoned)
    }

    /// The target has not received the command PDU.
    pub(crate) fn handle_command_loss(&mut self) -> Result<(), Failure> {
        self.repair.must_resend_command = true;
        self.repair.retries.suffer_setback()
    }

    /// Drops a retry that has not left yet, if the target turns out to have the command.
    pub(crate) fn review_command_loss(&mut self, window: Window<'_>) {
        if self.is_acknowledged(window) || self.next_number > 0 || self.status.is_some() {
            self.repair.must_resend_command = false;
        }
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut TaskContext<'_, '_>) -> Result<(), Failure> {
        if self.repair.retries.is_due(cx.now)? {
            self.repair.awaits_successor = false;
            self.repair.wanted.clear(cx.pool);
            self.repair.want(cx, self.numbers.prefix()..u32::MAX)?;
        }
        Ok(())
    }

    /// The outcome of a read that was given up after its status had come.
    pub(crate) fn poll_abandoned(&self) -> Option<Outcome> {
        (self.repair.is_abandoned && self.status.is_some()).then_some(Outcome::DataLost)
    }

    pub(crate) fn poll_repair(&mut self, cx: &mut TaskContext<'_, '_>) -> Option<Outbound> {
        let must_resend = core::mem::take(&mut self.repair.must_resend_command);
        if let (true, Stage::Sent(cmd_sn)) = (must_resend, self.stage) {
            cx.record(Step::CommandRetry, cmd_sn.0);
            let mut pdu = Outbound::default();
            self.send_command(cx, cmd_sn, &mut pdu);
            return Some(pdu);
        }
        let snack = self.poll_snack(cx).or_else(|| {
            let (ttt, next) = self.due_ack()?;
            self.repair.owed_ack = None;
            cx.record(Step::DataAck, next);
            Some(Snack::DataAck { ttt, next })
        })?;
        Some(Outbound::snack(snack, self.command.lun, cx.itt))
    }

    fn poll_snack(&mut self, cx: &mut TaskContext<'_, '_>) -> Option<Snack> {
        if self.repair.awaits_successor {
            return None;
        }
        let run = loop {
            let run = self.repair.wanted.pop(cx.pool)?;
            if !self.numbers.covers(cx.pool, run.start..run.end) {
                break run;
            }
        };
        self.repair.retries.wait_from(cx.now);
        let first = run.start;
        // A RunLength of zero asks for every PDU from the first on.
        let count = match run.end < self.next_number {
            true => run.end.saturating_sub(first),
            false => 0,
        };
        if self.is_write() {
            cx.record(Step::R2tSnack, first);
        } else if cx.params.sequences_in_order && first < self.repair.sequence.first {
            // Section 13.19 forbids the SNACK. The read runs to its status and is then retried
            // by the SCSI layer, which costs no other command anything.
            cx.record(Step::ReadAbandoned, first);
            self.repair.is_abandoned = true;
            self.repair.wanted.clear(cx.pool);
            return None;
        } else if self.repair.segment_length != cx.params.max_recv_segment
            || self.repair.is_resegmenting()
        {
            self.repair.wanted.clear(cx.pool);
            self.status = None;
            self.repair.owed_ack = None;
            self.repair.sequence = Sequence::default();
            let tag = self.repair.snack_tag.saturating_add(1);
            self.repair.snack_tag = tag;
            cx.record(Step::ResegmentSnack, tag);
            return Some(Snack::Resegment { tag });
        } else {
            cx.record(Step::DataSnack, first);
            self.repair.asked_for_data = true;
        }
        Some(Snack::Data { first, count })
    }
}
