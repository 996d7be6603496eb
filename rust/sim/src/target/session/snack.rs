// SPDX-License-Identifier: GPL-2.0

//! Models retransmission at the target (RFC 7143, section 11.16).

use super::{Session, PROTOCOL_ERROR, SNACK_REJECT};
use crate::{
    target::{read, Policy, Target},
    wire::{at, Pdu, NO_TAG},
};

impl Session {
    pub(super) fn handle_snack(&mut self, target: &mut Target, id: usize, snack: &Pdu) {
        target.check(self.retransmits(), "a SNACK at level 0");
        let kind = snack.bhs[1] & 0x0f;
        target.check(
            (snack.itt() == NO_TAG) == matches!(kind, 1 | 2),
            "the wrong ITT for the SNACK type",
        );
        let itt = if kind == 2 {
            snack.word(at::TTT)
        } else {
            snack.itt()
        };
        if !self.check_allegiance(target, id, itt) || (kind == 0 && !self.check_run(target, snack))
        {
            return self.reject(target, id, snack, PROTOCOL_ERROR);
        }
        let replicas = match (kind, target.options.snack) {
            (2, _) => self.acknowledge_data(target, snack),
            (_, Policy::Ignore) => return,
            (_, Policy::Refuse) => return self.reject(target, id, snack, SNACK_REJECT),
            (0, _) => self.data_replicas(snack),
            (1, _) => self.status_replicas(id, snack),
            _ => self.resegment(target, id, snack),
        };
        match replicas {
            Some(replicas) => replicas
                .into_iter()
                .for_each(|pdu| self.send(target, id, pdu)),
            None => {
                target.check(
                    self.connections[&id].aborted.contains(&snack.itt()),
                    "a SNACK for what was acknowledged or never sent",
                );
                self.reject(target, id, snack, PROTOCOL_ERROR);
            }
        }
    }

    /// Section 7.2.2: a reassignment's ExpDataSN acknowledges what is below it.
    fn check_run(&self, target: &mut Target, snack: &Pdu) -> bool {
        let first = snack.word(at::BEG_RUN);
        let wants_all = first == 0 && snack.word(at::RUN_LENGTH) == 0;
        target.check(
            wants_all
                || self
                    .tasks
                    .get(&snack.itt())
                    .is_none_or(|task| first >= task.resumed_at),
            "a SNACK below the reassignment's ExpDataSN",
        )
    }

    /// The A bit's transfer tag is the task's own tag.
    fn acknowledge_data(&mut self, target: &mut Target, snack: &Pdu) -> Option<Vec<Pdu>> {
        target.report.data_acks += 1;
        let task = self
            .tasks
            .get_mut(&snack.word(at::TTT))
            .filter(|task| task.command.lun() == snack.lun())?;
        task.acknowledged = snack.word(at::BEG_RUN);
        Some(Vec::new())
    }

    fn data_replicas(&self, snack: &Pdu) -> Option<Vec<Pdu>> {
        let task = self.tasks.get(&snack.itt())?;
        let run = match (
            snack.word(at::BEG_RUN) as usize,
            snack.word(at::RUN_LENGTH) as usize,
        ) {
            (0, 0) => task.acknowledged.max(task.resumed_at) as usize..task.sent.len(),
            (first, 0) => first..task.sent.len(),
            (first, count) => first..first + count,
        };
        task.sent
            .get(run.clone())
            .filter(|_| !run.is_empty() && run.start >= task.acknowledged as usize)
            .map(<[Pdu]>::to_vec)
    }

    fn status_replicas(&self, id: usize, snack: &Pdu) -> Option<Vec<Pdu>> {
        let first = self.connections[&id]
            .unacknowledged
            .iter()
            .position(|pdu| pdu.word(at::STAT_SN) == snack.word(at::BEG_RUN))?;
        let replicas: Vec<_> = self.connections[&id]
            .unacknowledged
            .iter()
            .skip(first)
            .take(snack.word(at::RUN_LENGTH) as usize)
            .cloned()
            .collect();
        (replicas.len() == snack.word(at::RUN_LENGTH) as usize).then_some(replicas)
    }

    /// Sends a read's data again in the current segment length, and a response with the SNACK's tag.
    fn resegment(&mut self, target: &mut Target, id: usize, snack: &Pdu) -> Option<Vec<Pdu>> {
        let task = self.tasks.get_mut(&snack.itt())?;
        let connection = self.connections.get_mut(&id)?;
        let status = connection
            .unacknowledged
            .iter_mut()
            .find(|pdu| pdu.is_status() && pdu.itt() == snack.itt())?;
        let mut pdus = read::answer(
            target,
            &connection.params,
            &task.command,
            &task.outcome,
            false,
        );
        *status = pdus
            .pop()?
            .with(at::TTT, snack.word(at::TTT))
            .with(at::STAT_SN, status.word(at::STAT_SN));
        task.sent.clone_from(&pdus);
        (task.resumed_at, task.transmitted) = (0, task.transmitted.max(pdus.len()));
        pdus.push(status.clone());
        Some(pdus)
    }
}
