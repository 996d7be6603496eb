// SPDX-License-Identifier: GPL-2.0

//! Parses, prints and resolves portals and `iscsi://` URLs.

use crate::{
    abi,
    card::Card,
    error::{Error, Exit, Result},
    names::{self, as_text, Interface, IscsiName},
};
use proto::{
    address::{DEFAULT_PORT, MAX_ADDRESSES},
    nexus::Destination,
};
use std::{
    cell::RefCell,
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

const SCHEME: &str = "iscsi://";

/// `HOST[:PORT]`, where an IPv6 address can have a scope, and needs brackets before a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Portal {
    /// Without brackets, and with its scope.
    pub host: String,
    pub port: u16,
}

fn split_scope(host: &str) -> (&str, Option<&str>) {
    host.split_once('%')
        .map_or((host, None), |(address, scope)| (address, Some(scope)))
}

impl Portal {
    pub fn new(host: &str, port: u16) -> Result<Self, String> {
        let (address, scope) = split_scope(host);
        if address.contains(':') || scope.is_some() {
            address
                .parse::<Ipv6Addr>()
                .map_err(|_| format!("{address:?} is not an IPv6 address"))?;
            scope.map(Interface::from_str).transpose()?;
        } else {
            names::check(host, "a host name", abi::session::HOST, |c| {
                c.is_ascii_alphanumeric() || ".-_".contains(c)
            })?;
            // The resolver would read 010 as 8, and 10.1 as 10.0.0.1.
            let is_numeric = host.chars().all(|c| c.is_ascii_digit() || c == '.');
            if is_numeric && host.parse::<IpAddr>().is_err() {
                return Err(format!(
                    "{host:?} is not an IPv4 address: four numbers to 255, without leading zeros"
                ));
            }
        }
        let host = host.to_owned();
        Ok(Self { host, port })
    }

    /// The interface to use: that of the scope, or `chosen`.
    pub fn interface(&self, chosen: Option<&Card>) -> Result<Option<Interface>> {
        let chosen = chosen.map(Card::interface).transpose()?;
        let by_number = |number| {
            let socket =
                socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::DGRAM, None).ok()?;
            rustix::net::netdevice::index_to_name(socket, number).ok()
        };
        let scope = split_scope(&self.host).1.map(|scope| {
            let name = scope.parse().ok().and_then(by_number);
            Interface(name.unwrap_or(scope.to_owned()))
        });
        match (scope, chosen) {
            (Some(scope), Some(chosen)) if scope != chosen => Err(Error::invalid(format!(
                "{self} is on {scope}, and not on {chosen}"
            ))),
            (scope, chosen) => Ok(scope.or(chosen)),
        }
    }

    /// Whether both have the same port, and the same host by its name or by one of its addresses.
    pub fn is_same(&self, other: &Self) -> bool {
        let shares_address = || {
            let ours = self.remembered_addresses();
            other
                .remembered_addresses()
                .iter()
                .any(|one| ours.contains(one))
        };
        self.port == other.port && (self.host == other.host || shares_address())
    }

    /// A name server can take many seconds, and a command compares a portal with every record.
    fn remembered_addresses(&self) -> Vec<SocketAddr> {
        thread_local!(static KNOWN: RefCell<HashMap<Portal, Vec<SocketAddr>>> = RefCell::default());
        let resolve = || self.resolve(None).unwrap_or_default();
        KNOWN.with_borrow_mut(|known| known.entry(self.clone()).or_insert_with(resolve).clone())
    }

    /// The addresses that can be reached from `source`, best first.
    pub fn resolve(&self, source: Option<IpAddr>) -> Result<Vec<SocketAddr>> {
        let host = &self.host;
        let found = (split_scope(host).0, self.port).to_socket_addrs();
        let found = found.map_err(|error| {
            Error::new(Exit::Unreachable, format!("cannot resolve {host}: {error}"))
                .advise("check the host name")
        })?;
        let mut addresses = Vec::new();
        for address in found {
            let fits = source.is_none_or(|source| source.is_ipv4() == address.is_ipv4());
            if fits && !addresses.contains(&address) && addresses.len() < MAX_ADDRESSES {
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            let message = format!("{host} has no address of the source's IP version");
            return Err(Error::invalid(message));
        }
        Ok(addresses)
    }
}

impl FromStr for Portal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, DEFAULT_PORT)
    }
}

