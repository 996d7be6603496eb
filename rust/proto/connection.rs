// SPDX-License-Identifier: GPL-2.0

//! This module runs one connection and the tasks that are allegiant to it.
//!
//! The caller owns the memory: a [`State`], the session's [`Window`], and the [`Slot`]s and
//! [`Run`]s. It joins them in a [`Connection`] for as long as it holds its lock. After any input
//! it should look at [`Connection::poll_completion`], [`Connection::wants_transmit`] and
//! [`Connection::poll_attention`].

mod deferred_ack;
mod hold;
mod liveness;
mod manage;
mod migrate;
mod predict;
mod proofs;
mod rdma;
mod receive;
mod replies;
mod status;
mod table;
mod timers;
mod transmit;

pub use crate::runs::Run;
pub use manage::{Function, Managed};
pub use receive::{Delivery, Sink, MAX_CONTROL_DATA};
pub use table::Slot;
pub use transmit::RequestError;

pub(crate) use hold::Verdict;

use crate::{
    cid::Cid,
    command::{Command, Completion, Details, Direction, Issuer, Lun, Outcome, TaskId},
    departure::Departures,
    failure::Failure,
    itt::{Control, Itt},
    params::{Digests, Keepalive, Params},
    runs::{FreeRuns, Pool},
    sense::status::GOOD,
    serial::{CmdSn, StatSn},
    stats::{Stats, Step},
    task::{Stage, Task, TaskContext},
    time::Instant,
    window::Window,
};
use table::{Ends, Queue, Table};

/// How many [`Run`]s to provide for this many [`Slot`]s.
pub const fn runs_for(slots: u16) -> usize {
    (slots as usize).saturating_mul(2).saturating_add(2048)
}

/// The moment of an input.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The time.
    pub now: Instant,
    /// How many bytes of the outgoing stream the peer's TCP has acknowledged.
    pub acked: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
// A tag of its own is quicker to test than one that is folded into the failure's.
#[repr(u8)]
enum Phase {
    #[default]
    Unbound,
    Login,
    /// The login has succeeded, but its results are not known here yet.
    Starting,
    FullFeature,
    /// Logged out, or refused a login, at this time. The target is expected to close.
    Over(Instant),
    Failed(Failure),
}

impl Phase {
    #[inline]
    fn failure(self) -> Option<Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

/// The part of a connection's state that is reset for each new TCP connection.
#[derive(Debug, Default)]
struct Wire {
    phase: Phase,
    params: Params,
    /// The largest MaxRecvDataSegmentLength that PDUs still in flight may have been cut to.
    max_segment: u32,
    /// The length of the outgoing stream so far.
    position: u64,
    /// The ExpCmdSN of the last Login Response.
    exp_cmd_sn_at_login: CmdSn,
    first_snack_at: Option<Instant>,
    reassignments: migrate::Reassignments,
    statuses: status::Statuses,
    deferred_ack: deferred_ack::DeferredAck,
    liveness: liveness::Liveness,
    incoming: Option<receive::Incoming>,
    /// The slot of the task that the arriving PDU is predicted to end. `incoming` is then unset.
    predicted: Option<u16>,
    outbox: transmit::Outbox,
    timers: timers::Deadlines,
    unexpected: rdma::Unexpected,
}

/// What the session as a whole asks of a connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Orders {
    /// Other connections are logged in too.
    pub(crate) is_shared: bool,
    /// A logout is coming, so no more commands start.
    pub(crate) is_draining: bool,
    /// The session's Logout Request is on another connection, so no request of any kind starts.
    pub(crate) is_logging_out_elsewhere: bool,
    /// The target must never see a bad digest, so a buffer is copied before its digest is taken.
    pub(crate) copies_writes: bool,
}

