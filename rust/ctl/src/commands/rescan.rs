// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl rescan`, which brings the disks of sessions in step with their targets, and
//! prints what has changed.

use super::select;
use crate::{
    cli::RescanArgs,
    disks::{self, Disk},
    error::{Error, Exit, Result},
    globals::Globals,
    netlink::Driver,
    output::{self, Failures},
    records::{node_of, Node},
    session::SessionReport,
    sysfs::ClassSession,
    wait::{self, Waiter},
};
use serde::Serialize;
use serde_json::json;
use std::time::{Duration, Instant};

/// How long a session that is lost during its scan gets to come back.
const RETURN_LIMIT: Duration = Duration::from_secs(15);

#[derive(Serialize)]
struct DiskChange {
    session: u32,
    /// `added`, `resized`, `removed`, `missing` or `replaced`.
    change: &'static str,
    #[serde(flatten)]
    disk: Disk,
    old_size: Option<u64>,
}

/// Only its node record says so of a session of iscsid's.
fn scans_by_itself(session: &SessionReport) -> Result<bool> {
    let is_on = session
        .settings
        .as_ref()
        .is_some_and(|it| it.scan == Some(1));
    if is_on || session.is_kernels() {
        return Ok(is_on);
    }
    let record = node_of(session)?.as_ref().map(Node::convert).transpose()?;
    Ok(record.is_some_and(|record| record.definition.settings.scan != Some(false)))
}

fn finish_scan(waiter: &mut Waiter<'_>, id: u32) -> Result<SessionReport> {
    let session = waiter.until_logged_in(id, 0, Instant::now() + RETURN_LIMIT)?;
    wait::for_disks(id);
    Ok(session)
}

fn fault_of(session: &SessionReport, lun: u64) -> Option<&'static str> {
    let is_missing = session.missing_luns.contains(&lun).then_some("missing");
    is_missing.or(session.replaced_luns.contains(&lun).then_some("replaced"))
}

fn delete(session: u32, disk: &Disk) -> Result {
    if disk.may_be_in_use() {
        let error = Error::new(
            Exit::Busy,
            format!("{} is in use, and stays", disk.device.display()),
        );
        return Err(error.advise("unmount or close it, or take it out of swap, LVM or multipath"));
    }
    let mut units = ClassSession(session).units().into_iter();
    let Some((_, unit)) = units.find(|&(lun, _)| lun == disk.lun) else {
        return Ok(());
    };
    std::fs::write(unit.join("delete"), "1").map_err(|error| Error::io(unit.display(), error))
}

/// Waits for the scan that has begun, and compares its result with the disks from `before`.
fn changes(
    driver: &Driver,
    waiter: &mut Waiter<'_>,
    (id, mut before): (u32, Vec<Disk>),
    removes: bool,
    failures: &mut Failures,
) -> Result<Vec<DiskChange>> {
    let (mut session, mut changes, mut kept) = (finish_scan(waiter, id)?, Vec::new(), Vec::new());
    let change = |change, disk, old_size| DiskChange {
        session: id,
        change,
        disk,
        old_size,
    };
    // The driver lists only so many LUNs at a time, and a LUN that is freed may have a new volume.
    loop {
        let count = changes.len();
        for disk in disks::of_session(id) {
            if !removes || fault_of(&session, disk.lun).is_none() || kept.contains(&disk.lun) {
                continue;
            }
            match failures.check(delete(id, &disk)) {
                None => kept.push(disk.lun),
                Some(()) => {
                    before.retain(|old| old.lun != disk.lun);
                    changes.push(change("removed", disk, None));
                }
            }
        }
        let is_repeated = |new: &DiskChange| {
            changes[..count]
                .iter()
                .any(|old| old.disk.lun == new.disk.lun)
        };
        if changes[count..].iter().all(is_repeated) {
            break;
        }
        driver.rescan(id)?;
        session = finish_scan(waiter, id)?;
    }
    for disk in disks::of_session(id) {
        let old = before.iter().find(|old| old.lun == disk.lun);
        match (fault_of(&session, disk.lun), old) {
            (Some(fault), _) => changes.push(change(fault, disk, None)),
            (None, None) => changes.push(change("added", disk, None)),
            (None, Some(old)) if old.size != disk.size => {
                changes.push(change("resized", disk, old.size))
            }
            (None, Some(_)) => {}
        }
    }
    Ok(changes)
}

fn row(one: &DiskChange) -> [String; 5] {
    let size = output::or_dash(one.disk.size.map(output::bytes));
    [
        one.change.into(),
        one.disk.device.display().to_string(),
        format!("session {}", one.session),
        format!("LUN {}", one.disk.lun),
        one.old_size.map_or(size.clone(), |old| {
            format!("{} to {size}", output::bytes(old))
        }),
    ]
}

pub fn run(globals: &Globals, arguments: &RescanArgs) -> Result {
    let driver = Driver::open()?;
    let (mut waiter, mut failures, mut begun) =
        (Waiter::new(&driver)?, Failures::default(), Vec::new());
    for session in select::existing(&driver, &globals.store, &arguments.sessions)? {
        let id = session.id;
        let mut begin = || {
            let is_named = !arguments.sessions.is_empty() && !arguments.follow;
            if session.target.is_none() || !(is_named || scans_by_itself(&session)?) {
                output::note(format!(
                    "session {id} is scanned manually, and is left alone"
                ));
                return Ok(());
            }
            if arguments.follow {
                return driver.set(&json!({ "id": id, "settings": { "scan": true } }));
            }
            let before = disks::of_session(id);
            driver.rescan(id).map(|()| begun.push((id, before)))
        };
        failures.check(begin().map_err(|error| error.about(format!("session {id}"))));
    }
    let mut all = Vec::new();
    for (id, before) in begun {
        let found = changes(
            &driver,
            &mut waiter,
            (id, before),
            arguments.remove,
            &mut failures,
        );
        all.extend(failures.check(found.map_err(|error| error.about(format!("session {id}")))));
    }
    let all: Vec<_> = all.into_iter().flatten().collect();
    match globals.json {
        true => output::json(&all)?,
        false => output::table(None, all.iter().map(row))?,
    }
    failures.finish()
}
