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
use kernel::prelude::*;
use proto::{
    iser::{Fault, Transport},
    serial::CmdSn,
    session::{Activity, Event},
    usize_from,
};
use sys::{genl_error, 
    iscsi::{Attribute, Registration},
    netlink::{GenlError, GenlMessage, GenlRequest, NlaValue},
};

/// Each session has three kernel threads.
const MAX_SESSIONS: usize = 4096;

/// How a session of the kernel's stands to one that is asked for.
#[derive(Clone, Copy, Default)]
struct Likeness {
    has_same_route: bool,
    has_same_isid: bool,
}

fn likeness(session: &SessionState, wanted: &SlowPath) -> Likeness {
    let existing = session.slow_path.lock();
    let (old, new) = (&existing.attributes, &wanted.attributes);
    let is_same = |attribute| old.text(attribute) == new.text(attribute);
    if !is_same(Attribute::TargetName) || !is_same(Attribute::InitiatorName) {
        return Likeness::default();
    }
    let shares_address = existing
        .machine
        .addresses()
        .any(|old| wanted.machine.addresses().any(|new| new == old));
    let shares_name =
        is_same(Attribute::PersistentAddress) && old.persistent_port == new.persistent_port;
    Likeness {
        has_same_route: old.origin == new.origin && (shares_address || shares_name),
        has_same_isid: existing.machine.template().isid == wanted.machine.template().isid,
    }
}

/// The number of the session that is the one asked for, if there is one.
fn find_twin(
    registry: &Registry,
    wanted: &SlowPath,
    has_chosen_isid: bool,
) -> Result<Option<u32>, GenlError> {
    // Even from another namespace, two with one ISID would reinstate each other for ever.
    let twin = registry.find_by_target(wanted.attributes.names().target, |session| {
        let likeness = likeness(session, wanted);
        likeness.has_same_isid || (likeness.has_same_route && !has_chosen_isid)
    });
    let Some(twin) = twin else {
        return Ok(None);
    };
    let id = twin.class.id();
    if twin.slow_path.lock().machine.activity() == Activity::Removing {
        return Err(genl_error!(EBUSY, "session {id} is still being removed"));
    }
    if !likeness(&twin, wanted).has_same_route {
        return Err(genl_error!(EEXIST, "session {id} has this ISID, over another route"));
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
    if let Some(id) = find_twin(
        registry,
        &new,
        request.attributes.get(session::ISID).is_some(),
    )? {
        reply.u32(session::ID, id)?;
        return Ok(reply.flag(session::EXISTED, true)?);
    }
    if registry.count() >= MAX_SESSIONS {
        return Err(genl_error!(ENOSPC, "there are {MAX_SESSIONS} sessions already"));
    }

    let wanted = nest(request.attributes, session::SETTINGS);
    let limits = new_session::host_limits(wanted, usize_from(new.machine.wanted().size()))?;
    let transport = new.machine.transport();
    let iser = iser.as_ref().filter(|_| transport != Transport::Tcp);
    if transport == Transport::Iser && iser.is_none() {
        return Err(genl_error!(EPROTONOSUPPORT, "{}", Fault::NoModule));
    }
    let provider = iser
        .and(Registration::<IserTransport>::shared())
        .map(|shared| shared.provider);
    let make =
        |commands, class| Supervisor::new(registry, new, CmdSn(1), provider, commands, class);
    let (supervisor, connection) = match iser {
        Some(iser) => iser.create_session(&fit_for_rdma(limits), make),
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
