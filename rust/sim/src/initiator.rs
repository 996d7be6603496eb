// SPDX-License-Identifier: GPL-2.0

//! A stand-in for the kernel driver around the real `proto`, with no rule of the protocol.
//!
//! It panics when `proto` asks for what would break an invariant: a command completes once, its
//! buffer is left alone afterwards, no transfer leaves the buffer, and a read reports only bytes
//! that arrived intact. Its parts are named after the driver's.

mod commands;
mod daemon;
mod gate;
mod iscsid;
mod lane;
mod login;
mod supervisor;

pub use commands::{Commands, Finished};
pub use gate::Ledger;
pub use lane::{crc32c, Lane, Sent, Shared};

use crate::wire::{at, opcode, text, Pdu, FINAL, NO_TAG};
use gate::Disks;
use iscsid::Iscsid;
use login::Link;
use proto::{
    bundle::{Bundle, Connections, Layout},
    cid::{Cid, CidSet, MAX_CONNECTIONS},
    command::{Command, TaskId},
    connection::{Connection, Function, Managed},
    gate::{Gate, PROBE_SLOTS},
    iser::Transport,
    keeper::{Keeper, Policy, Trouble},
    login::{Aims, Offer},
    params::Keepalive,
    pdu::Bhs,
    placement::Load,
    serial::CmdSn,
    stats::Stats,
    time::{Instant, Millis},
};
use std::{
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
};

/// How many unacknowledged bytes a socket takes.
const SEND_BUFFER: u64 = 32 * 1024;

/// The address of a portal group's one portal. The session is made for the first.
pub fn portal(group: u16) -> SocketAddr {
    SocketAddr::from((Ipv4Addr::LOCALHOST, group))
}

/// What the user has set.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub slots: u16,
    pub first_cmd_sn: CmdSn,
    pub offer: Offer,
    pub aims: Aims,
    pub layout: Layout,
    /// Whether iscsid makes the session, and logs it in again.
    pub is_by_daemon: bool,
    pub keepalive: Keepalive,
    pub patience: Option<Millis>,
    /// The LUNs that are disks, and so behind the gate.
    pub disks: Vec<u16>,
    pub is_target_mended: bool,
}

/// What the network is to do, and what the user would be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Call [`Initiator::handle_connect`] when that has come to something.
    Connect(Cid, SocketAddr),
    Close(Cid),
    ConnectionUp(Cid),
    ConnectionDown(Cid, Option<Trouble>),
    /// A session that was logged in is not any more.
    SessionDown(Option<Trouble>),
    Destroyed,
}

/// A lane is made when it is first needed.
#[derive(Default)]
pub struct Lanes([Option<Box<Lane>>; MAX_CONNECTIONS]);

impl Lanes {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.0.iter_mut().flatten().map(|lane| &mut **lane)
    }
}

impl Connections for Lanes {
    fn with<R>(&mut self, cid: Cid, action: impl FnOnce(&mut Connection<'_>) -> R) -> Option<R> {
        Some(action(&mut self.0[cid.index()].as_mut()?.connection()))
    }
}

pub struct Initiator {
    settings: Settings,
    pub shared: Rc<Shared>,
    pub bundle: Bundle,
    pub keeper: Keeper,
    pub lanes: Lanes,
    disks: Disks,
    iscsid: Iscsid,
    links: [Link; MAX_CONNECTIONS],
    /// The usable connections as the supervisor last published them, and as they were before.
    choices: [CidSet; 2],
    supervised_at: Instant,
    turn: u32,
    are_disks_gone: bool,
    /// Whether the supervisor has been woken.
    pub is_hastened: bool,
    pub events: Vec<Event>,
}

impl Initiator {
    pub fn new(settings: Settings) -> Self {
        Self::on_machine(settings, Rc::default())
    }

    /// A session that may share its machine, and its volumes, with others.
    pub fn on_machine(settings: Settings, ledger: Rc<Ledger>) -> Self {
        let policy = Policy {
            first_login_timeout: None,
            scans: false,
            ..Policy::default()
        };
        let mut bundle = Bundle::default();
        bundle.arrange(&settings.layout);
        bundle.features_mut().set_mended(settings.is_target_mended);
        let shared = Shared::new(settings.slots + PROBE_SLOTS, settings.first_cmd_sn);
        let mut this = Self {
            disks: Disks::new(&settings.disks, ledger, shared.clone()),
            shared,
            keeper: match settings.is_by_daemon {
                true => Keeper::for_daemon(Instant(0), Transport::Tcp),
                false => Keeper::for_kernel(Instant(0), [portal(1)].into_iter().collect(), policy),
            },
            iscsid: Iscsid::new(&settings),
            lanes: Lanes::default(),
            links: Default::default(),
            choices: [bundle.usable(); 2],
            supervised_at: Instant(0),
            turn: 0,
            are_disks_gone: false,
            is_hastened: true,
            events: Vec::new(),
            bundle,
            settings,
        };
        this.lane(Cid::LEADING);
        this
    }

