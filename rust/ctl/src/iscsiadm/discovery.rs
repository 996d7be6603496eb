// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m discovery` and `-m discoverydb`. The first discovers with the settings of
//! `iscsid.conf`, and the second keeps a record of settings for each portal.

use super::{
    failure::{AdmError, AdmResult, Code},
    firmware, found,
    live::Pattern,
    node,
    options::{CommandLine, DiscoveryType, Op},
    printout::Printout,
};
use crate::{
    discovery::{self, ConnectOptions, Found},
    error::{Exit, Result},
    globals::CONFIGURATION,
    input,
    names::IfaceName,
    output::{self, Failures},
    policy::Policies,
    portal::Portal,
    records::{conversion, keys, Database, DbRecord, IscsidConf, Node},
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// The time between two tries to reach a portal.
const PAUSE: Duration = Duration::from_secs(1);

fn new_record(portal: &Portal) -> AdmResult<DbRecord> {
    let mut record = IscsidConf::read()?.record(keys::DISCOVERY)?;
    record.set(keys::DISCOVERY_ADDRESS, &portal.host);
    record.set(keys::DISCOVERY_PORT, portal.port);
    Ok(record)
}

/// Those that are named. Otherwise those of the user's that are for TCP, or else the default.
fn ifaces(database: &Database, options: &CommandLine) -> AdmResult<Vec<DbRecord>> {
    let read = |names: &[IfaceName]| -> AdmResult<Vec<_>> {
        names
            .iter()
            .map(|name| node::iface(database, name))
            .collect()
    };
    if !options.interface.is_empty() {
        return read(&options.interface).map_err(|failure| failure.with_code(Code::NoObjects));
    }
    let mut own = read(&database.iface_names().map_err(AdmError::database)?)?;
    own.retain(|iface| iface.get(keys::TRANSPORT) == "tcp");
    if own.is_empty() {
        read(&[IfaceName("default".into())])
    } else {
        Ok(own)
    }
}

/// A discovery names no target, so only the node records can tie its portal to a policy.
fn requires_ipsec(portal: &Portal) -> AdmResult<bool> {
    let mut failures = Failures::default();
    let targets = Policies::new(CONFIGURATION.as_ref()).protected_targets(&mut failures)?;
    // A policy that cannot be read may be the one that requires IPsec.
    failures.finish()?;
    if targets.is_empty() {
        return Ok(false);
    }
    Ok(node::find(&Pattern::default())?
        .iter()
        .filter(|node| targets.contains(&node.target))
        .any(|node| node.was_discovered_at(portal) || node.portal.is_same(portal)))
}

fn send_targets(
    portal: &Portal,
    settings: &DbRecord,
    iface: &DbRecord,
    requires_ipsec: bool,
) -> Result<Vec<Found>> {
    let name = iface.get(keys::IFACE_NAME);
    let end = conversion::iface(name.as_ref(), &iface.file_text())?;
    let chap = conversion::discovery_chap("the discovery record".as_ref(), &settings.file_text())?;
    let initiator = end.initiator.map_or_else(input::default_initiator, Ok)?;
    let [login, active] = [
        keys::DISCOVERY_LOGIN_TIMEOUT,
        keys::DISCOVERY_ACTIVE_TIMEOUT,
    ]
    .map(|key| Duration::from_secs(settings.count(key).max(1).into()));
    let options = ConnectOptions {
        interface: portal.interface(end.interface.as_ref())?,
        source: end.source,
        deadline: Instant::now() + login + active,
        requires_ipsec,
    };
    let mut retries = 0..settings.count(keys::DISCOVERY_RETRIES);
    loop {
        match discovery::discover(portal, &options, &initiator, chap.as_ref()) {
            Err(error)
                if error.exit == Exit::Unreachable
                    && Instant::now() + PAUSE < options.deadline
                    && retries.next().is_some() =>
            {
                thread::sleep(PAUSE)
            }
            result => return result.map_err(|error| error.about(portal)),
        }
    }
}

/// Asks the portal through each iface. One that fails costs only its own nodes, unless all do.
fn discover(options: &CommandLine, portal: &Portal, settings: &DbRecord) -> AdmResult {
    let mut template = IscsidConf::read()?.record(keys::NODE)?;
    template.set(keys::SOURCE_TYPE, keys::BY_SEND_TARGETS);
    template.set(keys::SOURCE_ADDRESS, &portal.host);
    template.set(keys::SOURCE_PORT, portal.port);
    let ifaces = ifaces(&node::open()?, options)?;
    let requires_ipsec = requires_ipsec(portal)?;
    let (mut records, mut failed, mut last_failure) = (Vec::new(), Vec::new(), None);
    for iface in &ifaces {
        let transport = iface.get(keys::TRANSPORT);
        if !matches!(transport, "tcp" | "iser") {
            return Err(AdmError::not_supported(format!("transport {transport}")));
        }
        match send_targets(portal, settings, iface, requires_ipsec) {
            Ok(found) => records.extend(found.iter().map(|one| {
                node::record_for(&template, &one.target, &one.portal, one.portal_group, iface)
            })),
            Err(error) => {
                let failure = match error.exit {
                    Exit::Unreachable => AdmError::from(error).with_code(Code::PduTimeout),
                    _ => error.into(),
                };
                last_failure.replace(failure).inspect(AdmError::report);
                failed.push(iface.get(keys::IFACE_NAME));
            }
        }
    }
    match last_failure {
        Some(failure) if records.is_empty() => {
            return Err(failure.while_trying("perform SendTargets discovery"))
        }
        other => other.iter().for_each(AdmError::report),
    }
    let was_asked_for =
        |node: &Node| node.was_discovered_at(portal) && !failed.contains(&&*node.iface);
    found::take(options, &records, was_asked_for)
}

fn list(options: &CommandLine) -> AdmResult {
    let (database, level, mut out) = (node::open()?, options.level(1)?, Printout::default());
    let portals = database.discovery_portals().map_err(AdmError::database)?;
    let mut is_empty = portals.is_empty();
    if level == 0 {
        portals.iter().for_each(|portal| {
            out.line(
                0,
                format_args!("{}:{} via sendtargets", portal.host, portal.port),
            )
        });
    } else {
        let nodes = node::matching(&database, &Pattern::default())?;
        out.line(0, "SENDTARGETS:");
        for portal in &portals {
            out.line(
                0,
                format_args!("DiscoveryAddress: {},{}", portal.host, portal.port),
            );
            out.discovery_tree(nodes.iter().filter(|node| node.was_discovered_at(portal)));
        }
        if portals.is_empty() {
            out.line(0, "No targets found.");
        }
        for (title, kind) in [
            ("iSNS:", keys::BY_ISNS),
            ("STATIC:", keys::BY_HAND),
            ("FIRMWARE:", keys::BY_FIRMWARE),
        ] {
            let mut of_kind = nodes
                .iter()
                .filter(|node| node.source().is_some_and(|(how, _)| how == kind))
                .peekable();
            out.line(0, title);
            match of_kind.peek() {
                None => out.line(0, "No targets found."),
                Some(_) => is_empty = false,
            }
            out.discovery_tree(of_kind);
        }
    }
    out.print()?;
    if is_empty {
        Err(AdmError::silent(Code::NoObjects))
    } else {
        Ok(())
    }
}

fn not_found(Portal { host, port }: &Portal) -> AdmError {
    AdmError::new(
        Code::Database,
        format!("Discovery record [{host},{port}] not found."),
    )
}

/// Shows, changes or deletes the record of a portal.
fn on_record(options: &CommandLine, portal: &Portal) -> AdmResult {
    let database = node::open()?;
    let mut record = database
        .discovery(portal)
        .map_err(AdmError::database)?
        .ok_or_else(|| not_found(portal))?;
    match options.only_op()? {
        None | Some(Op::Show) => {
            let mut out = Printout::default();
            out.record(&record);
            out.print()
        }
        Some(Op::Update) => {
            for (name, value) in options.updates()? {
                record.update(name, value).map_err(AdmError::invalid)?;
                if name == keys::DISCOVERY_DAEMON && record.get(name) == "Yes" {
                    return Err(AdmError::not_supported("daemon to repeat a discovery"));
                }
            }
            database
                .put_discovery(portal, &record)
                .map_err(AdmError::database)
        }
        Some(Op::Delete) => database
            .remove_discovery(portal)
            .map_err(AdmError::database),
        Some(_) => Err(AdmError::invalid("Operation is not supported.")),
    }
}

fn portal(options: &CommandLine) -> AdmResult<&Portal> {
    let portal = options.portal.as_ref().map(|tagged| &tagged.portal);
    portal.ok_or_else(|| AdmError::invalid("Please specify portal as <ipaddr>[:<ipport>]"))
}

/// Stores a portal's record, unless the discovery is to leave no trace.
fn remember(
    database: &Database,
    options: &CommandLine,
    portal: &Portal,
    record: &DbRecord,
) -> AdmResult {
    match options.op.contains(&Op::Nonpersistent) {
        true => Ok(()),
        false => database
            .put_discovery(portal, record)
            .map_err(AdmError::database),
    }
}

/// Discovers with the portal's record, which is made if there is none.
fn discover_by_record(options: &CommandLine, portal: &Portal) -> AdmResult {
    let database = node::open()?;
    let settings = match database.discovery(portal).map_err(AdmError::database)? {
        Some(record) => record,
        None => {
            let record = new_record(portal)?;
            remember(&database, options, portal, &record)?;
            record
        }
    };
    drop(database);
    discover(options, portal, &settings)
}

/// The mode `discovery`.
pub fn run(options: &CommandLine) -> AdmResult {
    match (options.type_, &options.portal) {
        (Some(DiscoveryType::Fw), _) => firmware::discover(options),
        (Some(_), _) => {
            let portal = portal(options)?;
            let settings = new_record(portal)?;
            remember(&node::open()?, options, portal, &settings)?;
            discover(options, portal, &settings)
        }
        (None, Some(at)) if options.discover || options.login => {
            discover_by_record(options, &at.portal)
        }
        (None, Some(at)) => on_record(options, &at.portal),
        (None, None) => run_by_record(options),
    }
}

/// The mode `discoverydb`.
pub fn run_by_record(options: &CommandLine) -> AdmResult {
    match options.type_ {
        None if options.portal.is_none() && matches!(options.only_op()?, None | Some(Op::Show)) => {
            list(options)
        }
        None => Err(AdmError::invalid(
            "Invalid command. Possibly missing discovery --type.",
        )),
        Some(DiscoveryType::Fw) if options.discover => firmware::discover(options),
        Some(DiscoveryType::Fw) => Err(AdmError::invalid(
            "Invalid command. Possibly missing --discover argument.",
        )),
        Some(_) if options.discover => discover_by_record(options, portal(options)?),
        Some(_) if options.op.contains(&Op::New) => {
            let portal = portal(options)?;
            let record = new_record(portal)?;
            node::open()?
                .put_discovery(portal, &record)
                .map_err(AdmError::database)?;
            Ok(output::line(format!(
                "New discovery record for [{},{}] added.",
                portal.host, portal.port
            ))?)
        }
        Some(_) => on_record(options, portal(options)?),
    }
}
