// SPDX-License-Identifier: GPL-2.0

//! Finds out which sessions a machine boots from, and makes them.
//!
//! The firmware and the kernel's arguments each describe a path as a node record, because their
//! settings have the names of a record's keys.

pub mod arguments;
pub mod firmware;
mod network;

use crate::{
    definition::Definition,
    error::Result,
    input, modules,
    names::SessionIsid,
    netlink::Driver,
    output::{self, Failures},
    records::{conversion, keys, DbRecord},
    request::SessionRequest,
    session::SessionReport,
    wait::Waiter,
};
pub use network::Network;
use std::time::{Duration, Instant};

/// How long a path gets once another is up. A multipath map can take the path in later too.
const FURTHER_PATH: Duration = Duration::from_secs(5);

/// One way to a boot disk.
pub struct BootPath {
    pub record: DbRecord,
    /// What the firmware has used, if the path is the firmware's.
    pub network: Option<Network>,
}

/// What a path starts from. Nothing could run without the root, so its I/O waits for ever, unless
/// multipathd says otherwise. Nobody can change these settings in time, so they fit any target.
fn template() -> DbRecord {
    let mut record = DbRecord::new(keys::NODE);
    record.set("node.session.timeo.replacement_timeout", -1);
    record.set("node.session.queue_depth", 128);
    record.set("node.session.iscsi.DefaultTime2Wait", 0);
    record.set("node.conn[0].iscsi.HeaderDigest", "None,CRC32C");
    record.set("node.conn[0].iscsi.DataDigest", "None,CRC32C");
    record.set(keys::CHAP_ALGORITHMS, "SHA3-256,SHA1,MD5,SHA256");
    record.set(keys::LOGIN_TIMEOUT, 15);
    record
}

/// The keys of the initiator's name and secret for CHAP, and then of the target's.
pub const CREDENTIALS: [&str; 4] = [
    "node.session.auth.username",
    "node.session.auth.password",
    "node.session.auth.username_in",
    "node.session.auth.password_in",
];

impl BootPath {
    fn name(&self) -> String {
        let [address, target] = [keys::ADDRESS, keys::TARGET].map(|key| self.record.get(key));
        format!("the path to {target} at {address}")
    }

    fn definition(&self, sets_network_up: bool) -> Result<Definition> {
        let (mut record, name) = (self.record.clone(), self.name());
        if CREDENTIALS.iter().any(|key| record.has(key)) {
            record.set("node.session.auth.authmethod", "CHAP");
        }
        let converted = conversion::node("its settings".as_ref(), &record.file_text())?;
        for omission in &converted.omissions {
            output::note(format!(
                "{name}: passing over {}: {}",
                omission.key, omission.reason
            ));
        }
        let mut definition = converted.definition;
        if let Some(network) = &self.network {
            definition.interface = Some(match sets_network_up {
                true => network.set_up()?,
                false => network.card()?,
            });
        }
        Ok(definition)
    }
}

/// Asks for the path's session, which the kernel then keeps trying. Returns its number.
fn request(driver: &Driver, path: &BootPath, sets_network_up: bool) -> Result<u32> {
    let definition = path.definition(sets_network_up)?;
    let mut request = SessionRequest::new(&definition, input::default_initiator)?;
    let mut sessions = driver.sessions()?.into_iter();
    // The initramfs of open-iscsi may have made it, with another ISID.
    if let Some(adopted) =
        sessions.find(|session| session.has_iface() && request.is_served_by_root(session))
    {
        return Ok(adopted.id);
    }
    // The same at each boot, so that the target ends what is left of the last one.
    let card = output::or_dash(path.network.as_ref().map(|network| &network.card));
    let seed = format!(
        "boot {} {card} {}",
        definition.url(),
        path.record.get("iface.net_ifacename")
    );
    (request.isid, request.is_root) = (Some(SessionIsid::derived_from(&seed)), true);
    Ok(request.send(driver)?.id)
}

/// Begins to log in on each path, and returns the sessions' numbers. One path is enough to boot.
pub fn begin(paths: &[BootPath], sets_network_up: bool) -> Result<Vec<u32>> {
    let (driver, mut failures) = (modules::driver()?, Failures::default());
    let begun = |path: &BootPath| {
        request(&driver, path, sets_network_up).map_err(|error| error.about(path.name()))
    };
    let ids = paths
        .iter()
        .filter_map(|path| failures.check(begun(path)))
        .collect();
    failures.finish_with(ids)
}

/// Does the same, and returns the sessions that are up once one is. It fails if none is by the
/// `deadline`, and the kernel keeps trying even then.
pub fn log_in(
    paths: &[BootPath],
    sets_network_up: bool,
    deadline: Instant,
) -> Result<Vec<SessionReport>> {
    let (ids, driver) = (begin(paths, sets_network_up)?, Driver::open()?);
    let (mut waiter, mut failures) = (Waiter::new(&driver)?, Failures::default());
    ids.iter().try_for_each(|&id| waiter.watch(id))?;
    waiter.until_any_has_logged_in(&ids, deadline)?;
    let deadline = deadline.min(Instant::now() + FURTHER_PATH);
    let is_settled = |session: &SessionReport| {
        session.state == "logged-in" || (!session.has_logged_in() && session.error.is_some())
    };
    let mut sessions = Vec::new();
    for id in ids {
        let session =
            waiter
                .until(id, deadline, is_settled)
                .and_then(|session| match &session.error {
                    Some(error) if !session.has_logged_in() => {
                        let mut error = error.to_error().about(session.url());
                        error.message += &format!("; session {id} keeps trying");
                        Err(error)
                    }
                    _ => Ok(session),
                });
        sessions.extend(failures.check(session));
    }
    failures.finish_with(sessions)
}
