// SPDX-License-Identifier: GPL-2.0

//! This module counts a connection's traffic and its steps of recovery.

use crate::{
    departure::{Departure, Departures},
    pdu::{opcode, Bhs},
};

/// A count that wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter(pub u64);

impl Counter {
    /// Counts one.
    #[inline]
    pub fn bump(&mut self) {
        self.add(1);
    }

    /// Counts `amount`.
    #[inline]
    pub fn add(&mut self, amount: u32) {
        self.0 = self.0.wrapping_add(amount.into());
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

/// A row of counters. An index past its end counts nothing and reads as zero.
#[derive(Clone, Debug)]
pub(crate) struct Counters<const N: usize>(pub(crate) [Counter; N]);

impl<const N: usize> Default for Counters<N> {
    #[inline]
    fn default() -> Self {
        Self([Counter(0); N])
    }
}

impl<const N: usize> Counters<N> {
    fn get(&self, index: usize) -> u64 {
        self.0.get(index).map_or(0, |count| count.0)
    }

    #[inline(always)]
    pub(crate) fn bump(&mut self, index: usize) {
        self.0.get_mut(index).map(Counter::bump);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (sum, more) in self.0.iter_mut().zip(&other.0) {
            sum.merge(*more);
        }
    }
}

/// Something that went wrong or was done about it. Each is counted and can be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A data segment arrived with a bad digest.
    DataDigestError,
    /// A Data-In or R2T was skipped.
    SequenceGap,
    /// A PDU arrived a second time and was discarded.
    Duplicate,
    /// Data-In PDUs were asked for again.
    DataSnack,
    /// R2Ts were asked for again.
    R2tSnack,
    /// Responses were asked for again.
    StatusSnack,
    /// A read's data was asked for again, in segments of a new length.
    ResegmentSnack,
    /// Data-In PDUs were acknowledged.
    DataAck,
    /// The target asked for write data a second time.
    RecoveryR2t,
    /// A command was sent again.
    CommandRetry,
    /// A read had a gap in an older sequence, and went back to the SCSI layer.
    ReadAbandoned,
    /// A lost connection was logged out or reinstated, and the session went on.
    ConnectionRecovered,
    /// A task was asked to go on over another connection.
    TaskReassigned,
}

impl Step {
    /// Every step, in the order of their discriminants.
    pub const ALL: [Self; 13] = [
        Self::DataDigestError,
        Self::SequenceGap,
        Self::Duplicate,
        Self::DataSnack,
        Self::R2tSnack,
        Self::StatusSnack,
        Self::ResegmentSnack,
        Self::DataAck,
        Self::RecoveryR2t,
        Self::CommandRetry,
        Self::ReadAbandoned,
        Self::ConnectionRecovered,
        Self::TaskReassigned,
    ];

    /// The name of its counter.
    pub fn name(self) -> &'static str {
        match self {
            Self::DataDigestError => "data_digest_errors",
            Self::SequenceGap => "sequence_gaps",
            Self::Duplicate => "duplicates_discarded",
            Self::DataSnack => "data_snacks",
            Self::R2tSnack => "r2t_snacks",
            Self::StatusSnack => "status_snacks",
            Self::ResegmentSnack => "rdata_snacks",
            Self::DataAck => "data_acks",
            Self::RecoveryR2t => "recovery_r2ts",
            Self::CommandRetry => "command_retries",
            Self::ReadAbandoned => "reads_abandoned",
            Self::ConnectionRecovered => "connections_recovered",
            Self::TaskReassigned => "tasks_reassigned",
        }
    }
}

/// Milliseconds, by what was waited for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// With commands to do.
    pub busy: Counter,
    /// Of those, with commands held back by a closed CmdSN window.
    pub window_closed: Counter,
    /// Of those, in the middle of an arriving PDU or with much data unacknowledged by TCP.
    pub network: Counter,
}

impl Times {
    fn combine(&mut self, other: Self, join: fn(u64, u64) -> u64) {
        self.busy.0 = join(self.busy.0, other.busy.0);
        self.window_closed.0 = join(self.window_closed.0, other.window_closed.0);
        self.network.0 = join(self.network.0, other.network.0);
    }

