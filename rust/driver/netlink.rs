// SPDX-License-Identifier: GPL-2.0

//! The generic netlink family, as `Documentation/netlink/iscsi_rs.yaml` describes it.

mod create;
mod report;
mod request;

use crate::{
    abi::{self, session, Attribute, Kind, Operation},
    registry::Registry,
    session::{now, Session},
};
use kernel::{prelude::*, sync::Arc};
use sys::{
    iscsi::Registration,
    net::Namespace,
    netlink::{Command, Description, Family, Handler, Message, Policy, Refusal, Request, Rule},
};

const GET: u8 = abi::SESSION_GET.command;
const NEW: u8 = abi::SESSION_NEW.command;
const DEL: u8 = abi::SESSION_DEL.command;
const RECONNECT: u8 = abi::SESSION_RECONNECT.command;

pub(crate) struct Door {
    transport: Registration<Session>,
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
        transport: Registration<Session>,
        registry: Arc<Registry>,
    ) -> Result<Family<Self>> {
        let operations = [
            abi::SESSION_GET,
            abi::SESSION_NEW,
            abi::SESSION_DEL,
            abi::SESSION_RECONNECT,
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
                has_dump: command == GET,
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
    fn handle(&self, request: &Request<'_>, reply: &Message) -> Result<bool, Refusal> {
        if request.command == NEW {
            let (session, existed) = self.find_or_create(request)?;
            reply.u32(session::ID, session.class.id())?;
            reply.flag(session::EXISTED, existed)?;
            return Ok(true);
        }
        let session = self.session(request)?;
        match request.command {
            GET => return Ok(session.describe(reply).map(|()| true)?),
            DEL => {
                let is_forced = request.attributes.get(session::FORCE).is_some();
                if !session.core.lock().keeper.handle_removal(is_forced) {
                    return Err(Refusal::new(
                        ENOTCONN,
                        format_args!(
                            "the session is not logged in, so its disks cannot be flushed"
                        ),
                    ));
                }
            }
            RECONNECT => session.core.lock().keeper.handle_reconnect(now()),
            _ => return Err(ENOTSUPP.into()),
        }
        session.works.supervise.hasten();
        Ok(false)
    }

    fn dump(&self, namespace: &Namespace, after: u32, reply: &Message) -> Result<Option<u32>> {
        let session = self
            .registry
            .find(after, |session| session.namespace == *namespace);
        session
            .map(|session| session.describe(reply).map(|()| session.class.id()))
            .transpose()
    }
}
