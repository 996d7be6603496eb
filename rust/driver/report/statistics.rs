// SPDX-License-Identifier: GPL-2.0

//! Adds up the counters that each of a session's connections keeps for itself, and describes them.

use super::fields::put_tcp;
use crate::{
    abi::{bucket, counter, pdus, statistics},
    clock::now,
    state::SessionState,
};
use kernel::prelude::*;
use proto::{
    latency::Histogram,
    pdu::opcode,
    stats::{Stats, Times},
};
use sys::netlink::GenlMessage;

/// The PDUs that are counted, in the order of both the class's counters and the netlink family's.
pub(crate) const SENT: [u8; 8] = [
    opcode::NOP_OUT,
    opcode::SCSI_COMMAND,
    opcode::TMF_REQUEST,
    opcode::LOGIN_REQUEST,
    opcode::TEXT_REQUEST,
    opcode::DATA_OUT,
    opcode::LOGOUT_REQUEST,
    opcode::SNACK,
];
pub(crate) const RECEIVED: [u8; 9] = [
    opcode::NOP_IN,
    opcode::SCSI_RESPONSE,
    opcode::TMF_RESPONSE,
    opcode::TEXT_RESPONSE,
    opcode::DATA_IN,
    opcode::LOGOUT_RESPONSE,
    opcode::R2T,
    opcode::ASYNC_MESSAGE,
    opcode::REJECT,
];

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) stats: Stats,
    pub(crate) outstanding: u32,
    /// SNACKs and retransmissions that have left inline, from softirq context and from a worker.
    pub(crate) recovery_pdus: [u64; 3],
}

pub(crate) fn totals(state: &SessionState) -> Totals {
    let mut totals = Totals::default();
    let mut longest = Times::default();
    for datamover in state.all_datamovers() {
        let mut guarded = datamover.lock();
        longest.overlay(core::mem::take(&mut guarded.state.stats().times));
        totals.stats.merge(guarded.state.stats());
        totals.outstanding = totals
            .outstanding
            .saturating_add(guarded.state.outstanding().into());
        for (sum, count) in totals.recovery_pdus.iter_mut().zip(guarded.recovery_pdus) {
            *sum = sum.wrapping_add(count.0);
        }
    }
    let times = &mut state.slow_path.lock().times;
    times.append(longest);
    totals.stats.times = *times;
    totals
}

fn latency(state: &SessionState) -> Histogram {
    let mut latency = Histogram::default();
    state
        .all_datamovers()
        .for_each(|datamover| latency.merge(&datamover.lock().latency));
    latency
}

fn put_pdus(out: &GenlMessage, stats: &Stats) -> Result {
    let opcodes = Iterator::chain(SENT.into_iter(), RECEIVED);
    let mut counts = pdus::ALL.iter().zip(opcodes);
    counts.try_for_each(|(&attribute, opcode)| match stats.pdus(opcode) {
        0 => Ok(()),
        count => out.uint(attribute, count),
    })
}

pub(super) fn put_statistics(out: &GenlMessage, state: &SessionState) -> Result {
    let slow_path = state.slow_path.lock();
    let machine = &slow_path.machine;
    out.uint(statistics::FAILED_LOGINS, machine.history().failed_logins.0)?;
    out.uint(statistics::LOGINS, machine.logins().into())?;
    out.uint(statistics::CLOCK_MS, machine.age(now()).0)?;
    drop(slow_path);
    let Totals {
        stats, outstanding, ..
    } = totals(state);
    out.u32(statistics::OUTSTANDING, outstanding)?;
    out.uint(statistics::COMMANDS, stats.pdus(opcode::SCSI_COMMAND))?;
    for (attribute, count) in [
        (statistics::BYTES_SENT, stats.bytes_sent),
        (statistics::BYTES_RECEIVED, stats.bytes_received),
        (statistics::BUSY_MS, stats.times.busy),
        (statistics::WINDOW_CLOSED_MS, stats.times.window_closed),
        (statistics::NETWORK_MS, stats.times.network),
    ] {
        out.uint(attribute, count.0)?;
    }
    for (name, count) in stats.recovery() {
        out.nest(statistics::RECOVERY, || {
            out.text(counter::NAME, name.as_bytes())
                .and_then(|()| out.uint(counter::COUNT, count))
        })?;
    }
    out.nest(statistics::PDUS, || put_pdus(out, &stats))?;
    let latency = latency(state);
    out.uint(statistics::LATENCY_SUM_US, latency.sum())?;
    for (limit, count) in latency.buckets() {
        out.nest(statistics::LATENCY, || {
            out.u32(bucket::LIMIT_US, limit)
                .and_then(|()| out.uint(bucket::COUNT, count))
        })?;
    }
    for datamover in state.all_datamovers() {
        let stream = datamover.lock().stream();
        if let Some(stream) = stream {
            return put_tcp(out, statistics::TCP, &stream.socket().info());
        }
    }
    Ok(())
}
