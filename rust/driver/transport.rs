// SPDX-License-Identifier: GPL-2.0

//! TCP and RDMA behind one seam. These files know of one connection, and nothing of its session.

pub(crate) mod channel;
pub(crate) mod datamover;
pub(crate) mod link;
mod rdma;
pub(crate) mod sender;
pub(crate) mod source;
mod tcp;
pub(crate) mod ticket;
