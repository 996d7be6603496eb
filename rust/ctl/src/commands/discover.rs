// SPDX-License-Identifier: GPL-2.0

//! `iscsictl discover`.

use super::Context;
use crate::{
    cli::Discover,
    discovery::{self, Route},
    error::{Error, Result},
    input, output,
    portal::Portal,
};
use std::time::Instant;

pub fn run(context: &Context, arguments: Discover) -> Result {
    // clap would quote a portal that it refuses, credentials and all.
    let portal: Portal = arguments.portal.parse().map_err(Error::invalid)?;
    let initiator = arguments
        .origin
        .initiator
        .map_or_else(input::default_initiator, Ok)?;
    let chap = arguments.authentication.read()?;
    let route = Route {
        interface: portal.interface(arguments.origin.interface.as_ref())?,
        source: arguments.origin.source,
        deadline: Instant::now() + arguments.patience.duration(),
    };
    let found = discovery::discover(&portal, &route, &initiator, chap.as_ref())
        .map_err(|error| error.about(&portal))?;
    if context.json {
        return output::json(&found);
    }
    if found.is_empty() {
        output::note(format!("{portal} shows no targets to {initiator}"));
    }
    found.iter().try_for_each(|found| output::line(&found.url))
}
