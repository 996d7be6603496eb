// SPDX-License-Identifier: GPL-2.0

//! Describes a session in a netlink message.

use super::{
    connections::put_connections,
    fields::{owner_number, put_address, put_endpoint, put_trouble},
    findings::put_findings,
    settings::put_settings,
    statistics::put_statistics,
};
use crate::{
    abi::{self, negotiated, session},
    state::{SessionState, SlowPath},
};
use kernel::prelude::*;
use proto::{
    iser::Transport,
    login::Agreement,
    params::Reporting,
    session::{Activity, Admission},
};
use sys::{iscsi::Attribute, netlink::GenlMessage};

/// Writes what replies and events have in common.
pub(super) fn put_summary(out: &GenlMessage, id: u32, slow_path: &SlowPath) -> Result {
    let (machine, attributes) = (&slow_path.machine, &slow_path.attributes);
    let state = match machine.activity() {
        Activity::Waiting => abi::State::Waiting,
        Activity::Connecting => abi::State::Connecting,
        Activity::LoggingIn => abi::State::LoggingIn,
        Activity::Scanning => abi::State::Scanning,
        Activity::LoggedIn => abi::State::LoggedIn,
        Activity::LoggingOut => abi::State::LoggingOut,
        Activity::Removing => abi::State::Removing,
    };
    let io = match machine.admission() {
        Admission::Accept => abi::Io::Running,
        Admission::Wait => abi::Io::Blocked,
        Admission::Fail => abi::Io::Failing,
    };
    out.u32(session::ID, id)?;
    out.u32(session::OWNER, owner_number(machine.owner()))?;
    out.u32(session::STATE, state as u32)?;
    out.u32(session::IO, io as u32)?;
    if let Some(name) = attributes.text(Attribute::TargetName) {
        out.text(session::TARGET, name)?;
    }
    if let Some(host) = attributes.text(Attribute::PersistentAddress) {
        out.text(session::HOST, host)?;
    }
    for address in machine.addresses() {
        put_endpoint(out, session::PORTALS, address)?;
    }
    Ok(())
}

fn put_negotiated(out: &GenlMessage, slow_path: &SlowPath, agreement: &Agreement) -> Result {
    let (machine, attributes) = (&slow_path.machine, &slow_path.attributes);
    let params = machine.params();
    out.flag(negotiated::HEADER_DIGEST, params.digests.header)?;
    out.flag(negotiated::DATA_DIGEST, params.digests.data)?;
    out.flag(negotiated::INITIAL_R2T, params.initial_r2t)?;
    out.flag(negotiated::IMMEDIATE_DATA, params.immediate_data)?;
    out.flag(
        negotiated::FAST_ABORT,
        params.reporting == Reporting::FastAbort,
    )?;
    if let Ok(tag) = u32::try_from(attributes.portal_group) {
        out.u32(negotiated::PORTAL_GROUP, tag)?;
    }
    if let Some(algorithm) = agreement.algorithm {
        out.u32(negotiated::CHAP_ALGORITHM, algorithm as u32)?;
        out.flag(negotiated::MUTUAL_CHAP, machine.template().is_mutual)?;
    }
    out.u32(negotiated::MAX_RECV_SEGMENT, params.max_recv_segment)?;
    out.u32(negotiated::MAX_SEND_SEGMENT, params.max_send_segment)?;
    out.u32(negotiated::FIRST_BURST, params.first_burst)?;
    out.u32(negotiated::MAX_BURST, params.max_burst)?;
    out.u32(negotiated::MAX_R2T, params.max_outstanding_r2t)?;
    out.u32(negotiated::RECOVERY_LEVEL, params.recovery_level.into())?;
    out.u32(negotiated::TIME_TO_WAIT, agreement.time_to_wait)?;
    out.u32(negotiated::TIME_TO_RETAIN, params.time_to_retain)?;
    out.u32(negotiated::MAX_CONNECTIONS, params.max_connections)?;
    let by = machine.logged_in_by().unwrap_or(machine.owner());
    out.u32(negotiated::LOGGED_IN_BY, owner_number(by))
}

fn put_identity(out: &GenlMessage, slow_path: &SlowPath) -> Result {
    let (machine, attributes) = (&slow_path.machine, &slow_path.attributes);
    if let Some(name) = attributes.text(Attribute::InitiatorName) {
        out.text(session::INITIATOR, name)?;
    }
    if let Some(name) = attributes.text(Attribute::IfaceName) {
        out.text(session::IFACE, name)?;
    }
    if let Some(name) = machine.redirect_host() {
        out.text(session::REDIRECT_HOST, name)?;
    }
    out.flag(session::ROOT, machine.is_root())?;
    if machine.template().isid != Default::default() {
        out.bytes(session::ISID, &machine.template().isid.0)?;
    }
    if let Some(interface) = &attributes.origin.interface {
        out.text(session::INTERFACE, interface.name())?;
    }
    if let Some(source) = attributes.origin.source {
        put_address(out, session::SOURCE, source)?;
    }
    let asked = match machine.transport() {
        Transport::Tcp => abi::Transport::Tcp,
        Transport::Iser => abi::Transport::Iser,
        Transport::Auto => abi::Transport::Auto,
    };
    out.u32(session::TRANSPORT, asked as u32)?;
    if let Some(agreement) = machine.agreement() {
        let carrier = agreement
            .params
            .rdma
            .map_or(abi::Transport::Tcp, |_| abi::Transport::Iser);
        out.u32(session::CARRIER, carrier as u32)?;
        out.nest(session::NEGOTIATED, || {
            put_negotiated(out, slow_path, agreement)
        })?;
    }
    // Any later error ends the fall-back, so the last one is its cause.
    let error = machine.history().last_error;
    let fallback = error.filter(|_| machine.has_fallen_back());
    put_trouble(out, session::FALLBACK, fallback)?;
    put_trouble(out, session::ERROR, error)
}

/// May sleep.
pub(crate) fn describe(out: &GenlMessage, state: &SessionState) -> Result {
    let slow_path = state.slow_path.lock();
    put_summary(out, state.class.id(), &slow_path)?;
    put_identity(out, &slow_path)?;
    drop(slow_path);
    if let Some((local, peer)) = state.addresses() {
        put_endpoint(out, session::PEER, peer)?;
        put_endpoint(out, session::LOCAL, local)?;
    }
    put_settings(out, state)?;
    put_connections(out, state)?;
    put_findings(out, state)?;
    out.nest(session::STATISTICS, || put_statistics(out, state))
}
