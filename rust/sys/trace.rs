// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `tracepoints.h`. They can be called in any context.

use crate::bindings;

/// A PDU with this header was sent or received.
#[inline]
pub fn pdu(sid: u32, is_outbound: bool, header: &[u8; 48]) {
    // SAFETY: The tracepoint reads 48 bytes from `header`, and only during the call.
    unsafe { bindings::rs_trace_pdu(sid, is_outbound, header.as_ptr()) }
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
