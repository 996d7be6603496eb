// SPDX-License-Identifier: GPL-2.0

//! Holds the keys and values of one record, and checks a value that is to be changed.

use super::keys::{other_form, Key, Schema, Values, LOG_FREQUENCY};
use crate::{error::Result, input, secret::Secret};
use std::{collections::BTreeMap, fmt::Display, path::Path};

/// The release of open-iscsi whose records and output these are.
pub const VERSION: &str = "2.1.11";

/// How iscsiadm prints a value that is not set, and a secret.
pub const EMPTY: &str = "<empty>";
pub const MASK: &str = "********";

/// open-iscsi has no room for a longer value, even under a key that it does not know.
const MAX_VALUE: usize = 255;

#[derive(Clone)]
pub struct DbRecord {
    schema: Schema,
    /// What differs from the defaults. The keys of another release of open-iscsi are kept too.
    values: BTreeMap<String, String>,
}

/// The value as open-iscsi spells it, which it has to be for open-iscsi to read it.
fn check(values: Values, value: &str) -> Result<String, String> {
    let spell = |words: &[&'static str], word: &str| {
        let found = words.iter().find(|known| known.eq_ignore_ascii_case(word));
        let expected = || format!("Expected one of: {}.", words.join(" "));
        found.copied().ok_or_else(expected)
    };
    match values {
        Values::Fixed => Err("It is used to look up the record and cannot be changed.".into()),
        Values::Number => (value.trim().parse::<i32>().map(|number| number.to_string()))
            .map_err(|_| "Expected a whole number.".into()),
        Values::OneOf(words) => spell(words, &value.replace(' ', "")).map(Into::into),
        Values::SomeOf(words) => (value.split(',').map(|word| spell(words, word.trim())))
            .collect::<Result<Vec<_>, _>>()
            .map(|words| words.join(",")),
        _ if value == EMPTY => Ok(String::new()),
        Values::HexSecret if value.is_empty() => Ok(String::new()),
        Values::HexSecret => match Secret::from_hex(value) {
            Ok(Secret(bytes)) if bytes.len() <= MAX_VALUE / 2 => Ok(hex::encode(bytes)),
            Ok(_) => Err(format!("It is longer than {} bytes.", MAX_VALUE / 2)),
            Err(cause) => Err(format!("It is not a binary secret: {cause}.")),
        },
        _ if value.len() > MAX_VALUE => Err(format!("It is longer than {MAX_VALUE} bytes.")),
        _ if value.trim() != value || value.contains(char::is_control) => {
            Err("A record cannot hold a control character, or a space at either end.".into())
        }
        Values::Text | Values::Secret => Ok(value.into()),
    }
}

impl DbRecord {
    pub fn new(schema: Schema) -> Self {
        Self {
            schema,
            values: BTreeMap::new(),
        }
    }

    pub fn parse(schema: Schema, path: &Path, text: &str) -> Result<Self> {
        let mut this = Self::new(schema);
        for (_, key, value) in input::assignments(path, text)? {
            // Some releases write a secret's length, which would be wrong after a change.
            if !key.ends_with("_length") && !value.is_empty() && value != EMPTY {
                this.set(key, value);
            }
        }
        Ok(this)
    }

    fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.schema.iter().copied().flatten()
    }

    pub fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys().find(|key| key.name == name)
    }

    /// An empty text if the key has neither a value nor a default.
    pub fn get(&self, name: &str) -> &str {
        match self.values.get(name) {
            Some(value) => value,
            None => self.key(name).map_or("", |key| key.default),
        }
    }

    /// A value that is no count stands for the default.
    pub fn count(&self, name: &str) -> u32 {
        let default = || self.key(name)?.default.parse().ok();
        self.get(name).parse().ok().or_else(default).unwrap_or(0)
    }

    pub fn set(&mut self, name: &str, value: impl Display) {
        self.values.insert(name.into(), value.to_string());
    }

    /// Whether the key has a value, which for a secret can be in either form.
    pub fn has(&self, name: &str) -> bool {
        !(self.get(name).is_empty() && self.get(&other_form(name)).is_empty())
    }

    /// Sets a value that a user has given. The error does not quote it, as it may be a secret.
    pub fn update(&mut self, name: &str, value: &str) -> Result<(), String> {
        let refuse = |cause: &str| format!("Cannot modify {name}. {cause}");
        let key = self.key(name).ok_or(refuse("Invalid param name."))?;
        let value = check(key.values, value).map_err(|cause| refuse(&cause))?;
        if matches!(key.values, Values::Secret | Values::HexSecret) && !value.is_empty() {
            self.values.remove(&other_form(name));
        }
        self.set(name, value);
        Ok(())
    }

    /// Sets a secret as text if a record can hold it so, and otherwise in hexadecimal.
    pub fn update_secret(&mut self, name: &str, bytes: &[u8]) -> Result<(), String> {
        match std::str::from_utf8(bytes) {
            Ok(text) if ![EMPTY, MASK].contains(&text) && self.update(name, text).is_ok() => Ok(()),
            _ => self.update(&other_form(name), &hex::encode(bytes)),
        }
    }

    /// Takes all values of an iface.
    pub fn bind(&mut self, iface: &Self) {
        self.values.retain(|key, _| !key.starts_with("iface."));
        self.values.extend(iface.values.clone());
    }

    /// `shown` gives the text for a key's value, or nothing to leave the key out.
    fn lines<'a>(&'a self, shown: impl Fn(&str, &'a str) -> Option<&'a str>) -> Vec<String> {
        let known = self.keys().map(|key| key.name);
        let others =
            (self.values.keys().map(String::as_str)).filter(|name| self.key(name).is_none());
        let line = |name| Some(format!("{name} = {}", shown(name, self.get(name))?));
        let mut lines = vec![format!("# BEGIN RECORD {VERSION}")];
        lines.extend(known.filter_map(line));
        lines.extend(others.filter_map(line));
        lines.push("# END RECORD".into());
        lines
    }

    /// The text of the record's file.
    pub fn file_text(&self) -> String {
        let is_unasked = |name: &str| name == LOG_FREQUENCY && !self.values.contains_key(name);
        let lines =
            self.lines(|name, value| (!value.is_empty() && !is_unasked(name)).then_some(value));
        lines.join("\n") + "\n"
    }

    /// The lines that `iscsiadm -o show` prints, with no secret in them.
    pub fn listing(&self) -> Vec<String> {
        self.lines(|name, value| match value {
            "" if self.key(name).map(|key| key.values) == Some(Values::HexSecret) => None,
            "" => Some(EMPTY),
            _ if name.contains("password") => Some(MASK),
            _ => Some(value),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::keys::{CHAP_ALGORITHMS, NODE, STARTUP, TARGET};

    const PASSWORD: &str = "node.session.auth.password";
    const HEX: &str = "node.session.auth.password_hex";

    #[test]
    fn a_value_is_stored_as_open_iscsi_spells_it() {
        let mut record = DbRecord::new(NODE);
        for (key, value, stored) in [
            (STARTUP, "Automatic", "automatic"),
            (CHAP_ALGORITHMS, "sha256, md5", "SHA256,MD5"),
            (
                "node.conn[0].iscsi.DataDigest",
                "crc32c, none",
                "CRC32C,None",
            ),
            ("node.session.timeo.replacement_timeout", "-01", "-1"),
            (PASSWORD, "a # b = c", "a # b = c"),
            (PASSWORD, EMPTY, ""),
            (HEX, "0x00:FF", "00ff"),
        ] {
            record.update(key, value).unwrap();
            let read = DbRecord::parse(NODE, "f".as_ref(), &record.file_text()).unwrap();
            assert_eq!(read.get(key), stored);
        }
    }

    #[test]
    fn a_value_that_would_not_read_back_is_refused_without_being_quoted() {
        let mut record = DbRecord::new(NODE);
        for (key, value) in [
            (PASSWORD, "sesame\nnode.session.auth.authmethod = None"),
            (PASSWORD, "sesame "),
            (HEX, "sesame"),
            (HEX, &"ff".repeat(128)),
            (PASSWORD, &"sesame".repeat(50)),
            (CHAP_ALGORITHMS, "MD5,sesame"),
            ("node.session.cmds_max", "sesame"),
            (TARGET, "sesame"),
            ("node.other", "sesame"),
        ] {
            let cause = record.update(key, value).unwrap_err();
            assert!(cause.contains(key) && !cause.contains("sesame"), "{cause}");
        }
        assert_eq!(record.file_text(), DbRecord::new(NODE).file_text());
    }

    #[test]
    fn a_secret_has_one_form_at_a_time() {
        let mut record = DbRecord::new(NODE);
        assert!(!record.has(PASSWORD) && !record.listing().concat().contains(HEX));
        for (bytes, forms) in [
            (&b"\xff\n"[..], ["", "ff0a"]),
            (b"0xff", ["0xff", ""]),
            (b"a ", ["", "6120"]),
        ] {
            record.update_secret(PASSWORD, bytes).unwrap();
            assert_eq!([PASSWORD, HEX].map(|key| record.get(key)), forms);
            assert!(record.has(PASSWORD));
        }
        assert!(record.listing().contains(&format!("{HEX} = {MASK}")));
        record.update(PASSWORD, "").unwrap();
        assert_eq!(record.get(HEX), "6120");
        record.update(HEX, "").unwrap();
        assert!(!record.has(PASSWORD));
    }

    #[test]
    fn unknown_keys_are_kept_and_secrets_are_not_listed() {
        let text = format!("node.newer = 1\n{PASSWORD} = sesame\n{PASSWORD}_length = 6\n");
        let record = DbRecord::parse(NODE, "f".as_ref(), &text).unwrap();
        assert!(record
            .file_text()
            .ends_with("node.newer = 1\n# END RECORD\n"));
        assert!(!record.file_text().contains("_length"));
        assert!(!record.file_text().contains(LOG_FREQUENCY));
        assert!(!record.listing().concat().contains("sesame"));
    }
}
