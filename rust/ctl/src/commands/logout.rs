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
    removal,
    session::SessionReport,
    store::Store,
};

fn choose(
    driver: &Driver,
    store: &Store,
    arguments: &LogoutArgs,
    failures: &mut Failures,
) -> Result<Vec<SessionReport>> {
    if arguments.all {
        let mut sessions = driver.sessions()?;
        sessions.retain(|session| session.is_kernels() && !session.root);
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
    let mut sessions = selection.into_chosen();
    sessions.retain(|session| !(arguments.saved && session.root));
    Ok(sessions)
}

fn begin(driver: &Driver, session: &SessionReport, is_forced: bool) -> Result {
    if is_forced {
        return removal::begin_anyway(driver, session.id);
    }
    // Opening a disk could wait for a session that is down, and the driver refuses those anyway.
    let is_claimed = |disk: &disks::Disk| {
        !session.root && session.io == "running" && session.state != "removing" && disk.is_claimed()
    };
    match disks::of_session(session.id).into_iter().find(is_claimed) {
        Some(disk) => Err(
            Error::new(Exit::Busy, format!("{} is in use", disk.device.display()))
                .advise("unmount it, or take it out of swap, LVM or multipath; or use --force"),
        ),
        None => driver.remove(session.id, false),
    }
}

pub fn run(globals: &Globals, arguments: &LogoutArgs) -> Result {
    let (driver, mut failures, mut ids) = (Driver::open()?, Failures::default(), Vec::new());
    for session in choose(&driver, &globals.store, arguments, &mut failures)? {
        let begun = begin(&driver, &session, arguments.force)
            .map_err(|error| error.about(format!("session {}", session.id)));
        ids.extend(failures.check(begun).map(|()| session.id));
    }
    for id in removal::finish(&driver, ids, arguments.force)? {
        let error = Error::new(Exit::Busy, format!("session {id} is still being removed"));
        failures.add(error.advise("--force fails the I/O that it waits for"));
    }
    failures.finish()
}
