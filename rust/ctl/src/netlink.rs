// SPDX-License-Identifier: GPL-2.0

//! Sends requests to the driver over generic netlink, and receives its events.

mod class_events;
mod codec;
mod socket;

use crate::{
    abi::{self, Operation},
    connection::{ConnectionRoute, Endpoint},
    error::{Error, Exit, Result},
    names::IscsiName,
    policy::LoadedPolicy,
    session::{EventReport, SessionReport},
};
use codec::GenlPayload;
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use netlink_packet_generic::ctrl::{
    nlas::{GenlCtrlAttrs, McastGrpAttrs},
    GenlCtrl, GenlCtrlCmd,
};
use netlink_sys::protocols::NETLINK_GENERIC;
use rustix::io::Errno;
use serde::{de::DeserializeOwned, Deserialize};
use serde_json::{json, Value};
pub use socket::{NetlinkError, Socket};
use std::{
    collections::BTreeSet,
    net::SocketAddr,
    os::fd::AsRawFd,
    path::Path,
    time::{Duration, Instant},
};

pub struct Driver {
    socket: Socket,
    family: u16,
    group: u32,
}

#[derive(Deserialize)]
pub struct Created {
    pub id: u32,
    pub existed: bool,
}

#[derive(Deserialize)]
struct Added {
    connection_id: u32,
}

fn not_loaded() -> Error {
    match Path::new("/sys/module/iscsi_tcp").exists() {
        true => Error::new(Exit::NoDriver, "the stock iscsi_tcp driver is loaded in place of iscsi_tcp_rs")
            .advise("log its sessions out with iscsiadm, run `modprobe -r iscsi_tcp`, and load iscsi_tcp_rs"),
        false => Error::new(Exit::NoDriver, "the iscsi_tcp_rs module is not loaded")
            .advise("run `modprobe iscsi_tcp_rs`, or `modprobe scsi_transport_iscsi` and insmod it"),
    }
}

impl From<NetlinkError> for Error {
    fn from(NetlinkError { errno, message }: NetlinkError) -> Self {
        let message = message.unwrap_or_else(|| format!("the driver refused the request: {errno}"));
        let mut error = match errno {
            Errno::NOENT => not_loaded(),
            Errno::PERM => Self::new(Exit::Permission, "changing a session needs CAP_NET_ADMIN")
                .advise("run iscsictl as root, outside any user namespace"),
            Errno::NODEV => {
                Self::new(Exit::NoSession, message).advise("`iscsictl list` shows the sessions")
            }
            Errno::NOTCONN => Self::new(Exit::Busy, message)
                .advise("wait until it has logged in again, or fail its I/O with --force"),
            Errno::ROFS => Self::new(Exit::Busy, message)
                .advise("--force logs it out all the same, and the root filesystem then fails"),
            Errno::BUSY => Self::new(Exit::Busy, message)
                .advise("wait, or hurry it with `iscsictl logout --force`"),
            Errno::INVAL | Errno::RANGE | Errno::EXIST => Self::invalid(message),
            _ => Self::new(Exit::Other, message),
        };
        error.errno = Some(errno);
        error
    }
}

/// EPROTONOSUPPORT from session-new means that the iSER module is missing. The general mapping
/// above cannot say so, because opening a netlink socket can fail with the same errno.
fn explain_missing_iser(mut error: Error) -> Error {
    if error.errno != Some(Errno::PROTONOSUPPORT) {
        return error;
    }
    error.exit = Exit::NoDriver;
    error.advise("run `modprobe ib_iser_rs`, or use --transport auto")
}

fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.exit == Exit::NoSession => Ok(None),
        other => other.map(Some),
    }
}

/// Finds the number of the multicast group that carries events.
fn event_group(groups: &[Vec<McastGrpAttrs>]) -> Option<u32> {
    let name = McastGrpAttrs::Name(abi::GROUP.into());
    let ours = groups.iter().find(|group| group.contains(&name))?;
    ours.iter().find_map(|part| match part {
        McastGrpAttrs::Id(id) => Some(*id),
        _ => None,
    })
}

