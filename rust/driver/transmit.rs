// SPDX-License-Identifier: GPL-2.0

//! Sending: whoever has the [`Sender`] sends for everybody, and the others only queue and leave.

use crate::{
    lane::{Core, Lane, Locked},
    rdma::send::RdmaSender,
    session::Session,
    tcp::send::TcpSender,
};
use kernel::prelude::*;
use proto::{failure::Failure, stats::Counter};
use sys::net::Sent;

const NO_MEMORY_BACKOFF_MS: u32 = 10;

/// The context that a send runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Path {
    /// That of a task that has just queued something, and may be unable to sleep.
    Inline,
    Softirq,
    Worker,
}

impl Path {
    /// How many batches to send before leaving the rest to the worker.
    fn budget(self) -> u32 {
        match self {
            Self::Softirq => 2,
            Self::Inline | Self::Worker => 8,
        }
    }
}

/// The sending side's share of [`Core`](crate::lane::Core).
#[derive(Default)]
pub(crate) struct Transmit {
    /// Absent while somebody is sending, and without a connection.
    pub(crate) sender: Option<KBox<Sender>>,
    /// The socket or the send queue was full, and has not reported room since.
    pub(crate) is_stalled: bool,
    /// It has reported room since the current send began.
    has_room: bool,
    /// SNACKs and retransmissions, by the [`Path`] on which they left.
    pub(crate) recovery_pdus: [Counter; 3],
}

impl Transmit {
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.sender.is_some() && !self.is_stalled
    }

    pub(crate) fn install(&mut self, sender: KBox<Sender>) {
        (self.sender, self.is_stalled) = (Some(sender), false);
    }
}

/// The right to send on a connection, with what has been begun.
pub(crate) enum Sender {
    Tcp(TcpSender),
    Rdma(RdmaSender),
}

impl Sender {
    #[inline]
    fn is_busy(&self) -> bool {
        match self {
            Self::Tcp(sender) => sender.is_busy(),
            Self::Rdma(sender) => sender.is_busy(),
        }
    }

    /// Takes the next round from the protocol.
    fn refill(&mut self, session: &Session, core: &mut Core) {
        match self {
            Self::Tcp(sender) => sender.take_pdus(core.state.is_shared(), core.connection(session)),
            Self::Rdma(sender) => sender.take_work(core.connection(session)),
        }
    }

    fn send(&mut self, session: &Session, lane: &Lane, path: Path) -> Result<Sent, Failure> {
        match self {
            Self::Tcp(sender) => sender.send(session, lane, path),
            Self::Rdma(sender) => sender.send(session.class.id(), lane),
        }
    }

    /// How many SNACKs and retransmissions have left since the last call.
    fn take_recovery_pdus(&mut self) -> u32 {
        match self {
            Self::Tcp(sender) => core::mem::take(&mut sender.recovery_pdus),
            Self::Rdma(_) => 0,
        }
    }
}

impl Session {
    /// Sends what is queued, unless somebody else is at it, and releases the lock.
    ///
    /// The sender is put back under the same hold of the lock that found nothing to send, so
    /// nothing that was queued meanwhile is missed.
    pub(crate) fn transmit<'a>(&self, lane: &'a Lane, mut core: Locked<'a>, path: Path) {
        core.batch_began = None;
        let may_try = path == Path::Worker || !core.transmit.is_stalled;
        let Some(mut sender) = core.transmit.sender.take_if(|_| may_try) else {
            return self.settle_without_sending(lane, core);
        };
        let mut budget = path.budget();
        while core.state.failure().is_none() {
            if !sender.is_busy() {
                sender.refill(self, &mut core);
            }
            if !sender.is_busy() && core.state.is_shared() && core.connection(self).has_parked() {
                self.dispatch.await_window(lane.cid);
                sender.refill(self, &mut core);
            }
            if !sender.is_busy() {
                break;
            }
            let Some(rest) = budget.checked_sub(1) else {
                lane.send.schedule_in(0);
                break;
            };
            (budget, core.transmit.has_room, core.transmit.is_stalled) = (rest, false, false);
            drop(core);
            let sent = sender.send(self, lane, path);
            core = lane.core.lock();
            match sent {
                Ok(Sent::All) => {
                    if let Some(count) = core.transmit.recovery_pdus.get_mut(path as usize) {
                        count.add(sender.take_recovery_pdus());
                    }
                    continue;
                }
                Ok(Sent::UntilFull) if core.transmit.has_room => continue,
                Ok(Sent::UntilFull) => core.transmit.is_stalled = true,
                Ok(Sent::UntilNoMemory) => lane.send.schedule_in(NO_MEMORY_BACKOFF_MS),
                Ok(Sent::Contended) => lane.send.hasten(),
                Err(failure) => core.connection(self).handle_failure(failure),
            }
            break;
        }
        core.transmit.sender = Some(sender);
        self.settle_without_sending(lane, core);
    }
}

impl Lane {
    /// There is room again. This is called inside TCP too, so the sending is left for later.
    pub(crate) fn resume_transmit(&self) {
        let mut core = self.core.lock();
        core.transmit.has_room = true;
        if core::mem::take(&mut core.transmit.is_stalled) {
            self.softirq_send.schedule_in(0);
        }
    }
}
