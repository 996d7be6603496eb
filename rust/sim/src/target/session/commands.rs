// SPDX-License-Identifier: GPL-2.0

//! A command's way through the target: ordering, data, execution and status.

use super::Session;
use crate::{
    target::{disk::Reply, read, write::Write, Target},
    wire::{at, precedes, Pdu},
};
use rand::Rng;

#[derive(PartialEq, Eq)]
enum Stage {
    /// A command with a lower number has not arrived.
    Early,
    Gathering,
    Ready,
    Held,
    Answered,
}

pub(super) struct Task {
    pub(super) command: Pdu,
    stage: Stage,
    write: Write,
    /// When it last asked for data, or began to expect some.
    asked_at: u64,
    pub(super) reply: Reply,
    /// Its Data-In or R2T PDUs, by their number.
    pub(super) sent: Vec<Pdu>,
    /// The first DataSN that has not been acknowledged.
    pub(super) acknowledged: u32,
}

impl Task {
    pub(super) fn is_answered(&self) -> bool {
        self.stage == Stage::Answered
    }

    fn cdb(&self) -> Vec<u8> {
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
    pub(super) fn handle_command(&mut self, target: &mut Target, command: Pdu) {
        let (itt, cmd_sn) = (command.itt(), command.word(at::CMD_SN));
        target.check(!command.is_immediate(), "an immediate command");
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
        let write = match command.has(0x20) {
            true => Write::new(target, &self.login.params, &command),
            false => Write::default(),
        };
        let task = Task {
            command,
            stage: Stage::Early,
            write,
            asked_at: self.now,
            reply: Ok(Vec::new()),
            sent: Vec::new(),
            acknowledged: 0,
        };
        self.tasks.insert(itt, task);
        target.report.outstanding += 1;
        target.report.most_outstanding = target
            .report
            .most_outstanding
            .max(target.report.outstanding);
        self.take_number(target, cmd_sn, Some(itt));
    }

    /// Counts a CmdSN as received, and starts what is then in order.
    pub(super) fn take_number(&mut self, target: &mut Target, cmd_sn: u32, itt: Option<u32>) {
        self.early.insert(cmd_sn, itt);
        while let Some(itt) = self.early.remove(&self.exp_cmd_sn) {
            self.exp_cmd_sn = self.exp_cmd_sn.wrapping_add(1);
            if let Some((itt, task)) = itt.and_then(|itt| Some((itt, self.tasks.get_mut(&itt)?))) {
                task.stage = Stage::Gathering;
                self.running += 1;
                self.gather(target, itt);
            }
        }
        self.run_reset(target);
    }

    pub(super) fn handle_data_out(&mut self, target: &mut Target, pdu: &Pdu) {
        self.last_data_out = self.now;
        // Its command may have been rejected, lost or aborted.
        let Some(task) = self.tasks.get_mut(&pdu.itt()) else {
            return;
        };
        if !task.write.handle_data(target, &self.login.params, pdu) && !self.retransmits() {
            return self.close(target);
        }
        self.gather(target, pdu.itt());
    }

    fn gather(&mut self, target: &mut Target, itt: u32) {
        let task = self.tasks.get_mut(&itt).unwrap();
        if task.stage != Stage::Gathering {
            return;
        }
        let first_new = task.sent.len();
        while let Some(r2t) = task.write.poll_r2t(
            target,
            &self.login.params,
            &task.command,
            task.sent.len() as u32,
        ) {
            task.asked_at = self.now;
            task.sent.push(r2t);
        }
        if task.write.is_complete() {
            task.stage = Stage::Ready;
            self.ready.insert((
                self.now + target.rng.gen_range(0..=target.options.latency_ms),
                itt,
            ));
        }
        let r2ts = task.sent[first_new..].to_vec();
        for r2t in r2ts {
            self.send(target, r2t);
        }
    }

    pub(super) fn check_sequences(&mut self, target: &mut Target) {
        let timeout = target.options.sequence_timeout_ms;
        if !self.retransmits() || self.now < self.last_data_out + timeout {
            return;
        }
        let is_stalled =
            |task: &Task| task.stage == Stage::Gathering && self.now >= task.asked_at + timeout;
        for itt in self.tags_where(is_stalled) {
            self.tasks.get_mut(&itt).unwrap().write.handle_timeout();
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

    fn tags_where(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<u32> {
        self.tasks
            .iter()
            .filter(|(_, task)| is_wanted(task))
            .map(|(&itt, _)| itt)
            .collect()
    }

    pub(super) fn run_ready(&mut self, target: &mut Target) {
        while self
            .ready
            .first()
            .is_some_and(|&(time, _)| time <= self.now)
        {
            let (_, itt) = self.ready.pop_first().unwrap();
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
            *target.report.executed.entry(cdb[0]).or_default() += 1;
            task.reply =
                target
                    .disks
                    .execute(&target.options, task.command.lun(), &cdb, &task.write.data);
            task.stage = Stage::Answered;
            let mut pdus = read::answer(
                target,
                &self.login.params,
                &task.command,
                &task.reply,
                target.options.status_in_data,
            );
            self.running -= 1;
            target.report.outstanding -= 1;

            let status = pdus.pop().unwrap();
            pdus.iter().for_each(|pdu| self.send(target, pdu.clone()));
            pdus.push(self.respond(target, status));
            pdus.retain(|pdu| pdu.opcode() == crate::wire::opcode::DATA_IN);
            self.tasks.get_mut(&itt).unwrap().sent.extend(pdus);
        }
    }

    /// Ends the unanswered commands that `is_affected` picks, and says whether there were any.
    pub(super) fn abort_where(
        &mut self,
        target: &mut Target,
        is_affected: impl Fn(&Pdu) -> bool,
    ) -> bool {
        let tags = self.tags_where(|task| !task.is_answered() && is_affected(&task.command));
        for itt in &tags {
            self.running -= usize::from(self.tasks.remove(itt).unwrap().stage != Stage::Early);
            self.aborted.insert(*itt);
            target.report.outstanding -= 1;
        }
        !tags.is_empty()
    }
}
