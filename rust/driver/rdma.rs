// SPDX-License-Identifier: GPL-2.0

//! The seam to the data mover for RDMA, which is another module so that TCP needs no RDMA stack.
//!
//! The mover moves messages and registers memory. Sessions, logins and error handling stay here.

pub(crate) mod receive;
pub(crate) mod send;

pub use crate::session::ticket;

use crate::{
    kinds::{Iser, IserShared, Tcp},
    registry::Registry,
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::iser::{Fault, Invalidated, Work};
use sys::{iscsi::Registration, net::Origin, scsi::Commands};

/// Between a Login Response and our next PDU, and before each of iscsid's. tgt moves to the next
/// stage only when its Send has completed. A PDU that overtakes that completion fails the login,
/// and can crash tgtd.
pub(crate) const REQUEST_PAUSE_MS: u32 = 50;

/// Makes RDMA connections.
pub trait Mover: Send + Sync {
    /// Begins to connect. May sleep, but does not wait for the peer.
    fn connect(&self, origin: &Origin, peer: SocketAddr) -> Result<Arc<dyn Channel>, Fault>;
}

/// Hears that [`Channel::poll`] has something. It is called in any context, even a hard interrupt.
pub trait Listener: Send + Sync {
    /// There is something.
    fn wake(&self);
}

/// What has happened on a channel.
pub enum Event {
    /// A message of this length has been copied out. Its buffer is posted again before anything is
    /// sent.
    Message(usize, Option<Invalidated>),
    /// [`Channel::completed`] has grown.
    Sent,
    /// The target has disconnected.
    Closed,
    /// The connection has failed.
    Failed(Fault),
}

/// Why work could not be posted.
pub enum PostError {
    /// The command has been taken back.
    Revoked,
    /// The connection has ended, which [`Channel::poll`] reports.
    Ended,
}

/// One RDMA connection. Dropping it closes it, and may sleep.
pub trait Channel: Send + Sync {
    /// Whether the connection has come about by now.
    fn is_connected(&self) -> Result<bool, Fault>;

    /// The local and the remote end. May sleep.
    fn addresses(&self) -> Result<(SocketAddr, SocketAddr)>;

    /// Gets ready for a login. May sleep.
    fn attach(&self, listener: Arc<dyn Listener>) -> Result;

    /// Gives each of `count` commands a memory key, and a buffer for its response with room for a
    /// data segment of `segment` bytes. May sleep.
    fn open(&self, commands: Arc<Commands>, count: u16, segment: u32) -> Result<(), Fault>;

    /// Posts as much from the front of `work` as the send queue has room for, and returns how much.
    /// `text` is the data of a Login or Text Request. Any context but a hard interrupt.
    fn post(&self, work: &[(Work, u64)], text: &[u8]) -> Result<usize, PostError>;

    /// The position of the last work that has completed.
    fn completed(&self) -> u64;

    /// The next event. After `None`, the listener hears of the next one. It can complete commands,
    /// so no lock should be held.
    fn poll(&self, message: &mut [u8]) -> Option<Event>;

    /// Ends the connection. Afterwards the device has let go of all commands. Sleeps, but never
    /// waits for the target.
    fn close(&self);
}

/// Keeps the transport "iser" registered. It is opaque, so that the code that drops it stays here.
pub type Offer = KBox<dyn Send + Sync>;

/// Registers the transport. Its sessions pin `module`.
pub fn offer(module: &'static ThisModule, mover: Arc<dyn Mover>) -> Result<Offer> {
    let registry = Registration::<Tcp>::shared().ok_or(ENODEV)?;
    let (room, shared) = (
        KBox::new_uninit(GFP_KERNEL)?,
        IserShared {
            registry: registry.clone(),
            mover,
        },
    );
    let registration = Registration::<Iser>::new(module, shared)?;
    *registry.creation.lock() = Some(registration);
    let offered: KBox<Offered> = room.write(Offered(registry));
    Ok(offered)
}

struct Offered(Arc<Registry>);

impl Drop for Offered {
    fn drop(&mut self) {
        let registration = self.0.creation.lock().take();
        drop(registration);
    }
}
