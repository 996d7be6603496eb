// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl connection`, which adds, removes and lists the connections of live
//! sessions.

use super::select;
use crate::{
    cli::{AddConnectionArgs, ConnectionCommand, RemoveConnectionArgs},
    connection::{ConnectionReport, ConnectionRoute, ErrorReport},
    error::{Error, Exit, Result},
    globals::Globals,
    names::Interface,
    netlink::Driver,
    output::{self, or_dash},
    route::{self, FurtherPortal},
    session::SessionReport,
    wait::TICK,
};
use serde::Serialize;
use std::{net::IpAddr, thread, time::Instant};

/// A connection as `add` and `list` print it.
#[derive(Serialize)]
struct ConnectionListing<'a> {
    session: u32,
    #[serde(flatten)]
    connection: &'a ConnectionReport,
}

fn route_for(
    session: &SessionReport,
    further: Option<FurtherPortal>,
    source: Option<IpAddr>,
) -> Result<ConnectionRoute> {
    let Some(mut further) = further else {
        return Ok(ConnectionRoute {
            portal: None,
            source,
        });
    };
    further.source = further.source.or(source);
    if source.is_some() && source != further.source {
        return Err(Error::invalid(
            "--portal and --source name different sources",
        ));
    }
    let interface = session.interface.clone().map(Interface);
    further.resolve(interface.as_ref(), session.source)
}

/// Waits until the connection is logged in, is not granted, is refused for good, or time is up.
fn outcome(
    driver: &Driver,
    session: u32,
    id: u32,
    deadline: Instant,
) -> Result<(SessionReport, ConnectionReport)> {
    let mut first_route = None;
    loop {
        let now = driver
            .session(session)?
            .ok_or_else(|| Error::new(Exit::NoSession, format!("session {session} was removed")))?;
        // A new session login can give the number to another connection.
        let is_ours =
            |found: &&ConnectionReport| *first_route.get_or_insert(found.route) == found.route;
        let Some(connection) = now.connection(id).filter(is_ours).cloned() else {
            let message = format!("connection {id} was removed or renumbered");
            return Err(Error::new(Exit::Login, message)
                .advise("`iscsictl connection list` shows the connections"));
        };
        let is_refused = connection
            .error
            .as_ref()
            .is_some_and(ErrorReport::is_lasting);
        let is_decided = connection.is_logged_in() || !connection.is_granted() || is_refused;
        if is_decided || Instant::now() >= deadline {
            return Ok((now, connection));
        }
        thread::sleep(TICK);
    }
}

/// Removes a connection, waits until it has gone, and says whether it was there.
fn take_away(driver: &Driver, session: u32, id: u32, deadline: Instant) -> Result<bool> {
    if !driver.remove_connection(session, id)? {
        return Ok(false);
    }
    let has_it = |now: SessionReport| now.connection(id).is_some();
    while driver.session(session)?.is_some_and(has_it) {
        if Instant::now() >= deadline {
            let message = format!("connection {id} is still being removed");
            return Err(Error::new(Exit::Busy, message)
                .advise("it goes by itself once its commands have finished"));
        }
        thread::sleep(TICK);
    }
    Ok(true)
}

fn add(globals: &Globals, arguments: &AddConnectionArgs) -> Result {
    let further = route::parse_flags(arguments.portal.as_slice())?.pop();
    let driver = Driver::open()?;
    let session = select::one(&driver, &globals.store, &arguments.session)?;
    let id = driver.add_connection(session.id, route_for(&session, further, arguments.source)?)?;
    let deadline = || arguments.patience.deadline();
    let (report, connection) = outcome(&driver, session.id, id, deadline())?;
    let (negotiated, is_kernels, session) = (&report.negotiated, report.is_kernels(), report.id);
    if !connection.is_granted() {
        let why = connection.hindrance(negotiated.as_ref());
        output::note(format!("connection {id} stays, and is not granted: {why}"));
        if !is_kernels {
            output::note(format!("`iscsictl reconnect {session}` negotiates anew"));
        }
    } else if !connection.is_logged_in() {
        let mut error = connection.error.as_ref().map_or_else(
            || Error::new(Exit::Login, "the connection is not ready in time"),
            ErrorReport::to_error,
        );
        if arguments.keep_trying {
            error.message += &format!("; connection {id} keeps trying");
        } else if let Err(stays) = take_away(&driver, session, id, deadline()) {
            output::report(&stays);
        }
        return Err(error.about(format!("session {session}")));
    }
    match globals.json {
        true => output::json(&ConnectionListing {
            session,
            connection: &connection,
        }),
        false => output::line(id),
    }
}

fn remove(globals: &Globals, arguments: &RemoveConnectionArgs) -> Result {
    let driver = Driver::open()?;
    let session = select::one(&driver, &globals.store, &arguments.session)?;
    let deadline = arguments.patience.deadline();
    let (session, id) = (session.id, arguments.id);
    if !take_away(&driver, session, id, deadline)? {
        output::note(format!("session {session} has no connection {id}"));
    }
    Ok(())
}

fn row(listing: &ConnectionListing) -> [String; 9] {
    let (session, connection) = (listing.session, listing.connection);
    let round_trip = connection.tcp.map(|tcp| tcp.round_trip_us);
    [
        session.to_string(),
        connection.id.to_string(),
        connection.state.clone(),
        or_dash(connection.local),
        or_dash(connection.peer),
        or_dash(connection.commands),
        or_dash(connection.outstanding),
        or_dash(round_trip.map(output::microseconds)),
        or_dash(
            connection
                .error
                .as_ref()
                .map(ErrorReport::describe_with_time),
        ),
    ]
}

fn list(globals: &Globals, words: &[String]) -> Result {
    let sessions = select::existing(&Driver::open()?, &globals.store, words)?;
    let mut listed = Vec::new();
    for session in &sessions {
        listed.extend(
            session
                .connections
                .iter()
                .map(|connection| ConnectionListing {
                    session: session.id,
                    connection,
                }),
        );
    }
    if globals.json {
        return output::json(&listed);
    }
    let heading = [
        "SESSION",
        "ID",
        "STATE",
        "LOCAL",
        "PEER",
        "COMMANDS",
        "OUTSTANDING",
        "RTT",
        "LAST ERROR",
    ];
    output::table(Some(heading), listed.iter().map(row))
}

pub fn run(globals: &Globals, command: &ConnectionCommand) -> Result {
    match command {
        ConnectionCommand::Add(arguments) => add(globals, arguments),
        ConnectionCommand::Remove(arguments) => remove(globals, arguments),
        ConnectionCommand::List { sessions } => list(globals, sessions),
    }
}
