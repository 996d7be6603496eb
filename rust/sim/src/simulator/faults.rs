// SPDX-License-Identifier: GPL-2.0

//! Decides what goes wrong in a run, and what the target announces under load.

use super::{
    network::{Flight, Socket},
    scenario::{length, Obstacle, Weather},
    World,
};
use crate::wire::{opcode, Digests, Pdu};
use rand::{seq::IteratorRandom, Rng};

/// The faults stop after this many logins. At level 0 they can be too dense for any progress.
const STORMY_LOGINS: u32 = 30;

/// They also stop after this time. At level 0, each PDU that is lost costs a SCSI timeout.
const STORMY_MS: u64 = 900_000;

/// With more cuts than these, in a run or without a pause, the initiator may give recovery up.
const CUTS_PER_RUN: u32 = 12;
const CUTS_PER_EPISODE: u32 = 4;
const SILENT_CUTS_PER_EPISODE: u32 = 2;
const PAUSE_MS: u64 = 250;

/// How long the target takes to notice a connection whose end nobody has told it of.
const HALF_OPEN_MS: u64 = 30_000;

/// How long after an obstruction of the network the initiator cannot be blamed for being late.
const EXCUSE_MS: u64 = 2000;

const LOGOUT_REQUESTED: u8 = 1;
const CONNECTION_DROPPED: u8 = 2;

#[derive(Default)]
pub struct Faults {
    pub are_over: bool,
    cuts: u32,
    recent_cuts: u32,
    recent_silent_cuts: u32,
    pub(super) troubled_at: u64,
    stalled_until: u64,
    /// When the network last kept the initiator from learning of a loss, or from acting on it.
    obstructed_at: Option<u64>,
    /// Until then, connects are refused.
    pub unreachable_until: u64,
}

impl World {
    pub(super) fn is_calm(&self) -> bool {
        self.faults.are_over || self.target.report.logins > STORMY_LOGINS || self.now > STORMY_MS
    }

