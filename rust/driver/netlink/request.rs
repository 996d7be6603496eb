// SPDX-License-Identifier: GPL-2.0

//! Reads and checks a `session-new` request.

use super::{connections::wish, missing};
use crate::{
    abi::{self, chap, endpoint, session, settings},
    kinds,
    login::Hashes,
    session::{now, Blueprint},
    settings::Settings,
};
use core::{
    fmt::Arguments,
    net::{IpAddr, SocketAddr},
};
use kernel::prelude::*;
use proto::{
    address::DEFAULT_PORT,
    bundle::Bundle,
    iser::{Transport, MAX_COMMANDS},
    keeper::{Keeper, Policy, Portals, MAX_ADDRESSES},
    login::{Algorithm, Algorithms, DigestChoice, Isid, Offer},
    serial::CmdSn,
    text::Writer,
    time::Millis,
};
use sys::{
    heap::boxed,
    iscsi::Attribute,
    net::{Interface, Origin},
    netlink::{
        GenlError as Refusal, GenlRequest as Request, NlAttributes as Attributes, NlaValue as Value,
    },
    scsi::HostLimits,
};

const DEFAULT_QUEUE_DEPTH: u16 = 128;

const DEFAULT_PING_SECONDS: u32 = 5;

/// No node record has this iface, so iscsiadm does not take our sessions for its own.
const IFACE_NAME: &[u8] = b"iscsictl";

pub(super) fn invalid(message: Arguments<'_>) -> Refusal {
    Refusal::new(EINVAL, message)
}

/// These end up in sysfs and in the names of links.
pub(super) fn name(
    attributes: Attributes<'_>,
    attribute: abi::Attribute,
) -> Result<Option<&[u8]>, Refusal> {
    let text = attributes.get(attribute).map(Value::text);
    if text.is_some_and(|text| text.is_empty() || text.iter().any(u8::is_ascii_control)) {
        return Err(invalid(format_args!(
            "{} is empty or has a control character",
            attribute.name
        )));
    }
    Ok(text)
}

pub(super) fn ip_address(value: Value<'_>) -> Result<IpAddr, Refusal> {
    let (v4, v6) = (
        <[u8; 4]>::try_from(value.bytes()),
        <[u8; 16]>::try_from(value.bytes()),
    );
    v4.map(IpAddr::from)
        .or(v6.map(IpAddr::from))
        .map_err(|_| invalid(format_args!("an address has 4 or 16 bytes")))
}

/// Reads an `endpoint` that is to be connected to from `source`.
pub(super) fn portal(
    portal: Attributes<'_>,
    source: Option<IpAddr>,
    has_interface: bool,
) -> Result<SocketAddr, Refusal> {
    let ip = ip_address(
        portal
            .get(endpoint::ADDRESS)
            .ok_or_else(|| missing(endpoint::ADDRESS))?,
    )?;
    if ip.is_multicast() {
        return Err(invalid(format_args!(
            "a portal cannot have a multicast address"
        )));
    }
    if matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) && !has_interface {
        return Err(invalid(format_args!(
            "a link-local portal needs an interface"
        )));
    }
    if source.is_some_and(|source| source.is_ipv4() != ip.is_ipv4()) {
        return Err(invalid(format_args!(
            "the source and a portal differ in their IP version"
        )));
    }
    let port = portal
        .u32(endpoint::PORT)
        .and_then(|port| port.try_into().ok());
    Ok(SocketAddr::new(ip, port.unwrap_or(DEFAULT_PORT)))
}

fn portals(attributes: Attributes<'_>, origin: &Origin) -> Result<Portals, Refusal> {
    let mut addresses = [None; MAX_ADDRESSES];
    let mut places = addresses.iter_mut();
    for endpoint in attributes.all(session::PORTALS).map(Value::nest) {
        let address = portal(endpoint, origin.source, origin.interface.is_some())?;
        let place = places.next().ok_or_else(|| {
            invalid(format_args!(
                "a portal has at most {MAX_ADDRESSES} addresses"
            ))
        })?;
        *place = Some(address);
    }
    Ok(addresses.into_iter().flatten().collect())
}

