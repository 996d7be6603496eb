// SPDX-License-Identifier: GPL-2.0

//! Models a command's way through the target: ordering, data, execution and status.

use super::Session;
use crate::{
    target::{outcome::Outcome, read, reply::ILLEGAL_REQUEST, write::Write, Habit, Target},
    wire::{at, opcode, precedes, Pdu, HAS_STATUS},
};

/// How many commands are answered when the depth of the options is reached, and how long any waits
/// for that.
const BURST: usize = 16;
const DEPTH_PATIENCE_MS: u64 = 5000;

#[derive(PartialEq, Eq)]
pub(super) enum Stage {
    /// A command with a lower number has not arrived.
    Early,
    Gathering,
    Ready,
    Held,
    Answered,
}

pub(super) struct Task {
    pub(super) command: Pdu,
    /// The connection that it is allegiant to, or last was.
    pub(super) connection: usize,
    /// What its LUN led to when it arrived.
    pub(super) volume: Option<u16>,
    pub(super) stage: Stage,
    /// Its place among all commands that have reached the backend, and when it is to be executed.
    pub(super) serial: u64,
    pub(super) due: u64,
    pub(super) write: Write,
    /// When it last asked for data, or began to expect some.
    asked_at: u64,
    pub(super) outcome: Outcome,
    /// How often it has been executed, as this task and as those that it is the SCSI retry of.
    executions: u32,
    /// That of its status on its connection.
    pub(super) stat_sn: Option<u32>,
    /// Its Data-In or R2T PDUs, by their number.
    pub(super) sent: Vec<Pdu>,
    /// The first DataSN that has not been acknowledged.
    pub(super) acknowledged: u32,
    /// The highest ExpDataSN of its reassignments.
    pub(super) resumed_at: u32,
    /// The highest ExpDataSN that the initiator can have reached.
    pub(super) transmitted: usize,
}

impl Task {
    pub(super) fn is_answered(&self) -> bool {
        self.stage == Stage::Answered
    }

    pub(super) fn cdb(&self) -> Vec<u8> {
        let extension = match self.command.ahs[..] {
            [high, low, 1, _, ref rest @ ..] => {
                &rest[..usize::from(u16::from_be_bytes([high, low])) - 1]
            }
            _ => &[],
        };
        [&self.command.bhs[32..], extension].concat()
    }
}

impl Session {
    pub(super) fn handle_command(&mut self, target: &mut Target, id: usize, command: Pdu) {
        let (itt, cmd_sn) = (command.itt(), command.word(at::CMD_SN));
        target.check(!command.is_immediate(), "an immediate command");
        self.note_arrival(target, id, &command);
        if !command.is_data_intact {
            return;
        }
        if precedes(cmd_sn, self.exp_cmd_sn) || self.early.contains_key(&cmd_sn) {
            target.check(self.retransmits(), "a command was sent twice at level 0");
            return;
        }
        if !target.check(
            !precedes(self.max_cmd_sn, cmd_sn),
            "a command outside the window",
        ) || !target.check(
            self.tasks.get(&itt).is_none_or(Task::is_answered),
            "a tag is in use",
        ) {
            return;
        }
        let connection = self.connection(id);
        connection.aborted.remove(&itt);
        connection.silenced.remove(&itt);
        *target
            .report
            .commands_by_cid
            .entry(connection.cid)
            .or_default() += 1;
        let write = match command.has(0x20) {
            true => Write::new(target, &connection.params, &command),
            false => Write::default(),
        };
        let task = Task {
            volume: target.volume_of(command.lun()),
            serial: 0,
            due: 0,
            command,
            stage: Stage::Early,
            write,
            asked_at: self.now,
            connection: id,
            outcome: Outcome::default(),
            executions: 0,
            stat_sn: None,
            sent: Vec::new(),
            acknowledged: 0,
            resumed_at: 0,
            transmitted: 0,
        };
        self.tasks.insert(itt, task);
        target.report.outstanding += 1;
        target.report.most_outstanding = target
            .report
            .most_outstanding
            .max(target.report.outstanding);
        self.take_number(target, id, cmd_sn, Some(itt));
    }

