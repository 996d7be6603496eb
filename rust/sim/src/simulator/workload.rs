// SPDX-License-Identifier: GPL-2.0

//! Plays the part of the SCSI layer: it issues commands, retries them, and checks every byte.
//!
//! Each slot works on a region of the disk of its own, so the right contents are always known. With
//! a tape, slot 0 appends to that, one record at a time as the tape driver does.

use super::scenario::Scenario;
use crate::{
    initiator::{Finished, Initiator},
    target::{Report, Target, BLOCK},
};
use proto::{
    command::{Cdb, Command, Direction, Lun, Outcome, TaskId},
    connection::Function,
    sense::{status::CHECK_CONDITION, Sense},
    time::Millis,
};
use rand::{Rng, RngCore};

const REGION_BLOCKS: usize = 32;
const POISON: u8 = 0xa5;
const QUEUES: u32 = 16;
/// How often the disk driver lets a command be tried again.
const ALLOWED_RETRIES: u32 = 5;
const GOOD: Outcome = Outcome::Status {
    status: 0,
    residual: 0,
};

struct Job {
    command: Command,
    first: usize,
    buffer: Vec<u8>,
    attempts: usize,
    /// When it was first dispatched, and how many of its retries lost connections have used up.
    began: Option<u64>,
    used_retries: u32,
    /// Its id and when its timer started, while the initiator has it.
    dispatched: Option<(TaskId, u64)>,
}

enum Medium {
    Disk {
        lun: u16,
        contents: Vec<u8>,
    },
    /// The records that have been written, and how many attempts at each were sent.
    Tape(Vec<(Vec<u8>, usize)>),
}

struct Region {
    medium: Medium,
    job: Option<Job>,
}

pub struct Workload {
    regions: Vec<Region>,
    commands: u32,
    issued: u32,
    retries: u64,
    is_stopped: bool,
    has_remaps: bool,
    /// For each LUN, when its commands were told that there is no unit.
    absences: [Vec<u64>; 2],
    /// The least age at which a command has run out of retries for its lost connections.
    pub youngest_failure: Option<Millis>,
}

impl Job {
    fn for_tape(rng: &mut impl RngCore) -> Self {
        let mut buffer = vec![0; rng.gen_range(16..REGION_BLOCKS * BLOCK)];
        rng.fill_bytes(&mut buffer);
        // WRITE(6).
        let mut cdb = [0; 32];
        cdb[0] = 0x0a;
        cdb[3..5].copy_from_slice(&(buffer.len() as u16).to_be_bytes());
        let command = Command {
            cdb: Cdb::new(cdb, 6),
            direction: Direction::Write,
            ..Command::default()
        };
        Self {
            command,
            first: 0,
            buffer,
            attempts: 1,
            began: None,
            used_retries: 0,
            dispatched: None,
        }
    }

    fn for_disk(slot: usize, lun: u16, rng: &mut impl RngCore) -> Self {
        let first = rng.gen_range(0..REGION_BLOCKS);
        let count = rng.gen_range(1..=REGION_BLOCKS - first);
        let (is_write, block) = (rng.gen::<bool>(), (slot * REGION_BLOCKS + first) as u64);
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
            attempts: 1,
            began: None,
            used_retries: 0,
            dispatched: None,
        }
    }
}

