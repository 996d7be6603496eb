// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl adopt`, which makes live sessions of iscsid's the kernel's own, and saves those
//! that open-iscsi would have logged in at boot.

use super::{list::SessionListing, select};
use crate::{
    cli::AdoptArgs,
    disks,
    error::{Error, Exit, Result},
    globals::Globals,
    netlink::Driver,
    output::{self, Failures},
    records::{conversion::ConvertedNode, keys, node_of, Database, Node},
    session::SessionReport,
    store::{self, Saved},
    sysfs::{children, Attributes},
    wait::TICK,
};
use rustix::io::Errno;
use serde::Serialize;
use serde_json::json;
use std::{thread, time::Instant};

#[derive(Serialize)]
struct Adopted {
    #[serde(flatten)]
    listing: SessionListing,
    /// The name that it is saved under.
    saved: Option<String>,
}

fn is_iscsid_running() -> bool {
    let is_iscsid = |process: Attributes| {
        process.text("comm").is_some_and(|name| name == "iscsid")
            && process.0.join("exe").read_link().is_ok()
    };
    children("/proc").any(|(_, folder)| is_iscsid(Attributes(folder)))
}

/// The driver refuses for as long as iscsid is in the middle of a login or a logout.
fn take_over(
    driver: &Driver,
    session: &SessionReport,
    record: Option<&ConvertedNode>,
    is_root: bool,
    deadline: Instant,
) -> Result {
    let (has_iscsid, advice) = (
        is_iscsid_running(),
        "stop iscsid first, which logs no session out",
    );
    // The driver cannot refuse a logout by an iscsid that remembers the session.
    if is_root && has_iscsid {
        return Err(Error::new(Exit::Busy, "the machine has booted from it").advise(advice));
    }
    let settings = record.map(|record| &record.definition.settings);
    let settings = json!({
        "scan": settings.and_then(|settings| settings.scan),
        "login_timeout": settings.and_then(|settings| settings.login_timeout),
    });
    loop {
        match driver.adopt(session.id, &settings, is_root, !has_iscsid) {
            Err(error) if error.errno == Some(Errno::BUSY) && Instant::now() < deadline => {
                thread::sleep(TICK)
            }
            Err(error) if error.errno == Some(Errno::BUSY) => return Err(error.advise("try again")),
            Err(error) if error.errno == Some(Errno::NOTCONN) => return Err(error.advise(advice)),
            result => return result,
        }
    }
}

/// A file that an earlier import has made of the record keeps its settings, and gets the live ISID.
fn save(
    globals: &Globals,
    session: &SessionReport,
    record: ConvertedNode,
    live: &[SessionReport],
) -> Result<String> {
    let mut definition = record.definition;
    globals.policies.apply(&mut definition)?;
    let isid = session.isid.as_ref().and_then(|isid| isid.parse().ok());
    // The file with the initiator's name goes when open-iscsi is purged.
    let initiator = session
        .initiator
        .as_ref()
        .and_then(|name| name.parse().ok());
    let is_in_use = |saved: &Saved| {
        let has_it = |other: &SessionReport| {
            other.isid == Some(saved.isid().to_string()) && other.target == session.target
        };
        live.iter()
            .any(|other| other.id != session.id && has_it(other))
    };
    let name = store::default_name(&definition);
    for name in (0..).map(|place| store::numbered(&name, place)) {
        let mut chosen = match globals.store.get(&name)? {
            None => definition,
            Some(old)
                if is_in_use(&old)
                    || old
                        .definition
                        .initiator
                        .as_ref()
                        .is_some_and(|own| Some(own) != initiator.as_ref()) =>
            {
                continue
            }
            Some(old) => old.definition,
        };
        (chosen.isid, chosen.initiator, chosen.at_boot) = (isid, initiator, true);
        if session.requires_ipsec() {
            chosen.settings.require_ipsec = Some(true);
        }
        return globals.store.put(&name, &chosen).map(|()| name);
    }
    unreachable!("the names have no end")
}

/// Otherwise open-iscsi would log the record in at boot too, for as long as it is installed.
fn set_manual(adopted: &Node) -> Result {
    let database = Database::open()?;
    // Another program may have changed or deleted the record meanwhile.
    let nodes = database.nodes(Some(&adopted.target))?;
    let Some(node) = nodes.iter().find(|node| node.path == adopted.path) else {
        return Ok(());
    };
    let mut record = node.record()?;
    record.set(keys::STARTUP, "manual");
    record.set(keys::CONNECTION_STARTUP, "manual");
    database.rewrite_node(node, &record)
}

fn print(globals: &Globals, adopted: &[Adopted]) -> Result {
    if globals.json {
        return output::json(&adopted);
    }
    let row = |Adopted { listing, saved }: &Adopted| {
        [
            listing.session.id.to_string(),
            listing.url.clone(),
            listing.disk_names(),
            output::or_dash(saved.as_ref()),
        ]
    };
    output::table(
        Some(["ID", "URL", "DISKS", "SAVED AS"]),
        adopted.iter().map(row),
    )
}

pub fn run(globals: &Globals, arguments: &AdoptArgs) -> Result {
    let (driver, mut failures) = (Driver::open()?, Failures::default());
    let mut sessions = select::existing(&driver, &globals.store, &arguments.sessions)?;
    sessions.retain(|session| !session.is_kernels() && session.target.is_some());
    let (live, policies) = (
        driver.sessions()?,
        globals.policies.readable(&mut failures)?,
    );
    let (under_root, deadline) = (disks::sessions_under_root(), arguments.patience.deadline());
    let (mut adopted, mut saved_nodes) = (Vec::new(), Vec::new());
    for session in &sessions {
        let mut adopt = || {
            // No policy applies to the session afterwards.
            if policies.iter().any(|policy| policy.is_unmet_by(session)) {
                let error = Error::new(
                    Exit::Busy,
                    "its policy requires IPsec, and is not in force yet",
                );
                return Err(
                    error.advise("run `iscsictl policy load` and `iscsictl reconnect` first")
                );
            }
            let node = node_of(session)?;
            let record = node.as_ref().map(Node::convert).transpose()?;
            let is_root = under_root.contains(&session.id);
            // That is how open-iscsi marks a boot session, also one whose filesystem we cannot trace.
            let is_on_boot = node
                .as_ref()
                .and_then(|node| node.record().ok())
                .is_some_and(|record| record.get(keys::STARTUP) == "onboot");
            take_over(
                &driver,
                session,
                record.as_ref(),
                is_root || is_on_boot,
                deadline,
            )?;
            // The initramfs makes a root session.
            let is_wanted = |record: &ConvertedNode| {
                record.definition.at_boot && !is_root && !arguments.no_save
            };
            let saved = record
                .filter(is_wanted)
                .map(|record| save(globals, session, record, &live))
                .transpose()?;
            saved_nodes.extend(node.filter(|_| saved.is_some()));
            let listing = driver.session(session.id)?.map(SessionListing::new);
            Ok(listing.map(|listing| Adopted { listing, saved }))
        };
        let result = adopt().map_err(|error: Error| error.about(format!("session {}", session.id)));
        adopted.extend(failures.check(result).flatten());
    }
    for node in &saved_nodes {
        failures.check(set_manual(node));
    }
    print(globals, &adopted)?;
    match (sessions.is_empty(), is_iscsid_running()) {
        (true, _) => output::note("iscsid has no session to adopt"),
        (false, true) => output::note("iscsid still remembers these sessions, and its `iscsiadm -U` would log them out: stop or restart it"),
        (false, false) => {}
    }
    failures.finish()
}
