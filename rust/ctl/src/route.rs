// SPDX-License-Identifier: GPL-2.0

//! Parses the further portals of a session or a policy, and resolves each into the route of one
//! more connection.

use crate::{
    card::Card,
    connection::ConnectionRoute,
    document,
    error::{Error, Result},
    names::{as_text, Interface},
    portal::Portal,
    settings::{Connections, PollQueues},
};
use proto::cid::MAX_CONNECTIONS;
use std::{fmt, net::IpAddr, path::Path, str::FromStr};

/// One connection takes the session's own portal.
const MAX_PORTALS: usize = MAX_CONNECTIONS - 1;

/// `HOST[:PORT][,source=ADDRESS]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FurtherPortal {
    pub portal: Portal,
    pub source: Option<IpAddr>,
}

impl FromStr for FurtherPortal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected one HOST[:PORT][,source=ADDRESS]";
        let (portal, source) = match text.split_once('=') {
            None => (text, None),
            Some((before, address)) => {
                let (portal, _) = before
                    .rsplit_once(',')
                    .filter(|(_, key)| key.trim() == "source")
                    .ok_or(FORM)?;
                let address = address.trim();
                let bare = address
                    .strip_prefix('[')
                    .and_then(|rest| rest.strip_suffix(']'));
                let source = bare
                    .unwrap_or(address)
                    .parse()
                    .map_err(|_| "a source is one IP address, without a port or a scope")?;
                (portal, Some(source))
            }
        };
        Ok(Self {
            portal: portal.trim().parse()?,
            source,
        })
    }
}

impl fmt::Display for FurtherPortal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.portal)?;
        self.source
            .map_or(Ok(()), |source| write!(f, ",source={source}"))
    }
}

as_text!(FurtherPortal);

impl FurtherPortal {
    /// The route for a session that has this interface and this source.
    pub fn resolve(
        &self,
        interface: Option<&Interface>,
        source: Option<IpAddr>,
    ) -> Result<ConnectionRoute> {
        let card = interface.cloned().map(Card::Named);
        if let (Some(scope), None) = (self.portal.interface(card.as_ref())?, interface) {
            return Err(Error::invalid(format!(
                "{} is on {scope}, and the session is bound to no interface",
                self.portal
            ))
            .advise(
                "all connections share the session's interface, which `login --interface` sets",
            ));
        }
        let addresses = self.portal.resolve(self.source.or(source))?;
        Ok(ConnectionRoute {
            portal: addresses.first().map(|&address| address.into()),
            source: self.source,
        })
    }
}

pub fn resolve_all(
    portals: &[FurtherPortal],
    interface: Option<&Interface>,
    source: Option<IpAddr>,
) -> Result<Vec<ConnectionRoute>> {
    portals
        .iter()
        .map(|portal| portal.resolve(interface, source))
        .collect()
}

/// Reads the values of `--portal`. clap would quote one that it refuses, credentials and all.
pub fn parse_flags(words: &[String]) -> Result<Vec<FurtherPortal>> {
    let parse = |word: &String| {
        word.parse()
            .map_err(|cause| Error::invalid(cause).about("--portal"))
    };
    words.iter().map(parse).collect()
}

/// Each portal needs a connection. An error has the key that is at fault, and the cause.
fn count(
    portals: &[FurtherPortal],
    connections: Option<Connections>,
    poll_queues: Option<PollQueues>,
) -> Result<(), (&'static str, String)> {
    let further = portals.len();
    if further > MAX_PORTALS {
        return Err((
            "portals",
            format!("there can be {MAX_PORTALS} further portals, and not {further}"),
        ));
    }
    let usual = connections.map_or(further as i64 + 1, Connections::get);
    let polled = poll_queues.map_or(0, PollQueues::get);
    if usual + polled > MAX_CONNECTIONS as i64 {
        return Err((
            "poll_queues",
            format!("a session has at most {MAX_CONNECTIONS} connections, and not {usual} and {polled} more for polled queues"),
        ));
    }
    match connections.map(Connections::get) {
        Some(wanted) if wanted <= further as i64 => Err((
            "connections",
            format!("the session's own portal and {further} more need at least {} connections, and not {wanted}", further + 1),
        )),
        _ => Ok(()),
    }
}

pub fn check_flags(
    portals: &[FurtherPortal],
    connections: Option<Connections>,
    poll_queues: Option<PollQueues>,
) -> Result {
    count(portals, connections, poll_queues).map_err(|(key, cause)| {
        Error::invalid(cause).advise(match key {
            "portals" => "give fewer with --portal",
            "poll_queues" => "lower --poll-queues or --connections",
            _ => "raise --connections, or give fewer portals",
        })
    })
}

pub fn check_file(
    path: &Path,
    text: &str,
    portals: &[FurtherPortal],
    connections: Option<Connections>,
    poll_queues: Option<PollQueues>,
) -> Result {
    count(portals, connections, poll_queues)
        .map_err(|(key, cause)| document::at_key(path, text, key, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn portals_are_read_as_people_write_them() {
        for (text, normal) in [
            ("san", "san:3260"),
            (" san:1, source = 10.0.0.2 ", "san:1,source=10.0.0.2"),
            (
                "10.0.0.1:3260,1,source=10.0.0.2",
                "10.0.0.1:3260,source=10.0.0.2",
            ),
            ("::1,source=[::2]", "[::1]:3260,source=::2"),
        ] {
            assert_eq!(text.parse::<FurtherPortal>().unwrap().to_string(), normal);
        }
        for bad in [
            "",
            "a,b",
            "source=::1",
            "a,src=::1",
            "a,source=b",
            "a,source=::1,source=::2",
            "me:sesame@a",
        ] {
            assert!(!bad.parse::<FurtherPortal>().unwrap_err().contains("sesame"));
        }
    }

    #[test]
    fn a_route_agrees_with_its_session() {
        let fits = |text: &str, interface: Option<&str>, source: Option<&str>| {
            let interface = interface.map(|name| Interface(name.into()));
            let source = source.map(|source| source.parse().unwrap());
            text.parse::<FurtherPortal>()
                .unwrap()
                .resolve(interface.as_ref(), source)
                .is_ok()
        };
        assert!(fits("fe80::1%eth0", Some("eth0"), None));
        assert!(!fits("fe80::1%eth0", Some("eth1"), None));
        assert!(!fits("fe80::1%eth0", None, None));
        assert!(!fits("::1", None, Some("10.0.0.2")));
        assert!(!fits("::1,source=10.0.0.2", None, None));
        assert!(fits("::1,source=::2", None, Some("10.0.0.2")));
    }
}