/// The part of a connection's state that is kept when its TCP connection is replaced.
#[derive(Debug, Default)]
struct Lasting {
    cid: Cid,
    orders: Orders,
    /// Set from a login until the session is lost, which the loss of a socket need not be.
    takes_commands: bool,
    /// Whether the login under way begins a session.
    is_leading: bool,
    /// The last ExpStatSN of the connection whose tasks are stranded.
    lost_exp_stat_sn: StatSn,
    /// The sum of [`Task::weight`] over the tasks that are not finished.
    load: u64,
    now: Instant,
    keepalive: Keepalive,
    closing_since: Option<Instant>,
    proofs: proofs::Proofs,
    /// Until then, writes are copied before their digest is computed.
    copy_until: Instant,
    submissions: u64,
    /// The LUN of the latest guarded command that has simply succeeded, and when it did.
    last_success: (Lun, Instant),
    /// Tasks that have been sent and are not finished.
    outstanding: u16,
    writes_awaiting_r2ts: u32,
    management: manage::Tmf,
    needs_attention: bool,
    stats: Stats,
}

impl Lasting {
    /// Counts a task that has been sent.
    #[inline]
    fn charge_sent(&mut self, awaits_r2ts: bool) {
        self.outstanding = self.outstanding.saturating_add(1);
        self.writes_awaiting_r2ts = self.writes_awaiting_r2ts.saturating_add(awaits_r2ts.into());
    }

    /// A task is about to end, or to leave for another connection.
    #[inline]
    fn discharge(&mut self, task: &Task) {
        self.load = self.load.wrapping_sub(task.weight());
        let was_sent = !matches!(task.stage, Stage::Parked);
        self.outstanding = self.outstanding.saturating_sub(was_sent.into());
        let awaited = task.awaits_r2ts.into();
        self.writes_awaiting_r2ts = self.writes_awaiting_r2ts.saturating_sub(awaited);
    }
}

/// A connection's memory, apart from its tables.
#[derive(Debug, Default)]
pub struct State {
    wire: Wire,
    lasting: Lasting,
    ends: Ends,
    free: FreeRuns,
}

impl State {
    /// For the connection with this ID.
    pub fn new(cid: Cid) -> Self {
        let mut state = Self::default();
        state.lasting.cid = cid;
        state
    }

    /// Roughly how many bytes its commands move.
    #[inline]
    pub fn load(&self) -> u64 {
        self.lasting.load
    }

    /// Whether other connections are logged in too. It should then take little at a time to send,
    /// because they all wait for the numbers that it has taken.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.lasting.orders.is_shared
    }

    /// The counters.
    pub fn stats(&mut self) -> &mut Stats {
        &mut self.lasting.stats
    }

    /// The ExpStatSN that the next PDU would carry.
    pub fn exp_stat_sn(&self) -> StatSn {
        self.wire.statuses.acknowledgement()
    }

    /// How many commands are at the target.
    #[inline]
    pub fn outstanding(&self) -> u16 {
        self.lasting.outstanding
    }

    /// Whether it has been logged out or refused, so that the target is expected to close.
    pub fn is_over(&self) -> bool {
        matches!(self.wire.phase, Phase::Over(_))
    }

    /// Why the connection must be torn down, if it must.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.wire.phase.failure()
    }
}

/// The command's slot is out of range or in use, or the connection takes no commands.
#[derive(Debug, PartialEq, Eq)]
pub struct Busy;

/// The state machine of one connection.
pub struct Connection<'a> {
    wire: &'a mut Wire,
    lasting: &'a mut Lasting,
    window: Window<'a>,
    table: Table<'a>,
    pool: Pool<'a>,
}

impl<'a> Connection<'a> {
    /// Joins the parts, which must be the same ones each time.
    #[inline]
    pub fn new(
        state: &'a mut State,
        window: Window<'a>,
        slots: &'a mut [Slot],
        runs: &'a mut [Run],
    ) -> Self {
        Self {
            wire: &mut state.wire,
            lasting: &mut state.lasting,
            window,
            table: Table {
                slots,
                ends: &mut state.ends,
            },
            pool: Pool {
                nodes: runs,
                free: &mut state.free,
            },
        }
    }

