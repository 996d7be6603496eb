// SPDX-License-Identifier: GPL-2.0

//! The generic netlink family, as `Documentation/netlink/iscsi_rs.yaml` describes it. It turns requests
//! into events for the session machine.

mod create;
mod new_session;
mod policies;
mod set_session;
mod values;

use super::transports::{TcpTransport, Transports};
use crate::{
    abi::{self, session, Attribute, Kind, Operation},
    registry::Registry,
    report::{description::describe, notices::announce},
    state::SessionState,
    transport::link::cannot_connect,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    cid::Cid,
    session::{Event, Owner, Refusal},
};
use sys::{
    compat::ENOTCONN,
    genl_error,
    iscsi::Registration,
    net::{Namespace, Origin, TcpSocket},
    netlink::{
        Description, Family, GenlCommand, GenlError, GenlHandler, GenlMessage, GenlRequest,
        NlAttributes, NlaPolicy, NlaRule,
    },
};
use values::{missing, nest, portal, read_route, too_many_connections};

const GET: u8 = abi::SESSION_GET.command;
const NEW: u8 = abi::SESSION_NEW.command;
const DEL: u8 = abi::SESSION_DEL.command;
const RECONNECT: u8 = abi::SESSION_RECONNECT.command;
const CONNECTION_ADD: u8 = abi::CONNECTION_ADD.command;
const CONNECTION_DEL: u8 = abi::CONNECTION_DEL.command;
const POLICY_SET: u8 = abi::POLICY_SET.command;
const POLICY_DEL: u8 = abi::POLICY_DEL.command;
const POLICY_GET: u8 = abi::POLICY_GET.command;
const ADOPT: u8 = abi::SESSION_ADOPT.command;
const SET: u8 = abi::SESSION_SET.command;
const RESCAN: u8 = abi::SESSION_RESCAN.command;
const PROTECT: u8 = abi::SOCKET_PROTECT.command;

pub(crate) struct NetlinkDoor {
    tcp: Registration<TcpTransport>,
    transports: Arc<Transports>,
}

fn policy(attributes: &[Attribute]) -> Result<NlaPolicy> {
    let mut rules = NlaPolicy::default();
    for attribute in attributes {
        let rule = match attribute.kind {
            Kind::Flag => NlaRule::Flag,
            Kind::U32(min, max) => NlaRule::U32(min, max),
            Kind::S32(min, max) => NlaRule::S32(min, max),
            Kind::Enum(first, names) => NlaRule::U32(
                first,
                first
                    .saturating_add(proto::u32_from(names.len()))
                    .saturating_sub(1),
            ),
            Kind::Text(length) => NlaRule::Text(length),
            Kind::Binary(min, max) | Kind::Address(min, max) => NlaRule::Binary(min, max),
            Kind::Nest(inner) => NlaRule::Nest(policy(inner)?),
            // No request has one.
            Kind::Uint => return Err(EINVAL),
        };
        rules.allow(attribute.id, rule)?;
    }
    Ok(rules)
}

impl NetlinkDoor {
    pub(crate) fn open(
        module: &'static ThisModule,
        tcp: Registration<TcpTransport>,
        transports: Arc<Transports>,
    ) -> Result<Family<Self>> {
        let operations = [
            abi::SESSION_GET,
            abi::SESSION_NEW,
            abi::SESSION_DEL,
            abi::SESSION_RECONNECT,
            abi::CONNECTION_ADD,
            abi::CONNECTION_DEL,
            abi::POLICY_SET,
            abi::POLICY_DEL,
            abi::POLICY_GET,
            abi::SESSION_ADOPT,
            abi::SESSION_SET,
            abi::SESSION_RESCAN,
            abi::SOCKET_PROTECT,
        ];
        let mut commands = KVec::with_capacity(operations.len(), GFP_KERNEL)?;
        for Operation {
            command,
            needs_admin,
            request,
        } in operations
        {
            commands.push_within_capacity(GenlCommand {
                number: command,
                needs_admin,
                has_dump: matches!(command, GET | POLICY_GET),
                policy: policy(request)?,
            })?;
        }
        let description = Description {
            name: abi::NAME,
            version: abi::VERSION,
            group: abi::GROUP,
            commands,
        };
        let notifier = transports.registry.services.notifier.clone();
        Family::new(module, description, Self { tcp, transports }, notifier)
    }

    fn session(&self, request: &GenlRequest<'_>) -> Result<Arc<SessionState>, GenlError> {
        let id = request
            .attributes
            .u32(session::ID)
            .ok_or_else(|| missing(session::ID))?;
        self.transports
            .registry
            .get(&request.namespace, id)
            .ok_or_else(|| {
                genl_error!(ENODEV, "there is no session {id} in this network namespace")
            })
    }
}

fn remove_session(state: &SessionState, attributes: NlAttributes<'_>) -> Result<(), GenlError> {
    let is_forced = attributes.get(session::FORCE).is_some();
    match state.try_handle(Event::Remove { is_forced }) {
        Ok(()) => Ok(()),
        Err(Refusal::Root) => Err(genl_error!(EROFS, "the machine has booted from it")),
        Err(_) => Err(genl_error!(
            ENOTCONN,
            "the session is not logged in, so its disks cannot be flushed"
        )),
    }
}

