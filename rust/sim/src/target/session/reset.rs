// SPDX-License-Identifier: GPL-2.0

//! Models resets, which reach the tasks of all connections (sections 4.2.2.3, 4.2.3.3 and 4.2.3.4).

use super::{
    commands::Task,
    manage::{function, COMPLETE, UNIT_RESET},
    Session,
};
use crate::{
    target::{Habit, Target},
    wire::{at, opcode, precedes, Pdu, FINAL, NO_TAG},
};
use std::collections::BTreeSet;

const TASK_TERMINATION: u8 = 5;

const SOLICIT_INTERVAL_MS: u64 = 1000;
/// A connection that holds a fence up for this long is dropped.
const FENCE_TIMEOUT_MS: u64 = 10_000;

/// A Response Fence. No command for its units is answered while it stands.
pub(super) struct Fence {
    /// Connections, and the ExpStatSN that each has to reach.
    awaited: Vec<(usize, u32)>,
    /// The request to answer then. Without one, it is the answer's acknowledgement that is awaited.
    request: Option<(usize, Pdu)>,
    /// The unit that is reset, unless all are.
    lun: Option<[u8; 8]>,
    since: u64,
    solicit_at: u64,
}

impl Fence {
    pub(super) fn holds_up(&self, task: &Task) -> bool {
        self.lun.is_none_or(|lun| lun == task.command.lun())
    }
}

fn is_affected(request: &Pdu, task: &Task) -> bool {
    precedes(task.command.word(at::CMD_SN), request.word(at::CMD_SN))
        && (function(request) != UNIT_RESET || task.command.lun() == request.lun())
}

impl Session {
    pub(super) fn handle_reset(&mut self, id: usize, request: Pdu) {
        if self.terms.fast_abort {
            let tags = self.tags_where(|task| task.connection == id && is_affected(&request, task));
            self.connection(id).silenced.extend(tags);
        }
        self.resets.push_back((id, request));
    }

    /// A reset acts once every command before it has arrived.
    pub(super) fn run_resets(&mut self, target: &mut Target) {
        while self.pass_fence(target) {
            let is_due =
                |(_, request): &(usize, Pdu)| !precedes(self.exp_cmd_sn, request.word(at::CMD_SN));
            let Some(index) = self.resets.iter().position(is_due) else {
                return;
            };
            let (id, request) = self.resets.remove(index).unwrap();
            let is_waiting =
                |task: &Task| is_affected(&request, task) && self.is_behind(target, task);
            let is_behind_ordered = self.tasks.values().any(is_waiting);
            target.crash_if(Habit::CrashesOnResetBehindOrdered, is_behind_ordered);
            let aborted = self.abort_where(target, |task| is_affected(&request, task));
            let mut others = self.live();
            others.retain(|&other| other != id);
            if self.terms.fast_abort {
                let units: BTreeSet<_> = aborted
                    .iter()
                    .filter(|task| others.contains(&task.connection))
                    .map(|task| (task.connection, task.command.lun()))
                    .collect();
                units
                    .into_iter()
                    .for_each(|(other, lun)| self.announce_termination(target, other, lun));
            }
            let lun = (function(&request) == UNIT_RESET).then(|| request.lun());
            target.reset_leftovers(self.nexus.0, lun);
            self.raise_fence(&others, lun, Some((id, request)));
        }
    }

    fn announce_termination(&mut self, target: &mut Target, id: usize, lun: [u8; 8]) {
        let message = Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG)
            .with_bytes(at::LUN, &lun)
            .with_bytes(36, &[TASK_TERMINATION]);
        let stat_sn = self.respond(target, id, message);
        self.connection(id).terminations.push((stat_sn, lun));
    }

    pub(super) fn acknowledge_termination(&mut self, target: &mut Target, id: usize, nop: &Pdu) {
        let terminations = &mut self.connection(id).terminations;
        let answered = terminations.iter().position(|&(stat_sn, lun)| {
            lun == nop.lun() && precedes(stat_sn, nop.word(at::EXP_STAT_SN))
        });
        // One with a transfer tag answers a NOP-In.
        if let Some(index) = answered.filter(|_| nop.word(at::TTT) == NO_TAG) {
            terminations.remove(index);
            target.report.task_terminations_acknowledged += 1;
        }
    }

    fn raise_fence(&mut self, ids: &[usize], lun: Option<[u8; 8]>, request: Option<(usize, Pdu)>) {
        let awaited = ids
            .iter()
            .map(|id| (*id, self.connections[id].stat_sn))
            .collect();
        self.fence = Some(Fence {
            awaited,
            request,
            lun,
            since: self.now,
            solicit_at: self.now,
        });
    }

    /// Moves the fence on, and says whether it is gone.
    fn pass_fence(&mut self, target: &mut Target) -> bool {
        while let Some(mut fence) = self.fence.take() {
            fence.awaited.retain(|(id, stat_sn)| {
                self.connections.get(id).is_some_and(|connection| {
                    connection.is_live() && precedes(connection.exp_stat_sn, *stat_sn)
                })
            });
            if self.now >= fence.since + FENCE_TIMEOUT_MS {
                fence
                    .awaited
                    .drain(..)
                    .for_each(|(id, _)| self.handle_loss(target, id, self.now));
            }
            if !fence.awaited.is_empty() {
                if self.now >= fence.solicit_at {
                    fence.solicit_at = self.now + SOLICIT_INTERVAL_MS;
                    fence
                        .awaited
                        .iter()
                        .for_each(|&(id, _)| self.send_nop(target, id, true));
                }
                self.fence = Some(fence);
                return false;
            }
            let live = self.live();
            if let Some((id, request)) = fence.request.filter(|(id, _)| live.contains(id)) {
                self.answer_management(target, id, &request, COMPLETE);
                // On a single connection nothing can overtake the answer.
                if live.len() > 1 {
                    self.raise_fence(&[id], fence.lun, None);
                }
            }
        }
        true
    }
}
