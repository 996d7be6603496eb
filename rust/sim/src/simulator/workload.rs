// SPDX-License-Identifier: GPL-2.0

//! The part of the SCSI layer: it issues commands, retries them, and checks every byte.
//!
//! Each slot works on a region of the disk of its own, so the right contents are always known.

use super::scenario::Scenario;
use crate::{
    initiator::{Finished, Initiator},
    target::{Target, BLOCK},
};
use proto::{
    command::{Cdb, Command, Direction, Lun, Outcome, TaskId},
    connection::Function,
};
use rand::{Rng, RngCore};

const REGION_BLOCKS: usize = 32;
const POISON: u8 = 0xa5;

struct Job {
    command: Command,
    first: usize,
    buffer: Vec<u8>,
    /// Its id and when its timer started, while the initiator has it.
    dispatched: Option<(TaskId, u64)>,
}

struct Region {
    contents: Vec<u8>,
    job: Option<Job>,
}

pub struct Workload {
    regions: Vec<Region>,
    unissued: u32,
}

fn place(slot: usize) -> (u16, u64) {
    (slot as u16 % 2, (slot * REGION_BLOCKS) as u64)
}

impl Job {
    fn draw(slot: usize, rng: &mut impl RngCore) -> Self {
        let first = rng.gen_range(0..REGION_BLOCKS);
        let count = rng.gen_range(1..=REGION_BLOCKS - first);
        let (lun, base) = place(slot);
        let (is_write, block) = (rng.gen::<bool>(), base + first as u64);
        let mut buffer = vec![POISON; count * BLOCK];
        if is_write {
            rng.fill_bytes(&mut buffer);
        }
        // READ or WRITE, (16) or (32).
        let (mut cdb, is_long) = ([0; 32], rng.gen_ratio(1, 5));
        let (block_at, count_at) = if is_long { (12, 28) } else { (2, 10) };
        match is_long {
            true => (cdb[0], cdb[7], cdb[9]) = (0x7f, 0x18, if is_write { 0x0b } else { 0x09 }),
            false => cdb[0] = if is_write { 0x8a } else { 0x88 },
        }
        cdb[block_at..][..8].copy_from_slice(&block.to_be_bytes());
        cdb[count_at..][..4].copy_from_slice(&(count as u32).to_be_bytes());
        let command = Command {
            id: TaskId {
                slot: slot as u16,
                generation: 0,
            },
            lun: Lun::from_linux(lun.into()),
            cdb: Cdb::new(cdb, if is_long { 32 } else { 16 }),
            direction: if is_write {
                Direction::Write
            } else {
                Direction::Read
            },
            min_length: buffer.len() as u32,
            ..Command::default()
        };
        Self {
            command,
            first,
            buffer,
            dispatched: None,
        }
    }
}

impl Workload {
    pub fn new(scenario: &Scenario) -> Self {
        let region = |_| Region {
            contents: vec![0; REGION_BLOCKS * BLOCK],
            job: None,
        };
        Self {
            regions: (0..scenario.slots).map(region).collect(),
            unissued: scenario.commands,
        }
    }

    pub fn is_done(&self) -> bool {
        self.unissued == 0 && self.regions.iter().all(|region| region.job.is_none())
    }

    /// Like the SCSI layer, it issues nothing during a reset, and leaves an aborted slot alone.
    pub fn run(
        &mut self,
        initiator: &mut Initiator,
        rng: &mut impl RngCore,
        function: Option<Function>,
    ) {
        std::mem::take(&mut initiator.finished)
            .into_iter()
            .for_each(|finished| self.finish(finished));
        for (slot, region) in self.regions.iter_mut().enumerate() {
            if function.is_some_and(
                |function| !matches!(function, Function::Abort(id) if usize::from(id.slot) != slot),
            ) {
                continue;
            }
            if region.job.is_none() && self.unissued > 0 {
                self.unissued -= 1;
                region.job = Some(Job::draw(slot, rng));
            }
            if let Some(job) = region.job.as_mut().filter(|job| job.dispatched.is_none()) {
                job.dispatched = initiator
                    .submit(job.command, job.buffer.clone())
                    .map(|id| (id, initiator.now.0));
            }
        }
    }

    fn finish(&mut self, finished: Finished) {
        let region = &mut self.regions[usize::from(finished.command.id.slot)];
        let job = region.job.as_mut().unwrap();
        assert_eq!(
            job.dispatched.take().map(|(id, _)| id),
            Some(finished.command.id)
        );
        let contents = &mut region.contents[job.first * BLOCK..][..job.buffer.len()];
        match (finished.outcome, job.command.direction) {
            (
                Outcome::Status {
                    status: 0,
                    residual: 0,
                },
                Direction::Write,
            ) => contents.copy_from_slice(&job.buffer),
            (
                Outcome::Status {
                    status: 0,
                    residual: 0,
                },
                _,
            ) => assert!(finished.buffer == contents, "a read returned wrong data"),
            (Outcome::Status { .. } | Outcome::TargetFailure, _) => {
                panic!("unexpected {:?}", finished.outcome)
            }
            _ => return job.command.is_retry = true,
        }
        region.job = None;
    }

    /// A command whose timer has expired. The timer starts again.
    pub fn poll_overdue(&mut self, now: u64, timeout: u64) -> Option<TaskId> {
        let mut dispatched = self
            .regions
            .iter_mut()
            .filter_map(|region| region.job.as_mut()?.dispatched.as_mut());
        let (id, since) = dispatched.find(|(_, since)| now >= *since + timeout)?;
        *since = now;
        Some(*id)
    }

    /// Checks that a function that is done has ended every command in its scope.
    pub fn check_reach(&self, initiator: &Initiator, function: Function) {
        let has_survived = initiator.outstanding().any(|command| match function {
            Function::Abort(id) => command.id == id,
            Function::ResetUnit(lun) => command.lun == lun,
            Function::ResetTarget => true,
        });
        assert!(!has_survived, "a command has survived {function:?}");
    }

    pub fn check_disks(&self, target: &Target) {
        for (slot, region) in self.regions.iter().enumerate() {
            let (lun, first) = place(slot);
            assert!(
                target.blocks(lun, first, REGION_BLOCKS as u64) == region.contents,
                "the disk holds wrong data"
            );
        }
    }
}
