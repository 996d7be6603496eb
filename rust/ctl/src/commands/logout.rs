// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl logout`, which has the driver remove sessions, and waits until they have
//! gone.

use super::select::Selection;
use crate::{
    cli::LogoutArgs,
    disks,
    error::{Error, Exit, Result},
    globals::Globals,
    netlink::Driver,
    output::{self, Failures},
    session::SessionReport,
    store::Store,
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// Even by force, a target that answers gets this long to flush its cache.
const LAST_FLUSH: Duration = Duration::from_secs(3);

/// How long to wait for the next session to go. Flushing a disk can take a minute.
const PATIENCE: Duration = Duration::from_secs(80);

fn choose(
    driver: &Driver,
    store: &Store,
    arguments: &LogoutArgs,
    failures: &mut Failures,
) -> Result<Vec<SessionReport>> {
    if arguments.all {
        let mut sessions = driver.sessions()?;
        sessions.retain(|session| session.is_kernels());
        return Ok(sessions);
    }
    let mut selection = Selection::fetch(driver, &arguments.sessions)?;
    if arguments.saved {
        for saved in store.readable(failures)? {
            selection.choose_saved(&saved);
        }
    }
    for word in &arguments.sessions {
        if !selection.choose_word(store, word)? {
            output::note(format!("there is no session for {word}"));
        }
    }
    Ok(selection.into_chosen())
}

fn begin(driver: &Driver, session: &SessionReport, is_forced: bool) -> Result {
    if is_forced {
        return driver
            .remove(session.id, false)
            .or_else(|_| driver.remove(session.id, true));
    }
    // Opening a disk could wait for a session that is down, and the driver refuses those anyway.
    let is_claimed = |disk: &disks::Disk| {
        session.io == "running" && session.state != "removing" && disk.is_claimed()
    };
    match disks::of_session(session.id).into_iter().find(is_claimed) {
        Some(disk) => Err(
            Error::new(Exit::Busy, format!("{} is in use", disk.device.display()))
                .advise("unmount it, or take it out of swap, LVM or multipath; or use --force"),
        ),
        None => driver.remove(session.id, false),
    }
}

/// Waits for the sessions to go. Returns those that are left once none has gone for `patience`.
fn wait(driver: &Driver, ids: Vec<u32>, patience: Duration) -> Result<Vec<u32>> {
    let (mut left, mut deadline) = (Vec::new(), Instant::now() + patience);
    for id in ids {
        while driver.session(id)?.is_some() {
            if Instant::now() >= deadline {
                left.push(id);
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
        if left.is_empty() {
            deadline = Instant::now() + patience;
        }
    }
    Ok(left)
}

pub fn run(globals: &Globals, arguments: &LogoutArgs) -> Result {
    let (driver, mut failures, mut ids) = (Driver::open()?, Failures::default(), Vec::new());
    for session in choose(&driver, &globals.store, arguments, &mut failures)? {
        let begun = begin(&driver, &session, arguments.force)
            .map_err(|error| error.about(format!("session {}", session.id)));
        ids.extend(failures.check(begun).map(|()| session.id));
    }
    if arguments.force {
        ids = wait(&driver, ids, LAST_FLUSH)?;
        ids.iter().try_for_each(|&id| driver.remove(id, true))?;
    }
    for id in wait(&driver, ids, PATIENCE)? {
        let error = Error::new(Exit::Busy, format!("session {id} is still being removed"));
        failures.add(error.advise("--force fails the I/O that it waits for"));
    }
    failures.finish()
}
