// SPDX-License-Identifier: GPL-2.0

//! Sending: whoever has the [`Sender`] sends for everybody, and the others only queue and leave.

use crate::{
    lane::{Lane, Locked, SessionLane},
    session::{ticket, Session},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::Connection,
    failure::Failure,
    framer::{digest, CRC_START},
    pdu::{padding, Outbound, Payload},
    stats::Counter,
    usize_from,
};
use sys::{
    memory::crc32c,
    net::{Batch, NoRoom, Sent, Stream},
};

/// How much is taken from the protocol at once. What is taken can no longer be overtaken by a
/// ping, a SNACK or an abort.
const PDUS_PER_ROUND: usize = 32;
const BYTES_PER_ROUND: u32 = 256 * 1024;

/// The same beside other connections, and how much the socket may then hold unsent. The target
/// makes them all wait for a number that is queued here.
const BYTES_PER_SHARED_ROUND: u32 = 64 * 1024;
const SHARED_BACKLOG: u32 = 128 * 1024;

/// Data shorter than this costs less to copy than to send by reference.
const COPY_BELOW: u32 = 2048;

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
    /// The socket was full, and has not reported room since.
    pub(crate) is_stalled: bool,
    /// The socket has reported room since the current send began.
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

/// How much of a PDU is in the batch.
#[derive(Clone, Copy)]
enum Part {
    Header,
    Data { done: u32, crc: Option<u32> },
}

/// Why filling the batch has stopped.
enum Halt {
    NoRoom,
    Revoked,
}

impl From<NoRoom> for Halt {
    fn from(_: NoRoom) -> Self {
        Self::NoRoom
    }
}

/// The right to send on a connection, with what has been begun.
pub(crate) struct Sender {
    stream: Arc<Stream<SessionLane>>,
    batch: Batch,
    /// Whether the socket has taken a part of the batch, or refused it.
    is_flushing: bool,
    pdus: KVec<Outbound>,
    /// How many of `pdus` have been taken, and the first that is not wholly in the batch.
    count: usize,
    next: usize,
    part: Part,
    recovery_pdus: u32,
    is_shared: bool,
}

impl Sender {
    pub(crate) fn new(stream: Arc<Stream<SessionLane>>) -> Result<KBox<Self>> {
        let (batch, pdus) = (
            Batch::new()?,
            KVec::from_elem(Outbound::default(), PDUS_PER_ROUND, GFP_KERNEL)?,
        );
        let sender = Self {
            stream,
            batch,
            is_flushing: false,
            pdus,
            count: 0,
            next: 0,
            part: Part::Header,
            recovery_pdus: 0,
            is_shared: false,
        };
        Ok(KBox::new(sender, GFP_KERNEL)?)
    }

    fn has_pdus(&self) -> bool {
        self.next < self.count
    }

    fn is_busy(&self) -> bool {
        self.has_pdus() || !self.batch.is_empty()
    }

    #[cold]
    fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
        let limit = if is_shared { SHARED_BACKLOG } else { 0 };
        self.stream.socket().limit_unsent(limit);
    }

    fn take_pdus(&mut self, mut connection: Connection<'_>) {
        let limit = match self.is_shared {
            true => BYTES_PER_SHARED_ROUND,
            false => BYTES_PER_ROUND,
        };
        (self.count, self.next) = (0, 0);
        let mut bytes = 0u32;
        for pdu in self.pdus.iter_mut() {
            if bytes >= limit || !connection.poll_transmit_into(pdu) {
                break;
            }
            bytes = bytes.saturating_add(pdu.bhs.data_length());
            self.count = self.count.wrapping_add(1);
        }
    }

    /// Fills the batch and offers it to the socket, once.
    fn send(&mut self, session: &Session, lane: &Lane, path: Path) -> Result<Sent, Failure> {
        if !self.is_flushing {
            match self.fill(session, lane) {
                Err(Halt::Revoked) => return Err(Failure::BufferRevoked),
                Err(Halt::NoRoom) if self.batch.is_empty() => return Ok(Sent::UntilNoMemory),
                _ => {}
            }
        }
        let more = self.has_pdus();
        let sent = match path {
            Path::Inline | Path::Softirq => self.stream.send_atomic(&mut self.batch, more),
            Path::Worker => self.stream.send(&mut self.batch, more),
        };
        self.is_flushing = !self.batch.is_empty();
        sent.map_err(|error| Failure::Socket(error.to_errno()))
    }

    fn fill(&mut self, session: &Session, lane: &Lane) -> Result<(), Halt> {
        for pdu in self.pdus.get(self.next..self.count).unwrap_or_default() {
            if let Part::Header = self.part {
                push_header(&mut self.batch, pdu)?;
                sys::trace::pdu(session.class.id(), true, &pdu.bhs.0);
                self.part = Part::Data {
                    done: 0,
                    crc: pdu.digests.data.then_some(CRC_START),
                };
            }
            if let Part::Data { done, crc } = &mut self.part {
                push_data(&mut self.batch, session, lane, pdu, done, crc)?;
                push_trailer(&mut self.batch, *done, *crc)?;
            }
            self.recovery_pdus = self.recovery_pdus.saturating_add(pdu.is_recovery.into());
            (self.next, self.part) = (self.next.saturating_add(1), Part::Header);
        }
        Ok(())
    }
}