impl Workload {
    pub fn new(scenario: &Scenario) -> Self {
        let has_tape = scenario.target.is_tape;
        let region = |slot| Region {
            medium: match slot {
                0 if has_tape => Medium::Tape(Vec::new()),
                _ => Medium::Disk {
                    lun: if has_tape { 1 } else { slot % 2 },
                    contents: vec![0; REGION_BLOCKS * BLOCK],
                },
            },
            job: None,
        };
        Self {
            regions: (0..scenario.initiator.slots).map(region).collect(),
            commands: scenario.commands,
            issued: 0,
            retries: 0,
            is_stopped: false,
            has_remaps: scenario.has_remaps,
            absences: Default::default(),
            youngest_failure: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.issued == self.commands && self.regions.iter().all(|region| region.job.is_none())
    }

    pub fn issued(&self) -> u32 {
        self.issued
    }

    /// Neither issues nor retries anything from now on.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    /// Like the SCSI layer, it issues nothing during a reset, and leaves an aborted slot alone.
    pub fn issue(
        &mut self,
        initiator: &mut Initiator,
        rng: &mut impl RngCore,
        function: Option<Function>,
    ) {
        for (slot, region) in self.regions.iter_mut().enumerate() {
            if self.is_stopped || function.is_some_and(
                |function| !matches!(function, Function::Abort(id) if usize::from(id.slot) != slot),
            ) {
                continue;
            }
            if region.job.is_none() && self.issued < self.commands {
                self.issued += 1;
                region.job = Some(match region.medium {
                    Medium::Disk { lun, .. } => Job::for_disk(slot, lun, rng),
                    Medium::Tape(_) => Job::for_tape(rng),
                });
            }
            if let Some(job) = region.job.as_mut().filter(|job| job.dispatched.is_none()) {
                job.dispatched = initiator
                    .submit(rng.gen_range(0..QUEUES), job.command, &job.buffer)
                    .map(|id| (id, initiator.now().0));
                job.began = job.began.or(job.dispatched.map(|(_, since)| since));
            }
        }
    }

    pub fn finish(&mut self, finished: Finished, initiator: &Initiator) {
        let (now, lun) = (initiator.now().0, finished.command.lun.to_linux() as usize);
        let sense = match finished.outcome {
            Outcome::Relayed { sense, .. } => sense,
            _ => Sense::parse(&finished.sense),
        };
        if sense == Sense::NO_SUCH_UNIT {
            self.absences[lun].push(now);
        }
        let is_about_unit = matches!(
            finished.outcome,
            Outcome::Status {
                status: CHECK_CONDITION,
                ..
            } | Outcome::Relayed { .. }
                | Outcome::WrongVolume
        );
        let region = &mut self.regions[usize::from(finished.command.id.slot)];
        let mut job = region.job.take().unwrap();
        assert_eq!(
            job.dispatched.take().map(|(id, _)| id),
            Some(finished.command.id)
        );
        match (finished.outcome, &mut region.medium) {
            (GOOD, Medium::Tape(records)) => records.push((job.buffer, job.attempts)),
            (GOOD, Medium::Disk { contents, .. }) => {
                let contents = &mut contents[job.first * BLOCK..][..job.buffer.len()];
                match job.command.direction {
                    Direction::Write => contents.copy_from_slice(&job.buffer),
                    _ => assert!(finished.buffer == contents, "a read returned wrong data"),
                }
            }
            // An application tries again until its volume is back.
            _ if is_about_unit && self.has_remaps => region.job = Some(job),
            (outcome, _) => {
                use Outcome::*;
                assert!(
                    matches!(outcome, DataLost | Disrupted | Unsent | Aborted | Reset),
                    "unexpected {outcome:?}"
                );
                let age = Millis(now - job.began.unwrap());
                if outcome == Disrupted
                    && !initiator.session.spares_retry(age, job.attempts as u32 - 1)
                {
                    job.used_retries += 1;
                }
                if job.used_retries > ALLOWED_RETRIES {
                    self.youngest_failure = Some(self.youngest_failure.unwrap_or(age).min(age));
                }
                job.command.is_retry = true;
                job.attempts += usize::from(outcome != Outcome::Unsent);
                region.job = Some(job);
                self.retries += 1;
            }
        }
    }

    /// Whether a command has found a LUN without a unit after `since`, and all have ended that the
    /// initiator had been given by then.
    pub fn has_noticed_absence(&self, lun: u16, since: u64) -> bool {
        let mut absences = self.absences[usize::from(lun)].iter();
        absences
            .find(|&&time| time > since)
            .is_some_and(|&noticed| {
                let jobs = self.regions.iter().filter_map(|region| region.job.as_ref());
                jobs.filter(|job| job.command.lun.to_linux() == u64::from(lun))
                    .all(|job| job.dispatched.is_none_or(|(_, time)| time >= noticed))
            })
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

    /// Only a SCSI retry can repeat a record, and nothing can change their order. A write that
    /// never succeeded may have reached any part of its blocks.
    pub fn check_media(&self, target: &Target) {
        for (slot, region) in self.regions.iter().enumerate() {
            let unfinished = region
                .job
                .as_ref()
                .filter(|job| job.command.direction == Direction::Write);
            match &region.medium {
                Medium::Disk { lun, contents } => {
                    let (first, count) = ((slot * REGION_BLOCKS) as u64, REGION_BLOCKS as u64);
                    let (found, mut expected) =
                        (target.blocks(*lun, first, count), contents.clone());
                    if let Some(job) = unfinished {
                        for (at, &byte) in (job.first * BLOCK..).zip(&job.buffer) {
                            expected[at] = if found[at] == byte {
                                byte
                            } else {
                                expected[at]
                            };
                        }
                    }
                    assert!(found == expected, "the disk holds wrong data");
                }
                Medium::Tape(records) => {
                    let mut found = target.records().peekable();
                    for (record, attempts) in records {
                        let copies = std::iter::from_fn(|| found.next_if_eq(&&record[..])).count();
                        assert!(
                            (1..=*attempts).contains(&copies),
                            "a record is on the tape {copies} times"
                        );
                    }
                    assert!(
                        found.all(|record| unfinished.is_some_and(|job| job.buffer == record)),
                        "a record is out of order"
                    );
                }
            }
        }
    }

    /// Checks that no command was retried or executed twice, but for the reads that were abandoned.
    pub fn check_no_retries(&self, report: &Report, abandoned: u64) {
        assert!(self.retries <= abandoned, "the SCSI layer had to retry");
        // The gate's own commands are TEST UNIT READY and INQUIRY.
        let own = report
            .executed
            .iter()
            .filter(|(code, _)| !matches!(code, 0x00 | 0x12));
        let executions: u64 = own.map(|(_, count)| count).sum();
        assert_eq!(executions, u64::from(self.commands) + self.retries);
        assert_eq!(report.most_executions, 1);
    }
}
