// SPDX-License-Identifier: GPL-2.0

//! Gives a network card the address, the VLAN and the gateway that the firmware has booted with.

use crate::{
    card::Card,
    error::{Error, Exit, Result},
    names::Interface,
    netlink::{NetlinkError, Socket},
    sysfs::{children, Attributes},
};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::{
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
    link::{InfoData, InfoKind, InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
    route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType},
    AddressFamily, RouteNetlinkMessage,
};
use netlink_sys::protocols::NETLINK_ROUTE;
use rustix::io::Errno;
use std::net::IpAddr;

/// Any default route that the system makes later has a lower metric, and so takes the other traffic.
const METRIC: u32 = 1 << 30;

pub struct Network {
    pub card: Card,
    pub vlan: Option<u16>,
    /// With the length of its prefix.
    pub address: Option<(IpAddr, u8)>,
    pub gateway: Option<IpAddr>,
}

struct Links(Socket);

fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

fn failed(what: &str, NetlinkError { errno, message }: NetlinkError) -> Error {
    let exit = if errno == Errno::PERM {
        Exit::Permission
    } else {
        Exit::Other
    };
    Error::new(
        exit,
        format!("cannot {what}: {}", message.unwrap_or(errno.to_string())),
    )
}

impl Links {
    /// What exists already is left as it is.
    fn add(&self, what: &str, request: RouteNetlinkMessage) -> Result {
        match self
            .0
            .exchange(NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, request)
        {
            Err(error) if error.errno != Errno::EXIST => Err(failed(what, error)),
            _ => Ok(()),
        }
    }

    fn raise(&self, index: u32) -> Result {
        let mut link = LinkMessage::default();
        (
            link.header.index,
            link.header.flags,
            link.header.change_mask,
        ) = (index, LinkFlags::Up, LinkFlags::Up);
        let result = self
            .0
            .exchange(NLM_F_ACK, RouteNetlinkMessage::SetLink(link));
        result
            .map(drop)
            .map_err(|error| failed("set the link up", error))
    }

    fn add_vlan(&self, parent: u32, id: u16) -> Result {
        let mut link = LinkMessage::default();
        link.attributes = vec![
            // The parent's own name could leave no room for the number.
            LinkAttribute::IfName(format!("ibft{parent}.{id}")),
            LinkAttribute::Link(parent),
            LinkAttribute::LinkInfo(vec![
                LinkInfo::Kind(InfoKind::Vlan),
                LinkInfo::Data(InfoData::Vlan(vec![InfoVlan::Id(id)])),
            ]),
        ];
        self.add("add the VLAN", RouteNetlinkMessage::NewLink(link))
    }

    fn add_address(&self, index: u32, (address, prefix): (IpAddr, u8)) -> Result {
        let mut request = AddressMessage::default();
        (
            request.header.family,
            request.header.prefix_len,
            request.header.index,
        ) = (family(address), prefix, index);
        // The firmware has just used the address, so nobody else has it.
        request.header.flags = AddressHeaderFlags::Nodad;
        request.attributes = vec![
            AddressAttribute::Local(address),
            AddressAttribute::Address(address),
        ];
        self.add("add the address", RouteNetlinkMessage::NewAddress(request))
    }

    fn add_gateway(&self, index: u32, gateway: IpAddr) -> Result {
        let mut route = RouteMessage::default();
        let header = &mut route.header;
        (header.address_family, header.table) = (family(gateway), RouteHeader::RT_TABLE_MAIN);
        (header.protocol, header.kind) = (RouteProtocol::Static, RouteType::Unicast);
        route.attributes = vec![
            RouteAttribute::Gateway(gateway.into()),
            RouteAttribute::Oif(index),
            RouteAttribute::Priority(METRIC + index),
        ];
        self.add("add the route", RouteNetlinkMessage::NewRoute(route))
    }
}

fn index_of(interface: &Interface) -> Result<u32> {
    let index = Attributes(format!("/sys/class/net/{interface}").into()).number("ifindex");
    index.ok_or_else(|| {
        Error::new(
            Exit::Unreachable,
            format!("the interface {interface} has gone"),
        )
    })
}

/// The interface for a VLAN of a card, whoever has made it.
fn find_vlan(parent: &Interface, id: u16) -> Option<Interface> {
    let is_it = |name: &String| {
        let text = std::fs::read_to_string(format!("/proc/net/vlan/{name}")).unwrap_or_default();
        let mut words = text.split_whitespace().skip_while(|&word| word != "VID:");
        words.nth(1) == Some(&id.to_string())
    };
    let uppers = children(format!("/sys/class/net/{parent}"));
    uppers
        .filter_map(|(name, _)| Some(name.strip_prefix("upper_")?.to_owned()))
        .find(is_it)
        .map(Interface)
}

impl Network {
    fn interface(&self) -> Result<Interface> {
        let parent = self.card.interface()?;
        let Some(id) = self.vlan else {
            return Ok(parent);
        };
        find_vlan(&parent, id)
            .ok_or_else(|| Error::new(Exit::Unreachable, format!("{parent} has no VLAN {id}")))
    }

    /// What a session is bound to, so that each path keeps to its own card.
    pub fn card(&self) -> Result<Card> {
        self.interface().map(Card::Named)
    }

    /// The same, after adding whatever is missing.
    pub fn set_up(&self) -> Result<Card> {
        let links = Links(Socket::open(NETLINK_ROUTE)?);
        let parent = self.card.interface()?;
        links.raise(index_of(&parent)?)?;
        if let Some(id) = self.vlan.filter(|&id| find_vlan(&parent, id).is_none()) {
            links.add_vlan(index_of(&parent)?, id)?;
        }
        let interface = self.interface()?;
        let index = index_of(&interface)?;
        links.raise(index)?;
        self.address
            .map(|address| links.add_address(index, address))
            .transpose()?;
        // The target may well be reached without it.
        if let Some(Err(error)) = self
            .gateway
            .map(|gateway| links.add_gateway(index, gateway))
        {
            crate::output::report(&error.about(&interface));
        }
        Ok(Card::Named(interface))
    }
}
