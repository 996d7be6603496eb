// SPDX-License-Identifier: GPL-2.0

//! Listens while the transport class announces the sessions that we make and remove.
//!
//! If nobody listens, the class logs "Check iscsi daemon" as an error, three times for each session.

use super::socket::{NetlinkError, Socket};
use netlink_sys::protocols::NETLINK_ISCSI;
use socket2::SockFilter;
use std::sync::OnceLock;

/// These are from the kernel's `iscsi_if.h` and `bpf_common.h`.
const ISCSI_NL_GRP_ISCSID: u32 = 1;
const ISCSI_KEVENT_DESTROY_SESSION: u32 = 104;
const ISCSI_KEVENT_UNBIND_SESSION: u32 = 105;
const ISCSI_KEVENT_CREATE_SESSION: u32 = 106;
const BPF_LD_W_ABS: u16 = 0x20;
const BPF_JMP_JEQ_K: u16 = 0x15;
const BPF_RET_K: u16 = 0x06;

/// An event's type follows the netlink header.
const TYPE_OFFSET: u32 = 16;

/// PDUs for iscsid go to the same group, and the driver deals with those that nobody takes. So the
/// socket must take nothing but the three events. A filter reads words as big-endian.
const SESSION_EVENTS: [SockFilter; 6] = [
    SockFilter::new(BPF_LD_W_ABS, 0, 0, TYPE_OFFSET),
    SockFilter::new(BPF_JMP_JEQ_K, 3, 0, ISCSI_KEVENT_DESTROY_SESSION.to_be()),
    SockFilter::new(BPF_JMP_JEQ_K, 2, 0, ISCSI_KEVENT_UNBIND_SESSION.to_be()),
    SockFilter::new(BPF_JMP_JEQ_K, 1, 0, ISCSI_KEVENT_CREATE_SESSION.to_be()),
    SockFilter::new(BPF_RET_K, 0, 0, 0),
    SockFilter::new(BPF_RET_K, 0, 0, u32::MAX),
];

fn subscribe() -> Result<Socket, NetlinkError> {
    let socket = Socket::open(NETLINK_ISCSI)?;
    socket.filter(&SESSION_EVENTS)?;
    socket.join(ISCSI_NL_GRP_ISCSID)?;
    Ok(socket)
}

/// Listens until the program ends. A failure costs only the lines in the log.
pub fn listen() {
    static LISTENER: OnceLock<Option<Socket>> = OnceLock::new();
    LISTENER.get_or_init(|| subscribe().ok());
}
