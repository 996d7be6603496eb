// SPDX-License-Identifier: GPL-2.0

//! This module runs one task management function across a session's connections (RFC 7143,
//! sections 4.2.3 and 11.5.1).
//!
//! An abort goes to the connection that its task is allegiant to. A reset goes to one connection,
//! while none starts a command, and its response ends the affected tasks on all of them.

use crate::{
    cid::{Cid, CidSet},
    connection::{Function, Managed},
    failure::Failure,
    host::Host,
    serial::CmdSn,
    time::{Instant, Millis},
};

/// A target must hold a reset back until the commands before it have arrived on the other
/// connections or as retries, but LIO does not. So we wait this long for them to be acknowledged.
const GATHER_LIMIT: Millis = Millis::from_secs(2);

/// Who has asked for a function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Requester {
    #[default]
    ErrorHandler,
    Gate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ManagementStep {
    #[default]
    Idle,
    /// It has not begun, because tasks without a connection cannot be managed.
    Waiting,
    /// No command starts. The function is sent on this connection when ExpCmdSN has reached this
    /// number, which shows that the target has every command, or at this time.
    Gathering(Cid, Option<CmdSn>, Instant),
    Issued(Cid),
    /// These other connections still have to let go of their tasks' pages.
    Draining(CidSet, Managed),
    Over(Managed),
}

/// What a function needs to know of its session.
pub(crate) struct Circumstances {
    /// The connection for a request that belongs to no task.
    pub(crate) carrier: Cid,
    pub(crate) is_recovering: bool,
    /// Whether a command can reach the target after a request that was sent later.
    pub(crate) can_reorder: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Management {
    function: Function,
    requester: Requester,
    timeout: Millis,
    began: Instant,
    step: ManagementStep,
}

impl Management {
    /// Starts a function, which must wait while [`Self::is_busy`].
    pub(crate) fn start(
        &mut self,
        now: Instant,
        function: Function,
        requester: Requester,
        timeout: Millis,
    ) {
        *self = Self {
            function,
            requester,
            timeout,
            began: now,
            step: ManagementStep::Waiting,
        };
    }

    /// Whether a function has been started whose result has not been collected.
    pub(crate) fn is_busy(&self) -> bool {
        self.step != ManagementStep::Idle
    }

    /// Whether the connections know of a function, so that no task may move between them.
    pub(crate) fn is_under_way(&self) -> bool {
        self.is_waiting_unheard() || matches!(self.step, ManagementStep::Issued(_))
    }

    /// Whether it waits for something that raises no event, so that the session has to poll.
    pub(crate) fn is_waiting_unheard(&self) -> bool {
        matches!(
            self.step,
            ManagementStep::Gathering(..) | ManagementStep::Draining(..)
        )
    }

    /// The reset that a connection which joins now has to wait for.
    pub(crate) fn unanswered_reset(&self) -> Option<Function> {
        let is_unanswered = matches!(
            self.step,
            ManagementStep::Gathering(..) | ManagementStep::Issued(_)
        );
        (is_unanswered && self.function.is_reset()).then_some(self.function)
    }

    /// The function that has ended and its result, once.
    pub(crate) fn poll_result(&mut self, requester: Requester) -> Option<(Function, Managed)> {
        match self.step {
            ManagementStep::Over(result) if self.requester == requester => {
                self.step = ManagementStep::Idle;
                Some((self.function, result))
            }
            _ => None,
        }
    }

    /// The session is down and every task has ended, which is as good as an abort.
    pub(crate) fn handle_loss(&mut self) {
        self.step = match self.step {
            ManagementStep::Idle | ManagementStep::Over(_) => self.step,
            ManagementStep::Draining(_, result) => ManagementStep::Over(result),
            _ => ManagementStep::Over(self.function.result_after_loss()),
        };
    }

    /// Takes every step that is possible now. An error ends the session.
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        host: &dyn Host,
        session: &Circumstances,
    ) -> Result<(), Failure> {
        use ManagementStep::*;
        loop {
            self.step = match self.step {
                Waiting if !session.is_recovering => self.begin(now, host, session),
                Waiting if now.since(self.began) >= self.timeout => {
                    return Err(Failure::ManagementTimeout)
                }
                Idle | Waiting | Over(_) => return Ok(()),
                Gathering(cid, mark, until) => {
                    let is_behind =
                        |mark| host.check(cid, |one| one.window().expected().precedes(mark));
                    if now < until && mark.is_some_and(is_behind) {
                        host.with(cid, |issuer| issuer.probe_once());
                        return Ok(());
                    }
                    host.with(cid, |issuer| {
                        issuer.handle_management(now, self.function, self.timeout)
                    });
                    Issued(cid)
                }
                Issued(issuer) => {
                    let Some(result) = host.with(issuer, |one| one.poll_managed()).flatten() else {
                        return Ok(());
                    };
                    let others =
                        Cid::all().filter(|&cid| cid != issuer && self.function.is_reset());
                    let ends_here =
                        |&cid: &Cid| host.check(cid, |other| other.end_expected_reset(result));
                    Draining(others.filter(ends_here).collect(), result)
                }
                Draining(others, result) => {
                    let is_busy =
                        |&cid: &Cid| host.check(cid, |other| other.poll_managed().is_none());
                    let busy: CidSet = others.filter(is_busy).collect();
                    if !busy.is_empty() {
                        self.step = Draining(busy, result);
                        return Ok(());
                    }
                    Over(result)
                }
            };
        }
    }

    fn begin(&self, now: Instant, host: &dyn Host, session: &Circumstances) -> ManagementStep {
        if let Function::Abort(id) = self.function {
            let holder = host.those(|one| one.has_task(id)).first();
            return ManagementStep::Gathering(holder.unwrap_or(session.carrier), None, now);
        }
        host.each(|connection| connection.expect_reset(self.function));
        let next = host.with(session.carrier, |issuer| issuer.window().current());
        let mark = next.filter(|_| session.can_reorder);
        ManagementStep::Gathering(session.carrier, mark, now.after(GATHER_LIMIT))
    }
}
