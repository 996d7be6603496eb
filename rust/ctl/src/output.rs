// SPDX-License-Identifier: GPL-2.0

//! Prints lines, tables, JSON and errors. Control characters are escaped, so that text from a
//! target or a file cannot drive the terminal.

use crate::error::{Error, Exit, Result};
use serde::Serialize;
use std::{
    fmt::Display,
    io::{self, Write},
    sync::OnceLock,
    time::{Duration, UNIX_EPOCH},
};
use tabwriter::TabWriter;

/// The name that begins each message, if it is not `iscsictl`.
pub static PROGRAM: OnceLock<&str> = OnceLock::new();

/// Whether a terminal would obey this character, or reorder the text around it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each character that a terminal would obey.
fn replace_active(text: &str, with: fn(char) -> String) -> String {
    let one = |c| if is_active(c) { with(c) } else { c.into() };
    text.chars().map(one).collect()
}

pub fn escape(text: impl Display) -> String {
    replace_active(&text.to_string(), |c| c.escape_default().to_string())
}

pub fn raw(bytes: &[u8]) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(bytes)
        .and_then(|()| out.flush())
        .map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Error::new(Exit::Quiet, error),
            _ => Error::io("standard output", error),
        })
}

pub fn line(text: impl Display) -> Result {
    raw((escape(text) + "\n").as_bytes())
}

/// A line on standard error.
pub fn note(text: impl Display) {
    let program = PROGRAM.get().unwrap_or(&"iscsictl");
    let _ = writeln!(io::stderr(), "{program}: {}", escape(text));
}

/// Prints an error and its advice on standard error.
pub fn report(error: &Error) {
    if error.exit != Exit::Quiet {
        note(&error.message);
        error.advice.iter().for_each(note);
    }
}

/// Lets a command go on after one of its items has failed.
#[derive(Default)]
pub struct Failures(Option<Error>);

impl Failures {
    pub fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add(error)).ok()
    }

    pub fn add(&mut self, error: Error) {
        // Only the previous error is printed here. `finish` returns the last one to `main`.
        self.0.replace(error).inspect(report);
    }

    /// For a command that needs only some of its items. It fails only if it has none.
    pub fn finish_with<T>(self, items: Vec<T>) -> Result<Vec<T>> {
        match self.0 {
            Some(error) if items.is_empty() => return Err(error),
            last => last.iter().for_each(report),
        }
        Ok(items)
    }

    pub fn finish(self) -> Result {
        self.0.map_or(Ok(()), Err)
    }
}

/// One line of JSON.
pub fn json(value: &impl Serialize) -> Result {
    let text = serde_json::to_string(value).map_err(|error| Error::new(Exit::Other, error))?;
    // JSON allows some of these characters unescaped.
    line(replace_active(&text, |c| {
        format!("\\u{:04x}", u32::from(c))
    }))
}

/// Prints aligned columns. Without rows, not even the heading is printed.
pub fn table<const N: usize>(
    heading: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result {
    table_without_last(0, heading, rows)
}

/// Prints a table without this many of its last columns.
pub fn table_without_last<const N: usize>(
    hidden: usize,
    heading: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result {
    let mut rows = rows.into_iter().peekable();
    let heading = rows.peek().and(heading).map(|row| row.map(String::from));
    let mut writer = TabWriter::new(Vec::new());
    let failed = |error| Error::io("a table", error);
    for row in heading.into_iter().chain(rows) {
        let cells = &row.map(escape)[..N - hidden];
        writeln!(writer, "{}", cells.join("\t")).map_err(failed)?;
    }
    raw(&writer
        .into_inner()
        .map_err(|error| failed(io::Error::other(error.to_string())))?)
}

/// Joins the items, or gives `otherwise` if there are none.
pub fn list_or(otherwise: &str, separator: &str, items: impl Iterator<Item: Display>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    match items.is_empty() {
        true => otherwise.into(),
        false => items.join(separator),
    }
}

pub fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.into()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn time(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

pub fn microseconds(count: u32) -> String {
    match count {
        0..1000 => format!("{count} us"),
        1000..1_000_000 => format!("{:.1} ms", f64::from(count) / 1e3),
        _ => format!("{:.1} s", f64::from(count) / 1e6),
    }
}

pub fn bytes(count: u64) -> String {
    let step = (count.max(1).ilog2() / 10).min(5);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][step as usize];
    let decimals = usize::from(step > 0);
    format!(
        "{:.decimals$} {unit}",
        count as f64 / 1024f64.powi(step as i32)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(
            escape("é\x1b[2J\n\t\u{9b}\u{202e}"),
            r"é\u{1b}[2J\n\t\u{9b}\u{202e}"
        );
    }

    #[test]
    fn sizes_have_binary_units() {
        assert_eq!(
            [0, 1023, 1536, 1 << 40].map(bytes),
            ["0 B", "1023 B", "1.5 KiB", "1.0 TiB"]
        );
    }
}
