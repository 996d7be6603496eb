// SPDX-License-Identifier: GPL-2.0

//! Implements a model target without I/O, which also checks the initiator against RFC 7143. Time is
//! in milliseconds.

mod admission;
mod backend;
mod disk;
mod habits;
mod identity;
mod login;
mod options;
mod outcome;
mod read;
mod repeats;
mod reply;
pub mod server;
mod session;
mod tape;
mod transport;
mod write;

pub use disk::BLOCK;
pub use habits::{Habit, Kind};
pub use options::{Naming, Options, Policy};

use crate::wire::{Digests, Pdu};
use rand::{rngs::StdRng, SeedableRng};
use serde::{Deserialize, Serialize};
use session::Session;
use std::collections::{BTreeMap, BTreeSet};
use transport::Transport;

/// How the initiator is told that a LUN leads elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Nothing,
    UnitAttention,
    AsyncMessage,
}

/// What the target has seen.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Leading logins.
    pub logins: u32,
    /// Logins that joined a session.
    pub connection_logins: u32,
    /// The connections that are logged in now.
    pub connections: usize,
    pub commands_by_cid: BTreeMap<u16, u64>,
    pub reassigned: u64,
    /// Logout Requests with reason 2 that succeeded.
    pub recovery_logouts: u32,
    pub reinstated_connections: u32,
    pub task_terminations_acknowledged: u32,
    /// The most times that one command was executed. A write counts as the retry of an equal one
    /// that was dropped after its execution, with its status unacknowledged.
    pub most_executions: u32,
    /// The records on the tape, without its filemarks.
    pub tape_records: usize,
    /// The keys that the initiator sent in its latest leading login.
    pub offer: BTreeMap<String, String>,
    /// Commands that have arrived and are not answered, now and at the most.
    pub outstanding: usize,
    pub most_outstanding: usize,
    /// The most R2Ts that one write has had outstanding.
    pub most_r2ts: usize,
    /// How often each SCSI opcode was executed.
    pub executed: BTreeMap<u8, u64>,
    /// How many writes each volume has taken. One that has taken none is not listed.
    pub writes_by_volume: BTreeMap<u16, u64>,
    /// The task management functions that were asked for, in order.
    pub functions: Vec<u8>,
    pub ping_replies: u32,
    pub data_acks: u32,
    /// The commands with the ORDERED attribute.
    pub ordered: u32,
    /// The writes that have landed after their tasks were dropped.
    pub late_writes: u32,
    /// The logins that had to wait for such writes.
    pub delayed_logins: u32,
    pub redirects: u32,
    /// The ports of a server's portal groups after the first.
    pub ports: Vec<u16>,
    /// What the initiator did that RFC 7143 forbids, or that crashes the target which is imitated.
    pub violations: Vec<String>,
}

/// All sessions and connections, and the devices behind them.
pub struct Target {
    pub options: Options,
    pub report: Report,
    /// Whether a session that [falls back](Habit::FallsBack) now takes its writes along.
    pub is_lenient: bool,
    /// Whether a Logout Request from a lost connection may meet the successor of the one that it names.
    pub expects_stray_logouts: bool,
    disks: disk::Disks,
    /// The LUNs that do not lead to the volume with their own number.
    mappings: BTreeMap<u16, Option<u16>>,
    /// The LUNs with a unit attention.
    attentions: BTreeSet<u16>,
    stragglers: Vec<backend::Straggler>,
    /// How many commands have reached the backend.
    serial: u64,
    tape: tape::Tape,
    unconfirmed: repeats::Unconfirmed,
    rng: StdRng,
    /// By TSIH.
    sessions: BTreeMap<u16, Box<Session>>,
    last_tsih: u16,
    transports: BTreeMap<usize, Transport>,
    accepted: usize,
    /// The transports that have had something queued or were shut, so that a server need not ask all.
    stirred: BTreeSet<usize>,
}

impl Target {
    pub fn new(options: Options, seed: u64) -> Self {
        Self {
            options,
            report: Report::default(),
            is_lenient: false,
            expects_stray_logouts: false,
            disks: Default::default(),
            mappings: BTreeMap::new(),
            attentions: BTreeSet::new(),
            stragglers: Vec::new(),
            serial: 0,
            rng: StdRng::seed_from_u64(seed),
            tape: Default::default(),
            unconfirmed: Default::default(),
            sessions: BTreeMap::new(),
            last_tsih: 0,
            transports: BTreeMap::new(),
            accepted: 0,
            stirred: BTreeSet::new(),
        }
    }

    /// The contents of a range of blocks.
    pub fn blocks(&self, volume: u16, first: u64, count: u64) -> Vec<u8> {
        self.disks.read(volume, first, count)
    }

    /// Whether nothing has ever been written to a volume.
    pub fn is_blank(&self, volume: u16) -> bool {
        self.disks.is_blank(volume)
    }

    /// Makes a LUN lead to another volume, or to none, for the commands that arrive from now on.
    pub fn remap(&mut self, lun: u16, volume: Option<u16>, notice: Notice) {
        self.mappings.insert(lun, volume);
        match notice {
            Notice::Nothing => {}
            Notice::UnitAttention => drop(self.attentions.insert(lun)),
            Notice::AsyncMessage => self.announce(0),
        }
    }

