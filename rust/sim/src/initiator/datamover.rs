// SPDX-License-Identifier: GPL-2.0

//! Moves the bytes of one connection as `proto` asks, and checks what it asks for.

use super::Commands;
use crate::wire::{Digests, Pdu};
use proto::{
    cid::Cid,
    command::{Command, Direction, TaskId},
    connection::{runs_for, Clock, Connection, Delivery, Run, Sink, Slot, State, MAX_CONTROL_DATA},
    framer::{Frame, Framer, Want},
    host::Parts,
    login::{Login, SCRATCH_LENGTH},
    pdu::{sense_in, Bhs, Outbound, Payload},
    serial::CmdSn,
    time::Instant,
    window::{LocalNumbers, Window},
};
use std::{
    cell::{Cell, RefCell, RefMut},
    ops::Range,
    rc::Rc,
};

/// How many unacknowledged bytes a socket takes.
const SEND_BUFFER: u64 = 32 * 1024;

/// Smaller than the driver's, so that each limit is often reached.
const PDUS_PER_ROUND: usize = 4;
const BYTES_PER_ROUND: u32 = 8192;

/// [`proto::framer::Crc32c`], on the host.
pub fn crc32c(state: u32, bytes: &[u8]) -> u32 {
    !crc32c::crc32c_append(!state, bytes)
}

/// What a session's datamovers have in common.
pub struct Shared {
    numbers: LocalNumbers,
    commands: RefCell<Commands>,
    pub now: Cell<Instant>,
}

impl Shared {
    pub fn new(slots: u16, first: CmdSn) -> Rc<Self> {
        let numbers = LocalNumbers::default();
        Window(&numbers).close_at(first);
        Rc::new(Self {
            numbers,
            commands: RefCell::new(Commands::new(slots)),
            now: Cell::default(),
        })
    }

    pub fn commands(&self) -> RefMut<'_, Commands> {
        self.commands.borrow_mut()
    }
}

pub struct Sent {
    pub pdu: Pdu,
    pub digests: Digests,
    /// The position in the outgoing stream just past it.
    pub end: u64,
}

pub struct Datamover {
    pub cid: Cid,
    pub state: State,
    pub shared: Rc<Shared>,
    slots: Vec<Slot>,
    runs: Vec<Run>,
    /// The data segment of the current Login or Text Request.
    request_text: Vec<u8>,
    login: Option<Login>,
    scratch: Vec<u8>,
    framer: Framer,
    sink: Sink,
    control: Vec<u8>,
    /// How many bytes have been sent, and how many of them the peer's TCP has acknowledged.
    pub sent: u64,
    pub acked: u64,
}

impl Datamover {
    pub fn new(cid: Cid, shared: Rc<Shared>) -> Self {
        let slots = shared.commands().slots();
        Self {
            cid,
            state: State::new(cid),
            shared,
            slots: vec![Slot::default(); slots.into()],
            runs: vec![Run::default(); runs_for(slots)],
            request_text: vec![0; MAX_CONTROL_DATA],
            login: None,
            scratch: vec![0; SCRATCH_LENGTH],
            framer: Framer::new(crc32c),
            sink: Sink::Discard,
            control: Vec::new(),
            sent: 0,
            acked: 0,
        }
    }

