// SPDX-License-Identifier: GPL-2.0

//! Holds what the driver reports of one connection, and the parts that the report of a session
//! shares with it: addresses, errors and the results of a login.

use crate::{
    error::{login_error, unreachable_error, Error},
    output,
    portal::Portal,
};
use serde::{Deserialize, Serialize};
use std::{
    fmt,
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

impl From<Endpoint> for Portal {
    fn from(Endpoint { address, port }: Endpoint) -> Self {
        let host = address.to_string();
        Self { host, port }
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(Endpoint { address, port }: Endpoint) -> Self {
        Self::new(address, port)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ErrorReport {
    pub reason: String,
    pub message: String,
    pub time: u64,
    pub login_status: Option<u16>,
    pub errno: Option<i32>,
}

impl ErrorReport {
    pub fn describe_with_time(&self) -> String {
        format!("{} at {}", self.message, output::time(self.time))
    }

    /// Whether another attempt would end the same way.
    pub fn is_lasting(&self) -> bool {
        matches!(self.reason.as_str(), "authentication" | "negotiation")
            || matches!(self.login_status, Some(0x0200..0x0300))
    }

    pub fn to_error(&self) -> Error {
        match self.reason.as_str() {
            "unreachable" => unreachable_error(self.errno, self.message.clone()),
            reason => login_error(reason, self.login_status, self.message.clone()),
        }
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
    pub max_connections: u32,
    pub time_to_retain: u32,
    pub fast_abort: bool,
}

impl Negotiated {
    /// Whether the session has neither CHAP nor digests.
    pub fn is_plain(&self) -> bool {
        self.chap_algorithm.is_none() && !self.header_digest && !self.data_digest
    }
}

/// What the kernel's TCP knows of a connection.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tcp {
    pub round_trip_us: u32,
    pub min_round_trip_us: u32,
    pub retransmits: u32,
    pub out_of_order: u32,
    pub congestion_window: u32,
}

/// The portal and source address of a connection. One that is absent is the session's.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionRoute {
    pub portal: Option<Endpoint>,
    pub source: Option<IpAddr>,
}

impl fmt::Display for ConnectionRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.portal {
            Some(portal) => write!(f, "{portal}")?,
            None => f.write_str("the session's portal")?,
        }
        self.source
            .map_or(Ok(()), |source| write!(f, ",source={source}"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ConnectionReport {
    pub id: u32,
    pub state: String,
    pub route: Option<ConnectionRoute>,
    pub peer: Option<Endpoint>,
    pub local: Option<Endpoint>,
    pub commands: Option<u64>,
    pub outstanding: Option<u32>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    pub tcp: Option<Tcp>,
    pub error: Option<ErrorReport>,
    pub logins: Option<u64>,
    pub failures: Option<u64>,
    /// In the order of the session's counters.
    #[serde(default)]
    pub recovery_counts: Vec<u64>,
    /// By [`proto::latency::COARSE_BOUNDS`].
    #[serde(default)]
    pub latency_counts: Vec<u64>,
    pub latency_sum_us: Option<u64>,
    pub ipsec_cipher: Option<String>,
    /// Whether it is kept for the commands of polled queues.
    #[serde(default)]
    pub polled: bool,
}

impl ConnectionReport {
    /// Whether it should carry commands, and does not.
    pub fn is_faulty(&self) -> bool {
        !matches!(
            self.state.as_str(),
            "logged-in" | "not-granted" | "removing"
        )
    }

    pub fn is_logged_in(&self) -> bool {
        matches!(self.state.as_str(), "logged-in" | "stalled")
    }

    pub fn is_granted(&self) -> bool {
        self.state != "not-granted"
    }

    /// Whether an attempt to log it in is under way, or the first is yet to come.
    pub fn is_pending(&self) -> bool {
        match self.state.as_str() {
            "connecting" | "logging-in" => true,
            "waiting" => self.error.is_none(),
            _ => false,
        }
    }

    /// Why it is not logged in.
    pub fn hindrance(&self, negotiated: Option<&Negotiated>) -> String {
        match (
            self.is_granted(),
            &self.error,
            negotiated.map(|got| got.max_connections),
        ) {
            (false, _, Some(most)) => format!("the session has negotiated MaxConnections={most}"),
            (true, Some(trouble), _) => trouble.message.clone(),
            _ => format!("its state is {}", self.state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{json, Value};

    #[test]
    fn a_connection_is_pending_until_it_has_a_result() {
        let error = json!({ "reason": "timeout", "message": "no answer", "time": 0 });
        for (state, error, is_pending) in [
            ("waiting", &Value::Null, true),
            ("waiting", &error, false),
            ("connecting", &error, true),
            ("logged-in", &Value::Null, false),
            ("not-granted", &Value::Null, false),
        ] {
            let connection: ConnectionReport =
                serde_json::from_value(json!({ "id": 1, "state": state, "error": error })).unwrap();
            assert_eq!(connection.is_pending(), is_pending, "{state}");
        }
    }

    #[test]
    fn an_rdma_failure_is_unreachable_and_keeps_its_message() {
        for errno in [None, Some(19)] {
            let report =
                json!({ "reason": "rdma", "message": "no device", "time": 0, "errno": errno });
            let error = ErrorReport::deserialize(report).unwrap().to_error();
            assert_eq!(error.exit, crate::error::Exit::Unreachable);
            assert!(error.message.starts_with("no device"), "{}", error.message);
        }
    }
}
