// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl import`, which saves open-iscsi's node records as sessions.

use super::saved;
use crate::{
    cli::ImportArgs,
    definition::RouteKey,
    error::{Error, Result},
    globals::Globals,
    input,
    names::{IfaceName, SessionIsid},
    output::{self, Failures},
    records::{
        self,
        conversion::{self, ConvertedNode, Omission},
        RecordSession,
    },
    store::{self, Saved},
};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

/// A database has a folder for each target, and in that one for each portal.
const DEPTH: u32 = 3;

#[derive(Serialize)]
struct Imported {
    record: String,
    /// `saved`, `unchanged`, or in a dry run `new`.
    result: &'static str,
    session: serde_json::Value,
    omitted: Vec<Omission>,
    /// Whether the session has the ISID that the record's had, and so its persistent reservations.
    keeps_isid: bool,
}

/// The routes and the default names of the records that have been read so far.
#[derive(Default)]
struct Seen {
    routes: HashMap<(RouteKey, IfaceName), PathBuf>,
    names: HashSet<String>,
    /// The targets for which a record with `node.leading_login` has been chosen.
    led_targets: HashSet<String>,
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

/// Whether a record's sessions are to log in at boot. Of those with `node.leading_login`, open-iscsi logs
/// in only one for each target.
fn starts_at_boot(conversion: &ConvertedNode, live: &[RecordSession], seen: &mut Seen) -> bool {
    let definition = &conversion.definition;
    if !(definition.at_boot && conversion.is_leading_login) {
        return definition.at_boot;
    }
    let mut of_target = live
        .iter()
        .filter(|one| one.target == definition.target.0)
        .peekable();
    match of_target.peek() {
        Some(_) => of_target.any(|one| one.is_of(conversion)),
        None => seen.led_targets.insert(definition.target.0.clone()),
    }
}

/// `inherited` is the ISID of the record's live session, to which the target ties its reservations.
fn save(
    globals: &Globals,
    arguments: &ImportArgs,
    mut saved: Saved,
    inherited: Option<SessionIsid>,
) -> Result<(Saved, &'static str)> {
    let old = match globals.store.get(&saved.name) {
        Err(_) if arguments.replace => None,
        other => other?,
    };
    saved.definition.isid = old.as_ref().and_then(|old| old.definition.isid);
    let differs = |old: &Saved| old.definition != saved.definition;
    if old.as_ref().is_some_and(differs) && !arguments.replace {
        let error = Error::invalid(format!(
            "{} is saved already, with other settings",
            saved.name
        ));
        return Err(error.advise("use --replace to overwrite it"));
    }
    let is_unchanged =
        old.is_some_and(|old| !differs(&old) && inherited.is_none_or(|isid| isid == old.isid()));
    saved.definition.isid = Some(inherited.unwrap_or(saved.isid()));
    let result = match (is_unchanged, arguments.dry_run) {
        (true, _) => "unchanged",
        (false, true) => "new",
        (false, false) => globals
            .store
            .put(&saved.name, &saved.definition)
            .map(|()| "saved")?,
    };
    Ok((saved, result))
}

fn print(imported: &Imported, name: &str) -> Result {
    output::line(format!("{name}: {}", imported.result))?;
    for Omission { key, line, reason } in &imported.omitted {
        let path = &imported.record;
        output::line(format!(
            "  not carried over: {key} ({path}, line {line}): {reason}"
        ))?;
    }
    if !imported.keeps_isid {
        output::line("  not carried over: the ISID, and so any persistent reservation: the record is not logged in")?;
    }
    Ok(())
}

/// Saves each of the sessions that a record asks for.
fn import(
    globals: &Globals,
    arguments: &ImportArgs,
    record: &Path,
    live: &[RecordSession],
    seen: &mut Seen,
) -> Result<Vec<Imported>> {
    let mut conversion = conversion::node(record, &input::read(record)?)?;
    conversion.definition.at_boot = starts_at_boot(&conversion, live, seen);
    globals.policies.apply(&mut conversion.definition)?;
    let (definition, path) = (&conversion.definition, record.display());
    let route = (definition.route_key(), conversion.iface.clone());
    if let Some(other) = seen.routes.insert(route, record.to_owned()) {
        let message = format!("{path} describes the same session as {}", other.display());
        return Err(Error::invalid(message));
    }
    // Two ifaces can differ in the initiator's name alone, or in nothing but their own names.
    let mut name = store::default_name(definition);
    let initiator = definition.initiator.as_ref().map_or("", |name| &name.0);
    for seed in [initiator, &conversion.iface.0] {
        if seen.names.contains(&name) {
            name += &format!("_{}", SessionIsid::derived_from(seed));
        }
    }
    seen.names.insert(name.clone());
    let isids: Vec<_> = live
        .iter()
        .filter(|one| one.is_of(&conversion))
        .map(|one| one.isid)
        .collect();
    let one = |place: usize| {
        let saved = Saved {
            name: store::numbered(&name, place),
            definition: definition.clone(),
        };
        let inherited = isids.get(place).copied();
        let (saved, result) =
            save(globals, arguments, saved, inherited).map_err(|error| error.about(&path))?;
        let imported = Imported {
            record: path.to_string(),
            result,
            session: saved::describe(&saved),
            omitted: conversion.omissions.clone(),
            keeps_isid: inherited.is_some() || saved.isid().0.is_iscsids(),
        };
        if !globals.json {
            print(&imported, &saved.name)?;
        }
        Ok(imported)
    };
    (0..isids.len().max(conversion.sessions as usize))
        .map(one)
        .collect()
}

pub fn run(globals: &Globals, arguments: &ImportArgs) -> Result {
    let (mut records, mut failures, mut seen) = (Vec::new(), Failures::default(), Seen::default());
    let defaults = records::ROOTS
        .iter()
        .map(|root| Path::new(root).join("nodes"))
        .filter(|path| arguments.paths.is_empty() && path.try_exists().unwrap_or(true));
    for path in arguments.paths.iter().cloned().chain(defaults) {
        failures.check(find_records(&path, DEPTH, &mut records));
    }
    // One database can be a link to the other.
    let mut real_paths = HashSet::new();
    records.retain(|record| real_paths.insert(record.canonicalize().unwrap_or(record.clone())));
    let live = RecordSession::all();
    let imported: Vec<_> = records
        .iter()
        .filter_map(|record| failures.check(import(globals, arguments, record, &live, &mut seen)))
        .flatten()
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
