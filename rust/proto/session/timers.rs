// SPDX-License-Identifier: GPL-2.0

//! Holds the one table of a session's timers.
//!
//! A timer calls nothing when it expires. It only ends the caller's sleep, and the machine then looks
//! at the timers that matter in its state. The timers of tasks and pings are their connection's.

use crate::{
    cid::{Cid, MAX_CONNECTIONS},
    time::{Instant, Millis},
};
use core::ops::{Index, IndexMut};

/// How often to look while something is awaited that wakes nobody.
const QUICK_TICK: Millis = Millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    /// Until it expires, the connection does not connect, or does not act on its last Login Response.
    Pause(Cid),
    /// The connection's connect or login has taken too long.
    Attempt(Cid),
    /// Until it expires, the recovery of a lost connection takes no step (section 7.5).
    Time2Wait(Cid),
    /// The recovery of a lost connection has taken too long.
    Time2Retain(Cid),
    /// The session has never logged in, and is given up.
    FirstLogin,
    /// Until it expires, the next login is left to iscsid.
    Takeover,
    /// Commands have had their time to finish before the session's logout.
    Drain,
    /// A shutdown has waited long enough for a login.
    Shutdown,
    /// The target has noticed the loss of the old session by itself.
    OldSession,
    /// Stray packets have held up a closing session for long enough.
    StrayWrites,
    /// The session is to be destroyed.
    Destroy,
    /// The target's LUNs or their sizes may have changed.
    Scan,
    /// Something that wakes nobody may have happened.
    Look,
}

impl Timer {
    /// The session's timers come first, and then four for each connection.
    const OF_SESSION: usize = 9;
    const COUNT: usize = Self::OF_SESSION + 4 * MAX_CONNECTIONS;

    fn index(self) -> usize {
        let of = |cid: Cid, kind: usize| ((cid.index() << 2) | kind).wrapping_add(Self::OF_SESSION);
        match self {
            Self::Pause(cid) => of(cid, 0),
            Self::Attempt(cid) => of(cid, 1),
            Self::Time2Wait(cid) => of(cid, 2),
            Self::Time2Retain(cid) => of(cid, 3),
            Self::FirstLogin => 0,
            Self::Takeover => 1,
            Self::Drain => 2,
            Self::Shutdown => 3,
            Self::OldSession => 4,
            Self::StrayWrites => 5,
            Self::Destroy => 6,
            Self::Scan => 7,
            Self::Look => 8,
        }
    }
}

/// When each timer expires. One that has no time is stopped.
#[derive(Debug)]
pub(super) struct Timers([Option<Instant>; Timer::COUNT]);

impl Default for Timers {
    #[inline]
    fn default() -> Self {
        Self([None; Timer::COUNT])
    }
}

// The remainder changes no index. It shows the compiler that none is out of range.
#[allow(clippy::indexing_slicing)]
impl Index<Timer> for Timers {
    type Output = Option<Instant>;

    fn index(&self, timer: Timer) -> &Option<Instant> {
        &self.0[timer.index() % Timer::COUNT]
    }
}

#[allow(clippy::indexing_slicing)]
impl IndexMut<Timer> for Timers {
    fn index_mut(&mut self, timer: Timer) -> &mut Option<Instant> {
        &mut self.0[timer.index() % Timer::COUNT]
    }
}

impl Timers {
    /// Sets a timer, unless it is set to an earlier time.
    pub(super) fn advance(&mut self, timer: Timer, time: Instant) {
        self[timer] = Some(self[timer].map_or(time, |old| old.min(time)));
    }

    /// Sets a timer, unless it is set to a later time.
    pub(super) fn postpone(&mut self, timer: Timer, time: Instant) {
        self[timer] = self[timer].max(Some(time));
    }

    /// Stops the timers of one connection.
    pub(super) fn stop_all(&mut self, cid: Cid) {
        (self[Timer::Pause(cid)], self[Timer::Attempt(cid)]) = (None, None);
        (self[Timer::Time2Wait(cid)], self[Timer::Time2Retain(cid)]) = (None, None);
    }

    pub(super) fn look_soon(&mut self, now: Instant) {
        self.advance(Timer::Look, now.after(QUICK_TICK));
    }

    pub(super) fn is_running(&self, timer: Timer, now: Instant) -> bool {
        self[timer].is_some_and(|time| now < time)
    }

    pub(super) fn has_expired(&self, timer: Timer, now: Instant) -> bool {
        self[timer].is_some_and(|time| now >= time)
    }

    /// The first time after `then` at which a timer expires.
    pub(super) fn next(&self, then: Instant) -> Option<Instant> {
        let times = self.0.iter().flatten().copied();
        times.filter(|&time| time > then).min()
    }
}
