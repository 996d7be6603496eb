// SPDX-License-Identifier: GPL-2.0

//! Receives over TCP. Bytes go from the socket's queue straight to where the protocol says.

use super::{
    completion::fail,
    delivery::{deliver, store_sense},
    transmit::send_soon,
};
use crate::{
    clock::now,
    state::SessionState,
    transport::{
        datamover::{Datamover, Locked},
        ticket::ticket,
    },
};
use kernel::prelude::*;
use proto::{
    connection::{Clock, Delivery, Sink, MAX_CONTROL_DATA},
    failure::Failure,
    framer::{Frame, Framer, Want},
    pdu::BHS_LEN,
    u32_from, usize_from,
};
use sys::{
    compat::zeroed,
    memory::{crc32c, Shared},
    net::{Consumer, Reader},
    scsi::Lease,
};

/// What one call may do before the worker takes over. Nothing else bounds a softirq handler.
const BYTES_PER_PASS: usize = 256 * 1024;
const PDUS_PER_PASS: u32 = 64;

/// What lasts from one call to the next. The socket's lock guards it.
pub(crate) struct Receiver {
    framer: Framer,
    sink: Sink,
    control: KVec<u8>,
}

impl Receiver {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            framer: Framer::new(crc32c),
            sink: Sink::Discard,
            control: zeroed(MAX_CONTROL_DATA)?,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// No byte has been seen yet.
    Idle,
    Running,
    /// The protocol wants no more for now, or for good.
    Paused,
}

/// One call's walk along the receive queue.
struct Walk<'a> {
    session: &'a SessionState,
    session_id: u32,
    datamover: &'a Datamover,
    receiver: &'a mut Receiver,
    acked: u64,
    flow: Flow,
    bytes_left: usize,
    pdus_left: u32,
    /// On the command of the current data segment.
    lease: Option<Lease<'a>>,
    /// Kept from the end of one PDU to the next header in the same packet, and never with `lease`.
    guarded: Option<Locked<'a>>,
}

impl Consumer for Walk<'_> {
    #[inline]
    fn consume(&mut self, bytes: &mut Shared<'_>) {
        if self.flow == Flow::Idle {
            self.start();
        }
        while !bytes.is_empty() && self.flow == Flow::Running && !self.is_spent() {
            let framer = &mut self.receiver.framer;
            let frame = match bytes.len() >= BHS_LEN && framer.is_between_pdus() {
                true => Ok(framer.handle_bhs(|header| _ = bytes.read(header))),
                false => self.take_part(bytes),
            };
            match frame {
                Ok(None) => {}
                Ok(Some(Frame::Header { is_whole })) => self.begin_pdu(is_whole),
                Ok(Some(Frame::End { is_intact })) => self.end_data(is_intact),
                Err(failure) => {
                    (self.flow, self.guarded) = (Flow::Paused, None);
                    fail(self.session, self.datamover, failure);
                }
            }
        }
    }

    #[inline]
    fn yield_to_tcp(&mut self) {
        self.guarded = None;
    }
}

impl<'a> Walk<'a> {
    fn is_spent(&self) -> bool {
        self.bytes_left == 0 || self.pdus_left == 0
    }

    #[inline(always)]
    fn take_part(&mut self, bytes: &mut Shared<'_>) -> Result<Option<Frame>, Failure> {
        match self.receiver.framer.want() {
            Want::Bytes(buffer) => {
                let count = bytes.read(buffer);
                self.receiver.framer.handle_bytes(u32_from(count))
            }
            Want::Data {
                position,
                remaining,
                crc,
            } => {
                let data = bytes.take(usize_from(remaining));
                self.bytes_left = self.bytes_left.saturating_sub(data.len());
                self.store(position, data)?;
                // The digest is of the packet, because the application can change the buffer.
                let crc = crc.map(|state| data.crc32c(state));
                Ok(self.receiver.framer.handle_data(u32_from(data.len()), crc))
            }
        }
    }

    #[inline(never)]
    fn start(&mut self) {
        let mut guarded = self.datamover.lock();
        guarded
            .connection(self.session.window())
            .handle_traffic(Clock {
                now: now(),
                acked: self.acked,
            });
        self.follow_digests(&mut guarded);
    }

