// SPDX-License-Identifier: GPL-2.0

//! This module checks a connection's deadlines as time passes.
//!
//! They are all checked on a slow tick, so no timer is set or cancelled for a command.

use super::{liveness::Liveness, table::Queue, Clock, Connection, Phase};
use crate::{
    command::TaskId,
    failure::Failure,
    params::{Keepalive, Reporting},
    pdu::AsyncEvent,
    retry::ensure,
    task::{Stage, Task},
    time::{Instant, Millis},
};

const TICK: Millis = Millis(500);

/// The tick while TCP's acknowledgement is awaited, or ours is owed.
const QUICK_TICK: Millis = Millis(10);

/// How long a target that has answered a write may leave its data untaken.
const DRAIN_LIMIT: Millis = Millis::from_secs(10);

/// How long a Logout Request may go unanswered in a session that is not closing.
const LOGOUT_LIMIT: Millis = Millis::from_secs(15);

/// How long iscsid gets to stop a connection that is over. It may be dead.
const STOP_LIMIT: Millis = Millis::from_secs(5);

/// How long without a completion before a ping looks for a lost command, response or link.
const PROBE_AFTER: Millis = Millis::from_secs(1);

/// How often a busy link can extend one command's SCSI timeout.
const MAX_EXTENSIONS: u8 = 16;

/// How many asynchronous messages of each kind are passed up in a tick.
const ASYNC_PER_TICK: u8 = 8;

/// With more unacknowledged bytes than this, TCP counts as what the commands wait for.
const BACKLOG: u64 = 64 << 10;

/// The limits of a closing session. A reply and then the Logout Response fit in 20 seconds.
const CLOSING_REPLY: Millis = Millis::from_secs(10);
const CLOSING_LOGOUT: Millis = Millis::from_secs(5);
const CLOSING_KEEPALIVE: Keepalive = Keepalive {
    interval: Millis::from_secs(3),
    timeout: Millis::from_secs(7),
};

#[derive(Debug, Default)]
pub(super) struct Deadlines {
    last_tick: Instant,
    async_counts: [u8; 3],
    has_completed: bool,
    stalled_since: Option<Instant>,
    /// When the oldest draining task began to wait, and how much had been acknowledged then.
    draining_since: Option<(Instant, u64)>,
    acknowledge_by: Option<Instant>,
    requests_held_until: Instant,
}

impl Deadlines {
    #[inline]
    pub(super) fn note_completion(&mut self) {
        self.has_completed = true;
    }

    /// Each message wakes the daemon, and may start a scan.
    pub(super) fn admit_async(&mut self, event: AsyncEvent) -> bool {
        let [scsi, connection, other] = &mut self.async_counts;
        let count = match event {
            AsyncEvent::Scsi => scsi,
            AsyncEvent::LogoutRequested { .. } | AsyncEvent::Dropped { .. } => connection,
            _ => other,
        };
        *count = count.saturating_add(1);
        *count <= ASYNC_PER_TICK
    }
}

