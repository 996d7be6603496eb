// SPDX-License-Identifier: GPL-2.0

//! Drives a connection of `proto` as the kernel's RDMA data mover does.

use super::{pattern, queue_pair::QueuePair, scenario::Scenario, World};
use crate::wire::{opcode, Pdu};
use proto::{
    command::{Cdb, Command, Completion, Direction, Lun, Outcome, TaskId},
    connection::{runs_for, Clock, Connection, Function, Managed, Run, Slot, State},
    failure::Failure,
    iser::{Unmapped, Work},
    params::Params,
    pdu::{iser, Bhs, Payload},
    serial::CmdSn,
    time::{Instant, Millis},
    window::{LocalNumbers, Window},
};
use rand::{seq::IteratorRandom, Rng};
use std::collections::{BTreeMap, VecDeque};

const WORK_PER_ROUND: usize = 32;

/// The command that an entry starts, if the entry refers to its buffer. Such a buffer must have been
/// mapped, and no other would ever be unmapped.
fn buffer_of_command(work: &Work) -> Option<TaskId> {
    match work {
        Work::Send(_, Some(region)) => Some(region.id),
        Work::Send(pdu, None) if pdu.bhs.opcode() == opcode::SCSI_COMMAND => match pdu.payload {
            Payload::Task { id, .. } => Some(id),
            _ => None,
        },
        _ => None,
    }
}

pub(super) struct Initiator {
    state: State,
    numbers: LocalNumbers,
    slots: Vec<Slot>,
    runs: Vec<Run>,
    params: Params,
    /// Work that the send queue had no room for.
    backlog: VecDeque<(Work, u64)>,
    /// By slot, with their serial numbers.
    outstanding: BTreeMap<u16, (Command, u32)>,
    is_managing: bool,
    next_timeout: Instant,
}

impl Initiator {
    pub fn new(scenario: &Scenario) -> Self {
        let mut this = Self {
            state: State::default(),
            numbers: LocalNumbers::default(),
            slots: (0..scenario.slots).map(|_| Slot::default()).collect(),
            runs: (0..runs_for(scenario.slots))
                .map(|_| Run::default())
                .collect(),
            params: scenario.params,
            backlog: VecDeque::new(),
            outstanding: BTreeMap::new(),
            is_managing: false,
            next_timeout: Instant(0),
        };
        Window(&this.numbers).close_at(CmdSn(scenario.first_number));
        this.connection().set_keepalive(scenario.keepalive);
        this
    }

