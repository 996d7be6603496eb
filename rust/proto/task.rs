// SPDX-License-Identifier: GPL-2.0

//! This module follows one command from its submission to its outcome.
//!
//! The submodules hold the data sequencing of iSCSI over TCP, which a data mover with RDMA has no
//! use for.

mod migrate;
mod read;
mod repair;
mod write;

pub(crate) use migrate::Stray;

use crate::{
    command::{Command, Direction, Outcome},
    departure::Departure,
    failure::Failure,
    itt::Itt,
    params::Params,
    pdu::{inbound::TaskStatus, Bhs},
    runs::{Pool, RunSet},
    sense::{
        status::{CHECK_CONDITION, GOOD},
        Sense,
    },
    serial::{CmdSn, StatSn},
    stats::{Stats, Step},
    time::Instant,
    window::Window,
};

/// What a task needs of its connection.
pub(crate) struct TaskContext<'a, 'pool> {
    pub(crate) pool: &'a mut Pool<'pool>,
    pub(crate) params: &'a Params,
    pub(crate) stats: &'a mut Stats,
    pub(crate) itt: Itt,
    pub(crate) now: Instant,
}

impl TaskContext<'_, '_> {
    fn record(&mut self, step: Step, number: u32) {
        self.stats.record(step, self.itt, number);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Waiting for a number.
    #[default]
    Parked,
    Sent(CmdSn),
    /// Sent on a connection that has been lost.
    Stranded(CmdSn),
    Finished(Outcome),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub(crate) command: Command,
    pub(crate) stage: Stage,
    /// Counts the connection's submissions.
    pub(crate) order: u64,
    pub(crate) submitted: Instant,
    /// The position in the outgoing stream just past this task's latest PDU.
    pub(crate) sent_to: u64,
    /// How often its SCSI timeout was extended.
    pub(crate) extensions: u8,
    /// A response that must not be acknowledged while this task lives.
    pub(crate) held: Option<StatSn>,
    /// Whether it counts against the connection's allowance for R2Ts.
    pub(crate) awaits_r2ts: bool,
    /// Whether the target can reach its buffer by a memory key.
    pub(crate) is_exposed: bool,
    /// Whether data has come for it that had no place in its buffer, so that it cannot succeed.
    is_spoilt: bool,
    /// The bytes that were received and verified, or sent.
    bytes: RunSet,
    /// The DataSNs or R2TSNs that were received intact.
    numbers: RunSet,
    /// One more than the highest of those numbers seen, intact or not.
    next_number: u32,
    status: Option<TaskStatus>,
    bursts: write::Bursts,
    repair: repair::Repair,
    pub(crate) moves: migrate::Moves,
}

impl Task {
    #[inline]
    pub(crate) fn new(command: &Command, order: u64, now: Instant) -> Self {
        Self {
            command: *command,
            order,
            submitted: now,
            ..Self::default()
        }
    }

    pub(crate) fn is_write(&self) -> bool {
        self.command.direction == Direction::Write
    }

    /// Whether it has been sent on this connection, and has not ended.
    pub(crate) fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    /// Whether it has been sent, and ExpCmdSN shows that the target has received it.
    pub(crate) fn is_acknowledged(&self, window: Window<'_>) -> bool {
        matches!(self.stage, Stage::Sent(cmd_sn) if window.is_acknowledged(cmd_sn))
    }

    /// What it adds to its connection's load. A command without data is not free either.
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        u64::from(self.command.length).saturating_add(512)
    }

    /// Whether it is at the target under this tag.
    #[inline(always)]
    pub(crate) fn answers_to(&self, itt: Itt) -> bool {
        matches!(self.stage, Stage::Sent(_)) && Itt::of_task(self.command.id) == itt
    }

    /// Whether a good status would complete it, together with a first Data-In of this length.
    #[inline(always)]
    pub(crate) fn lacks_only(&self, length: u32) -> bool {
        let has_data = match length {
            0 => self.bytes.prefix() >= self.command.length,
            _ => {
                // After a move it can have bytes, which would have to be disowned first.
                self.command.direction == Direction::Read
                    && (length, self.next_number, self.bytes.prefix())
                        == (self.command.length, 0, 0)
                    && !self.bytes.has_holes()
            }
        };
        has_data
            && self.command.min_length <= self.command.length
            && self.held.is_none()
            && !self.is_spoilt
            && !self.repair.must_resend_command
            && !self.has_asked_for_data()
            && !self.expects_repeated_status()
    }

    /// Whether a response with a StatSN that was seen before can be news to this task.
    #[inline]
    pub(crate) fn expects_repeated_status(&self) -> bool {
        self.status.is_some() || self.repair.is_resegmenting()
    }

    #[inline]
    pub(crate) fn handle_status(&mut self, status: TaskStatus) {
        // Section 11.4.4: after an R-Data SNACK, only the response to it counts.
        if self.repair.accepts(&status) {
            self.status = Some(status);
        }
        self.repair.awaits_successor = false;
    }

