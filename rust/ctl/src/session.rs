// SPDX-License-Identifier: GPL-2.0

//! What the driver says of a session. Enumerations stay text, so that new values pass through.

use crate::{
    connection::Connection,
    error::{Error, Exit},
    output,
    portal::{url_text, Portal, Url},
};
use proto::nexus::Destination;
use serde::{Deserialize, Serialize};
use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub port: u16,
}

impl From<SocketAddr> for Endpoint {
    fn from(end: SocketAddr) -> Self {
        Self {
            address: end.ip(),
            port: end.port(),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SocketAddr::from(*self).fmt(f)
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(Endpoint { address, port }: Endpoint) -> Self {
        Self::new(address, port)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trouble {
    pub reason: String,
    pub message: String,
    pub time: u64,
    pub login_status: Option<u16>,
    pub errno: Option<i32>,
}

/// The error for a login that has failed for `reason`, as the family names it.
pub fn login_error(reason: &str, status: Option<u16>, message: String) -> Error {
    let (exit, advice) = match (reason, status) {
        ("unreachable", _) => (
            Exit::Unreachable,
            "check the address, the port and the route, and that the target runs",
        ),
        ("rdma", _) => (
            Exit::Unreachable,
            "check `rdma link` and the target's iSER portal, or use --transport auto",
        ),
        ("authentication", _) | (_, Some(0x0201)) => (
            Exit::Authentication,
            "check the CHAP names, secrets and algorithms on both sides",
        ),
        (_, Some(0x0202)) => (
            Exit::Authentication,
            "have the target allow this initiator's name",
        ),
        (_, Some(0x0203 | 0x0204)) => (
            Exit::NoTarget,
            "`iscsictl discover PORTAL` lists the targets that this initiator may use",
        ),
        (_, Some(0x0300..)) => (
            Exit::Login,
            "try again later, or wait longer with --timeout",
        ),
        ("negotiation", _) => (Exit::Login, "compare the settings with the target's"),
        _ => (
            Exit::Login,
            "check that this is an iSCSI portal, and see the target's log",
        ),
    };
    Error::new(exit, message).advise(advice)
}

impl Trouble {
    /// The driver has no names for errnos.
    pub fn describe(&self) -> String {
        match (
            self.errno.map(io::Error::from_raw_os_error),
            self.reason.as_str(),
        ) {
            (Some(error), "unreachable") => format!("cannot connect: {error}"),
            // Only the message says which step has failed.
            (Some(error), "rdma") => format!("{}: {error}", self.message),
            (Some(error), _) => format!("the connection failed: {error}"),
            (None, _) => self.message.clone(),
        }
    }

    pub fn describe_with_time(&self) -> String {
        format!("{} at {}", self.describe(), output::time(self.time))
    }

    /// Whether another attempt would end the same way.
    pub fn is_lasting(&self) -> bool {
        matches!(self.reason.as_str(), "authentication" | "negotiation")
            || matches!(self.login_status, Some(0x0200..0x0300))
    }

    pub fn to_error(&self) -> Error {
        login_error(&self.reason, self.login_status, self.describe())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Negotiated {
    pub header_digest: bool,
    pub data_digest: bool,
    pub max_recv_segment: u32,
    pub max_send_segment: u32,
    pub first_burst: u32,
    pub max_burst: u32,
    pub max_r2t: u32,
    pub initial_r2t: bool,
    pub immediate_data: bool,
    pub recovery_level: u32,
    pub time_to_wait: u32,
    pub portal_group: Option<u32>,
    pub chap_algorithm: Option<String>,
    pub mutual_chap: bool,
    pub logged_in_by: String,
    pub max_connections: Option<u32>,
    pub time_to_retain: Option<u32>,
    pub fast_abort: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bucket {
    pub limit_us: u32,
    pub count: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tcp {
    pub round_trip_us: u32,
    pub min_round_trip_us: u32,
    pub retransmits: u32,
    pub out_of_order: u32,
    pub congestion_window: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub logins: u64,
    pub failed_logins: u64,
    pub commands: u64,
    pub outstanding: u32,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub clock_ms: u64,
    pub busy_ms: u64,
    pub window_closed_ms: u64,
    pub network_ms: u64,
    pub recovery: Vec<Counter>,
    pub latency: Vec<Bucket>,
    pub tcp: Option<Tcp>,
}

/// One way in which the target has departed from the RFC without harm.
#[derive(Serialize, Deserialize)]
pub struct Departure {
    pub name: String,
    pub meaning: String,
    pub count: u64,
}

/// A feature that the session goes without.
#[derive(Serialize, Deserialize)]
pub struct Withheld {
    pub name: String,
    pub effect: String,
    pub reason: String,
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, because {}", self.effect, self.reason)
    }
}

/// What replies and events have in common. A session that iscsid is still making has no names.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: u32,
    pub owner: String,
    pub state: String,
    pub io: String,
    pub target: Option<String>,
    pub host: Option<String>,
    pub portals: Vec<Endpoint>,
    pub peer: Option<Endpoint>,
    pub error: Option<Trouble>,
}

impl Summary {
    pub fn portal(&self) -> Option<Portal> {
        Some(Portal {
            host: self.host.clone()?,
            port: self.portals.first()?.port,
        })
    }

    pub fn url(&self) -> String {
        let portal = self
            .portal()
            .map_or("?".into(), |portal| portal.to_string());
        url_text(portal, self.target.as_deref().unwrap_or("?"))
    }

    pub fn is_kernels(&self) -> bool {
        self.owner == "kernel"
    }
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    #[serde(flatten)]
    pub summary: Summary,
    pub initiator: Option<String>,
    pub isid: Option<String>,
    pub interface: Option<String>,
    pub source: Option<IpAddr>,
    pub local: Option<Endpoint>,
    pub negotiated: Option<Negotiated>,
    pub statistics: Statistics,
    /// Empty if the module knows only one connection for each session.
    pub connections: Vec<Connection>,
    pub placement: Option<String>,
    /// What was asked for. A module that knows only TCP leaves this and the next two out.
    pub transport: Option<String>,
    /// What is used, while the session is logged in.
    pub carrier: Option<String>,
    /// Why the carrier is TCP, if the transport is `auto`.
    pub fallback: Option<Trouble>,
    /// The kind of target, if the driver recognises it.
    pub product: Option<String>,
    #[serde(default)]
    pub departures: Vec<Departure>,
    #[serde(default)]
    pub withheld: Vec<Withheld>,
    /// The LUNs whose disks fail all I/O, because another volume has taken their place.
    #[serde(default)]
    pub replaced_luns: Vec<u64>,
}

impl std::ops::Deref for Session {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Session {
    pub fn connection(&self, id: u32) -> Option<&Connection> {
        self.connections
            .iter()
            .find(|connection| connection.id == id)
    }

    pub fn has_several_connections(&self) -> bool {
        self.connections.len() > 1
    }

    /// A session that is down has no carrier, but one that may use only iSER is not on TCP.
    pub fn is_on_rdma(&self) -> bool {
        self.carrier.as_deref().or(self.transport.as_deref()) == Some("iser")
    }

    pub fn describe_carrier(&self) -> Option<String> {
        let asked = self.transport.as_deref().unwrap_or("tcp");
        Some(match (self.carrier.as_deref(), &self.fallback) {
            (None, _) if asked == "tcp" => return None,
            (None, _) => format!("none ({asked})"),
            (Some(carrier), Some(why)) => {
                format!("{carrier} ({asked}; RDMA failed: {})", why.describe())
            }
            (Some(carrier), None) if carrier == asked => carrier.into(),
            (Some(carrier), None) => format!("{carrier} ({asked})"),
        })
    }

    /// How many connections are logged in, and how many are wanted, as `3/4`.
    pub fn connection_count(&self) -> String {
        let up = self
            .connections
            .iter()
            .filter(|connection| connection.is_logged_in());
        format!("{}/{}", up.count(), self.connections.len())
    }

    /// The session's target and portal, once it has a target.
    pub fn destination(
        &self,
    ) -> Option<Destination<'_, impl Iterator<Item = SocketAddr> + Clone + '_>> {
        let port = self.portals.first().map(|first| first.port);
        Some(Destination {
            target: self.target.as_ref()?.as_bytes(),
            host: self.host.as_deref().map(str::as_bytes).zip(port),
            addresses: self.portals.iter().map(|&end| end.into()),
        })
    }

    /// Whether the session goes to this URL, whose portal has these addresses.
    pub fn leads_to(&self, url: &Url, addresses: &[SocketAddr]) -> bool {
        self.destination()
            .is_some_and(|ours| ours.is_same(url.destination(addresses)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub event: String,
    pub connection_id: Option<u32>,
    pub lun: Option<u64>,
    #[serde(flatten)]
    pub session: Summary,
}

impl Event {
    /// Whether it is about one connection of a session that goes on.
    pub fn is_of_connection(&self) -> bool {
        self.event.starts_with("connection-")
    }

    /// The event's name, with what it is about and why it came.
    pub fn describe(&self) -> String {
        // The session's peer and its last error have no bearing on a disk.
        if let Some(lun) = self.lun {
            return format!("{} LUN {lun}", self.event);
        }
        let connection = self
            .connection_id
            .filter(|_| self.is_of_connection())
            .map_or(String::new(), |id| format!(" {id}"));
        let detail = match (&self.session.error, self.session.peer) {
            (Some(trouble), _) => format!(": {}", trouble.describe()),
            (None, Some(peer)) => format!(": {peer}"),
            (None, None) => String::new(),
        };
        format!("{}{connection}{detail}", self.event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{json, Value};

    const NO_DEVICE: &str = "no RDMA device reaches the portal";

    fn rdma_failure() -> Value {
        json!({ "reason": "rdma", "message": NO_DEVICE, "time": 0, "login_status": null, "errno": null })
    }

    #[test]
    fn the_carrier_is_described_and_reaches_the_json() {
        let fell_back = format!("tcp (auto; RDMA failed: {NO_DEVICE})");
        for (transport, carrier, fallback, text, is_on_rdma) in [
            (None, None, None, None, false),
            (Some("tcp"), None, None, None, false),
            (Some("tcp"), Some("tcp"), None, Some("tcp"), false),
            (Some("iser"), Some("iser"), None, Some("iser"), true),
            (Some("iser"), None, None, Some("none (iser)"), true),
            (Some("auto"), Some("iser"), None, Some("iser (auto)"), true),
            (
                Some("auto"),
                Some("tcp"),
                Some(rdma_failure()),
                Some(fell_back.as_str()),
                false,
            ),
        ] {
            let reply = json!({
                "id": 1, "owner": "kernel", "state": "logged-in", "io": "running", "portals": [],
                "statistics": Statistics::default(), "connections": [],
                "transport": transport, "carrier": carrier, "fallback": fallback,
            });
            let session: Session = serde_json::from_value(reply.clone()).unwrap();
            assert_eq!(session.describe_carrier().as_deref(), text);
            assert_eq!(session.is_on_rdma(), is_on_rdma, "{text:?}");
            let printed = json!(session);
            for key in ["transport", "carrier", "fallback"] {
                assert_eq!(printed.get(key), reply.get(key));
            }
        }
    }

    #[test]
    fn an_event_names_its_lun_or_its_connection() {
        for (name, key, text) in [
            ("disk-replaced", "lun", "disk-replaced LUN 3"),
            ("disk-returned", "lun", "disk-returned LUN 3"),
            (
                "connection-up",
                "connection_id",
                "connection-up 3: 192.0.2.1:3260",
            ),
        ] {
            let event: Event = serde_json::from_value(json!({
                "event": name, key: 3, "id": 1, "owner": "kernel", "state": "logged-in",
                "io": "running", "portals": [], "peer": { "address": "192.0.2.1", "port": 3260 },
            }))
            .unwrap();
            assert_eq!(event.describe(), text);
            assert_eq!(json!(event)[key], 3);
        }
    }

    #[test]
    fn an_rdma_failure_is_unreachable_and_keeps_its_message() {
        let mut trouble: Trouble = serde_json::from_value(rdma_failure()).unwrap();
        for errno in [None, Some(19)] {
            trouble.errno = errno;
            let error = trouble.to_error();
            assert_eq!(error.exit, Exit::Unreachable);
            assert!(error.message.starts_with(NO_DEVICE), "{}", error.message);
        }
    }
}
