// SPDX-License-Identifier: GPL-2.0

//! This module tells a busy link from a dead one, and decides when to ping with a NOP-Out.

use crate::{
    failure::Failure,
    params::Keepalive,
    serial::CmdSn,
    time::{Instant, Millis},
};

/// Progress counts as recent for between one and two of these.
const EPOCH: Millis = Millis(2500);

/// No progress that is older than this counts as recent.
const RECENT: Millis = Millis(2 * EPOCH.0);

/// How long bytes or a ping may go unanswered before other connections are preferred.
const STALL: Millis = Millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Ping {
    #[default]
    None,
    Due,
    /// In the outgoing stream, up to the position `end`, after all commands before `cmd_sn`.
    Sent {
        at: Instant,
        end: u64,
        cmd_sn: CmdSn,
    },
}

#[derive(Debug, Default)]
pub(super) struct Liveness {
    heard_at: Instant,
    /// How much of the outgoing stream the peer's TCP has acknowledged, and when that last grew.
    acked: u64,
    acked_at: Instant,
    ping: Ping,
    ping_generation: u16,
    /// When the latest ping was sent that has been answered.
    pub(super) proven_at: Instant,
    /// When the wait for any sign of life began.
    suspect_since: Option<Instant>,
    /// Where the first ping of that wait ends in the outgoing stream.
    first_ping_end: Option<u64>,
    /// When the first ping since the last sign of life was sent.
    pinged_at: Option<Instant>,
    /// Since when TCP is known to have had bytes that the peer does not acknowledge.
    stuck_since: Option<Instant>,
    /// The session's CmdSN at the last tick, and the tick at which that last differed.
    cmd_sn: CmdSn,
    numbered_at: Instant,
    epoch_began: Instant,
    /// The oldest task that made progress in this epoch and in the one before.
    oldest_moving: [Option<u64>; 2],
}

impl Liveness {
    pub(super) fn acked(&self) -> u64 {
        self.acked
    }

    pub(super) fn silence(&self, now: Instant) -> Millis {
        now.since(self.heard_at)
    }

    pub(super) fn handle_traffic(&mut self, now: Instant) {
        self.heard_at = now;
        (self.suspect_since, self.pinged_at) = (None, None);
    }

    pub(super) fn handle_clock(&mut self, now: Instant, acked: u64) {
        if acked > self.acked {
            // The link works, and the ping is waiting its turn behind our own data. Later pings do
            // not count, because the TCP of a hung target acknowledges each of them.
            if self.first_ping_end.is_none_or(|end| self.acked < end) {
                self.suspect_since = self.suspect_since.and(Some(now));
            }
            (self.acked, self.acked_at, self.stuck_since) = (acked, now, None);
        }
        let age = now.since(self.epoch_began);
        if age >= EPOCH {
            let [current, _] = self.oldest_moving;
            self.oldest_moving = [None, current.filter(|_| age.0 < RECENT.0)];
            self.epoch_began = now;
        }
    }

    #[inline]
    pub(super) fn note_progress(&mut self, order: u64) {
        let [current, _] = &mut self.oldest_moving;
        *current = Some(current.map_or(order, |oldest| oldest.min(order)));
    }

    /// Whether the task with this order, or one ahead of it, made progress recently.
    pub(super) fn is_moving(&self, order: u64) -> bool {
        let mut moving = self.oldest_moving.iter().flatten();
        moving.any(|&oldest| oldest <= order)
    }

    /// The earliest time of any progress that still counts as recent.
    pub(super) fn recent_since(now: Instant) -> Instant {
        Instant(now.0.saturating_sub(RECENT.0))
    }

    pub(super) fn note_cmd_sn(&mut self, now: Instant, cmd_sn: CmdSn) {
        if core::mem::replace(&mut self.cmd_sn, cmd_sn) != cmd_sn {
            self.numbered_at = now;
        }
    }

    /// Whether any connection has started a command recently.
    pub(super) fn is_window_moving(&self, now: Instant) -> bool {
        now.since(self.numbered_at).0 < RECENT.0
    }

    pub(super) fn is_draining(&self, now: Instant) -> bool {
        now.since(self.acked_at) < EPOCH
    }

    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        keepalive: Keepalive,
    ) -> Result<(), Failure> {
        if keepalive.interval == Millis(0) || keepalive.timeout == Millis(0) {
            return Ok(());
        }
        match self.suspect_since {
            Some(since) if now.since(since) >= keepalive.timeout => {
                return Err(Failure::PingTimeout)
            }
            None if now.since(self.heard_at) >= keepalive.interval => {
                (self.suspect_since, self.first_ping_end) = (Some(now), None);
                self.ping = Ping::Due;
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether nothing has moved for a while, although something should have. `position` is the
    /// length of the outgoing stream.
    pub(super) fn poll_stall(&mut self, now: Instant, position: u64) -> bool {
        if position > self.acked {
            self.stuck_since.get_or_insert(now);
        }
        let is_stall = |since| now.since(since) >= STALL;
        self.stuck_since.is_some_and(is_stall) || self.pinged_at.is_some_and(is_stall)
    }

    /// Pings unless a ping is on its way out, to learn the target's sequence numbers.
    pub(super) fn probe(&mut self) {
        if !matches!(self.ping, Ping::Sent { end, .. } if self.acked < end) {
            self.ping = Ping::Due;
        }
    }

    pub(super) fn has_ping(&self) -> bool {
        self.ping != Ping::None
    }

    pub(super) fn awaits_reply(&self) -> bool {
        matches!(self.ping, Ping::Sent { .. })
    }

    #[inline]
    pub(super) fn is_ping_due(&self) -> bool {
        self.ping == Ping::Due
    }

    pub(super) fn ping_generation(&self) -> u16 {
        self.ping_generation
    }

    pub(super) fn next_ping_generation(&mut self) -> u16 {
        self.ping_generation = self.ping_generation.wrapping_add(1);
        self.ping_generation
    }

    pub(super) fn note_ping_sent(&mut self, now: Instant, end: u64, cmd_sn: CmdSn) {
        self.pinged_at.get_or_insert(now);
        self.first_ping_end.get_or_insert(end);
        self.ping = Ping::Sent {
            at: now,
            end,
            cmd_sn,
        };
    }

    /// Takes the reply to the latest ping, and returns the CmdSN that the ping carried.
    pub(super) fn finish_ping(&mut self) -> Option<CmdSn> {
        let Ping::Sent { at, cmd_sn, .. } = self.ping else {
            return None;
        };
        (self.ping, self.proven_at) = (Ping::None, at);
        Some(cmd_sn)
    }
}
