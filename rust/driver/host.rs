// SPDX-License-Identifier: GPL-2.0

//! The session as a SCSI host: commands come in, and the error handler asks for them back.

use crate::{
    gate::Device,
    lane::Lane,
    session::{now, task_id, Session},
    settings::Settings,
    transmit::Path,
};
use kernel::{error::Result, sync::atomic::Relaxed};
use proto::{
    cid::{Cid, CidSet},
    command::{Cdb, Command, Direction, Issuer, Lun},
    connection::{Function, Managed},
    failure::Failure,
    gate::Gate,
    iser::Transport,
    session::Admission,
    time::Millis,
};
use sys::scsi::{self, DeviceLimits, Reset, ScsiCommand as Request, TargetBusy as Busy, Ticket};

#[inline]
fn command_of(request: &Request) -> Command {
    Command {
        id: task_id(request.ticket),
        lun: Lun::from_linux(request.lun),
        cdb: Cdb::new(request.cdb, request.cdb_len),
        direction: match request.direction {
            scsi::DataDirection::None => Direction::None,
            scsi::DataDirection::Read => Direction::Read,
            scsi::DataDirection::Write => Direction::Write,
        },
        length: request.length,
        min_length: request.min_length,
        is_retry: request.is_retry,
        is_ordered: false,
        issuer: match request.is_error_handlers {
            true => Issuer::ErrorHandler,
            false => Issuer::Application,
        },
    }
}

impl scsi::ScsiDriver for Session {
    type Device = Device;

    #[inline(always)]
    fn queue(&self, request: &Request, device: &Device) -> Result<(), Busy> {
        let load = |cid: Cid| self.lane(cid).map(Lane::load).unwrap_or_default();
        let is_write = || command_of(request).may_change_medium();
        let cid = self.dispatch.choose(request.queue, is_write, load);
        let lane = self.lane(cid).ok_or(Busy)?;
        let time = now();
        let mut core = lane.core.lock();
        // The writes may have been handed to another connection since the choice.
        if self.dispatch.writer().is_some_and(|writer| writer != cid) && is_write() {
            return Err(Busy);
        }
        if !device.has_pass(time) {
            drop(core);
            return self.queue_without_pass(lane, request, device);
        }
        // After all calls, so that it is built in its slot and not on the stack.
        let command = command_of(request);
        if core
            .connection(self)
            .handle_command(time, &command)
            .is_err()
        {
            drop(core);
            return self.turn_away(request.ticket, request.queue, command.cdb.is_flush());
        }
        // A batch's commands come within microseconds, so one reading of the clock serves them all.
        let began = *core.batch_began.get_or_insert_with(sys::time::now_us);
        if let Some(taken_at) = self.taken_at.get(usize::from(request.ticket.tag)) {
            taken_at.store(began, Relaxed);
        }
        if request.is_last {
            // Once the lock is gone, another task can mark this lane again.
            let others = self
                .dispatch
                .take_unflushed(request.queue)
                .without(lane.cid);
            self.transmit(lane, core, Path::Inline);
            self.flush(others);
        } else {
            if core.state.is_shared() {
                lane.publish_load(&core);
            }
            self.dispatch.note_unflushed(request.queue, lane.cid);
        }
        Ok(())
    }

    fn commit(&self, queue: u32) {
        self.flush(self.dispatch.take_unflushed(queue));
    }

    fn device_limits(&self) -> DeviceLimits {
        let settings = self.settings.lock();
        let params = settings.params;
        // A session on RDMA may go on over TCP, with the same disks.
        let may_get_digests = settings.precedent.offer.data_digest.is_wanted()
            && self.hub.lock().keeper.transport() == Transport::Auto;
        DeviceLimits {
            stable_writes: params.digests.data || may_get_digests,
            preferred_max_length: params.recoverable_read_length(),
        }
    }

    fn add_disk(&self, lun: u64, device: &Device) -> Result {
        self.add_unit(Lun::from_linux(lun), device)
    }

    fn remove_device(&self, lun: u64, device: &Device) {
        self.remove_unit(Lun::from_linux(lun), device);
    }

    fn timed_out(&self, ticket: Ticket) -> bool {
        let is_extended = self.with_hub(|hub, lanes| {
            let is_recovering = hub.bundle.is_recovering(lanes);
            self.lanes().any(|lane| {
                let mut core = lane.core.lock();
                let clock = core.clock();
                core.connection(self)
                    .handle_overdue(clock, task_id(ticket), is_recovering)
            })
        });
        self.settle_all();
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

    /// Ends all connections, and waits for the next login or the recovery timeout.
    fn reset_host(&self) -> Reset {
        self.note_state("resetting the session");
        let mut hub = self.hub.lock();
        let logins = hub.life.logins();
        hub.bundle.handle_failure(Failure::SessionReset);
        self.supervisor.hasten();
        while hub.life.logins() == logins && hub.life.admission() != Admission::Fail {
            self.supervised.wait(&mut hub);
        }
        let is_back = hub.life.logins() != logins;
        drop(hub);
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
    #[cold]
    fn queue_without_pass(
        &self,
        lane: &Lane,
        request: &Request,
        device: &Device,
    ) -> Result<(), Busy> {
        if let Some(taken_at) = self.taken_at.get(usize::from(request.ticket.tag)) {
            taken_at.store(sys::time::now_us(), Relaxed);
        }
        let command = command_of(request);
        if self.queue_at_gate(lane, &command, device).is_err() {
            return self.turn_away(request.ticket, request.queue, command.cdb.is_flush());
        }
        self.transmit(lane, lane.core.lock(), Path::Inline);
        self.flush(self.dispatch.take_unflushed(request.queue));
        Ok(())
    }

    /// The session is not logged in.
    #[cold]
    fn turn_away(&self, ticket: Ticket, queue: u32, is_flush: bool) -> Result<(), Busy> {
        if self.hub.lock().life.admission() != Admission::Fail {
            return Err(Busy);
        }
        if is_flush {
            self.note_lost_flush();
        }
        self.commands.complete(ticket, scsi::ScsiResult::FailFast);
        // The midlayer commits a batch only if a command was refused.
        self.flush(self.dispatch.take_unflushed(queue));
        Ok(())
    }

    #[inline]
    fn flush(&self, cids: CidSet) {
        for lane in cids.filter_map(|cid| self.lane(cid)) {
            self.transmit(lane, lane.core.lock(), Path::Inline);
        }
    }

    fn settle_all(&self) {
        self.lanes()
            .for_each(|lane| self.settle(lane, lane.core.lock()));
    }

    /// Runs a task management function to its end.
    fn manage(&self, function: Function, timeout: fn(&Settings) -> u32) -> Managed {
        let _turn = self.management.lock();
        let timeout = Millis::from_secs(timeout(&self.settings.lock()));
        let mut hub = self.hub.lock();
        // The gate may be resetting a LUN. A session that is lost is through with that at once.
        while hub.bundle.is_online() && hub.bundle.is_managing() {
            self.supervised.wait(&mut hub);
        }
        if Gate::bars(&hub.gate(self).1, function) {
            return Managed::Failed;
        }
        hub.bundle.handle_management(now(), function, timeout);
        self.supervisor.hasten();
        loop {
            if let Some(result) = hub.bundle.poll_managed() {
                drop(hub);
                // The gate may have been waiting for its turn, and has to hear of what has ended.
                self.poll_gate();
                self.await_completions();
                return result;
            }
            self.supervised.wait(&mut hub);
        }
    }
}
