// SPDX-License-Identifier: GPL-2.0

//! `iscsictl reconnect`.

use super::{select, wait::Waiter};
use crate::{
    cli::ReconnectArgs, error::Result, globals::Globals, netlink::Driver, output::Failures,
};
use std::time::Instant;

pub fn run(globals: &Globals, arguments: &ReconnectArgs) -> Result {
    let driver = Driver::open()?;
    let (mut waiter, mut sessions, mut failures) = (
        Waiter::new(&driver)?,
        driver.sessions()?,
        Failures::default(),
    );
    let ids = select::existing(&globals.store, &arguments.sessions, &sessions)?;
    sessions.retain(|session| ids.contains(&session.id));
    for &id in &ids {
        waiter.watch(id)?;
        driver.reconnect(id)?;
    }
    let deadline = Instant::now() + arguments.patience.duration();
    for session in sessions {
        let result = waiter.until_logged_in(session.id, session.statistics.logins, deadline);
        failures.check(result.map_err(|error| error.about(session.url())));
    }
    failures.finish()
}