    /// What has come with its CHECK CONDITION.
    pub(crate) fn sense(&self) -> Sense {
        self.status.map(|status| status.sense).unwrap_or_default()
    }

    /// The task's outcome, once its status has come and no data can still be asked for.
    pub(crate) fn poll_outcome(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
    ) -> Result<Option<Outcome>, Failure> {
        let Some(status) = self.status else {
            return Ok(None);
        };
        let Some(code) = status.code.filter(|_| !self.is_spoilt) else {
            return Ok(Some(Outcome::TargetFailure));
        };
        let (length, arrived) = (self.command.length, self.bytes.prefix());
        let claimed = length.saturating_sub(status.underflow);
        // Targets often leave the residual out when a command stops before any transfer.
        let never_began = code == CHECK_CONDITION
            && (status.underflow, status.exp_data_sn, self.next_number) == (0, 0, 0);
        let is_short = status.is_success && arrived < claimed && !never_began;
        if is_short && self.repair.is_abandoned {
            return Ok(Some(Outcome::DataLost));
        }
        if is_short && self.ask_for_rest(cx, status, claimed)? {
            return Ok(None);
        }
        // A reply such as INQUIRY's is as long as what arrived. Blocks of the medium are not: their
        // reader may overlook a residual, and a target may pad what it could not read.
        let is_all_lost = self.next_number == 0 && status.exp_data_sn > 0;
        let is_self_measuring = code == GOOD
            && !is_all_lost
            && self.command.direction == Direction::Read
            && !(self.command.cdb.is_read() || self.bytes.has_holes() || cx.params.rdma.is_some());
        if is_short && !is_self_measuring {
            cx.stats.note(Departure::MissingData);
            return Ok(Some(match self.is_write() {
                true => Outcome::TargetFailure,
                false => Outcome::DataLost,
            }));
        }
        if (is_self_measuring && arrived != claimed)
            || (status.is_success && status.underflow > length)
        {
            cx.stats.note(Departure::ResidualCount);
        }
        let moved = match is_self_measuring {
            true => arrived,
            false => arrived.min(claimed),
        };
        // The SCSI layer asks again for the rest of a read that is honestly short. That ends only if
        // each attempt brings a block.
        let blocks = self.command.cdb.blocks_to_read().filter(|_| code == GOOD);
        let block = blocks.and_then(|blocks| length.checked_div(blocks));
        let is_progress = block.is_some_and(|block| block > 0 && moved >= block);
        if status.is_success && moved < self.command.min_length && !is_progress {
            return Ok(Some(Outcome::TargetFailure));
        }
        Ok(Some(Outcome::Status {
            status: code,
            residual: length.saturating_sub(moved),
        }))
    }

    /// The buffer moves by RDMA from `offset` on. That cannot be counted, so it is taken as done.
    #[inline]
    pub(crate) fn expose_from(&mut self, pool: &mut Pool<'_>, offset: u32) -> Result<(), Failure> {
        self.is_exposed = true;
        self.bytes.insert(pool, offset..self.command.length)
    }

    /// Ends the task and returns its nodes to the pool.
    #[inline(always)]
    pub(crate) fn finish(&mut self, pool: &mut Pool<'_>, outcome: Outcome) {
        self.stage = Stage::Finished(outcome);
        self.bytes.reset(pool, 0);
        self.numbers.reset(pool, 0);
        self.bursts.clear(pool);
        self.repair.wanted.clear(pool);
    }

    /// Counts a Data-In or R2T at level 0, where its offset alone says what it is about.
    #[inline]
    fn count_number(&mut self, cx: &mut TaskContext<'_, '_>, number: u32, kind: Departure) {
        if number != self.next_number {
            cx.stats.note(kind);
        }
        self.next_number = self.next_number.saturating_add(1);
        self.numbers.reset(cx.pool, self.next_number);
    }

    /// Places a DataSN or R2TSN in its sequence above level 0, and says whether it is new.
    #[inline]
    fn admit_number(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        bhs: &Bhs,
        field: &'static str,
        number: u32,
    ) -> Result<bool, Failure> {
        let next = number.checked_add(1);
        let next = next.ok_or_else(|| bhs.malformed(field, number))?;
        if number < self.next_number && self.numbers.covers(cx.pool, number..next) {
            cx.record(Step::Duplicate, number);
            return Ok(false);
        }
        if number > self.next_number {
            cx.record(Step::SequenceGap, self.next_number);
            self.repair.want(cx, self.next_number..number)?;
        }
        self.next_number = self.next_number.max(next);
        self.repair.awaits_successor = false;
        Ok(true)
    }

    /// Notes that the PDU with this number arrived intact.
    #[inline]
    fn accept_number(&mut self, cx: &mut TaskContext<'_, '_>, number: u32) -> Result<(), Failure> {
        self.repair.retries.succeed(cx.now);
        self.numbers
            .insert(cx.pool, number..number.saturating_add(1))
    }
}
