// SPDX-License-Identifier: GPL-2.0

//! Keeps a session's disks in step with their volumes: it notices a new size, a LUN that has gone, and
//! the return of a volume that had been replaced.
//!
//! The gate notices a volume's return only when its disk is used. The disk driver may also have set
//! the disk's size to zero meanwhile, because it could not read that.

use crate::state::{SessionState, SlowPath};
use proto::{
    command::Lun,
    gate::{find, Unit},
    sense::Sense,
};
use sys::scsi::{Capacity, Disk};

/// How often a replaced disk is asked whether its volume is back.
pub(crate) const PERIOD_MS: u32 = 2000;

fn needs_visit(disk: &Unit) -> bool {
    disk.is_replaced() || disk.needs_rescan || disk.is_size_in_doubt
}

/// The watcher's work. It comes back for as long as any disk needs it.
pub(crate) fn watch(session: &SessionState) {
    let mut visited = None;
    while let Some(lun) = visit_next(session, visited) {
        visited = Some(lun);
    }
    let mut slow_path = session.slow_path.lock();
    slow_path.watcher_rounds = slow_path.watcher_rounds.saturating_sub(1);
    if slow_path.watcher_rounds > 0 {
        session.watcher.hasten();
    } else if (slow_path.disks.iter()).any(|disk| disk.is_replaced() || disk.needs_rescan) {
        session.watcher.schedule_in(PERIOD_MS);
    }
}

/// Has each disk whose size is in doubt visited, by a round that begins after this call.
pub(crate) fn begin_round(session: &SessionState) {
    let mut slow_path = session.slow_path.lock();
    if !slow_path.disks.is_empty() {
        // A round that is running may have passed some of them already, or be in the middle of one.
        slow_path.watcher_rounds = 2;
        session.watcher.hasten();
    }
}

fn current_login(slow_path: &SlowPath) -> Option<u32> {
    let machine = &slow_path.machine;
    (machine.is_logged_in() && !machine.is_closing()).then(|| machine.logins())
}

/// Visits the first disk above `after` that needs it, and returns its LUN. There is none while the
/// session is down.
fn visit_next(session: &SessionState, after: Option<Lun>) -> Option<Lun> {
    let mut slow_path = session.slow_path.lock();
    let login = current_login(&slow_path)?;
    let unit = slow_path
        .disks
        .iter_mut()
        .find(|unit| Some(unit.lun()) > after && needs_visit(unit))?;
    let (lun, is_replaced, has_returned) = (unit.lun(), unit.is_replaced(), unit.needs_rescan);
    (unit.needs_rescan, unit.is_size_in_doubt) = (false, false);
    drop(slow_path);

    let Some(disk) = session.class.disk(lun.to_linux()) else {
        return Some(lun);
    };
    if is_replaced {
        disk.test_unit_ready();
        return Some(lun);
    }
    let has_failed = match read_size(session, lun, &disk) {
        // A returned volume's other properties may be wrong too.
        Some(size) if has_returned || disk.size().is_some_and(|known| known != size) => {
            disk.rescan().is_err()
        }
        None if has_returned => true,
        _ => return Some(lun),
    };
    drop(disk);
    let mut slow_path = session.slow_path.lock();
    // The disk driver does not say whether it could read the size.
    if has_failed || current_login(&slow_path) != Some(login) {
        if let Some(unit) = find(&mut slow_path.disks, lun) {
            unit.needs_rescan = true;
        }
    }
    Some(lun)
}

/// The disk driver gives a disk the size zero if it cannot read the real one, which fails all I/O. So it
/// is asked to read the size only when this has just done so.
fn read_size(session: &SessionState, lun: Lun, disk: &Disk) -> Option<u64> {
    let size = match disk.read_capacity() {
        Capacity::Bytes(size) => Some(size),
        Capacity::Refused(sense) if Sense(sense) == Sense::NO_SUCH_UNIT => None,
        _ => return None,
    };
    if let Some(unit) = find(&mut session.slow_path.lock().disks, lun) {
        unit.is_missing = size.is_none();
    }
    size.filter(|&size| size != 0)
}