    pub fn connection(&mut self) -> Connection<'_> {
        let window = Window(&self.numbers);
        Connection::new(&mut self.state, window, &mut self.slots, &mut self.runs)
    }

    pub fn failure(&self) -> Option<Failure> {
        self.state.failure()
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding.is_empty() && !self.is_managing
    }

    /// The login has no text: the scenario stands for what it would settle.
    pub fn log_in(&mut self, now: Instant) {
        let request = Bhs(Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0).bhs);
        self.connection().handle_bind(now);
        self.connection().handle_request(now, &request).unwrap();
    }

    pub fn quiesce(&mut self) {
        self.backlog.clear();
        self.connection().handle_quiesced();
    }

    /// Says whether there was room for the command.
    pub fn submit(&mut self, world: &mut World, pair: &mut QueuePair, serial: u32) -> bool {
        let mut slots = 0..self.slots.len() as u16;
        let Some(slot) = slots.find(|slot| !self.outstanding.contains_key(slot)) else {
            return false;
        };
        let (direction, length) = match (world.rng.gen_range(0..9), world.rng.gen()) {
            (0, _) => (Direction::None, 0),
            (kind, is_in_blocks) => (
                [Direction::Read, Direction::Write][kind % 2],
                match is_in_blocks {
                    true => 512 << world.rng.gen_range(0..6),
                    false => world.rng.gen_range(1..12_000),
                },
            ),
        };
        let mut cdb = [0; 32];
        cdb[4..8].copy_from_slice(&serial.to_be_bytes());
        let command = Command {
            id: TaskId {
                slot,
                generation: serial as u16,
            },
            cdb: Cdb::new(cdb, 16),
            direction,
            length,
            ..Command::default()
        };
        if self
            .connection()
            .handle_command(world.now, &command)
            .is_err()
        {
            return false;
        }
        // A read's buffer starts out wrong in every byte.
        let mask = if direction == Direction::Read {
            0xff
        } else {
            0
        };
        let buffer = (0..length as usize).map(|at| pattern(serial, at) ^ mask);
        pair.lend(slot, buffer.collect());
        self.outstanding.insert(slot, (command, serial));
        true
    }

    pub fn manage(&mut self, world: &mut World) {
        let victim = self.outstanding.values().choose(&mut world.rng);
        let Some((command, _)) = victim.filter(|_| !self.is_managing) else {
            return;
        };
        let function = match world.rng.gen_ratio(1, 8) {
            true => Function::ResetUnit(Lun::default()),
            false => Function::Abort(command.id),
        };
        world.trace(format_args!("{function:?}"));
        self.connection()
            .handle_management(world.now, function, Millis::from_secs(30));
        self.is_managing = true;
    }

    pub fn transmit(&mut self, world: &mut World, pair: &mut QueuePair) {
        if self.backlog.is_empty() && self.connection().wants_transmit() {
            let mut connection = self.connection();
            let work = std::iter::from_fn(|| {
                let mut work = Work::default();
                let mut mapped = None;
                let position = connection.poll_work_into(
                    &mut work,
                    |id| {
                        let (reason, outcome) = match world.rng.gen_range(0..100) {
                            0 => (Unmapped::ForNow, Outcome::Unsent),
                            1 => (Unmapped::ForGood, Outcome::TargetFailure),
                            _ => {
                                assert_eq!(mapped.replace(id), None);
                                return Ok(());
                            }
                        };
                        assert_eq!(world.unmapped.insert(id.slot, outcome), None);
                        Err(reason)
                    },
                    |_| panic!("a single connection has lost its place in the window"),
                );
                assert_eq!(mapped, position.and(buffer_of_command(&work)));
                position.map(|position| (work, position))
            });
            self.backlog = work.take(WORK_PER_ROUND).collect();
        }
        while let Some(&(work, position)) = self.backlog.front() {
            if pair.is_full() {
                return world.reach("a full send queue");
            }
            if let Work::Invalidate(id) = work {
                world.trace(format_args!("invalidating {id:?}"));
                world.reach("a local invalidation");
            }
            pair.post(work, position);
            self.backlog.pop_front();
        }
    }

    /// Takes up to `budget` messages, then the completions and the time.
    pub fn receive(&mut self, world: &mut World, pair: &mut QueuePair, budget: u32) {
        let (now, acked, params) = (world.now, pair.completed, self.params);
        let (clock, is_due) = (Clock { now, acked }, now >= self.next_timeout);
        let mut connection = self.connection();
        for _ in 0..budget {
            let next = connection.digests().and_then(|_| pair.received.pop_front());
            let Some((message, invalidated)) = next else {
                break;
            };
            match iser::parse(&message) {
                Ok((bhs, data)) => {
                    connection.handle_traffic(clock);
                    connection.handle_message(&bhs, invalidated);
                    connection.handle_pdu(&bhs, &message[data], true);
                    connection.handle_end_of_message();
                    if bhs.opcode() == opcode::LOGIN_RESPONSE {
                        assert!(connection.handle_start(now, params));
                    }
                }
                Err(failure) => connection.handle_failure(failure),
            }
        }
        connection.handle_sent(clock);
        if connection.poll_attention() || is_due {
            connection.handle_timeout(clock);
            self.next_timeout = connection.poll_timeout(now);
        }
    }

    /// With the command's serial number and direction. It collects task management too.
    pub fn poll_completion(&mut self) -> Option<(Completion, u32, Direction)> {
        if let Some(result) = self.connection().poll_managed() {
            let is_connected = self.connection().digests().is_some();
            assert!(result == Managed::Done || !is_connected);
            self.is_managing = false;
        }
        let completion = self.connection().poll_completion()?;
        let entry = self.outstanding.remove(&completion.id.slot);
        let (command, serial) = entry.expect("a command ends twice");
        assert_eq!(command.id, completion.id);
        Some((completion, serial, command.direction))
    }
}