    /// Counts a CmdSN as received, and starts what is then in order.
    pub(super) fn take_number(
        &mut self,
        target: &mut Target,
        id: usize,
        cmd_sn: u32,
        itt: Option<u32>,
    ) {
        if !precedes(cmd_sn, self.exp_cmd_sn) {
            self.early.insert(cmd_sn, (id, itt));
        }
        while let Some((_, itt)) = self.early.remove(&self.exp_cmd_sn) {
            self.exp_cmd_sn = self.exp_cmd_sn.wrapping_add(1);
            if let Some((itt, task)) = itt.and_then(|itt| Some((itt, self.tasks.get_mut(&itt)?))) {
                task.stage = Stage::Gathering;
                self.running += 1;
                self.gather(target, itt);
            }
        }
    }

    /// Checks that a PDU for a task has come on the task's connection.
    pub(super) fn check_allegiance(&self, target: &mut Target, id: usize, itt: u32) -> bool {
        let is_allegiant = self
            .tasks
            .get(&itt)
            .is_none_or(|task| task.connection == id);
        // After an abort, the tag can be in use elsewhere before the old task's PDUs have arrived.
        target.check(
            is_allegiant || self.connections[&id].aborted.contains(&itt),
            "a PDU for a task on another connection",
        );
        is_allegiant
    }

    pub(super) fn handle_data_out(&mut self, target: &mut Target, id: usize, pdu: &Pdu) {
        self.connection(id).last_data_out = self.now;
        target.check(
            !self.connections[&id].silenced.contains(&pdu.itt()),
            "Data-Out after the request under FastAbort",
        );
        if !self.check_allegiance(target, id, pdu.itt()) {
            return;
        }
        // Its command may have been rejected, lost or aborted.
        let Some(task) = self.tasks.get_mut(&pdu.itt()) else {
            return;
        };
        if !task.write.handle_data(target, &self.params, pdu) && !self.retransmits() {
            return self.handle_loss(target, id, self.now);
        }
        self.gather(target, pdu.itt());
    }

    pub(super) fn gather(&mut self, target: &mut Target, itt: u32) {
        let task = self.tasks.get_mut(&itt).unwrap();
        let id = task.connection;
        if task.stage != Stage::Gathering
            || !(self.connections[&id].is_live() || task.write.is_complete())
        {
            return;
        }
        let first_new = task.sent.len();
        while let Some(r2t) =
            task.write
                .poll_r2t(target, &self.params, &task.command, task.sent.len() as u32)
        {
            task.asked_at = self.now;
            task.sent.push(r2t);
        }
        if task.write.is_complete() {
            task.enter_backend(target, self.now);
            self.ready.insert((task.due, itt));
        }
        task.transmitted = task.transmitted.max(task.sent.len());
        let r2ts = task.sent[first_new..].to_vec();
        for r2t in r2ts {
            self.send(target, id, r2t);
        }
    }

    pub(super) fn check_sequences(&mut self, target: &mut Target) {
        let timeout = target.options.sequence_timeout_ms;
        if !self.retransmits() {
            return;
        }
        let is_stalled = |task: &Task| {
            task.stage == Stage::Gathering && {
                let connection = &self.connections[&task.connection];
                connection.is_live()
                    && self.now >= task.asked_at.max(connection.last_data_out) + timeout
            }
        };
        for itt in self.tags_where(is_stalled) {
            self.tasks.get_mut(&itt).unwrap().write.abandon_sequences();
            self.gather(target, itt);
        }
    }

    pub(super) fn release_held(&mut self, target: &Target) {
        for itt in self.tags_where(|task| {
            task.stage == Stage::Held && !target.options.held.contains(&task.command.bhs[32])
        }) {
            self.tasks.get_mut(&itt).unwrap().stage = Stage::Ready;
            self.ready.insert((self.now, itt));
        }
    }

