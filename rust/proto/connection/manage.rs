// SPDX-License-Identifier: GPL-2.0

//! This module sends a connection's task management functions, one at a time, and takes their
//! responses (RFC 7143, sections 4.2.3, 11.5 and 11.6).
//!
//! A request is immediate, so it passes a closed window. Each command in its scope has one fate:
//! its own response if that comes first; otherwise, once the target confirms, `Aborted` or `Reset`
//! if it was sent and `Unsent` if it was not. Without an answer the connection ends, because the
//! target could still act on the request at any later time.

use super::{table::Queue, Connection, Phase};
use crate::{
    command::{Lun, Outcome, TaskId},
    failure::Failure,
    itt::{Control, Itt},
    params::Reporting,
    pdu::{inbound::Echo, Outbound, NO_TTT},
    retry::ensure,
    serial::CmdSn,
    task::{Stage, Task},
    time::{Instant, Millis},
};

const ABORT_TASK: u8 = 1;
const LOGICAL_UNIT_RESET: u8 = 5;
const TARGET_WARM_RESET: u8 = 6;

const FUNCTION_COMPLETE: u8 = 0;

/// A task management function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Function {
    /// ABORT TASK.
    Abort(TaskId),
    /// LOGICAL UNIT RESET.
    ResetUnit(Lun),
    /// TARGET WARM RESET.
    #[default]
    ResetTarget,
}

impl Function {
    #[inline]
    pub(crate) fn is_reset(self) -> bool {
        !matches!(self, Self::Abort(_))
    }

    /// How it ends if its connection is lost first. That ends every task, which is as good as an
    /// abort but is no reset.
    pub(crate) fn result_after_loss(self) -> Managed {
        match self.is_reset() {
            true => Managed::Failed,
            false => Managed::Done,
        }
    }

    fn affects(self, task: &Task) -> bool {
        match self {
            Self::Abort(id) => task.command.id == id,
            Self::ResetUnit(lun) => task.command.lun == lun,
            Self::ResetTarget => true,
        }
    }
}

/// How a function ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Managed {
    /// Every command in its scope has ended, at the target too.
    Done,
    /// The next coarser step is needed.
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum TmfStage {
    #[default]
    Idle,
    /// A reset is about to be sent, or has been sent on another connection.
    Expected,
    Queued,
    Sent,
    /// The commands have ended, but TCP may still need their pages.
    Draining,
    Over(Managed),
}

#[derive(Debug, Default)]
pub(super) struct Tmf {
    function: Function,
    progress: TmfStage,
    generation: u16,
    deadline: Instant,
    /// The CmdSN that the request carried.
    cmd_sn: CmdSn,
}

impl Tmf {
    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.progress == TmfStage::Queued
    }

    #[inline]
    fn is_unanswered(&self) -> bool {
        matches!(self.progress, TmfStage::Queued | TmfStage::Sent)
    }

    /// No command starts during a reset, which might or might not catch it (section 11.5.1).
    #[inline]
    pub(super) fn is_resetting(&self) -> bool {
        (self.is_unanswered() || self.progress == TmfStage::Expected) && self.function.is_reset()
    }

    /// Brings the deadline forward, if it is later.
    pub(super) fn hurry(&mut self, deadline: Instant) {
        self.deadline = self.deadline.min(deadline);
    }

    pub(super) fn check_deadline(&self, now: Instant) -> Result<(), Failure> {
        let is_overdue = self.is_unanswered() && now >= self.deadline;
        ensure(!is_overdue, Failure::ManagementTimeout)
    }
}

