// SPDX-License-Identifier: GPL-2.0

//! Chooses the connection that gets a new command.

use crate::cid::{Cid, CidSet};

/// A connection with no more than this outstanding keeps the commands of its CPUs. Past it, the
/// bandwidth of the others is worth more than a warm cache.
const KEEP_LOCAL: u32 = 256 << 10;

/// The bit of a load that says that the connection's socket is full.
const CONGESTED: u32 = 1 << 31;

/// How much a connection has to do, as a word that can be read without its lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Load(pub u32);

impl Load {
    /// Any congested connection counts as busier than any that is not.
    #[inline]
    pub fn new(bytes: u64, is_congested: bool) -> Self {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(!CONGESTED);
        Self(if is_congested {
            bytes | CONGESTED
        } else {
            bytes
        })
    }
}

/// A rule for choosing among connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// That of the hardware queue, unless it is busy.
    #[default]
    Cpu,
    /// Each in turn, unless it is congested.
    RoundRobin,
    /// The least busy.
    LeastBytes,
    /// The first.
    Failover,
}

impl Placement {
    /// All rules, in the order of their discriminants.
    pub const ALL: [Self; 4] = [
        Self::Cpu,
        Self::RoundRobin,
        Self::LeastBytes,
        Self::Failover,
    ];

    /// Picks one of `usable` for a command from hardware queue `queue`. `next_turn` counts up with
    /// each call.
    #[inline]
    fn choose(
        self,
        usable: CidSet,
        queue: u32,
        next_turn: impl FnOnce() -> u32,
        load: impl Fn(Cid) -> Load,
    ) -> Cid {
        let least = || usable.from_turn(queue).min_by_key(|&cid| load(cid));
        let unless_above = |turn, limit| {
            let first = usable.from_turn(turn).next();
            first.filter(|&cid| load(cid).0 <= limit).or_else(least)
        };
        let chosen = match self {
            _ if usable.0 & usable.0.wrapping_sub(1) == 0 => usable.first(),
            Self::Cpu => unless_above(queue, KEEP_LOCAL),
            Self::RoundRobin => unless_above(next_turn(), !CONGESTED),
            Self::LeastBytes => least(),
            Self::Failover => usable.first(),
        };
        chosen.unwrap_or(Cid::LEADING)
    }
}

/// All that is needed to choose a connection, in one word that a command can read without a lock.
///
/// The two low bytes are the usable connections, and the third is the [`Placement`]. The fourth is
/// zero, or one more than the CID of the connection that must take all writes. The next two are the
/// connections for polled I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Choice(pub u64);

impl Choice {
    const PLACEMENT: u64 = 0xff << 16;

    /// The last of the `working` connections are kept for the polled queues, but never the only one.
    pub(crate) fn new(
        working: CidSet,
        poll_queues: u8,
        placement: Placement,
        writer: Option<Cid>,
    ) -> Self {
        let usual = working.size().saturating_sub(poll_queues.into()).max(1);
        let polled: CidSet = working.skip(crate::usize_from(usual)).collect();
        let ([a, b], [c, d]) = (
            (working.0 & !polled.0).to_le_bytes(),
            polled.0.to_le_bytes(),
        );
        let writer = writer.map_or(0, |cid| cid.number().wrapping_add(1));
        Self(u64::from_le_bytes([
            a,
            b,
            placement as u8,
            writer,
            c,
            d,
            0,
            0,
        ]))
    }

    /// The connections that are kept for the commands of polled queues.
    #[inline]
    pub fn polled(self) -> CidSet {
        CidSet((self.0 >> 32) as u16)
    }

    /// The connection of the polled hardware queue with this number, unless it has to share the others.
    #[inline]
    pub fn polled_for(self, queue: u32) -> Option<Cid> {
        self.polled().from_turn(queue).next()
    }

    /// The connections that the other commands may go to.
    #[inline]
    pub fn usable(self) -> CidSet {
        CidSet(self.0 as u16)
    }

