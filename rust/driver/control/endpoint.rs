// SPDX-License-Identifier: GPL-2.0

//! Holds an RDMA connection that iscsid has asked for, until it binds that to a session.

use crate::transport::channel::{Channel, RdmaProvider};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::iser::Fault;
use sys::{iscsi::IscsiEndpoint, net::Origin};

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) channel: Arc<dyn Channel>,
    peer: SocketAddr,
}

/// iscsid learns only that the connect has failed, and no session exists to tell the reason.
fn report(peer: SocketAddr, fault: Fault) -> Error {
    pr_warn!("{}\n", format_args!("iser: {peer}: {fault}"));
    EIO
}

impl Endpoint {
    pub(super) fn connect(provider: &dyn RdmaProvider, peer: SocketAddr) -> Result<Self> {
        let channel = provider.connect(&Origin::initial(), peer);
        Ok(Self {
            channel: channel.map_err(|fault| report(peer, fault))?,
            peer,
        })
    }
}

impl IscsiEndpoint for Endpoint {
    fn poll(&self) -> Result<bool> {
        self.channel
            .is_connected()
            .map_err(|fault| report(self.peer, fault))
    }

    fn close(&self) {
        self.channel.close();
    }
}
