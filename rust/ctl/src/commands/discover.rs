// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl discover`, which prints a portal's targets as URLs.

use crate::{
    cli::DiscoverArgs,
    discovery::{self, isns, ConnectOptions},
    error::{Error, Result},
    globals::Globals,
    input, output,
    portal::Portal,
};
use proto::address::DEFAULT_PORT;

pub fn run(globals: &Globals, arguments: DiscoverArgs) -> Result {
    let port = if arguments.isns {
        isns::PORT
    } else {
        DEFAULT_PORT
    };
    // clap would quote a portal that it refuses, credentials and all.
    let portal = Portal::parse(&arguments.portal, port).map_err(Error::invalid)?;
    let initiator = arguments
        .origin
        .initiator
        .clone()
        .map_or_else(input::default_initiator, Ok)?;
    let chap = arguments.authentication.read()?;
    let options = ConnectOptions::new(
        &portal,
        &arguments.origin,
        &arguments.patience,
        arguments.require_ipsec,
    )?;
    let found = match arguments.isns {
        true => isns::discover(&portal, &options, &initiator),
        false => discovery::discover(&portal, &options, &initiator, chap.as_ref()),
    };
    let found = found.map_err(|error| error.about(&portal))?;
    if globals.json {
        return output::json(&found);
    }
    if found.is_empty() {
        output::note(format!("{portal} shows no targets to {initiator}"));
    }
    found.iter().try_for_each(|found| output::line(&found.url))
}
