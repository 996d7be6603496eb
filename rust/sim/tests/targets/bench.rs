// SPDX-License-Identifier: GPL-2.0

//! Joins sessions to the model target by a link that has only the faults which a test asks
//! for. Each step is a millisecond and a round trip. The SCSI layer's retries are here too.

use super::{READ, WRITE};
use proto::{
    cid::Cid,
    command::{Cdb, Command, Direction, Lun, Outcome, TaskId},
    failure::Failure,
    feature::Feature,
    sense::Sense,
    session::Notice,
    time::{Instant, Millis},
    trouble::Trouble,
};
use sim::{
    initiator::{Finished, Initiator, Machine, Output, Settings},
    target::{Options, Target, BLOCK},
    wire::Pdu,
};
use std::{collections::BTreeMap, rc::Rc};

pub const GOOD: Outcome = Outcome::Status {
    status: 0,
    residual: 0,
};

const ALLOWED_RETRIES: u32 = 5;
const TIME_LIMIT_MS: u64 = 2_000_000;

/// What a test does with a PDU on its way, in either direction.
pub enum Fate {
    Pass,
    Cut,
}

type Tap = Box<dyn FnMut(&mut Pdu) -> Fate>;

struct Socket {
    id: usize,
    unread: Vec<u8>,
    is_cut: bool,
}

struct Job {
    command: Command,
    buffer: Vec<u8>,
    began: u64,
    is_dispatched: bool,
    attempts: u32,
    used_retries: u32,
    result: Option<Finished>,
}

/// One session, and its commands by their slots.
pub struct Path {
    pub initiator: Initiator,
    /// Added to the portal group of each connect.
    group_offset: u16,
    sockets: BTreeMap<usize, Socket>,
    jobs: BTreeMap<u16, Job>,
    supervise_at: u64,
    /// What the user has been told of the disks.
    pub disk_news: Vec<Notice>,
    /// Whether connects fail.
    pub is_unreachable: bool,
    /// Whether a command that a lost connection gives back is left to another path.
    pub fails_fast: bool,
}

pub struct Bench {
    pub target: Target,
    pub now: u64,
    pub paths: Vec<Path>,
    /// The path that the methods act on.
    pub current: usize,
    pub tap: Tap,
    machine: Rc<Machine>,
}

impl Path {
    fn supervise(&mut self, target: &mut Target, now: u64) {
        if !self.initiator.poll_attention() && now < self.supervise_at {
            return;
        }
        self.initiator.iscsid.can_connect = !self.is_unreachable;
        self.supervise_at = self.initiator.supervise().0;
        let events = std::mem::take(&mut self.initiator.outputs);
        for (index, &event) in events.iter().enumerate() {
            match event {
                Output::Connect(cid, peer, _) if !events[index..].contains(&Output::Close(cid)) => {
                    let result = (!self.is_unreachable).then_some(());
                    self.initiator
                        .handle_connect(cid, result.ok_or(Trouble::Connect(111)));
                    let socket = Socket {
                        id: target.accept_in(peer.port() + self.group_offset),
                        unread: Vec::new(),
                        is_cut: false,
                    };
                    self.sockets.insert(cid.index(), socket);
                }
                Output::Close(cid) => {
                    if let Some(socket) = self.sockets.remove(&cid.index()) {
                        target.close(socket.id, now);
                    }
                }
                Output::Notice(notice @ (Notice::DiskReplaced(_) | Notice::DiskReturned(_))) => {
                    self.disk_news.push(notice)
                }
                _ => {}
            }
        }
    }

    /// The last connection goes first, so that commands overtake each other.
    fn exchange(&mut self, target: &mut Target, now: u64, tap: &mut Tap) {
        let initiator = &mut self.initiator;
        let mut outgoing = Vec::new();
        for cid in Cid::all().filter(|cid| self.sockets.contains_key(&cid.index())) {
            if initiator.is_attached(cid) {
                outgoing.push((cid, initiator.datamover(cid).transmit_all()));
            }
        }
        for (cid, pdus) in outgoing.into_iter().rev() {
            let socket = self.sockets.get_mut(&cid.index()).unwrap();
            for mut pdu in pdus {
                socket.is_cut = socket.is_cut || matches!(tap(&mut pdu), Fate::Cut);
                if !socket.is_cut {
                    target.handle_pdu(socket.id, now, pdu);
                }
            }
            while let Some((mut pdu, digests)) = target.poll_transmit(socket.id) {
                socket.is_cut = socket.is_cut || matches!(tap(&mut pdu), Fate::Cut);
                if !socket.is_cut {
                    socket.unread.extend(pdu.encode(digests));
                }
            }
            let datamover = initiator.datamover(cid);
            datamover.acked = datamover.sent;
            if !socket.unread.is_empty() {
                let mut rest = &socket.unread[..];
                initiator.receive(cid, &mut rest);
                socket.unread = rest.to_vec();
            } else if socket.is_cut || target.is_closed(socket.id) {
                initiator
                    .datamover(cid)
                    .connection()
                    .handle_failure(Failure::Closed);
            }
        }
    }

    fn run_scsi_layer(&mut self, now: u64) {
        for finished in self.initiator.take_finished() {
            let job = self.jobs.get_mut(&finished.command.id.slot).unwrap();
            let key = match finished.outcome {
                Outcome::Relayed { sense, .. } => sense.0[0],
                _ => Sense::parse(&finished.sense).0[0],
            };
            let is_spared = self
                .initiator
                .session
                .spares_retry(Millis(now - job.began), job.attempts);
            let (may_retry, is_free) = match finished.outcome {
                Outcome::Unsent => (true, true),
                Outcome::Disrupted => (!self.fails_fast, is_spared),
                // A unit attention.
                _ => (key == 6, false),
            };
            (job.is_dispatched, job.attempts) = (false, job.attempts + 1);
            job.used_retries += u32::from(!is_free);
            if !may_retry || job.used_retries > ALLOWED_RETRIES {
                job.result = Some(finished);
            }
        }
        for job in self.jobs.values_mut() {
            if !job.is_dispatched && job.result.is_none() {
                job.is_dispatched = self.initiator.submit(0, job.command, &job.buffer).is_some();
            }
        }
    }
}

