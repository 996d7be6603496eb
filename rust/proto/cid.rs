// SPDX-License-Identifier: GPL-2.0

//! Names a session's connections by their CIDs, one at a time and in sets.

use core::ops::{Index, IndexMut};

/// The most connections that a session can have.
pub const MAX_CONNECTIONS: usize = 16;

/// A connection's ID, which is below [`MAX_CONNECTIONS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cid(u8);

impl Cid {
    /// The connection that logs the session in.
    pub const LEADING: Self = Self(0);

    /// Fails if `number` is too high.
    #[inline]
    pub fn new(number: u32) -> Option<Self> {
        (crate::usize_from(number) < MAX_CONNECTIONS).then_some(Self(number as u8))
    }

    /// All of them, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        CidSet(u16::MAX)
    }

    /// Its number.
    #[inline]
    pub fn number(self) -> u8 {
        self.0
    }

    /// Its place in an array.
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its bit in a [`CidSet`].
    #[inline]
    pub fn bit(self) -> u16 {
        1u16.wrapping_shl(self.0.into())
    }
}

/// Some connections, one bit for each. Iterating takes them out, lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CidSet(pub u16);

impl CidSet {
    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many there are.
    #[inline]
    pub fn size(self) -> u32 {
        self.0.count_ones()
    }

    /// Whether `cid` is among them.
    pub fn contains(self, cid: Cid) -> bool {
        self.0 & cid.bit() != 0
    }

    /// The others.
    pub fn without(self, cid: Cid) -> Self {
        Self(self.0 & !cid.bit())
    }

    /// These, or if there are none, `other`.
    pub fn or(self, other: Self) -> Self {
        if self.is_empty() {
            other
        } else {
            self
        }
    }

    /// The lowest.
    #[inline]
    pub fn first(self) -> Option<Cid> {
        Cid::new(self.0.trailing_zeros())
    }

    /// All of them, beginning with the one whose turn it is.
    #[inline]
    pub fn from_turn(self, turn: u32) -> impl Iterator<Item = Cid> {
        let skipped = crate::usize_from(turn.checked_rem(self.size()).unwrap_or(0));
        self.skip(skipped).chain(self.take(skipped))
    }
}

impl Iterator for CidSet {
    type Item = Cid;

    #[inline]
    fn next(&mut self) -> Option<Cid> {
        self.first().inspect(|&cid| *self = self.without(cid))
    }
}

impl FromIterator<Cid> for CidSet {
    fn from_iter<I: IntoIterator<Item = Cid>>(cids: I) -> Self {
        Self(cids.into_iter().fold(0, |bits, cid| bits | cid.bit()))
    }
}

/// A value for each connection that a session can have.
#[derive(Clone, Copy, Debug)]
pub struct PerConnection<T>(pub [T; MAX_CONNECTIONS]);

impl<T: Default> Default for PerConnection<T> {
    #[inline]
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> PerConnection<T> {
    /// The connections whose values pass `test`.
    pub fn those(&self, test: impl Fn(&T) -> bool) -> CidSet {
        let values = self.0.iter().rev();
        CidSet(values.fold(0, |bits, value| (bits << 1) | u16::from(test(value))))
    }
}

// The remainder changes no index. It shows the compiler that none is out of range.
#[allow(clippy::indexing_slicing)]
impl<T> Index<Cid> for PerConnection<T> {
    type Output = T;

    #[inline]
    fn index(&self, cid: Cid) -> &T {
        &self.0[cid.index() % MAX_CONNECTIONS]
    }
}

#[allow(clippy::indexing_slicing)]
impl<T> IndexMut<Cid> for PerConnection<T> {
    #[inline]
    fn index_mut(&mut self, cid: Cid) -> &mut T {
        &mut self.0[cid.index() % MAX_CONNECTIONS]
    }
}
