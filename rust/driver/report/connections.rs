// SPDX-License-Identifier: GPL-2.0

//! Describes a session's connections.

use super::fields::{placement_number, put_endpoint, put_route, put_tcp, put_trouble};
use crate::{
    abi::{connection, session, ConnectionState},
    state::SessionState,
    transport::datamover::Datamover,
};
use kernel::prelude::*;
use proto::{cid::Cid, latency::coarsen, pdu::opcode, session::ConnectionActivity};
use sys::netlink::GenlMessage;

fn state_of(activity: ConnectionActivity) -> ConnectionState {
    match activity {
        ConnectionActivity::Waiting => ConnectionState::Waiting,
        ConnectionActivity::Connecting => ConnectionState::Connecting,
        ConnectionActivity::LoggingIn => ConnectionState::LoggingIn,
        ConnectionActivity::LoggedIn => ConnectionState::LoggedIn,
        ConnectionActivity::Stalled => ConnectionState::Stalled,
        ConnectionActivity::Recovering => ConnectionState::Recovering,
        ConnectionActivity::Removing => ConnectionState::Removing,
        ConnectionActivity::NotGranted => ConnectionState::NotGranted,
    }
}

pub(super) fn put_connections(out: &GenlMessage, state: &SessionState) -> Result {
    let choice = state.dispatch.choice();
    out.u32(session::PLACEMENT, placement_number(choice.placement()))?;
    for cid in Cid::all() {
        let slow_path = state.slow_path.lock();
        let Some((activity, route, &history)) = slow_path.machine.describe(cid) else {
            continue;
        };
        drop(slow_path);
        out.nest(session::CONNECTIONS, || {
            out.u32(connection::ID, cid.number().into())?;
            out.u32(connection::STATE, state_of(activity) as u32)?;
            out.flag(connection::POLLED, choice.polled().contains(cid))?;
            put_route(out, connection::ROUTE, &route)?;
            put_trouble(out, connection::ERROR, history.last_error)?;
            put_traffic(out, state.datamover(cid))?;
            state
                .datamover(cid)
                .map_or(Ok(()), |one| put_counters(out, one))
        })?;
    }
    Ok(())
}

/// These have no names and few buckets, so that 16 connections fit one message.
fn put_counters(out: &GenlMessage, datamover: &Datamover) -> Result {
    let mut guarded = datamover.lock();
    out.uint(connection::LATENCY_SUM_US, guarded.latency.sum())?;
    for count in coarsen(guarded.latency.buckets()) {
        out.uint(connection::LATENCY_COUNTS, count)?;
    }
    let stats = guarded.state.stats();
    out.uint(connection::LOGINS, stats.logins.0)?;
    out.uint(connection::FAILURES, stats.failures.0)?;
    let mut recovery = stats.recovery();
    recovery.try_for_each(|(_, count)| out.uint(connection::RECOVERY_COUNTS, count))
}

fn put_traffic(out: &GenlMessage, datamover: Option<&Datamover>) -> Result {
    let (mut commands, mut sent, mut received, mut outstanding) = (0, 0, 0, 0);
    if let Some(datamover) = datamover {
        let mut guarded = datamover.lock();
        let stats = guarded.state.stats();
        (sent, received) = (stats.bytes_sent.0, stats.bytes_received.0);
        commands = stats.pdus(opcode::SCSI_COMMAND);
        outstanding = guarded.state.outstanding();
        let (stream, addresses) = (guarded.stream(), guarded.addresses);
        drop(guarded);
        if let Some((local, peer)) = addresses {
            put_endpoint(out, connection::PEER, peer)?;
            put_endpoint(out, connection::LOCAL, local)?;
        }
        if let Some(stream) = stream {
            put_tcp(out, connection::TCP, &stream.socket().info())?;
            if let Some(cipher) = addresses.and_then(|(_, peer)| stream.socket().ipsec_cipher(peer))
            {
                out.text(connection::IPSEC_CIPHER, cipher.name())?;
            }
        }
    }
    out.u32(connection::OUTSTANDING, outstanding.into())?;
    out.uint(connection::COMMANDS, commands)?;
    out.uint(connection::BYTES_SENT, sent)?;
    out.uint(connection::BYTES_RECEIVED, received)
}
