// SPDX-License-Identifier: GPL-2.0

//! Holds all that a session's connections share on the path of a command: a few words, and no lock.

use kernel::sync::atomic::{Atomic, Full, Relaxed};
use proto::{
    cid::{Cid, CidSet, MAX_CONNECTIONS},
    placement::{Choice, Load},
    usize_from,
    window::{Number, Numbers, Window},
};
use sys::atomic::Peek;

/// A word on a cache line of its own.
#[repr(align(64))]
struct CacheLine(Atomic<u32>);

impl Default for CacheLine {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl CacheLine {
    /// Adds to a set of connections. If that changes it, this is a full barrier.
    #[inline]
    fn insert(&self, cid: Cid) {
        let (bit, mut bits) = (u32::from(cid.bit()), self.0.peek());
        while bits & bit == 0 {
            match self.0.cmpxchg(bits, bits | bit, Full) {
                Ok(_) => return,
                Err(current) => bits = current,
            }
        }
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.0.peek() == 0
    }

    #[inline]
    fn take(&self) -> CidSet {
        match self.is_empty() {
            true => CidSet::default(),
            false => CidSet(self.0.xchg(0, Full) as u16),
        }
    }
}

struct SharedNumbers([Atomic<u32>; 3]);

impl Default for SharedNumbers {
    fn default() -> Self {
        Self([0; 3].map(Atomic::new))
    }
}

impl Numbers for SharedNumbers {
    #[inline]
    fn load(&self, number: Number) -> u32 {
        self.0.get(number as usize).map_or(0, Peek::acquire)
    }

    #[inline]
    fn replace(&self, number: Number, old: u32, new: u32) -> bool {
        self.0
            .get(number as usize)
            .is_some_and(|word| word.cmpxchg(old, new, Full).is_ok())
    }
}

/// A [`Choice`], on a cache line of its own.
#[repr(align(64))]
struct SharedChoice(Atomic<u64>);

impl Default for SharedChoice {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

#[derive(Default)]
pub(crate) struct Dispatch {
    numbers: SharedNumbers,
    choice: SharedChoice,
    turn: CacheLine,
    /// The connections that want to hear when the window opens.
    waiting: CacheLine,
    /// For each hardware queue, the connections that have commands of its current batch.
    unflushed: [CacheLine; MAX_CONNECTIONS],
}

impl Dispatch {
    #[inline]
    pub(crate) fn window(&self) -> Window<'_> {
        Window(&self.numbers)
    }

    pub(crate) fn publish(&self, choice: Choice) {
        if self.choice() != choice {
            self.choice.0.store(choice.0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn choice(&self) -> Choice {
        Choice(self.choice.0.peek())
    }

    /// The connection for a new command from this hardware queue.
    #[inline]
    pub(crate) fn choose(
        &self,
        queue: u32,
        is_polled: bool,
        is_write: impl FnOnce() -> bool,
        load: impl Fn(Cid) -> Load,
    ) -> Cid {
        self.choice().choose(
            queue,
            is_polled,
            is_write,
            || self.turn.0.fetch_add(1, Relaxed),
            load,
        )
    }

    /// The caller holds the connection's lock, which whoever flushes it takes afterwards.
    #[inline]
    pub(crate) fn note_unflushed(&self, queue: u32, cid: Cid) {
        if let Some(set) = self.unflushed.get(usize_from(queue)) {
            set.insert(cid);
        }
    }

    #[inline]
    pub(crate) fn take_unflushed(&self, queue: u32) -> CidSet {
        self.unflushed
            .get(usize_from(queue))
            .map(CacheLine::take)
            .unwrap_or_default()
    }

    /// The caller then looks at the window once more, so that one of the two sides sees the other.
    pub(crate) fn await_window(&self, cid: Cid) {
        self.waiting.insert(cid);
    }

    /// The connections to wake after the window may have opened. The first gets most of it, so they
    /// take turns at that.
    #[inline]
    pub(crate) fn poll_woken(&self) -> Option<impl Iterator<Item = Cid>> {
        (!self.waiting.is_empty() && self.window().is_open()).then(|| {
            let turn = self.numbers.load(Number::Next).wrapping_mul(0x9e37_79b9) >> 16;
            self.waiting.take().from_turn(turn)
        })
    }
}