    /// A new TCP connection is ready for the login that begins a session. All of the session's
    /// connections must have been quiesced.
    pub fn handle_bind(&mut self, now: Instant) {
        self.window.close_at(self.window.current());
        self.lasting.lost_exp_stat_sn = StatSn(0);
        self.handle_join(now);
        self.lasting.is_leading = true;
    }

    /// A new TCP connection is ready for a login to a session that exists.
    pub fn handle_join(&mut self, now: Instant) {
        *self.wire = Wire {
            phase: Phase::Login,
            // Section 11.12.9: a login that reinstates a connection acknowledges the old one.
            statuses: status::Statuses::starting_at(self.lasting.lost_exp_stat_sn),
            ..Wire::default()
        };
        (self.lasting.now, self.lasting.is_leading) = (now, false);
    }

    /// Enters the full feature phase. Returns false unless a login has just succeeded.
    ///
    /// `params` must have passed [`Params::check`].
    pub fn handle_start(&mut self, now: Instant, params: Params) -> bool {
        if self.wire.phase != Phase::Starting {
            return false;
        }
        self.wire.phase = Phase::FullFeature;
        self.lasting.takes_commands = true;
        self.lasting.stats.logins.bump();
        self.wire.params = params;
        self.wire.max_segment = params.max_recv_segment;
        self.wire.liveness.handle_traffic(now);
        true
    }

    /// Counts the departures that a login of our own has met with.
    pub fn note_departures(&mut self, departures: Departures) {
        for kind in departures.iter() {
            self.lasting.stats.note(kind);
        }
    }

    /// A Text Request has declared a new MaxRecvDataSegmentLength, which must be in range.
    pub fn handle_segment_length(&mut self, length: u32) {
        self.wire.params.max_recv_segment = length;
        self.wire.max_segment = self.wire.max_segment.max(length);
    }

    /// Sets when to ping.
    pub fn set_keepalive(&mut self, keepalive: Keepalive) {
        self.lasting.keepalive = keepalive;
    }

    pub(crate) fn handle_orders(&mut self, orders: Orders) {
        self.lasting.orders = orders;
    }