impl Driver {
    pub fn open() -> Result<Self> {
        let socket = Socket::open(NETLINK_GENERIC)?;
        let query = GenlCtrl {
            cmd: GenlCtrlCmd::GetFamily,
            nlas: vec![GenlCtrlAttrs::FamilyName(abi::NAME.into())],
        };
        let (mut family, mut group) = (None, None);
        let replies = socket.call(0, NLM_F_ACK, query)?;
        for attribute in replies.into_iter().flat_map(|reply| reply.nlas) {
            match attribute {
                GenlCtrlAttrs::FamilyId(id) => family = Some(id),
                GenlCtrlAttrs::McastGroups(groups) => group = event_group(&groups),
                _ => {}
            }
        }
        let (family, group) = family.zip(group).ok_or_else(not_loaded)?;
        Ok(Self {
            socket,
            family,
            group,
        })
    }

    fn call(&self, operation: Operation, flags: u16, request: &Value) -> Result<Vec<GenlPayload>> {
        let payload = GenlPayload::new(&operation, request)?;
        Ok(self.socket.call(self.family, flags, payload)?)
    }

    /// Sends a request that has no reply.
    fn tell(&self, operation: Operation, request: &Value) -> Result {
        self.call(operation, NLM_F_ACK, request).map(drop)
    }

    /// Sends a request that has one reply.
    fn ask<T: DeserializeOwned>(&self, operation: Operation, request: &Value) -> Result<T> {
        let reply = self.call(operation, NLM_F_ACK, request)?.pop();
        reply
            .ok_or_else(|| Error::new(Exit::Other, "the driver sent no reply"))?
            .read()
    }

    fn dump<T: DeserializeOwned>(&self, operation: Operation) -> Result<Vec<T>> {
        let replies = self.call(operation, NLM_F_DUMP, &json!({}))?;
        replies.iter().map(GenlPayload::read).collect()
    }

    pub fn sessions(&self) -> Result<Vec<SessionReport>> {
        self.dump(abi::SESSION_GET)
    }

    pub fn session(&self, id: u32) -> Result<Option<SessionReport>> {
        unless_gone(self.ask(abi::SESSION_GET, &json!({ "id": id })))
    }

    /// Those of these sessions that exist, or all sessions if no numbers are given.
    pub fn numbered_or_all(&self, ids: &BTreeSet<u32>) -> Result<Vec<SessionReport>> {
        if ids.is_empty() {
            return self.sessions();
        }
        // No session has the number 0, and the family would refuse it as out of range.
        ids.range(1..)
            .filter_map(|&id| self.session(id).transpose())
            .collect()
    }

    pub fn create(&self, request: &Value) -> Result<Created> {
        class_events::listen();
        self.ask(abi::SESSION_NEW, request)
            .map_err(explain_missing_iser)
    }

    /// Begins to remove a session, unless it is gone already.
    pub fn remove(&self, id: u32, force: bool) -> Result {
        let request = json!({ "id": id, "force": force });
        class_events::listen();
        unless_gone(self.tell(abi::SESSION_DEL, &request)).map(drop)
    }

    /// Makes a session of iscsid's the kernel's own.
    pub fn adopt(&self, id: u32, settings: &Value, is_root: bool, force: bool) -> Result {
        let request = json!({ "id": id, "settings": settings, "root": is_root, "force": force });
        self.tell(abi::SESSION_ADOPT, &request)
    }

    /// Begins a change, whose result shows in the session's description.
    pub fn set(&self, request: &Value) -> Result {
        self.tell(abi::SESSION_SET, request)
            .map_err(|error| match error.errno {
                Some(Errno::BUSY) => error.advise("try again"),
                _ => error,
            })
    }

