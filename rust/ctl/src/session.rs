// SPDX-License-Identifier: GPL-2.0

//! Holds what the driver reports of a session, in replies and in events.
//!
//! The field names are those of the netlink attributes and of the JSON that is printed.
//! Enumerations stay text, because most are only printed.

use crate::{
    connection::{ConnectionReport, Endpoint, ErrorReport, Negotiated, Tcp},
    portal::{url_text, Portal, Url},
    route::FurtherPortal,
};
use proto::nexus::Destination;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

/// The iface of a session that belongs to no node record.
pub const NO_IFACE: &str = "iscsictl";

#[derive(Clone, Serialize, Deserialize)]
pub struct NamedCount {
    pub name: String,
    pub count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bucket {
    pub limit_us: u32,
    pub count: u64,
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
    pub recovery: Vec<NamedCount>,
    pub latency: Vec<Bucket>,
    pub latency_sum_us: Option<u64>,
    pub tcp: Option<Tcp>,
    /// A kind of PDU that there has been none of has no count.
    pub pdus: Option<BTreeMap<String, Option<u64>>>,
}

/// One way in which the target has departed from the RFC without harm.
#[derive(Serialize, Deserialize)]
pub struct DepartureReport {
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

/// The settings that a session runs with. Times are in seconds.
#[derive(Default, Serialize, Deserialize)]
pub struct LiveSettings {
    /// -1 means no limit.
    pub recovery_timeout: Option<i32>,
    pub login_timeout: Option<u32>,
    pub ping_interval: Option<u32>,
    pub ping_timeout: Option<u32>,
    pub abort_timeout: Option<u32>,
    pub lun_reset_timeout: Option<u32>,
    pub target_reset_timeout: Option<u32>,
    pub queue_depth: Option<u32>,
    /// 1 if the kernel follows the target's LUNs, and otherwise 0.
    pub scan: Option<u32>,
    /// 1 or 0.
    pub require_ipsec: Option<u32>,
    pub poll_queues: Option<u32>,
    pub header_digest: Option<String>,
    pub data_digest: Option<String>,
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
    pub error: Option<ErrorReport>,
}

impl Summary {
    pub fn portal(&self) -> Option<Portal> {
        Some(Portal {
            host: self.host.clone()?,
            port: self.portals.first()?.port,
        })
    }

    pub fn url(&self) -> String {
        self.url_at(self.portal())
    }

    /// The URL that it was made with, if that is a valid one.
    pub fn home_url(&self) -> Option<Url> {
        Some(Url {
            portal: self.portal()?,
            target: self.target.as_ref()?.parse().ok()?,
        })
    }

    fn url_at(&self, portal: Option<Portal>) -> String {
        let portal = portal.map_or("?".into(), |portal| portal.to_string());
        url_text(portal, self.target.as_deref().unwrap_or("?"))
    }

    pub fn is_kernels(&self) -> bool {
        self.owner == "kernel"
    }
}

#[derive(Serialize, Deserialize)]
pub struct SessionReport {
    #[serde(flatten)]
    pub summary: Summary,
    pub initiator: Option<String>,
    pub isid: Option<String>,
    pub interface: Option<String>,
    pub source: Option<IpAddr>,
    pub local: Option<Endpoint>,
    pub negotiated: Option<Negotiated>,
    pub statistics: Statistics,
    pub connections: Vec<ConnectionReport>,
    pub placement: String,
    /// What was asked for.
    pub transport: String,
    /// What is used, while the session is logged in.
    pub carrier: Option<String>,
    /// Why the carrier is TCP, if the transport is `auto`.
    pub fallback: Option<ErrorReport>,
    /// The kind of target, if the driver recognises it.
    pub product: Option<String>,
    pub departures: Vec<DepartureReport>,
    pub withheld: Vec<Withheld>,
    /// The LUNs whose disks fail all I/O, because another volume has taken their place.
    pub replaced_luns: Vec<u64>,
    /// The iface of the node record that the session belongs to, or [`NO_IFACE`].
    pub iface: Option<String>,
    /// Whether the machine has booted from it.
    pub root: bool,
    pub settings: Option<LiveSettings>,
    /// The LUNs that have a disk, and no volume at the target.
    pub missing_luns: Vec<u64>,
    /// What has become of the latest change that took a login, and why it was refused.
    pub change: Option<String>,
    pub change_error: Option<ErrorReport>,
    /// The host name that the target has last redirected a login to.
    pub redirect_host: Option<String>,
}

impl std::ops::Deref for SessionReport {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl SessionReport {
    /// Whether it belongs to a node record.
    pub fn has_iface(&self) -> bool {
        self.iface.as_ref().is_some_and(|name| name != NO_IFACE)
    }

    pub fn connection(&self, id: u32) -> Option<&ConnectionReport> {
        self.connections
            .iter()
            .find(|connection| connection.id == id)
    }

    pub fn requires_ipsec(&self) -> bool {
        self.settings
            .as_ref()
            .is_some_and(|it| it.require_ipsec == Some(1))
    }

