// SPDX-License-Identifier: GPL-2.0

//! Declares an enum from a table, for the enums whose variants are reported to the user.

/// Takes the enum's name and a row for each variant: the variant, its name and its meaning.
macro_rules! kinds {
    (
        $(#[$doc:meta])* $kind:ident:
        $($(#[$variant_doc:meta])* $variant:ident $name:literal $meaning:literal;)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $($(#[$variant_doc])* #[doc = concat!("Reported as \"", $meaning, "\".")] $variant,)*
        }

        impl $kind {
            /// Every variant, in the order of their discriminants.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// Its name, for programs.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it means, for the user.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

pub(crate) use kinds;
