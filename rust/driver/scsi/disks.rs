// SPDX-License-Identifier: GPL-2.0

//! Puts a session's disks behind the [gate](proto::gate), which keeps a command from reaching the wrong
//! volume and from overtaking a write of a session that was lost.

use crate::{services::GENERATION, state::SessionState};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use proto::{
    cid::Cid,
    command::{Command, Lun},
    connection::Busy,
    gate::{place_of, Generation, Pass, Unit},
    time::Instant,
};
use sys::atomic::Peek;

/// What is kept with each SCSI device: its [`Pass`]. The session's spinlock is held to replace
/// that, and a datamover's to renew it.
pub(crate) struct Device(Atomic<u64>);

impl Default for Device {
    fn default() -> Self {
        Self(Atomic::new(Pass::UNGUARDED.0))
    }
}

impl Device {
    /// Whether a command may go straight to the connection, whose lock the caller holds.
    #[inline]
    pub(super) fn has_pass(&self, now: Instant) -> bool {
        let old = Pass(self.0.peek());
        let new = old.renew(Generation(GENERATION.peek()), now);
        if let Some(new) = new.filter(|&new| new != old) {
            // This fails if another command has renewed the pass, or the gate has taken it away.
            let _ = self.0.cmpxchg(old.0, new.0, Relaxed);
        }
        new.is_some()
    }

    /// Gives connection `cid` a command of this device, whose pass is not valid.
    pub(super) fn queue_at_gate(
        &self,
        session: &SessionState,
        cid: Cid,
        command: &Command,
    ) -> Result<(), Busy> {
        session.with_machine(|machine, cx| {
            let pass = machine.handle_command(cx, cid, command, Pass(self.0.load(Relaxed)))?;
            self.0.store(pass.0, Relaxed);
            Ok(())
        })
    }

    /// Puts a new disk behind the gate. May sleep.
    pub(super) fn guard(&self, session: &SessionState, lun: Lun) -> Result {
        // The list grows outside the lock, and the old one is freed there too.
        let mut spare = KVVec::new();
        loop {
            let mut slow_path = session.slow_path.lock();
            let count = slow_path.disks.len();
            if count == slow_path.disks.capacity() && count < spare.capacity() {
                core::mem::swap(&mut slow_path.disks, &mut spare);
                spare
                    .drain_all()
                    .try_for_each(|unit| slow_path.disks.push_within_capacity(unit))?;
            }
            if count < slow_path.disks.capacity() {
                // The midlayer may configure a device more than once.
                if let Err(place) = place_of(&slow_path.disks, lun) {
                    slow_path
                        .disks
                        .insert_within_capacity(place, Unit::new(lun))?;
                }
                self.0.store(Pass::NONE.0, Relaxed);
                return Ok(());
            }
            drop(slow_path);
            spare = KVVec::with_capacity(count.saturating_mul(2).max(4), GFP_KERNEL)?;
        }
    }

    /// Forgets a device, so that the next one at its LUN may be any volume.
    pub(super) fn forget(&self, session: &SessionState, lun: Lun) {
        let mut slow_path = session.slow_path.lock();
        let is_guarded = Pass(self.0.load(Relaxed)) != Pass::UNGUARDED;
        if let (Ok(place), true) = (place_of(&slow_path.disks, lun), is_guarded) {
            drop(slow_path.disks.remove(place));
        }
    }
}
