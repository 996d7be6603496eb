// SPDX-License-Identifier: GPL-2.0

//! Says where a sender finds the data of its PDUs.

use sys::scsi::Commands;

/// What a sender needs of its session. It asks while it does not hold the connection's lock.
pub(crate) trait DataSource {
    /// The number of the session, for tracing.
    fn session_id(&self) -> u32;

    fn commands(&self) -> &Commands;

    /// Lends the text of the current Login or Text Request.
    fn with_request_text<R>(&self, read: impl FnOnce(&[u8]) -> R) -> R;
}
