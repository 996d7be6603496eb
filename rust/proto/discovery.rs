// SPDX-License-Identifier: GPL-2.0

//! Holds the rules of a discovery session (RFC 7143, appendix C), which `iscsictl` runs.

/// The text that asks a portal for all of its targets. The answer can span many Text Responses.
pub const SEND_TARGETS: &[u8] = b"SendTargets=All\0";
