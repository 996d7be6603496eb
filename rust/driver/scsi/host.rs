// SPDX-License-Identifier: GPL-2.0

//! Makes a session a SCSI host: commands come in, and the error handler asks for them back.

use super::disks::Device;
use crate::{
    attributes::Attributes,
    clock::now,
    datapath::{
        completion::await_completions,
        poll::poll,
        transmit::{transmit, transmit_lone, Path},
    },
    session::Supervisor,
    state::{SessionState, SlowPath},
    transport::{datamover::Datamover, ticket::task_id},
};
use kernel::{error::Result, sync::atomic::Relaxed};
use proto::{
    cid::{Cid, CidSet},
    command::{Cdb, Command, Direction, Issuer, Lun},
    connection::{Function, Managed},
    iser::Transport,
    session::{Admission, Event, Refusal},
    time::Millis,
};
use sys::scsi::{
    DataDirection, DeviceLimits, Reset, ScsiCommand, ScsiDriver, ScsiResult, TargetBusy, Ticket,
};

#[inline]
fn command_of(request: &ScsiCommand) -> Command {
    Command {
        id: task_id(request.ticket),
        lun: Lun::from_linux(request.lun),
        cdb: Cdb::new(request.cdb, request.cdb_len),
        direction: match request.direction {
            DataDirection::None => Direction::None,
            DataDirection::Read => Direction::Read,
            DataDirection::Write => Direction::Write,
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

impl ScsiDriver for Supervisor {
    type Device = Device;

    #[inline(always)]
    fn queue(&self, request: &ScsiCommand, device: &Device) -> Result<(), TargetBusy> {
        let session = &*self.state;
        let load = |cid: Cid| {
            session
                .datamover(cid)
                .map(Datamover::load)
                .unwrap_or_default()
        };
        let is_write = || command_of(request).may_change_medium();
        let cid = session
            .dispatch
            .choose(request.queue, request.is_polled, is_write, load);
        let datamover = session.datamover(cid).ok_or(TargetBusy)?;
        let time = now();
        let mut guarded = datamover.lock();
        if session.dispatch.choice().forbids(cid, is_write) {
            return Err(TargetBusy);
        }
        if !device.has_pass(time) {
            drop(guarded);
            return queue_without_pass(session, cid, request, device);
        }
        // After all calls, so that it is built in its slot and not on the stack.
        let command = command_of(request);
        if guarded
            .connection(session.window())
            .handle_command(time, &command)
            .is_err()
        {
            drop(guarded);
            return turn_away(
                session,
                request.ticket,
                request.queue,
                command.cdb.is_flush(),
            );
        }
        let is_first = guarded.batch_began.is_none();
        // A batch's commands come within microseconds, so one reading of the clock serves them all.
        let began = *guarded.batch_began.get_or_insert_with(sys::time::now_us);
        if let Some(taken_at) = session.taken_at.get(usize::from(request.ticket.tag)) {
            taken_at.store(began, Relaxed);
        }
        if request.is_last {
            // Once the lock is gone, another task can mark this connection again.
            let others = session.dispatch.take_unflushed(request.queue).without(cid);
            match is_first && !request.is_polled {
                true => transmit_lone(session, datamover, guarded, request),
                false => transmit(session, datamover, guarded, Path::Inline),
            }
            flush(session, others);
        } else {
            if guarded.state.is_shared() {
                datamover.publish_load(&guarded);
            }
            session.dispatch.note_unflushed(request.queue, cid);
        }
        Ok(())
    }

    fn commit(&self, queue: u32) {
        flush(&self.state, self.state.dispatch.take_unflushed(queue));
    }

    fn poll(&self, queue: u32) {
        poll(&self.state, queue);
    }

    fn device_limits(&self) -> DeviceLimits {
        let SlowPath {
            machine,
            transfer_limit,
            ..
        } = &mut *self.state.slow_path.lock();
        DeviceLimits {
            max_length: (machine.transport() != Transport::Tcp).then(|| transfer_limit.promise()),
            stable_writes: machine.needs_stable_writes(),
            preferred_max_length: machine.params().recoverable_read_length(),
        }
    }

    fn add_disk(&self, lun: u64, device: &Device) -> Result {
        device.guard(&self.state, Lun::from_linux(lun))
    }

    fn add_removable_medium(&self) {
        self.state.slow_path.lock().has_removable_media = true;
    }

    fn remove_device(&self, lun: u64, device: &Device) {
        device.forget(&self.state, Lun::from_linux(lun));
    }

    fn timed_out(&self, ticket: Ticket) -> bool {
        self.state
            .with_machine(|machine, cx| machine.handle_overdue(cx, task_id(ticket)))
    }

    fn abort(&self, ticket: Ticket) -> bool {
        self.state.note_state("aborting a command");
        manage(self, Function::Abort(task_id(ticket)), |limits| {
            limits.abort_timeout
        })
    }

    fn reset_device(&self, lun: u64) -> Reset {
        self.state.note_state("resetting a LUN");
        match manage(self, Function::ResetUnit(Lun::from_linux(lun)), |limits| {
            limits.unit_reset_timeout
        }) {
            true => Reset::Done,
            false => Reset::Failed,
        }
    }

    /// LIO refuses the function, and `sg_reset --target` is expected to work on it all the same.
    fn reset_target(&self) -> Reset {
        self.state.note_state("resetting the target");
        match manage(self, Function::ResetTarget, |limits| {
            limits.target_reset_timeout
        }) {
            true => Reset::Done,
            false => self.reset_host(),
        }
    }

    /// Ends all connections, and waits for the next login or the recovery timeout.
    fn reset_host(&self) -> Reset {
        let session = &*self.state;
        session.note_state("resetting the session");
        let mut slow_path = session.slow_path.lock();
        let logins = slow_path.machine.logins();
        let _ = session.call(&mut slow_path, |machine, cx| {
            machine.handle(cx, Event::ResetSession)
        });
        while slow_path.machine.logins() == logins
            && slow_path.machine.admission() != Admission::Fail
        {
            session.changed.wait(&mut slow_path);
        }
        let is_back = slow_path.machine.logins() != logins;
        drop(slow_path);
        // The teardown may still be running, and the commands are not ours to give up before.
        drop(self.links.lock());
        if is_back {
            Reset::Done
        } else {
            Reset::Unreachable
        }
    }
}

#[cold]
fn queue_without_pass(
    session: &SessionState,
    cid: Cid,
    request: &ScsiCommand,
    device: &Device,
) -> Result<(), TargetBusy> {
    if let Some(taken_at) = session.taken_at.get(usize::from(request.ticket.tag)) {
        taken_at.store(sys::time::now_us(), Relaxed);
    }
    let command = command_of(request);
    if device.queue_at_gate(session, cid, &command).is_err() {
        return turn_away(
            session,
            request.ticket,
            request.queue,
            command.cdb.is_flush(),
        );
    }
    flush(
        session,
        CidSet(session.dispatch.take_unflushed(request.queue).0 | cid.bit()),
    );
    Ok(())
}

/// The connection has not taken a command. It comes again later, unless no login is expected soon.
#[cold]
fn turn_away(
    session: &SessionState,
    ticket: Ticket,
    queue: u32,
    is_flush: bool,
) -> Result<(), TargetBusy> {
    if session.slow_path.lock().machine.admission() != Admission::Fail {
        return Err(TargetBusy);
    }
    if is_flush {
        session.note_lost_flush();
    }
    session.commands.complete(ticket, ScsiResult::FailFast);
    // The midlayer commits a batch only if a command was refused.
    flush(session, session.dispatch.take_unflushed(queue));
    Ok(())
}

#[inline]
fn flush(session: &SessionState, cids: CidSet) {
    for datamover in cids.filter_map(|cid| session.datamover(cid)) {
        transmit(session, datamover, datamover.lock(), Path::Inline);
    }
}

/// Runs a task management function to its end, and says whether it has succeeded.
fn manage(supervisor: &Supervisor, function: Function, seconds: fn(&Attributes) -> u32) -> bool {
    let (session, _turn) = (&*supervisor.state, supervisor.management.lock());
    let mut slow_path = session.slow_path.lock();
    let event = Event::Manage(function, Millis::from_secs(seconds(&slow_path.attributes)));
    while let Err(refusal) = session.call(&mut slow_path, |machine, cx| machine.handle(cx, event)) {
        if refusal != Refusal::Busy {
            return false;
        }
        session.changed.wait(&mut slow_path);
    }
    loop {
        if let Some(result) = slow_path.machine.poll_managed() {
            drop(slow_path);
            session.handle(Event::Completed);
            await_completions(session);
            return result == Managed::Done;
        }
        session.changed.wait(&mut slow_path);
    }
}
