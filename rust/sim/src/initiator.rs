// SPDX-License-Identifier: GPL-2.0

//! A stand-in for the kernel driver around the real `proto`.
//!
//! It moves the bytes that `proto` asks for, and panics when that would break an invariant: a
//! command completes once, its buffer is left alone afterwards, no transfer leaves the buffer, and
//! a read reports only bytes that arrived intact.

use crate::wire::{opcode, Digests, Pdu};
use proto::{
    command::{Command, Direction, Outcome, TaskId},
    connection::{runs_for, Clock, Connection, Delivery, Run, Sink, Slot, State, MAX_CONTROL_DATA},
    framer::{Frame, Framer, Want},
    login::{Aims, Upgrade},
    params::Params,
    pdu::{sense_in, Bhs, Payload},
    serial::CmdSn,
    time::Instant,
    window::{LocalNumbers, Window},
};
use std::ops::Range;

/// [`proto::framer::Crc32c`], on the host.
pub fn crc32c(state: u32, bytes: &[u8]) -> u32 {
    !crc32c::crc32c_append(!state, bytes)
}

struct Pending {
    command: Command,
    buffer: Vec<u8>,
    is_verified: Vec<bool>,
    sense: Vec<u8>,
    /// The stream position up to which TCP refers to the buffer.
    spliced_to: u64,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    pub command: Command,
    pub outcome: Outcome,
    pub buffer: Vec<u8>,
    pub sense: Vec<u8>,
}

pub struct Initiator {
    pub state: State,
    numbers: LocalNumbers,
    slots: Vec<Slot>,
    runs: Vec<Run>,
    upgrade: Upgrade,
    request_text: Vec<u8>,
    framer: Framer,
    sink: Sink,
    control: Vec<u8>,
    pending: Vec<Option<Pending>>,
    generations: Vec<u16>,
    pub now: Instant,
    /// How many bytes have been sent, and how many of them the peer's TCP has acknowledged.
    pub sent: u64,
    pub acked: u64,
    pub finished: Vec<Finished>,
    /// What would go to iscsid.
    pub passed_up: Vec<Pdu>,
}

impl Initiator {
    pub fn new(slots: u16, first: CmdSn) -> Self {
        let numbers = LocalNumbers::default();
        Window(&numbers).close_at(first);
        Self {
            state: State::default(),
            numbers,
            slots: vec![Slot::default(); slots.into()],
            runs: vec![Run::default(); runs_for(slots)],
            upgrade: Upgrade::default(),
            request_text: vec![0; MAX_CONTROL_DATA],
            framer: Framer::new(crc32c),
            sink: Sink::Discard,
            control: Vec::new(),
            pending: (0..slots).map(|_| None).collect(),
            generations: vec![0; slots.into()],
            now: Instant(0),
            sent: 0,
            acked: 0,
            finished: Vec::new(),
            passed_up: Vec::new(),
        }
    }

