// SPDX-License-Identifier: GPL-2.0

//! This module keeps a command's memory from going back to the midlayer while an RDMA device works
//! on it.

use super::{slot::CommandInfo, Commands, DataDirection, Ticket};
use kernel::{prelude::*, sync::Arc};

/// Keeps a command from ending, and is the only one that may map its scatterlist. Unlike a
/// [`Lease`](super::Lease) it can last, but the error handler waits for it too.
///
/// Dropping it can complete the command, so no lock should be held then.
///
/// # Invariants
///
/// It owns the loan of `ticket` in `commands`, and `dispatch` describes that command.
pub struct Loan {
    commands: Arc<Commands>,
    ticket: Ticket,
    dispatch: CommandInfo,
}

// SAFETY: Commands are not tied to a thread.
unsafe impl Send for Loan {}

impl Loan {
    /// Fails if the command has ended, has a loan already, or has been leased.
    #[inline]
    pub fn new(commands: &Arc<Commands>, ticket: Ticket) -> Option<Self> {
        // INVARIANT: This takes the loan.
        let dispatch = commands.begin_loan(ticket)?;
        Some(Self {
            commands: commands.clone(),
            ticket,
            dispatch,
        })
    }

    /// The command.
    #[inline]
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Which way its data goes.
    #[inline]
    pub fn direction(&self) -> DataDirection {
        self.dispatch.direction
    }

    /// The size of its buffer.
    #[inline]
    pub fn length(&self) -> u32 {
        self.dispatch.length
    }

    /// Its `struct scatterlist` and how many entries that has, unless it has no data.
    #[inline]
    pub fn scatterlist(&self) -> Option<(*mut c_void, u16)> {
        (self.direction() != DataDirection::None)
            .then_some((self.dispatch.list.cast(), self.dispatch.entries))
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { self.commands.end_loan(self.ticket) }
    }
}
