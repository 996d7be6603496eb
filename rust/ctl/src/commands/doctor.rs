// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl doctor`, which says what keeps the driver from loading, and what sessions
//! lack.

use super::{
    findings::{self, SessionFinding},
    list::SessionListing,
};
use crate::{
    error::{Error, Exit, Result},
    globals::Globals,
    machine::{Machine, TransportModules},
    netlink::Driver,
    obstacles, output,
};
use serde_json::json;

/// What the sessions lack. If the driver does not answer, the rest of the report is still useful.
fn in_the_sessions(machine: &Machine) -> Vec<SessionFinding> {
    if !machine.transports[0].is_ours() {
        return Vec::new();
    }
    let sessions = Driver::open().and_then(|driver| driver.sessions());
    sessions
        .inspect_err(|error| output::note(format!("cannot check the sessions: {}", error.message)))
        .into_iter()
        .flatten()
        .flat_map(|session| findings::of(&SessionListing::new(session)))
        .collect()
}

pub fn run(globals: &Globals) -> Result {
    let machine = Machine::probe(None);
    let (obstacles, findings) = (obstacles::now(&machine), in_the_sessions(&machine));
    if globals.json {
        output::json(&json!({
            "kernel": machine.kernel,
            "transports": machine.transports,
            "obstacles": obstacles,
            "findings": findings,
        }))?;
    } else {
        let row = |transport: &TransportModules| {
            [
                transport.name.into(),
                output::or_dash(transport.driver),
                transport.sessions.to_string(),
            ]
        };
        let heading = ["TRANSPORT", "DRIVER", "SESSIONS"];
        output::table(Some(heading), machine.transports.iter().map(row))?;
        for obstacle in &obstacles {
            output::line(obstacle)?;
        }
        for finding in &findings {
            output::line(format!("session {}: {finding}", finding.session))?;
        }
    }
    let missing = Error::new(Exit::NoDriver, "iscsi_tcp_rs is not loaded");
    match machine.transports[0].is_ours() {
        true => Ok(()),
        false if obstacles.is_empty() => {
            Err(missing.advise("nothing is in its way: run `modprobe iscsi_tcp_rs`"))
        }
        false => Err(missing),
    }
}
