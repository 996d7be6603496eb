// SPDX-License-Identifier: GPL-2.0

//! Parses and edits the versioned TOML of saved files. An error names its line, and quotes no secret.

use crate::{
    error::{Error, Result},
    input,
};

use serde::{de::DeserializeOwned, Deserialize, Serialize};
use std::{fmt::Display, path::Path};
use toml_edit::{DocumentMut, Item, Table, TableLike};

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

/// Makes the changes from `old` to `new` in `file`.
fn apply(file: &mut dyn TableLike, old: &dyn TableLike, new: &dyn TableLike) {
    for (key, _) in old.iter().filter(|(key, _)| !new.contains_key(key)) {
        file.remove(key);
    }
    for (key, item) in new.iter() {
        let empty = Table::new();
        let old_table = old.get(key).and_then(Item::as_table_like).unwrap_or(&empty);
        match (file.get_mut(key), item.as_table_like()) {
            (Some(place), Some(new)) if place.is_table_like() => {
                place
                    .as_table_like_mut()
                    .into_iter()
                    .for_each(|table| apply(table, old_table, new));
            }
            _ if !item.is_table()
                && old.get(key).map(Item::to_string) == Some(item.to_string()) => {}
            (Some(Item::Value(place)), _) => {
                if let Ok(mut value) = item.clone().into_value() {
                    *value.decor_mut() = place.decor().clone();
                    *place = value;
                }
            }
            _ => {
                file.remove(key);
                file.insert(key, item.clone());
            }
        }
    }
}

/// The `text` that describes `old`, edited so that it describes `new`. Comments stay.
pub fn amend<T: Serialize>(text: &str, old: &T, new: &T) -> Result<String> {
    // The parser's error would quote a line, which may have a secret.
    let parse = |text: &str| {
        text.parse::<DocumentMut>()
            .map_err(|_| Error::invalid("this is not TOML"))
    };
    let written = |content| parse(&toml::to_string(content).map_err(Error::invalid)?);
    let mut file = parse(text)?;
    apply(
        file.as_table_mut(),
        written(old)?.as_table(),
        written(new)?.as_table(),
    );
    Ok(file.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use toml::Table;

    #[test]
    fn an_amended_file_has_the_new_values_and_its_old_comments() {
        let files = [
            "# mine\nportal = 'a' # the array\nportals = ['b']\n[chap]\n# rotated in May\nsecret = 'x'\n",
            "# mine\nportal = 'a' # the array\nchap = { secret = { hex = '00' } }\nsettings.scan = true\n",
            "# mine\nportal = 'a' # the array\n[chap.secret]\nhex = '00'\n",
            "# mine\nportal = 'a' # the array\n",
        ];
        let wanted = [
            "portal = 'c'\n[chap]\nsecret = { hex = 'ff' }\ntarget_secret = { hex = 'fe' }\n[settings]\nerl = 1",
            "portal = 'a'\nportals = ['d']\n[chap]\nsecret = 'y'",
        ];
        for (text, new) in files.iter().flat_map(|file| wanted.map(|new| (file, new))) {
            let [old, new]: [Table; 2] = [text, new].map(|text| text.parse().unwrap());
            let amended = amend(text, &old, &new).unwrap();
            assert_eq!(amended.parse::<Table>().unwrap(), new, "{amended}");
            assert!(amended.starts_with("# mine") && amended.contains("# the array"));
            assert_eq!(
                amended.contains("rotated"),
                text.contains("rotated"),
                "{amended}"
            );
        }
    }
}
