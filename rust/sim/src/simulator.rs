// SPDX-License-Identifier: GPL-2.0

//! Runs the real protocol core against the model target, in virtual time. A seed decides
//! everything: the settings, the commands and the faults. A broken invariant is a panic.

mod daemon;
mod scenario;
mod workload;

use crate::{
    initiator::Initiator,
    target::Target,
    wire::{opcode, Digests, Pdu},
};
use daemon::Daemon;
use proto::{
    connection::{Function, Managed},
    failure::Failure,
    params::Keepalive,
    serial::CmdSn,
    stats::Stats,
    time::{Instant, Millis},
};
use rand::{rngs::StdRng, seq::IteratorRandom, Rng, SeedableRng};
use scenario::{Scenario, Weather};
use std::collections::VecDeque;
use workload::Workload;

/// Nothing may take longer than this many virtual milliseconds.
const HANG: u64 = 3_600_000;

/// How many unacknowledged bytes the initiator's socket takes.
const SEND_BUFFER: u64 = 32 * 1024;

/// The faults stop after this many logins. At level 0 they can be too dense for any progress.
const STORMY_LOGINS: u32 = 50;

const SCSI_TIMEOUT: u64 = 30_000;

/// Bytes on their way, the time at which they arrive, and a position in the initiator's stream:
/// where they end, or in the other direction how much they acknowledge.
struct Flight {
    arrival: u64,
    bytes: Vec<u8>,
    position: u64,
}

/// What a run did.
pub struct Summary {
    pub stats: Stats,
    pub logins: u32,
    pub functions: usize,
    pub duration_ms: u64,
}

struct World {
    scenario: Scenario,
    rng: StdRng,
    trace: bool,
    now: u64,
    initiator: Initiator,
    daemon: Daemon,
    workload: Workload,
    target: Target,
    connection: usize,
    to_target: VecDeque<Flight>,
    to_initiator: VecDeque<Flight>,
    /// How much of the initiator's stream the target has read.
    delivered: u64,
    next_tick: u64,
    function: Option<Function>,
}

/// Runs one seed.
pub fn run(seed: u64, trace: bool) -> Summary {
    let mut rng = StdRng::seed_from_u64(seed);
    let scenario = Scenario::draw(&mut rng);
    let mut world = World {
        initiator: Initiator::new(scenario.slots, CmdSn(scenario.first_cmd_sn)),
        daemon: Daemon::default(),
        workload: Workload::new(&scenario),
        target: Target::new(scenario.target.clone(), rng.gen()),
        connection: 0,
        to_target: VecDeque::new(),
        to_initiator: VecDeque::new(),
        delivered: 0,
        now: 0,
        next_tick: 0,
        function: None,
        scenario,
        rng,
        trace,
    };
    world.connection = world.target.accept();
    world.log(|world| format!("{:?}", world.scenario));
    world.initiator.connection().set_keepalive(Keepalive {
        interval: Millis(5000),
        timeout: Millis(5000),
    });
    world.daemon.log_in(&mut world.initiator, &world.scenario);
    while !world.workload.is_done() {
        assert!(world.now < HANG, "the workload hangs");
        world.step();
    }
    world.finish()
}

impl World {
    fn log(&self, line: impl FnOnce(&Self) -> String) {
        if self.trace {
            println!("{:>8} {}", self.now, line(self));
        }
    }

    fn step(&mut self) {
        self.initiator.now = Instant(self.now);
        self.run_target();
        self.run_initiator();
        let is_closed = self.target.is_closed(self.connection) && self.to_initiator.is_empty();
        if self.initiator.state.failure().is_some() || is_closed {
            self.reconnect();
        }
        let arrivals = [&self.to_target, &self.to_initiator]
            .into_iter()
            .filter_map(|flights| Some(flights.front()?.arrival));
        let target_tick = self.now
            + if self.target.report.outstanding > 0 {
                20
            } else {
                500
            };
        self.now = arrivals
            .chain([self.next_tick, target_tick])
            .min()
            .unwrap()
            .max(self.now);
    }

    fn run_target(&mut self) {
        let before = self.delivered;
        while self
            .to_target
            .front()
            .is_some_and(|flight| flight.arrival <= self.now)
        {
            let flight = self.to_target.pop_front().unwrap();
            self.delivered = flight.position;
            if let Some((pdu, length)) =
                Pdu::decode(&flight.bytes, self.target.digests(self.connection))
            {
                assert_eq!(length, flight.bytes.len());
                self.target.handle_pdu(self.connection, self.now, pdu);
            }
        }
        self.target.handle_timeout(self.now);
        assert_eq!(self.target.report.violations, [""; 0]);
        while let Some((pdu, digests)) = self.target.poll_transmit(self.connection) {
            let bytes = self.disturb("<-", pdu, digests);
            self.launch(false, bytes, self.delivered);
        }
        if self.delivered > before {
            self.launch(false, Vec::new(), self.delivered);
        }
    }

