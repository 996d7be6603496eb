// SPDX-License-Identifier: GPL-2.0

//! Saves and reads sessions, one file for each.

use crate::{
    definition::Definition,
    document,
    error::{Error, Exit, Result},
    folder::{self, is_name_character, Folder, MAX_NAME},
    names::SessionIsid,
    output::{self, Failures},
    session::SessionReport,
};
use std::{collections::HashMap, path::PathBuf};

pub struct Store {
    folder: Folder,
}

#[derive(Clone)]
pub struct Saved {
    pub name: String,
    pub definition: Definition,
}

impl Saved {
    /// The ISID in the file, or else one that is derived from its name and so stays the same.
    pub fn isid(&self) -> SessionIsid {
        self.definition
            .isid
            .unwrap_or_else(|| SessionIsid::derived_from(&self.name))
    }

    /// Whether a session has been made from this file.
    fn has_made(&self, session: &SessionReport) -> bool {
        session.target.as_ref() == Some(&self.definition.target.0)
            && session.isid == Some(self.isid().to_string())
    }

    fn has_route_of(&self, session: &SessionReport) -> bool {
        self.definition.has_route_of(session)
    }
}

/// Each saved session with the place of its live one. A session that was made before its file has another
/// ISID, and counts if it is on the file's route.
pub fn pair(saved: Vec<Saved>, sessions: &[SessionReport]) -> Vec<(Saved, Option<usize>)> {
    let mut free = HashMap::<_, Vec<_>>::new();
    for (place, session) in sessions
        .iter()
        .enumerate()
        .filter(|(_, it)| it.state != "removing")
    {
        free.entry(session.target.clone()).or_default().push(place);
    }
    let mut pairs: Vec<_> = saved.into_iter().map(|saved| (saved, None)).collect();
    for fits in [Saved::has_made, Saved::has_route_of] {
        for (saved, found) in pairs.iter_mut().filter(|(_, found)| found.is_none()) {
            if let Some(places) = free.get_mut(&Some(saved.definition.target.to_string())) {
                let index = places
                    .iter()
                    .position(|&place| fits(saved, &sessions[place]));
                *found = index.map(|index| places.swap_remove(index));
            }
        }
    }
    pairs
}

/// The name for a session that is saved without one.
pub fn default_name(definition: &Definition) -> String {
    let (target, portal) = (&definition.target, &definition.portal);
    let mut name = format!("{target}@{}_{}", portal.host, portal.port);
    name.extend(definition.interface.iter().map(|name| format!("_{name}")));
    name.extend(definition.source.map(|source| format!("_{source}")));
    folder::name_for(&name)
}

/// The name of one of several sessions on the same route, counted from 0.
pub fn numbered(name: &str, place: usize) -> String {
    match place {
        0 => name.into(),
        _ => folder::name_for(&format!("{name}_{}", place + 1)),
    }
}

/// Reads `3` or `session3`.
pub fn session_number(word: &str) -> Option<u32> {
    word.strip_prefix("session").unwrap_or(word).parse().ok()
}

pub fn check_name(name: &str) -> Result<String, String> {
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
            folder: Folder::new(configuration.join("sessions")),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path(name)
    }

    pub fn get(&self, name: &str) -> Result<Option<Saved>> {
        let Some(text) = self.folder.read(name)? else {
            return Ok(None);
        };
        let path = self.path(name);
        let definition = Definition::from_toml(&path, &text)?;
        if definition.chap.is_some() && self.folder.is_open_to_others(name)? {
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
        let names = self.folder.names()?;
        Ok(names.iter().map(|name| self.require(name)).collect())
    }

    /// The saved sessions whose files can be read. The others count as failures.
    pub fn readable(&self, failures: &mut Failures) -> Result<Vec<Saved>> {
        let all = self.all()?.into_iter();
        Ok(all.filter_map(|saved| failures.check(saved)).collect())
    }

    pub fn put(&self, name: &str, definition: &Definition) -> Result {
        self.folder.put(name, definition)
    }

    /// Writes what differs in `new` into the file of `old`, and keeps its comments.
    pub fn amend(&self, old: &Saved, new: &Definition) -> Result {
        let text = self.folder.read(&old.name)?.unwrap_or_default();
        // Somebody may have edited the file while the target was being asked.
        if Definition::from_toml(&self.path(&old.name), &text)? != old.definition {
            return Err(Error::new(
                Exit::Busy,
                format!("{} has changed meanwhile, and was not saved", old.name),
            ));
        }
        self.folder
            .put_text(&old.name, &document::amend(&text, &old.definition, new)?)
    }

    /// Deletes a saved session, and says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.folder.remove(name)
    }
}