impl Connection<'_> {
    /// Starts a function. The last one must have been collected with [`Self::poll_managed`].
    pub fn handle_management(&mut self, now: Instant, function: Function, timeout: Millis) {
        let progress = match function {
            Function::Abort(id) => {
                self.lasting.stats.aborts.bump();
                match self.table.find(id).map(|task| task.stage) {
                    Some(Stage::Sent(_)) => TmfStage::Queued,
                    Some(_) => {
                        self.conclude(id.slot, Outcome::Aborted);
                        TmfStage::Draining
                    }
                    None => TmfStage::Over(Managed::Done),
                }
            }
            _ if self.wire.phase == Phase::FullFeature => TmfStage::Queued,
            _ => TmfStage::Over(Managed::Failed),
        };
        let generation = self.lasting.management.generation.wrapping_add(1);
        self.lasting.management = Tmf {
            function,
            progress,
            generation,
            deadline: now.after(timeout),
            cmd_sn: CmdSn::default(),
        };
        // A closing session has no time for the error handler to try one function after another.
        if progress == TmfStage::Queued && self.lasting.closing_since.is_some() {
            self.handle_failure(Failure::Withheld);
        }
    }

    /// Whether the command is this connection's, in any state.
    pub(crate) fn has_task(&self, id: TaskId) -> bool {
        self.table.find(id).is_some()
    }

    /// A reset of the session's is coming, on this connection or another.
    pub(crate) fn expect_reset(&mut self, function: Function) {
        self.lasting.management.function = function;
        self.lasting.management.progress = TmfStage::Expected;
        if self.lasting.orders.is_shared {
            self.release_rejects(function);
            self.acknowledge_soon();
        }
    }

    /// Whether a reset that waits for this connection's acknowledgements is about to end a task.
    pub(super) fn is_fenced_in(&self, slot: u16) -> bool {
        let function = self.lasting.management.function;
        self.lasting.orders.is_shared
            && self.lasting.management.is_resetting()
            && self.table.has(slot, |task| function.affects(task))
    }

    /// A write holds back the StatSN of a Reject until it ends, and the response that ends it here
    /// waits for that StatSN to be acknowledged (section 4.2.2.3.3).
    fn release_rejects(&mut self, function: Function) {
        self.for_each(Queue::Repairing, |this, slot| {
            let is_affected = |task: &&mut Task| task.is_write() && function.affects(task);
            if let Some(task) = this.table.get_mut(slot).filter(is_affected) {
                task.held = None;
                this.requeue(slot);
            }
        });
        self.recount_holds();
    }

    /// The reset on another connection has ended. [`Self::poll_managed`] then reports it here,
    /// unless this says that it was not expected.
    pub(crate) fn end_expected_reset(&mut self, result: Managed) -> bool {
        if self.lasting.management.progress != TmfStage::Expected {
            return false;
        }
        if result == Managed::Done {
            self.conclude_affected();
        }
        self.advance_management(TmfStage::Draining);
        true
    }

    fn conclude_affected(&mut self) {
        let function = self.lasting.management.function;
        for slot in 0..self.table.capacity() {
            if self.table.has(slot, |task| function.affects(task)) {
                self.conclude(slot, Outcome::Reset);
            }
        }
    }

    /// Section 4.2.3.4: with FastAbort, no Data-Out follows a reset on its connection.
    pub(super) fn silence_if_reset(&mut self, slot: u16) {
        let management = &self.lasting.management;
        let is_fast_reset = management.progress == TmfStage::Sent
            && management.is_resetting()
            && self.wire.params.reporting == Reporting::FastAbort;
        let is_affected = |task: &&mut Task| is_fast_reset && management.function.affects(task);
        if let Some(task) = self.table.get_mut(slot).filter(is_affected) {
            task.stop_data_out(&mut self.pool, true);
            self.table.remove(Queue::Data, slot);
        }
    }

    /// Section 11.9.1: a reset from elsewhere ends this unit's tasks.
    pub(super) fn handle_task_termination(&mut self, lun: Lun) {
        self.for_each(Queue::Data, |this, slot| {
            let is_affected = |task: &&mut Task| task.command.lun == lun;
            if let Some(task) = this.table.get_mut(slot).filter(is_affected) {
                task.stop_data_out(&mut this.pool, false);
                this.requeue(slot);
            }
        });
        self.release_rejects(Function::ResetUnit(lun));
        // Section 4.2.3.4: unlike a ping, it cannot go unanswered.
        if !self.wire.outbox.owe_reply(Echo { lun, ttt: NO_TTT }) {
            self.handle_failure(Failure::TooFragmented);
        }
    }

    /// The result of the function, once.
    pub fn poll_managed(&mut self) -> Option<Managed> {
        let result = match self.lasting.management.progress {
            TmfStage::Draining if self.table.first(Queue::Draining).is_none() => Managed::Done,
            TmfStage::Over(result) => result,
            _ => return None,
        };
        self.lasting.management.progress = TmfStage::Idle;
        Some(result)
    }

    fn management_itt(&self) -> Itt {
        self.control_itt(Control::Management, self.lasting.management.generation)
    }

    /// Whether the target still has the task that an abort names.
    fn is_at_target(&self, id: TaskId) -> bool {
        self.table.find(id).is_some_and(Task::is_sent)
    }

    pub(super) fn poll_management(&mut self) -> Option<Outbound> {
        if !self.lasting.management.is_queued() || !self.may_start() {
            return None;
        }
        let (code, lun, referenced) = match self.lasting.management.function {
            Function::Abort(id) => {
                let task = self.table.find(id);
                let Some((lun, Stage::Sent(cmd_sn))) =
                    task.map(|task| (task.command.lun, task.stage))
                else {
                    self.advance_management(TmfStage::Draining);
                    return None;
                };
                (ABORT_TASK, lun, Some((Itt::of_task(id), cmd_sn)))
            }
            Function::ResetUnit(lun) => (LOGICAL_UNIT_RESET, lun, None),
            Function::ResetTarget => (TARGET_WARM_RESET, Lun::default(), None),
        };
        self.lasting.management.progress = TmfStage::Sent;
        self.lasting.management.cmd_sn = self.window.current();
        self.for_each(Queue::Data, Self::silence_if_reset);
        let (itt, cmd_sn) = (self.management_itt(), self.window.current());
        Some(Outbound::management(code, lun, itt, referenced, cmd_sn))
    }

    pub(super) fn awaits_management(&self, itt: Itt) -> bool {
        self.lasting.management.progress == TmfStage::Sent && itt == self.management_itt()
    }

    /// Whether a command that was sent before the reset can still arrive, as a retry or on another
    /// connection. It would run after the reset, and so would those that wait behind it.
    fn has_reset_missed_commands(&self) -> bool {
        let cmd_sn = self.lasting.management.cmd_sn;
        (self.wire.params.retransmits() || self.lasting.orders.is_shared)
            && self.window.expected().precedes(cmd_sn)
    }

    /// Takes a response, and says whether it was awaited.
    pub(super) fn handle_management_response(&mut self, itt: Itt, response: u8) -> bool {
        if !self.awaits_management(itt) {
            return false;
        }
        let function = self.lasting.management.function;
        let progress = match function {
            Function::Abort(id) if response == FUNCTION_COMPLETE => {
                if self.is_at_target(id) {
                    self.conclude(id.slot, Outcome::Aborted);
                }
                TmfStage::Draining
            }
            // "Task does not exist" is believed only of a task that has been answered. tgt says
            // it of a write that still waits for data, and would execute that later.
            Function::Abort(id) if !self.is_at_target(id) => TmfStage::Draining,
            _ if response == FUNCTION_COMPLETE && !self.has_reset_missed_commands() => {
                self.conclude_affected();
                TmfStage::Draining
            }
            _ => TmfStage::Over(Managed::Failed),
        };
        self.advance_management(progress);
        true
    }

    /// The connection has ended, and with it every task. That is as good as an abort.
    pub(super) fn end_management(&mut self) {
        let management = &self.lasting.management;
        if management.is_resetting() || management.is_unanswered() {
            self.advance_management(TmfStage::Over(management.function.result_after_loss()));
        }
    }

    fn advance_management(&mut self, progress: TmfStage) {
        self.lasting.management.progress = progress;
        self.lasting.needs_attention = true;
    }
}
