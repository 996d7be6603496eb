// SPDX-License-Identifier: GPL-2.0

//! Receiving over TCP: bytes go from the socket's queue straight to where the protocol says.

use crate::{
    lane::{Lane, Locked, Pipe, SessionLane},
    parameters,
    session::{now, ticket, Session},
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
    memory::{crc32c, Shared},
    net::{Consumer, Reader, SocketHandler as Handler},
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
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            framer: Framer::new(crc32c),
            sink: Sink::Discard,
            control: KVec::zeroed(MAX_CONTROL_DATA, GFP_KERNEL)?,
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
struct Pass<'a> {
    session: &'a Session,
    session_id: u32,
    lane: &'a Lane,
    receiver: &'a mut Receiver,
    acked: u64,
    flow: Flow,
    bytes_left: usize,
    pdus_left: u32,
    /// On the command of the current data segment.
    lease: Option<Lease<'a>>,
    /// Kept from the end of one PDU to the next header in the same packet, and never with `lease`.
    core: Option<Locked<'a>>,
}

impl Consumer for Pass<'_> {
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
                    (self.flow, self.core) = (Flow::Paused, None);
                    self.session.fail(self.lane, failure);
                }
            }
        }
    }

    #[inline]
    fn yield_to_tcp(&mut self) {
        self.core = None;
    }
}

impl<'a> Pass<'a> {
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
        let mut core = self.lane.core.lock();
        core.connection(self.session).handle_traffic(Clock {
            now: now(),
            acked: self.acked,
        });
        self.follow_digests(&mut core);
    }

    #[inline(always)]
    fn follow_digests(&mut self, core: &mut Locked<'_>) {
        self.flow = match core.connection(self.session).digests() {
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
        let mut core = self.core.take().unwrap_or_else(|| self.lane.core.lock());
        self.receiver.sink = core.connection(self.session).handle_header(bhs);
        if is_whole || core.state.failure().is_some() {
            self.end_pdu(core, 0, true);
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
                self.session.store_sense(id, bhs, segment);
            }
        }
        self.end_pdu(self.lane.core.lock(), kept, is_intact);
    }

    /// `kept` is the length of what is in the control buffer.
    #[inline(always)]
    fn end_pdu(&mut self, mut core: Locked<'a>, kept: usize, is_intact: bool) {
        self.pdus_left = self.pdus_left.saturating_sub(1);
        let control = self.receiver.control.get(..kept).unwrap_or_default();
        let delivery = core.connection(self.session).handle_pdu(
            self.receiver.framer.header(),
            control,
            is_intact,
        );
        self.follow_digests(&mut core);
        if delivery == Delivery::Consumed {
            self.core = Some(core);
            return;
        }
        let (bhs, control) = (
            self.receiver.framer.header(),
            self.receiver.control.get_mut(..kept).unwrap_or_default(),
        );
        drop(core);
        self.session.deliver(self.lane, delivery, bhs, control);
    }
}

impl Handler for SessionLane {
    type Reading = Receiver;

    fn readable(&self, receiver: &mut Receiver, reader: &mut Reader<'_>, is_polled: bool) {
        let (session, lane) = (&*self.session, &*self.lane);
        if !is_polled && parameters::RECEIVE_IN_WORKER.get() {
            return lane.receive.schedule_in(0);
        }
        let mut pass = Pass {
            session,
            session_id: session.class.id(),
            lane,
            receiver,
            acked: reader.acked(),
            flow: Flow::Idle,
            bytes_left: BYTES_PER_PASS,
            pdus_left: PDUS_PER_PASS,
            lease: None,
            core: None,
        };
        let is_drained = reader.read(&mut pass);
        pass.lease = None;
        if pass.flow != Flow::Idle {
            session.settle(lane, lane.core.lock());
        }
        if is_drained {
            // What was sent before a close is read first: it may be the reason.
            match reader.end() {
                Some(0) => session.fail(lane, Failure::Closed),
                Some(errno) => session.fail(lane, Failure::Socket(errno.wrapping_neg())),
                None => {}
            }
        } else if pass.flow == Flow::Running {
            lane.receive.schedule_in(0);
        }
    }

    fn writable(&self) {
        self.lane.resume_transmit();
    }

    fn state_changed(&self) {
        self.lane.receive.schedule_in(0);
    }
}

impl SessionLane {
    pub(crate) fn receive_in_worker(&self) {
        let core = self.lane.core.lock();
        if let Some(Pipe::Rdma(_)) = core.pipe {
            return self.lane.softirq_receive.schedule_in(0);
        }
        let stream = core.stream();
        drop(core);
        if let Some(stream) = stream {
            stream.poll();
        }
    }
}
