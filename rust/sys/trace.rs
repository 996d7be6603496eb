// SPDX-License-Identifier: GPL-2.0

//! This module calls the tracepoints of `tracepoints.h`. They can be called in any context.
//!
//! `kernel::declare_trace!` cannot serve here, because it looks for a tracepoint in the kernel's
//! own bindings, which know none of an out-of-tree module's. So the tracepoint that is on the path
//! of every command tests its static key itself, and the others simply call into C.

use crate::bindings;

/// Whether [`pdu`] may have a listener. While it has none, this is one no-op instruction.
#[inline(always)]
fn is_pdu_traced() -> bool {
    #[cfg(all(CONFIG_TRACEPOINTS, has_static_branch))]
    {
        use kernel::{bindings::tracepoint, jump_label::static_branch_unlikely};
        #[allow(improper_ctypes)]
        extern "C" {
            static __tracepoint_iscsi_rs_pdu: tracepoint;
        }
        // SAFETY: `helpers.c` defines the tracepoint, whose `key` is a `static_key_false`.
        unsafe { static_branch_unlikely!(__tracepoint_iscsi_rs_pdu, tracepoint, key) }
    }
    #[cfg(not(all(CONFIG_TRACEPOINTS, has_static_branch)))]
    cfg!(CONFIG_TRACEPOINTS)
}

/// A PDU with this header was sent or received.
#[inline(always)]
pub fn pdu(sid: u32, is_outbound: bool, header: &[u8; 48]) {
    if is_pdu_traced() {
        // SAFETY: The tracepoint reads 48 bytes from `header`, and only during the call.
        unsafe { bindings::rs_trace_pdu(sid, is_outbound, header.as_ptr()) }
    }
}

/// A step of error recovery was taken.
pub fn recovery(sid: u32, step: &str, itt: u32, number: u32) {
    // SAFETY: The tracepoint reads `step.len()` bytes from `step`, and only during the call.
    unsafe { bindings::rs_trace_recovery(sid, step.as_ptr(), step.len(), itt, number) }
}

/// A session has entered a state.
pub fn state(sid: u32, state: &str) {
    // SAFETY: The tracepoint reads `state.len()` bytes from `state`, and only during the call.
    unsafe { bindings::rs_trace_state(sid, state.as_ptr(), state.len()) }
}