impl Connection<'_> {
    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_timeout(&self, now: Instant) -> Instant {
        let is_hurried = self.table.first(Queue::Draining).is_some()
            || self.wire.timers.acknowledge_by.is_some()
            || self.are_requests_held();
        now.after(if is_hurried { QUICK_TICK } else { TICK })
    }

    /// Lets time pass. Calling this early or often does no harm.
    pub fn handle_timeout(&mut self, clock: Clock) {
        self.handle_clock(clock);
        match self.wire.phase {
            Phase::FullFeature => drop(self.guard(|this| this.check_timers(clock.now))),
            Phase::Over(since) if clock.now.since(since) >= STOP_LIMIT => {
                self.wire.phase = Phase::Failed(Failure::Closed)
            }
            _ => {}
        }
    }

    /// The session is being logged out or shut down, which must end in bounded time.
    pub fn handle_closing(&mut self, now: Instant) {
        self.lasting.closing_since.get_or_insert(now);
        self.lasting.management.hurry(now.after(CLOSING_REPLY));
    }

    /// A command's SCSI timeout has expired. Says whether to give it another period, because it
    /// is only waiting its turn on a link that works, for a connection recovery or for the gate.
    pub fn handle_overdue(&mut self, clock: Clock, id: TaskId, is_recovering: bool) -> bool {
        self.handle_clock(clock);
        // The gate limits that wait itself, and an abort would not reach what it waits for.
        if self.has_task(id) && self.table.is_queued(Queue::Held, id.slot) {
            return true;
        }
        let is_waiting = |task: &Task| {
            let is_moving = matches!(self.wire.phase, Phase::FullFeature) && self.is_moving(task);
            task.extensions < MAX_EXTENSIONS && (is_moving || is_recovering)
        };
        if !self.table.find(id).is_some_and(is_waiting) {
            return false;
        }
        if let Some(task) = self.table.get_mut(id.slot) {
            task.extensions = task.extensions.saturating_add(1);
        }
        true
    }

    /// Whether it has stalled, so that new commands should go to other connections for now.
    pub(crate) fn poll_stall(&mut self, now: Instant) -> bool {
        // A send queue may not report a command until its answer has come.
        let is_reported = self.wire.params.rdma.is_none();
        let position = if is_reported { self.wire.position } else { 0 };
        self.wire.liveness.poll_stall(now, position)
    }

    /// Asks for the target's sequence numbers, unless a ping is unanswered.
    pub(crate) fn probe_once(&mut self) {
        if !self.wire.liveness.has_ping() {
            self.wire.liveness.probe();
        }
    }

    /// When the latest ping was sent that has been answered.
    pub(crate) fn proven_at(&self) -> Instant {
        self.wire.liveness.proven_at
    }

    /// Whether a command is this connection's, and is only waiting its turn on a link that works.
    pub(crate) fn is_in_motion(&self, id: TaskId) -> bool {
        self.table.find(id).is_some_and(|task| self.is_moving(task))
    }

    fn is_moving(&self, task: &Task) -> bool {
        let liveness = &self.wire.liveness;
        let is_in_the_pipe = task.sent_to > liveness.acked()
            || task.has_data_out()
            || (task.stage == Stage::Parked && self.window.is_open());
        // Other connections can take each number as the window opens.
        let is_in_line = task.stage == Stage::Parked
            && self.lasting.orders.is_shared
            && liveness.is_window_moving(self.lasting.now);
        liveness.is_moving(task.order)
            || is_in_line
            || (is_in_the_pipe && liveness.is_draining(self.lasting.now))
    }

    /// Sets the time, and adds what has passed to the counter of whatever the connection was
    /// waiting for.
    #[inline]
    pub(super) fn advance(&mut self, now: Instant) {
        let elapsed = now.since(core::mem::replace(&mut self.lasting.now, now));
        if elapsed == Millis(0) {
            return;
        }
        let is_parked = self.table.first(Queue::Parked).is_some();
        if self.lasting.outstanding == 0 && !is_parked {
            return;
        }
        let stats = &mut self.lasting.stats;
        let elapsed = u32::try_from(elapsed.0).unwrap_or(0);
        stats.times.busy.add(elapsed);
        if is_parked && !self.window.is_open() {
            stats.times.window_closed.add(elapsed);
        }
        let acked = self.wire.liveness.acked();
        let unacknowledged = self.wire.position.saturating_sub(acked);
        let is_in_pdu = self.wire.incoming.is_some() || self.wire.predicted.is_some();
        if is_in_pdu || unacknowledged > BACKLOG {
            stats.times.network.add(elapsed);
        }
    }

    #[inline]
    pub(super) fn handle_clock(&mut self, clock: Clock) {
        self.wire.liveness.handle_clock(clock.now, clock.acked);
        self.advance(clock.now);
        self.for_each(Queue::Draining, |this, slot| {
            if this.table.has(slot, |task| task.sent_to <= clock.acked) {
                this.table.remove(Queue::Draining, slot);
                this.table.push(Queue::Done, slot);
            }
        });
    }

    /// No Login, Text or Logout Request leaves on this connection before `until`.
    pub fn hold_requests(&mut self, until: Instant) {
        self.wire.timers.requests_held_until = until;
        self.lasting.needs_attention = true;
    }

    #[inline]
    pub(super) fn are_requests_held(&self) -> bool {
        self.lasting.now < self.wire.timers.requests_held_until
    }

    /// The target asked for an acknowledgement. The next command usually carries it for free.
    pub(super) fn acknowledge_soon(&mut self) {
        if self.wire.timers.acknowledge_by.is_none() {
            self.wire.timers.acknowledge_by = Some(self.lasting.now.after(QUICK_TICK));
            self.lasting.needs_attention = true;
        }
    }

    fn check_timers(&mut self, now: Instant) -> Result<(), Failure> {
        let (timers, outbox) = (&mut self.wire.timers, &mut self.wire.outbox);
        let is_tick = now.since(timers.last_tick) >= TICK;
        let is_ack_due = timers.acknowledge_by.take_if(|by| *by <= now).is_some();
        // A target that can retransmit keeps each command until its status is acknowledged, and a
        // response fence holds up the other connections until then.
        let is_fenced = self.lasting.orders.is_shared
            && (self.wire.params.reporting != Reporting::Rfc3720
                || self.lasting.management.is_resetting());
        let is_ack_wanted =
            is_ack_due || (is_tick && (self.wire.params.retransmits() || is_fenced));
        // Section 11.14: no new request follows a Logout Request.
        if is_ack_wanted && outbox.logout_since.is_none() {
            let exp_stat_sn = self.wire.statuses.acknowledgement();
            let is_owed = outbox.acknowledged.precedes(exp_stat_sn);
            match self.wire.params.rdma {
                None => outbox.owes_acknowledgement = is_owed,
                // LIO never posts the buffer of a NOP-Out again unless it answers that.
                Some(_) if is_owed && !self.wire.liveness.has_ping() => self.wire.liveness.probe(),
                Some(_) => {}
            }
        }
        if !is_tick {
            return Ok(());
        }
        (timers.last_tick, timers.async_counts) = (now, [0; 3]);
        self.lasting.management.check_deadline(now)?;
        self.check_draining(now)?;
        let silence = self.wire.liveness.silence(now);
        self.wire.reassignments.check_deadline(now, silence)?;
        self.wire.liveness.note_cmd_sn(now, self.window.current());
        if self.wire.params.retransmits() || self.lasting.orders.is_shared {
            self.check_completions(now);
        }
        if self.wire.params.retransmits() {
            self.check_repairs(now)?;
            self.check_deferred_ack();
        }
        let (logout_limit, keepalive) = match self.lasting.closing_since {
            Some(since) => {
                self.check_closing(now, since)?;
                (CLOSING_LOGOUT, CLOSING_KEEPALIVE)
            }
            None => (LOGOUT_LIMIT, self.lasting.keepalive),
        };
        match self.wire.outbox.logout_since {
            Some(since) if now.since(since) >= logout_limit => Err(Failure::Withheld),
            Some(_) => Ok(()),
            None if self.lasting.orders.is_logging_out_elsewhere => Ok(()),
            // The target cannot be blamed for not answering a ping that its limits keep back.
            None if self.is_at_allowance() && !self.wire.liveness.awaits_reply() => Ok(()),
            None => self.wire.liveness.handle_timeout(now, keepalive),
        }
    }

    fn check_draining(&mut self, now: Instant) -> Result<(), Failure> {
        let acked = self.wire.liveness.acked();
        let since = &mut self.wire.timers.draining_since;
        let unchanged = since.filter(|&(_, then)| then == acked);
        let first = self.table.first(Queue::Draining);
        *since = first.map(|_| unchanged.unwrap_or((now, acked)));
        let is_stuck = since.is_some_and(|(since, _)| now.since(since) >= DRAIN_LIMIT);
        ensure(!is_stuck, Failure::DataNotTaken)
    }

    fn check_completions(&mut self, now: Instant) {
        let timers = &mut self.wire.timers;
        if core::mem::take(&mut timers.has_completed) || self.lasting.outstanding == 0 {
            timers.stalled_since = None;
        } else if now.since(*timers.stalled_since.get_or_insert(now)) >= PROBE_AFTER {
            timers.stalled_since = Some(now);
            self.wire.liveness.probe();
        }
    }

    fn check_repairs(&mut self, now: Instant) -> Result<(), Failure> {
        self.for_each(Queue::Repairing, |this, slot| {
            this.guard(|this| match this.task(slot) {
                Some((task, mut cx)) if task.is_repairing() => task.handle_timeout(&mut cx),
                _ => Ok(()),
            });
            this.requeue(slot);
        });
        self.wire.statuses.handle_timeout(now)
    }

    fn check_closing(&mut self, now: Instant, since: Instant) -> Result<(), Failure> {
        // A cache flush on a live connection gets its SCSI timeout, and so does what is behind it.
        // One that the gate holds never times out.
        let is_running_flush = |task: &Task| {
            task.command.cdb.is_flush() && !self.table.is_queued(Queue::Held, task.command.id.slot)
        };
        if self.table.tasks().any(is_running_flush) {
            self.lasting.closing_since = Some(now);
            return Ok(());
        }
        // The wait begins when progress ends, however long a command was queued before that.
        if self.table.tasks().all(|task| self.is_moving(task)) {
            self.lasting.closing_since = Some(since.max(Liveness::recent_since(now)));
        }
        let is_withheld = |task: &Task| {
            now.since(since.max(task.submitted)) >= CLOSING_REPLY && !self.is_moving(task)
        };
        ensure(!self.table.tasks().any(is_withheld), Failure::Withheld)
    }
}
