// SPDX-License-Identifier: GPL-2.0

//! What the SCSI layer hands in, and what it gets back.

/// The most commands that one connection can hold.
pub const MAX_SLOTS: u16 = 10240;

/// Names one dispatch of a command. The caller changes `generation` each time it reuses a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskId {
    /// The index in the table of slots.
    pub slot: u16,
    /// Tells this use of the slot from earlier ones.
    pub generation: u16,
}

/// A logical unit number, in the eight-byte form of SAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lun(pub [u8; 8]);

impl Lun {
    /// Converts Linux's form, which has the first addressing level in its lowest 16 bits.
    #[inline]
    pub fn from_linux(lun: u64) -> Self {
        let [a, b, c, d, e, f, g, h] = lun.to_le_bytes();
        Self([b, a, d, c, f, e, h, g])
    }
}

/// A command descriptor block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cdb {
    bytes: [u8; 32],
    len: u8,
}

impl Cdb {
    /// Takes the first `len` of `bytes`.
    #[inline]
    pub fn new(mut bytes: [u8; 32], len: u16) -> Self {
        let len = len.min(32) as u8;
        // With a length that is known here, this is a few stores and not a call.
        let mut pad = |len: u8| bytes.get_mut(len.into()..).map(|rest| rest.fill(0));
        match len {
            10 => pad(10),
            16 => pad(16),
            _ => pad(len),
        };
        Self { bytes, len }
    }

    /// Whether this is a SYNCHRONIZE CACHE.
    #[inline]
    pub fn is_flush(&self) -> bool {
        matches!(self.bytes, [0x35 | 0x91, ..])
    }

    pub(crate) fn padded(&self) -> &[u8; 32] {
        &self.bytes
    }

    pub(crate) fn len(&self) -> u8 {
        self.len
    }
}

/// Which way a command's data goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// There is no data.
    #[default]
    None,
    /// From the target.
    Read,
    /// To the target.
    Write,
}

/// A SCSI command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command {
    /// The caller's name for it.
    pub id: TaskId,
    /// The unit that it addresses.
    pub lun: Lun,
    /// What it asks for.
    pub cdb: Cdb,
    /// Which way its data goes.
    pub direction: Direction,
    /// The size of its buffer.
    pub length: u32,
    /// Success with fewer bytes than this is an error.
    pub min_length: u32,
    /// Whether an earlier attempt failed.
    pub is_retry: bool,
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The target answered.
    Status {
        /// The SCSI status byte.
        status: u8,
        /// How many bytes at the end of the buffer were not transferred.
        residual: u32,
    },
    /// The target reported a failure of its own, or success with less than the minimum length.
    TargetFailure,
    /// Some read data was lost, and the session's settings forbid asking for it again.
    DataLost,
    /// The connection ended after the command was sent. It may have been executed.
    Disrupted,
    /// It was never sent, so it can be queued again.
    Unsent,
    /// ABORT TASK ended it.
    Aborted,
    /// A reset ended it.
    Reset,
}

/// The end of a command. From here on neither the connection nor TCP needs its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The command.
    pub id: TaskId,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether it was a cache flush.
    pub is_flush: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lun_levels_keep_their_order() {
        assert_eq!(Lun::from_linux(5).0, [0, 5, 0, 0, 0, 0, 0, 0]);
        assert_eq!(
            Lun::from_linux(0x0b03_d204).0,
            [0xd2, 4, 0x0b, 3, 0, 0, 0, 0]
        );
    }

    #[test]
    fn bytes_past_the_cdb_do_not_reach_the_wire() {
        for length in 0..=32 {
            let expected = std::array::from_fn(|index| if index < length { 0xff } else { 0 });
            assert_eq!(Cdb::new([0xff; 32], length as u16).padded(), &expected);
        }
    }
}