fn adopt_session(
    registry: &Registry,
    state: &Arc<SessionState>,
    attributes: NlAttributes<'_>,
) -> Result<(), GenlError> {
    if state.owner() == Owner::Kernel {
        return Ok(());
    }
    let options = new_session::options(attributes, &Origin::initial())?;
    // The machine learns only at its next timeout that a logout has begun to remove the disks.
    let result = match state.class.is_unbinding() {
        true => Err(EBUSY),
        false => registry.adopt(state, options, attributes.get(session::FORCE).is_some()),
    };
    match result {
        Err(EBUSY) => return Err(genl_error!(EBUSY, "iscsid is logging it in or out")),
        Err(ENOTCONN) => return Err(genl_error!(ENOTCONN, "iscsid may be reconnecting it")),
        other => other?,
    }
    state.class.forget_creator();
    announce(state, abi::Event::Adopted, |_| Ok(()));
    Ok(())
}

/// A change that is under way would undo what is done to the connections now.
fn check_unchanging(state: &SessionState) -> Result<(), GenlError> {
    match state.slow_path.lock().machine.is_changing() {
        true => Err(genl_error!(EAGAIN, "the session is trying new settings")),
        false => Ok(()),
    }
}

fn add_connection(
    state: &SessionState,
    attributes: NlAttributes<'_>,
    reply: &GenlMessage,
) -> Result<(), GenlError> {
    check_unchanging(state)?;
    let has_interface = state.slow_path.lock().attributes.origin.interface.is_some();
    let route = read_route(nest(attributes, session::ROUTE), has_interface)?;
    let cid = state.with_machine(|machine, cx| {
        machine
            .free_cid()
            .filter(|&cid| machine.handle(cx, Event::AddConnection(cid, route)).is_ok())
    });
    reply.u32(session::ID, state.class.id())?;
    Ok(reply.u32(
        session::CONNECTION_ID,
        cid.ok_or_else(too_many_connections)?.number().into(),
    )?)
}

fn remove_connection(state: &SessionState, attributes: NlAttributes<'_>) -> Result<(), GenlError> {
    check_unchanging(state)?;
    let number = attributes
        .u32(session::CONNECTION_ID)
        .ok_or_else(|| missing(session::CONNECTION_ID))?;
    match Cid::new(number).map(|cid| state.try_handle(Event::RemoveConnection(cid))) {
        Some(Ok(())) => Ok(()),
        Some(Err(Refusal::ConnectionNeeded)) => Err(genl_error!(
            EBUSY,
            "no other connection can take the place of {number}"
        )),
        _ => Err(genl_error!(ENXIO, "the session has no connection {number}")),
    }
}

fn protect_socket(attributes: NlAttributes<'_>) -> Result<(), GenlError> {
    let descriptor = attributes
        .u32(session::SOCKET)
        .ok_or_else(|| missing(session::SOCKET))?;
    let peer = portal(nest(attributes, session::PEER), None, true)?;
    let result = TcpSocket::from_fd(descriptor.into())?.require_ipsec(peer);
    result.map_err(|error| genl_error!(error, "{}", cannot_connect(error)))
}

impl GenlHandler for NetlinkDoor {
    /// For a session with 16 connections, whose target has every fault.
    const REPLY_LENGTH: u16 = 30 << 10;

    fn handle(&self, request: &GenlRequest<'_>, reply: &GenlMessage) -> Result<bool, GenlError> {
        let (attributes, services) = (request.attributes, &self.transports.registry.services);
        match request.command {
            NEW => create::find_or_create(&self.transports, &self.tcp, request, reply)?,
            GET => describe(reply, &*self.session(request)?)?,
            DEL => remove_session(&*self.session(request)?, attributes)?,
            RECONNECT => self.session(request)?.handle(Event::Reconnect),
            CONNECTION_ADD => add_connection(&*self.session(request)?, attributes, reply)?,
            CONNECTION_DEL => remove_connection(&*self.session(request)?, attributes)?,
            SET => set_session::set(&*self.session(request)?, attributes, &services.hashes)?,
            RESCAN => (self.session(request)?.try_handle(Event::Rescan))
                .map_err(|_| genl_error!(ENOTCONN, "the session is not logged in"))?,
            PROTECT => protect_socket(attributes)?,
            POLICY_SET => policies::set(services, attributes)?,
            POLICY_DEL => policies::remove(services, attributes)?,
            POLICY_GET => policies::get(services, attributes, reply)?,
            ADOPT => adopt_session(
                &self.transports.registry,
                &self.session(request)?,
                attributes,
            )?,
            _ => return Err(ENOTSUPP.into()),
        }
        Ok(matches!(
            request.command,
            NEW | GET | CONNECTION_ADD | POLICY_GET
        ))
    }

    fn dump(
        &self,
        command: u8,
        namespace: &Namespace,
        after: u32,
        reply: &GenlMessage,
    ) -> Result<Option<u32>> {
        let registry = &self.transports.registry;
        if command == POLICY_GET {
            return policies::dump(&registry.services, after, reply);
        }
        let next = registry.next(after, |state| state.namespace == *namespace);
        next.map(|state| describe(reply, &state).map(|()| state.class.id()))
            .transpose()
    }
}
