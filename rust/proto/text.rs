// SPDX-License-Identifier: GPL-2.0

//! Reads and writes the `key=value` text of Login and Text PDUs (RFC 7143, section 6.1).

use crate::u32_from;
use core::fmt;

const MAX_KEY_LEN: usize = 63;

/// What is wrong with a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextError {
    /// A pair has no `=`.
    NoSeparator,
    /// A key is empty or too long, or has a character that keys may not have.
    BadKey,
    /// The text does not fit its buffer.
    TooLong,
}

impl fmt::Display for TextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoSeparator => "a key has no value",
            Self::BadKey => "a key is not well formed",
            Self::TooLong => "the text is too long",
        })
    }
}

/// One key with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The value, which may be empty.
    pub value: &'a [u8],
}

impl<'a> Pair<'a> {
    /// Parses one pair, without its terminator.
    pub fn parse(item: &'a [u8]) -> Result<Self, TextError> {
        let (key, value) = split(item, b'=');
        let value = value.ok_or(TextError::NoSeparator)?;
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b".-+@_#".contains(byte);
        if !(1..=MAX_KEY_LEN).contains(&key.len()) || !key.iter().all(is_allowed) {
            return Err(TextError::BadKey);
        }
        Ok(Self { key, value })
    }

    /// Whether the value, read as a list, has `choice` in it.
    pub fn lists(&self, choice: &[u8]) -> bool {
        let mut items = self.value.split(|&byte| byte == b',');
        items.any(|item| item == choice)
    }
}

/// Returns what precedes the first `separator`, and what follows it if there is one.
pub(crate) fn split(text: &[u8], separator: u8) -> (&[u8], Option<&[u8]>) {
    let mut parts = text.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next())
}

/// The pairs of a text. Empty items, such as padding, are passed over.
pub fn pairs(text: &[u8]) -> impl Iterator<Item = Result<Pair<'_>, TextError>> {
    text.split(|&byte| byte == 0)
        .filter(|item| !item.is_empty())
        .map(Pair::parse)
}

/// The first well-formed pair with this key.
pub fn find<'a>(text: &'a [u8], key: &[u8]) -> Option<Pair<'a>> {
    pairs(text).flatten().find(|pair| pair.key == key)
}

/// Reads a decimal or hexadecimal constant.
pub fn number(value: &[u8]) -> Option<u32> {
    let (digits, radix) = match value {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits => (digits, 10),
    };
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u32, |total, &digit| {
        let digit = u32::from(hex_digit(digit)?);
        (digit < radix).then_some(total.checked_mul(radix)?.checked_add(digit)?)
    })
}

fn hex_digit(digit: u8) -> Option<u8> {
    match digit {
        b'0'..=b'9' => Some(digit & 0x0f),
        b'a'..=b'f' | b'A'..=b'F' => Some((digit & 0x0f).wrapping_add(9)),
        _ => None,
    }
}

fn base64_digit(digit: u8) -> Option<u8> {
    Some(match digit {
        b'A'..=b'Z' => digit.wrapping_sub(b'A'),
        b'a'..=b'z' => digit.wrapping_sub(b'a').wrapping_add(26),
        b'0'..=b'9' => digit.wrapping_sub(b'0').wrapping_add(52),
        b'+' => 62,
        b'/' => 63,
        _ => return None,
    })
}

/// Reads a hexadecimal or base64 constant into `buffer`, unless it is empty or does not fit.
pub fn binary<'a>(value: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // An odd number of hexadecimal digits begins with half a byte.
    let (digits, is_hex, mut pending) = match value {
        [b'0', b'x' | b'X', digits @ ..] => (digits, true, (u32_from(digits.len()) & 1) << 2),
        [b'0', b'b' | b'B', digits @ .., b'=', b'=']
        | [b'0', b'b' | b'B', digits @ .., b'=']
        | [b'0', b'b' | b'B', digits @ ..] => (digits, false, 0),
        _ => return None,
    };
    let (mut out, mut bits) = (Writer::new(buffer), 0u32);
    for &digit in digits {
        let (digit, width) = match is_hex {
            true => (hex_digit(digit)?, 4),
            false => (base64_digit(digit)?, 6),
        };
        bits = bits.wrapping_shl(width) | u32::from(digit);
        pending = pending.wrapping_add(width);
        if let Some(rest) = pending.checked_sub(8) {
            let [.., byte] = bits.wrapping_shr(rest).to_be_bytes();
            out.raw(&[byte]).ok()?;
            pending = rest;
        }
    }
    let length = out.length();
    buffer.get(..length).filter(|bytes| !bytes.is_empty())
}

