// SPDX-License-Identifier: GPL-2.0

//! Makes a session of the kernel's own, unless it is there already.

use super::{new_session, values::nest};
use crate::{
    abi::{self, session, settings},
    control::transports::{fit_for_rdma, IserTransport, TcpTransport, Transports},
    registry::Registry,
    report::notices::announce,
    session::Supervisor,
    state::{SessionState, SlowPath},
};
use core::net::SocketAddr;
use kernel::prelude::*;
use proto::{
    iser::{Fault, Transport},
    login::Isid,
    nexus::{Destination, Nexus},
    serial::CmdSn,
    session::{Activity, Event, Owner},
};
use sys::{
    compat::EPROTONOSUPPORT,
    genl_error,
    iscsi::{Attribute, Registration},
    net::Origin,
    netlink::{GenlError, GenlMessage, GenlRequest, NlaValue},
};

/// Each session has three kernel threads.
const MAX_SESSIONS: usize = 4096;

fn nexus(session: &SlowPath) -> Nexus<'_, impl Iterator<Item = SocketAddr> + Clone, &Origin> {
    let (attributes, names) = (&session.attributes, session.attributes.names());
    let host = attributes.text(Attribute::PersistentAddress);
    Nexus {
        initiator: names.initiator,
        origin: &attributes.origin,
        destination: Destination {
            target: names.target,
            host: host.zip(u16::try_from(attributes.persistent_port).ok()),
            addresses: session.machine.addresses(),
        },
    }
}

/// Fails if iscsid has a session with the wanted one's identity. This looks at every session, and so
/// is done only for an ISID that iscsid could have.
fn check_iscsids(registry: &Registry, wanted: &SlowPath) -> Result<(), GenlError> {
    let clashes = |session: &SessionState| {
        let other = session.slow_path.lock();
        // Until its first login has ended, only the session's number tells its ISID.
        let (initiator, target, _) = other.identity();
        let identity = (initiator, target, Isid::of_iscsid(session.class.id()));
        other.machine.owner() == Owner::Iscsid && identity == wanted.identity()
    };
    let could_clash = wanted.machine.template().isid.is_iscsids();
    match could_clash.then(|| registry.next(0, clashes)).flatten() {
        Some(other) => Err(genl_error!(
            EEXIST,
            "iscsid's session {} has this ISID: adopt it, or log it out",
            other.class.id()
        )),
        None => Ok(()),
    }
}

/// The number of the session that is the one asked for, if there is one. Two sessions with one
/// identity would reinstate each other for ever, even from different namespaces.
fn find_twin(
    registry: &Registry,
    wanted: &SlowPath,
    has_chosen_isid: bool,
) -> Result<Option<u32>, GenlError> {
    check_iscsids(registry, wanted)?;
    let has_same_route = |other: &SlowPath| nexus(wanted).has_same_route(nexus(other));
    let twin = registry.find_by_target(wanted.attributes.names().target, |session| {
        let other = &*session.slow_path.lock();
        wanted.identity() == other.identity() || (!has_chosen_isid && has_same_route(other))
    });
    let Some(twin) = twin else {
        return Ok(None);
    };
    let (id, twin) = (twin.class.id(), twin.slow_path.lock());
    if twin.machine.activity() == Activity::Removing {
        return Err(genl_error!(EBUSY, "session {id} is still being removed"));
    }
    if !has_same_route(&twin) {
        return Err(genl_error!(
            EEXIST,
            "session {id} has this ISID, over another route"
        ));
    }
    Ok(Some(id))
}

pub(super) fn find_or_create(
    transports: &Transports,
    tcp: &Registration<TcpTransport>,
    request: &GenlRequest<'_>,
    reply: &GenlMessage,
) -> Result<(), GenlError> {
    let registry = &transports.registry;
    let new = new_session::read(request, &registry.services.hashes)?;
    let iser = transports.iser.lock();
    let has_chosen_isid = request.attributes.get(session::ISID).is_some();
    if let Some(id) = find_twin(registry, &new, has_chosen_isid)? {
        reply.u32(session::ID, id)?;
        return Ok(reply.flag(session::EXISTED, true)?);
    }
    if registry.count() >= MAX_SESSIONS {
        return Err(genl_error!(
            ENOSPC,
            "there are {MAX_SESSIONS} sessions already"
        ));
    }

    let wanted = nest(request.attributes, session::SETTINGS);
    let limits = new_session::host_limits(wanted, &new.machine)?;
    let transport = new.machine.transport();
    let iser = iser.as_ref().filter(|_| transport != Transport::Tcp);
    if transport == Transport::Iser && iser.is_none() {
        return Err(genl_error!(EPROTONOSUPPORT, "{}", Fault::NoModule));
    }
    let provider = iser
        .and(Registration::<IserTransport>::shared())
        .map(|shared| shared.provider);
    let limits = match &provider {
        Some(provider) => fit_for_rdma(limits, &**provider),
        None => limits,
    };
    let make =
        |commands, class| Supervisor::new(registry, new, CmdSn(1), provider, commands, class);
    let (supervisor, connection) = match iser {
        Some(iser) => iser.create_session(&limits, make),
        None => tcp.create_session(&limits, make),
    }?;
    let state = &supervisor.state;
    if let Some(seconds) = wanted
        .get(settings::RECOVERY_TIMEOUT)
        .and_then(NlaValue::i32)
    {
        state.class.set_recovery_timeout(seconds);
    }
    if connection.is_err() {
        state.handle(Event::Remove { is_forced: true });
    }
    announce(state, abi::Event::Created, |_| Ok(()));
    supervisor.launch();
    connection?;
    Ok(reply.u32(session::ID, state.class.id())?)
}
