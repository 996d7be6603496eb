// SPDX-License-Identifier: GPL-2.0

//! The session as a SCSI host: commands come in, and the error handler asks for them back.

use crate::{
    session::{now, task_id, Session},
    settings::Settings,
    transmit::Path,
};
use proto::{
    command::{Cdb, Command, Direction, Lun},
    connection::{Function, Managed},
    failure::Failure,
    session::Admission,
    time::Millis,
};
use sys::scsi::{self, Busy, DeviceLimits, Request, Reset, Ticket};

#[inline]
fn command_of(request: &Request) -> Command {
    Command {
        id: task_id(request.ticket),
        lun: Lun::from_linux(request.lun),
        cdb: Cdb::new(request.cdb, request.cdb_len),
        direction: match request.direction {
            scsi::Direction::None => Direction::None,
            scsi::Direction::Read => Direction::Read,
            scsi::Direction::Write => Direction::Write,
        },
        length: request.length,
        min_length: request.min_length,
        is_retry: request.is_retry,
    }
}

impl scsi::Driver for Session {
    fn queue(&self, request: &Request) -> Result<(), Busy> {
        let (command, time) = (command_of(request), now());
        let microseconds = sys::time::now_us();
        let mut core = self.core.lock();
        if let Some(taken_at) = core.taken_at.get_mut(usize::from(command.id.slot)) {
            *taken_at = microseconds;
        }
        match core.life.admission() {
            Admission::Accept => core
                .connection()
                .handle_command(time, &command)
                .map_err(|_| Busy)?,
            Admission::Wait => return Err(Busy),
            Admission::Fail => {
                let is_closing = core.life.is_closing();
                drop(core);
                if is_closing && command.cdb.is_flush() {
                    self.warn_of_abandoned_flush();
                }
                self.commands
                    .complete(request.ticket, scsi::Outcome::FailFast);
                return Ok(());
            }
        }
        if request.is_last {
            self.transmit(core, Path::Inline);
        }
        Ok(())
    }

    fn commit(&self) {
        self.transmit(self.core.lock(), Path::Inline);
    }

    fn device_limits(&self) -> DeviceLimits {
        let params = self.settings.lock().params;
        DeviceLimits {
            stable_writes: params.digests.data,
            preferred_max_length: params.recoverable_read_length(),
        }
    }

    fn timed_out(&self, ticket: Ticket) -> bool {
        let mut core = self.core.lock();
        let clock = core.clock();
        let is_extended = core.connection().handle_overdue(clock, task_id(ticket));
        self.settle(core);
        is_extended
    }

    fn abort(&self, ticket: Ticket) -> bool {
        self.note_state("aborting a command");
        self.manage(Function::Abort(task_id(ticket)), |settings| {
            settings.abort_timeout
        }) == Managed::Done
    }

    fn reset_device(&self, lun: u64) -> Reset {
        self.note_state("resetting a LUN");
        match self.manage(Function::ResetUnit(Lun::from_linux(lun)), |settings| {
            settings.unit_reset_timeout
        }) {
            Managed::Done => Reset::Done,
            Managed::Failed => Reset::Failed,
        }
    }

    /// LIO refuses the function, and `sg_reset --target` is expected to work on it all the same.
    fn reset_target(&self) -> Reset {
        self.note_state("resetting the target");
        match self.manage(Function::ResetTarget, |settings| {
            settings.target_reset_timeout
        }) {
            Managed::Done => Reset::Done,
            Managed::Failed => self.reset_host(),
        }
    }

    /// Ends the connection, and waits for the next login or the recovery timeout.
    fn reset_host(&self) -> Reset {
        self.note_state("resetting the session");
        let mut core = self.core.lock();
        let logins = core.life.logins();
        if core.life.admission() == Admission::Accept {
            core.connection().handle_failure(Failure::SessionReset);
            self.works.supervise.hasten();
        }
        while core.life.logins() == logins && core.life.admission() != Admission::Fail {
            self.supervised.wait(&mut core);
        }
        let is_back = core.life.logins() != logins;
        drop(core);
        // The teardown may still be running, and the commands are not ours to give up before.
        drop(self.control.lock());
        if is_back {
            Reset::Done
        } else {
            Reset::Unreachable
        }
    }
}

impl Session {
    /// Runs a task management function to its end.
    fn manage(&self, function: Function, timeout: fn(&Settings) -> u32) -> Managed {
        let _turn = self.management.lock();
        let timeout = Millis::from_secs(timeout(&self.settings.lock()));
        let mut core = self.core.lock();
        core.connection()
            .handle_management(now(), function, timeout);
        self.transmit(core, Path::Inline);

        let mut core = self.core.lock();
        loop {
            if let Some(result) = core.connection().poll_managed() {
                self.settle(core);
                return result;
            }
            self.supervised.wait(&mut core);
        }
    }
}
