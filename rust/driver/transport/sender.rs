// SPDX-License-Identifier: GPL-2.0

//! The one right to send on a connection, whichever transport carries it.

use super::{channel::Channel, rdma::RdmaSender, source::DataSource, tcp::TcpSender};
use kernel::{prelude::*, sync::Arc};
use proto::{connection::Connection, failure::Failure};
use sys::net::{Sent, Stream};

/// What carries a connection.
#[derive(Clone)]
pub(crate) enum Carrier {
    Tcp(Arc<Stream>),
    Rdma(Arc<dyn Channel>),
}

/// Whoever has this sends for everybody. It keeps what has been begun.
pub(crate) enum Sender {
    Tcp(TcpSender),
    Rdma(RdmaSender),
}

impl Sender {
    pub(super) fn new(carrier: Carrier) -> Result<KBox<Self>> {
        let sender = match carrier {
            Carrier::Tcp(stream) => Self::Tcp(TcpSender::new(stream)?),
            Carrier::Rdma(channel) => Self::Rdma(RdmaSender::new(channel)?),
        };
        Ok(KBox::new(sender, GFP_KERNEL)?)
    }

    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        match self {
            Self::Tcp(sender) => sender.is_busy(),
            Self::Rdma(sender) => sender.is_busy(),
        }
    }

    /// Takes the next round from the protocol. `is_shared` says that the session has other connections.
    #[inline]
    pub(crate) fn refill(&mut self, is_shared: bool, connection: Connection<'_>) {
        match self {
            Self::Tcp(sender) => sender.take_pdus(is_shared, connection),
            Self::Rdma(sender) => sender.take_work(connection),
        }
    }

    #[inline]
    pub(crate) fn send(
        &mut self,
        source: &impl DataSource,
        may_sleep: bool,
    ) -> Result<Sent, Failure> {
        match self {
            Self::Tcp(sender) => sender.send(source, may_sleep),
            Self::Rdma(sender) => sender.send(source),
        }
    }

    /// How many SNACKs and retransmissions have left since the last call.
    pub(crate) fn take_recovery_pdus(&mut self) -> u32 {
        match self {
            Self::Tcp(sender) => core::mem::take(&mut sender.recovery_pdus),
            Self::Rdma(_) => 0,
        }
    }
}
