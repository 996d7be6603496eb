// SPDX-License-Identifier: GPL-2.0

//! Models TCP connections in virtual time. Either end can outlive the other.

use proto::cid::Cid;
use std::collections::VecDeque;

/// Bytes on their way, and a position in the initiator's stream: where they end, or in the other
/// direction how much they acknowledge.
pub struct Flight {
    pub arrival: u64,
    pub bytes: Vec<u8>,
    pub position: u64,
}

/// One direction of a connection.
#[derive(Default)]
pub struct Pipe {
    pub flights: VecDeque<Flight>,
    /// Nothing arrives before then.
    pub frozen_until: u64,
    is_broken: bool,
    /// When the reader learns of the end, after what is on its way.
    ends_at: Option<u64>,
}

impl Pipe {
    pub fn push(&mut self, flight: Flight) {
        if !self.is_broken {
            self.flights.push_back(flight);
        }
    }

    /// Takes nothing more. The reader learns of that at `ends_at`, or never.
    pub fn sever(&mut self, ends_at: Option<u64>) {
        if !std::mem::replace(&mut self.is_broken, true) {
            self.ends_at = ends_at;
        }
    }

    /// When the next bytes or the end arrive.
    pub fn next_arrival(&self) -> Option<u64> {
        let arrival = self.flights.front().map(|flight| flight.arrival);
        Some(arrival.or(self.ends_at)?.max(self.frozen_until))
    }

    fn has_news(&self, now: u64) -> bool {
        self.next_arrival().is_some_and(|arrival| arrival <= now)
    }

    pub fn poll(&mut self, now: u64) -> Option<Flight> {
        self.has_news(now).then(|| self.flights.pop_front())?
    }

    pub fn has_ended(&self, now: u64) -> bool {
        self.flights.is_empty() && self.has_news(now)
    }
}

#[derive(Default)]
pub struct Socket {
    /// The initiator's name for it, until the initiator closes it.
    pub cid: Option<Cid>,
    /// The target's name for it, until the target learns of its end.
    pub id: Option<usize>,
    /// The portal group that it leads to.
    pub group: u16,
    /// When the initiator's connect ends.
    pub connects_at: Option<u64>,
    pub to_target: Pipe,
    pub to_initiator: Pipe,
    /// How much of the initiator's stream the target has read.
    pub delivered: u64,
    /// How much TCP had acknowledged when more was first left waiting, and when that was.
    pub stuck: Option<(u64, u64)>,
    /// Whether a fault has ended it.
    pub is_cut: bool,
}

impl Socket {
    /// Whether the initiator has yet to notice that it is cut.
    pub fn is_cut_unnoticed(&self) -> bool {
        self.is_cut && self.cid.is_some()
    }

    pub fn next_event(&self, now: u64) -> Option<u64> {
        let arrivals = [
            self.connects_at,
            self.id.and(self.to_target.next_arrival()),
            self.cid.and(self.to_initiator.next_arrival()),
        ];
        arrivals
            .into_iter()
            .flatten()
            .filter(|&time| time > now)
            .min()
    }
}
