// SPDX-License-Identifier: GPL-2.0

//! Requests and descriptions that concern a session's connections.

use super::{
    missing,
    report::{put_address, put_endpoint, put_tcp, put_trouble},
    request::{invalid, ip_address, nest, portal},
};
use crate::{
    abi::{self, connection, route, session, settings, ConnectionState},
    history::History,
    policy::Wish,
    session::Session,
};
use kernel::prelude::*;
use proto::{
    bundle::{Route, Standing},
    cid::{Cid, MAX_CONNECTIONS},
    keeper::Activity,
    pdu::opcode,
    placement::Placement,
};
use sys::netlink::{
    GenlError as Refusal, GenlMessage as Message, NlAttributes as Attributes, NlaValue as Value,
};

const PLACEMENTS: [(Placement, abi::Placement); 4] = [
    (Placement::Cpu, abi::Placement::Cpu),
    (Placement::RoundRobin, abi::Placement::RoundRobin),
    (Placement::LeastBytes, abi::Placement::LeastBytes),
    (Placement::Failover, abi::Placement::Failover),
];

pub(super) fn placement_number(placement: Placement) -> u32 {
    let known = PLACEMENTS.into_iter().find(|&(ours, _)| ours == placement);
    known.map_or(0, |(_, theirs)| theirs as u32)
}

fn read_route(attributes: Attributes<'_>, has_interface: bool) -> Result<Route, Refusal> {
    let source = attributes.get(route::SOURCE).map(ip_address).transpose()?;
    let endpoint = attributes.get(route::PORTAL).map(Value::nest);
    let portal = endpoint
        .map(|endpoint| portal(endpoint, source, has_interface))
        .transpose()?;
    Ok(Route { portal, source })
}

pub(super) fn put_route(out: &Message, attribute: abi::Attribute, route: &Route) -> Result {
    out.nest(attribute, || {
        route
            .portal
            .map_or(Ok(()), |portal| put_endpoint(out, route::PORTAL, portal))?;
        route
            .source
            .map_or(Ok(()), |source| put_address(out, route::SOURCE, source))
    })
}

/// What a `session-new` or a `policy-set` asks of the connections.
pub(super) fn wish(attributes: Attributes<'_>, has_interface: bool) -> Result<Wish, Refusal> {
    let wanted = nest(attributes, session::SETTINGS);
    let small = |attribute| {
        wanted
            .u32(attribute)
            .and_then(|number| u8::try_from(number).ok())
    };
    let placement = PLACEMENTS
        .into_iter()
        .find(|&(_, theirs)| wanted.u32(settings::PLACEMENT) == Some(theirs as u32));
    let mut wish = Wish {
        connections: small(settings::CONNECTIONS),
        placement: placement.map(|(ours, _)| ours),
        level: small(settings::ERL),
        time_to_retain: wanted.u32(settings::TIME_TO_RETAIN),
        is_target_mended: wanted.u32(settings::MENDED_TARGET).map(|value| value != 0),
        ..Wish::default()
    };
    let mut places = wish.routes.iter_mut();
    for route in attributes.all(session::ROUTES).map(Value::nest) {
        *places.next().ok_or_else(too_many)? = Some(read_route(route, has_interface)?);
    }
    let least = wish.layout(1).count();
    if wish
        .connections
        .is_some_and(|count| usize::from(count) < least)
    {
        return Err(invalid(format_args!(
            "these routes need at least {least} connections"
        )));
    }
    Ok(wish)
}

fn too_many() -> Refusal {
    Refusal::new(
        ENOSPC,
        format_args!("a session has at most {MAX_CONNECTIONS} connections"),
    )
}

