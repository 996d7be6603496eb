// SPDX-License-Identifier: GPL-2.0

//! This module predicts from its header the one PDU that ends nearly every command, and gives it a
//! short cut.
//!
//! That is GOOD with no residual and the next StatSN, in a SCSI Response after all of the data, or in
//! a Data-In that has all of it. Its header changes nothing. So if its data turns out to be damaged,
//! or its task is given up meanwhile, it can still go the long way as if it had just arrived.

use super::{Connection, Phase};
use crate::{
    command::{Outcome, TaskId},
    pdu::{inbound::plain_success, Bhs},
    task::Task,
};

impl Connection<'_> {
    #[inline(always)]
    fn ended_by(&self, bhs: &Bhs) -> Option<&Task> {
        let (length, itt) = (plain_success(bhs)?, bhs.itt());
        let task = self.table.get(itt.slot())?;
        let is_expected = matches!(self.wire.phase, Phase::FullFeature)
            && bhs.stat_sn() == self.wire.statuses.next()
            && task.answers_to(itt)
            && task.lacks_only(length);
        is_expected.then_some(task)
    }

    /// The command that this PDU will end, if it is as predicted.
    #[inline(always)]
    pub(super) fn predict(&mut self, bhs: &Bhs) -> Option<TaskId> {
        let id = self.ended_by(bhs).map(|task| task.command.id);
        self.wire.predicted = id.map(|id| id.slot);
        id
    }

    /// Ends the command of a PDU that has arrived intact, if the prediction still holds.
    #[inline(always)]
    pub(super) fn fulfil(&mut self, bhs: &Bhs) -> bool {
        let ended = self.ended_by(bhs);
        let Some((slot, order)) = ended.map(|task| (task.command.id.slot, task.order)) else {
            return false;
        };
        let (expected, max) = bhs.window();
        self.update_window(expected, max);
        self.count_received(bhs);
        self.wire.statuses.receive_next();
        self.wire.liveness.note_progress(order);
        self.wire.timers.note_completion();
        let outcome = Outcome::Status {
            status: 0,
            residual: 0,
        };
        self.conclude_in_line(slot, outcome);
        true
    }
}
