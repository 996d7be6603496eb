// SPDX-License-Identifier: GPL-2.0

//! Sends over TCP. PDUs become batches of page references.

use super::{source::DataSource, ticket::ticket};
use kernel::{prelude::*, sync::Arc};
use proto::{
    connection::Connection,
    failure::Failure,
    framer::{digest, CRC_START},
    pdu::{padding, Outbound, Payload},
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

/// Data up to this length costs less to copy than to send by reference, where it and its header
/// would each be a fragment for TCP and the network device.
const COPY_UP_TO: u32 = 4096;

/// How much of a PDU's data is in the batch, after its header.
struct PartlySent {
    done: u32,
    crc: Option<u32>,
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

pub(crate) struct TcpSender {
    stream: Arc<Stream>,
    batch: Batch,
    /// Whether the socket has taken a part of the batch, or refused it.
    is_flushing: bool,
    pdus: KVec<Outbound>,
    /// How many of `pdus` have been taken, and the first that is not wholly in the batch.
    count: usize,
    next: usize,
    part: Option<PartlySent>,
    pub(super) recovery_pdus: u32,
    is_shared: bool,
}

impl TcpSender {
    pub(super) fn new(stream: Arc<Stream>) -> Result<Self> {
        let (batch, pdus) = (
            Batch::new()?,
            KVec::from_elem(Outbound::default(), PDUS_PER_ROUND, GFP_KERNEL)?,
        );
        Ok(Self {
            stream,
            batch,
            is_flushing: false,
            pdus,
            count: 0,
            next: 0,
            part: None,
            recovery_pdus: 0,
            is_shared: false,
        })
    }

    fn has_pdus(&self) -> bool {
        self.next < self.count
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.has_pdus() || !self.batch.is_empty()
    }

    #[cold]
    fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
        let limit = if is_shared { SHARED_BACKLOG } else { 0 };
        self.stream.socket().limit_unsent(limit);
    }

    pub(super) fn take_pdus(&mut self, is_shared: bool, mut connection: Connection<'_>) {
        if is_shared != self.is_shared {
            self.set_shared(is_shared);
        }
        let limit = match self.is_shared {
            true => BYTES_PER_SHARED_ROUND,
            false => BYTES_PER_ROUND,
        };
        (self.count, self.next) = (connection.poll_round(&mut self.pdus, limit), 0);
    }

    /// Fills the batch and offers it to the socket, once.
    pub(super) fn send(
        &mut self,
        source: &impl DataSource,
        may_sleep: bool,
    ) -> Result<Sent, Failure> {
        if !self.is_flushing {
            match self.fill(source) {
                Err(Halt::Revoked) => return Err(Failure::BufferRevoked),
                Err(Halt::NoRoom) if self.batch.is_empty() => return Ok(Sent::UntilNoMemory),
                _ => {}
            }
        }
        let more = self.has_pdus();
        let sent = match may_sleep {
            false => self.stream.send_atomic(&mut self.batch, more),
            true => self.stream.send(&mut self.batch, more),
        };
        self.is_flushing = !self.batch.is_empty();
        sent.map_err(|error| Failure::Socket(error.to_errno()))
    }

    fn fill(&mut self, source: &impl DataSource) -> Result<(), Halt> {
        let session_id = source.session_id();
        for pdu in self.pdus.get(self.next..self.count).unwrap_or_default() {
            // Nearly every PDU goes in whole, so its progress is stored only if it does not.
            let (mut done, mut crc) = match self.part.take() {
                Some(PartlySent { done, crc }) => (done, crc),
                None => {
                    push_header(&mut self.batch, pdu)?;
                    sys::trace::pdu(session_id, true, &pdu.bhs.0);
                    (0, pdu.digests.data.then_some(CRC_START))
                }
            };
            if pdu.bhs.data_length() > 0 {
                push_data(&mut self.batch, source, pdu, &mut done, &mut crc)
                    .and_then(|()| Ok(push_trailer(&mut self.batch, done, crc)?))
                    .inspect_err(|_| self.part = Some(PartlySent { done, crc }))?;
            }
            self.recovery_pdus = self.recovery_pdus.wrapping_add(pdu.is_recovery.into());
            self.next = self.next.wrapping_add(1);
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
    source: &impl DataSource,
    pdu: &Outbound,
    done: &mut u32,
    crc: &mut Option<u32>,
) -> Result<(), Halt> {
    let length = pdu.bhs.data_length();
    // A copy is watched too. It cannot change, but it could still land after the write's retry.
    if matches!(pdu.payload, Payload::Task { .. }) {
        batch.watch();
    }
    match pdu.payload {
        _ if *done >= length => {}
        Payload::Task { id, offset, copy } => {
            let mut lease = source.commands().lease(ticket(id)).ok_or(Halt::Revoked)?;
            while *done < length {
                let pages = lease.source(offset.saturating_add(*done), length.wrapping_sub(*done));
                let taken = batch.push_pages(
                    &pages.ok_or(Halt::Revoked)?,
                    copy || length <= COPY_UP_TO,
                    crc,
                )?;
                *done = done.wrapping_add(taken);
            }
        }
        Payload::Request | Payload::None => source.with_request_text(|text| {
            while *done < length {
                let rest = text.get(usize_from(*done)..usize_from(length));
                *done =
                    done.saturating_add(batch.push_copy(rest.ok_or(Halt::Revoked)?.into(), crc)?);
            }
            Ok::<_, Halt>(())
        })?,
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