    #[inline(always)]
    fn follow_digests(&mut self, guarded: &mut Locked<'_>) {
        self.flow = match guarded.connection(self.session.window()).digests() {
            Some(digests) => {
                self.receiver.framer.set_digests(digests);
                Flow::Running
            }
            None => Flow::Paused,
        };
    }

    #[inline]
    fn store(&mut self, position: u32, mut data: Shared<'_>) -> Result<(), Failure> {
        match self.receiver.sink {
            Sink::Task { id, offset } => {
                if self.lease.is_none() {
                    self.lease = self.session.commands.lease(ticket(id));
                }
                // Without a lease the command has ended, and its data is of no use to anybody.
                if self
                    .lease
                    .as_mut()
                    .is_some_and(|lease| !lease.fill(offset.saturating_add(position), data))
                {
                    return Err(Failure::BufferRevoked);
                }
            }
            Sink::Control { .. } => {
                data.read(
                    self.receiver
                        .control
                        .get_mut(usize_from(position)..)
                        .unwrap_or_default(),
                );
            }
            Sink::Discard => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn begin_pdu(&mut self, is_whole: bool) {
        let bhs = self.receiver.framer.header();
        sys::trace::pdu(self.session_id, false, &bhs.0);
        let mut guarded = self.guarded.take().unwrap_or_else(|| self.datamover.lock());
        self.receiver.sink = guarded.connection(self.session.window()).handle_header(bhs);
        if is_whole || guarded.state.failure().is_some() {
            self.end_pdu(guarded, 0, true);
        }
    }

    #[inline(always)]
    fn end_data(&mut self, is_intact: bool) {
        self.lease = None;
        let bhs = self.receiver.framer.header();
        let mut kept = 0;
        if let Sink::Control { sense_for } = self.receiver.sink {
            kept = usize_from(bhs.data_length()).min(MAX_CONTROL_DATA);
            if let Some(id) = sense_for.filter(|_| is_intact) {
                let segment = self.receiver.control.get(..kept).unwrap_or_default();
                store_sense(self.session, id, bhs, segment);
            }
        }
        self.end_pdu(self.datamover.lock(), kept, is_intact);
    }

    /// `kept` is the length of what is in the control buffer.
    #[inline(always)]
    fn end_pdu(&mut self, mut guarded: Locked<'a>, kept: usize, is_intact: bool) {
        self.pdus_left = self.pdus_left.saturating_sub(1);
        let control = self.receiver.control.get(..kept).unwrap_or_default();
        let delivery = guarded.connection(self.session.window()).handle_pdu(
            self.receiver.framer.header(),
            control,
            is_intact,
        );
        self.follow_digests(&mut guarded);
        if matches!(delivery, Delivery::Consumed) {
            self.guarded = Some(guarded);
            return;
        }
        let (bhs, control) = (
            self.receiver.framer.header(),
            self.receiver.control.get_mut(..kept).unwrap_or_default(),
        );
        drop(guarded);
        deliver(self.session, self.datamover.cid, delivery, *bhs, control);
    }
}

/// Takes what the socket has queued, as far as one call may. The socket is locked.
#[inline]
pub(super) fn receive(
    session: &SessionState,
    datamover: &Datamover,
    receiver: &mut Receiver,
    reader: &mut Reader<'_>,
) {
    let mut walk = Walk {
        session,
        session_id: session.class.id(),
        datamover,
        receiver,
        acked: reader.acked(),
        flow: Flow::Idle,
        bytes_left: BYTES_PER_PASS,
        pdus_left: PDUS_PER_PASS,
        lease: None,
        guarded: None,
    };
    let is_drained = reader.read(&mut walk);
    walk.lease = None;
    if walk.flow != Flow::Idle {
        send_soon(session, datamover, datamover.lock());
    }
    if is_drained {
        // What was sent before a close is read first: it may be the reason.
        match reader.end() {
            Some(0) => fail(session, datamover, Failure::Closed),
            Some(errno) => fail(session, datamover, Failure::Socket(errno.wrapping_neg())),
            None => {}
        }
    } else if walk.flow == Flow::Running {
        datamover.receive.schedule_in(0);
    }
}
