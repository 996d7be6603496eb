// SPDX-License-Identifier: GPL-2.0

//! TCP sockets that are read in softirq context and written without blocking.

mod batch;
mod reader;
mod socket;
mod stream;

pub use batch::{Batch, NoRoom};
pub use reader::Reader;
pub use socket::TcpSocket;
pub use stream::{Attached, Handler, Sent, Stream};
