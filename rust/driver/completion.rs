// SPDX-License-Identifier: GPL-2.0

//! Hands the commands that have ended back to the SCSI layer.
//!
//! A filesystem does more when its I/O ends in a task than in a softirq, and takes locks that are not
//! safe against softirqs. A task can be inside the socket's lock or one of ours whenever it comes
//! here, so it leaves the commands to a softirq.

use crate::{
    lane::{Core, Lane, Locked},
    session::{ticket, Session},
};
use kernel::sync::atomic::{Acquire, Relaxed, Release};
use proto::{
    command::{Completion, Details, Outcome},
    session::spares_retry,
    time::Millis,
};
use sys::{atomic::Peek, scsi};

/// How many commands are taken out for each hold of the lock, and each reading of the clock.
const COMPLETIONS_PER_HOLD: usize = 16;

#[inline]
fn for_midlayer(outcome: Outcome, is_spared: bool) -> scsi::ScsiResult {
    match outcome {
        Outcome::Status { status, residual } => scsi::ScsiResult::Status { status, residual },
        Outcome::Relayed { status, .. } => scsi::ScsiResult::Status {
            status,
            residual: u32::MAX,
        },
        Outcome::TargetFailure | Outcome::Unverified => scsi::ScsiResult::Error,
        Outcome::DataLost => scsi::ScsiResult::Parity,
        Outcome::Disrupted => scsi::ScsiResult::Disrupted { is_spared },
        Outcome::Unsent => scsi::ScsiResult::Requeue { is_spared },
        Outcome::Aborted => scsi::ScsiResult::Aborted,
        Outcome::Reset => scsi::ScsiResult::Reset,
        // It is not retried, and dm-multipath takes it for a fault of the path.
        Outcome::WrongVolume => scsi::ScsiResult::FailFast,
    }
}

impl Session {
    /// Releases the lock, and has the lane's finished commands completed. Any context.
    #[inline]
    pub(crate) fn complete_soon<'a>(&self, lane: &'a Lane, mut core: Locked<'a>) {
        if !core.connection(self).has_completion() {
            return;
        }
        match sys::work::is_in_task() {
            true => lane.softirq_send.schedule_in(0),
            false => self.complete_now(lane, core),
        }
    }

    /// The same, for a softirq or for a worker that holds no other lock.
    pub(crate) fn complete_now<'a>(&self, lane: &'a Lane, mut core: Locked<'a>) {
        while core.connection(self).has_completion() {
            let time = sys::time::now_us();
            let mut batch = [const { None }; COMPLETIONS_PER_HOLD];
            for place in &mut batch {
                let Some(completion) = core.connection(self).poll_completion() else {
                    break;
                };
                self.note_latency(&mut core, &completion, time);
                if completion.details.is_some() {
                    self.unheard.fetch_add(1, Relaxed);
                }
                *place = Some(completion);
            }
            let has_more = core.connection(self).has_completion();
            drop(core);
            for completion in batch.iter().map_while(Option::as_ref) {
                match &completion.details {
                    Some(details) => self.complete_through_gate(completion, details),
                    None => self.commands.complete(
                        ticket(completion.id),
                        for_midlayer(completion.outcome, false),
                    ),
                }
            }
            if !has_more {
                return;
            }
            core = lane.core.lock();
        }
    }

    /// Waits until the commands that have ended have been through the gate. Sleeps.
    pub(crate) fn await_completions(&self) {
        for lane in self.lanes() {
            self.settle(lane, lane.core.lock());
            while lane.core.lock().connection(self).has_completion() {
                kernel::time::delay::fsleep(kernel::time::Delta::from_millis(1));
            }
        }
        while self.unheard.load(Acquire) != 0 {
            kernel::time::delay::fsleep(kernel::time::Delta::from_millis(1));
        }
    }

    #[inline]
    fn note_latency(&self, core: &mut Core, completion: &Completion, time: u32) {
        let taken_at = self.taken_at.get(usize::from(completion.id.slot));
        if let (Some(taken_at), Outcome::Status { .. }) = (taken_at, completion.outcome) {
            core.latency.record(time.wrapping_sub(taken_at.peek()));
        }
    }

    /// Completes a command that has not simply succeeded, or that is the gate's own.
    #[cold]
    fn complete_through_gate(&self, completion: &Completion, details: &Details) {
        let (ticket, outcome) = (ticket(completion.id), completion.outcome);
        let attempts = self.commands.attempts(ticket);
        let (must_poll, is_spared) = self.with_hub(|hub, lanes| {
            let is_spared = attempts.is_some_and(|attempts| {
                let age = Millis(attempts.age_ms.into());
                spares_retry(hub.bundle.loss(), hub.patience, age, attempts.retries)
            });
            let (gate, mut context) = hub.gate(self);
            let must_poll = gate.handle_completion(&mut context, lanes, completion);
            (must_poll, is_spared)
        });
        self.unheard.fetch_sub(1, Release);
        match outcome {
            Outcome::Disrupted if details.is_flush => self.note_lost_flush(),
            Outcome::Relayed { sense, .. } => {
                if let Some(lease) = self.commands.lease(ticket) {
                    lease.set_sense(&sense.to_fixed_format());
                }
            }
            _ => {}
        }
        self.commands
            .complete(ticket, for_midlayer(outcome, is_spared));
        if must_poll {
            self.poll_gate();
        }
    }
}
