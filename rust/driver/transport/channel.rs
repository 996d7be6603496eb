// SPDX-License-Identifier: GPL-2.0

//! The seam to `ib_iser_rs`, which moves messages and registers memory by RDMA. Sessions, logins and
//! error handling stay on this side.

use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::{
    command::TaskId,
    iser::{Fault, Invalidated, Unmapped, Work},
};
use sys::{net::Origin, scsi::Commands};

/// Makes RDMA connections.
pub trait RdmaProvider: Send + Sync {
    /// Begins to connect. May sleep, but does not wait for the peer.
    fn connect(&self, origin: &Origin, peer: SocketAddr) -> Result<Arc<dyn Channel>, Fault>;

    /// The highest LUN to scan in a new session, if the user has set one for RDMA.
    fn max_lun(&self) -> Option<u32>;

    /// The longest command that the user allows in a new session, in bytes.
    fn max_transfer(&self) -> u32;
}

/// Hears that [`Channel::poll`] has something. It is called in any context, even a hard interrupt.
pub trait Listener: Send + Sync {
    /// There is something.
    fn wake(&self);
}

/// What has happened on a channel.
pub enum ChannelEvent {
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
    /// data segment of `segment` bytes. Returns the length of the longest buffer that a key can cover.
    /// May sleep.
    fn open(&self, commands: Arc<Commands>, count: u16, segment: u32) -> Result<u32, Fault>;

    /// Makes a command's buffer reachable for the device. Work that refers to the buffer must follow,
    /// or else [`Self::unmap`]. Any context but a hard interrupt.
    fn map(&self, id: TaskId) -> Result<(), Unmapped>;

    /// Undoes that, for a command that has not ended and that no work refers to.
    fn unmap(&self, id: TaskId);

    /// Posts as much from the front of `work` as the send queue has room for, and returns how much.
    /// `text` is the data of a Login or Text Request. Any context but a hard interrupt.
    fn post(&self, work: &[(Work, u64)], text: &[u8]) -> Result<usize, PostError>;

    /// The position of the last work that has completed.
    fn completed(&self) -> u64;

    /// The next event. After `None`, the listener hears of the next one. It can complete commands,
    /// so no lock should be held.
    fn poll(&self, message: &mut [u8]) -> Option<ChannelEvent>;

    /// Ends the connection. Afterwards the device has let go of all commands. Sleeps, but never
    /// waits for the target.
    fn close(&self);
}
