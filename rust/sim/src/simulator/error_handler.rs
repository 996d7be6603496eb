// SPDX-License-Identifier: GPL-2.0

//! Plays the part of the SCSI error handler.

use super::{scenario::Weather, World};
use proto::{
    command::TaskId,
    connection::{Function, Managed},
    session::{Event, Refusal},
    time::Millis,
};
use rand::{seq::IteratorRandom, Rng};

const SCSI_TIMEOUT: u64 = 30_000;
const FUNCTION_TIMEOUT: Millis = Millis(15_000);

/// Without a limit, a slow command could be aborted each time before it ends.
const MOST_FUNCTIONS: u32 = 30;

impl World {
    /// Aborts what has timed out, and in some scenarios anything. A refusal leads to a new session.
    pub(super) fn run_error_handler(&mut self, has_unnoticed_cut: bool) {
        if let Some(function) = self.function {
            match self.initiator.poll_managed() {
                None => return,
                Some(Managed::Failed) => self.reset_session(),
                Some(Managed::Done) => self.end_function(function),
            }
            self.function = None;
        }
        // The gate may be resetting a LUN.
        if self.initiator.session.is_managing() {
            return;
        }
        let overdue = self.workload.poll_overdue(self.now, SCSI_TIMEOUT);
        self.function = match overdue {
            Some(id) => self.handle_timeout(id, has_unnoticed_cut),
            None => self.draw_function(),
        };
        if let Some(function) = self.function {
            self.log(|| format!("{function:?}"));
            self.functions += 1;
            if let Err(refusal) = self.initiator.manage(function, FUNCTION_TIMEOUT) {
                assert_eq!(refusal, Refusal::Dangerous);
                self.function = None;
                self.reach("a reset that is barred");
                self.reset_session();
            }
        }
    }

    fn reset_session(&mut self) {
        self.initiator.handle(Event::ResetSession).unwrap();
    }

    fn handle_timeout(&mut self, id: TaskId, has_unnoticed_cut: bool) -> Option<Function> {
        let scenario = &self.scenario;
        let is_slow = scenario.has_silent_cuts
            || scenario.has_stalls
            || scenario.target.latency_ms > 1000
            || self.initiator.is_recovering()
            || (scenario.target.window <= 2 && scenario.delay_ms > 5);
        let may_hang = scenario.weather >= Weather::Lossy || scenario.has_holds;
        assert!(
            may_hang || is_slow || scenario.obstacle.is_some(),
            "{id:?} waited for its SCSI timeout"
        );
        let is_extended = self.initiator.handle_overdue(id);
        // A command can be unlucky, but a hole in the sequence stops them all.
        let is_session_moving = self.now < self.answered_at + SCSI_TIMEOUT / 2;
        // The first answers after a recovery take a few round trips, and the target's own time.
        let has_just_recovered =
            self.now < self.faults.troubled_at + 1000 + self.scenario.target.latency_ms;
        assert!(
            is_extended || may_hang || has_unnoticed_cut || is_session_moving || has_just_recovered,
            "{id:?} timed out"
        );
        (!is_extended).then_some(Function::Abort(id))
    }

    fn draw_function(&mut self) -> Option<Function> {
        let is_due = self.scenario.has_management
            && self.functions < MOST_FUNCTIONS
            && self.rng.gen_ratio(1, 60);
        let commands = self.initiator.shared.commands();
        let victim = commands
            .outstanding()
            .filter(|_| is_due)
            .choose(&mut self.rng)?;
        Some(match self.rng.gen_range(0..5) {
            0 => Function::ResetUnit(victim.lun),
            1 => Function::ResetTarget,
            _ => Function::Abort(victim.id),
        })
    }

    fn end_function(&mut self, function: Function) {
        let has_survived = self
            .initiator
            .shared
            .commands()
            .outstanding()
            .any(|command| match function {
                Function::Abort(id) => command.id == id,
                Function::ResetUnit(lun) => command.lun == lun,
                Function::ResetTarget => true,
            });
        assert!(!has_survived, "a command has survived {function:?}");
        if self.logged_in.size() > 1 {
            self.reach(match function {
                Function::Abort(_) => "an abort among connections",
                _ if self.scenario.target.fast_abort => "a fast reset across connections",
                _ => "a standard reset across connections",
            });
        }
    }
}