fn offer(wanted: Attributes<'_>) -> Offer {
    let mut offer = Offer::default();
    let params = &mut offer.params;
    for (attribute, digest) in [
        (settings::HEADER_DIGEST, &mut offer.header_digest),
        (settings::DATA_DIGEST, &mut offer.data_digest),
    ] {
        *digest = match wanted.u32(attribute).and_then(abi::Digest::new) {
            None => *digest,
            Some(abi::Digest::Never) => DigestChoice::Off,
            Some(abi::Digest::Allow) => DigestChoice::Allow,
            Some(abi::Digest::Prefer) => DigestChoice::Prefer,
            Some(abi::Digest::Require) => DigestChoice::Require,
        };
    }
    for (attribute, number) in [
        (settings::MAX_RECV_SEGMENT, &mut params.max_recv_segment),
        (settings::FIRST_BURST, &mut params.first_burst),
        (settings::MAX_BURST, &mut params.max_burst),
        (settings::MAX_R2T, &mut params.max_outstanding_r2t),
        (settings::TIME_TO_WAIT, &mut offer.time_to_wait),
    ] {
        *number = wanted.u32(attribute).unwrap_or(*number);
    }
    for (attribute, is_on) in [
        (settings::INITIAL_R2T, &mut params.initial_r2t),
        (settings::IMMEDIATE_DATA, &mut params.immediate_data),
    ] {
        *is_on = wanted.u32(attribute).map_or(*is_on, |value| value != 0);
    }
    offer.rdma_first_burst = wanted
        .u32(settings::FIRST_BURST)
        .unwrap_or(offer.rdma_first_burst);
    offer
}

fn transport(wanted: Attributes<'_>, origin: &Origin) -> Result<Transport, Refusal> {
    let transport = match wanted
        .u32(settings::TRANSPORT)
        .and_then(abi::Transport::new)
    {
        None | Some(abi::Transport::Tcp) => return Ok(Transport::Tcp),
        Some(abi::Transport::Iser) => Transport::Iser,
        Some(abi::Transport::Auto) => Transport::Auto,
    };
    if origin.interface.is_some() {
        return Err(invalid(format_args!(
            "RDMA cannot be bound to an interface: give a source"
        )));
    }
    if wanted.u32(settings::COMMANDS) > Some(MAX_COMMANDS.into()) {
        return Err(invalid(format_args!(
            "a session over RDMA has at most {MAX_COMMANDS} commands"
        )));
    }
    Ok(transport)
}

fn algorithms(wanted: Attributes<'_>, hashes: &Hashes) -> Result<Algorithms, Refusal> {
    let named = || {
        wanted
            .all(chap::ALGORITHMS)
            .filter_map(|value| Algorithm::new(value.u32()?))
    };
    let defaults = Algorithm::PREFERRED
        .into_iter()
        .filter(|_| named().next().is_none());
    let algorithms: Algorithms = Iterator::chain(named(), defaults)
        .filter(|&algorithm| hashes.get(algorithm).is_some())
        .collect();
    match algorithms.iter().next() {
        Some(_) => Ok(algorithms),
        None => Err(invalid(format_args!(
            "this kernel has none of the CHAP algorithms"
        ))),
    }
}

fn set_chap(new: &mut Settings, wanted: Attributes<'_>, hashes: &Hashes) -> Result<(), Refusal> {
    let mut set = |[name_in, secret_in]: [abi::Attribute; 2],
                   [name_to, secret_to]: [Attribute; 2]| {
        let secret = wanted
            .get(secret_in)
            .ok_or_else(|| missing(secret_in))?
            .bytes();
        new.set_text(
            name_to,
            name(wanted, name_in)?.ok_or_else(|| missing(name_in))?,
        )?;
        new.set_text(secret_to, secret)?;
        Ok::<_, Refusal>(secret)
    };
    let secret = set(
        [chap::NAME, chap::SECRET],
        [Attribute::Username, Attribute::Password],
    )?;
    let is_mutual = wanted
        .get(chap::TARGET_NAME)
        .or(wanted.get(chap::TARGET_SECRET))
        .is_some();
    if is_mutual
        && set(
            [chap::TARGET_NAME, chap::TARGET_SECRET],
            [Attribute::UsernameIn, Attribute::PasswordIn],
        )? == secret
    {
        return Err(invalid(format_args!(
            "the two CHAP secrets must differ (RFC 7143, section 9.2.1)"
        )));
    }
    (new.precedent.chap, new.precedent.is_mutual) = (Some(algorithms(wanted, hashes)?), is_mutual);
    Ok(())
}

fn set_names(
    new: &mut Settings,
    attributes: Attributes<'_>,
    portal: SocketAddr,
) -> Result<(), Refusal> {
    let required = |attribute| name(attributes, attribute)?.ok_or_else(|| missing(attribute));
    new.set_text(Attribute::TargetName, required(session::TARGET)?)?;
    new.set_text(Attribute::InitiatorName, required(session::INITIATOR)?)?;
    new.set_text(Attribute::IfaceName, IFACE_NAME)?;
    if let Some(interface) = new.origin.interface {
        new.set_text(Attribute::HostNetdev, interface.name())?;
    }
    let mut buffer = [0; 48];
    let mut address = Writer::new(&mut buffer);
    crate::settings::show(portal.ip(), &mut address)?;
    new.set_text(
        Attribute::PersistentAddress,
        name(attributes, session::HOST)?.unwrap_or(address.text()),
    )?;
    new.persistent_port = portal.port().into();
    Ok(())
}