/// Builds a text in the caller's buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Writer<'a> {
    /// Starts an empty text.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// How many bytes have been written.
    pub fn length(&self) -> usize {
        self.length
    }

    /// What has been written.
    pub fn text(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }

    /// Appends bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) -> Result<(), TextError> {
        let rest = self.buffer.get_mut(self.length..).unwrap_or_default();
        let room = rest.get_mut(..bytes.len()).ok_or(TextError::TooLong)?;
        room.iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        self.length = self.length.saturating_add(bytes.len());
        Ok(())
    }

    /// Appends formatted text.
    pub(crate) fn format(&mut self, text: fmt::Arguments<'_>) -> Result<(), TextError> {
        fmt::write(self, text).map_err(|_| TextError::TooLong)
    }

    /// Appends a pair.
    pub fn pair(&mut self, key: &[u8], value: &[u8]) -> Result<(), TextError> {
        let parts = [key, b"=", value, b"\0"];
        parts.into_iter().try_for_each(|part| self.raw(part))
    }

    /// Appends a pair with a binary value, in hexadecimal.
    pub fn binary(&mut self, key: &[u8], value: &[u8]) -> Result<(), TextError> {
        self.raw(key)?;
        self.raw(b"=0x")?;
        for byte in value {
            self.format(format_args!("{byte:02x}"))?;
        }
        self.raw(b"\0")
    }

    /// Appends a pair with a decimal value.
    pub fn number(&mut self, key: &[u8], value: u32) -> Result<(), TextError> {
        self.raw(key)?;
        self.format(format_args!("={value}\0"))
    }
}

impl fmt::Write for Writer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.raw(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::TestRunner};

    #[test]
    fn written_pairs_read_back() {
        let pair = ("[A-Z][a-zA-Z0-9._-]{0,20}", vec(1u8.., 0..40));
        let check = |written: Vec<(String, Vec<u8>)>| {
            let mut buffer = [0; 1024];
            let mut writer = Writer::new(&mut buffer);
            for (key, value) in &written {
                writer.pair(key.as_bytes(), value).unwrap();
            }
            let read: Vec<_> = pairs(&buffer)
                .map(|pair| pair.unwrap())
                .map(|pair| {
                    (
                        String::from_utf8_lossy(pair.key).into_owned(),
                        pair.value.to_vec(),
                    )
                })
                .collect();
            prop_assert_eq!(read, written);
            Ok(())
        };
        TestRunner::deterministic()
            .run(&vec(pair, 0..10), check)
            .unwrap();
    }

    #[test]
    fn bad_pairs_are_errors() {
        assert_eq!(Pair::parse(b"Key"), Err(TextError::NoSeparator));
        assert_eq!(Pair::parse(b"=1"), Err(TextError::BadKey));
        assert_eq!(Pair::parse(b"A\x1b[0m=1"), Err(TextError::BadKey));
        assert_eq!(
            Writer::new(&mut [0; 3]).pair(b"A", b"1"),
            Err(TextError::TooLong)
        );
    }

    #[test]
    fn binary_values_are_hexadecimal_or_base64_and_fit() {
        let read = |value: &str| binary(value.as_bytes(), &mut [0; 4]).map(<[u8]>::to_vec);
        assert_eq!(read("0x00fF"), Some(vec![0, 255]));
        assert_eq!(read("0X123"), Some(vec![1, 0x23]));
        assert_eq!(read("0bZm9vYg=="), Some(b"foob".to_vec()));
        assert_eq!(read("0B+/8="), Some(vec![0xfb, 0xff]));
        for bad in ["", "0x", "0b", "12", "0xg", "0x0102030405", "0bZ=9v"] {
            assert_eq!(read(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn numbers_are_decimal_or_hexadecimal_and_fit() {
        assert_eq!(number(b"4294967295"), Some(u32::MAX));
        assert_eq!(number(b"0X1f"), Some(31));
        for bad in ["", "0x", "4294967296", "1f", "-1", " 1"] {
            assert_eq!(number(bad.as_bytes()), None, "{bad:?}");
        }
    }
}
