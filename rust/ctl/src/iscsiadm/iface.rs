// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m iface`. An iface names a transport, a network card and an initiator, and each
//! node record has a copy of one.

use super::{
    failure::{AdmError, AdmResult, Code},
    live::{self, Pattern},
    node,
    options::{CommandLine, Op},
    printout::{or_empty, Printout},
};
use crate::{
    names::IfaceName,
    output,
    records::{self, conversion, keys, Database, DbRecord, Node, BUILT_IN_IFACES},
    session::NO_IFACE,
};

fn bound_to(database: &Database, name: &IfaceName) -> AdmResult<Vec<Node>> {
    node::matching(
        database,
        &Pattern {
            iface: Some(&name.0),
            ..Pattern::default()
        },
    )
}

fn list(database: &Database, level: u8) -> AdmResult {
    let mut names = database.iface_names().map_err(AdmError::database)?;
    names.extend(BUILT_IN_IFACES.map(|(name, _)| IfaceName(name.into())));
    let mut out = Printout::default();
    for name in &names {
        if level == 1 {
            out.line(0, format_args!("Iface: {name}"));
            out.margin = 1;
            out.node_tree(&bound_to(database, name)?, false);
            out.margin = 0;
            continue;
        }
        let iface = node::iface(database, name)?;
        let values = [
            "transport_name",
            "hwaddress",
            "ipaddress",
            "net_ifacename",
            "initiatorname",
        ]
        .map(|key| {
            or_empty(Some(iface.get(&format!("iface.{key}"))).filter(|value| !value.is_empty()))
        });
        out.line(0, format_args!("{name} {}", values.join(",")));
    }
    out.print()
}

/// Stores the iface, and gives its values to the nodes that are bound to it.
fn store(database: &Database, name: &IfaceName, iface: &DbRecord) -> AdmResult {
    conversion::iface(name.0.as_ref(), &iface.file_text())?;
    let rebind = |node: &Node| {
        let mut record = node.record()?;
        record.bind(iface);
        database.rewrite_node(node, &record)
    };
    let nodes = bound_to(database, name)?;
    (database
        .put_iface(name, iface)
        .and_then(|()| nodes.iter().try_for_each(rebind)))
    .map_err(AdmError::database)?;
    Ok(output::line(format!("{name} updated."))?)
}

fn create(database: &Database, name: &IfaceName) -> AdmResult {
    live::check_unused(&bound_to(database, name)?, "change")?;
    let mut iface = DbRecord::new(keys::IFACE);
    iface.set(keys::IFACE_NAME, name);
    store(database, name, &iface)?;
    Ok(output::line(format!("New interface {name} added"))?)
}

/// A live session keeps its old binding until it is logged out.
fn update(database: &Database, name: &IfaceName, options: &CommandLine) -> AdmResult {
    let mut iface = node::iface(database, name)?;
    for (key, value) in options.updates()? {
        iface.update(key, value).map_err(AdmError::invalid)?;
    }
    store(database, name, &iface)
}

fn delete(database: &Database, name: &IfaceName) -> AdmResult {
    if !database
        .iface_names()
        .map_err(AdmError::database)?
        .contains(name)
    {
        return Err(AdmError::new(
            Code::Database,
            format!("there is no iface {name}"),
        ));
    }
    let nodes = bound_to(database, name)?;
    live::check_unused(&nodes, "remove")?;
    let removed = nodes.iter().try_for_each(|node| database.remove_node(node));
    removed
        .and_then(|()| database.remove_iface(name))
        .map_err(AdmError::database)?;
    Ok(output::line(format!("{name} unbound and deleted."))?)
}

pub fn run(options: &CommandLine) -> AdmResult {
    let (op, database) = (options.only_op()?.unwrap_or(Op::Show), node::open()?);
    let name = match (options.only_iface()?, op) {
        (None, Op::Show) => return list(&database, options.level(1)?),
        (None, _) => {
            return Err(AdmError::invalid(
                "this operation needs an iface, by --interface",
            ))
        }
        (Some(name), _) => name,
    };
    match op {
        Op::Show => {
            let mut out = Printout::default();
            out.record(&node::iface(&database, name)?);
            out.print()
        }
        _ if records::is_built_in(&name.0) || name.0.starts_with('.') || name.0 == NO_IFACE => {
            Err(AdmError::invalid(format!(
                "iface {name} is a special interface and cannot be modified."
            )))
        }
        Op::New => create(&database, name),
        Op::Update => update(&database, name, options)
            .map_err(|failure| failure.while_trying(&format!("update iface {name}"))),
        Op::Delete => delete(&database, name)
            .map_err(|failure| failure.while_trying(&format!("delete iface {name}"))),
        _ => Err(AdmError::invalid("operation is not supported.")),
    }
}
