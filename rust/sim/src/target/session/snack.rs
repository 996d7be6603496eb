// SPDX-License-Identifier: GPL-2.0

//! Retransmission at the target (RFC 7143, section 11.16).

use super::{Session, PROTOCOL_ERROR, SNACK_REJECT};
use crate::{
    target::{read, Policy, Target},
    wire::{at, Pdu, NO_TAG},
};

impl Session {
    pub(super) fn handle_snack(&mut self, target: &mut Target, snack: &Pdu) {
        target.check(self.retransmits(), "a SNACK at level 0");
        let kind = snack.bhs[1] & 0x0f;
        target.check(
            (snack.itt() == NO_TAG) == matches!(kind, 1 | 2),
            "the wrong ITT for the SNACK type",
        );
        let replicas = match (kind, target.options.snack) {
            (2, _) => self.acknowledge_data(target, snack),
            (_, Policy::Ignore) => return,
            (_, Policy::Refuse) => return self.reject(target, snack, SNACK_REJECT),
            (0, _) => self.data_replicas(snack),
            (1, _) => self.status_replicas(snack),
            _ => self.resegment(target, snack),
        };
        match replicas {
            Some(replicas) => replicas.into_iter().for_each(|pdu| self.send(target, pdu)),
            None => {
                target.check(
                    self.aborted.contains(&snack.itt()),
                    "a SNACK for what was acknowledged or never sent",
                );
                self.reject(target, snack, PROTOCOL_ERROR);
            }
        }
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
            (0, 0) => task.acknowledged as usize..task.sent.len(),
            (first, 0) => first..task.sent.len(),
            (first, count) => first..first + count,
        };
        task.sent
            .get(run.clone())
            .filter(|_| !run.is_empty() && run.start >= task.acknowledged as usize)
            .map(<[Pdu]>::to_vec)
    }

    fn status_replicas(&self, snack: &Pdu) -> Option<Vec<Pdu>> {
        let first = self
            .unacknowledged
            .iter()
            .position(|pdu| pdu.word(at::STAT_SN) == snack.word(at::BEG_RUN))?;
        let replicas: Vec<_> = self
            .unacknowledged
            .iter()
            .skip(first)
            .take(snack.word(at::RUN_LENGTH) as usize)
            .cloned()
            .collect();
        (replicas.len() == snack.word(at::RUN_LENGTH) as usize).then_some(replicas)
    }

    /// Sends a read's data again in the current segment length, and a response with the SNACK's tag.
    fn resegment(&mut self, target: &mut Target, snack: &Pdu) -> Option<Vec<Pdu>> {
        let task = self.tasks.get_mut(&snack.itt())?;
        let status = self
            .unacknowledged
            .iter_mut()
            .find(|pdu| pdu.is_status() && pdu.itt() == snack.itt())?;
        let mut pdus = read::answer(
            target,
            &self.login.params,
            &task.command,
            &task.reply,
            false,
        );
        *status = pdus
            .pop()?
            .with(at::TTT, snack.word(at::TTT))
            .with(at::STAT_SN, status.word(at::STAT_SN));
        task.sent.clone_from(&pdus);
        pdus.push(status.clone());
        Some(pdus)
    }
}
