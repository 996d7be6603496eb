// SPDX-License-Identifier: GPL-2.0

//! Defines the names that are checked as they are read, so that an error can name the
//! line or the flag that is at fault.

use crate::abi::{self, Attribute, Kind};
use std::{fmt, str::FromStr};

/// Has serde read and write a type through its `FromStr` and `Display`.
macro_rules! as_text {
    ($type:ty) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    };
}
pub(crate) use as_text;

pub fn check(
    text: &str,
    what: &str,
    attribute: Attribute,
    is_allowed: fn(char) -> bool,
) -> Result<String, String> {
    let (Kind::Text(limit) | Kind::Binary(_, limit)) = attribute.kind else {
        return Err(format!("{what} is not text"));
    };
    if !(1..=usize::from(limit)).contains(&text.len()) {
        return Err(format!("{what} has 1 to {limit} bytes"));
    }
    match text.chars().find(|&c| !is_allowed(c)) {
        Some(c) => Err(format!("{what} cannot contain {c:?}")),
        None => Ok(text.to_owned()),
    }
}

macro_rules! name {
    ($type:ident, $what:literal, $attribute:expr, $is_allowed:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $type(pub String);

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                check(text, $what, $attribute, $is_allowed).map(Self)
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        as_text!($type);
    };
}

// Real targets have names that RFC 3722 forbids, with capitals or underscores.
name!(IscsiName, "an iSCSI name", abi::session::TARGET, |c| c
    .is_alphanumeric()
    || (c.is_ascii_punctuation() && !"\"'\\".contains(c)));
name!(
    Interface,
    "an interface name",
    abi::session::INTERFACE,
    |c| !c.is_control() && !c.is_whitespace() && !"/:".contains(c)
);
// It is also the name of a file.
name!(IfaceName, "an iface's name", abi::session::IFACE, |c| c
    .is_ascii_graphic()
    && c != '/');
name!(ChapName, "a CHAP name", abi::chap::NAME, |c| !c
    .is_control());

/// An ISID that a session of the kernel's can have: one of our own range, or one inherited from iscsid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionIsid(pub proto::login::Isid);

impl SessionIsid {
    /// Hashes `seed` into an ISID. The result must never change, as saved sessions depend on it.
    pub fn derived_from(seed: &str) -> Self {
        let hash = <sha2::Sha256 as sha2::Digest>::digest(seed);
        Self(proto::login::Isid::own([
            hash[0], hash[1], hash[2], hash[3], hash[4],
        ]))
    }
}

impl FromStr for SessionIsid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let isid = hex::FromHex::from_hex(text.trim_start_matches("0x").replace(':', ""))
            .map(proto::login::Isid);
        isid.ok()
            .filter(|isid| isid.is_own() || isid.is_iscsids())
            .map(Self)
            .ok_or("an ISID is 12 hexadecimal digits that begin with 80, or with 00023d if it was iscsid's")
    }
}

impl fmt::Display for SessionIsid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0 .0))
    }
}

as_text!(SessionIsid);