    /// Ends every session and every login, as a restart of the target's program does.
    pub fn restart(&mut self, now: u64) {
        for tsih in self.sessions_where(|_| true) {
            self.with_session(tsih, |session, target| {
                session.end(target, now, backend::Fate::Cancelled)
            });
        }
        for id in Vec::from_iter(self.transports.keys().copied()) {
            self.shut(id);
        }
    }

    fn volume_of(&self, lun: [u8; 8]) -> Option<u16> {
        let lun = disk::lun_number(lun);
        let own = (lun < self.options.luns).then_some(lun);
        self.mappings.get(&lun).copied().unwrap_or(own)
    }

    /// The records on the tape, from its beginning.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.tape.contents()
    }

    /// Takes a new TCP connection in the first portal group.
    pub fn accept(&mut self) -> usize {
        self.accept_in(1)
    }

    /// Takes a new TCP connection. No id is given out twice.
    pub fn accept_in(&mut self, group: u16) -> usize {
        let id = self.accepted;
        self.accepted += 1;
        self.transports.insert(
            id,
            Transport {
                group,
                ..Transport::default()
            },
        );
        id
    }

    pub fn handle_pdu(&mut self, id: usize, now: u64, pdu: Pdu) {
        let Some(transport) = self.transports.get(&id) else {
            return;
        };
        let (is_closed, tsih) = (transport.is_closed, transport.tsih);
        self.check(
            !transport.follows_logout(&pdu),
            "a new request after a logout",
        );
        match tsih {
            _ if is_closed => {}
            None => self.handle_login(id, now, &pdu),
            Some(tsih) => self.with_session(tsih, |session, target| {
                session.handle_pdu(target, id, now, pdu)
            }),
        }
    }

    /// Lets time pass, and picks up a change of the options.
    pub fn handle_timeout(&mut self, now: u64) {
        self.run_backend(now);
        for tsih in self.sessions_where(|_| true) {
            self.with_session(tsih, |session, target| session.handle_timeout(target, now));
        }
        self.resume_logins(now);
    }

    /// The next PDU to send, with the digests that it carries.
    pub fn poll_transmit(&mut self, id: usize) -> Option<(Pdu, Digests)> {
        self.transports.get_mut(&id)?.outgoing.pop_front()
    }

    /// The digests that the next PDU from the initiator carries.
    pub fn digests(&self, id: usize) -> Digests {
        self.transports
            .get(&id)
            .map(|transport| transport.digests)
            .unwrap_or_default()
    }

    /// Whether the connection is to be closed after what is queued.
    pub fn is_closed(&self, id: usize) -> bool {
        self.transports
            .get(&id)
            .is_none_or(|transport| transport.is_closed)
    }

    /// The TCP connection is gone.
    pub fn close(&mut self, id: usize, now: u64) {
        if let Some(tsih) = self.session_of(id) {
            self.with_session(tsih, |session, target| session.handle_loss(target, id, now));
        }
        self.transports.remove(&id);
        self.stirred.remove(&id);
    }

    /// Sends an asynchronous message on every connection.
    pub fn announce(&mut self, event: u8) {
        for (id, _) in self.logged_in() {
            if let Some(tsih) = self.session_of(id) {
                self.with_session(tsih, |session, target| {
                    session.announce(target, id, event, [0, 0, 10])
                });
            }
        }
    }

    /// Sends an asynchronous message on one connection, and about it.
    pub fn announce_on(&mut self, id: usize, event: u8) {
        if let Some(tsih) = self.session_of(id) {
            self.with_session(tsih, |session, target| {
                session.announce(target, id, event, session.event_parameters(id, event))
            });
        }
    }

    /// The id and CID of each connection that is logged in, oldest first.
    pub fn logged_in(&self) -> Vec<(usize, u16)> {
        self.transports
            .iter()
            .filter(|(_, transport)| transport.tsih.is_some() && !transport.is_closed)
            .map(|(&id, transport)| (id, transport.cid))
            .collect()
    }

    fn session_of(&self, id: usize) -> Option<u16> {
        self.transports
            .get(&id)
            .filter(|transport| !transport.is_closed)?
            .tsih
    }

    fn sessions_where(&self, is_wanted: impl Fn(&Session) -> bool) -> Vec<u16> {
        let wanted = self.sessions.iter().filter(|(_, one)| is_wanted(one));
        wanted.map(|(&tsih, _)| tsih).collect()
    }

    /// The session is taken out meanwhile, so that it can change the rest of the target.
    fn with_session(&mut self, tsih: u16, action: impl FnOnce(&mut Session, &mut Self)) {
        if let Some(mut session) = self.sessions.remove(&tsih) {
            action(&mut session, self);
            if !session.is_over() {
                self.sessions.insert(tsih, session);
            }
        }
    }

    /// Reports a crash, if the target has the habit and this is the occasion.
    fn crash_if(&mut self, habit: Habit, is_occasion: bool) {
        if is_occasion && self.options.has(habit) {
            self.check(false, &format!("a crash: {habit:?}"));
        }
    }

    fn check(&mut self, is_allowed: bool, violation: &str) -> bool {
        if !is_allowed && self.report.violations.len() < 100 {
            self.report.violations.push(violation.to_owned());
        }
        is_allowed
    }
}
