// SPDX-License-Identifier: GPL-2.0

//! The names of a session's connections.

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
