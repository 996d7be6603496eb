// SPDX-License-Identifier: GPL-2.0

//! Describes a session and its connections, for sysfs, netlink and the error handler.

use super::{
    event::Owner,
    history::History,
    policy::{Options, Route},
    state::{ConnectionState, Life, LogoutStep, Session},
};
use crate::{
    cid::{Cid, CidSet},
    feature::Features,
    iser::Transport,
    login::{Agreement, LoginTemplate},
    params::{Keepalive, Params},
    time::{Instant, Millis},
};
use core::net::SocketAddr;

/// What a session is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It has no connection.
    Waiting,
    /// Its leading connection is connecting.
    Connecting,
    /// Its leading login is under way.
    LoggingIn,
    /// It is logged in, and has yet to finish a scan for LUNs.
    Scanning,
    /// It is in the full feature phase.
    LoggedIn,
    /// It is logging out, in order to log in again.
    LoggingOut,
    /// It is being removed.
    Removing,
}

/// What a connection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionActivity {
    /// It has no socket, and will get one.
    Waiting,
    /// TCP or RDMA is connecting.
    Connecting,
    /// Its login is under way.
    LoggingIn,
    /// It carries commands.
    LoggedIn,
    /// It is logged in, but nothing moves on it.
    Stalled,
    /// It was lost, and its tasks have not been taken over yet.
    Recovering,
    /// It finishes its commands, and then logs out.
    Removing,
    /// The target allows no more connections.
    NotGranted,
}

/// What is to be done with a new command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// A connection takes it.
    Accept,
    /// It stays with the SCSI layer, because the disks are blocked or are about to be.
    Wait,
    /// It fails, because no login is expected soon.
    Fail,
}

impl Session {
    /// Whether the machine has booted from the session.
    pub fn is_root(&self) -> bool {
        self.options.is_root
    }

    /// Who has made the session, or has adopted it.
    pub fn owner(&self) -> Owner {
        match self.is_iscsids {
            true => Owner::Iscsid,
            false => Owner::Kernel,
        }
    }

    /// Whether it has had its leading login, and has not been lost since.
    pub fn is_logged_in(&self) -> bool {
        self.established.is_some()
    }

    /// Whether it is logged in and yet has no connection, which is the state FAILED of section 8.3.1.
    pub fn is_cut_off(&self) -> bool {
        self.is_logged_in() && self.online().is_empty()
    }

    /// Whether its disks are being removed or shut down.
    pub fn is_closing(&self) -> bool {
        self.life != Life::Open
    }

    /// What is to be done with a new command.
    pub fn admission(&self) -> Admission {
        match (self.are_disks_blocked, self.is_logged_in()) {
            (true, _) => Admission::Wait,
            (false, true) => Admission::Accept,
            (false, false) => Admission::Fail,
        }
    }

    /// What it is doing.
    pub fn activity(&self) -> Activity {
        match (self.logout_step(), self.leader().state) {
            _ if self.is_being_removed() => Activity::Removing,
            (Some(LogoutStep::NotBegun), _) if self.shows_scan() => Activity::Scanning,
            (Some(LogoutStep::NotBegun), _) => Activity::LoggedIn,
            (Some(_), _) => Activity::LoggingOut,
            (None, ConnectionState::XptWait) => Activity::Connecting,
            (None, ConnectionState::InLogin) => Activity::LoggingIn,
            (None, _) => Activity::Waiting,
        }
    }

    /// What a connection is doing, its route and its errors, if the session has that connection.
    pub fn describe(&self, cid: Cid) -> Option<(ConnectionActivity, Route, &History)> {
        let (entry, assignment) = (&self.connections[cid], &self.routes.of[cid]);
        let activity = match entry.state {
            _ if entry.cleanup.is_some() => ConnectionActivity::Recovering,
            ConnectionState::Free if !assignment.is_wanted => return None,
            _ if !assignment.is_wanted => ConnectionActivity::Removing,
            ConnectionState::Free if self.is_logged_in() && !self.has_room() => {
                ConnectionActivity::NotGranted
            }
            ConnectionState::Free => ConnectionActivity::Waiting,
            ConnectionState::XptWait => ConnectionActivity::Connecting,
            ConnectionState::InLogin => ConnectionActivity::LoggingIn,
            ConnectionState::InLogout => ConnectionActivity::Removing,
            _ if entry.is_stalled => ConnectionActivity::Stalled,
            _ => ConnectionActivity::LoggedIn,
        };
        Some((activity, assignment.route, &entry.history))
    }

    /// The connections that the user wants.
    pub fn wanted(&self) -> CidSet {
        self.routes.wanted()
    }

    /// How many of those are for polled I/O.
    pub fn poll_queues(&self) -> u8 {
        self.routes.poll_queues
    }

    /// The connection for a Login, Text or Logout Request that concerns the whole session.
    pub fn carrier(&self) -> Cid {
        match self.established.as_ref().and_then(|one| one.request) {
            Some((cid, _)) => cid,
            None => self.working().first().unwrap_or(Cid::LEADING),
        }
    }

    /// The result of the leading login, while the session is logged in.
    pub fn agreement(&self) -> Option<&Agreement> {
        Some(&self.established.as_ref()?.agreement)
    }

    /// Who has made that login.
    pub fn logged_in_by(&self) -> Option<Owner> {
        Some(self.established.as_ref()?.logged_in_by)
    }

    /// How many leading logins have succeeded, wrapping.
    pub fn logins(&self) -> u32 {
        self.logins
    }

    /// The parameters in force, or while the session is down, the last that were set.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// What it was made or adopted with, and the user has set since.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether the caller must tie each new socket to IPsec, before anything is sent on it.
    pub fn requires_ipsec(&self) -> bool {
        self.requires_ipsec
    }

    /// When it pings.
    pub fn keepalive(&self) -> Keepalive {
        self.keepalive
    }

    /// How the kernel logs it in.
    pub fn template(&self) -> &LoginTemplate {
        &self.template
    }

    /// The addresses of its portal, without redirects.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> + Clone {
        self.routes.addresses()
    }

    /// What it was asked to connect by.
    pub fn transport(&self) -> Transport {
        self.options.transport
    }

    /// Whether it uses TCP because of its last error, although RDMA is preferred.
    pub fn has_fallen_back(&self) -> bool {
        self.fallback.is_some()
    }

    /// Whether a write's pages must stay unchanged while it runs, because a digest is taken of them.
    pub fn needs_stable_writes(&self) -> bool {
        // A session on RDMA may go on over TCP, with the same disks.
        self.params.digests.data
            || (self.template.offer.data_digest.is_wanted() && self.transport() == Transport::Auto)
    }

    /// What it has learnt of its target.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// What has gone wrong with it.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// How long it has existed.
    pub fn age(&self, now: Instant) -> Millis {
        now.since(self.created)
    }
}