    fn run_initiator(&mut self) {
        while self
            .to_initiator
            .front()
            .is_some_and(|flight| flight.arrival <= self.now)
        {
            let flight = self.to_initiator.pop_front().unwrap();
            self.initiator.acked = flight.position;
            let mut rest = &flight.bytes[..];
            while !rest.is_empty() && self.initiator.connection().framing().is_some() {
                let (mut segment, after) = rest.split_at(
                    self.rng
                        .gen_range(1..=self.scenario.max_tcp_segment)
                        .min(rest.len()),
                );
                self.initiator.receive(&mut segment);
                self.daemon
                    .run(&mut self.initiator, &mut self.rng, &self.scenario);
                rest = after;
            }
        }
        if self.now >= self.next_tick || self.initiator.connection().poll_attention() {
            self.initiator.tick();
            self.next_tick = self
                .initiator
                .connection()
                .poll_timeout(Instant(self.now))
                .0;
        }
        self.run_error_handler();
        self.workload
            .run(&mut self.initiator, &mut self.rng, self.function);
        while self.initiator.sent - self.initiator.acked < SEND_BUFFER {
            let Some((pdu, digests)) = self.initiator.transmit() else {
                break;
            };
            let bytes = self.disturb("->", pdu, digests);
            self.launch(true, bytes, self.initiator.sent);
        }
    }

    /// Aborts what has timed out, and in a storm anything. A refusal leads to a new session.
    fn run_error_handler(&mut self) {
        if let Some(function) = self.function {
            let result = self.initiator.connection().poll_managed();
            self.initiator.collect();
            match result {
                None => return,
                Some(Managed::Failed) => self
                    .initiator
                    .connection()
                    .handle_failure(Failure::SessionReset),
                Some(Managed::Done) => self.workload.check_reach(&self.initiator, function),
            }
            self.function = None;
        }
        let victim = self.initiator.outstanding().choose(&mut self.rng).copied();
        let clock = self.initiator.clock();
        let function = match (self.workload.poll_overdue(self.now, SCSI_TIMEOUT), victim) {
            (Some(id), _) if !self.initiator.connection().handle_overdue(clock, id, false) => {
                assert!(
                    self.scenario.weather >= Weather::Lossy,
                    "a command timed out"
                );
                Function::Abort(id)
            }
            (_, Some(victim))
                if self.scenario.weather == Weather::Storm && self.rng.gen_ratio(1, 60) =>
            {
                [
                    Function::Abort(victim.id),
                    Function::ResetUnit(victim.lun),
                    Function::ResetTarget,
                ][self.rng.gen_range(0..5usize).saturating_sub(2)]
            }
            _ => return,
        };
        self.log(|_| format!("{function:?}"));
        self.function = Some(function);
        self.initiator
            .connection()
            .handle_management(clock.now, function, Millis(15_000));
    }

    /// The bytes that arrive of a PDU, which are none if it is lost.
    fn disturb(&mut self, arrow: &str, mut pdu: Pdu, digests: Digests) -> Vec<u8> {
        let is_login = matches!(pdu.opcode(), opcode::LOGIN_REQUEST | opcode::LOGIN_RESPONSE);
        let is_calm = is_login || self.target.report.logins > STORMY_LOGINS;
        let mut strikes = |weather, odds| {
            !is_calm && self.scenario.weather >= weather && self.rng.gen_ratio(1, odds)
        };
        // iscsid does not send a Text Request again.
        let is_spared = pdu.opcode() == opcode::TEXT_REQUEST;
        let can_be_damaged = digests.data && !pdu.data.is_empty() && !is_spared;
        pdu.is_data_intact = !(strikes(Weather::Noisy, 25) && can_be_damaged);
        pdu.is_header_intact = !(strikes(Weather::Storm, 500) && digests.header);
        let is_lost = strikes(Weather::Lossy, 50) && !is_spared;
        if strikes(Weather::Storm, 700) {
            self.log(|_| "cut".into());
            self.initiator.connection().handle_failure(Failure::Closed);
        }
        self.log(|_| {
            let fate = [
                (is_lost, " LOST"),
                (!pdu.is_data_intact, " BAD DATA"),
                (!pdu.is_header_intact, " BAD HEADER"),
            ];
            let fate: String = fate
                .iter()
                .filter(|(is_so, _)| *is_so)
                .map(|(_, word)| *word)
                .collect();
            let words: Vec<_> = (16..48).step_by(4).map(|at| pdu.word(at)).collect();
            format!(
                "{arrow} {} {:02x?} +{} {words:x?}{fate}",
                opcode::name(pdu.opcode()),
                &pdu.bhs[1..4],
                pdu.data.len()
            )
        });
        if is_lost {
            Vec::new()
        } else {
            pdu.encode(digests)
        }
    }

    fn launch(&mut self, to_target: bool, bytes: Vec<u8>, position: u64) {
        let flights = if to_target {
            &mut self.to_target
        } else {
            &mut self.to_initiator
        };
        let earliest =
            self.now + self.scenario.delay_ms + self.rng.gen_range(0..=self.scenario.jitter_ms);
        let arrival = flights
            .back()
            .map_or(earliest, |last| last.arrival.max(earliest));
        flights.push_back(Flight {
            arrival,
            bytes,
            position,
        });
    }

    fn reconnect(&mut self) {
        let failure = self.initiator.state.failure();
        self.log(|_| format!("connection lost: {failure:?}"));
        assert!(
            self.scenario.may_lose_connection(&self.daemon.params),
            "the connection was lost: {failure:?}"
        );
        self.to_target.clear();
        self.to_initiator.clear();
        self.delivered = 0;
        self.target.close(self.connection, self.now);
        self.connection = self.target.accept();
        self.initiator.quiesce();
        self.daemon.log_in(&mut self.initiator, &self.scenario);
    }

    fn finish(mut self) -> Summary {
        self.workload.check_disks(&self.target);
        Summary {
            stats: self.initiator.state.stats().clone(),
            logins: self.target.report.logins,
            functions: self.target.report.functions.len(),
            duration_ms: self.now,
        }
    }
}