    pub(crate) fn window(&self) -> Window<'a> {
        self.window
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.wire.phase.failure()
    }

    /// See [`State::is_over`].
    pub(crate) fn is_over(&self) -> bool {
        matches!(self.wire.phase, Phase::Over(_))
    }

    pub(crate) fn stats(&mut self) -> &mut Stats {
        &mut self.lasting.stats
    }

    /// The same connection, for a call that leaves the path of a command. Lending `self` to one would
    /// keep all of its fields in memory, which costs each PDU more than the work itself.
    #[inline(always)]
    fn aside(&mut self) -> Connection<'_> {
        Connection {
            wire: self.wire,
            lasting: self.lasting,
            window: self.window,
            table: self.table.aside(),
            pool: self.pool.aside(),
        }
    }

    /// Whether it has taken this command, and has yet to hand it back.
    #[inline]
    pub fn has_command(&self, id: TaskId) -> bool {
        self.table.find(id).is_some()
    }

    /// Takes a command. It is sent when the window allows.
    #[inline]
    pub fn handle_command(&mut self, now: Instant, command: &Command) -> Result<(), Busy> {
        if !self.lasting.takes_commands {
            return Err(Busy);
        }
        // Another connection may be able to send it.
        self.lasting.needs_attention |= !matches!(self.wire.phase, Phase::FullFeature);
        self.advance(now);
        let task = self.table.claim(command.id.slot).ok_or(Busy)?;
        self.lasting.submissions = self.lasting.submissions.wrapping_add(1);
        *task = Task::new(command, self.lasting.submissions, now);
        if command.direction == Direction::None {
            task.command.length = 0;
        }
        self.lasting.load = self.lasting.load.wrapping_add(task.weight());
        self.table.push(Queue::Parked, command.id.slot);
        Ok(())
    }

    /// Gives the connection up. The first reason stands. After a logout, nothing is a failure.
    #[cold]
    pub fn handle_failure(&mut self, failure: Failure) {
        if let Phase::Unbound | Phase::Over(_) | Phase::Failed(_) = self.wire.phase {
            return;
        }
        match failure {
            Failure::HeaderDigest => self.lasting.stats.header_digest_errors.bump(),
            Failure::PingTimeout | Failure::ManagementTimeout => self.lasting.stats.timeouts.bump(),
            _ => {}
        }
        self.wire.phase = Phase::Failed(failure);
        self.lasting.needs_attention = true;
    }

    /// The socket is dead and nothing touches the tasks' buffers any more: every task ends.
    pub fn handle_quiesced(&mut self) {
        // A target at level 0 reports a bad data digest by closing the connection.
        let is_sent_write = |task: &Task| task.is_write() && task.stage != Stage::Parked;
        if self.table.tasks().any(is_sent_write) {
            self.distrust_buffers();
        }
        self.disrupt_draining();
        *self.wire = Wire::default();
        (self.lasting.takes_commands, self.lasting.orders) = (false, Orders::default());
        for slot in 0..self.table.capacity() {
            if let Some(task) = self.table.get_mut(slot) {
                (task.sent_to, task.is_exposed) = (0, false);
            }
            self.conclude(slot, Outcome::Disrupted);
        }
        self.end_management();
    }

    /// The socket is dead, and with it data that the target has claimed to have taken.
    fn disrupt_draining(&mut self) {
        while let Some(slot) = self.table.first(Queue::Draining) {
            self.table.remove(Queue::Draining, slot);
            self.table.remove(Queue::Invalidating, slot);
            self.table.push(Queue::Done, slot);
            // The gate must still hear that a write was aborted, because it may be running.
            match self.table.get_mut(slot).map(|task| &mut task.stage) {
                None | Some(Stage::Finished(Outcome::Aborted | Outcome::Reset)) => {}
                Some(stage) => *stage = Stage::Finished(Outcome::Disrupted),
            }
        }
    }

    /// Whether [`Self::poll_completion`] has something.
    #[inline]
    pub fn has_completion(&self) -> bool {
        self.table.first(Queue::Done).is_some()
    }

    /// The next command that has ended.
    #[inline]
    pub fn poll_completion(&mut self) -> Option<Completion> {
        let slot = self.table.first(Queue::Done)?;
        self.table.remove(Queue::Done, slot);
        let task = self.table.get(slot)?;
        let Stage::Finished(outcome) = task.stage else {
            return None;
        };
        let command = &task.command;
        let is_plain = matches!(outcome, Outcome::Status { status: GOOD, .. })
            && command.issuer != Issuer::Gate;
        if is_plain && command.is_guarded() {
            self.lasting.last_success = (command.lun, self.lasting.now);
        }
        let completion = Completion {
            id: command.id,
            outcome,
            details: (!is_plain).then(|| Details {
                lun: command.lun,
                sense: task.sense(),
                is_flush: command.cdb.is_flush(),
                may_change_medium: command.may_change_medium(),
            }),
        };
        self.table.release(slot);
        Some(completion)
    }

    /// Whether, since the last call, the connection has failed, [`Self::poll_timeout`] has moved
    /// closer or task management has advanced.
    #[inline]
    pub fn poll_attention(&mut self) -> bool {
        core::mem::take(&mut self.lasting.needs_attention)
    }

    /// The digests of what arrives, or nothing while reading must pause.
    #[inline]
    pub fn digests(&self) -> Option<Digests> {
        match self.wire.phase {
            Phase::Login => Some(Digests::default()),
            Phase::FullFeature => Some(self.wire.params.digests),
            _ => None,
        }
    }

    /// Turns an error into the connection's failure.
    #[inline(always)]
    fn guard<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T, Failure>) -> Option<T> {
        action(self)
            .map_err(|failure| self.aside().handle_failure(failure))
            .ok()
    }

    #[inline]
    fn task(&mut self, slot: u16) -> Option<(&mut Task, TaskContext<'_, 'a>)> {
        let task = self.table.get_mut(slot)?;
        let cx = TaskContext {
            pool: &mut self.pool,
            params: &self.wire.params,
            stats: &mut self.lasting.stats,
            itt: Itt::of_task(task.command.id),
            now: self.lasting.now,
        };
        Some((task, cx))
    }

    /// The tag of a request of this connection's that belongs to no task.
    fn control_itt(&self, kind: Control, generation: u16) -> Itt {
        Itt::of_control(self.lasting.cid, kind, generation)
    }

    /// Counts and traces a step of recovery.
    fn record(&mut self, step: Step, itt: Itt, number: u32) {
        self.lasting.stats.record(step, itt, number);
    }

    /// Puts a sent task on the queues that its state calls for.
    fn requeue(&mut self, slot: u16) {
        let Some(task) = self.table.get(slot) else {
            return;
        };
        let (urgent, data) = (task.has_repair(), task.has_data_out());
        let repairing = task.is_repairing() || task.held.is_some();
        self.table.set_queued(Queue::Urgent, slot, urgent);
        self.table.set_queued(Queue::Data, slot, data);
        self.table.set_queued(Queue::Repairing, slot, repairing);
    }

    /// Ends a task, if the slot has one that is not finished. One that was never sent ends as
    /// [`Outcome::Unsent`], unless `outcome` is the gate's or says that it cannot be sent.
    fn conclude(&mut self, slot: u16, outcome: Outcome) {
        self.conclude_in_line(slot, outcome);
    }

    /// Does what [`Self::conclude`] does, inlined so that a constant `outcome` removes branches.
    #[inline(always)]
    fn conclude_in_line(&mut self, slot: u16, outcome: Outcome) {
        let Some(task) = self.table.get_mut(slot) else {
            return;
        };
        let outcome = match task.stage {
            Stage::Finished(_) => return,
            Stage::Parked => match outcome {
                Outcome::Relayed { .. } | Outcome::Unverified | Outcome::WrongVolume => outcome,
                Outcome::TargetFailure => outcome,
                _ => Outcome::Unsent,
            },
            Stage::Sent(_) | Stage::Stranded(_) => outcome,
        };
        self.lasting.discharge(task);
        task.finish(&mut self.pool, outcome);
        // A target can answer early, and TCP would then send whatever the pages hold later.
        let (is_exposed, held) = (task.is_exposed, task.held.take());
        let repaired = held.filter(|_| task.has_asked_for_data());
        let must_drain =
            is_exposed || (task.is_write() && task.sent_to > self.wire.liveness.acked());
        if is_exposed {
            task.sent_to = u64::MAX;
            self.table.push(Queue::Invalidating, slot);
        }
        self.table.remove_from_all(slot);
        let queue = match must_drain {
            true => Queue::Draining,
            false => Queue::Done,
        };
        self.table.push(queue, slot);
        // TCP's acknowledgement has to be looked for, while a send queue reports by itself.
        self.lasting.needs_attention |= must_drain && self.wire.params.rdma.is_none();
        if let Some(number) = repaired {
            self.lasting.proofs.has_repaired |= matches!(outcome, Outcome::Status { .. });
            self.aside().defer_ack(number);
        } else if held.is_some() && held == self.wire.statuses.held {
            self.aside().recount_holds();
        }
    }

    /// Works out anew the lowest StatSN that must not be acknowledged yet.
    #[cold]
    fn recount_holds(&mut self) {
        self.wire.statuses.held = None;
        self.for_each(Queue::Repairing, |this, slot| {
            if let Some(held) = this.table.get(slot).and_then(|task| task.held) {
                this.wire.statuses.hold(held);
            }
        });
        for held in self.wire.deferred_ack.holds() {
            self.wire.statuses.hold(held);
        }
    }

    /// Visits each task on a queue. `visit` may take the task that it is given off the queue.
    #[inline]
    fn for_each(&mut self, queue: Queue, mut visit: impl FnMut(&mut Self, u16)) {
        let mut next = self.table.first(queue);
        while let Some(slot) = next {
            next = self.table.after(queue, slot);
            visit(self, slot);
        }
    }
}
