// SPDX-License-Identifier: GPL-2.0

//! Data-In: which bytes of a read have arrived and been verified (RFC 7143, section 11.7).

use super::{Context, Task};
use crate::{
    command::{Direction, Outcome},
    failure::Failure,
    pdu::{inbound::DataIn, Bhs},
    stats::Step,
};

impl Task {
    /// Checks a Data-In header, and says whether its data is to go into the buffer.
    pub(crate) fn begin_data(
        &mut self,
        cx: &mut Context<'_, '_>,
        bhs: &Bhs,
        pdu: &DataIn,
    ) -> Result<bool, Failure> {
        if self.command.direction != Direction::Read {
            return Err(bhs.malformed("Initiator Task Tag", cx.itt.0));
        }
        let Some(room) = self.command.length.checked_sub(pdu.offset) else {
            return Err(bhs.malformed("Buffer Offset", pdu.offset));
        };
        if pdu.length > room {
            return Err(bhs.malformed("DataSegmentLength", pdu.length));
        }
        let range = pdu.offset..pdu.offset.saturating_add(pdu.length);
        let is_new = if self.repair.is_resegmenting() {
            // Old and new numbering cannot be told apart, so only the offsets count.
            !self.bytes.covers(cx.pool, range.clone())
        } else {
            if cx.params.retransmits() && pdu.data_sn >= self.next_number {
                self.repair.sequence.enter(cx.params, self.next_number, pdu);
            }
            let is_late = pdu.data_sn < self.next_number;
            let is_new = self.admit_number(cx, bhs, "DataSN", pdu.data_sn)?;
            // A retransmission must not undo what a later PDU has laid over its range. After a
            // move, what lies there can be the same PDU from the lost connection.
            if is_new
                && is_late
                && !self.moves.has_moved()
                && self.bytes.overlaps(cx.pool, range.clone())
            {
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
        cx: &mut Context<'_, '_>,
        pdu: &DataIn,
        is_intact: bool,
    ) -> Result<(), Failure> {
        if is_intact {
            self.bytes
                .insert(cx.pool, pdu.offset..pdu.offset.saturating_add(pdu.length))?;
        }
        if self.repair.is_resegmenting() {
            return Ok(());
        }
        if pdu.status.is_some() {
            self.repair.knows_last = true;
        }
        if !is_intact {
            let next = pdu.data_sn.saturating_add(1);
            self.repair.awaits_successor = next == self.next_number && !pdu.ends_sequence;
            self.repair.retries.suffer_setback()?;
            return self.repair.want(cx, pdu.data_sn..next);
        }
        if cx.params.retransmits() {
            self.repair.note_acknowledge_bit(pdu);
        }
        self.accept_number(cx, pdu.data_sn)
    }

    /// Deals with a status that claims more bytes than have moved.
    pub(super) fn handle_shortfall(
        &mut self,
        cx: &mut Context<'_, '_>,
        bhs: &Bhs,
        claimed: u32,
    ) -> Result<Option<Outcome>, Failure> {
        if self.repair.is_abandoned {
            return Ok(Some(Outcome::DataLost));
        }
        let has_gaps = self.numbers.prefix() < self.next_number;
        if self.is_write()
            || !cx.params.retransmits()
            || (self.repair.knows_last && !has_gaps && !self.repair.is_resegmenting())
        {
            return Err(bhs.malformed(
                "Residual Count",
                self.command.length.saturating_sub(claimed),
            ));
        }
        if self.repair.is_resegmenting() {
            // The response to the R-Data SNACK has come, and still data is missing.
            self.repair.retries.suffer_setback()?;
            return self.repair.want(cx, 0..u32::MAX).map(|()| None);
        }
        if !has_gaps && !self.repair.asked_for_tail {
            self.repair.asked_for_tail = true;
            self.repair
                .sequence
                .skip_to(cx.params, self.next_number, u32::MAX, claimed);
            cx.record(Step::SequenceGap, self.next_number);
            self.repair.want(cx, self.next_number..u32::MAX)?;
        }
        Ok(None)
    }
}