    pub fn poll_queues(&self) -> usize {
        let count = self.settings.as_ref().and_then(|it| it.poll_queues);
        count.unwrap_or(0) as usize
    }

    /// Whether it carries commands.
    pub fn is_up(&self) -> bool {
        self.io == "running" && self.connections.iter().any(ConnectionReport::is_logged_in)
    }

    /// The portals of its connections, apart from its own, each once.
    pub fn further_portals(&self) -> Vec<FurtherPortal> {
        let mut portals = Vec::new();
        for route in self.connections.iter().filter_map(|one| one.route) {
            let further = route.portal.map(|end| FurtherPortal {
                portal: end.into(),
                source: route.source,
            });
            portals.extend(further.filter(|further| !portals.contains(further)));
        }
        portals
    }

    /// The first of those, if no connection is left at the portal that the session was made with.
    fn successor_portal(&self) -> Option<Endpoint> {
        let portals = self.connections.iter().map(|one| one.route?.portal);
        let portals: Vec<_> = portals.collect::<Option<_>>()?;
        let is_at_home = portals.iter().any(|one| self.portals.contains(one));
        portals.first().copied().filter(|_| !is_at_home)
    }

    pub fn portal_in_use(&self) -> Option<Portal> {
        self.successor_portal().map(Portal::from).or(self.portal())
    }

    pub fn url(&self) -> String {
        self.url_at(self.portal_in_use())
    }

    /// How many connections it can have.
    pub fn connections_granted(&self) -> usize {
        let is_withheld = self
            .withheld
            .iter()
            .any(|one| one.name == "several-connections");
        let granted = self.negotiated.as_ref().filter(|_| !is_withheld);
        granted.map_or(1, |got| proto::usize_from(got.max_connections).max(1))
    }

    pub fn has_logged_in(&self) -> bool {
        self.statistics.logins > 0
    }

    pub fn has_several_connections(&self) -> bool {
        self.connections.len() > 1
    }

    /// A session that is down has no carrier, but one that may use only iSER is not on TCP.
    pub fn is_on_rdma(&self) -> bool {
        self.carrier.as_ref().unwrap_or(&self.transport) == "iser"
    }

    pub fn describe_carrier(&self) -> Option<String> {
        let asked = &self.transport;
        Some(match (self.carrier.as_deref(), &self.fallback) {
            (None, _) if asked == "tcp" => return None,
            (None, _) => format!("none ({asked})"),
            (Some(carrier), Some(why)) => {
                format!("{carrier} ({asked}; RDMA failed: {})", why.message)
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
        let has_moved_there = self.target.as_ref() == Some(&url.target.0)
            && self
                .successor_portal()
                .is_some_and(|end| addresses.contains(&end.into()));
        has_moved_there
            || self
                .destination()
                .is_some_and(|ours| ours.is_same(url.destination(addresses)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct EventReport {
    pub event: String,
    pub connection_id: Option<u32>,
    pub lun: Option<u64>,
    #[serde(flatten)]
    pub session: Summary,
}

impl EventReport {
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
            (Some(trouble), _) => format!(": {}", trouble.message),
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

    impl SessionReport {
        /// A session that is logged in, with these fields changed.
        pub fn example(fields: &Value) -> Self {
            let mut reply = json!({
                "id": 1, "owner": "kernel", "state": "logged-in", "io": "running", "portals": [],
                "statistics": Statistics::default(), "connections": [], "placement": "cpu",
                "transport": "tcp", "departures": [], "withheld": [], "replaced_luns": [],
                "root": false, "settings": {}, "missing_luns": [],
            });
            for (key, value) in fields.as_object().unwrap() {
                reply[key] = value.clone();
            }
            serde_json::from_value(reply).unwrap()
        }
    }

    const NO_DEVICE: &str = "no RDMA device reaches the portal";

    fn rdma_failure() -> Value {
        json!({ "reason": "rdma", "message": NO_DEVICE, "time": 0, "login_status": null, "errno": null })
    }

    #[test]
    fn the_carrier_is_described_and_reaches_the_json() {
        let fell_back = format!("tcp (auto; RDMA failed: {NO_DEVICE})");
        for (transport, carrier, fallback, text, is_on_rdma) in [
            ("tcp", None, None, None, false),
            ("tcp", Some("tcp"), None, Some("tcp"), false),
            ("iser", Some("iser"), None, Some("iser"), true),
            ("iser", None, None, Some("none (iser)"), true),
            ("auto", Some("iser"), None, Some("iser (auto)"), true),
            (
                "auto",
                Some("tcp"),
                Some(rdma_failure()),
                Some(fell_back.as_str()),
                false,
            ),
        ] {
            let reply = json!({ "transport": transport, "carrier": carrier, "fallback": fallback });
            let session = SessionReport::example(&reply);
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
            let event: EventReport = serde_json::from_value(json!({
                "event": name, key: 3, "id": 1, "owner": "kernel", "state": "logged-in",
                "io": "running", "portals": [], "peer": { "address": "192.0.2.1", "port": 3260 },
            }))
            .unwrap();
            assert_eq!(event.describe(), text);
            assert_eq!(json!(event)[key], 3);
        }
    }
}
