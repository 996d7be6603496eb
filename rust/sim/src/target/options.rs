// SPDX-License-Identifier: GPL-2.0

//! Defines how the model target behaves.

use super::{Habit, Kind};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::SocketAddr};

/// What to do with a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    #[default]
    Serve,
    Refuse,
    Ignore,
}

/// The best name that volumes have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    Designator,
    SerialNumber,
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    pub luns: u16,
    pub blocks: u64,
    /// Makes LUN 0 a sequential device.
    pub is_tape: bool,
    pub naming: Naming,

    /// The real target to imitate, and habits besides its own.
    pub like: Option<Kind>,
    pub habits: Vec<Habit>,
    /// Whether a login declares TargetPortalGroupTag.
    pub declares_group: bool,
    /// Where the leading logins that reach a portal group are sent, for the time being.
    pub redirects: BTreeMap<u16, SocketAddr>,
    /// Whether those redirects are permanent.
    pub redirects_for_good: bool,
    /// The portals that send every login on, also that of a further connection.
    pub forwarders: BTreeMap<u16, SocketAddr>,

    // The target's side of the negotiation.
    pub max_recv_segment: u32,
    pub max_burst: u32,
    pub first_burst: u32,
    pub initial_r2t: bool,
    pub immediate_data: bool,
    pub max_r2t: u32,
    pub recovery_level: u32,
    pub time_to_wait: u32,
    pub time_to_retain: u32,
    pub max_connections: u32,
    /// Whether TaskReporting is answered with FastAbort if that is offered.
    pub fast_abort: bool,
    /// If false, the target answers No to both order keys, whatever was offered, and shuffles.
    pub in_order: bool,
    /// A one-way CHAP secret, and the length of the challenge in bytes.
    pub chap: Option<(String, usize)>,

    pub window: u32,
    pub first_stat_sn: u32,
    /// The ExpCmdSN to announce at login, in place of the initiator's own number.
    pub first_cmd_sn: Option<u32>,
    pub status_in_data: bool,
    pub asks_for_acks: bool,
    /// The length of R2Ts, in place of MaxBurstLength.
    pub r2t_length: Option<u32>,
    /// Each command takes a random time of up to this many milliseconds.
    pub latency_ms: u64,
    /// If not zero, commands wait until this many do, and then the 16 oldest are answered.
    pub depth: usize,
    /// How long a Data-Out sequence may stall at level 1 before it is asked for again.
    pub sequence_timeout_ms: u64,
    pub ping_interval_ms: Option<u64>,
    /// After a reassignment, Data-In starts at the last DataACK, whatever ExpDataSN says.
    pub resends_all: bool,
    /// After a reassignment, a write's R2Ts are numbered from 0 again.
    pub restarts_r2t_sn: bool,
    /// Of the TASK REASSIGNs that reach a connection in one millisecond, all but one are rejected.
    pub rejects_bursts: bool,
    /// No PDU is lost or damaged on a connection that lives. Only then can a CmdSN out of order be
    /// told from a retry above level 0, and ExpStatSN shows which responses have arrived.
    pub is_lossless: bool,

    /// Commands with these SCSI opcodes are not executed while they are listed.
    pub held: Vec<u8>,
    /// Commands with these SCSI opcodes end in a MEDIUM ERROR.
    pub failing: Vec<u8>,
    /// A command with one of these SCSI opcodes ends its session as soon as it arrives.
    pub fatal: Vec<u8>,
    /// The backend holds this many of the next writes, each for `hold_ms`. It counts down.
    pub holds: u32,
    pub hold_ms: u64,
    pub abort: Policy,
    pub unit_reset: Policy,
    pub target_reset: Policy,
    pub snack: Policy,
    pub ping: Policy,
    pub logout: Policy,
    /// For a Logout Request with reason 2. Reinstatement is always served.
    pub recovery_logout: Policy,
    pub reassign: Policy,
}

impl Options {
    pub fn has(&self, habit: Habit) -> bool {
        self.habits.contains(&habit) || self.like.is_some_and(|kind| kind.habits().contains(&habit))
    }

    /// Whether the StatSNs that it sends are not those that it counts.
    pub(super) fn miscounts_statuses(&self) -> bool {
        self.has(Habit::EchoesStatSn) || self.has(Habit::RepeatsLoginStatSn)
    }

    pub(super) fn highest_level(&self) -> u32 {
        match self.miscounts_statuses() {
            true => 0,
            false => self
                .recovery_level
                .min(self.like.map_or(2, Kind::highest_level)),
        }
    }

    pub(super) fn most_connections(&self) -> u32 {
        match self.like.is_none_or(Kind::has_several_connections) {
            true => self.max_connections,
            false => 1,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            luns: 1,
            blocks: 131072,
            is_tape: false,
            naming: Naming::Designator,
            like: None,
            habits: Vec::new(),
            declares_group: false,
            redirects: BTreeMap::new(),
            redirects_for_good: false,
            forwarders: BTreeMap::new(),
            max_recv_segment: 65536,
            max_burst: 262144,
            first_burst: 65536,
            initial_r2t: false,
            immediate_data: true,
            max_r2t: 16,
            recovery_level: 1,
            time_to_wait: 0,
            time_to_retain: 20,
            max_connections: 16,
            fast_abort: false,
            in_order: true,
            chap: None,
            window: 128,
            first_stat_sn: 1,
            first_cmd_sn: None,
            status_in_data: true,
            asks_for_acks: false,
            r2t_length: None,
            latency_ms: 0,
            depth: 0,
            sequence_timeout_ms: 3000,
            ping_interval_ms: None,
            resends_all: false,
            restarts_r2t_sn: false,
            rejects_bursts: false,
            is_lossless: false,
            held: Vec::new(),
            failing: Vec::new(),
            fatal: Vec::new(),
            holds: 0,
            hold_ms: 0,
            abort: Policy::Serve,
            unit_reset: Policy::Serve,
            target_reset: Policy::Serve,
            snack: Policy::Serve,
            ping: Policy::Serve,
            logout: Policy::Serve,
            recovery_logout: Policy::Serve,
            reassign: Policy::Serve,
        }
    }
}
