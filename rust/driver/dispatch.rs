// SPDX-License-Identifier: GPL-2.0

//! All that a session's connections share on the path of a command: a few words, and no lock.

use kernel::sync::atomic::{Atomic, Full, Relaxed};
use proto::{
    bundle::Bundle,
    cid::{Cid, CidSet, MAX_CONNECTIONS},
    placement::{Load, Placement},
    usize_from,
    window::{Number, Numbers, Window},
};
use sys::atomic::Peek;

/// The byte of [`Dispatch::choice`] that holds a [`Placement`].
const PLACEMENT: u32 = 0xff << 16;

/// A word on a cache line of its own.
#[repr(align(64))]
struct Apart(Atomic<u32>);

impl Default for Apart {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Apart {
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

#[derive(Default)]
pub(crate) struct Dispatch {
    numbers: SharedNumbers,
    /// The usable connections. The third byte has the rule for choosing one, and the fourth is zero,
    /// or one more than the number of the connection that must take all writes.
    choice: Apart,
    turn: Apart,
    /// The connections that want to hear when the window opens.
    waiting: Apart,
    /// For each hardware queue, the connections that have commands of its current batch.
    unflushed: [Apart; MAX_CONNECTIONS],
}

impl Dispatch {
    #[inline]
    pub(crate) fn window(&self) -> Window<'_> {
        Window(&self.numbers)
    }

    pub(crate) fn publish(&self, bundle: &Bundle) {
        let [low, high] = bundle.usable().0.to_le_bytes();
        let writer = bundle
            .writer()
            .map_or(0, |cid| cid.number().wrapping_add(1));
        let choice = u32::from_le_bytes([low, high, bundle.placement() as u8, writer]);
        if self.choice.0.peek() != choice {
            self.choice.0.store(choice, Relaxed);
        }
    }

    /// The connection for a new command. One that has just become unusable passes it on.
    #[inline]
    pub(crate) fn choose(
        &self,
        queue: u32,
        is_write: impl FnOnce() -> bool,
        load: impl Fn(Cid) -> Load,
    ) -> Cid {
        let choice = self.choice.0.peek();
        if choice & !PLACEMENT == Cid::LEADING.bit().into() {
            return Cid::LEADING;
        }
        if let Some(writer) = self.writer().filter(|_| is_write()) {
            return writer;
        }
        let placement = Placement::ALL
            .get(usize_from((choice & PLACEMENT) >> 16))
            .copied();
        let next_turn = || self.turn.0.fetch_add(1, Relaxed);
        placement
            .unwrap_or_default()
            .choose(CidSet(choice as u16), queue, next_turn, load)
    }

    /// See [`Bundle::writer`].
    #[inline]
    pub(crate) fn writer(&self) -> Option<Cid> {
        Cid::new((self.choice.0.peek() >> 24).checked_sub(1)?)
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
            .map(Apart::take)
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
