// SPDX-License-Identifier: GPL-2.0

//! Reads and checks the values that several netlink requests have: names, addresses and policies.

use crate::{
    abi::{endpoint, route, session, settings, Attribute},
    report::fields::PLACEMENTS,
};
use core::net::{IpAddr, SocketAddr};
use kernel::prelude::*;
use proto::{
    address::DEFAULT_PORT,
    cid::MAX_CONNECTIONS,
    session::{Policy, Route},
};
use sys::{
    genl_error,
    netlink::{GenlError, NlAttributes, NlaValue},
};

pub(super) fn missing(attribute: Attribute) -> GenlError {
    genl_error!(EINVAL, "{} is missing", attribute.name)
}

pub(super) fn nest(attributes: NlAttributes<'_>, attribute: Attribute) -> NlAttributes<'_> {
    attributes
        .get(attribute)
        .map(NlaValue::nest)
        .unwrap_or_default()
}

/// These end up in sysfs and in the names of links.
pub(super) fn name(
    attributes: NlAttributes<'_>,
    attribute: Attribute,
) -> Result<Option<&[u8]>, GenlError> {
    let text = attributes.get(attribute).map(NlaValue::text);
    if text.is_some_and(|text| text.is_empty() || text.iter().any(u8::is_ascii_control)) {
        return Err(genl_error!(
            EINVAL,
            "{} is empty or has a control character",
            attribute.name
        ));
    }
    Ok(text)
}

pub(super) fn required_name(
    attributes: NlAttributes<'_>,
    attribute: Attribute,
) -> Result<&[u8], GenlError> {
    name(attributes, attribute)?.ok_or_else(|| missing(attribute))
}

pub(super) fn ip_address(value: NlaValue<'_>) -> Result<IpAddr, GenlError> {
    let v4 = <[u8; 4]>::try_from(value.bytes()).map(IpAddr::from);
    let v6 = <[u8; 16]>::try_from(value.bytes()).map(IpAddr::from);
    v4.or(v6)
        .map_err(|_| genl_error!(EINVAL, "an address has 4 or 16 bytes"))
}

/// Reads an `endpoint` that is to be connected to from `source`.
pub(super) fn portal(
    portal: NlAttributes<'_>,
    source: Option<IpAddr>,
    has_interface: bool,
) -> Result<SocketAddr, GenlError> {
    let address = portal.get(endpoint::ADDRESS);
    let ip = ip_address(address.ok_or_else(|| missing(endpoint::ADDRESS))?)?;
    if ip.is_multicast() {
        return Err(genl_error!(
            EINVAL,
            "a portal cannot have a multicast address"
        ));
    }
    if matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) && !has_interface {
        return Err(genl_error!(
            EINVAL,
            "a link-local portal needs an interface"
        ));
    }
    if source.is_some_and(|source| source.is_ipv4() != ip.is_ipv4()) {
        return Err(genl_error!(
            EINVAL,
            "the source and a portal differ in their IP version"
        ));
    }
    let port = portal
        .u32(endpoint::PORT)
        .and_then(|port| port.try_into().ok());
    Ok(SocketAddr::new(ip, port.unwrap_or(DEFAULT_PORT)))
}

pub(super) fn read_route(
    attributes: NlAttributes<'_>,
    has_interface: bool,
) -> Result<Route, GenlError> {
    let source = attributes.get(route::SOURCE).map(ip_address).transpose()?;
    let endpoint = attributes.get(route::PORTAL).map(NlaValue::nest);
    let portal = endpoint
        .map(|endpoint| portal(endpoint, source, has_interface))
        .transpose()?;
    Ok(Route { portal, source })
}

/// What a `session-new` or a `policy-set` asks of the connections.
pub(super) fn read_policy(
    attributes: NlAttributes<'_>,
    has_interface: bool,
) -> Result<Policy, GenlError> {
    let wanted = nest(attributes, session::SETTINGS);
    let small = |attribute| u8::try_from(wanted.u32(attribute)?).ok();
    let placement = PLACEMENTS
        .into_iter()
        .find(|&(_, theirs)| wanted.u32(settings::PLACEMENT) == Some(theirs as u32));
    let mut policy = Policy {
        connections: small(settings::CONNECTIONS),
        poll_queues: small(settings::POLL_QUEUES),
        placement: placement.map(|(ours, _)| ours),
        level: small(settings::ERL),
        time_to_retain: wanted.u32(settings::TIME_TO_RETAIN),
        is_target_mended: wanted.u32(settings::MENDED_TARGET).map(|value| value != 0),
        requires_ipsec: wanted.u32(settings::REQUIRE_IPSEC).map(|value| value != 0),
        ..Policy::NONE
    };
    let mut places = policy.routes.iter_mut();
    for route in attributes.all(session::ROUTES).map(NlaValue::nest) {
        *places.next().ok_or_else(too_many_connections)? = Some(read_route(route, has_interface)?);
    }
    let least = policy.count(1);
    if matches!(policy.connections, Some(count) if usize::from(count) < least) {
        return Err(genl_error!(
            EINVAL,
            "these routes need at least {least} connections"
        ));
    }
    if policy.total(1) > MAX_CONNECTIONS {
        return Err(too_many_with_polled());
    }
    Ok(policy)
}

pub(super) fn too_many_connections() -> GenlError {
    genl_error!(
        ENOSPC,
        "a session has at most {MAX_CONNECTIONS} connections"
    )
}

pub(super) fn too_many_with_polled() -> GenlError {
    genl_error!(
        EINVAL,
        "a session has at most {MAX_CONNECTIONS} connections, those of polled queues included"
    )
}