    pub fn connection(&mut self) -> Connection<'_> {
        let window = Window(&self.shared.numbers);
        Connection::new(&mut self.state, window, &mut self.slots, &mut self.runs)
    }

    pub(super) fn parts(&mut self) -> Parts<'_> {
        let window = Window(&self.shared.numbers);
        Parts {
            connection: Connection::new(&mut self.state, window, &mut self.slots, &mut self.runs),
            acked: self.acked,
            request_text: &mut self.request_text,
            login: &mut self.login,
            scratch: &mut self.scratch,
        }
    }

    /// Whether its socket has room for more.
    pub fn is_writable(&self) -> bool {
        self.sent - self.acked < SEND_BUFFER
    }

    pub fn now(&self) -> Instant {
        self.shared.now.get()
    }

    pub fn clock(&self) -> Clock {
        Clock {
            now: self.now(),
            acked: self.acked,
        }
    }

    /// Takes a new socket.
    pub fn attach(&mut self) {
        (self.framer, self.sent, self.acked) = (Framer::new(crc32c), 0, 0);
    }

    /// Queues a Login, Text or Logout Request, unless the connection has failed.
    pub fn request(&mut self, pdu: &Pdu) {
        let now = self.now();
        self.request_text[..pdu.data.len()].copy_from_slice(&pdu.data);
        let result = self.connection().handle_request(now, &Bhs(pdu.bhs));
        assert!(result.is_ok() || self.state.failure().is_some());
    }

    /// Submits a command in the slot that it names, and returns its id, unless it is refused.
    pub fn submit(&mut self, command: Command, buffer: &[u8]) -> Option<TaskId> {
        let (command, now) = (self.shared.commands().prepare(command, buffer)?, self.now());
        self.connection().handle_command(now, &command).ok()?;
        Some(self.shared.commands().begin(command, buffer))
    }

    /// The next PDUs to send: as many as make a round, or none.
    pub fn transmit(&mut self) -> Vec<Sent> {
        self.transmit_at_most::<PDUS_PER_ROUND>()
    }

    pub fn transmit_at_most<const PDUS: usize>(&mut self) -> Vec<Sent> {
        let is_wanted = self.connection().wants_transmit();
        let mut round = [Outbound::default(); PDUS];
        let count = self.connection().poll_round(&mut round, BYTES_PER_ROUND);
        self.collect();
        assert!(
            is_wanted || count == 0,
            "the driver would not have been woken for this PDU"
        );
        round[..count].iter().map(|pdu| self.send(pdu)).collect()
    }

    /// All that there is to send.
    pub fn transmit_all(&mut self) -> Vec<Pdu> {
        let rounds = std::iter::repeat_with(|| self.transmit()).take_while(|sent| !sent.is_empty());
        let pdus: Vec<_> = rounds
            .flatten()
            .map(|sent| sent.pdu)
            .take(100_000)
            .collect();
        assert!(pdus.len() < 100_000, "the initiator sends without end");
        pdus
    }

    fn send(&mut self, outbound: &Outbound) -> Sent {
        let mut pdu = Pdu::from_header(outbound.bhs.0);
        pdu.ahs = outbound.ahs().to_vec();
        let length = outbound.bhs.data_length() as usize;
        let digests = usize::from(outbound.digests.header) + usize::from(outbound.digests.data);
        self.sent += (48 + pdu.ahs.len() + length.next_multiple_of(4) + 4 * digests) as u64;
        pdu.data = match outbound.payload {
            Payload::None => Vec::new(),
            Payload::Request => self.request_text[..length].to_vec(),
            Payload::Task { id, offset, .. } => {
                let mut commands = self.shared.commands();
                let pending = commands
                    .lease(id)
                    .expect("data of a command that has ended");
                assert_eq!(pending.command.direction, Direction::Write);
                let before = pending.spliced.replace((self.cid, self.sent));
                assert!(
                    before.is_none_or(|(holder, _)| holder == self.cid),
                    "two sockets refer to one buffer"
                );
                pending.buffer[offset as usize..][..length].to_vec()
            }
        };
        assert_eq!(pdu.data.len(), length);
        Sent {
            pdu,
            digests: outbound.digests,
            end: self.sent,
        }
    }

    /// Takes bytes from the front of `bytes` until they run out or reading pauses, or until a PDU
    /// leaves something to do. It returns that PDU.
    pub fn receive(&mut self, bytes: &mut &[u8]) -> Option<(Delivery, Bhs, Vec<u8>)> {
        let clock = self.clock();
        self.connection().handle_traffic(clock);
        while let Some(digests) = self.connection().digests().filter(|_| !bytes.is_empty()) {
            self.framer.set_digests(digests);
            let mut take = |limit: usize| {
                let front;
                (front, *bytes) = bytes.split_at(limit.min(bytes.len()));
                front
            };
            let frame = match self.framer.want() {
                Want::Bytes(buffer) => {
                    let front = take(buffer.len());
                    buffer[..front.len()].copy_from_slice(front);
                    self.framer.handle_bytes(front.len() as u32)
                }
                Want::Data {
                    position,
                    remaining,
                    crc,
                } => {
                    let front = take(remaining as usize);
                    self.store(position, front);
                    Ok(self
                        .framer
                        .handle_data(front.len() as u32, crc.map(|state| crc32c(state, front))))
                }
            };
            let ended = match frame {
                Ok(None) => None,
                Ok(Some(Frame::Header { is_whole })) => {
                    let bhs = *self.framer.header();
                    self.control.clear();
                    self.sink = self.connection().handle_header(&bhs);
                    is_whole.then_some(true)
                }
                Ok(Some(Frame::End { is_intact })) => Some(is_intact),
                Err(failure) => {
                    self.connection().handle_failure(failure);
                    None
                }
            };
            let pdu = ended.map(|is_intact| self.end_pdu(is_intact));
            if pdu
                .as_ref()
                .is_some_and(|(delivery, ..)| *delivery != Delivery::Consumed)
            {
                return pdu;
            }
        }
        self.collect();
        None
    }

    /// Visits `part` of the current PDU's data in its command's buffer, and what is known of it.
    fn land(&self, part: Range<usize>, visit: impl FnOnce(&mut [u8], &mut [bool])) {
        let Sink::Task { id, offset } = self.sink else {
            return;
        };
        if let Some(pending) = self.shared.commands().lease(id) {
            assert_eq!(pending.command.direction, Direction::Read);
            let range = offset as usize + part.start..offset as usize + part.end;
            visit(
                &mut pending.buffer[range.clone()],
                &mut pending.is_verified[range],
            );
        }
    }

    fn store(&mut self, position: u32, bytes: &[u8]) {
        if let Sink::Control { .. } = self.sink {
            self.control.extend(bytes);
            self.control.truncate(MAX_CONTROL_DATA);
        }
        let start = position as usize;
        self.land(start..start + bytes.len(), |buffer, is_verified| {
            buffer.copy_from_slice(bytes);
            is_verified.fill(false);
        });
    }

    fn end_pdu(&mut self, is_intact: bool) -> (Delivery, Bhs, Vec<u8>) {
        let (bhs, control) = (*self.framer.header(), std::mem::take(&mut self.control));
        self.land(0..bhs.data_length() as usize, |_, is_verified| {
            is_verified.fill(is_intact)
        });
        if let (
            Sink::Control {
                sense_for: Some(id),
            },
            true,
        ) = (self.sink, is_intact)
        {
            if let Some(pending) = self.shared.commands().lease(id) {
                pending.sense = sense_in(&bhs, &control).to_vec();
            }
        }
        let delivery = self.connection().handle_pdu(&bhs, &control, is_intact);
        self.collect();
        (delivery, bhs, control)
    }

    pub fn tick(&mut self) {
        let clock = self.clock();
        self.connection().handle_timeout(clock);
        self.collect();
    }

    /// Completes the commands that have ended.
    pub fn collect(&mut self) {
        while let Some(completion) = self.connection().poll_completion() {
            self.shared
                .commands()
                .complete(completion, self.cid, self.acked);
        }
    }
}
