// SPDX-License-Identifier: GPL-2.0

//! Task management across connections (RFC 7143, sections 4.2.3 and 11.5.1).
//!
//! An abort goes to the connection that its task is allegiant to. A reset goes to one, while none
//! starts a command, and its response ends the affected tasks of all.

use super::{Bundle, Connections};
use crate::{
    cid::{Cid, CidSet},
    command::Lun,
    connection::{Function, Managed},
    failure::Failure,
    serial::CmdSn,
    time::{Instant, Millis},
};

/// A target must hold a reset back until the commands before it have arrived on the other
/// connections or as retries, but LIO does not. So we wait this long for them to be acknowledged.
const GATHER_LIMIT: Millis = Millis::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Step {
    #[default]
    Idle,
    /// Tasks without a connection cannot be managed.
    AwaitingRecovery,
    /// No command starts, and those that have started are on their way until then.
    Gathering(Cid, Instant),
    Issued(Cid),
    /// These other connections still have to let go of their tasks' pages.
    Draining(CidSet, Managed),
    Over(Managed),
}

#[derive(Debug, Default)]
pub(super) struct Management {
    function: Function,
    timeout: Millis,
    began: Instant,
    step: Step,
    /// What ExpCmdSN must reach for a reset to have met every command.
    mark: Option<CmdSn>,
    /// Whether the gate has asked for it, and not the SCSI error handler.
    is_gates: bool,
}

impl Management {
    fn is_reset(&self) -> bool {
        !matches!(self.function, Function::Abort(_))
    }

    pub(super) fn is_under_way(&self) -> bool {
        matches!(
            self.step,
            Step::Gathering(..) | Step::Issued(_) | Step::Draining(..)
        )
    }

    pub(super) fn is_hurried(&self) -> bool {
        matches!(self.step, Step::Gathering(..) | Step::Draining(..))
    }

    pub(super) fn reset_in_force(&self) -> Option<Function> {
        let is_unanswered = matches!(self.step, Step::Gathering(..) | Step::Issued(_));
        (is_unanswered && self.is_reset()).then_some(self.function)
    }

    fn take_result(&mut self, is_gates: bool) -> Option<Managed> {
        match self.step {
            Step::Over(result) if self.is_gates == is_gates => {
                self.step = Step::Idle;
                Some(result)
            }
            _ => None,
        }
    }

    /// Every task has ended, which is as good as an abort.
    pub(super) fn handle_loss(&mut self) {
        self.step = match self.step {
            Step::Idle | Step::Over(_) => self.step,
            Step::Draining(_, result) => Step::Over(result),
            _ if self.is_reset() => Step::Over(Managed::Failed),
            _ => Step::Over(Managed::Done),
        };
    }
}

impl Bundle {
    /// Whether a function has begun whose result has not been collected.
    pub fn is_managing(&self) -> bool {
        self.management.step != Step::Idle
    }

    /// Starts a function, which must wait while [`Self::is_managing`].
    pub fn handle_management(&mut self, now: Instant, function: Function, timeout: Millis) {
        self.management = Management {
            function,
            timeout,
            began: now,
            step: Step::AwaitingRecovery,
            mark: None,
            is_gates: false,
        };
        if !self.is_online() {
            self.management.handle_loss();
        }
    }

    /// The result of the function, once.
    pub fn poll_managed(&mut self) -> Option<Managed> {
        self.management.take_result(false)
    }

    /// Starts a LOGICAL UNIT RESET, unless another function is in the way.
    pub(crate) fn begin_reset_for_gate(&mut self, now: Instant, lun: Lun, timeout: Millis) -> bool {
        if self.is_managing() {
            return false;
        }
        self.handle_management(now, Function::ResetUnit(lun), timeout);
        self.management.is_gates = true;
        true
    }

    /// Its result, once.
    pub(crate) fn poll_reset_for_gate(&mut self) -> Option<(Lun, Managed)> {
        let Function::ResetUnit(lun) = self.management.function else {
            return None;
        };
        Some((lun, self.management.take_result(true)?))
    }

    pub(super) fn advance_management(
        &mut self,
        now: Instant,
        connections: &mut impl Connections,
    ) -> Result<(), Failure> {
        while let Some(step) = self.next_step(now, connections)? {
            self.management.step = step;
        }
        Ok(())
    }

    fn next_step(
        &mut self,
        now: Instant,
        connections: &mut impl Connections,
    ) -> Result<Option<Step>, Failure> {
        let Management {
            function,
            timeout,
            began,
            step,
            mark,
            ..
        } = self.management;
        let has_arrived = |connections: &mut _, cid| {
            let expected = Connections::with(connections, cid, |connection| {
                connection.window().expected()
            });
            expected
                .zip(mark)
                .is_none_or(|(expected, mark)| !expected.precedes(mark))
        };
        Ok(match step {
            Step::Idle | Step::Over(_) => None,
            Step::AwaitingRecovery if self.is_recovering(connections) => {
                if now.since(began) >= timeout {
                    return Err(Failure::ManagementTimeout);
                }
                None
            }
            Step::AwaitingRecovery => Some(self.begin_function(now, connections)),
            Step::Gathering(cid, until) if now >= until || has_arrived(connections, cid) => {
                connections.with(cid, |issuer| {
                    issuer.handle_management(now, function, timeout)
                });
                Some(Step::Issued(cid))
            }
            Step::Gathering(cid, _) => {
                connections.with(cid, |issuer| issuer.probe_once());
                None
            }
            Step::Issued(cid) => {
                let result = connections
                    .with(cid, |issuer| issuer.poll_managed())
                    .flatten();
                result.map(|result| self.end_function(cid, result, connections))
            }
            Step::Draining(others, result) => {
                let is_busy =
                    |&cid: &Cid| connections.with(cid, |other| other.poll_managed()) == Some(None);
                let busy: CidSet = others.filter(is_busy).collect();
                match busy.is_empty() {
                    true => Some(Step::Over(result)),
                    false => (busy != others).then_some(Step::Draining(busy, result)),
                }
            }
        })
    }

    fn begin_function(&mut self, now: Instant, connections: &mut impl Connections) -> Step {
        let (function, issuer) = (self.management.function, self.carrier());
        if let Function::Abort(id) = function {
            let has_task =
                |&cid: &Cid| connections.with(cid, |holder| holder.has_task(id)) == Some(true);
            return Step::Gathering(Cid::all().find(has_task).unwrap_or(issuer), now);
        }
        connections.each(|_, connection| connection.expect_reset(function));
        let next = connections.with(issuer, |issuer| issuer.window().current());
        let retransmits = self.agreement().is_some_and(|one| one.params.retransmits());
        self.management.mark = next.filter(|_| retransmits || self.online().size() > 1);
        Step::Gathering(issuer, now.after(GATHER_LIMIT))
    }

    fn end_function(
        &self,
        issuer: Cid,
        result: Managed,
        connections: &mut impl Connections,
    ) -> Step {
        let ends_here = |&cid: &Cid| {
            cid != issuer
                && self.management.is_reset()
                && connections.with(cid, |other| other.end_expected_reset(result)) == Some(true)
        };
        Step::Draining(Cid::all().filter(ends_here).collect(), result)
    }
}
