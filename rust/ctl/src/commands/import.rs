// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl import`, which saves open-iscsi's node records as sessions.

use super::saved;
use crate::{
    cli::ImportArgs,
    definition::RouteKey,
    error::{Error, Result},
    globals::Globals,
    input,
    names::OwnIsid,
    node_record::{self, Omission},
    output::{self, Failures},
    store::{self, Saved},
};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

const DATABASES: [&str; 2] = ["/var/lib/iscsi/nodes", "/etc/iscsi/nodes"];

/// A database has a folder for each target, and in that one for each portal.
const DEPTH: u32 = 3;

#[derive(Serialize)]
struct Imported {
    record: String,
    /// `saved`, `unchanged`, or in a dry run `new`.
    result: &'static str,
    session: serde_json::Value,
    omitted: Vec<Omission>,
}

/// The routes and the default names of the records that have been read so far.
#[derive(Default)]
struct Seen {
    routes: HashMap<RouteKey, PathBuf>,
    names: HashSet<String>,
}

fn find_records(path: &Path, depth: u32, records: &mut Vec<PathBuf>) -> Result {
    let failed = |error| Error::io(path.display(), error);
    let metadata = fs::metadata(path).map_err(failed)?;
    if metadata.is_file() {
        records.push(path.to_owned());
        return Ok(());
    }
    if !metadata.is_dir() || depth == 0 {
        return Err(Error::invalid(format!(
            "{} is not a node record",
            path.display()
        )));
    }
    let entries = fs::read_dir(path)
        .map_err(failed)?
        .map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>().map_err(failed)?;
    entries.sort();
    entries
        .iter()
        .try_for_each(|entry| find_records(entry, depth - 1, records))
}

fn import(
    globals: &Globals,
    arguments: &ImportArgs,
    record: &Path,
    seen: &mut Seen,
) -> Result<Imported> {
    let (mut definition, omitted) = node_record::parse(record, &input::read(record)?)?;
    let (path, mut name) = (record.display(), store::default_name(&definition));
    if let Some(other) = seen.routes.get(&definition.route_key()) {
        let message = format!("{path} describes the same session as {}", other.display());
        return Err(Error::invalid(message));
    }
    // Two ifaces can differ in the initiator's name alone.
    if !seen.names.insert(name.clone()) {
        let initiator = definition.initiator.as_ref().map_or("", |name| &name.0);
        name += &format!("_{}", OwnIsid::derived_from(initiator));
    }
    seen.routes
        .insert(definition.route_key(), record.to_owned());
    let old = match globals.store.get(&name) {
        Err(_) if arguments.replace => None,
        other => other?,
    };
    definition.isid = old.as_ref().and_then(|old| old.definition.isid);
    let is_unchanged = old.as_ref().is_some_and(|old| old.definition == definition);
    if old.is_some() && !is_unchanged && !arguments.replace {
        let error = Error::invalid(format!(
            "{path}: {name} is saved already, with other settings"
        ));
        return Err(error.advise("use --replace to overwrite it"));
    }
    let mut saved = Saved { name, definition };
    saved.definition.isid = Some(saved.isid());
    let result = match (is_unchanged, arguments.dry_run) {
        (true, _) => "unchanged",
        (false, true) => "new",
        (false, false) => globals
            .store
            .put(&saved.name, &saved.definition)
            .map(|()| "saved")?,
    };
    if !globals.json {
        output::line(format!("{}: {result}", saved.name))?;
        for Omission { key, line, reason } in &omitted {
            output::line(format!(
                "  not carried over: {key} ({path}, line {line}): {reason}"
            ))?;
        }
    }
    Ok(Imported {
        record: path.to_string(),
        result,
        session: saved::describe(&saved),
        omitted,
    })
}

pub fn run(globals: &Globals, arguments: &ImportArgs) -> Result {
    let (mut records, mut failures, mut seen) = (Vec::new(), Failures::default(), Seen::default());
    let defaults = DATABASES
        .iter()
        .map(PathBuf::from)
        .filter(|path| arguments.paths.is_empty() && path.try_exists().unwrap_or(true));
    for path in arguments.paths.iter().cloned().chain(defaults) {
        failures.check(find_records(&path, DEPTH, &mut records));
    }
    // One database can be a link to the other.
    let mut real_paths = HashSet::new();
    records.retain(|record| real_paths.insert(record.canonicalize().unwrap_or(record.clone())));
    let imported: Vec<_> = records
        .iter()
        .filter_map(|record| failures.check(import(globals, arguments, record, &mut seen)))
        .collect();
    if globals.json {
        output::json(&imported)?;
    }
    if records.is_empty() {
        output::note("there are no node records");
    }
    if imported
        .iter()
        .any(|imported| imported.result == "saved" && imported.session["at_boot"] == true)
    {
        output::note("open-iscsi also logs these in at boot, until their node.startup is manual");
    }
    failures.finish()
}