    /// The step of a connection recovery that a PDU is, if any.
    fn recovery_step(&mut self, pdu: &Pdu) -> Option<&'static str> {
        let initiator = &mut self.initiator;
        match pdu.opcode() {
            opcode::LOGOUT_REQUEST if pdu.bhs[1] & 0x7f == 2 => Some("a recovery logout"),
            opcode::LOGOUT_REQUEST if pdu.bhs[1] & 0x7f == 1 => Some("a closing logout"),
            opcode::LOGOUT_RESPONSE => Some("a Logout Response"),
            opcode::LOGIN_REQUEST if initiator.session.is_cut_off() => Some("a reinstating login"),
            opcode::LOGIN_RESPONSE if initiator.session.is_cut_off() => Some("a Login Response"),
            opcode::TMF_REQUEST if pdu.bhs[1] & 0x7f == 8 => Some("a TASK REASSIGN"),
            opcode::TMF_RESPONSE if initiator.is_recovering() => Some("a reassignment's response"),
            _ => self.audit.is_retry(pdu).then_some("a command retry"),
        }
    }

    /// Sends a PDU on its way, on which anything can happen to it.
    pub(super) fn launch(
        &mut self,
        socket: &mut Socket,
        mut pdu: Pdu,
        digests: Digests,
        position: u64,
    ) {
        let is_lost = self.disturb(&mut pdu, digests);
        self.log(|| describe(socket, &pdu, is_lost));
        let step = self
            .scenario
            .has_cuts
            .then(|| self.recovery_step(&pdu))
            .flatten();
        let odds = if step.is_some() { 7 } else { 250 };
        let is_fatal = (self.rng.gen_ratio(1, odds) && self.may_cut(socket))
            || (self.strikes(Weather::Storm, 700) && !socket.is_cut);
        let gets_through = !is_fatal || self.rng.gen();
        let flight = Flight {
            arrival: self.arrival(),
            bytes: if is_lost || !gets_through {
                Vec::new()
            } else {
                pdu.encode(digests)
            },
            position,
        };
        match pdu.opcode() < opcode::NOP_IN {
            true => socket.to_target.push(flight),
            false => socket.to_initiator.push(flight),
        }
        if is_fatal {
            if let Some(step) = step {
                self.reach(format!(
                    "a cut {} {step}",
                    if gets_through { "after" } else { "before" }
                ));
            }
            self.cut(socket, step.is_none());
        } else if self.scenario.has_stalls && self.rng.gen_ratio(1, 200) {
            self.stall(socket);
        }
    }

    fn strikes(&mut self, weather: Weather, odds: u32) -> bool {
        !self.is_calm() && self.scenario.weather >= weather && self.rng.gen_ratio(1, odds)
    }

    /// Damages a PDU, or says that it is lost.
    fn disturb(&mut self, pdu: &mut Pdu, digests: Digests) -> bool {
        // Nothing sends these again.
        if let opcode::LOGIN_REQUEST | opcode::LOGIN_RESPONSE | opcode::TEXT_REQUEST = pdu.opcode()
        {
            return false;
        }
        // The model only announces a drop, and at level 0 nothing would show that this is missing.
        let is_drop = pdu.opcode() == opcode::ASYNC_MESSAGE && pdu.bhs[36] == CONNECTION_DROPPED;
        if is_drop && self.params.recovery_level == 0 {
            return false;
        }
        pdu.is_data_intact =
            !(self.strikes(Weather::Noisy, 25) && digests.data && !pdu.data.is_empty());
        pdu.is_header_intact = !(self.strikes(Weather::Storm, 500) && digests.header);
        self.strikes(Weather::Lossy, 50)
    }

    fn may_cut(&self, socket: &Socket) -> bool {
        self.scenario.has_cuts
            && !(self.is_calm() || socket.is_cut || socket.cid.is_none())
            && self.faults.cuts < CUTS_PER_RUN
            && self.faults.recent_cuts < CUTS_PER_EPISODE
    }

    fn count_cut(&mut self, socket: &mut Socket) {
        socket.is_cut = true;
        self.faults.cuts += 1;
        self.faults.recent_cuts += 1;
        self.faults.troubled_at = self.now;
    }

    fn cut(&mut self, socket: &mut Socket, may_truncate: bool) {
        self.count_cut(socket);
        let is_silent = self.scenario.has_silent_cuts
            && self.faults.recent_silent_cuts < SILENT_CUTS_PER_EPISODE
            && self.rng.gen();
        self.faults.recent_silent_cuts += u32::from(is_silent);
        let is_half_open = self.rng.gen_ratio(1, 3);
        self.log(|| {
            format!(
                "cut {:?}, silent {is_silent}, half open {is_half_open}",
                socket.cid
            )
        });
        for pipe in [&mut socket.to_target, &mut socket.to_initiator] {
            if may_truncate && !pipe.flights.is_empty() {
                pipe.flights
                    .truncate(self.rng.gen_range(1..=pipe.flights.len()));
                let last = &mut pipe.flights.back_mut().unwrap().bytes;
                last.truncate(self.rng.gen_range(0..=last.len()));
            }
        }
        socket.to_initiator.sever((!is_silent).then_some(self.now));
        socket
            .to_target
            .sever(Some(self.now + if is_half_open { HALF_OPEN_MS } else { 0 }));
        // What the network still holds can arrive after the initiator has moved on.
        if self.rng.gen_ratio(1, 4) && self.scenario.can_end_old_session() {
            socket.to_target.frozen_until = self.now + self.rng.gen_range(0..500);
        }
        self.faults.unreachable_until = match self.scenario.obstacle {
            Some(Obstacle::LongOutage) => self.now + 6000,
            _ if self.rng.gen_ratio(1, 8) => self.now + 1000,
            _ => self.faults.unreachable_until,
        };
    }

    /// One at a time, and too short for a ping to time out or the target to ask for data again.
    fn stall(&mut self, socket: &mut Socket) {
        if self.is_calm() || self.now < self.faults.stalled_until + 1000 {
            return;
        }
        let until = self.now + self.rng.gen_range(100..2500);
        self.log(|| format!("{:?} stalls until {until}", socket.cid));
        (
            socket.to_target.frozen_until,
            socket.to_initiator.frozen_until,
        ) = (until, until);
        self.faults.stalled_until = until;
    }

    /// Nothing can wait for the writes of a LIO that has fallen back. That is a known limit if the
    /// network has kept the initiator from coming in time, and otherwise the initiator's fault.
    pub(super) fn excuse_lateness(&mut self, sockets: &[Socket]) {
        let is_online = self.initiator.session.is_logged_in();
        let is_obstructed = |socket: &Socket| {
            socket.is_cut_unnoticed()
                && (!is_online || socket.to_initiator.next_arrival().is_none())
        };
        self.initiator.iscsid.can_connect = self.now >= self.faults.unreachable_until;
        let faults = &mut self.faults;
        if self.now < faults.unreachable_until.max(faults.stalled_until)
            || sockets.iter().any(is_obstructed)
        {
            faults.obstructed_at = Some(self.now);
        }
        self.target.is_lenient = faults
            .obstructed_at
            .is_some_and(|then| self.now <= then + EXCUSE_MS);
    }

    /// The faults and changes that no PDU sets off.
    pub(super) fn meddle(&mut self, sockets: &mut [Socket]) {
        let is_troubled = sockets.iter().any(Socket::is_cut_unnoticed)
            || (self.faults.recent_cuts > 0 && self.initiator.is_recovering());
        if is_troubled {
            self.faults.troubled_at = self.now;
        } else if self.now >= self.faults.troubled_at + PAUSE_MS {
            (self.faults.recent_cuts, self.faults.recent_silent_cuts) = (0, 0);
        }
        // A new segment length matters only in the short time between a lost PDU and its SNACK.
        let odds = if self.scenario.resegments { 6 } else { 40 };
        if self.is_calm() || !self.initiator.session.is_logged_in() || !self.rng.gen_ratio(1, odds)
        {
            return;
        }
        let is_working = |socket: &&mut Socket| {
            socket.cid.is_some_and(|cid| self.logged_in.contains(cid)) && !socket.is_cut
        };
        let Some(socket) = sockets.iter_mut().filter(is_working).choose(&mut self.rng) else {
            return;
        };
        let (Some(id), has_churn) = (socket.id, self.scenario.has_churn) else {
            return;
        };
        match self.rng.gen_range(0..12) {
            // A held write causes no PDUs, at which the other cuts strike.
            0..6 if self.scenario.has_holds && self.may_cut(socket) => self.cut(socket, true),
            _ if self.scenario.resegments => {
                self.initiator.declare_segment_length(length(&mut self.rng))
            }
            0..4 if has_churn => self.add_connection(),
            4..8 if has_churn => self.remove_connection(),
            8 | 9 if has_churn => self.target.announce_on(id, LOGOUT_REQUESTED),
            10 if self.may_cut(socket) => {
                self.count_cut(socket);
                self.target.announce_on(id, CONNECTION_DROPPED);
            }
            _ => {}
        }
    }
}

fn describe(socket: &Socket, pdu: &Pdu, is_lost: bool) -> String {
    let fates = [
        (is_lost, " LOST"),
        (!pdu.is_data_intact, " BAD DATA"),
        (!pdu.is_header_intact, " BAD HEADER"),
    ];
    let fate: String = fates
        .iter()
        .filter(|(is_so, _)| *is_so)
        .map(|(_, word)| *word)
        .collect();
    let words: Vec<_> = (16..48).step_by(4).map(|at| pdu.word(at)).collect();
    format!(
        "{} {} {} {:02x?} +{} {words:x?}{fate}",
        socket
            .cid
            .map_or("-".into(), |cid| cid.number().to_string()),
        if pdu.opcode() < opcode::NOP_IN {
            "->"
        } else {
            "<-"
        },
        opcode::name(pdu.opcode()),
        &pdu.bhs[1..4],
        pdu.data.len()
    )
}
