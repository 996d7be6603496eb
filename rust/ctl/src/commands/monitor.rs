// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl monitor`, which prints the driver's events as they come.

use crate::{
    cli::MonitorArgs, error::Result, globals::Globals, netlink::Driver, output,
    session::EventReport,
};
use serde::Serialize;
use std::time::{Duration, UNIX_EPOCH};

/// How often to check that the module is still loaded. No event announces its removal.
const TICK: Duration = Duration::from_secs(2);

#[derive(Serialize)]
struct Line {
    time: u64,
    url: String,
    #[serde(flatten)]
    event: EventReport,
}

fn print(globals: &Globals, event: EventReport) -> Result {
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let (id, url) = (event.session.id, event.session.url());
    if globals.json {
        return output::json(&Line { time, url, event });
    }
    let (time, what) = (output::time(time), event.describe());
    output::line(format!("{time} session {id} {url} {what}"))
}

pub fn run(globals: &Globals, arguments: &MonitorArgs) -> Result {
    let driver = Driver::open()?;
    let (mut events, mut count) = (driver.subscribe()?, 0);
    output::note("listening");
    while arguments.count != Some(count) {
        let event = events.next(TICK)?;
        if std::mem::take(&mut events.have_been_lost) {
            output::note("some events were lost");
        }
        count += u64::from(event.is_some());
        event.map_or_else(|| driver.check_presence(), |event| print(globals, event))?;
    }
    Ok(())
}