    pub(super) fn tags_where(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<u32> {
        self.tasks
            .iter()
            .filter(|(_, task)| is_wanted(task))
            .map(|(&itt, _)| itt)
            .collect()
    }

    /// The next command to execute, of those that have been ready since `by`.
    fn next_ready(&self, target: &Target, by: u64) -> Option<(u64, u32)> {
        let mut due = self
            .ready
            .iter()
            .copied()
            .take_while(|&(time, _)| time <= by);
        due.find(|(_, itt)| {
            self.tasks.get(itt).is_none_or(|task| {
                let is_fenced = self.fence.as_ref().is_some_and(|one| one.holds_up(task));
                !is_fenced && !self.is_behind(target, task)
            })
        })
    }

    pub(super) fn run_ready(&mut self, target: &mut Target) {
        let (mut allowance, by) = match target.options.depth {
            0 => (usize::MAX, self.now),
            depth if self.ready.len() >= depth => (BURST, self.now),
            _ => (usize::MAX, self.now.saturating_sub(DEPTH_PATIENCE_MS)),
        };
        while let Some((time, itt)) = self.next_ready(target, by).filter(|_| allowance > 0) {
            allowance -= 1;
            self.ready.remove(&(time, itt));
            let Some(task) = self
                .tasks
                .get_mut(&itt)
                .filter(|task| task.stage == Stage::Ready)
            else {
                continue;
            };
            let cdb = task.cdb();
            if target.options.held.contains(&cdb[0]) {
                task.stage = Stage::Held;
                continue;
            }
            task.executions = target.count_execution(&task.command, &task.write.data);
            task.outcome = match task.is_ordered() && target.options.has(Habit::RefusesOrdered) {
                true => Err((ILLEGAL_REQUEST, 0x49)).into(),
                false => target.execute(task.command.lun(), task.volume, &cdb, &task.write.data),
            };
            task.stage = Stage::Answered;
            let params = &self.connections[&task.connection].params;
            let mut pdus = read::answer(
                target,
                params,
                &task.command,
                &task.outcome,
                target.options.status_in_data,
            );
            pdus.retain(|pdu| pdu.opcode() == opcode::DATA_IN);
            let first = task.sent.len();
            task.sent.extend(pdus);
            self.running -= 1;
            target.report.outstanding -= 1;
            self.send_answer(target, itt, first);
        }
    }

    /// Sends a task's Data-In from the number `first` on, and its status with a new StatSN.
    pub(super) fn send_answer(&mut self, target: &mut Target, itt: u32, first: usize) {
        let task = &self.tasks[&itt];
        let id = task.connection;
        if !self.connections[&id].is_live() {
            return;
        }
        let is_data = |pdu: &&Pdu| pdu.opcode() == opcode::DATA_IN;
        let mut pdus: Vec<_> = task
            .sent
            .iter()
            .skip(first)
            .filter(is_data)
            .cloned()
            .collect();
        let status = match pdus.last() {
            Some(last) if last.has(HAS_STATUS) => pdus.pop().unwrap(),
            _ => read::response(
                &task.command,
                &task.outcome,
                task.sent.iter().filter(is_data).count(),
            ),
        };
        pdus.into_iter().for_each(|pdu| self.send(target, id, pdu));
        let stat_sn = self.respond(target, id, status);
        let task = self.tasks.get_mut(&itt).unwrap();
        task.stat_sn = Some(stat_sn);
        task.transmitted = task.transmitted.max(task.sent.len());
        if let Some(last) = task.sent.last_mut().filter(|last| last.is_status()) {
            last.set(at::STAT_SN, stat_sn);
        }
    }

    /// Ends the tasks that `is_affected` picks, unless their status is on its way.
    pub(super) fn abort_where(
        &mut self,
        target: &mut Target,
        is_affected: impl Fn(&Task) -> bool,
    ) -> Vec<Task> {
        let tags = self.tags_where(|task| {
            is_affected(task)
                && !(task.is_answered() && self.connections[&task.connection].is_live())
        });
        let tasks: Vec<_> = tags
            .iter()
            .filter_map(|itt| self.tasks.remove(itt))
            .collect();
        for task in tasks.iter().filter(|task| task.is_answered()) {
            target.note_unconfirmed(&task.command, &task.write.data, task.executions);
        }
        for task in tasks.iter().filter(|task| !task.is_answered()) {
            match self.early.get_mut(&task.command.word(at::CMD_SN)) {
                Some((_, itt)) => *itt = None,
                None => self.running -= 1,
            }
            self.connection(task.connection)
                .aborted
                .insert(task.command.itt());
            target.report.outstanding -= 1;
        }
        tasks
    }
}
