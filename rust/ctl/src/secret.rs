// SPDX-License-Identifier: GPL-2.0

//! Defines a CHAP secret, which is any bytes. It is written as text, or else as `{ hex = "..." }`.
//!
//! A text that begins with `0x` stays text, as it does in open-iscsi, LIO and tgt.

use crate::abi::{self, Kind};
use serde::{de, Deserialize, Deserializer, Serialize, Serializer};
use std::{fmt, str::FromStr};

/// It has neither `Debug` nor `Display`, so that it cannot end up in a message.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub Vec<u8>);

impl Secret {
    fn new(bytes: Vec<u8>) -> Result<Self, String> {
        let Kind::Binary(_, limit) = abi::chap::SECRET.kind else {
            unreachable!("the family has secrets as bytes")
        };
        match (1..=usize::from(limit)).contains(&bytes.len()) {
            true => Ok(Self(bytes)),
            false => Err(format!("a secret has 1 to {limit} bytes")),
        }
    }

    /// It may begin with `0x`, and have colons or spaces between its digits.
    pub fn from_hex(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text
            .strip_prefix("0x")
            .unwrap_or(&text)
            .replace([':', ' '], "");
        // The library's error would quote a character.
        let bytes = hex::decode(digits).map_err(|_| "expected pairs of hexadecimal digits")?;
        Self::new(bytes)
    }

    pub fn looks_like_hex(&self) -> bool {
        let digits = self.0.strip_prefix(b"0x");
        digits.is_some_and(|digits| hex::decode(digits).is_ok())
    }
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(text.into())
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.0) {
            Ok(text) if !text.contains(char::is_control) => to.serialize_str(text),
            _ => to.collect_map([("hex", hex::encode(&self.0))]),
        }
    }
}

/// serde's untagged enums would lose the cause of an error.
struct TextOrHex;

impl<'de> de::Visitor<'de> for TextOrHex {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or { hex = \"...\" }")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Secret, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<Secret, M::Error> {
        match (
            map.next_entry::<String, String>()?,
            map.next_key::<String>()?,
        ) {
            (Some((key, digits)), None) if key == "hex" => {
                Secret::from_hex(&digits).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("expected only the key `hex`")),
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrHex)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn read(value: &str) -> Result<Vec<u8>, String> {
        let table: Result<BTreeMap<String, Secret>, _> = toml::from_str(&format!("s = {value}"));
        table
            .map(|table| table["s"].0.clone())
            .map_err(|error| error.message().into())
    }

    #[test]
    fn only_the_key_hex_makes_a_secret_binary() {
        assert_eq!(read("'0x00ff'"), Ok(b"0x00ff".into()));
        for digits in ["00ff", "0x00FF", "0X00ff", " 00:ff "] {
            assert_eq!(read(&format!("{{ hex = '{digits}' }}")), Ok(vec![0, 255]));
        }
        for bad in [
            "{ hex = 'sesame' }",
            "{ hex = '0' }",
            "{ hex = '' }",
            "{ sesame = '00' }",
        ] {
            assert!(!read(bad).unwrap_err().contains("sesame"), "{bad}");
        }
    }

    #[test]
    fn any_bytes_read_back() {
        for bytes in [&b"plain"[..], b"\0\n", b"\xff\xfe", "é".as_bytes()] {
            let table = BTreeMap::from([("s".to_owned(), Secret(bytes.into()))]);
            let read: BTreeMap<_, _> = toml::from_str(&toml::to_string(&table).unwrap()).unwrap();
            assert!(read == table);
        }
    }
}