    /// Takes in another connection's for the same period. They overlap, so the longer ones stand.
    pub fn overlay(&mut self, other: Self) {
        self.combine(other, Ord::max);
    }

    /// Adds those of a later period.
    pub fn append(&mut self, later: Self) {
        self.combine(later, u64::wrapping_add);
    }
}

/// A connection's counters. They run on across logins.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Bytes sent, with headers and digests.
    pub bytes_sent: Counter,
    /// Bytes received, with headers and digests.
    pub bytes_received: Counter,
    /// Header digests that did not match.
    pub header_digest_errors: Counter,
    /// Pings and task management requests that got no answer.
    pub timeouts: Counter,
    /// Commands that the SCSI error handler asked to abort.
    pub aborts: Counter,
    /// How often it has entered the full feature phase.
    pub logins: Counter,
    /// How often it, or an attempt to make it, has failed.
    pub failures: Counter,
    /// What it has waited for.
    pub times: Times,
    pdus: Counters<64>,
    steps: Counters<{ Step::ALL.len() }>,
    departures: Counters<{ Departure::ALL.len() }>,
    kinds_of_departure: Departures,
    /// Called for each step with the task's tag and the sequence number or offset concerned.
    trace: Option<(Tracer, u32)>,
}

/// Receives the caller's name for the session, a step, a task tag and a number.
pub type Tracer = fn(u32, Step, u32, u32);

impl Stats {
    /// Has every step reported to `tracer`, which must not block.
    pub fn trace_with(&mut self, tracer: Tracer, session: u32) {
        self.trace = Some((tracer, session));
    }

    /// Adds another connection's, apart from its times, its logins and its failures.
    pub fn merge(&mut self, other: &Self) {
        self.bytes_sent.merge(other.bytes_sent);
        self.bytes_received.merge(other.bytes_received);
        self.header_digest_errors.merge(other.header_digest_errors);
        self.timeouts.merge(other.timeouts);
        self.aborts.merge(other.aborts);
        self.pdus.merge(&other.pdus);
        self.steps.merge(&other.steps);
        self.departures.merge(&other.departures);
        for kind in other.kinds_of_departure.iter() {
            self.kinds_of_departure.insert(kind);
        }
    }

    /// How many PDUs with this opcode have passed, in either direction.
    pub fn pdus(&self, opcode: u8) -> u64 {
        self.pdus.get(opcode.into())
    }

    /// How often this step was taken.
    pub fn steps(&self, step: Step) -> u64 {
        self.steps.get(step as usize)
    }

    /// How often the target has departed from the RFC in this way.
    pub fn departures(&self, kind: Departure) -> u64 {
        self.departures.get(kind as usize)
    }

    /// The kinds of departure that have been seen.
    pub fn kinds_of_departure(&self) -> Departures {
        self.kinds_of_departure
    }

    /// Counts a departure.
    #[cold]
    pub fn note(&mut self, kind: Departure) {
        self.departures.bump(kind as usize);
        self.kinds_of_departure.insert(kind);
    }

    /// The counters of errors and of recovery, by name.
    pub fn recovery(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        let others = [
            ("header_digest_errors", self.header_digest_errors.0),
            ("timeouts", self.timeouts.0),
            ("aborts", self.aborts.0),
        ];
        let named = |step: Step| (step.name(), self.steps(step));
        others.into_iter().chain(Step::ALL.into_iter().map(named))
    }

    #[inline]
    pub(crate) fn count_pdu(&mut self, bhs: &Bhs) {
        self.pdus.bump(bhs.opcode().into());
        // The stock driver counts a status in a Data-In as a response too.
        if bhs.is_data_with_status() {
            self.pdus.bump(opcode::SCSI_RESPONSE.into());
        }
    }

    #[cold]
    pub(crate) fn record(&mut self, step: Step, itt: crate::itt::Itt, number: u32) {
        self.steps.bump(step as usize);
        if let Some((tracer, session)) = self.trace {
            tracer(session, step, itt.0, number);
        }
    }
}
