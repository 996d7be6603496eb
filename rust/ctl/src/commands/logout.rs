// SPDX-License-Identifier: GPL-2.0

//! `iscsictl logout`.

use super::select::Selector;
use crate::{
    cli::LogoutArgs,
    disks,
    error::{Error, Exit, Result},
    globals::Globals,
    netlink::Driver,
    output::{self, Failures},
    session::SessionReport,
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// Even by force, a target that answers gets this long to flush its cache.
const LAST_FLUSH: Duration = Duration::from_secs(3);

/// How long to wait with no session going. A flush has a minute.
const PATIENCE: Duration = Duration::from_secs(80);

fn choose(
    globals: &Globals,
    arguments: &LogoutArgs,
    mut sessions: Vec<SessionReport>,
    failures: &mut Failures,
) -> Result<Vec<SessionReport>> {
    let mut selectors = Vec::new();
    if arguments.saved {
        let all = globals.store.readable(failures)?;
        selectors.extend(all.into_iter().map(Box::new).map(Selector::Saved));
    }
    for word in &arguments.sessions {
        let selector = Selector::parse(&globals.store, word)?;
        if !sessions.iter().any(|session| selector.matches(session)) {
            output::note(format!("there is no session for {word}"));
        }
        selectors.push(selector);
    }
    sessions.retain(|session| {
        (arguments.all && session.is_kernels())
            || selectors.iter().any(|selector| selector.matches(session))
    });
    Ok(sessions)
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

/// Leaves in `ids` the sessions that stay for longer than `patience` after the last one that went.
fn wait(driver: &Driver, ids: &mut Vec<u32>, patience: Duration) -> Result {
    let mut deadline = Instant::now() + patience;
    while let Some(&id) = ids.first() {
        if driver.session(id)?.is_none() {
            ids.remove(0);
            deadline = Instant::now() + patience;
        } else if Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        } else {
            let left = driver.sessions()?;
            ids.retain(|&id| left.iter().any(|session| session.id == id));
            break;
        }
    }
    Ok(())
}

pub fn run(globals: &Globals, arguments: &LogoutArgs) -> Result {
    let (driver, mut failures, mut ids) = (Driver::open()?, Failures::default(), Vec::new());
    for session in choose(globals, arguments, driver.sessions()?, &mut failures)? {
        let begun = begin(&driver, &session, arguments.force)
            .map_err(|error| error.about(format!("session {}", session.id)));
        ids.extend(failures.check(begun).map(|()| session.id));
    }
    if arguments.force {
        wait(&driver, &mut ids, LAST_FLUSH)?;
        ids.iter().try_for_each(|&id| driver.remove(id, true))?;
    }
    wait(&driver, &mut ids, PATIENCE)?;
    for id in ids {
        failures.check::<()>(Err(Error::new(
            Exit::Busy,
            format!("session {id} is still being removed"),
        )
        .advise("--force fails the I/O that it waits for")));
    }
    failures.finish()
}
