// SPDX-License-Identifier: GPL-2.0

//! Hands the commands that have ended back to the SCSI layer.
//!
//! A filesystem does more when its I/O ends in a task than in a softirq, and takes locks that are not
//! safe against softirqs. A task can be inside the socket's lock or one of ours whenever it comes
//! here, so it leaves the commands to a softirq.

use crate::{
    clock::wait_for,
    state::SessionState,
    transport::{
        datamover::{Datamover, Guarded, Locked},
        ticket::ticket,
    },
};
use kernel::sync::atomic::{Acquire, Relaxed, Release};
use proto::{
    command::{Completion, Details, Outcome},
    failure::Failure,
    session::Event,
    time::Millis,
};
use sys::{atomic::Peek, compat::Subtract, scsi::ScsiResult};

/// How many commands are taken out for each hold of the lock, and each reading of the clock.
const COMPLETIONS_PER_HOLD: usize = 16;

#[inline]
fn for_midlayer(outcome: Outcome, is_spared: bool) -> ScsiResult {
    match outcome {
        Outcome::Status { status, residual } => ScsiResult::Status { status, residual },
        Outcome::Relayed { status, .. } => ScsiResult::Status {
            status,
            residual: u32::MAX,
        },
        Outcome::TargetFailure | Outcome::Unverified => ScsiResult::Error,
        Outcome::DataLost => ScsiResult::Parity,
        Outcome::Disrupted => ScsiResult::Disrupted { is_spared },
        Outcome::Unsent => ScsiResult::Requeue { is_spared },
        Outcome::Aborted => ScsiResult::Aborted,
        Outcome::Reset => ScsiResult::Reset,
        // It is not retried, and dm-multipath takes it for a fault of the path.
        Outcome::WrongVolume => ScsiResult::FailFast,
    }
}

/// Releases the lock, publishes what has changed under it, and has the commands that have ended
/// completed. Any context.
#[inline]
pub(crate) fn finish<'a>(
    session: &SessionState,
    datamover: &'a Datamover,
    mut guarded: Locked<'a>,
) {
    session.publish(datamover, &mut guarded);
    if !guarded.connection(session.window()).has_completion() {
        return;
    }
    match sys::work::is_in_task() {
        true => datamover.softirq_send.schedule_in(0),
        false => complete_now(session, datamover, guarded),
    }
}

/// Gives a connection up. Any context.
#[cold]
pub(super) fn fail(session: &SessionState, datamover: &Datamover, failure: Failure) {
    let mut guarded = datamover.lock();
    guarded.connection(session.window()).handle_failure(failure);
    finish(session, datamover, guarded);
}

/// Releases the lock and completes the commands that have ended, for a softirq or for a worker that
/// holds no other lock.
pub(super) fn complete_now<'a>(
    session: &SessionState,
    datamover: &'a Datamover,
    mut guarded: Locked<'a>,
) {
    while guarded.connection(session.window()).has_completion() {
        let time = sys::time::now_us();
        let mut batch = [const { None }; COMPLETIONS_PER_HOLD];
        for place in &mut batch {
            let Some(completion) = guarded.connection(session.window()).poll_completion() else {
                break;
            };
            note_latency(session, &mut guarded, &completion, time);
            if completion.details.is_some() {
                session.unheard.fetch_add(1, Relaxed);
            }
            *place = Some(completion);
        }
        let has_more = guarded.connection(session.window()).has_completion();
        drop(guarded);
        for completion in batch.iter().map_while(Option::as_ref) {
            match &completion.details {
                Some(details) => complete_through_machine(session, completion, details),
                None => session.commands.complete(
                    ticket(completion.id),
                    for_midlayer(completion.outcome, false),
                ),
            }
        }
        if !has_more {
            return;
        }
        guarded = datamover.lock();
    }
}

#[inline]
fn note_latency(session: &SessionState, guarded: &mut Guarded, completion: &Completion, time: u32) {
    let taken_at = session.taken_at.get(usize::from(completion.id.slot));
    if let (Some(taken_at), Outcome::Status { .. }) = (taken_at, completion.outcome) {
        guarded.latency.record(time.wrapping_sub(taken_at.peek()));
    }
}

/// Completes a command that has not simply succeeded, or that is the gate's own.
#[cold]
fn complete_through_machine(session: &SessionState, completion: &Completion, details: &Details) {
    let (ticket, outcome) = (ticket(completion.id), completion.outcome);
    let attempts = session.commands.attempts(ticket);
    let (is_awaited, is_spared) = session.with_machine(|machine, cx| {
        let is_spared = attempts.is_some_and(|so_far| {
            machine.spares_retry(Millis(so_far.age_ms.into()), so_far.retries)
        });
        (machine.handle_completion(cx, completion), is_spared)
    });
    session.unheard.subtract(1, Release);
    match outcome {
        Outcome::Disrupted if details.is_flush => session.note_lost_flush(),
        Outcome::Relayed { sense, .. } => {
            if let Some(lease) = session.commands.lease(ticket) {
                lease.set_sense(&sense.to_fixed_format());
            }
        }
        _ => {}
    }
    session
        .commands
        .complete(ticket, for_midlayer(outcome, is_spared));
    if is_awaited {
        session.handle(Event::Completed);
    }
}

/// Waits until the machine has heard of every command that has ended. Sleeps.
pub(crate) fn await_completions(session: &SessionState) {
    for datamover in session.all_datamovers() {
        finish(session, datamover, datamover.lock());
        wait_for(|| {
            (!datamover
                .lock()
                .connection(session.window())
                .has_completion())
            .then_some(())
        });
    }
    wait_for(|| (session.unheard.load(Acquire) == 0).then_some(()));
}