impl Portal {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let text = text
            .strip_prefix(SCHEME)
            .map_or(text, |rest| rest.trim_end_matches('/'));
        if text.contains('@') {
            return Err("credentials do not belong in a portal: see --chap-secret-file".into());
        }
        // iscsiadm prints a portal with its group's tag.
        let text = text
            .rsplit_once(',')
            .filter(|(_, tag)| tag.parse::<i32>().is_ok())
            .map_or(text, |(portal, _)| portal);
        let (host, port) = match (text.strip_prefix('['), text.split_once(':')) {
            (Some(rest), _) => {
                let (host, rest) = rest
                    .split_once(']')
                    .ok_or("the closing bracket is missing")?;
                let port = rest.strip_prefix(':');
                if port.is_none() && !rest.is_empty() {
                    return Err("expected :PORT after the bracket".into());
                }
                (host, port)
            }
            (None, Some((host, port))) if !port.contains(':') => (host, Some(port)),
            (None, _) => (text, None),
        };
        let port = port.map_or(Some(default_port), |port| {
            port.parse().ok().filter(|&port| port != 0)
        });
        // A URL writes the percent sign as %25 (RFC 6874).
        let host = match host.split_once("%25") {
            Some((address, scope)) if scope.starts_with(char::is_alphabetic) => {
                format!("{address}%{scope}")
            }
            _ => host.to_owned(),
        };
        Self::new(&host, port.ok_or("a port is a number from 1 to 65535")?)
    }
}

impl fmt::Display for Portal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

as_text!(Portal);

/// `iscsi://HOST[:PORT]/TARGET`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url {
    pub portal: Portal,
    pub target: IscsiName,
}

impl Url {
    /// Where the URL leads, given the addresses of its portal.
    pub fn destination<'a>(
        &'a self,
        addresses: &'a [SocketAddr],
    ) -> Destination<'a, impl Iterator<Item = SocketAddr> + Clone + 'a> {
        Destination {
            target: self.target.0.as_bytes(),
            host: Some((self.portal.host.as_bytes(), self.portal.port)),
            addresses: addresses.iter().copied(),
        }
    }

    /// Nothing if `text` is not meant as a URL. An error does not quote it, as it may hold a secret.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some(rest) = text.strip_prefix(SCHEME) else {
            return match text.contains('/') {
                true => Err(Error::invalid(
                    "a URL has the form iscsi://HOST[:PORT]/TARGET",
                )),
                false => Ok(None),
            };
        };
        let rest = rest.trim_end_matches('/');
        let (portal, target) = rest.split_once('/').unwrap_or((rest, ""));
        let portal: Portal = portal.parse().map_err(Error::invalid)?;
        if target.is_empty() {
            return Err(Error::invalid("the URL names no target")
                .advise(format!("`iscsictl discover {portal}` lists them")));
        }
        if target.contains(['/', '?']) {
            return Err(Error::invalid("the URL goes on after the target")
                .advise("leave the rest out: a session has all of a target's LUNs"));
        }
        Ok(Some(Self {
            portal,
            target: target.parse().map_err(Error::invalid)?,
        }))
    }
}

/// A URL of parts that need not be valid, as a target or the driver has named them.
pub fn url_text(portal: impl fmt::Display, target: impl fmt::Display) -> String {
    format!("{SCHEME}{portal}/{target}")
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&url_text(&self.portal, &self.target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn portals_are_read_as_people_write_them() {
        for (text, normal) in [
            ("san", "san:3260"),
            ("10.0.0.1:3261,1", "10.0.0.1:3261"),
            ("iscsi://san.example/", "san.example:3260"),
            ("::1", "[::1]:3260"),
            ("fe80::1%eth0", "[fe80::1%eth0]:3260"),
            ("[fe80::1%25eth0]:1", "[fe80::1%eth0]:1"),
            ("[fe80::1%25]", "[fe80::1%25]:3260"),
        ] {
            assert_eq!(text.parse::<Portal>().unwrap().to_string(), normal);
        }
        for bad in [
            "",
            ":1",
            "a:0",
            "a:65536",
            "a:",
            "[::1",
            "[::1]1",
            "a b",
            "10.0.0.010",
            "10.1",
            "a%eth0",
            "1::2::3",
        ] {
            assert!(bad.parse::<Portal>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_url_is_a_portal_and_a_target() {
        let url = Url::parse("iscsi://[::1]/iqn.2026-01.a:b/")
            .unwrap()
            .unwrap();
        assert_eq!(url.to_string(), "iscsi://[::1]:3260/iqn.2026-01.a:b");
        assert_eq!(Url::parse("iqn.a:b").unwrap(), None);
        for bad in [
            "iscsi://a",
            "iscsi://a/iqn.a/1",
            "iser://a/b",
            "iscsi://me%sesame@a/b",
            "iscsi://me:ses/ame@a/b",
        ] {
            assert!(
                !Url::parse(bad).unwrap_err().message.contains("ses"),
                "{bad}"
            );
        }
    }
}
