// SPDX-License-Identifier: GPL-2.0

//! Reads the small text files that people write.

use crate::{
    error::{Error, Result},
    names::IscsiName,
    secret::Secret,
};
use std::{
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAX_LENGTH: u64 = 64 << 10;

const INITIATOR_FILE: &str = "/etc/iscsi/initiatorname.iscsi";

/// An error that names a line, and never quotes it: it may hold a secret.
pub fn at_line(path: &Path, line: usize, cause: impl Display) -> Error {
    Error::invalid(format!("{}, line {line}: {cause}", path.display()))
}

pub fn line_of(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

fn read_from(path: &Path, source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(MAX_LENGTH + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::io(path.display(), error))?;
    if bytes.len() as u64 > MAX_LENGTH {
        return Err(Error::invalid(format!(
            "{} is longer than {MAX_LENGTH} bytes",
            path.display()
        )));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.find([char::REPLACEMENT_CHARACTER, '\0']) {
        Some(offset) => Err(at_line(
            path,
            line_of(&text, offset),
            "this is not UTF-8 text",
        )),
        None => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

/// The text of a file, with Unix line ends.
pub fn read(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(|error| Error::io(path.display(), error))?;
    read_from(path, file)
}

/// The same, or the text of standard input for `-`. Also returns the name to use in messages.
pub fn read_or_input(path: &Path) -> Result<(&Path, String)> {
    if path.as_os_str() != "-" {
        return Ok((path, read(path)?));
    }
    let name = Path::new("standard input");
    Ok((name, read_from(name, io::stdin())?))
}

/// The lines of an open-iscsi file that are neither empty nor comments, with their numbers.
pub fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// The key and the value of such a line.
pub fn assignment<'a>(path: &Path, number: usize, line: &'a str) -> Result<(&'a str, &'a str)> {
    match line.split_once('=') {
        Some((key, value)) if !key.is_empty() && !key.trim().contains(char::is_whitespace) => {
            Ok((key.trim(), value.trim()))
        }
        _ => Err(at_line(path, number, "expected `key = value`")),
    }
}

/// The number, the key and the value of each, for a file in which every line must be right.
pub fn assignments<'a>(path: &Path, text: &'a str) -> Result<Vec<(usize, &'a str, &'a str)>> {
    let split =
        |(number, line)| assignment(path, number, line).map(|(key, value)| (number, key, value));
    statements(text).map(split).collect()
}

/// `N` secrets, one to a line, from a file or from standard input for `-`.
pub fn secrets<const N: usize>(path: &Path, are_hex: bool) -> Result<[Secret; N]> {
    let (name, text) = read_or_input(path)?;
    parse_secrets(name, &text, are_hex)
}

fn parse_secrets<const N: usize>(path: &Path, text: &str, are_hex: bool) -> Result<[Secret; N]> {
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line): (usize, &str)| match line.trim() == line {
        _ if are_hex => Secret::from_hex(line).map_err(|cause| at_line(path, number, cause)),
        true => line.parse().map_err(|cause| at_line(path, number, cause)),
        false => Err(
            at_line(path, number, "the secret begins or ends with a space")
                .advise("remove it, or if it belongs to the secret, write a saved session by hand"),
        ),
    };
    let secrets = lines.map(parse).collect::<Result<Vec<Secret>>>()?;
    let found = secrets.len();
    secrets.try_into().map_err(|_| {
        Error::invalid(format!(
            "{}: expected {N} line(s) with a secret, and found {found}",
            path.display()
        ))
    })
}

fn parse_initiator(path: &Path, text: &str) -> Result<IscsiName> {
    let lines = assignments(path, text)?;
    let mut names = lines
        .iter()
        .filter(|(_, key, _)| key.eq_ignore_ascii_case("InitiatorName"));
    match (names.next(), names.next_back()) {
        (None, _) => Err(Error::invalid(format!(
            "{} has no InitiatorName",
            path.display()
        ))),
        (Some((.., first)), Some((line, _, last))) if first != last => {
            Err(at_line(path, *line, "a second InitiatorName"))
        }
        (Some((line, _, name)), _) => name.parse().map_err(|cause| at_line(path, *line, cause)),
    }
}

/// The name that open-iscsi uses, which targets know already.
pub fn default_initiator() -> Result<IscsiName> {
    let path = Path::new(INITIATOR_FILE);
    let advice =
        format!("pass --initiator, or as root write InitiatorName=iqn... to {INITIATOR_FILE}");
    read(path)
        .and_then(|text| parse_initiator(path, &text))
        .map_err(|error| error.advise(advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_and_line_ends_make_no_difference() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for bytes in [b"a\nb", &b"\xef\xbb\xbfa\r\nb"[..], b"a\rb", &utf16] {
            assert_eq!(read_from(Path::new("f"), bytes).unwrap(), "a\nb");
        }
        let error = read_from(Path::new("f"), &b"a\n\xe9"[..]).unwrap_err();
        assert_eq!(error.message, "f, line 2: this is not UTF-8 text");
        assert!(read_from(Path::new("f"), io::repeat(b'a')).is_err());
    }

    #[test]
    fn a_secret_is_one_line_and_is_never_quoted() {
        let one = |text| {
            parse_secrets::<1>(Path::new("f"), text, false)
                .map(|[secret]| secret.0)
                .map_err(|error| error.message)
        };
        assert_eq!(one("\nopen # sesame\n\n"), Ok("open # sesame".into()));
        assert_eq!(
            one("sesame \n"),
            Err("f, line 1: the secret begins or ends with a space".into())
        );
        assert_eq!(
            one("open\nsesame"),
            Err("f: expected 1 line(s) with a secret, and found 2".into())
        );
    }

    #[test]
    fn the_initiator_name_is_found_among_comments() {
        let name = |text| {
            parse_initiator(Path::new("f"), text)
                .map(|name| name.0)
                .map_err(|error| error.message)
        };
        assert_eq!(
            name("#InitiatorName=iqn.old\n InitiatorName = iqn.a:b \nInitiatorAlias=x y"),
            Ok("iqn.a:b".into())
        );
        assert_eq!(
            name("GenerateName=yes"),
            Err("f has no InitiatorName".into())
        );
        assert_eq!(
            name("InitiatorName=iqn.a\nInitiatorName=iqn.b"),
            Err("f, line 2: a second InitiatorName".into())
        );
        assert!(name("InitiatorName=\"iqn.a\"")
            .unwrap_err()
            .starts_with("f, line 1"));
    }
}
