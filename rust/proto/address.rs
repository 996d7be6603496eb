// SPDX-License-Identifier: GPL-2.0

//! The value of TargetAddress (RFC 7143, section 13.8).

use crate::text;
use core::net::{IpAddr, SocketAddr};

/// The port that is assigned to iSCSI.
pub const DEFAULT_PORT: u16 = 3260;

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

fn split(value: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = value.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

impl<'a> TargetAddress<'a> {
    /// Reads a value.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let short = |digits| u16::try_from(text::number(digits)?).ok();
        let (portal, tag) = split(value, b',');
        let (host, port) = match portal {
            [b'[', rest @ ..] => match split(rest, b']') {
                (host, Some([])) => (host, None),
                (host, Some([b':', port @ ..])) => (host, Some(port)),
                _ => return None,
            },
            _ => split(portal, b':'),
        };
        let address = Self {
            host,
            port: port.map_or(Some(DEFAULT_PORT), short)?,
            portal_group: tag.map_or(Some(None), |tag| short(tag).map(Some))?,
        };
        (!host.is_empty() && address.port != 0).then_some(address)
    }

    /// Where to connect to, unless the host is a name. A zone is the target's, and is left out.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        let ip: IpAddr = core::str::from_utf8(split(self.host, b'%').0)
            .ok()?
            .parse()
            .ok()?;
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
        for bad in ["", ":1", "a:0", "a:65536", "a,x", "[::1", "[::1]1", "::1"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
