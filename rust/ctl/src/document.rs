// SPDX-License-Identifier: GPL-2.0

//! Parses the versioned TOML of saved files. An error names its line, and quotes no secret.

use crate::{
    error::{Error, Result},
    input,
};

use serde::{de::DeserializeOwned, Deserialize};
use std::{fmt::Display, path::Path};

pub const VERSION: i64 = 1;

/// What is read first, because a later version may have keys that this one does not know.
#[derive(Deserialize)]
struct Outline {
    version: Option<toml::Spanned<i64>>,
}

fn explain(path: &Path, text: &str, error: &toml::de::Error) -> Error {
    // serde quotes a value of the wrong type, which may be a secret.
    let cause = match error.message().rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid type") => {
            format!("expected {expected}")
        }
        _ => error.message().trim().replace('\n', ": "),
    };
    let cause = cause.replace(
        "expected i64",
        "expected a whole number, without quotes or a unit",
    );
    let offset = error.span().map_or(0, |span| span.start);
    let cause = match text.get(offset..).and_then(|rest| rest.chars().next()) {
        // Text that is pasted from a web page has these, and they look like any other space.
        Some(space) if space.is_whitespace() && !space.is_ascii() => {
            format!("U+{:04X} must be a plain space", u32::from(space))
        }
        _ if cause.is_empty() => "this is not TOML".into(),
        _ => cause,
    };
    input::at_line(path, input::line_of(text, offset), cause)
}

pub fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    let outline: Outline = toml::from_str(text).map_err(|error| explain(path, text, &error))?;
    let Some(version) = outline.version else {
        let cause = format!("`version = {VERSION}` is missing");
        return Err(input::at_line(path, 1, cause));
    };
    let (line, found) = (
        input::line_of(text, version.span().start),
        version.into_inner(),
    );
    if found != VERSION {
        let cause = format!("this iscsictl reads version {VERSION}, and not {found}");
        return Err(input::at_line(path, line, cause));
    }
    toml::from_str(text).map_err(|error| explain(path, text, &error))
}

/// An error at the first line that begins with this key or table. It serves for the checks that
/// involve several keys, which serde cannot place.
pub fn at_key(path: &Path, text: &str, key: &str, cause: impl Display) -> Error {
    let has_key = |line: &str| line.trim_start_matches([' ', '\t', '[']).starts_with(key);
    input::at_line(path, 1 + text.lines().position(has_key).unwrap_or(0), cause)
}
