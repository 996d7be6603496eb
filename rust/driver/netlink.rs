// SPDX-License-Identifier: GPL-2.0

//! The generic netlink family, as `Documentation/netlink/iscsi_rs.yaml` describes it.

mod connections;
mod create;
mod findings;
mod policies;
mod report;
mod request;

use crate::{
    abi::{self, session, Attribute, Kind, Operation},
    kinds::Tcp,
    registry::Registry,
    session::{now, Session},
};
use kernel::{prelude::*, sync::Arc};
use sys::{
    iscsi::Registration,
    net::Namespace,
    netlink::{
        Description, Family, GenlCommand as Command, GenlError as Refusal, GenlHandler as Handler,
        GenlMessage as Message, GenlRequest as Request, NlaPolicy as Policy, NlaRule as Rule,
    },
};

const GET: u8 = abi::SESSION_GET.command;
const NEW: u8 = abi::SESSION_NEW.command;
const DEL: u8 = abi::SESSION_DEL.command;
const RECONNECT: u8 = abi::SESSION_RECONNECT.command;
const CONNECTION_ADD: u8 = abi::CONNECTION_ADD.command;
const CONNECTION_DEL: u8 = abi::CONNECTION_DEL.command;
const POLICY_SET: u8 = abi::POLICY_SET.command;
const POLICY_DEL: u8 = abi::POLICY_DEL.command;
const POLICY_GET: u8 = abi::POLICY_GET.command;

pub(crate) struct Door {
    transport: Registration<Tcp>,
    registry: Arc<Registry>,
}

fn policy(attributes: &[Attribute]) -> Result<Policy> {
    let mut rules = Policy::default();
    for attribute in attributes {
        let rule = match attribute.kind {
            Kind::Flag => Rule::Flag,
            Kind::U32(min, max) => Rule::U32(min, max),
            Kind::S32(min, max) => Rule::S32(min, max),
            Kind::Enum(first, names) => Rule::U32(
                first,
                first
                    .saturating_add(proto::u32_from(names.len()))
                    .saturating_sub(1),
            ),
            Kind::Text(length) => Rule::Text(length),
            Kind::Binary(min, max) | Kind::Address(min, max) => Rule::Binary(min, max),
            Kind::Nest(inner) => Rule::Nest(policy(inner)?),
            // No request has one.
            Kind::Uint => return Err(EINVAL),
        };
        rules.allow(attribute.id, rule)?;
    }
    Ok(rules)
}

impl Door {
    pub(crate) fn open(
        module: &'static ThisModule,
        transport: Registration<Tcp>,
        registry: Arc<Registry>,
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
        ];
        let mut commands = KVec::with_capacity(operations.len(), GFP_KERNEL)?;
        for Operation {
            command,
            needs_admin,
            request,
        } in operations
        {
            commands.push_within_capacity(Command {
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
        let notifier = registry.notifier.clone();
        Family::new(
            module,
            description,
            Self {
                transport,
                registry,
            },
            notifier,
        )
    }

    fn session(&self, request: &Request<'_>) -> Result<Arc<Session>, Refusal> {
        let id = request
            .attributes
            .u32(session::ID)
            .ok_or_else(|| missing(session::ID))?;
        self.registry.get(&request.namespace, id).ok_or_else(|| {
            Refusal::new(
                ENODEV,
                format_args!("there is no session {id} in this network namespace"),
            )
        })
    }
}

fn missing(attribute: Attribute) -> Refusal {
    Refusal::new(EINVAL, format_args!("{} is missing", attribute.name))
}

impl Handler for Door {
    /// For a session with 16 connections, whose target has every fault.
    const REPLY_LENGTH: u16 = 20 << 10;

    fn handle(&self, request: &Request<'_>, reply: &Message) -> Result<bool, Refusal> {
        match request.command {
            NEW => {
                let (session, existed) = self.find_or_create(request)?;
                reply.u32(session::ID, session.class.id())?;
                reply.flag(session::EXISTED, existed)?;
                return Ok(true);
            }
            POLICY_SET => return self.set_policy(request.attributes).map(|()| false),
            POLICY_DEL => return self.remove_policy(request.attributes).map(|()| false),
            POLICY_GET => return self.get_policy(request.attributes, reply).map(|()| true),
            _ => {}
        }
        let session = self.session(request)?;
        match request.command {
            GET => return Ok(session.describe(reply).map(|()| true)?),
            DEL => {
                let is_forced = request.attributes.get(session::FORCE).is_some();
                let mut hub = session.hub.lock();
                let is_taken =
                    (is_forced || !hub.bundle.is_cut_off()) && hub.keeper.handle_removal(is_forced);
                drop(hub);
                if !is_taken {
                    return Err(Refusal::new(
                        ENOTCONN,
                        format_args!(
                            "the session is not logged in, so its disks cannot be flushed"
                        ),
                    ));
                }
            }
            RECONNECT => session.hub.lock().keeper.handle_reconnect(now()),
            CONNECTION_ADD => session.add_connection(request.attributes, reply)?,
            CONNECTION_DEL => session.remove_connection(request.attributes)?,
            _ => return Err(ENOTSUPP.into()),
        }
        session.supervisor.hasten();
        Ok(request.command == CONNECTION_ADD)
    }

    fn dump(
        &self,
        command: u8,
        namespace: &Namespace,
        after: u32,
        reply: &Message,
    ) -> Result<Option<u32>> {
        if command == POLICY_GET {
            return self.dump_policy(after, reply);
        }
        let session = self
            .registry
            .find(after, |session| session.namespace == *namespace);
        session
            .map(|session| session.describe(reply).map(|()| session.class.id()))
            .transpose()
    }
}
