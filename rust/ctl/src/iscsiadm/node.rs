// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m node`, which keeps node records, and logs them in and out.

use super::{
    actions,
    failure::{AdmError, AdmResult, Code, FirstError},
    live::{self, Pattern},
    login::{self, LoginManner},
    logout,
    options::{CommandLine, Op},
    printout::Printout,
};
use crate::{
    names::{IfaceName, IscsiName},
    output,
    portal::Portal,
    records::{keys, Database, DbRecord, IscsidConf, Node},
};

const ON_ALL: &str = "execute operation on all records";

pub fn open() -> AdmResult<Database> {
    Database::open().map_err(AdmError::database)
}

pub fn matching(database: &Database, pattern: &Pattern<'_>) -> AdmResult<Vec<Node>> {
    let mut nodes = database.nodes(pattern.target).map_err(AdmError::database)?;
    nodes.retain(|node| pattern.fits(&node.target, &node.portal, &node.iface));
    Ok(nodes)
}

/// The same, without holding the records while host names are resolved.
pub fn find(pattern: &Pattern<'_>) -> AdmResult<Vec<Node>> {
    let mut nodes = open()?.nodes(pattern.target).map_err(AdmError::database)?;
    nodes.retain(|node| pattern.fits(&node.target, &node.portal, &node.iface));
    Ok(nodes)
}

fn at_least_one(nodes: Vec<Node>) -> AdmResult<Vec<Node>> {
    (!nodes.is_empty())
        .then_some(nodes)
        .ok_or_else(AdmError::no_records)
}

pub fn existing(pattern: &Pattern<'_>) -> AdmResult<Vec<Node>> {
    at_least_one(find(pattern)?)
}

/// The same, with the records held for a change. The first search resolves the host names.
fn held(pattern: &Pattern<'_>) -> AdmResult<(Database, Vec<Node>)> {
    existing(pattern)?;
    let database = open()?;
    let nodes = at_least_one(matching(&database, pattern)?)?;
    Ok((database, nodes))
}

pub fn iface(database: &Database, name: &IfaceName) -> AdmResult<DbRecord> {
    let found = database.iface(name).map_err(AdmError::database)?;
    found.ok_or_else(|| {
        AdmError::new(
            Code::Database,
            format!("Could not read iface {name}: there is no such iface"),
        )
    })
}

/// A copy of `template` that is for this target, portal and iface.
pub fn record_for(
    template: &DbRecord,
    target: &str,
    portal: &Portal,
    portal_group: Option<u16>,
    iface: &DbRecord,
) -> DbRecord {
    let mut record = template.clone();
    record.set(keys::TARGET, target);
    record.set(keys::ADDRESS, &portal.host);
    record.set(keys::PORT, portal.port);
    record.set(keys::PORTAL_GROUP, portal_group.map_or(-1, i32::from));
    record.bind(iface);
    record
}

fn create(options: &CommandLine) -> AdmResult {
    let (Some(target), Some(at)) = (&options.targetname, &options.portal) else {
        return Err(AdmError::invalid(
            "a new record needs --targetname and --portal",
        ));
    };
    target.parse::<IscsiName>().map_err(AdmError::invalid)?;
    let template = IscsidConf::read()?.record(keys::NODE)?;
    let (database, default) = (open()?, IfaceName("default".into()));
    let iface = iface(&database, options.only_iface()?.unwrap_or(&default))?;
    let record = record_for(&template, target, &at.portal, at.portal_group, &iface);
    database.node_of(&record)?;
    database.put_node(&record).map_err(AdmError::database)?;
    let [transport, hardware, address, netdev, name, host, port, tag] = [
        keys::TRANSPORT,
        "iface.hwaddress",
        "iface.ipaddress",
        "iface.net_ifacename",
        keys::IFACE_NAME,
        keys::ADDRESS,
        keys::PORT,
        keys::PORTAL_GROUP,
    ]
    .map(|key| record.get(key));
    Ok(output::line(format!(
        "New iSCSI node [{transport}:[hw={hardware},ip={address},net_if={netdev},iscsi_if={name}] {host},{port},{tag} {target}] added"
    ))?)
}

