// SPDX-License-Identifier: GPL-2.0

//! Stands in for the SCSI layer's side of a session: commands, their completions and their timeouts.

use super::{Datamover, Finished, Initiator};
use proto::{
    cid::{Cid, PerConnection},
    command::{Command, Lun, TaskId},
    connection::{Function, Managed},
    gate::Pass,
    host::Host,
    placement::{Choice, Load},
    session::{Event, Refusal},
    time::Millis,
};

/// The hardware queues from this number on are polled ones.
const FIRST_POLL_QUEUE: u32 = 12;

impl Initiator {
    /// Submits a command from a hardware queue. On odd queues it loses the race with a supervisor
    /// that runs at the same time.
    pub fn submit(&mut self, queue: u32, command: Command, buffer: &[u8]) -> Option<TaskId> {
        let current = self.session.choice();
        let choice = if queue % 2 == 1 {
            self.racing_choice()
        } else {
            current
        };
        let mut loads = PerConnection::<Load>::default();
        for datamover in self.host.datamovers() {
            loads[datamover.cid] = Load::new(datamover.state.load(), !datamover.is_writable());
        }
        let next_turn = || {
            self.turn += 1;
            self.turn
        };
        let cid = choice.choose(
            queue,
            queue >= FIRST_POLL_QUEUE,
            || command.may_change_medium(),
            next_turn,
            |cid| loads[cid],
        );
        if self.observed.are_disks_going || current.forbids(cid, || command.may_change_medium()) {
            return None;
        }
        self.queue(cid, command, buffer)
    }

    /// What a command sees that loses the race with the supervisor.
    fn racing_choice(&self) -> Choice {
        match self.earlier_choice {
            (earlier, then) if then == self.now() => earlier,
            _ => self.session.choice(),
        }
    }

    /// Whether only a command that loses the race with the supervisor can still choose `cid`.
    pub fn has_just_stopped_choosing(&self, cid: Cid) -> bool {
        self.racing_choice().usable().contains(cid) && !self.session.choice().usable().contains(cid)
    }

    /// Gives a connection a command, through the gate unless its disk has a pass.
    fn queue(&mut self, cid: Cid, command: Command, buffer: &[u8]) -> Option<TaskId> {
        let old = *self.passes.get(&command.lun).unwrap_or(&Pass::UNGUARDED);
        if let Some(new) = old.renew(self.host.generation(), self.now()) {
            self.passes.insert(command.lun, new);
            return self.datamover(cid).submit(command, buffer);
        }
        let command = self.shared.commands().prepare(command, buffer)?;
        let new = self.with_session(|session, cx| session.handle_command(cx, cid, &command, old));
        self.passes.insert(command.lun, new.ok()?);
        Some(self.shared.commands().begin(command, buffer))
    }

    /// Tells the machine of the commands that have ended, and of what that ends in turn.
    pub(super) fn hear_completions(&mut self) {
        loop {
            self.host.datamovers().for_each(Datamover::collect);
            let Some(completion) = self.shared.commands().poll_unheard() else {
                return;
            };
            if self.with_session(|session, cx| session.handle_completion(cx, &completion)) {
                self.handle(Event::Completed).unwrap();
            }
        }
    }

    /// The commands that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<Finished> {
        self.hear_completions();
        std::mem::take(&mut self.shared.commands().finished)
    }

    /// Whether the gate can tell a disk's volume from another.
    pub fn knows_volume(&self, lun: Lun) -> bool {
        self.disks
            .iter()
            .any(|unit| unit.lun() == lun && unit.is_named())
    }

    /// A command's SCSI timeout has expired. Says whether it gets another period.
    pub fn handle_overdue(&mut self, id: TaskId) -> bool {
        self.with_session(|session, cx| session.handle_overdue(cx, id))
    }

    /// Starts a function of the error handler's.
    pub fn manage(&mut self, function: Function, timeout: Millis) -> Result<(), Refusal> {
        self.handle(Event::Manage(function, timeout))
    }

    /// The result of that function, once.
    pub fn poll_managed(&mut self) -> Option<Managed> {
        let result = self.session.poll_managed()?;
        self.handle(Event::Completed).unwrap();
        self.hear_completions();
        Some(result)
    }
}
