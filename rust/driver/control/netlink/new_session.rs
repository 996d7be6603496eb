// SPDX-License-Identifier: GPL-2.0

//! Reads and checks a `session-new` request, and the parts that other requests share with it.

use super::values::{ip_address, missing, name, nest, portal, read_policy, required_name};
use crate::{
    abi::{self, chap, session, settings},
    attributes::{show, Attributes, Text, NO_IFACE},
    clock::now,
    control::transports,
    parameters,
    services::Hashes,
    state::SlowPath,
};
use core::net::SocketAddr;
use kernel::prelude::*;
use proto::{
    address::MAX_ADDRESSES,
    iser::{Transport, MAX_COMMANDS},
    login::{check_secrets, Algorithm, Algorithms, DigestChoice, Isid, LoginTemplate, Offer},
    params::Keepalive,
    session::{Options, Session},
    text::Writer,
    time::Millis,
    usize_from,
};
use sys::{
    genl_error,
    heap::boxed,
    iscsi::Attribute,
    net::{Interface, Origin},
    netlink::{GenlError, GenlRequest, NlAttributes, NlaValue},
    scsi::HostLimits,
};

const DEFAULT_QUEUE_DEPTH: u16 = 128;

const DEFAULT_KEEPALIVE: Keepalive = Keepalive {
    interval: Millis::from_secs(5),
    timeout: Millis::from_secs(5),
};

pub(super) fn portals(
    attributes: NlAttributes<'_>,
    origin: &Origin,
) -> Result<[Option<SocketAddr>; MAX_ADDRESSES], GenlError> {
    let mut addresses = [None; MAX_ADDRESSES];
    let mut places = addresses.iter_mut();
    for endpoint in attributes.all(session::PORTALS).map(NlaValue::nest) {
        let address = portal(endpoint, origin.source, origin.interface.is_some())?;
        let place = places
            .next()
            .ok_or_else(|| genl_error!(EINVAL, "a portal has at most {MAX_ADDRESSES} addresses"))?;
        *place = Some(address);
    }
    Ok(addresses)
}

/// The same offer, with what is `wanted` instead.
pub(super) fn offer(mut offer: Offer, wanted: NlAttributes<'_>) -> Offer {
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
    let first_burst = wanted.u32(settings::FIRST_BURST);
    offer.rdma_first_burst = first_burst.unwrap_or(offer.rdma_first_burst);
    offer
}

fn transport(wanted: NlAttributes<'_>, origin: &Origin) -> Result<Transport, GenlError> {
    let asked = wanted.u32(settings::TRANSPORT);
    let transport = match asked.and_then(abi::Transport::new) {
        None | Some(abi::Transport::Tcp) => return Ok(Transport::Tcp),
        Some(abi::Transport::Iser) => Transport::Iser,
        Some(abi::Transport::Auto) => Transport::Auto,
    };
    if origin.interface.is_some() {
        return Err(genl_error!(
            EINVAL,
            "RDMA cannot be bound to an interface: give a source"
        ));
    }
    if wanted.u32(settings::REQUIRE_IPSEC) == Some(1) {
        return Err(genl_error!(EINVAL, "RDMA passes the kernel's IPsec by"));
    }
    if wanted.u32(settings::COMMANDS) > Some(MAX_COMMANDS.into()) {
        return Err(genl_error!(
            EINVAL,
            "a session over RDMA has at most {MAX_COMMANDS} commands"
        ));
    }
    Ok(transport)
}

pub(super) fn algorithms(
    wanted: NlAttributes<'_>,
    hashes: &Hashes,
) -> Result<Algorithms, GenlError> {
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
        None => Err(genl_error!(
            EINVAL,
            "this kernel has none of the CHAP algorithms"
        )),
    }
}

fn set_text(new: &mut Attributes, attribute: Attribute, value: &[u8]) -> Result {
    new.set_text(attribute, Text::new(value)?);
    Ok(())
}

/// Reads the names and the secrets, and says whether the target is to authenticate too.
fn set_chap(new: &mut Attributes, wanted: NlAttributes<'_>) -> Result<bool, GenlError> {
    let secret = |attribute| wanted.get(attribute).ok_or_else(|| missing(attribute));
    let own = secret(chap::SECRET)?.bytes();
    set_text(new, Attribute::Username, required_name(wanted, chap::NAME)?)?;
    set_text(new, Attribute::Password, own)?;
    if wanted.get(chap::TARGET_NAME).is_none() && wanted.get(chap::TARGET_SECRET).is_none() {
        return Ok(false);
    }
    if wanted.get(chap::OPTIONAL).is_some() {
        return Err(genl_error!(EINVAL, "mutual CHAP cannot be optional"));
    }
    let targets = secret(chap::TARGET_SECRET)?.bytes();
    let name = required_name(wanted, chap::TARGET_NAME)?;
    check_secrets(own, targets).map_err(|error| genl_error!(EINVAL, "{error}"))?;
    set_text(new, Attribute::UsernameIn, name)?;
    set_text(new, Attribute::PasswordIn, targets)?;
    Ok(true)
}

/// The portal's host as the user has written it, or else its address.
pub(super) fn host_text(given: Option<&[u8]>, portal: SocketAddr) -> Result<Text> {
    let mut buffer = [0; 48];
    let mut address = Writer::new(&mut buffer);
    show(portal.ip(), &mut address)?;
    Text::new(given.unwrap_or(address.text()))
}

