// SPDX-License-Identifier: GPL-2.0

//! What the driver says of one of a session's connections.

use crate::session::{Endpoint, Negotiated, Tcp, Trouble};
use serde::{Deserialize, Serialize};
use std::{fmt, net::IpAddr};

/// The way that a connection takes. What is left out is as for the session.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub portal: Option<Endpoint>,
    pub source: Option<IpAddr>,
}

impl fmt::Display for Route {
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
pub struct Connection {
    pub id: u32,
    pub state: String,
    pub route: Option<Route>,
    pub peer: Option<Endpoint>,
    pub local: Option<Endpoint>,
    pub commands: Option<u64>,
    pub outstanding: Option<u32>,
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
    pub tcp: Option<Tcp>,
    pub error: Option<Trouble>,
}

impl Connection {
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
            negotiated.and_then(|got| got.max_connections),
        ) {
            (false, _, Some(most)) => format!("the session has negotiated MaxConnections={most}"),
            (true, Some(trouble), _) => trouble.describe(),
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
            let connection: Connection =
                serde_json::from_value(json!({ "id": 1, "state": state, "error": error })).unwrap();
            assert_eq!(connection.is_pending(), is_pending, "{state}");
        }
    }
}
