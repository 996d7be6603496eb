// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl reconnect`, which has sessions log in again, and waits for them.

use super::select;
use crate::{
    cli::ReconnectArgs, error::Result, globals::Globals, netlink::Driver, output::Failures,
    wait::Waiter,
};

pub fn run(globals: &Globals, arguments: &ReconnectArgs) -> Result {
    let driver = Driver::open()?;
    let (mut waiter, mut failures) = (Waiter::new(&driver)?, Failures::default());
    let sessions = select::existing(&driver, &globals.store, &arguments.sessions)?;
    for session in &sessions {
        waiter.watch(session.id)?;
        driver.reconnect(session.id)?;
    }
    let deadline = arguments.patience.deadline();
    for session in sessions {
        let result = waiter.until_logged_in(session.id, session.statistics.logins, deadline);
        failures.check(result.map_err(|error| error.about(session.url())));
    }
    failures.finish()
}