/// Until the session is logged in, its leading connection is the keeper's business.
fn state(standing: Standing, leading: Option<Activity>) -> ConnectionState {
    match (standing, leading) {
        (_, Some(Activity::Connecting)) | (Standing::Connecting, _) => ConnectionState::Connecting,
        (_, Some(Activity::LoggingIn)) | (Standing::LoggingIn, _) => ConnectionState::LoggingIn,
        (Standing::Waiting, _) => ConnectionState::Waiting,
        (Standing::LoggedIn, _) => ConnectionState::LoggedIn,
        (Standing::Stalled, _) => ConnectionState::Stalled,
        (Standing::Recovering, _) => ConnectionState::Recovering,
        (Standing::Removing, _) => ConnectionState::Removing,
        (Standing::NotGranted, _) => ConnectionState::NotGranted,
    }
}

impl Session {
    pub(super) fn add_connection(
        &self,
        attributes: Attributes<'_>,
        reply: &Message,
    ) -> Result<(), Refusal> {
        let has_interface = self.settings.lock().origin.interface.is_some();
        let route = read_route(nest(attributes, session::ROUTE), has_interface)?;
        let cid = self.with_hub(|hub, _| {
            let cid = hub.bundle.handle_addition(route)?;
            self.lane(cid)
                .inspect(|lane| lane.core.lock().history = History::default());
            Some(cid)
        });
        reply.u32(session::ID, self.class.id())?;
        Ok(reply.u32(
            session::CONNECTION_ID,
            cid.ok_or_else(too_many)?.number().into(),
        )?)
    }

    pub(super) fn remove_connection(&self, attributes: Attributes<'_>) -> Result<(), Refusal> {
        let number = attributes
            .u32(session::CONNECTION_ID)
            .ok_or_else(|| missing(session::CONNECTION_ID))?;
        let result = self.with_hub(|hub, _| {
            let cid = Cid::new(number).filter(|&cid| hub.bundle.describe(cid).is_some())?;
            Some(hub.bundle.handle_removal(cid))
        });
        result
            .ok_or_else(|| {
                Refusal::new(
                    ENXIO,
                    format_args!("the session has no connection {number}"),
                )
            })?
            .map_err(|_| {
                Refusal::new(
                    EBUSY,
                    format_args!("no other connection can take the place of {number}"),
                )
            })
    }

    pub(super) fn put_connections(&self, out: &Message) -> Result {
        let placement = self.hub.lock().bundle.placement();
        out.u32(session::PLACEMENT, placement_number(placement))?;
        for cid in Cid::all() {
            let hub = self.hub.lock();
            let Some((standing, route)) = hub.bundle.describe(cid) else {
                continue;
            };
            let is_leading = cid == Cid::LEADING && !hub.bundle.is_online();
            let state = state(standing, is_leading.then(|| hub.keeper.activity()));
            drop(hub);
            out.nest(session::CONNECTIONS, || {
                out.u32(connection::ID, cid.number().into())?;
                out.u32(connection::STATE, state as u32)?;
                put_route(out, connection::ROUTE, &route)?;
                self.put_lane(out, cid)
            })?;
        }
        Ok(())
    }

    fn put_lane(&self, out: &Message, cid: Cid) -> Result {
        let (mut counts, mut outstanding) = ([0; 3], 0);
        if let Some(lane) = self.lane(cid) {
            let mut core = lane.core.lock();
            let stats = core.state.stats();
            counts = [
                stats.pdus(opcode::SCSI_COMMAND),
                stats.bytes_sent.0,
                stats.bytes_received.0,
            ];
            outstanding = core.state.outstanding();
            let (stream, addresses, error) =
                (core.stream(), core.addresses, core.history.last_error);
            drop(core);
            if let Some((local, peer)) = addresses {
                put_endpoint(out, connection::PEER, peer)?;
                put_endpoint(out, connection::LOCAL, local)?;
            }
            if let Some(stream) = stream {
                put_tcp(out, connection::TCP, &stream.socket().info())?;
            }
            put_trouble(out, connection::ERROR, error)?;
        }
        out.u32(connection::OUTSTANDING, outstanding.into())?;
        [
            connection::COMMANDS,
            connection::BYTES_SENT,
            connection::BYTES_RECEIVED,
        ]
        .into_iter()
        .zip(counts)
        .try_for_each(|(attribute, count)| out.uint(attribute, count))
    }
}