    /// Begins a scan. The session's state shows its end.
    pub fn rescan(&self, id: u32) -> Result {
        self.tell(abi::SESSION_RESCAN, &json!({ "id": id }))
            .map_err(|error| match error.errno {
                Some(Errno::NOTCONN) => error.advise("`iscsictl status` says why"),
                _ => error,
            })
    }

    /// Ties a socket to the IPsec association that covers `peer`.
    pub fn protect(&self, socket: &impl AsRawFd, peer: SocketAddr) -> Result {
        self.tell(
            abi::SOCKET_PROTECT,
            &json!({ "socket": socket.as_raw_fd(), "peer": Endpoint::from(peer) }),
        )
    }

    pub fn reconnect(&self, id: u32) -> Result {
        self.tell(abi::SESSION_RECONNECT, &json!({ "id": id }))
    }

    /// Returns the new connection's number.
    pub fn add_connection(&self, id: u32, route: ConnectionRoute) -> Result<u32> {
        self.ask(abi::CONNECTION_ADD, &json!({ "id": id, "route": route }))
            .map(|added: Added| added.connection_id)
    }

    /// Begins to remove a connection, and says whether it was there.
    pub fn remove_connection(&self, id: u32, connection: u32) -> Result<bool> {
        let request = json!({ "id": id, "connection_id": connection });
        match self.tell(abi::CONNECTION_DEL, &request) {
            Err(error) if error.errno == Some(Errno::NXIO) => Ok(false),
            Err(error) if error.errno == Some(Errno::BUSY) => Err(error.advise("another connection must be logged in first: `iscsictl connection add` makes one, and `iscsictl logout` ends the session")),
            other => other.map(|_| true),
        }
    }

    pub fn policies(&self) -> Result<Vec<LoadedPolicy>> {
        self.dump(abi::POLICY_GET)
    }

    pub fn set_policy(&self, policy: &LoadedPolicy) -> Result {
        self.tell(abi::POLICY_SET, &json!(policy))
    }

    pub fn remove_policy(&self, target: &IscsiName) -> Result {
        self.tell(abi::POLICY_DEL, &json!({ "target": target }))
    }

    /// Fails if the module has been unloaded since, even if it is back.
    pub fn check_presence(&self) -> Result {
        (Self::open()?.family == self.family)
            .then_some(())
            .ok_or_else(not_loaded)
    }

    pub fn subscribe(&self) -> Result<Events> {
        let socket = Socket::open(NETLINK_GENERIC)?;
        socket.join(self.group)?;
        Ok(Events {
            socket,
            have_been_lost: false,
        })
    }
}

pub struct Events {
    socket: Socket,
    /// Set when the kernel has dropped events because we were too slow.
    pub have_been_lost: bool,
}

impl Events {
    /// The next event, if one comes in time.
    pub fn next(&mut self, patience: Duration) -> Result<Option<EventReport>> {
        self.next_about(|_| true, patience)
    }

    /// The next event of a session that `is_wanted`. The others are not decoded, because each of many
    /// programs that log in at once gets the events of all.
    pub fn next_about(
        &mut self,
        is_wanted: impl Fn(u32) -> bool,
        patience: Duration,
    ) -> Result<Option<EventReport>> {
        let mut deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.socket.receive::<GenlPayload>(left) {
                Err(refusal) if refusal.errno == Errno::NOBUFS => {
                    (self.have_been_lost, deadline) = (true, Instant::now());
                }
                Ok(Some(event)) if !event.session().is_some_and(&is_wanted) => {}
                other => return other?.as_ref().map(GenlPayload::read).transpose(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iser_without_its_module_is_a_missing_driver() {
        let exit = |errno| explain_missing_iser(NetlinkError::from(errno).into()).exit;
        assert_eq!(exit(Errno::PROTONOSUPPORT), Exit::NoDriver);
        assert_eq!(exit(Errno::INVAL), Exit::Invalid);
    }
}
