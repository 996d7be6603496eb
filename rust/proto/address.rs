// SPDX-License-Identifier: GPL-2.0

//! Reads the value of TargetAddress (RFC 7143, section 13.8), which names a portal.

use crate::text::{self, split};
use core::net::{IpAddr, SocketAddr};

/// The port that is assigned to iSCSI.
pub const DEFAULT_PORT: u16 = 3260;

/// How many addresses of one portal a session takes.
pub const MAX_ADDRESSES: usize = 8;

/// How many redirects in a row one login follows.
pub const MAX_REDIRECTS: u8 = 8;

/// `host[:port][,portal-group-tag]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetAddress<'a> {
    /// A name, or an IP address without brackets.
    pub host: &'a [u8],
    /// The TCP port.
    pub port: u16,
    /// The portal group's tag.
    pub portal_group: Option<u16>,
}

/// A host's name in the DNS. It has only letters, digits and `.-_`, so it is safe to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostName([u8; 253]);

impl HostName {
    /// Nothing if `text` is an IP address, or is no name.
    pub fn new(text: &[u8]) -> Option<Self> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_".contains(byte);
        let mut name = [0; 253];
        let fits = text.len() <= name.len() && text.iter().all(is_plain);
        name.iter_mut().zip(text).for_each(|(to, from)| *to = *from);
        (fits && text.iter().any(u8::is_ascii_alphabetic)).then_some(Self(name))
    }

    /// The name.
    pub fn as_bytes(&self) -> &[u8] {
        split(&self.0, 0).0
    }
}

fn ip_address(host: &[u8]) -> Option<IpAddr> {
    core::str::from_utf8(host).ok()?.parse().ok()
}

impl<'a> TargetAddress<'a> {
    /// Reads a value. Like open-iscsi, it accepts a portal group tag that is no number, and an IPv6
    /// address without brackets, whose last part is then the port if it can be.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let short = |digits: &[u8]| u16::try_from(text::number(digits.trim_ascii())?).ok();
        let is_ipv6 = |host| matches!(ip_address(host), Some(IpAddr::V6(_)));
        let (portal, tag) = split(value, b',');
        let portal = portal.trim_ascii();
        let mut front = portal;
        while let [rest @ .., b'0'..=b'9'] = front {
            front = rest;
        }
        let digits = portal.get(front.len()..).unwrap_or_default();
        let ends_in_port = short(digits) > Some(0);
        let (host, port) = match (portal, front) {
            ([b'[', rest @ ..], _) => match split(rest, b']') {
                (host, Some([])) => (host, None),
                (host, Some([b':', port @ ..])) => (host, Some(port)),
                _ => return None,
            },
            (_, [host @ .., b':']) if ends_in_port && is_ipv6(host) => (host, Some(digits)),
            _ if is_ipv6(portal) => (portal, None),
            _ => split(portal, b':'),
        };
        let port = port.map_or(Some(DEFAULT_PORT), short)?;
        (!host.is_empty() && port != 0).then(|| Self {
            host,
            port,
            portal_group: tag.and_then(short),
        })
    }

    /// Where to connect to, unless the host is a name. An IPv6 zone names an interface of the
    /// target, and so is left out.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        let ip = ip_address(split(self.host, b'%').0)?;
        Some(SocketAddr::new(ip, self.port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_section_13_8_are_read() {
        let read = |value: &str| {
            let address = TargetAddress::parse(value.as_bytes())?;
            Some((
                address.socket_address().map(|at| at.to_string()),
                address.portal_group,
            ))
        };
        let at = |text: &str, tag| Some((Some(text.to_owned()), tag));
        assert_eq!(read("10.0.0.1:5003,1"), at("10.0.0.1:5003", Some(1)));
        assert_eq!(
            read("[1080:0:0:0:8:800:200C:417A],65"),
            at("[1080::8:800:200c:417a]:3260", Some(65))
        );
        assert_eq!(read("[fe80::1%eth0]:5003"), at("[fe80::1]:5003", None));
        assert_eq!(
            read("computingcenter.example.com,23"),
            Some((None, Some(23)))
        );
        for bad in ["", ":1", "a:0", "a:65536", ",1", "a:b:c", "[::1", "[::1]1"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn an_address_is_read_in_spite_of_a_bad_tag_or_missing_brackets() {
        for (value, host, port, tag) in [
            ("[::1]:5,2", "::1", 5, Some(2)),
            ("san", "san", 3260, None),
            ("10.0.0.1:5,", "10.0.0.1", 5, None),
            ("10.0.0.1:5,-1", "10.0.0.1", 5, None),
            ("10.0.0.1:5, 3", "10.0.0.1", 5, Some(3)),
            ("2001:db8::1:3261,1", "2001:db8::1", 3261, Some(1)),
            ("2001:db8::1,1", "2001:db8::1", 3260, Some(1)),
        ] {
            let read = TargetAddress::parse(value.as_bytes()).unwrap();
            assert_eq!(
                (read.host, read.port, read.portal_group),
                (host.as_bytes(), port, tag)
            );
        }
    }
}
