// SPDX-License-Identifier: GPL-2.0

//! Keeps files in a folder, and replaces each in one step.

use crate::{
    error::{Error, Result},
    input,
    names::SessionIsid,
};
use serde::Serialize;
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

const SUFFIX: &str = ".toml";
pub const MAX_NAME: usize = 240;

pub fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || ".:@%+-_".contains(c)
}

/// A file's name for any text: the text itself, if that is safe.
pub fn name_for(name: &str) -> String {
    let plain = name.replace(|c| !is_name_character(c), "_");
    if plain == name && name.len() <= MAX_NAME && !name.starts_with('.') {
        return plain;
    }
    let start: String = plain.trim_start_matches('.').chars().take(48).collect();
    format!("{start}_{}", SessionIsid::derived_from(name))
}

/// The name and the path of each entry, in order. A folder that is not there has none.
pub fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let found = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        other => other.and_then(Iterator::collect::<io::Result<Vec<_>>>),
    };
    let mut entries: Vec<_> = (found
        .map_err(|error| Error::io(folder.display(), error))?
        .iter())
    .map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
    .collect();
    entries.sort();
    Ok(entries)
}

/// Makes the folders above a file, for their owner alone.
pub fn make_parent(file: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    (file.parent()).map_or(Ok(()), |folder| {
        builder.recursive(true).mode(0o700).create(folder)
    })
}

/// Replaces a file in one step, and durably. Only its owner can read it. It is written in the folder
/// `scratch` first, which must be on the same filesystem.
pub fn replace(path: &Path, text: &str, scratch: &Path) -> io::Result<()> {
    make_parent(path)?;
    let mut file = tempfile::NamedTempFile::new_in(scratch)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(path.parent().unwrap_or(scratch))?.sync_all()
}

pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::io(self.0.display(), error)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}{SUFFIX}"))
    }

    /// The file's text, if it is there.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name);
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| Error::io(path.display(), error))?,
        };
        if !metadata.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        input::read(&path).map(Some)
    }

    pub fn is_open_to_others(&self, name: &str) -> Result<bool> {
        let allows = |path: &Path, others: u32| {
            fs::metadata(path)
                .map(|metadata| metadata.mode() & others != 0)
                .map_err(|error| Error::io(path.display(), error))
        };
        Ok(allows(&self.path(name), 0o044)? && allows(&self.0, 0o011)?)
    }

    /// The names of the files, in order.
    pub fn names(&self) -> Result<Vec<String>> {
        let files = entries(&self.0)?.into_iter().map(|(file, _)| file);
        let mut names: Vec<_> = files
            .filter(|file| !file.starts_with('.'))
            .filter_map(|file| file.strip_suffix(SUFFIX).map(str::to_owned))
            .collect();
        names.sort();
        Ok(names)
    }

    pub fn put(&self, name: &str, content: &impl Serialize) -> Result {
        self.put_text(name, &toml::to_string(content).map_err(Error::invalid)?)
    }

    pub fn put_text(&self, name: &str, text: &str) -> Result {
        replace(&self.path(name), text, &self.0).map_err(|error| self.failed(error))
    }

    /// Deletes the file, and says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            other => other
                .and_then(|()| File::open(&self.0)?.sync_all())
                .map(|()| true)
                .map_err(|error| self.failed(error)),
        }
    }
}
