// SPDX-License-Identifier: GPL-2.0

//! Serves the commands that leave the fast path: those that wait at the gate, fail, time out, or are
//! the subject of task management.

use super::{
    event::{Action, Context, Notice, Observed, Refusal},
    state::Session,
    timers::Timer,
};
use crate::{
    cid::Cid,
    command::{Command, Completion, TaskId},
    connection::{Busy, Function, Managed},
    failure::Failure,
    gate::{Gate, GateContext, Pass},
    management::Requester,
    time::Millis,
};

/// With no recovery timeout, a command that has seen this many connections end is taken for the
/// cause.
const MAX_DISRUPTIONS: u32 = 500;

/// How long stray packets can hold up a logout or a shutdown, which must end in bounded time.
const STRAY_LIMIT: Millis = Millis::from_secs(15);

impl Session {
    pub(super) fn with_gate<R>(
        &mut self,
        cx: &mut Context<'_>,
        action: impl FnOnce(&mut Gate, &mut GateContext<'_>) -> R,
    ) -> R {
        let (is_online, carrier) = (self.is_logged_in(), self.carrier());
        let mut context = GateContext {
            now: cx.now,
            host: cx.host,
            units: cx.disks,
            features: &mut self.features,
            management: &mut self.management,
            is_online,
            loss: self.loss,
            carrier,
        };
        let result = action(&mut self.gate, &mut context);
        // A page that the gate has read may have shown which target this is.
        self.take_precautions();
        self.needs_attention |= self.gate.poll_attention();
        result
    }

    pub(super) fn advance_gate(&mut self, cx: &mut Context<'_>) {
        let is_recovering = self.is_recovering(cx);
        if let Err(failure) = self.with_gate(cx, |gate, cx| gate.handle_timeout(cx, is_recovering))
        {
            self.end_session(failure);
        }
        if self.gate.needs_pings(cx.now) {
            cx.host.with(self.carrier(), |one| one.probe_once());
            self.timers.look_soon(cx.now);
        }
        if self.gate.has_unread_probe() {
            self.timers.advance(Timer::Look, cx.now.after(Millis(1)));
        }
    }

    pub(super) fn handle_scsi_event(&mut self, cx: &mut Context<'_>) {
        self.with_gate(cx, |gate, cx| {
            gate.handle_scsi_event(cx);
            gate.poll(cx);
        });
    }

    /// Gives connection `cid` a command whose disk's `pass` is not valid, and returns the disk's new
    /// pass. Any context.
    pub fn handle_command(
        &mut self,
        cx: &mut Context<'_>,
        cid: Cid,
        command: &Command,
        pass: Pass,
    ) -> Result<Pass, Busy> {
        if self.choice().forbids(cid, || command.may_change_medium()) {
            return Err(Busy);
        }
        let host = cx.host;
        let taken = self.with_gate(cx, |gate, cx| {
            host.with(cid, |connection| {
                gate.handle_command(cx, connection, command, pass)
            })
        });
        taken.unwrap_or(Err(Busy))
    }

    /// Takes a completion that has details, before the SCSI layer gets it and retries the command. Says
    /// whether to report [`Event::Completed`](super::Event::Completed) afterwards. Any context.
    pub fn handle_completion(&mut self, cx: &mut Context<'_>, completion: &Completion) -> bool {
        if let Some(details) = completion.details {
            self.follow_sense(cx, details.lun, details.sense);
        }
        self.with_gate(cx, |gate, cx| gate.handle_completion(cx, completion))
    }

    /// Whether a command of this `age`, which a lost connection gives back, is to keep its `retries`. A
    /// link can fail any number of times within the recovery timeout, and a disk's command has only a few.
    pub fn spares_retry(&self, age: Millis, retries: u32) -> bool {
        let is_young = self.recovery_timeout.map(|limit| age < limit);
        self.loss.is_none_or(Failure::may_be_links_fault)
            && is_young.unwrap_or(retries < MAX_DISRUPTIONS)
    }

    /// A command's SCSI timeout has expired. Says whether it gets another period.
    pub fn handle_overdue(&self, cx: &Context<'_>, id: TaskId) -> bool {
        let (now, is_recovering) = (cx.now, self.is_recovering(cx));
        let is_extended = |cid| {
            cx.host.with_parts(cid, |mut parts| {
                let clock = parts.clock(now);
                parts.connection.handle_overdue(clock, id, is_recovering)
            })
        };
        Cid::all().any(|cid| is_extended(cid) == Some(true))
    }

    pub(super) fn handle_manage(
        &mut self,
        cx: &mut Context<'_>,
        function: Function,
        timeout: Millis,
    ) -> Result<(), Refusal> {
        // The gate may be resetting a LUN. A session that is down is through with that at once.
        if self.is_logged_in() && self.management.is_busy() {
            return Err(Refusal::Busy);
        }
        if self.with_gate(cx, |_, cx| Gate::bars(cx, function)) {
            return Err(Refusal::Dangerous);
        }
        self.management
            .start(cx.now, function, Requester::ErrorHandler, timeout);
        if !self.is_logged_in() {
            self.management.handle_loss();
        }
        Ok(())
    }

    /// The result of [`Event::Manage`](super::Event::Manage), once. The caller then reports
    /// [`Event::Completed`](super::Event::Completed), because the gate may have been waiting its turn.
    pub fn poll_managed(&mut self) -> Option<Managed> {
        Some(self.management.poll_result(Requester::ErrorHandler)?.1)
    }

    /// Whether a function has begun whose result has not been collected.
    pub fn is_managing(&self) -> bool {
        self.management.is_busy()
    }

    /// Whether the caller has yet to be told [`Action::ReleaseWrites`].
    pub fn holds_writes(&self) -> bool {
        self.holds_writes
    }

    /// A packet of a lost connection can reach the target at any later time, with whatever its pages
    /// hold by then. So the SCSI layer gets no write back, to fail or to retry, until they are gone.
    pub(super) fn release_stray_writes(&mut self, cx: &mut Context<'_>, observed: &Observed) {
        if !self.holds_writes {
            return;
        }
        if self.is_closing() {
            self.timers
                .advance(Timer::StrayWrites, cx.now.after(STRAY_LIMIT));
        }
        if observed.has_stray_packets {
            if !self.timers.has_expired(Timer::StrayWrites, cx.now) {
                // The network stack tells nobody when it lets go of a packet.
                return self.timers.look_soon(cx.now);
            }
            self.notify(Notice::AbandonedWrites);
        }
        self.with_gate(cx, |_, cx| Gate::handle_late_writes(cx));
        self.holds_writes = false;
        self.timers[Timer::StrayWrites] = None;
        self.actions.push(Action::ReleaseWrites);
    }
}