impl Bench {
    /// Logs a session in, with all of its connections.
    pub fn new(settings: Settings, options: Options) -> Self {
        let mut this = Self {
            target: Target::new(options, 0),
            now: 0,
            paths: Vec::new(),
            current: 0,
            tap: Box::new(|_| Fate::Pass),
            machine: Rc::default(),
        };
        this.add_path(settings);
        this
    }

    /// Logs one more session of the same machine in, to a portal group of its own.
    pub fn add_path(&mut self, settings: Settings) {
        self.current = self.paths.len();
        self.paths.push(Path {
            initiator: Initiator::on_machine(settings, self.machine.clone()),
            group_offset: 10 * self.current as u16,
            sockets: BTreeMap::new(),
            jobs: BTreeMap::new(),
            supervise_at: 0,
            disk_news: Vec::new(),
            is_unreachable: false,
            fails_fast: false,
        });
        self.wait_until(|this| this.initiator().session.is_logged_in());
        self.wait(50);
    }

    pub fn path(&mut self) -> &mut Path {
        &mut self.paths[self.current]
    }

    pub fn initiator(&mut self) -> &mut Initiator {
        &mut self.path().initiator
    }

    fn step(&mut self) {
        self.now += 1;
        self.target.handle_timeout(self.now);
        for path in &mut self.paths {
            path.initiator.shared.now.set(Instant(self.now));
            path.supervise(&mut self.target, self.now);
            path.run_scsi_layer(self.now);
            path.exchange(&mut self.target, self.now, &mut self.tap);
        }
    }

    pub fn wait(&mut self, milliseconds: u64) {
        (0..milliseconds).for_each(|_| self.step());
    }

    pub fn wait_until(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        while !is_done(self) {
            assert!(self.now < TIME_LIMIT_MS, "it hangs");
            self.step();
        }
    }

    /// Cuts a connection, if there is one.
    pub fn cut(&mut self, cid: usize) {
        if let Some(socket) = self.path().sockets.get_mut(&cid) {
            socket.is_cut = true;
        }
    }

    /// Returns the command's slot.
    pub fn start(&mut self, lun: u16, cdb: &[u8], direction: Direction, buffer: Vec<u8>) -> u16 {
        let (began, jobs) = (self.now, &mut self.paths[self.current].jobs);
        let slot = (0..).find(|slot| !jobs.contains_key(slot)).unwrap();
        let mut bytes = [0; 32];
        bytes[..cdb.len()].copy_from_slice(cdb);
        let command = Command {
            id: TaskId {
                slot,
                generation: 0,
            },
            lun: Lun::from_linux(lun.into()),
            cdb: Cdb::new(bytes, cdb.len() as u16),
            direction,
            ..Command::default()
        };
        let job = Job {
            command,
            buffer,
            began,
            is_dispatched: false,
            attempts: 0,
            used_retries: 0,
            result: None,
        };
        jobs.insert(slot, job);
        slot
    }

    pub fn is_finished(&mut self, slot: u16) -> bool {
        self.path().jobs[&slot].result.is_some()
    }

    pub fn finish(&mut self, slot: u16) -> Finished {
        self.wait_until(|this| this.is_finished(slot));
        self.path().jobs.remove(&slot).unwrap().result.unwrap()
    }

    /// Begins to fill the first block with one byte.
    pub fn start_write(&mut self, lun: u16, byte: u8) -> u16 {
        let cdb = [WRITE, 0, 0, 0, 0, 0, 0, 0, 1, 0];
        self.start(lun, &cdb, Direction::Write, vec![byte; BLOCK])
    }

    pub fn write(&mut self, lun: u16, byte: u8) -> Outcome {
        let slot = self.start_write(lun, byte);
        self.finish(slot).outcome
    }

    pub fn read(&mut self, lun: u16) -> Result<u8, Outcome> {
        let cdb = [READ, 0, 0, 0, 0, 0, 0, 0, 1, 0];
        let slot = self.start(lun, &cdb, Direction::Read, vec![0xa5; BLOCK]);
        match self.finish(slot) {
            finished if finished.outcome == GOOD => Ok(finished.buffer[0]),
            finished => Err(finished.outcome),
        }
    }

    /// Has eight writes outstanding at a time, all of which must succeed.
    pub fn load(&mut self, rounds: u8) {
        for round in 1..=rounds {
            for slot in [0, 1, 0, 1, 0, 1, 0, 1].map(|lun| self.start_write(lun, round)) {
                assert_eq!(self.finish(slot).outcome, GOOD);
            }
            assert_eq!([self.read(0), self.read(1)], [Ok(round); 2]);
        }
    }

    /// What a volume's first block holds after every write has landed that still can.
    pub fn final_byte(&mut self, volume: u16) -> u8 {
        self.target.let_go();
        self.target.blocks(volume, 0, 1)[0]
    }

    pub fn executions(&self, opcode: u8) -> u64 {
        *self.target.report.executed.get(&opcode).unwrap_or(&0)
    }

    /// The features that the user is told the session goes without.
    pub fn withheld(&mut self) -> Vec<Feature> {
        let causes = self.initiator().session.features().causes();
        causes.map(|(feature, _)| feature).collect()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.target.report.violations, [""; 0]);
        }
    }
}
