// SPDX-License-Identifier: GPL-2.0

//! Declares the module's parameters, and checks them. The first three are those of `iscsi_tcp`,
//! and its alias sets them too.

use kernel::prelude::*;
use proto::{cid::MAX_CONNECTIONS, command::MAX_SLOTS, session::Defaults, usize_from};
use sys::parameter;

parameter!(pub(crate) MAX_LUN as "iscsi_tcp_rs_max_lun": u32 = u32::MAX, "max_lun", "uint", 0o444,
    "The highest LUN to scan");
parameter!(pub(crate) RECEIVE_IN_WORKER as "iscsi_tcp_rs_recv_from_iscsi_q": bool = false,
    "recv_from_iscsi_q", "bool", 0o644, "Receive in a worker thread instead of softirq context");
parameter!(pub(crate) DEBUG as "iscsi_tcp_rs_debug": u32 = 0, "debug_iscsi_tcp", "uint", 0o644,
    "Log each change of a session's state if not 0");
parameter!(pub(crate) MAX_ERL: u32 = 1, "max_erl", "uint", 0o644,
    "The highest ErrorRecoveryLevel to offer at a login: 1 with data digests, 2 always");
parameter!(pub(crate) CONNECTIONS: u32 = 1, "max_connections", "uint", 0o644,
    "Connections per session of iscsid's, up to 16");
parameter!(pub(crate) CAN_QUEUE: u32 = 0, "can_queue", "uint", 0o644,
    "Commands per new session, up to 10240; 0 follows node.session.cmds_max");
parameter!(pub(crate) MENDED_TARGETS: bool = false, "mended_targets", "bool", 0o644,
    "Take no precautions against the faults that a recognised target is known for");

/// Refuses values that cannot be honoured.
pub(crate) fn check() -> Result {
    if MAX_LUN.get() == 0 {
        pr_err!("max_lun must be at least 1\n");
        return Err(EINVAL);
    }
    connections()?;
    can_queue().map(|_| ())
}

/// How many connections a session of iscsid's gets unless its target has a policy.
pub(crate) fn connections() -> Result<u8> {
    let count = CONNECTIONS.get();
    if !(1..=MAX_CONNECTIONS).contains(&usize_from(count)) {
        pr_err!("max_connections must be from 1 to {}\n", MAX_CONNECTIONS);
        return Err(EINVAL);
    }
    Ok(count.try_into()?)
}

/// The number of commands that overrides iscsid's, if there is one.
pub(crate) fn can_queue() -> Result<Option<u16>> {
    match u16::try_from(CAN_QUEUE.get()) {
        Ok(0) => Ok(None),
        Ok(count @ ..=MAX_SLOTS) => Ok(Some(count)),
        _ => {
            pr_err!("can_queue must be at most {}\n", MAX_SLOTS);
            Err(EINVAL)
        }
    }
}

/// What a policy leaves open, for a session that gets this many connections without one.
pub(crate) fn defaults(connections: u8, most_poll_queues: u8) -> Defaults {
    Defaults {
        connections,
        most_poll_queues,
        max_level: u8::try_from(MAX_ERL.get()).unwrap_or(u8::MAX),
        is_target_mended: MENDED_TARGETS.get(),
    }
}
