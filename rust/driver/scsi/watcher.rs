// SPDX-License-Identifier: GPL-2.0

//! Looks after the disks whose volume has been replaced, so that they come back by themselves.
//!
//! The gate notices a volume's return only when its disk is used. The disk driver may also have set
//! the disk's size to zero meanwhile, because it could not read that.

use crate::{
    registry::Registry,
    services::WATCH_PERIOD_MS,
    state::{SessionState, SlowPath},
};
use proto::{
    command::Lun,
    gate::{place_of, Unit},
};

fn needs_visit(disk: &Unit) -> bool {
    disk.is_replaced() || disk.needs_rescan
}

/// The watcher's work. It comes back for as long as any disk needs it.
pub(crate) fn watch(registry: &Registry) {
    let mut after = 0;
    while let Some(session) = registry.next(after, |session| {
        session.slow_path.lock().disks.iter().any(needs_visit)
    }) {
        after = session.class.id();
        let mut visited = None;
        while let Some(lun) = visit_next(&session, visited) {
            visited = Some(lun);
        }
    }
    if after != 0 {
        registry.services.watcher.schedule_in(WATCH_PERIOD_MS);
    }
}

/// Visits the first disk above `after` that needs it, and returns its LUN. There is none while the
/// session is down, because I/O would then keep the watcher from the other sessions.
fn visit_next(session: &SessionState, after: Option<Lun>) -> Option<Lun> {
    let current_login = |slow_path: &SlowPath| {
        slow_path
            .machine
            .is_logged_in()
            .then(|| slow_path.machine.logins())
    };
    let mut slow_path = session.slow_path.lock();
    let login = current_login(&slow_path)?;
    let unit = slow_path
        .disks
        .iter_mut()
        .find(|unit| Some(unit.lun()) > after && needs_visit(unit))?;
    let (lun, is_replaced) = (unit.lun(), unit.is_replaced());
    unit.needs_rescan = false;
    drop(slow_path);

    let Some(disk) = session.class.disk(lun.to_linux()) else {
        return Some(lun);
    };
    if is_replaced {
        disk.test_unit_ready();
        return Some(lun);
    }
    let has_failed = disk.rescan().is_err();
    drop(disk);
    let mut slow_path = session.slow_path.lock();
    // The disk driver does not say whether it could read the size.
    if has_failed || current_login(&slow_path) != Some(login) {
        let place = place_of(&slow_path.disks, lun).ok();
        if let Some(unit) = place.and_then(|place| slow_path.disks.get_mut(place)) {
            unit.needs_rescan = true;
        }
    }
    Some(lun)
}