    pub fn connection(&mut self) -> Connection<'_> {
        Connection::new(
            &mut self.state,
            Window(&self.numbers),
            &mut self.slots,
            &mut self.runs,
        )
    }

    pub fn clock(&self) -> Clock {
        Clock {
            now: self.now,
            acked: self.acked,
        }
    }

    /// The commands that have not ended.
    pub fn outstanding(&self) -> impl Iterator<Item = &Command> {
        self.pending
            .iter()
            .flatten()
            .map(|pending| &pending.command)
    }

    pub fn bind(&mut self, max_recovery_level: u8) {
        (self.framer, self.upgrade) = (
            Framer::new(crc32c),
            Upgrade::new(Aims {
                max_level: max_recovery_level,
                ..Aims::default()
            }),
        );
        (self.sent, self.acked) = (0, 0);
        let now = self.now;
        self.connection().handle_bind(now);
    }

    /// Sends a Login, Text or Logout Request, as iscsid would.
    pub fn request(&mut self, pdu: &Pdu) {
        let (mut bhs, now) = (Bhs(pdu.bhs), self.now);
        match pdu.opcode() {
            opcode::LOGIN_REQUEST => self
                .upgrade
                .handle_request(&mut bhs, &pdu.data, &mut self.request_text)
                .unwrap(),
            _ => self.request_text[..pdu.data.len()].copy_from_slice(&pdu.data),
        }
        self.connection().handle_request(now, &bhs).unwrap();
    }

    /// Enters the full feature phase with what iscsid would report, and returns the true values.
    pub fn start(&mut self, mut params: Params) -> Params {
        self.upgrade.correct(&mut params);
        params.check().unwrap();
        let now = self.now;
        assert!(self.connection().handle_start(now, params));
        params
    }

    /// The socket has been torn down.
    pub fn quiesce(&mut self) {
        self.acked = self.sent;
        self.connection().handle_quiesced();
        self.collect();
        assert_eq!(
            self.outstanding().count(),
            0,
            "a command outlived its connection"
        );
    }

    /// Submits a command in the slot that it names, and returns its id, unless it is refused.
    pub fn submit(&mut self, mut command: Command, buffer: Vec<u8>) -> Option<TaskId> {
        let (slot, now) = (usize::from(command.id.slot), self.now);
        if self.pending[slot].is_some() {
            return None;
        }
        self.generations[slot] = self.generations[slot].wrapping_add(1);
        (command.id.generation, command.length) = (self.generations[slot], buffer.len() as u32);
        self.connection().handle_command(now, &command).ok()?;
        let is_verified = vec![false; buffer.len()];
        self.pending[slot] = Some(Pending {
            command,
            buffer,
            is_verified,
            sense: Vec::new(),
            spliced_to: 0,
        });
        Some(command.id)
    }

    fn lease(&mut self, id: TaskId) -> Option<&mut Pending> {
        self.pending[usize::from(id.slot)]
            .as_mut()
            .filter(|pending| pending.command.id == id)
    }

    /// The next PDU to send, with the digests that it carries.
    pub fn transmit(&mut self) -> Option<(Pdu, Digests)> {
        let is_wanted = self.connection().wants_transmit();
        let polled = self.connection().poll_transmit();
        self.collect();
        let outbound = polled?;
        assert!(
            is_wanted,
            "the driver would not have been woken for this PDU"
        );
        let mut pdu = Pdu::from_header(outbound.bhs.0);
        pdu.ahs = outbound.ahs().to_vec();
        let length = outbound.bhs.data_length() as usize;
        let digests = usize::from(outbound.digests.header) + usize::from(outbound.digests.data);
        self.sent += (48 + pdu.ahs.len() + length.next_multiple_of(4) + 4 * digests) as u64;
        let sent = self.sent;
        pdu.data = match outbound.payload {
            Payload::None => Vec::new(),
            Payload::Request => self.request_text[..length].to_vec(),
            Payload::Task { id, offset, .. } => {
                let pending = self.lease(id).expect("data of a command that has ended");
                assert_eq!(pending.command.direction, Direction::Write);
                pending.spliced_to = sent;
                pending.buffer[offset as usize..][..length].to_vec()
            }
        };
        assert_eq!(pdu.data.len(), length);
        Some((pdu, outbound.digests))
    }

    /// Takes bytes from the front of `bytes` until they run out or reading pauses.
    pub fn receive(&mut self, bytes: &mut &[u8]) {
        let clock = self.clock();
        self.connection().handle_traffic(clock);
        while let Some(framing) = self.connection().framing().filter(|_| !bytes.is_empty()) {
            self.framer.set_framing(framing);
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
            match frame {
                Ok(None) => {}
                Ok(Some(Frame::Header { is_whole })) => {
                    let bhs = *self.framer.header();
                    self.control.clear();
                    self.sink = self.connection().handle_header(&bhs);
                    if is_whole {
                        self.end_pdu(true);
                    }
                }
                Ok(Some(Frame::End { is_intact })) => self.end_pdu(is_intact),
                Err(failure) => self.connection().handle_failure(failure),
            }
        }
        self.collect();
    }

    /// The command that the current PDU's data goes to, and where `part` of that data lands.
    fn landing(&mut self, part: Range<u32>) -> Option<(&mut Pending, Range<usize>)> {
        let Sink::Task { id, offset } = self.sink else {
            return None;
        };
        let pending = self.lease(id)?;
        assert_eq!(pending.command.direction, Direction::Read);
        Some((
            pending,
            offset as usize + part.start as usize..offset as usize + part.end as usize,
        ))
    }

    fn store(&mut self, position: u32, bytes: &[u8]) {
        if let Sink::Control { .. } = self.sink {
            self.control.extend(bytes);
            self.control.truncate(MAX_CONTROL_DATA);
        }
        if let Some((pending, range)) = self.landing(position..position + bytes.len() as u32) {
            pending.buffer[range.clone()].copy_from_slice(bytes);
            pending.is_verified[range].fill(false);
        }
    }

    fn end_pdu(&mut self, is_intact: bool) {
        let (mut bhs, mut control) = (*self.framer.header(), std::mem::take(&mut self.control));
        if let Some((pending, range)) = self.landing(0..bhs.data_length()) {
            pending.is_verified[range].fill(is_intact);
        }
        if let (
            Sink::Control {
                sense_for: Some(id),
            },
            true,
        ) = (self.sink, is_intact)
        {
            if let Some(pending) = self.lease(id) {
                pending.sense = sense_in(&bhs, &control).to_vec();
            }
        }
        if self.connection().handle_pdu(&bhs, &control, is_intact) == Delivery::PassUp {
            if bhs.opcode() == opcode::LOGIN_RESPONSE {
                self.upgrade.handle_response(&mut bhs, &mut control);
                control.truncate(bhs.data_length() as usize);
            }
            self.passed_up
                .push(Pdu::from_header(bhs.0).with_data(control));
        }
        self.collect();
    }

    pub fn tick(&mut self) {
        let clock = self.clock();
        self.connection().handle_timeout(clock);
        self.collect();
    }

    /// Moves the commands that have ended to `finished`.
    pub fn collect(&mut self) {
        while let Some(completion) = self.connection().poll_completion() {
            let slot = &mut self.pending[usize::from(completion.id.slot)];
            let pending = slot
                .take_if(|pending| pending.command.id == completion.id)
                .expect("completed twice");
            assert!(
                pending.spliced_to <= self.acked,
                "completed while TCP still needs its pages"
            );
            let Pending {
                command,
                buffer,
                is_verified,
                sense,
                ..
            } = pending;
            if let (Outcome::Status { residual, .. }, Direction::Read) =
                (completion.outcome, command.direction)
            {
                let reported = &is_verified[..buffer.len() - residual as usize];
                assert!(
                    !reported.contains(&false),
                    "a read reports bytes that did not arrive"
                );
            }
            self.finished.push(Finished {
                command,
                outcome: completion.outcome,
                buffer,
                sense,
            });
        }
    }
}
