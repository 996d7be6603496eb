// SPDX-License-Identifier: GPL-2.0

//! Gives a datamover a socket or an RDMA connection, and takes it away again. All of this may sleep.

use super::{
    channel::Channel,
    datamover::{Datamover, Inbox},
    sender::{Carrier, Sender},
};
use crate::clock::{sleep_ms, wait_for};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::{
    iser::{Fault, LINGER_MS},
    trouble::Trouble,
};
use sys::{
    heap::make_room,
    net::{Attached, Packets, TcpSocket},
    scsi::Commands,
};

/// A connection that no datamover has yet. It may still be connecting.
pub(crate) enum Unattached {
    Tcp(TcpSocket),
    Rdma(Arc<dyn Channel>),
}

impl Unattached {
    /// Takes the connection out of `place` if its connect has ended, or returns why that has failed.
    pub(crate) fn take_if_connected(place: &mut Option<Self>) -> Option<Result<Self, Trouble>> {
        let is_connected = match place.as_ref()? {
            Self::Tcp(socket) => socket.is_connected().map_err(cannot_connect),
            Self::Rdma(channel) => channel.is_connected().map_err(Trouble::Rdma),
        };
        is_connected
            .map(|is_connected| place.take_if(|_| is_connected))
            .transpose()
    }

    /// The local and the remote end.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        match self {
            Self::Tcp(socket) => Ok((socket.local_address()?, socket.peer_address()?)),
            Self::Rdma(channel) => channel.addresses(),
        }
    }
}

pub(crate) fn cannot_connect(error: Error) -> Trouble {
    Trouble::Connect(error.to_errno().wrapping_neg())
}

/// The part of a connection that only the holder of the session's mutex touches.
pub(crate) struct Link {
    pub(crate) datamover: Arc<Datamover>,
    /// A connection of our own that has yet to come about.
    pub(crate) connecting: Option<Unattached>,
    /// While this exists, the socket calls us back.
    callbacks: Option<Attached>,
    /// The packets that earlier sockets have left in this machine's network queues.
    strays: KVVec<Arc<Packets>>,
}

impl Link {
    pub(crate) fn new(datamover: Arc<Datamover>) -> Self {
        Self {
            datamover,
            connecting: None,
            callbacks: None,
            strays: KVVec::new(),
        }
    }

    /// Takes a connection. The last one must have been detached. `take_over` installs the callbacks
    /// of a socket.
    pub(crate) fn attach(
        &mut self,
        new: Unattached,
        take_over: impl FnOnce(TcpSocket) -> Result<Attached>,
    ) -> Result {
        let addresses = new.addresses()?;
        let (callbacks, carrier, inbox) = match new {
            Unattached::Tcp(socket) => {
                // So that the detach needs no memory.
                self.has_stray_packets();
                make_room(&mut self.strays)?;
                let callbacks = take_over(socket)?;
                let carrier = Carrier::Tcp(callbacks.stream().clone());
                (Some(callbacks), carrier, None)
            }
            Unattached::Rdma(channel) => {
                let inbox = Inbox::new(channel.clone())?;
                channel.attach(self.datamover.clone())?;
                (None, Carrier::Rdma(channel), Some(inbox))
            }
        };
        let sender = Sender::new(carrier.clone())?;
        self.callbacks = callbacks;
        let mut guarded = self.datamover.lock();
        (guarded.carrier, guarded.addresses, guarded.inbox) =
            (Some(carrier), Some(addresses), inbox);
        (guarded.sender, guarded.is_stalled) = (Some(sender), false);
        Ok(())
    }

    /// Gives an RDMA connection what its commands need, with room for data segments of this length.
    /// Returns the length of the longest buffer that its device takes.
    pub(crate) fn enable(
        &self,
        commands: &Arc<Commands>,
        segment: u32,
    ) -> Result<Option<u32>, Fault> {
        let carrier = self.datamover.lock().carrier.clone();
        match carrier {
            Some(Carrier::Rdma(channel)) => channel
                .open(commands.clone(), commands.count(), segment)
                .map(Some),
            _ => Ok(None),
        }
    }

    /// Whether it has a connection that neither end has closed.
    pub(crate) fn is_connected(&self) -> bool {
        let carrier = self.datamover.lock().carrier.clone();
        carrier.is_some_and(|carrier| match carrier {
            Carrier::Tcp(stream) => stream.socket().is_established(),
            Carrier::Rdma(channel) => channel.is_connected().is_ok(),
        })
    }

    /// Ends the connection or the attempt, if there is one. Afterwards nobody is still sending, and only
    /// stray packets can refer to the commands' pages. It waits for the target only after a logout over
    /// RDMA, for a moment.
    pub(crate) fn detach(&mut self) {
        self.connecting = None;
        let mut guarded = self.datamover.lock();
        let Some(carrier) = guarded.carrier.take() else {
            return;
        };
        let is_logged_out = guarded.state.is_over();
        guarded.addresses = None;
        drop(guarded);
        self.callbacks = None;
        if let Carrier::Rdma(channel) = &carrier {
            let lingers = |_: &u32| is_logged_out && channel.is_connected().is_ok();
            (0..LINGER_MS / 10)
                .take_while(lingers)
                .for_each(|_| sleep_ms(10));
            channel.close();
            drop(wait_for(|| self.datamover.lock().inbox.take()));
        }
        drop(wait_for(|| self.datamover.lock().sender.take()));
        if let Carrier::Tcp(stream) = carrier {
            // The attach has made room.
            let _ = self.strays.push_within_capacity(stream.packets().clone());
            self.has_stray_packets();
        }
    }

    /// Whether any packet of an earlier socket is still in this machine. It forgets the other sockets.
    pub(crate) fn has_stray_packets(&mut self) -> bool {
        while let Some(index) = self.strays.iter().position(|one| !one.are_under_way()) {
            drop(self.strays.remove(index));
        }
        !self.strays.is_empty()
    }
}