    /// The rule for choosing among them.
    #[inline]
    pub fn placement(self) -> Placement {
        let index = usize::from((self.0 >> 16) as u8);
        Placement::ALL.get(index).copied().unwrap_or_default()
    }

    /// The connection for every command that may change the medium, unless any will do.
    #[inline]
    pub fn writer(self) -> Option<Cid> {
        Cid::new(((self.0 >> 24) as u8).checked_sub(1)?.into())
    }

    /// Whether `cid` must not take a command, because the writes have been handed to another connection
    /// since it was chosen.
    #[inline]
    pub fn forbids(self, cid: Cid, is_write: impl FnOnce() -> bool) -> bool {
        self.writer().is_some_and(|writer| writer != cid) && is_write()
    }

    /// The connection for a new command from hardware queue `queue`. If that has just become
    /// unusable, the session passes the command on. `next_turn` counts up with each call.
    #[inline]
    pub fn choose(
        self,
        queue: u32,
        is_polled: bool,
        is_write: impl FnOnce() -> bool,
        next_turn: impl FnOnce() -> u32,
        load: impl Fn(Cid) -> Load,
    ) -> Cid {
        if self.0 & !Self::PLACEMENT == Cid::LEADING.bit().into() {
            return Cid::LEADING;
        }
        let writer = self.writer().filter(|_| is_write());
        match writer.or_else(|| is_polled.then(|| self.polled_for(queue))?) {
            Some(cid) => cid,
            None => self
                .placement()
                .choose(self.usable(), queue, next_turn, load),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Connection 1 is down. Returns the choices for queues and turns 0 to 3.
    fn choices(placement: Placement, loads: [Load; 4]) -> [u8; 4] {
        [0, 1, 2, 3].map(|turn| {
            let cid = placement.choose(CidSet(0b1101), turn, || turn, |cid| loads[cid.index()]);
            cid.number()
        })
    }

    #[test]
    fn each_rule_chooses_among_the_usable() {
        let light = [8192, 0, 4096, 65536].map(|bytes| Load::new(bytes, false));
        assert_eq!(choices(Placement::Cpu, light), [0, 2, 3, 0]);
        assert_eq!(choices(Placement::RoundRobin, light), [0, 2, 3, 0]);
        assert_eq!(choices(Placement::LeastBytes, light), [2; 4]);
        assert_eq!(choices(Placement::Failover, light), [0; 4]);
    }

    /// Returns the connections of a read from queues 0 to 3, of which the last two are polled.
    fn with_two_poll_queues(working: u16) -> [u8; 4] {
        let choice = Choice::new(CidSet(working), 2, Placement::Cpu, None);
        let idle = |_| Load::default();
        [0, 1, 2, 3].map(|queue| {
            choice
                .choose(queue, queue > 1, || false, || 0, idle)
                .number()
        })
    }

    #[test]
    fn polled_queues_have_connections_of_their_own_while_another_is_left() {
        assert_eq!(with_two_poll_queues(0b1111), [0, 1, 2, 3]);
        assert_eq!(with_two_poll_queues(0b1011), [0, 0, 1, 3]);
        assert_eq!(with_two_poll_queues(0b0110), [1, 1, 2, 2]);
        assert_eq!(with_two_poll_queues(0b0100), [2; 4]);
    }

    #[test]
    fn a_polled_write_keeps_to_the_connection_for_all_writes() {
        let choice = Choice::new(CidSet(0b11), 1, Placement::Cpu, Some(Cid::LEADING));
        let choose = |is_write| choice.choose(1, true, || is_write, || 0, |_| Load::default());
        assert_eq!(
            [true, false].map(|is_write| choose(is_write).number()),
            [0, 1]
        );
    }

    #[test]
    fn a_busy_or_congested_connection_is_passed_over() {
        let loads = [(1 << 20, false), (0, false), (512, true), (4096, false)]
            .map(|(bytes, is_congested)| Load::new(bytes, is_congested));
        assert_eq!(choices(Placement::Cpu, loads), [3; 4]);
        assert_eq!(choices(Placement::RoundRobin, loads), [0, 3, 3, 0]);
    }
}