pub(super) fn nest(attributes: Attributes<'_>, attribute: abi::Attribute) -> Attributes<'_> {
    attributes
        .get(attribute)
        .map(Value::nest)
        .unwrap_or_default()
}

#[inline(never)]
pub(super) fn blueprint(request: &Request<'_>, hashes: &Hashes) -> Result<Blueprint, Refusal> {
    let (attributes, wanted) = (
        request.attributes,
        nest(request.attributes, session::SETTINGS),
    );
    let origin = Origin {
        namespace: request.namespace.clone(),
        interface: name(attributes, session::INTERFACE)?
            .map(Interface::new)
            .transpose()?,
        source: attributes
            .get(session::SOURCE)
            .map(ip_address)
            .transpose()?,
    };
    let portals = portals(attributes, &origin)?;
    let mut new = Settings::new(origin)?;
    set_names(
        &mut new,
        attributes,
        portals
            .addresses()
            .next()
            .ok_or_else(|| missing(session::PORTALS))?,
    )?;
    if let Some(wanted) = attributes.get(session::CHAP) {
        set_chap(&mut new, wanted.nest(), hashes)?;
    }
    let isid = attributes
        .get(session::ISID)
        .and_then(|value| value.bytes().try_into().ok());
    new.precedent.isid = isid.map_or_else(|| Isid::own(sys::crypto::random()), Isid);
    if !new.precedent.isid.is_own() {
        return Err(invalid(format_args!(
            "an ISID must begin with {:#x}",
            Isid::PREFIX
        )));
    }
    new.precedent.offer = offer(wanted);
    new.portal_group = -1;
    (new.ping_interval, new.ping_timeout) = (DEFAULT_PING_SECONDS, DEFAULT_PING_SECONDS);
    let timeouts = &mut *new;
    for (attribute, seconds) in [
        (settings::PING_INTERVAL, &mut timeouts.ping_interval),
        (settings::PING_TIMEOUT, &mut timeouts.ping_timeout),
        (settings::ABORT_TIMEOUT, &mut timeouts.abort_timeout),
        (
            settings::LUN_RESET_TIMEOUT,
            &mut timeouts.unit_reset_timeout,
        ),
        (
            settings::TARGET_RESET_TIMEOUT,
            &mut timeouts.target_reset_timeout,
        ),
    ] {
        *seconds = wanted.u32(attribute).unwrap_or(*seconds);
    }

    let usual = Policy::default();
    let policy = Policy {
        login_timeout: wanted
            .u32(settings::LOGIN_TIMEOUT)
            .map_or(usual.login_timeout, Millis::from_secs),
        first_login_timeout: match attributes.u32(session::FIRST_LOGIN_TIMEOUT) {
            None => usual.first_login_timeout,
            Some(0) => None,
            Some(seconds) => Some(Millis::from_secs(seconds)),
        },
        scans: wanted.u32(settings::SCAN) != Some(0),
        transport: transport(wanted, &new.origin)?,
    };
    let keeper = boxed(|| Keeper::for_kernel(now(), portals, policy))?;
    let mut bundle = boxed(Bundle::default)?;
    arrange(attributes, &mut bundle, &mut new)?;
    Ok(Blueprint {
        bundle,
        first_cmd_sn: CmdSn(1),
        keeper,
        settings: new,
        mover: None,
    })
}

#[inline(never)]
fn arrange(
    attributes: Attributes<'_>,
    bundle: &mut Bundle,
    settings: &mut Settings,
) -> Result<(), Refusal> {
    let wish = wish(attributes, settings.origin.interface.is_some())?;
    bundle.arrange(&wish.layout(1));
    (settings.aims, settings.is_target_mended) = (wish.aims(), wish.is_target_mended);
    Ok(())
}

pub(super) fn host_limits(wanted: Attributes<'_>, connections: usize) -> Result<HostLimits> {
    let count = |attribute| {
        wanted
            .u32(attribute)
            .and_then(|count| u16::try_from(count).ok())
    };
    let queue_depth = count(settings::QUEUE_DEPTH).unwrap_or(DEFAULT_QUEUE_DEPTH);
    let mut limits = kinds::host_limits(0, queue_depth, connections)?;
    limits.can_queue = count(settings::COMMANDS).unwrap_or(limits.can_queue);
    Ok(limits)
}
