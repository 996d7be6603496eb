// SPDX-License-Identifier: GPL-2.0

//! Models TASK REASSIGN (RFC 7143, sections 7.2.2 and 11.5.6).

use super::{
    manage::{COMPLETE, NO_SUCH_TASK},
    Session, TOO_MANY_IMMEDIATE,
};
use crate::{
    target::{read, Policy, Target},
    wire::{at, opcode, Pdu},
};

const STILL_ALLEGIANT: u8 = 3;
const NOT_SUPPORTED: u8 = 4;

/// A target need not take any number of immediate requests.
const MOST_UNANSWERED: usize = 64;

impl Session {
    pub(super) fn handle_reassign(&mut self, target: &mut Target, id: usize, request: &Pdu) {
        target.check(
            self.unanswered_reassigns(target, id) < MOST_UNANSWERED,
            "too many TASK REASSIGNs are unanswered",
        );
        let now = self.now;
        let is_burst = self.connection(id).last_reassign.replace(now) == Some(now);
        if is_burst && target.options.rejects_bursts {
            return self.reject(target, id, request, TOO_MANY_IMMEDIATE);
        }
        let itt = request.word(at::TTT);
        let is_free = self
            .tasks
            .get(&itt)
            .map(|task| self.connections[&task.connection].is_logged_out());
        target.check(is_free != Some(false), "TASK REASSIGN before the logout");
        let result = match (target.options.reassign, is_free) {
            (Policy::Ignore, _) => return self.connection(id).ignored_reassigns += 1,
            (policy, _) if policy == Policy::Refuse || !self.recovers_connections() => {
                NOT_SUPPORTED
            }
            (_, None) => NO_SUCH_TASK,
            (_, Some(false)) => STILL_ALLEGIANT,
            (_, Some(true)) => COMPLETE,
        };
        let stat_sn = self.answer_management(target, id, request, result);
        self.connection(id).reassign_answers.insert(stat_sn);
        if result == COMPLETE {
            target.report.reassigned += 1;
            self.resume(target, id, itt, request.word(at::EXP_DATA_SN));
        }
    }

    /// How many requests the initiator cannot have seen answered.
    fn unanswered_reassigns(&self, target: &Target, id: usize) -> usize {
        let connection = &self.connections[&id];
        let answers = &connection.reassign_answers;
        let unseen = if target.options.is_lossless {
            answers.len()
        } else {
            let queued = target.transports[&id].outgoing.iter();
            queued
                .filter(|(pdu, _)| {
                    pdu.opcode() == opcode::TMF_RESPONSE && answers.contains(&pdu.word(at::STAT_SN))
                })
                .count()
        };
        connection.ignored_reassigns + unseen
    }

    fn resume(&mut self, target: &mut Target, id: usize, itt: u32, exp_data_sn: u32) {
        let connection = self.connection(id);
        connection.aborted.remove(&itt);
        connection.silenced.remove(&itt);
        let segment = connection.params.max_recv_segment as usize;
        let task = self.tasks.get_mut(&itt).unwrap();
        (task.connection, task.stat_sn) = (id, None);
        let is_write = task.command.has(0x20);
        let least = if is_write {
            0
        } else {
            task.acknowledged.max(task.resumed_at)
        };
        let is_possible =
            exp_data_sn == 0 || (least..=task.transmitted as u32).contains(&exp_data_sn);
        if target.check(is_possible, "an impossible ExpDataSN") {
            task.resumed_at = task.resumed_at.max(exp_data_sn);
        }
        if is_write && target.options.restarts_r2t_sn {
            task.sent.clear();
            task.resumed_at = 0;
        }
        if !task.is_answered() {
            task.write.abandon_sequences();
            return self.gather(target, itt);
        }
        let needed = task
            .sent
            .len()
            .min(task.acknowledged.max(task.resumed_at) as usize);
        let mut first = if target.options.resends_all {
            task.acknowledged as usize
        } else {
            needed
        };
        if task
            .sent
            .iter()
            .skip(first)
            .any(|pdu| pdu.data.len() > segment)
        {
            // What has been acknowledged keeps its numbers, so it cannot be cut anew.
            first = needed;
            read::shorten(&mut task.sent, first, segment);
        }
        self.send_answer(target, itt, first);
    }
}
