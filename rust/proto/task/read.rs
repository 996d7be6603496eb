// SPDX-License-Identifier: GPL-2.0

//! This module takes Data-In PDUs, and tracks which bytes of a read have arrived and been verified
//! (RFC 7143, section 11.7).

use super::{Task, TaskContext};
use crate::{
    command::Direction,
    departure::Departure,
    failure::Failure,
    pdu::{
        inbound::{DataIn, TaskStatus},
        Bhs,
    },
    stats::Step,
};

impl Task {
    /// Checks a Data-In header, and says whether its data is to go into the buffer.
    pub(crate) fn begin_data(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        bhs: &Bhs,
        pdu: &DataIn,
    ) -> Result<bool, Failure> {
        let range = pdu.offset..pdu.offset.saturating_add(pdu.length);
        let is_read = self.command.direction == Direction::Read;
        if pdu.length > 0 && (!is_read || range.end > self.command.length) {
            cx.stats.note(Departure::StrayData);
            self.is_spoilt = true;
            return Ok(false);
        }
        // An empty one can still bring the status.
        if !is_read {
            cx.stats.note(Departure::UnexpectedPdu);
            return Ok(false);
        }
        let is_new = if !cx.params.retransmits() {
            self.count_number(cx, pdu.data_sn, Departure::DataSn);
            true
        } else if self.repair.is_resegmenting() {
            // Old and new numbering cannot be told apart, so only the offsets count.
            !self.bytes.covers(cx.pool, range.clone())
        } else {
            if pdu.data_sn >= self.next_number {
                self.repair.sequence.enter(cx.params, self.next_number, pdu);
            }
            let is_late = pdu.data_sn < self.next_number;
            let is_new = self.admit_number(cx, bhs, "DataSN", pdu.data_sn)?;
            // A retransmission must not undo what a later PDU has laid over its range. After a
            // move, what lies there can be the same PDU from the lost connection.
            let is_retransmission = is_new && is_late && !self.moves.has_moved();
            if is_retransmission && self.bytes.overlaps(cx.pool, range.clone()) {
                return Err(bhs.malformed("Buffer Offset", pdu.offset));
            }
            is_new
        };
        if is_new {
            // The data lands before its digest is known, so what it overwrites no longer counts.
            self.bytes.remove(cx.pool, range)?;
        }
        Ok(is_new)
    }

    /// Accounts for the data of a Data-In that [`Self::begin_data`] called new.
    pub(crate) fn end_data(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        pdu: &DataIn,
        is_intact: bool,
    ) -> Result<(), Failure> {
        if is_intact {
            self.bytes
                .insert(cx.pool, pdu.offset..pdu.offset.saturating_add(pdu.length))?;
        }
        if !cx.params.retransmits() || self.repair.is_resegmenting() {
            return Ok(());
        }
        self.repair.knows_last |= pdu.status.is_some();
        if !is_intact {
            let next = pdu.data_sn.saturating_add(1);
            self.repair.awaits_successor = next == self.next_number && !pdu.ends_sequence;
            self.repair.retries.suffer_setback()?;
            return self.repair.want(cx, pdu.data_sn..next);
        }
        self.repair.note_acknowledge_bit(pdu);
        self.accept_number(cx, pdu.data_sn)
    }

    /// Deals with a status that claims more bytes than have moved, and says whether the rest may
    /// still come.
    pub(super) fn ask_for_rest(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        status: TaskStatus,
        claimed: u32,
    ) -> Result<bool, Failure> {
        if self.is_write() || !cx.params.retransmits() {
            return Ok(false);
        }
        if self.repair.is_resegmenting() {
            // The response to the R-Data SNACK has come, and still data is missing.
            self.repair.retries.suffer_setback()?;
            return self.repair.want(cx, 0..u32::MAX).map(|()| true);
        }
        let has_gaps = self.numbers.prefix() < self.next_number;
        let is_counted = status.exp_data_sn > 0 && status.exp_data_sn == self.next_number;
        if !has_gaps && (self.repair.knows_last || is_counted) {
            return Ok(false);
        }
        if !has_gaps && !self.repair.asked_for_tail {
            self.repair.asked_for_tail = true;
            let sequence = &mut self.repair.sequence;
            sequence.skip_to(cx.params, self.next_number, u32::MAX, claimed);
            cx.record(Step::SequenceGap, self.next_number);
            self.repair.want(cx, self.next_number..u32::MAX)?;
        }
        Ok(true)
    }
}
