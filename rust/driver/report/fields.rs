// SPDX-License-Identifier: GPL-2.0

//! Writes the small values that several netlink messages have: addresses, routes and errors.

use crate::{
    abi::{self, endpoint, error, route, tcp, Attribute, Reason},
    attributes::show,
};
use core::{
    fmt::Display,
    net::{IpAddr, SocketAddr},
};
use kernel::prelude::*;
use proto::{
    failure::Failure,
    login::LoginError,
    placement::Placement,
    session::{Owner, Route},
    text::Writer,
    trouble::Trouble,
};
use sys::{net::TcpInfo, netlink::GenlMessage};

pub(crate) const PLACEMENTS: [(Placement, abi::Placement); 4] = [
    (Placement::Cpu, abi::Placement::Cpu),
    (Placement::RoundRobin, abi::Placement::RoundRobin),
    (Placement::LeastBytes, abi::Placement::LeastBytes),
    (Placement::Failover, abi::Placement::Failover),
];

pub(crate) fn placement_number(placement: Placement) -> u32 {
    let known = PLACEMENTS.into_iter().find(|&(ours, _)| ours == placement);
    known.map_or(0, |(_, theirs)| theirs as u32)
}

pub(super) fn put_address(out: &GenlMessage, attribute: Attribute, address: IpAddr) -> Result {
    match address {
        IpAddr::V4(address) => out.bytes(attribute, &address.octets()),
        IpAddr::V6(address) => out.bytes(attribute, &address.octets()),
    }
}

pub(super) fn put_endpoint(out: &GenlMessage, attribute: Attribute, address: SocketAddr) -> Result {
    out.nest(attribute, || {
        put_address(out, endpoint::ADDRESS, address.ip())?;
        out.u32(endpoint::PORT, address.port().into())
    })
}

pub(super) fn owner_number(owner: Owner) -> u32 {
    match owner {
        Owner::Iscsid => abi::Owner::Iscsid as u32,
        Owner::Kernel => abi::Owner::Kernel as u32,
    }
}

fn reason(trouble: Trouble) -> Reason {
    match trouble {
        Trouble::Connect(_) | Trouble::ConnectTimeout => Reason::Unreachable,
        Trouble::Rdma(_) | Trouble::Login(LoginError::RdmaDeclined) => Reason::Rdma,
        Trouble::Login(LoginError::Refused(_)) => Reason::Refused,
        Trouble::Login(error) if error.is_about_authentication() => Reason::Authentication,
        Trouble::Login(_) => Reason::Negotiation,
        Trouble::LoginTimeout | Trouble::DaemonSilent => Reason::Timeout,
        Trouble::Dropped | Trouble::LogoutRequested => Reason::Requested,
        Trouble::Lost(failure) => match failure {
            Failure::PingTimeout
            | Failure::ManagementTimeout
            | Failure::ProbeTimeout
            | Failure::Withheld
            | Failure::RecoveryTimeout
            | Failure::DataNotTaken => Reason::Timeout,
            Failure::Closed | Failure::Socket(_) => Reason::Closed,
            Failure::Rdma(_) => Reason::Rdma,
            Failure::HeaderDigest | Failure::DataDigest | Failure::RetriesExhausted => {
                Reason::Digest
            }
            Failure::Malformed { .. }
            | Failure::Rejected { .. }
            | Failure::RecoveryRefused { .. }
            | Failure::RecoveryFutile
            | Failure::TooFragmented => Reason::Protocol,
            Failure::SessionReset | Failure::BufferRevoked => Reason::Reset,
        },
    }
}

pub(crate) fn put_route(out: &GenlMessage, attribute: Attribute, route: &Route) -> Result {
    out.nest(attribute, || {
        if let Some(portal) = route.portal {
            put_endpoint(out, route::PORTAL, portal)?;
        }
        let put_source = |source| put_address(out, route::SOURCE, source);
        route.source.map_or(Ok(()), put_source)
    })
}

pub(super) fn put_words(out: &GenlMessage, attribute: Attribute, words: impl Display) -> Result {
    let mut buffer = [0; 192];
    let mut text = Writer::new(&mut buffer);
    show(words, &mut text)?;
    out.text(attribute, text.text())
}

pub(super) fn put_trouble(
    out: &GenlMessage,
    attribute: Attribute,
    last: Option<(Trouble, u64)>,
) -> Result {
    let Some((trouble, time)) = last else {
        return Ok(());
    };
    out.nest(attribute, || {
        out.u32(error::REASON, reason(trouble) as u32)?;
        put_words(out, error::MESSAGE, trouble)?;
        out.uint(error::TIME, time)?;
        match trouble {
            Trouble::Login(LoginError::Refused(status)) => {
                out.u32(error::LOGIN_STATUS, status.0.into())
            }
            Trouble::Connect(errno) | Trouble::Lost(Failure::Socket(errno)) => {
                out.u32(error::ERRNO, errno.unsigned_abs())
            }
            _ => Ok(()),
        }
    })
}

pub(super) fn put_tcp(out: &GenlMessage, attribute: Attribute, info: &TcpInfo) -> Result {
    out.nest(attribute, || {
        out.u32(tcp::ROUND_TRIP_US, info.round_trip_us)?;
        out.u32(tcp::MIN_ROUND_TRIP_US, info.min_round_trip_us)?;
        out.u32(tcp::RETRANSMITS, info.retransmits)?;
        out.u32(tcp::OUT_OF_ORDER, info.out_of_order)?;
        out.u32(tcp::CONGESTION_WINDOW, info.congestion_window)
    })
}
