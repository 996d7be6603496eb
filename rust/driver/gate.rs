// SPDX-License-Identifier: GPL-2.0

//! Joins the protocol's [`Gate`] to a session's disks and commands. The gate keeps a command from
//! reaching the wrong volume, and from overtaking a write of a session that was lost.

use crate::{
    lane::Lane,
    session::{now, task_id, ticket, Hub, Session},
};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Relaxed, Release},
};
use proto::{
    command::{Command, Lun, TaskId},
    connection::Busy,
    gate::{place_of, Context, Gate, Generation, Host, Losses, Pass, Unit, PAGE_LENGTH},
    time::Instant,
};
use sys::atomic::Peek;

/// See [`Generation`]. Each command reads it, and it changes only when something has gone wrong.
static GENERATION: Atomic<u32> = Atomic::new(0);

/// The [`Losses`] of all volumes of this machine, by a hash of their names.
static LOSSES: [Counts; 1024] = [const { Counts::new() }; 1024];

struct Counts {
    counted: Atomic<u32>,
    settled: Atomic<u32>,
    awaited_until: Atomic<u64>,
}

impl Counts {
    const fn new() -> Self {
        Self {
            counted: Atomic::new(0),
            settled: Atomic::new(0),
            awaited_until: Atomic::new(0),
        }
    }

    fn of(key: u64) -> Option<&'static Self> {
        LOSSES.get((key as usize).checked_rem(LOSSES.len())?)
    }
}

/// What is kept with each SCSI device: its [`Pass`]. The hub's lock is held to replace that, and a
/// lane's to renew it.
pub(crate) struct Device(Atomic<u64>);

impl Default for Device {
    fn default() -> Self {
        Self(Atomic::new(Pass::UNGUARDED.0))
    }
}

impl Device {
    /// Whether a command may go straight to the connection, whose lock the caller holds.
    #[inline]
    pub(crate) fn has_pass(&self, now: Instant) -> bool {
        let old = Pass(self.0.peek());
        let new = old.renew(Generation(GENERATION.peek()), now);
        if let Some(new) = new.filter(|&new| new != old) {
            // This fails if another command has renewed the pass, or the gate has taken it away.
            let _ = self.0.cmpxchg(old.0, new.0, Relaxed);
        }
        new.is_some()
    }
}

impl Host for Session {
    fn generation(&self) -> Generation {
        Generation(GENERATION.load(Acquire))
    }

    fn advance_generation(&self) {
        GENERATION.fetch_add(1, Full);
    }

    fn losses(&self, key: u64) -> Losses {
        let read = |counts: &Counts| Losses {
            counted: counts.counted.load(Acquire),
            settled: counts.settled.load(Acquire),
            awaited_until: Instant(counts.awaited_until.load(Acquire)),
        };
        Counts::of(key).map(read).unwrap_or_default()
    }

    fn count_loss(&self, key: u64) {
        if let Some(counts) = Counts::of(key) {
            counts.counted.fetch_add(1, Full);
        }
    }

    fn retract_losses(&self, key: u64, count: u32) {
        if let Some(counts) = Counts::of(key) {
            counts.counted.fetch_sub(count, Full);
        }
    }

    fn await_login(&self, key: u64, until: Instant) {
        let Some(word) = Counts::of(key).map(|counts| &counts.awaited_until) else {
            return;
        };
        let mut old = word.load(Relaxed);
        while let Err(current) = word.cmpxchg(old, old.max(until.0), Full) {
            old = current;
        }
    }

    fn settle_losses(&self, key: u64, settled: u32) {
        if let Some(counts) = Counts::of(key) {
            counts.settled.store(settled, Release);
        }
    }

    fn open_probe(&self, index: u16, reads: bool) -> Option<TaskId> {
        let length = if reads { PAGE_LENGTH } else { 0 };
        self.commands.begin_internal(index, length).map(task_id)
    }

    fn close_probe(&self, id: TaskId, page: &mut [u8]) -> bool {
        self.commands.read_internal(ticket(id), page)
    }
}

impl Hub {
    pub(crate) fn gate<'a>(
        &'a mut self,
        session: &'a Session,
    ) -> (&'a mut Gate, Context<'a, Session>) {
        let context = Context {
            now: now(),
            units: &mut self.units,
            bundle: &mut self.bundle,
            host: session,
        };
        (&mut self.gate, context)
    }
}

impl Session {
    /// Gives a lane a command whose device has no valid pass. The caller then has the lane send.
    pub(crate) fn queue_at_gate(
        &self,
        lane: &Lane,
        command: &Command,
        device: &Device,
    ) -> Result<(), Busy> {
        let mut hub = self.hub.lock();
        // The writes may have been handed to another connection since the lane was chosen.
        if hub.bundle.writer().is_some_and(|cid| cid != lane.cid) && command.may_change_medium() {
            return Err(Busy);
        }
        let (gate, mut context) = hub.gate(self);
        let mut core = lane.core.lock();
        let old = Pass(device.0.load(Relaxed));
        let new = gate.handle_command(&mut context, &mut core.connection(self), command, old)?;
        device.0.store(new.0, Relaxed);
        if gate.poll_attention() {
            self.supervisor.hasten();
        }
        Ok(())
    }

    /// Lets the gate go on after an input, and has the lanes send or complete what it has let go
    /// of. Any context, with neither the hub's lock nor a lane's.
    pub(crate) fn poll_gate(&self) {
        self.with_hub(|hub, lanes| {
            let (gate, mut context) = hub.gate(self);
            gate.poll(&mut context, lanes);
            if gate.poll_attention() {
                self.supervisor.hasten();
            }
        });
        self.lanes()
            .for_each(|lane| lane.softirq_send.schedule_in(0));
    }

    /// The target has reported an event that may concern any LUN.
    #[cold]
    pub(crate) fn doubt_disks(&self) {
        self.with_hub(|hub, lanes| {
            let (gate, mut context) = hub.gate(self);
            gate.handle_scsi_event(&mut context, lanes);
        });
        self.poll_gate();
    }

    /// Puts a new disk behind the gate. May sleep.
    pub(crate) fn add_unit(&self, lun: Lun, device: &Device) -> Result {
        // The list grows outside the lock, and the old one is freed there too.
        let mut spare = KVVec::new();
        loop {
            let mut hub = self.hub.lock();
            let count = hub.units.len();
            if count == hub.units.capacity() && count < spare.capacity() {
                core::mem::swap(&mut hub.units, &mut spare);
                spare
                    .drain_all()
                    .try_for_each(|unit| hub.units.push_within_capacity(unit))?;
            }
            if count < hub.units.capacity() {
                // The midlayer may configure a device more than once.
                if let Err(place) = place_of(&hub.units, lun) {
                    hub.units.insert_within_capacity(place, Unit::new(lun))?;
                }
                device.0.store(Pass::NONE.0, Relaxed);
                return Ok(());
            }
            drop(hub);
            spare = KVVec::with_capacity(count.saturating_mul(2).max(4), GFP_KERNEL)?;
        }
    }

    /// Forgets a device, so that the next one at its LUN may be any volume.
    pub(crate) fn remove_unit(&self, lun: Lun, device: &Device) {
        let mut hub = self.hub.lock();
        let is_guarded = Pass(device.0.load(Relaxed)) != Pass::UNGUARDED;
        if let (Ok(place), true) = (place_of(&hub.units, lun), is_guarded) {
            drop(hub.units.remove(place));
        }
    }
}
