// SPDX-License-Identifier: GPL-2.0

//! Stores the nodes that a discovery has found, prints them, and logs them in.

use super::{
    failure::{AdmError, AdmResult, Code},
    live::{self, Pattern},
    login::{self, LoginManner},
    node,
    options::{CommandLine, Op},
    printout::{tagged, Printout},
};
use crate::{
    error::Result,
    output,
    records::{Database, DbRecord, Node},
};

fn is_same(one: &Node, other: &Node) -> bool {
    (&one.target, &one.portal, &one.iface) == (&other.target, &other.portal, &other.iface)
}

/// Returns the nodes as they are stored now, or as they would be.
fn store(
    database: &Database,
    options: &CommandLine,
    found: Vec<(Node, &DbRecord)>,
    is_from_here: impl Fn(&Node) -> bool,
) -> AdmResult<Vec<Node>> {
    let wants = |op| options.op.is_empty() || options.op.contains(&op);
    let old = node::matching(database, &Pattern::default())?;
    let is_stale =
        |node: &&Node| is_from_here(node) && !found.iter().any(|(new, _)| is_same(node, new));
    for node in old.iter().filter(|_| wants(Op::Delete)).filter(is_stale) {
        match live::check_unused(std::slice::from_ref(node), "remove") {
            Ok(()) => database.remove_node(node).map_err(AdmError::database)?,
            Err(failure) => failure.report(),
        }
    }
    let store_one =
        |(new, record): (Node, &DbRecord)| match old.iter().find(|node| is_same(node, &new)) {
            _ if wants(Op::Update) => database.put_node(record),
            Some(node) => Ok(node.clone()),
            None if wants(Op::New) => database.put_node(record),
            None => Ok(new),
        };
    found
        .into_iter()
        .map(store_one)
        .collect::<Result<_>>()
        .map_err(AdmError::database)
}

/// `is_from_here` says which of the stored nodes would have been found, if they still existed.
pub fn take(
    options: &CommandLine,
    records: &[DbRecord],
    is_from_here: impl Fn(&Node) -> bool,
) -> AdmResult {
    let (level, database) = (options.level(1)?, node::open()?);
    let usable = |record| {
        let node = database
            .node_of(record)
            .inspect_err(|error| output::note(format!("passing over a target: {}", error.message)));
        Some((node.ok()?, record))
    };
    let found: Vec<_> = records.iter().filter_map(usable).collect();
    if found.is_empty() {
        return Err(AdmError::new(Code::NoObjects, "No portals found"));
    }
    let mut out = Printout::default();
    match level {
        0 => found
            .iter()
            .for_each(|(node, _)| out.line(0, format_args!("{} {}", tagged(node), node.target))),
        _ => out.discovery_tree(found.iter().map(|(node, _)| node)),
    }
    let nodes = store(&database, options, found, is_from_here)?;
    drop(database);
    out.print()?;
    match options.login {
        true => login::log_in(&nodes, LoginManner::default()),
        false => Ok(()),
    }
}
