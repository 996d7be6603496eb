// SPDX-License-Identifier: GPL-2.0

//! This module holds the commands that wait for the [gate](crate::gate), and tells the gate which
//! writes are still unanswered.

use super::{table::Queue, Busy, Connection, Phase};
use crate::{
    command::{Command, Lun, Outcome},
    task::{Stage, Task},
    time::Instant,
};

/// What is to become of a command that is held.
pub(crate) enum Verdict {
    Release,
    Keep,
    /// It stays, and this command of the gate's is sent.
    Probe(Command),
    End(Outcome),
}

impl Connection<'_> {
    /// Takes a command in place of [`Self::handle_command`], and has `judge` decide on it.
    pub(crate) fn handle_guarded_command(
        &mut self,
        now: Instant,
        command: &Command,
        judge: impl FnOnce() -> Verdict,
    ) -> Result<(), Busy> {
        self.handle_command(now, command)?;
        self.carry_out(command.id.slot, judge());
        Ok(())
    }

    /// A LUN may have changed, so the guarded commands that are not sent yet go back to the gate.
    #[cold]
    pub(crate) fn hold_parked(&mut self) {
        self.for_each(Queue::Parked, |this, slot| {
            if this.table.has(slot, |task| task.command.is_guarded()) {
                this.carry_out(slot, Verdict::Keep);
            }
        });
    }

    /// Has `judge` decide on each command that is held, oldest first.
    pub(crate) fn review_held(&mut self, mut judge: impl FnMut(&Command) -> Verdict) {
        self.for_each(Queue::Held, |this, slot| {
            if let Some(verdict) = this.table.get(slot).map(|task| judge(&task.command)) {
                this.carry_out(slot, verdict);
            }
        });
    }

    fn carry_out(&mut self, slot: u16, verdict: Verdict) {
        let is_released = matches!(verdict, Verdict::Release);
        self.table.set_queued(Queue::Parked, slot, is_released);
        self.table.set_queued(Queue::Held, slot, !is_released);
        match verdict {
            Verdict::Release | Verdict::Keep => {}
            // This cannot fail: the probe has a slot of its own, and the connection takes
            // commands, or it would not have the held one.
            Verdict::Probe(probe) => drop(self.handle_command(self.lasting.now, &probe)),
            Verdict::End(outcome) => self.conclude(slot, outcome),
        }
    }

    /// When a LUN last served a command, if no other has since.
    pub(crate) fn last_success(&self, lun: Lun) -> Option<Instant> {
        let (served, time) = self.lasting.last_success;
        (served == lun).then_some(time)
    }

    /// Whether it has reached the target, and its login has not ended.
    pub fn is_logging_in(&self) -> bool {
        matches!(self.wire.phase, Phase::Login)
    }

    /// Whether any command is held, or waits for a number.
    pub(crate) fn has_unsent(&self) -> bool {
        self.has_parked() || self.table.first(Queue::Held).is_some()
    }

    /// The commands that are at the target, and would do harm if it carried them out late.
    pub(crate) fn unanswered_writes(&self) -> impl Iterator<Item = &Command> {
        let is_at_target = |task: &&Task| matches!(task.stage, Stage::Sent(_) | Stage::Stranded(_));
        let sent = self.table.tasks().filter(is_at_target);
        let commands = sent.map(|task| &task.command);
        commands.filter(|command| command.may_change_medium())
    }
}
