// SPDX-License-Identifier: GPL-2.0

//! This module defines sequence numbers with the arithmetic of RFC 1982.
//!
//! They do not implement `Ord`, because their order is not transitive.

macro_rules! serial_number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u32);

        impl $name {
            /// The following number.
            #[inline]
            pub const fn next(self) -> Self {
                Self(self.0.wrapping_add(1))
            }

            /// The preceding number.
            #[inline]
            pub const fn previous(self) -> Self {
                Self(self.0.wrapping_sub(1))
            }

            /// How many steps lead from `earlier` to this number.
            #[inline]
            pub const fn since(self, earlier: Self) -> u32 {
                self.0.wrapping_sub(earlier.0)
            }

            /// Whether this number comes strictly before `other`. At a distance of exactly 2^31,
            /// which RFC 1982 leaves undefined, neither does.
            #[inline]
            pub const fn precedes(self, other: Self) -> bool {
                matches!(other.since(self), 1..=0x7fff_ffff)
            }
        }
    };
}

serial_number! {
    /// A command's number in its session.
    CmdSn
}

serial_number! {
    /// A response's number on its connection.
    StatSn
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_holds_across_the_wrap() {
        assert!(CmdSn(u32::MAX).precedes(CmdSn(0)));
        assert!(!CmdSn(0).precedes(CmdSn(u32::MAX)));
        assert!(!CmdSn(7).precedes(CmdSn(7)));
        assert_eq!(CmdSn(2).since(CmdSn(u32::MAX)), 3);
    }

    #[test]
    fn opposite_numbers_are_unordered() {
        assert!(StatSn(0).precedes(StatSn(0x7fff_ffff)));
        assert!(!StatSn(0).precedes(StatSn(0x8000_0000)));
        assert!(!StatSn(0x8000_0000).precedes(StatSn(0)));
    }
}
