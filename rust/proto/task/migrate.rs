// SPDX-License-Identifier: GPL-2.0

//! This module decides what a task takes along to another connection (RFC 7143, sections 7.2.2 and
//! 11.5.6).

use super::{
    repair::{Repair, Sequence},
    Stage, Task, TaskContext,
};
use crate::{failure::Failure, retry::ensure, runs::Pool, serial::CmdSn};

/// How many separate ranges of its buffer a task remembers. With more, its status will claim bytes
/// that it has no record of, and session recovery follows.
const MAX_RUNS: usize = 32;

/// How often a task can move, and how often without the target taking it.
const MAX_MOVES: u8 = 32;
const MAX_FRUITLESS_MOVES: u8 = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Moves {
    count: u8,
    fruitless: u8,
    pub(super) awaits_first_r2t: bool,
}

impl Moves {
    pub(super) fn has_moved(&self) -> bool {
        self.count > 0
    }

    pub(crate) fn note_reassigned(&mut self) {
        self.fruitless = 0;
    }

    /// A command that the target has not seen can be lost with one connection after another
    /// through no fault of its own, so only reassignments can be fruitless.
    pub(crate) fn count(&mut self, is_reassignment: bool) -> Result<(), Failure> {
        self.count = self.count.saturating_add(1);
        self.fruitless = self.fruitless.saturating_add(is_reassignment.into());
        let may_move = self.count <= MAX_MOVES && self.fruitless <= MAX_FRUITLESS_MOVES;
        ensure(may_move, Failure::RecoveryFutile)
    }
}

/// A task between two connections. It has no nodes in any pool.
pub(crate) struct Stray {
    pub(crate) task: Task,
    /// Whether it waits for the gate.
    pub(crate) is_held: bool,
    runs: [(u32, u32); MAX_RUNS],
}

impl Stray {
    /// Gives `place` what the task has moved so far. If the pool is full it forgets some of that.
    pub(crate) fn settle_in(&self, place: &mut Task, pool: &mut Pool<'_>) {
        place.clone_from(&self.task);
        for (start, end) in self.runs {
            let _ = place.bytes.insert(pool, start..end);
        }
    }
}

impl Task {
    /// Forgets all that concerned the lost connection alone, and keeps the data that has moved.
    pub(crate) fn strand(&mut self, pool: &mut Pool<'_>) {
        let Stage::Sent(cmd_sn) = self.stage else {
            return;
        };
        // The target sends every Data-In or R2T from this number on again, and none before it can
        // be asked for. An abandoned read has acknowledged its holes, and only runs to its status.
        let resume_at = match self.repair.is_abandoned {
            _ if self.repair.is_resegmenting() => 0,
            true => self.next_number,
            false => self.numbers.prefix(),
        };
        self.numbers.reset(pool, resume_at);
        self.bursts.clear(pool);
        self.repair.wanted.clear(pool);
        let mut repair = Repair::default();
        repair.is_abandoned = self.repair.is_abandoned;
        repair.sequence = Sequence::beginning_at(resume_at, self.bytes.prefix());
        (self.repair, self.bursts) = (repair, Default::default());
        (self.status, self.held, self.sent_to) = (None, None, 0);
        (self.stage, self.next_number) = (Stage::Stranded(cmd_sn), resume_at);
    }

    /// Takes a parked or stranded task out of its pool.
    pub(crate) fn pack(&mut self, pool: &mut Pool<'_>, is_held: bool) -> Stray {
        let mut runs = [(0, 0); MAX_RUNS];
        for (place, run) in runs.iter_mut().zip(self.bytes.runs(pool)) {
            *place = (run.start, run.end);
        }
        self.bytes.reset(pool, self.bytes.prefix());
        Stray {
            task: self.clone(),
            is_held,
            runs,
        }
    }

    /// Makes a stranded task this connection's. One that is not reassigned is sent again.
    pub(crate) fn resume(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        cmd_sn: CmdSn,
        is_reassigned: bool,
    ) {
        self.stage = Stage::Sent(cmd_sn);
        // Section 11.5.6: data past ExpDataSN is discarded. Out of order, it cannot be told from
        // the rest, and stays until it comes again.
        if !self.is_write() && cx.params.pdus_in_order && cx.params.sequences_in_order {
            self.bytes.reset(cx.pool, self.bytes.prefix());
        }
        // LIO sends R2Ts for a write that it has not acknowledged, and discards them with it.
        if !is_reassigned {
            self.numbers.reset(cx.pool, 0);
            self.next_number = 0;
        }
        self.repair.segment_length = cx.params.max_recv_segment;
        self.repair.must_resend_command = !is_reassigned;
        self.repair.retries.wait_from(cx.now);
        self.moves.awaits_first_r2t = is_reassigned;
        // A target can end a connection over a digest that a changing buffer has spoilt.
        self.command.is_retry = true;
    }

    /// The ExpDataSN of its TASK REASSIGN: the next DataSN of a read, or R2TSN of a write.
    pub(crate) fn exp_data_sn(&self) -> u32 {
        self.numbers.prefix()
    }
}
