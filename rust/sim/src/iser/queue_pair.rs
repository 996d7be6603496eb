// SPDX-License-Identifier: GPL-2.0

//! Models the initiator's RDMA device: memory keys, a bounded send queue, and receive buffers.

use super::scenario::Scenario;
use proto::{
    command::Direction,
    iser::{Invalidated, Work, SPARE_BUFFERS},
    pdu::iser::PLAIN_HEADER,
    pdu::Payload,
};
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// No buffer is ever registered under this key.
pub(super) const UNKNOWN_KEY: u32 = 0;

struct Registration {
    slot: u16,
    address: u64,
    direction: Direction,
}

enum Entry {
    /// The headers, and the part of a command's buffer that follows them.
    Send(Vec<u8>, Option<(u16, Range<usize>)>),
    Invalidate(u16),
}

pub(super) struct QueuePair {
    /// The buffers of the commands that are outstanding, by slot.
    buffers: BTreeMap<u16, Vec<u8>>,
    keys: BTreeMap<u32, Registration>,
    last_key: u32,
    is_invalidation_weak: bool,
    capacity: usize,
    send_queue: VecDeque<(Entry, u64)>,
    /// How many at the front of the send queue only await their completion.
    executed: usize,
    /// The position of the last entry that has completed.
    pub completed: u64,
    receive_buffers: usize,
    /// Each of these holds a receive buffer.
    pub received: VecDeque<(Vec<u8>, Option<Invalidated>)>,
}

impl QueuePair {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            buffers: BTreeMap::new(),
            keys: BTreeMap::new(),
            last_key: 0x0102_0300,
            is_invalidation_weak: scenario.is_invalidation_weak,
            capacity: scenario.send_queue,
            send_queue: VecDeque::new(),
            executed: 0,
            completed: 0,
            receive_buffers: usize::from(scenario.slots) + SPARE_BUFFERS as usize,
            received: VecDeque::new(),
        }
    }

    /// Leaves it as a new connection's, apart from the commands' buffers.
    pub fn destroy(&mut self) {
        self.keys.clear();
        self.send_queue.clear();
        self.received.clear();
        (self.executed, self.completed) = (0, 0);
    }

    pub fn lend(&mut self, slot: u16, buffer: Vec<u8>) {
        self.buffers.insert(slot, buffer);
    }

    /// A command has ended, so the device must be done with its buffer.
    pub fn take_back(&mut self, slot: u16) -> Vec<u8> {
        assert_eq!(self.key_of(slot), None, "it ends with a valid key");
        let is_in_use = self.send_queue.iter().any(|(entry, _)| match entry {
            Entry::Send(_, Some((user, _))) | Entry::Invalidate(user) => *user == slot,
            Entry::Send(_, None) => false,
        });
        assert!(!is_in_use, "it ends before its work has completed");
        self.buffers.remove(&slot).unwrap()
    }

    fn key_of(&self, slot: u16) -> Option<u32> {
        let mut keys = self.keys.iter();
        keys.find(|(_, of)| of.slot == slot).map(|(&key, _)| key)
    }

    pub fn is_full(&self) -> bool {
        self.send_queue.len() == self.capacity
    }

    pub fn post(&mut self, work: Work, position: u64) {
        let last = self.send_queue.back().map_or(self.completed, |last| last.1);
        assert!(position > last, "positions do not tell entries apart");
        let entry = match work {
            Work::Invalidate(id) => Entry::Invalidate(id.slot),
            Work::Send(pdu, region) => {
                let header = region.map_or(PLAIN_HEADER, |region| {
                    let (key, address) = self.register(region.id.slot, region.direction);
                    region.header(key, address)
                });
                let length = pdu.bhs.data_length() as usize;
                let data = match pdu.payload {
                    Payload::Task { id, offset, .. } => {
                        Some((id.slot, offset as usize..offset as usize + length))
                    }
                    Payload::None | Payload::Request => None,
                };
                Entry::Send([&header[..], &pdu.bhs.0].concat(), data)
            }
        };
        self.send_queue.push_back((entry, position));
    }

    fn register(&mut self, slot: u16, direction: Direction) -> (u32, u64) {
        assert_eq!(self.key_of(slot), None, "a buffer is registered twice");
        self.last_key += 1;
        // Adding an offset to it often carries into the upper half.
        let address = (u64::from(self.last_key) << 32) | 0xffff_fe01;
        let registration = Registration {
            slot,
            address,
            direction,
        };
        self.keys.insert(self.last_key, registration);
        (self.last_key, address)
    }

    /// Executes the next entry, and returns the message if it is one. Data is read only now.
    pub fn execute(&mut self) -> Option<Vec<u8>> {
        let (entry, _) = self.send_queue.get(self.executed)?;
        self.executed += 1;
        match entry {
            Entry::Send(headers, None) => Some(headers.clone()),
            Entry::Send(headers, Some((slot, range))) => {
                Some([headers, &self.buffers[slot][range.clone()]].concat())
            }
            Entry::Invalidate(slot) => {
                let key = self.key_of(*slot).expect("a key is invalidated twice");
                self.keys.remove(&key);
                None
            }
        }
    }

    pub fn complete(&mut self) {
        if self.executed > 0 {
            self.executed -= 1;
            self.completed = self.send_queue.pop_front().unwrap().1;
        }
    }

    /// The memory that an RDMA Write for a read, or an RDMA Read for a write, reaches.
    pub fn reach(
        &mut self,
        (key, address): (u32, u64),
        length: usize,
        direction: Direction,
    ) -> &mut [u8] {
        let registration = self.keys.get(&key).expect("RDMA with an invalid key");
        assert_eq!(registration.direction, direction, "RDMA without the right");
        let offset = (address - registration.address) as usize;
        &mut self.buffers.get_mut(&registration.slot).unwrap()[offset..][..length]
    }

    /// Takes a Send of the target's, or with a key a Send with Invalidate.
    pub fn deliver(&mut self, message: Vec<u8>, key: Option<u32>) {
        assert!(
            self.received.len() < self.receive_buffers,
            "a message finds no receive buffer"
        );
        let invalidated = key.map(|key| match self.keys.get(&key).map(|of| of.slot) {
            Some(slot) if self.is_invalidation_weak => Invalidated::Unconfirmed(slot),
            Some(slot) => {
                self.keys.remove(&key);
                Invalidated::Slot(slot)
            }
            None => Invalidated::Unknown,
        });
        self.received.push_back((message, invalidated));
    }
}
