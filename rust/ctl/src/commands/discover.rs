// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl discover`, which prints a portal's targets as URLs.

use crate::{
    cli::DiscoverArgs,
    discovery::{self, ConnectOptions},
    error::{Error, Result},
    globals::Globals,
    input, output,
    portal::Portal,
};

pub fn run(globals: &Globals, arguments: DiscoverArgs) -> Result {
    // clap would quote a portal that it refuses, credentials and all.
    let portal: Portal = arguments.portal.parse().map_err(Error::invalid)?;
    let initiator = arguments
        .origin
        .initiator
        .map_or_else(input::default_initiator, Ok)?;
    let chap = arguments.authentication.read()?;
    let options = ConnectOptions {
        interface: portal.interface(arguments.origin.interface.as_ref())?,
        source: arguments.origin.source,
        deadline: arguments.patience.deadline(),
    };
    let found = discovery::discover(&portal, &options, &initiator, chap.as_ref())
        .map_err(|error| error.about(&portal))?;
    if globals.json {
        return output::json(&found);
    }
    if found.is_empty() {
        output::note(format!("{portal} shows no targets to {initiator}"));
    }
    found.iter().try_for_each(|found| output::line(&found.url))
}
