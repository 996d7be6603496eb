// SPDX-License-Identifier: GPL-2.0

//! Models a session's commands in the backend: when they get their turn, and what outlives their
//! tasks.

use super::{
    commands::{Stage, Task},
    Session,
};
use crate::target::{
    backend::{Fate, Straggler},
    Habit, Target,
};
use rand::Rng;

impl Task {
    pub(super) fn is_ordered(&self) -> bool {
        self.command.bhs[1] & 7 == 2
    }

    fn is_in_backend(&self) -> bool {
        matches!(self.stage, Stage::Ready | Stage::Held)
    }

    /// It has all of its data, and the backend decides how long it takes.
    pub(super) fn enter_backend(&mut self, target: &mut Target, now: u64) {
        target.serial += 1;
        (self.stage, self.serial) = (Stage::Ready, target.serial);
        self.due = now + target.rng.gen_range(0..=target.options.latency_ms);
        if target.options.holds > 0 && !self.write.data.is_empty() {
            target.options.holds -= 1;
            self.due += target.options.hold_ms;
        }
        if self.is_ordered() {
            target.report.ordered += 1;
            let is_behind = target.has_earlier(self.volume, self.serial);
            target.crash_if(Habit::CrashesOnOrdered, is_behind);
        }
    }
}

impl Session {
    pub fn has_earlier(&self, volume: Option<u16>, serial: u64) -> bool {
        let mut tasks = self.tasks.values();
        tasks.any(|task| task.is_in_backend() && task.volume == volume && task.serial < serial)
    }

    /// Whether the backend has a write that came on this connection.
    pub(super) fn has_writes_of(&self, id: usize) -> bool {
        let mut tasks = self.tasks.values();
        tasks.any(|task| {
            task.connection == id && task.is_in_backend() && !task.write.data.is_empty()
        })
    }

    /// Whether it is an ORDERED command that waits for an earlier one, of any session.
    pub(super) fn is_behind(&self, target: &Target, task: &Task) -> bool {
        task.is_ordered()
            && task.is_in_backend()
            && !(target.options.has(Habit::IgnoresOrdered)
                || target.options.has(Habit::RefusesOrdered))
            && (self.has_earlier(task.volume, task.serial)
                || target.has_earlier(task.volume, task.serial))
    }

    /// Another session's reset of one unit, or of all, has reached this one.
    pub fn cancel_tasks(&mut self, target: &mut Target, lun: Option<[u8; 8]>) {
        self.abort_where(target, |task| {
            lun.is_none_or(|lun| lun == task.command.lun())
        });
    }

    /// Leaves the backend with the writes among tasks that have been dropped.
    pub(super) fn leave_behind(&self, target: &mut Target, tasks: Vec<Task>, fate: Fate) {
        let goes_on = |task: &Task| {
            fate != Fate::Cancelled && task.is_in_backend() && !task.write.data.is_empty()
        };
        let writes = tasks.into_iter().filter(goes_on).map(|task| Straggler {
            lun: task.command.lun(),
            volume: task.volume,
            cdb: task.cdb(),
            data: task.write.data,
            due: task.due,
            awaited_by: (fate == Fate::Awaited).then_some(self.nexus),
        });
        target.stragglers.extend(writes);
    }
}
