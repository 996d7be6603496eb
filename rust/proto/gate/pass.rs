// SPDX-License-Identifier: GPL-2.0

//! This module defines the word that lets a disk's commands through the gate without a lock.

use crate::time::{Instant, Millis};

/// On a target that remaps LUNs silently, a disk is checked again after it has had no command for
/// this long. A busy one learns of the change from LOGICAL UNIT NOT SUPPORTED.
pub(super) const IDLE: Millis = Millis(50);

/// How far ahead of ours another CPU's reading of the clock may be.
const SKEW: u32 = 20;

/// Counts the events, in any session, after which some disk may have to be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(pub u32);

impl Generation {
    /// Never zero or two, which are [`Pass::UNGUARDED`] and [`Pass::NONE`].
    #[inline]
    fn bits(self) -> u32 {
        (self.0 << 1) | 1
    }
}

/// The [`Generation`] in which a disk was last found to need nothing. If the pass also expires, its
/// upper half is the time of the disk's latest command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass(pub u64);

impl Pass {
    /// That of a device which has no [`Unit`](super::Unit), such as a tape.
    pub const UNGUARDED: Self = Self(0);
    /// It lets nothing through.
    pub const NONE: Self = Self(2);

    pub(super) fn lasting(generation: Generation) -> Self {
        Self(generation.bits().into())
    }

    #[inline]
    pub(super) fn expiring(generation: Generation, now: Instant) -> Self {
        Self(((now.0 | 1) << 32) | u64::from(generation.bits()))
    }

    #[inline]
    pub(super) fn is_fresh(self, now: Instant) -> bool {
        let stamp = (self.0 >> 32) as u32;
        let idle = (now.0 as u32).wrapping_add(SKEW).wrapping_sub(stamp);
        stamp != 0 && idle < (IDLE.0 as u32).wrapping_add(SKEW)
    }

    /// If it lets a command through, the pass for the next one. The caller must have read
    /// `generation` under the lock of the connection that is to take the command.
    #[inline]
    pub fn renew(self, generation: Generation, now: Instant) -> Option<Self> {
        if self == Self::lasting(generation) || self == Self::UNGUARDED {
            return Some(self);
        }
        (self.0 as u32 == generation.bits() && self.is_fresh(now))
            .then(|| Self::expiring(generation, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_only_in_its_generation() {
        for number in [0, 1, u32::MAX] {
            let (own, next) = (Generation(number), Generation(number.wrapping_add(1)));
            let (pass, now) = (Pass::lasting(own), Instant(1 << 40));
            assert_eq!(
                (pass.renew(own, now), pass.renew(next, now)),
                (Some(pass), None)
            );
            assert_eq!(Pass::NONE.renew(own, now), None);
            assert_eq!(Pass::UNGUARDED.renew(own, now), Some(Pass::UNGUARDED));
        }
    }

    #[test]
    fn an_expiring_pass_lasts_while_it_is_used_even_across_the_wrap() {
        let (generation, mut now) = (Generation(3), Instant((1 << 32) - 200));
        let mut pass = Pass::expiring(generation, now);
        for _ in 0..10 {
            now = now.after(Millis(40));
            pass = pass.renew(generation, now).unwrap();
        }
        assert_eq!(pass.renew(generation, now.after(Millis(52))), None);
        assert_eq!(pass.renew(Generation(4), now), None);
    }
}