/// Appends up to three short parts, all or none.
fn push_joined(batch: &mut Batch, parts: [&[u8]; 3]) -> Result<(), NoRoom> {
    let mut joined = [0; 72];
    let mut writer = proto::text::Writer::new(&mut joined);
    parts
        .into_iter()
        .try_for_each(|part| writer.raw(part))
        .map_err(|_| NoRoom)?;
    let length = writer.length();
    batch.push_bytes(joined.get(..length).unwrap_or_default())
}

#[inline]
fn push_header(batch: &mut Batch, pdu: &Outbound) -> Result<(), NoRoom> {
    match (pdu.digests.header, pdu.ahs()) {
        (false, []) => batch.push_bytes(&pdu.bhs.0),
        (false, ahs) => push_joined(batch, [&pdu.bhs.0, ahs, &[]]),
        (true, ahs) => push_joined(
            batch,
            [
                &pdu.bhs.0,
                ahs,
                &digest(crc32c(crc32c(CRC_START, &pdu.bhs.0), ahs)),
            ],
        ),
    }
}

fn push_data(
    batch: &mut Batch,
    session: &Session,
    lane: &Lane,
    pdu: &Outbound,
    done: &mut u32,
    crc: &mut Option<u32>,
) -> Result<(), Halt> {
    let length = pdu.bhs.data_length();
    match pdu.payload {
        _ if *done >= length => {}
        Payload::Task { id, offset, copy } => {
            let mut lease = session.commands.lease(ticket(id)).ok_or(Halt::Revoked)?;
            while *done < length {
                let pages =
                    lease.source(offset.saturating_add(*done), length.saturating_sub(*done));
                let taken = batch.push_pages(
                    &pages.ok_or(Halt::Revoked)?,
                    copy || length < COPY_BELOW,
                    crc,
                )?;
                *done = done.saturating_add(taken);
            }
        }
        Payload::Request | Payload::None => {
            let core = lane.core.lock();
            while *done < length {
                let text = core.request_text.get(usize_from(*done)..usize_from(length));
                *done =
                    done.saturating_add(batch.push_copy(text.ok_or(Halt::Revoked)?.into(), crc)?);
            }
        }
    }
    Ok(())
}

fn push_trailer(batch: &mut Batch, length: u32, crc: Option<u32>) -> Result<(), NoRoom> {
    let pad = [0; 3]
        .get(..usize_from(padding(length)))
        .unwrap_or_default();
    match crc {
        Some(state) => push_joined(batch, [pad, &digest(crc32c(state, pad)), &[]]),
        None if pad.is_empty() => Ok(()),
        None => batch.push_bytes(pad),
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
        if sender.is_shared != core.state.is_shared() {
            sender.set_shared(core.state.is_shared());
        }
        let mut budget = path.budget();
        while core.state.failure().is_none() {
            if !sender.is_busy() {
                sender.take_pdus(core.connection(self));
            }
            if !sender.is_busy() && sender.is_shared && core.connection(self).has_parked() {
                self.dispatch.await_window(lane.cid);
                sender.take_pdus(core.connection(self));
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
                        count.add(core::mem::take(&mut sender.recovery_pdus));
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
    /// The socket has room again. This is called inside TCP, so the sending is left for later.
    pub(crate) fn resume_transmit(&self) {
        let mut core = self.core.lock();
        core.transmit.has_room = true;
        if core::mem::take(&mut core.transmit.is_stalled) {
            self.softirq_send.schedule_in(0);
        }
    }
}