/// Sets the time limits of task management that are `wanted`, and returns when to ping.
pub(super) fn set_time_limits(
    limits: &mut Attributes,
    usual: Keepalive,
    wanted: NlAttributes<'_>,
) -> Keepalive {
    for (attribute, limit) in [
        (settings::ABORT_TIMEOUT, &mut limits.abort_timeout),
        (settings::LUN_RESET_TIMEOUT, &mut limits.unit_reset_timeout),
        (
            settings::TARGET_RESET_TIMEOUT,
            &mut limits.target_reset_timeout,
        ),
    ] {
        *limit = wanted.u32(attribute).unwrap_or(*limit);
    }
    let time = |attribute, usual| wanted.u32(attribute).map_or(usual, Millis::from_secs);
    Keepalive {
        interval: time(settings::PING_INTERVAL, usual.interval),
        timeout: time(settings::PING_TIMEOUT, usual.timeout),
    }
}

fn set_names(
    new: &mut Attributes,
    attributes: NlAttributes<'_>,
    portal: SocketAddr,
) -> Result<(), GenlError> {
    let required = |attribute| required_name(attributes, attribute);
    set_text(new, Attribute::TargetName, required(session::TARGET)?)?;
    set_text(new, Attribute::InitiatorName, required(session::INITIATOR)?)?;
    let iface = name(attributes, session::IFACE)?.unwrap_or(NO_IFACE);
    set_text(new, Attribute::IfaceName, iface)?;
    if let Some(interface) = new.origin.interface {
        set_text(new, Attribute::HostNetdev, interface.name())?;
    }
    let host = host_text(name(attributes, session::HOST)?, portal)?;
    new.set_text(Attribute::PersistentAddress, host);
    new.persistent_port = portal.port().into();
    Ok(())
}

fn isid(attributes: NlAttributes<'_>) -> Result<Isid, GenlError> {
    let given = attributes
        .get(session::ISID)
        .and_then(|value| value.bytes().try_into().ok());
    let isid = given.map_or_else(|| Isid::own(sys::crypto::random()), Isid);
    (isid.is_own() || isid.is_iscsids())
        .then_some(isid)
        .ok_or_else(|| genl_error!(EINVAL, "an ISID must begin with 0x80 or 0x00023d"))
}

pub(super) fn options(attributes: NlAttributes<'_>, origin: &Origin) -> Result<Options, GenlError> {
    let (wanted, usual) = (nest(attributes, session::SETTINGS), Options::default());
    Ok(Options {
        login_timeout: wanted
            .u32(settings::LOGIN_TIMEOUT)
            .map_or(usual.login_timeout, Millis::from_secs),
        first_login_timeout: match attributes.u32(session::FIRST_LOGIN_TIMEOUT) {
            None => usual.first_login_timeout,
            Some(0) => None,
            Some(seconds) => Some(Millis::from_secs(seconds)),
        },
        scans: wanted.u32(settings::SCAN) != Some(0),
        transport: transport(wanted, origin)?,
        is_root: attributes.get(session::ROOT).is_some(),
    })
}

/// Returns the machine and the attributes of the session that is asked for.
#[inline(never)]
pub(super) fn read(request: &GenlRequest<'_>, hashes: &Hashes) -> Result<SlowPath, GenlError> {
    let attributes = request.attributes;
    let wanted = nest(attributes, session::SETTINGS);
    let source = attributes.get(session::SOURCE).map(ip_address);
    let interface = name(attributes, session::INTERFACE)?.map(Interface::new);
    let origin = Origin {
        namespace: request.namespace.clone(),
        interface: interface.transpose()?,
        source: source.transpose()?,
    };
    let portals = portals(attributes, &origin)?.into_iter().flatten();
    let first = portals.clone().next();
    let mut new = Attributes::new(origin)?;
    set_names(
        &mut new,
        attributes,
        first.ok_or_else(|| missing(session::PORTALS))?,
    )?;
    let mut template = LoginTemplate {
        offer: offer(Offer::default(), wanted),
        ..LoginTemplate::default()
    };
    if let Some(wanted) = attributes.get(session::CHAP) {
        template.is_mutual = set_chap(&mut new, wanted.nest())?;
        template.is_chap_optional = wanted.nest().get(chap::OPTIONAL).is_some();
        template.chap = Some(algorithms(wanted.nest(), hashes)?);
    }
    template.isid = isid(attributes)?;
    new.portal_group = -1;
    let keepalive = set_time_limits(&mut new, DEFAULT_KEEPALIVE, wanted);

    let options = options(attributes, &new.origin)?;
    let mut machine = boxed(Session::default)?;
    machine.open_for_kernel(now(), portals, options, template, keepalive);
    set_policy(&mut machine, attributes, &new.origin)?;
    Ok(SlowPath::new(machine, new))
}

/// A policy is large, so it gets a stack frame of its own.
#[inline(never)]
fn set_policy(
    machine: &mut Session,
    attributes: NlAttributes<'_>,
    origin: &Origin,
) -> Result<(), GenlError> {
    let policy = read_policy(attributes, origin.interface.is_some())?;
    machine.adopt_policy(&policy, parameters::defaults(1, u8::MAX));
    Ok(())
}

pub(super) fn host_limits(wanted: NlAttributes<'_>, machine: &Session) -> Result<HostLimits> {
    let polled = machine.poll_queues();
    let usual = usize_from(machine.wanted().size()).saturating_sub(polled.into());
    let count = |attribute| u16::try_from(wanted.u32(attribute)?).ok();
    let queue_depth = count(settings::QUEUE_DEPTH).unwrap_or(DEFAULT_QUEUE_DEPTH);
    let mut limits = transports::host_limits(0, queue_depth, usual, polled)?;
    limits.can_queue = count(settings::COMMANDS).unwrap_or(limits.can_queue);
    Ok(limits)
}
