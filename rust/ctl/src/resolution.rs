// SPDX-License-Identifier: GPL-2.0

//! Resolves host names for the driver, which cannot do so itself.

use crate::{
    connection::Endpoint,
    error::{Error, Result},
    netlink::Driver,
    portal::Portal,
    session::SessionReport,
};
use proto::address::DEFAULT_PORT;
use rand::seq::SliceRandom;
use serde_json::json;

/// Gives the driver the address of the host name that the session was last redirected to, if any.
pub fn answer_redirect(driver: &Driver, session: &SessionReport) -> Result {
    let Some(host) = &session.redirect_host else {
        return Ok(());
    };
    let portal = Portal::new(host, DEFAULT_PORT).map_err(Error::invalid)?;
    let mut addresses = portal.resolve(session.source)?;
    // The driver asks again for as long as it fails, and so gets each address in the end.
    addresses.shuffle(&mut rand::thread_rng());
    // The way to the portal is known to work with its own IP version.
    let has_ipv4 = session.portals.first().map(|it| it.address.is_ipv4());
    addresses.sort_by_key(|address| Some(address.is_ipv4()) != has_ipv4);
    let peer = addresses.first().copied().map(Endpoint::from);
    driver.set(&json!({ "id": session.id, "redirect_host": host, "peer": peer }))
}

/// The session's portal, if the session is down and the portal's name has lost the address in use.
pub fn moved_portal(session: &SessionReport) -> Result<Option<Portal>> {
    let Some(portal) = session
        .portal()
        .filter(|_| session.is_kernels() && !session.is_up())
    else {
        return Ok(None);
    };
    let addresses = portal.resolve(session.source)?;
    let is_known = |&address: &_| session.portals.contains(&Endpoint::from(address));
    Ok((!addresses.iter().any(is_known)).then_some(portal))
}
