// SPDX-License-Identifier: GPL-2.0

//! Holds what the user has asked of a session and of its connections.

use crate::{cid::MAX_CONNECTIONS, iser::Transport, placement::Placement, time::Millis};
use core::net::{IpAddr, SocketAddr};

/// The way that a connection takes. What is left out is as for the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// A portal of the session's portal group.
    pub portal: Option<SocketAddr>,
    /// The local address.
    pub source: Option<IpAddr>,
}

/// The connections and the recovery level that a session is to have. Whatever is not set here comes
/// from the [`Defaults`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// How many connections. There is at least one for each route.
    pub connections: Option<u8>,
    /// How many more are kept for polled I/O, one for each polled hardware queue.
    pub poll_queues: Option<u8>,
    /// Which connection gets a new command.
    pub placement: Option<Placement>,
    /// The ErrorRecoveryLevel to offer.
    pub level: Option<u8>,
    /// DefaultTime2Retain at level 2, in seconds.
    pub time_to_retain: Option<u32>,
    /// Whether the faults that the target is known for are mended.
    pub is_target_mended: Option<bool>,
    /// Whether no connection may carry anything that IPsec does not encrypt.
    pub requires_ipsec: Option<bool>,
    /// The routes besides the session's own. The connections take them all in turn.
    pub routes: [Option<Route>; MAX_CONNECTIONS - 1],
}

impl Policy {
    /// Leaves everything to the defaults.
    pub const NONE: Self = Self {
        connections: None,
        poll_queues: None,
        placement: None,
        level: None,
        time_to_retain: None,
        is_target_mended: None,
        requires_ipsec: None,
        routes: [None; MAX_CONNECTIONS - 1],
    };

    /// How many connections it makes in all, on a host with room for its polled queues.
    pub fn total(&self, usual: u8) -> usize {
        let polled = self.poll_queues.unwrap_or(0);
        self.count(usual).saturating_add(polled.into())
    }

    /// How many connections it makes, apart from the polled ones, if `usual` is the default.
    pub fn count(&self, usual: u8) -> usize {
        let routes = self.routes.iter().flatten().count().saturating_add(1);
        routes
            .max(self.connections.unwrap_or(usual).into())
            .min(MAX_CONNECTIONS)
    }
}

/// What the module's parameters and the session's SCSI host decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    /// How many connections a session of iscsid's gets.
    pub connections: u8,
    /// How many polled queues the host can have. A policy gets no more connections for those.
    pub most_poll_queues: u8,
    /// The highest ErrorRecoveryLevel to offer unasked.
    pub max_level: u8,
    /// Whether the faults that targets are known for count as mended.
    pub is_target_mended: bool,
}

/// The settings that a session is made or adopted with.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long one login may take, from its connect.
    pub login_timeout: Millis,
    /// How long to try for the first login before the session is removed. Without a limit, not even
    /// a refusal removes it.
    pub first_login_timeout: Option<Millis>,
    /// Whether to look for LUNs, and to follow the changes to them.
    pub scans: bool,
    /// What to connect by.
    pub transport: Transport,
    /// Whether the machine has booted from the session, which is then removed only by force.
    pub is_root: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            login_timeout: Millis::from_secs(15),
            first_login_timeout: Some(Millis::from_secs(15)),
            scans: true,
            transport: Transport::Tcp,
            is_root: false,
        }
    }
}
