// SPDX-License-Identifier: GPL-2.0

//! Holds the writes that the backend still has although their tasks are gone.

use super::{Habit, Target};

/// What a session's name comes to, with one initiator: its ISID and its portal group.
pub type Nexus = ([u8; 6], u16);

/// What becomes of a write in the backend when its task is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Cancelled,
    /// It goes on, and the logins of its nexus wait for it.
    Awaited,
    /// It goes on.
    Forgotten,
}

pub struct Straggler {
    pub lun: [u8; 8],
    pub volume: Option<u16>,
    pub cdb: Vec<u8>,
    pub data: Vec<u8>,
    /// When it lands.
    pub due: u64,
    pub awaited_by: Option<Nexus>,
}

impl Target {
    /// The fate of a connection's writes, unless a login ends it that waits for them.
    pub(super) fn usual_fate(&self) -> Fate {
        match self.options.has(Habit::LeavesWrites) || self.options.has(Habit::FallsBack) {
            true => Fate::Forgotten,
            false => Fate::Cancelled,
        }
    }

    /// Lands the writes whose time has come.
    pub(super) fn run_backend(&mut self, now: u64) {
        let held = &self.options.held;
        let is_due = |write: &Straggler| write.due <= now && !held.contains(&write.cdb[0]);
        let mut due: Vec<_>;
        (due, self.stragglers) = self.stragglers.drain(..).partition(is_due);
        due.sort_by_key(|write| write.due);
        for write in due {
            self.report.late_writes += 1;
            self.execute(write.lun, write.volume, &write.cdb, &write.data);
        }
    }

    pub(super) fn is_awaited(&self, nexus: Nexus) -> bool {
        let mut writes = self.stragglers.iter();
        writes.any(|write| write.awaited_by == Some(nexus))
    }

    /// Whether a session other than the one that is running, or none, has a command in the backend
    /// that came for this volume before the one with `serial`.
    pub(super) fn has_earlier(&self, volume: Option<u16>, serial: u64) -> bool {
        let mut sessions = self.sessions.values();
        self.stragglers.iter().any(|write| write.volume == volume)
            || sessions.any(|session| session.has_earlier(volume, serial))
    }

    /// A reset of one unit, or of all, reaches what the initiator's older sessions have left.
    pub(super) fn reset_leftovers(&mut self, isid: [u8; 6], lun: Option<[u8; 8]>) {
        self.stragglers
            .retain(|write| lun.is_some_and(|lun| lun != write.lun));
        for tsih in self.sessions_where(|session| session.nexus.0 == isid) {
            self.with_session(tsih, |session, target| session.cancel_tasks(target, lun));
        }
    }

    /// Lets the backend finish all that it has, however long that would take.
    pub fn let_go(&mut self) {
        self.options.held.clear();
        self.handle_timeout(u64::MAX / 2);
    }
}