    pub fn now(&self) -> Instant {
        self.shared.now.get()
    }

    pub fn lane(&mut self, cid: Cid) -> &mut Lane {
        self.lanes.0[cid.index()]
            .get_or_insert_with(|| Box::new(Lane::new(cid, self.shared.clone())))
    }

    /// Submits a command from a hardware queue. On odd queues it loses the race with a supervisor
    /// that runs at the same time.
    pub fn submit(&mut self, queue: u32, command: Command, buffer: &[u8]) -> Option<TaskId> {
        let is_stale = queue % 2 == 1 && self.supervised_at == self.now();
        let load = |cid: Cid| {
            let lane = self.lanes.0[cid.index()].as_ref().unwrap();
            Load::new(lane.state.load(), lane.sent - lane.acked >= SEND_BUFFER)
        };
        let next_turn = || {
            self.turn += 1;
            self.turn
        };
        let usable = self.choices[usize::from(is_stale)];
        let writer = self.bundle.writer().filter(|_| command.may_change_medium());
        let placement = self.bundle.placement();
        let cid = writer.unwrap_or_else(|| placement.choose(usable, queue, next_turn, load));
        self.queue(cid, command, buffer)
    }

    /// Whether a connection's socket has room for more.
    pub fn is_writable(&mut self, cid: Cid) -> bool {
        let lane = self.lane(cid);
        lane.sent - lane.acked < SEND_BUFFER
    }

    /// Takes bytes from the front of `bytes` until they run out or reading pauses.
    pub fn receive(&mut self, cid: Cid, bytes: &mut &[u8]) {
        let now = self.now();
        self.lane(cid).receive(bytes);
        if std::mem::take(&mut self.lane(cid).has_scsi_event) {
            self.doubt_disks();
        }
        for pdu in std::mem::take(&mut self.lane(cid).passed_up) {
            let bhs = Bhs(pdu.bhs);
            let is_ours = self.bundle.handle_pdu(now, cid, &bhs)
                || self.keeper.handle_pdu(now, &bhs, &pdu.data);
            if pdu.opcode() == opcode::LOGIN_RESPONSE && (is_ours || self.keeper.is_lent()) {
                self.links[cid.index()].response = Some(pdu);
            } else if !is_ours {
                // The keeper does with a message what iscsid would.
                self.keeper.handle_unclaimed(&bhs, &pdu.data);
            }
            self.is_hastened = true;
        }
        self.hear_completions();
    }

    /// Starts a function of the error handler's, which must wait while [`Bundle::is_managing`].
    /// Says whether it has begun. Otherwise it counts as failed.
    pub fn manage(&mut self, function: Function, timeout: Millis) -> bool {
        if self.with_gate(|_, context, _| Gate::bars(context, function)) {
            return false;
        }
        self.bundle.handle_management(self.now(), function, timeout);
        self.is_hastened = true;
        true
    }

    /// The result of that function, once.
    pub fn poll_managed(&mut self) -> Option<Managed> {
        let result = self.bundle.poll_managed()?;
        self.poll_gate();
        self.hear_completions();
        Some(result)
    }

    /// Whether the supervisor is to run before its time.
    pub fn poll_attention(&mut self) -> bool {
        for lane in self.lanes.all() {
            self.is_hastened |= lane.connection().poll_attention();
        }
        std::mem::take(&mut self.is_hastened)
    }

    /// A command's SCSI timeout has expired. Says whether it gets another period.
    pub fn handle_overdue(&mut self, id: TaskId) -> bool {
        let is_recovering = self.bundle.is_recovering(&mut self.lanes);
        self.lanes.all().any(|lane| {
            let clock = lane.clock();
            lane.connection().handle_overdue(clock, id, is_recovering)
        })
    }

    /// Declares a new MaxRecvDataSegmentLength, as iscsid can, unless a request is unanswered.
    pub fn declare_segment_length(&mut self, length: u32) {
        let request = Pdu::new(0x40 | opcode::TEXT_REQUEST, FINAL, 0)
            .with(at::TTT, NO_TAG)
            .with_data(text(&[("MaxRecvDataSegmentLength", length.to_string())]));
        let (now, cid) = (self.now(), self.bundle.carrier());
        if self
            .bundle
            .handle_request(now, &Bhs(request.bhs), &mut self.lanes)
            .is_ok()
        {
            self.lane(cid).request_text = request.data;
            self.lane(cid).connection().handle_segment_length(length);
        }
    }

    /// What the next leading login is to ask for.
    fn aims(&self) -> Aims {
        Aims {
            withheld: self.bundle.features().withheld(),
            ..self.settings.aims
        }
    }

    /// The counters of all connections.
    pub fn stats(&mut self) -> Stats {
        let mut sum = Stats::default();
        self.lanes
            .all()
            .for_each(|lane| sum.merge(lane.state.stats()));
        sum
    }
}
