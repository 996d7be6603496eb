// SPDX-License-Identifier: GPL-2.0

//! Logs sessions out.

use super::{
    failure::{AdmError, AdmResult, Code, FirstError},
    live::{self, Live},
    login::starts,
    options::Startup,
};
use crate::{
    disks::{self, Disk},
    netlink::Driver,
    output,
    records::{keys, IscsidConf, Node},
    removal,
};

/// iscsid gives a session up that is down, and so do we. One that is up first flushes its disks.
fn begin(driver: &Driver, session: &Live, is_safe: bool) -> AdmResult {
    let report = &session.report;
    output::line(format!("Logging out of session {}", session.label()))?;
    let busy = |cause| {
        AdmError::new(Code::Busy, cause).then(format!("Could not logout of {}.", session.label()))
    };
    if report.root {
        return Err(busy("The machine has booted from this session."));
    }
    // Opening a disk could wait for a session that is down, so its disks count as used.
    let is_used = |disk: &Disk| report.io != "running" || disk.bears_filesystem();
    if is_safe && disks::of_session(report.id).iter().any(is_used) {
        return Err(busy(
            "Session is actively in use for mounted storage, and iscsid.safe_logout is configured.",
        ));
    }
    Ok(removal::begin_anyway(driver, report.id)?)
}

pub fn log_out(sessions: &[Live]) -> AdmResult {
    if sessions.is_empty() {
        return Err(AdmError::new(Code::NoObjects, "No matching sessions found"));
    }
    // A file that cannot be read must not keep a volume attached that nothing uses.
    let defaults = IscsidConf::read().inspect_err(output::report);
    let is_safe = defaults.map_or(true, |defaults| defaults.wants_safe_logout());
    let (driver, mut first) = (Driver::open()?, FirstError::default());
    let begun: Vec<_> = sessions
        .iter()
        .filter(|session| first.check(begin(&driver, session, is_safe)).is_some())
        .collect();
    let left = removal::finish(
        &driver,
        begun.iter().map(|session| session.report.id).collect(),
        false,
    )?;
    for session in begun {
        first.check(match left.contains(&session.report.id) {
            true => Err(AdmError::new(
                Code::Logout,
                format!("Could not logout of {}.", session.label()),
            )
            .then("its disks still have I/O to finish")),
            false => output::line(format!("Logout of {} successful.", session.label()))
                .map_err(Into::into),
        });
    }
    first
        .finish()
        .map_err(|failure| failure.then("Could not logout of all requested sessions"))
}

/// Scripts run this at shutdown, so it leaves out whatever the machine may have booted from.
pub fn log_out_all(mut nodes: Vec<Node>, startup: Startup) -> AdmResult {
    if startup == Startup::Onboot {
        return Err(AdmError::invalid("Invalid logoutall option onboot."));
    }
    nodes.retain(|node| {
        let is_ordinary = node.record().is_ok_and(|record| {
            record.get(keys::STARTUP) != "onboot"
                && record.get(keys::SOURCE_TYPE) != keys::BY_FIRMWARE
        });
        is_ordinary && starts(node, startup)
    });
    let mut sessions = live::sessions()?;
    sessions.retain(|session| !session.report.root && nodes.iter().any(|node| session.is_of(node)));
    log_out(&sessions)
}
