// SPDX-License-Identifier: GPL-2.0

//! Gives the protocol's enumerations the words that flags, saved files and netlink use for them.

use clap::{builder::PossibleValue, ValueEnum};
use proto::{
    iser::Transport,
    login::{Algorithm, DigestChoice},
    placement::Placement,
};
use serde::{de::Error as _, Deserialize, Deserializer, Serialize, Serializer};

/// A value that is written as one of a few words. A file may use any letter case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word<T>(pub T);

/// Lists each variant with its word, and with its line in `--help` if it has one.
macro_rules! words {
    ($type:ident: $($variant:ident = $word:literal $(: $help:literal)?,)*) => {
        impl ValueEnum for Word<$type> {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Word($type::$variant)),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self.0 {
                    $($type::$variant => PossibleValue::new($word)$(.help($help))?,)*
                })
            }
        }
    };
}

words! { Algorithm: Md5 = "md5", Sha1 = "sha1", Sha256 = "sha256", Sha3_256 = "sha3-256", }
words! { DigestChoice:
    Off = "never": "Never use it",
    Allow = "allow": "Only if the target insists",
    Prefer = "prefer": "Unless the target refuses",
    Require = "require": "Fail the login without it",
}
words! { Placement:
    Cpu = "cpu": "That of the submitting CPU",
    RoundRobin = "round-robin": "Each in turn",
    LeastBytes = "least-bytes": "The one with the fewest bytes outstanding",
    Failover = "failover": "The first that is logged in",
}
words! { Transport:
    Tcp = "tcp": "iSCSI over TCP",
    Iser = "iser": "iSER over RDMA, or nothing. It needs the module ib_iser_rs",
    Auto = "auto": "iSER where that works, and otherwise TCP to the same portal",
}

impl<T> Serialize for Word<T>
where
    Self: ValueEnum,
{
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.to_possible_value().unwrap_or_default().get_name())
    }
}

impl<'de, T> Deserialize<'de> for Word<T>
where
    Self: ValueEnum,
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::from_str(&String::deserialize(from)?, true).map_err(|_| {
            let words = Self::value_variants()
                .iter()
                .filter_map(Self::to_possible_value);
            let words: Vec<_> = words.map(|word| format!("`{}`", word.get_name())).collect();
            D::Error::custom(format!("expected one of {}", words.join(", ")))
        })
    }
}
