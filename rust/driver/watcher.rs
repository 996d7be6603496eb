// SPDX-License-Identifier: GPL-2.0

//! Looks after the disks whose volume has been replaced, so that they come back by themselves.
//!
//! The gate notices a volume's return only when its disk is used. The disk driver may also have set
//! the disk's size to zero meanwhile, because it could not read that.

use crate::{registry::Registry, session::Session};
use proto::{
    command::Lun,
    gate::{place_of, Unit},
};

const PERIOD_MS: u32 = 2000;

impl Registry {
    pub(crate) fn watch(&self) {
        let mut after = 0;
        while let Some(session) = self.find(after, Session::needs_watching) {
            after = session.class.id();
            session.visit_disks();
        }
        if after != 0 {
            self.watcher.schedule_in(PERIOD_MS);
        }
    }
}

impl Session {
    /// A disk's volume has been replaced, or has returned.
    pub(crate) fn have_watched(&self, lun: Lun, is_replaced: bool) {
        if is_replaced {
            return self.registry.watcher.schedule_in(PERIOD_MS);
        }
        self.want_rescan(lun);
        self.registry.watcher.hasten();
    }

    fn want_rescan(&self, lun: Lun) {
        let returned = &mut self.hub.lock().returned;
        let (first, last) = returned.unwrap_or((lun, lun));
        *returned = Some((first.min(lun), last.max(lun)));
    }

    fn needs_watching(&self) -> bool {
        let hub = self.hub.lock();
        hub.returned.is_some() || hub.units.iter().any(Unit::is_replaced)
    }

    /// The first disk above `after`, and whether it is replaced. There is none while the session is
    /// down, because I/O would then keep the watcher from the other sessions.
    fn next_disk(&self, after: Option<Lun>) -> Option<(Lun, bool)> {
        let hub = self.hub.lock();
        let index = match after.map(|lun| place_of(&hub.units, lun)) {
            None => 0,
            Some(Ok(place)) => place.saturating_add(1),
            Some(Err(place)) => place,
        };
        let unit = hub.units.get(index).filter(|_| hub.bundle.is_online())?;
        Some((unit.lun(), unit.is_replaced()))
    }

    fn visit_disks(&self) {
        let mut hub = self.hub.lock();
        let is_online = hub.bundle.is_online();
        let returned = hub.returned.take_if(|_| is_online);
        let logins = hub.life.logins();
        drop(hub);
        let mut after = None;
        while let Some((lun, is_replaced)) = self.next_disk(after) {
            after = Some(lun);
            let disk = || self.class.disk(lun.to_linux());
            if is_replaced {
                disk().inspect(|disk| disk.test_unit_ready());
            } else if returned.is_some_and(|(first, last)| (first..=last).contains(&lun))
                && disk().is_some_and(|disk| disk.rescan().is_err())
            {
                self.want_rescan(lun);
            }
        }
        let hub = self.hub.lock();
        let was_lost = !hub.bundle.is_online() || hub.life.logins() != logins;
        drop(hub);
        if let Some((first, last)) = returned.filter(|_| was_lost) {
            self.want_rescan(first);
            self.want_rescan(last);
        }
    }
}
