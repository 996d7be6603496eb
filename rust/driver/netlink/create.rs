// SPDX-License-Identifier: GPL-2.0

//! Makes a session of the kernel's own, unless it is there already.

use super::{
    request::{blueprint, host_limits, nest},
    Door,
};
use crate::{
    abi::{session, settings, Event},
    kinds::{fit_for_rdma, Iser},
    session::{Blueprint, Session},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    iser::{Fault, Transport},
    keeper::{Activity, Owner},
};
use sys::{
    iscsi::{Attribute, Registration},
    netlink::{GenlError as Refusal, GenlRequest as Request, NlaValue as Value},
};

/// Each session has three kernel threads.
const MAX_SESSIONS: usize = 4096;

/// How a session of the kernel's stands to one that is asked for.
#[derive(Clone, Copy, Default)]
struct Likeness {
    has_same_route: bool,
    has_same_isid: bool,
}

fn likeness(session: &Session, wanted: &Blueprint) -> Likeness {
    let (old, new) = (session.settings.lock(), &wanted.settings);
    let is_same = |attribute| old.text(attribute) == new.text(attribute);
    if session.owner != Owner::Kernel
        || !is_same(Attribute::TargetName)
        || !is_same(Attribute::InitiatorName)
    {
        return Likeness::default();
    }
    let portals = *session.hub.lock().keeper.portals();
    let shares_address = portals
        .addresses()
        .any(|old| wanted.keeper.portals().addresses().any(|new| new == old));
    let shares_name =
        is_same(Attribute::PersistentAddress) && old.persistent_port == new.persistent_port;
    Likeness {
        has_same_route: old.origin == new.origin && (shares_address || shares_name),
        has_same_isid: old.precedent.isid == new.precedent.isid,
    }
}

impl Door {
    /// Also says whether the session was there already.
    pub(super) fn find_or_create(
        &self,
        request: &Request<'_>,
    ) -> Result<(Arc<Session>, bool), Refusal> {
        let registry = &self.registry;
        let mut blueprint = blueprint(request, &registry.hashes)?;
        let iser = registry.creation.lock();
        if let Some(session) =
            self.find_twin(&blueprint, request.attributes.get(session::ISID).is_some())?
        {
            return Ok((session, true));
        }
        if registry.count() >= MAX_SESSIONS {
            return Err(Refusal::new(
                ENOSPC,
                format_args!("there are {MAX_SESSIONS} sessions already"),
            ));
        }

        let wanted = nest(request.attributes, session::SETTINGS);
        let limits = host_limits(wanted, blueprint.bundle.wanted())?;
        let transport = blueprint.keeper.transport();
        let iser = iser.as_ref().filter(|_| transport != Transport::Tcp);
        if transport == Transport::Iser && iser.is_none() {
            return Err(Refusal::new(
                EPROTONOSUPPORT,
                format_args!("{}", Fault::NoModule),
            ));
        }
        blueprint.mover = iser
            .and(Registration::<Iser>::shared())
            .map(|shared| shared.mover);
        let limits = if iser.is_some() {
            fit_for_rdma(limits)
        } else {
            limits
        };
        let make =
            |commands, class| Session::new(registry, blueprint, limits.can_queue, commands, class);
        let (session, connection) = match iser {
            Some(iser) => iser.create_session(&limits, make),
            None => self.transport.create_session(&limits, make),
        }?;
        if let Some(seconds) = wanted.get(settings::RECOVERY_TIMEOUT).and_then(Value::i32) {
            session.class.set_recovery_timeout(seconds);
        }
        if connection.is_err() {
            session.hub.lock().keeper.handle_removal(true);
        }
        session.announce(Event::Created);
        session.launch();
        Ok(connection.map(|()| (session, false))?)
    }

    fn find_twin(
        &self,
        blueprint: &Blueprint,
        has_chosen_isid: bool,
    ) -> Result<Option<Arc<Session>>, Refusal> {
        // Even from another namespace, two with one ISID would reinstate each other for ever.
        let twin = self.registry.find(0, |session| {
            let likeness = likeness(session, blueprint);
            likeness.has_same_isid || (likeness.has_same_route && !has_chosen_isid)
        });
        let Some(twin) = twin else {
            return Ok(None);
        };
        let id = twin.class.id();
        if twin.hub.lock().keeper.activity() == Activity::Removing {
            return Err(Refusal::new(
                EBUSY,
                format_args!("session {id} is still being removed"),
            ));
        }
        if !likeness(&twin, blueprint).has_same_route {
            return Err(Refusal::new(
                EEXIST,
                format_args!("session {id} has this ISID, over another route"),
            ));
        }
        Ok(Some(twin))
    }
}
