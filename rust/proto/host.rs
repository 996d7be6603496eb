// SPDX-License-Identifier: GPL-2.0

//! Says what the session machine needs from the program that runs it: the driver or the simulator.
//!
//! The machine calls these functions with its lock held, also in softirq context, so none of them may
//! sleep. Whatever has to sleep is an [`Action`](crate::session::Action).

use crate::{
    cid::{Cid, CidSet},
    command::TaskId,
    connection::{Clock, Connection},
    failure::Failure,
    gate::Generation,
    login::{Crypto, Login},
    losses::{self, LossEntry, Losses},
    time::Instant,
};

/// What the lock of one connection guards.
pub struct Parts<'a> {
    /// The connection's fast path.
    pub connection: Connection<'a>,
    /// See [`Clock::acked`].
    pub acked: u64,
    /// The data segment of the current Login or Text Request. It has room for
    /// [`MAX_CONTROL_DATA`](crate::connection::MAX_CONTROL_DATA) bytes.
    pub request_text: &'a mut [u8],
    /// A login of our own, while one is under way.
    pub login: &'a mut Option<Login>,
    /// The [`SCRATCH_LENGTH`](crate::login::SCRATCH_LENGTH) bytes that the login works in.
    pub scratch: &'a mut [u8],
}

impl Parts<'_> {
    pub(crate) fn clock(&self, now: Instant) -> Clock {
        let acked = self.acked;
        Clock { now, acked }
    }
}

/// The memory and the services that a session is lent.
pub trait Host {
    /// Locks a connection and runs `action` on it, if there has ever been one with this CID.
    /// Afterwards the host sees to whatever the connection has to send or to complete.
    fn lock_connection(&self, cid: Cid, action: &mut dyn FnMut(Parts<'_>));

    /// Locks the table of lost writes, which all sessions share, and runs `action` on it. The
    /// caller may have a connection locked.
    fn lock_losses(&self, action: &mut dyn FnMut(&mut [LossEntry]));

    /// The current generation, which all sessions share.
    fn generation(&self) -> Generation;

    /// Makes every [`Pass`](crate::gate::Pass) invalid, as a full barrier.
    fn advance_generation(&self);

    /// Begins a new use of the probe slot with this index, with a buffer of
    /// [`PAGE_LENGTH`](crate::gate::PAGE_LENGTH) bytes if it `reads`. The host completes a probe like
    /// any other command.
    fn open_probe(&self, index: u16, reads: bool) -> Option<TaskId>;

    /// Copies the buffer of a probe that has ended, unless an RDMA device still has it.
    fn close_probe(&self, id: TaskId, page: &mut [u8]) -> bool;

    /// The hashes and the randomness for CHAP.
    fn crypto(&self) -> &dyn Crypto;

    /// Seconds since 1970, for the time of an error.
    fn wall_clock(&self) -> u64;
}

impl dyn Host + '_ {
    pub(crate) fn with_parts<R>(&self, cid: Cid, action: impl FnOnce(Parts<'_>) -> R) -> Option<R> {
        let (mut action, mut result) = (Some(action), None);
        self.lock_connection(cid, &mut |parts| {
            result = action.take().map(|run| run(parts))
        });
        result
    }

    pub(crate) fn with<R>(
        &self,
        cid: Cid,
        action: impl FnOnce(&mut Connection<'_>) -> R,
    ) -> Option<R> {
        self.with_parts(cid, |mut parts| action(&mut parts.connection))
    }

    /// Whether there is such a connection, and it passes `test`.
    pub(crate) fn check(&self, cid: Cid, test: impl FnOnce(&mut Connection<'_>) -> bool) -> bool {
        self.with(cid, test) == Some(true)
    }

    /// Why a connection has failed, if there is one and it has.
    pub(crate) fn failure(&self, cid: Cid) -> Option<Failure> {
        self.with(cid, |connection| connection.failure())?
    }

    /// The connections that pass `test`, which is run on each of them.
    pub(crate) fn those(&self, mut test: impl FnMut(&mut Connection<'_>) -> bool) -> CidSet {
        Cid::all()
            .filter(|&cid| self.check(cid, &mut test))
            .collect()
    }

    pub(crate) fn any(&self, test: impl FnMut(&mut Connection<'_>) -> bool) -> bool {
        !self.those(test).is_empty()
    }

    pub(crate) fn each(&self, mut action: impl FnMut(&mut Connection<'_>)) {
        for cid in Cid::all() {
            self.with(cid, &mut action);
        }
    }

    pub(crate) fn edit_losses(&self, key: u64, mut change: impl FnMut(&mut Losses)) {
        self.lock_losses(&mut |table| _ = losses::visit(table, key, &mut change));
    }

    pub(crate) fn losses(&self, key: u64) -> Losses {
        let mut copy = Losses::default();
        self.edit_losses(key, |losses| copy = *losses);
        copy
    }

    pub(crate) fn count_loss(&self, key: u64) {
        self.edit_losses(key, |losses| {
            losses.counted = losses.counted.wrapping_add(1)
        });
    }
}
