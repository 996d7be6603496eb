// SPDX-License-Identifier: GPL-2.0

//! This module provides TCP sockets that are read in softirq context and written without blocking.

mod address;
mod batch;
mod connect;
mod hooks;
mod ipsec;
mod namespace;
mod packets;
mod reader;
mod socket;
mod stream;

pub use address::RawAddress;
pub use batch::{Batch, NoRoom};
pub use connect::{Interface, Origin};
pub use hooks::SocketHandler;
pub use ipsec::Cipher;
pub use namespace::Namespace;
pub use packets::Packets;
pub use reader::{Consumer, Reader};
pub use socket::{TcpInfo, TcpSocket};
pub use stream::{Attached, Sent, Stream};