/// No record is changed unless all can be.
fn update(options: &CommandLine, pattern: &Pattern<'_>) -> AdmResult {
    let mut updates = options.updates()?;
    for (name, _) in &mut updates {
        if *name == "node.transport_name" {
            *name = keys::TRANSPORT;
        } else if name.starts_with("iface.") && *name != keys::TRANSPORT {
            return Err(AdmError::invalid(format!(
                "Cannot modify {name}. Use iface mode to update this value."
            )));
        }
    }
    let (database, nodes) = held(pattern)?;
    if updates.iter().any(|&(name, _)| name == keys::TRANSPORT) {
        live::check_unused(&nodes, "change")?;
    }
    let changed = |node: &Node| {
        let mut record = node.record().map_err(AdmError::database)?;
        for (name, value) in &updates {
            record.update(name, value).map_err(AdmError::invalid)?;
        }
        Ok(record)
    };
    let write = |records: Vec<DbRecord>| {
        nodes.iter().zip(&records).try_for_each(|(node, record)| {
            database
                .rewrite_node(node, record)
                .map_err(AdmError::database)
        })
    };
    let records: AdmResult<Vec<_>> = nodes.iter().map(changed).collect();
    records
        .and_then(write)
        .map_err(|failure| failure.while_trying(ON_ALL))
}

fn delete(pattern: &Pattern<'_>) -> AdmResult {
    let (database, nodes) = held(pattern)?;
    let mut first = FirstError::default();
    for node in nodes {
        let unused = live::check_unused(std::slice::from_ref(&node), "remove");
        first.check(unused.and_then(|()| database.remove_node(&node).map_err(AdmError::database)));
    }
    first
        .finish()
        .map_err(|failure| failure.while_trying(ON_ALL))
}

fn show(pattern: &Pattern<'_>) -> AdmResult {
    let mut out = Printout::default();
    for node in existing(pattern)? {
        out.record(&node.record().map_err(AdmError::database)?);
    }
    out.print()
}

fn list(options: &CommandLine) -> AdmResult {
    let (level, mut out) = (options.level(1)?, Printout::default());
    let nodes = existing(&Pattern::default())?;
    if level == 1 {
        out.node_tree(&nodes, true);
    }
    for node in nodes.iter().filter(|_| level == 0) {
        // Here alone, iscsiadm prints a tag that is not known without its sign.
        out.line(
            0,
            format_args!("{},{} {}", node.portal, node.tag() as u32, node.target),
        );
    }
    out.print()
}

/// Shows, changes or deletes the records of a pattern.
pub fn on_records(options: &CommandLine, pattern: &Pattern<'_>) -> AdmResult {
    match options.only_op()? {
        None | Some(Op::Show) => show(pattern),
        Some(Op::Update) => update(options, pattern),
        Some(Op::Delete) => delete(pattern),
        Some(_) => Err(AdmError::invalid("operation is not supported.")),
    }
}

pub fn run(options: &CommandLine) -> AdmResult {
    let (pattern, op) = (Pattern::of_options(options)?, options.only_op()?);
    let manner = LoginManner {
        no_wait: options.no_wait,
        ..LoginManner::default()
    };
    if (options.login || options.logout) && op.is_some() {
        Err(AdmError::invalid(
            "Invalid parameters. Login/logout and op passed in",
        ))
    } else if let Some(startup) = options.loginall {
        let mut nodes = find(&pattern)?;
        nodes.retain(|node| login::starts(node, startup));
        match nodes.is_empty() {
            true => Err(AdmError::no_records()),
            false => login::log_in_all(nodes, manner),
        }
    } else if let Some(startup) = options.logoutall {
        logout::log_out_all(find(&pattern)?, startup)
    } else if op == Some(Op::New) {
        create(options)
    } else if options.login {
        login::log_in(&existing(&pattern)?, manner)
    } else if options.logout || options.rescan || options.stats {
        let mut sessions = pattern.sessions()?;
        sessions.retain(|session| session.has_record() || !options.logout);
        actions::on_sessions(options, &sessions)
    } else if op.is_none() && pattern.is_empty() {
        list(options)
    } else {
        on_records(options, &pattern)
    }
}
