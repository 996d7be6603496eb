// SPDX-License-Identifier: GPL-2.0

//! Saved sessions: a folder with one file for each.

use crate::{
    definition::Definition,
    error::{Error, Exit, Result},
    input,
    names::Isid,
    output,
};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
};

const SUFFIX: &str = ".toml";
const MAX_NAME: usize = 240;

pub struct Store {
    folder: PathBuf,
}

#[derive(Clone)]
pub struct Saved {
    pub name: String,
    pub definition: Definition,
}

impl Saved {
    /// A file without an ISID still gets the same one each time.
    pub fn isid(&self) -> Isid {
        self.definition
            .isid
            .unwrap_or_else(|| Isid::derived_from(&self.name))
    }
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || ".:@%+-_".contains(c)
}

/// The name for a session that is saved without one.
pub fn default_name(definition: &Definition) -> String {
    let Definition {
        target,
        portal,
        interface,
        source,
        ..
    } = definition;
    let mut name = format!("{target}@{}_{}", portal.host, portal.port);
    name.extend(interface.iter().map(|interface| format!("_{interface}")));
    name.extend(source.iter().map(|source| format!("_{source}")));
    let plain = name.replace(|c| !is_name_character(c), "_");
    if plain == name && name.len() <= MAX_NAME && !name.starts_with('.') {
        return name;
    }
    format!(
        "{}_{}",
        plain
            .trim_start_matches('.')
            .chars()
            .take(48)
            .collect::<String>(),
        Isid::derived_from(&name)
    )
}

/// Reads `3` or `session3`.
pub fn session_number(word: &str) -> Option<u32> {
    word.strip_prefix("session").unwrap_or(word).parse().ok()
}

pub fn check_name(name: &str) -> std::result::Result<String, String> {
    let is_plain = name.chars().all(is_name_character)
        && !name.starts_with('.')
        && !name.is_empty()
        && session_number(name).is_none();
    match is_plain && name.len() <= MAX_NAME {
        true => Ok(name.to_owned()),
        false => Err(format!("a name has up to {MAX_NAME} letters, digits and .:@%+-_, is not a session's number, and does not begin with a dot")),
    }
}

impl Store {
    pub fn new(configuration: PathBuf) -> Self {
        Self {
            folder: configuration.join("sessions"),
        }
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::io(self.folder.display(), error)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}{SUFFIX}"))
    }

    pub fn get(&self, name: &str) -> Result<Option<Saved>> {
        let path = self.path(name);
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| Error::io(path.display(), error))?,
        };
        if !metadata.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        let definition = Definition::from_toml(&path, &input::read(&path)?)?;
        let is_open = |mode: u32, others| mode & others != 0;
        let folder = fs::metadata(&self.folder).map_err(|error| self.failed(error))?;
        if definition.chap.is_some()
            && is_open(metadata.mode(), 0o044)
            && is_open(folder.mode(), 0o011)
        {
            output::note(format!(
                "others can read the secrets in {0}: run `chmod 600 {0}`",
                path.display()
            ));
        }
        Ok(Some(Saved {
            name: name.to_owned(),
            definition,
        }))
    }

    pub fn require(&self, name: &str) -> Result<Saved> {
        self.get(name)?.ok_or_else(|| {
            Error::new(Exit::NoSession, format!("no session is saved as {name}")).advise(
                "`iscsictl saved` lists them, and a URL has the form iscsi://HOST[:PORT]/TARGET",
            )
        })
    }

    /// Each saved session by name, or why its file cannot be read.
    pub fn all(&self) -> Result<Vec<Result<Saved>>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other
                .and_then(Iterator::collect::<io::Result<Vec<_>>>)
                .map_err(|error| self.failed(error))?,
        };
        let files = entries
            .iter()
            .map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut names: Vec<_> = files
            .filter(|file| !file.starts_with('.'))
            .filter_map(|file| file.strip_suffix(SUFFIX).map(str::to_owned))
            .collect();
        names.sort();
        Ok(names.iter().map(|name| self.require(name)).collect())
    }

    /// Replaces the file in one step, and durably. Only its owner can read it.
    pub fn put(&self, name: &str, definition: &Definition) -> Result {
        let text = definition.to_toml()?;
        let write = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(self.path(name))?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(|error| self.failed(error))
    }

    /// Says whether it was there.
    pub fn remove(&self, name: &str) -> Result<bool> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            other => other
                .and_then(|()| File::open(&self.folder)?.sync_all())
                .map(|()| true)
                .map_err(|error| self.failed(error)),
        }
    }
}
