// SPDX-License-Identifier: GPL-2.0

//! Models the target's commands, and how their data moves (RFC 7145, section 7.3).

use super::Target;
use crate::{
    iser::{is_patterned, pattern, queue_pair::QueuePair, World},
    wire::{at, opcode, Pdu, FINAL, NO_TAG},
};
use proto::{
    command::{Direction, Outcome},
    time::{Instant, Millis},
};
use rand::Rng;

const UNDERFLOW: u8 = 0x02;
const BUSY: u8 = 0x08;
const ABORT_TASK: u8 = 1;

/// Longer than the keepalive's interval and timeout together.
const SLOW: Millis = Millis::from_secs(7);

pub(super) struct Task {
    pub itt: u32,
    serial: u32,
    direction: Direction,
    length: usize,
    /// The advertised key and address.
    pub region: Option<(u32, u64)>,
    unsolicited: Vec<u8>,
    awaits_data: bool,
    /// Such a task is answered without waiting for its data.
    is_refused: bool,
    due: Instant,
}

/// Section 9.2: a flag says whether the key and the address at an offset are valid.
fn region(header: &[u8], flag: u8, at: usize) -> Option<(u32, u64)> {
    let key = u32::from_be_bytes(header[at..][..4].try_into().unwrap());
    let address = u64::from_be_bytes(header[at + 4..][..8].try_into().unwrap());
    assert!(header[0] & flag != 0 || (key, address) == (0, 0));
    (header[0] & flag != 0).then_some((key, address))
}

impl Target {
    pub(super) fn take_command(&mut self, world: &mut World, header: &[u8], pdu: Pdu) {
        let (for_write, for_read) = (region(header, 0x08, 4), region(header, 0x04, 16));
        let (direction, region, needless) = match (pdu.has(0x40), pdu.has(0x20)) {
            (true, _) => (Direction::Read, for_read, for_write),
            (_, true) => (Direction::Write, for_write, for_read),
            _ => (Direction::None, None, for_read.or(for_write)),
        };
        assert_eq!(needless, None, "a key for the wrong direction");
        let params = &self.scenario.params;
        assert!(params.immediate_data || pdu.data.is_empty());
        assert!(!params.initial_r2t || pdu.has(FINAL));
        let serial = pdu.word(36);
        assert_eq!(world.verdicts.insert(serial, None), None, "sent twice");
        let delay = match self.scenario.has_slow_commands && world.rng.gen_ratio(1, 40) {
            true => SLOW,
            false => Millis(world.rng.gen_range(0..30)),
        };
        self.tasks.push(Task {
            itt: pdu.itt(),
            serial,
            direction,
            length: pdu.word(at::TRANSFER_LENGTH) as usize,
            region,
            awaits_data: !pdu.has(FINAL),
            unsolicited: pdu.data,
            is_refused: world.rng.gen_ratio(1, 12),
            due: world.now.after(delay),
        });
    }

    pub(super) fn take_data(&mut self, world: &mut World, pdu: &Pdu) {
        assert_eq!(pdu.word(at::TTT), NO_TAG);
        let Some(task) = self.tasks.iter_mut().find(|task| task.itt == pdu.itt()) else {
            return world.reach("data for a task that has ended");
        };
        let segment = self.scenario.params.max_send_segment as usize;
        assert!(pdu.has(FINAL) || pdu.data.len() == segment, "section 6.4");
        assert!(task.awaits_data);
        assert_eq!(pdu.word(at::OFFSET) as usize, task.unsolicited.len());
        task.unsolicited.extend(&pdu.data);
        task.awaits_data = !pdu.has(FINAL);
    }

    pub(super) fn manage(&mut self, world: &mut World, pdu: &Pdu) -> Pdu {
        let is_abort = pdu.bhs[1] & !FINAL == ABORT_TASK;
        let outcome = if is_abort {
            Outcome::Aborted
        } else {
            Outcome::Reset
        };
        let before = self.tasks.len();
        self.tasks.retain(|task| {
            let is_spared = is_abort && task.itt != pdu.word(20);
            if !is_spared {
                world.verdicts.insert(task.serial, Some(outcome));
            }
            is_spared
        });
        let is_unknown = is_abort && self.tasks.len() == before;
        Pdu::new(opcode::TMF_RESPONSE, FINAL, pdu.itt()).with_bytes(2, &[is_unknown.into()])
    }

    pub(super) fn finish_tasks(&mut self, world: &mut World, pair: &mut QueuePair) {
        let now = world.now;
        let is_ready = |task: &Task| task.due <= now && (task.is_refused || !task.awaits_data);
        while let Some(index) = self.tasks.iter().position(is_ready) {
            let task = self.tasks.remove(index);
            assert!(task.unsolicited.len() <= self.scenario.params.first_burst as usize);
            let (status, moved) = match task.is_refused {
                true => (BUSY, 0),
                false => (0, task.transfer(world, pair)),
            };
            let residual = (task.length - moved) as u32;
            let outcome = Outcome::Status { status, residual };
            world.verdicts.insert(task.serial, Some(outcome));
            let flags = if residual > 0 { UNDERFLOW } else { 0 };
            let response = Pdu::new(opcode::SCSI_RESPONSE, FINAL | flags, task.itt)
                .with_bytes(3, &[status])
                .with(at::RESIDUAL, residual);
            let key = task.region.map(|(key, _)| key);
            let key = key.filter(|_| world.rng.gen_bool(self.scenario.invalidation));
            if key.is_some() {
                world.reach("a remote invalidation");
            }
            self.send(world, pair, response, key);
        }
    }
}

impl Task {
    /// Returns how many bytes have moved.
    fn transfer(&self, world: &mut World, pair: &mut QueuePair) -> usize {
        let rest = self.length - self.unsolicited.len();
        assert_eq!(self.region.is_some(), rest > 0, "a key only where needed");
        if let (Direction::Read, Some(region)) = (self.direction, self.region) {
            let length = match world.rng.gen_ratio(1, 8) {
                true => world.rng.gen_range(0..rest),
                false => rest,
            };
            for (at, byte) in (0..).zip(pair.reach(region, length, Direction::Read)) {
                *byte = pattern(self.serial, at);
            }
            return length;
        }
        let mut data = self.unsolicited.clone();
        if let Some(region) = self.region {
            if !data.is_empty() {
                world.reach("an RDMA Read after unsolicited data");
            }
            // As real targets do, and section 6.9 does not: the address is that of the rest.
            data.extend(&*pair.reach(region, rest, Direction::Write));
        }
        assert!(is_patterned(self.serial, &data), "a write has wrong data");
        self.length
    }
}
