// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl logout`, which has the driver remove sessions, and waits until they have
//! gone.

use super::select::Selection;
use crate::{
    cli::LogoutArgs,
    disks,
    error::{Error, Exit, Result},
    globals::Globals,
    multipath::{self, MapPath},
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

/// `leaving` has all the sessions that this command logs out.
fn begin(driver: &Driver, session: &SessionReport, leaving: &[u32], is_forced: bool) -> Result {
    if is_forced {
        return removal::begin_anyway(driver, session.id);
    }
    // Opening a disk could wait for a session that is down, and the driver refuses those anyway.
    let is_claimed = |disk: &disks::Disk| {
        !session.root && session.io == "running" && session.state != "removing" && disk.is_claimed()
    };
    let claimed: Vec<_> = disks::of_session(session.id)
        .into_iter()
        .filter(is_claimed)
        .collect();
    let _turn = claimed.first().map(|_| multipath::lock()).transpose()?;
    let mut paths = Vec::new();
    for disk in claimed {
        let path = MapPath::of(&disk).ok_or_else(|| {
            Error::new(Exit::Busy, format!("{} is in use", disk.device.display()))
                .advise("unmount it, or take it out of swap or LVM; or use --force")
        })?;
        path.check_spare(driver, leaving)
            .map_err(|error| error.about(disk.device.display()))?;
        paths.push(path);
    }
    paths.iter().try_for_each(MapPath::retire)?;
    driver.remove(session.id, false)
}

pub fn run(globals: &Globals, arguments: &LogoutArgs) -> Result {
    let (driver, mut failures, mut ids) = (Driver::open()?, Failures::default(), Vec::new());
    let sessions = choose(&driver, &globals.store, arguments, &mut failures)?;
    let leaving: Vec<_> = sessions.iter().map(|session| session.id).collect();
    for session in sessions {
        let begun = begin(&driver, &session, &leaving, arguments.force)
            .map_err(|error| error.about(format!("session {}", session.id)));
        ids.extend(failures.check(begun).map(|()| session.id));
    }
    for id in removal::finish(&driver, ids, arguments.force)? {
        let error = Error::new(Exit::Busy, format!("session {id} is still being removed"));
        failures.add(error.advise("--force fails the I/O that it waits for"));
    }
    failures.finish()
}
