// SPDX-License-Identifier: GPL-2.0

//! Does to sessions what both `-m node` and `-m session` can: a rescan, their counters, or a logout.

use super::{
    failure::{AdmError, AdmResult, Code, FirstError},
    live::Live,
    logout,
    options::CommandLine,
    printout::Printout,
};
use crate::{error::Error, output};
use std::{fs, path::Path};

/// iscsiadm's name for each count of PDUs, and the netlink family's.
const PDUS: [(&str, &str); 17] = [
    ("noptx", "nop_out"),
    ("scsicmd", "scsi_command"),
    ("tmfcmd", "tmf_request"),
    ("login", "login_request"),
    ("text", "text_request"),
    ("dataout", "data_out"),
    ("logout", "logout_request"),
    ("snack", "snack"),
    ("noprx", "nop_in"),
    ("scsirsp", "scsi_response"),
    ("tmfrsp", "tmf_response"),
    ("textrsp", "text_response"),
    ("datain", "data_in"),
    ("logoutrsp", "logout_response"),
    ("r2t", "r2t"),
    ("async", "async_message"),
    ("rjt", "reject"),
];

fn print_statistics(session: &Live) -> AdmResult {
    let (counters, mut out) = (&session.report.statistics, Printout::default());
    let recovery = |suffix| -> u64 {
        let named = counters
            .recovery
            .iter()
            .filter(|one| one.name.ends_with(suffix));
        named.map(|one| one.count).sum()
    };
    out.line(0, format_args!("Stats for session {}", session.label()));
    out.line(0, "iSCSI SNMP:");
    out.line(1, format_args!("txdata_octets: {}", counters.bytes_sent));
    out.line(
        1,
        format_args!("rxdata_octets: {}", counters.bytes_received),
    );
    for (theirs, ours) in PDUS {
        let count = counters
            .pdus
            .as_ref()
            .and_then(|all| *all.get(ours)?)
            .unwrap_or(0);
        out.line(1, format_args!("{theirs}_pdus: {count}"));
    }
    out.line(1, format_args!("digest_err: {}", recovery("digest_errors")));
    out.line(1, format_args!("timeout_err: {}", recovery("timeouts")));
    out.line(0, "iSCSI Extended:");
    out.line(1, format_args!("eh_abort_cnt: {}", recovery("aborts")));
    for counter in &counters.recovery {
        out.line(1, format_args!("{}: {}", counter.name, counter.count));
    }
    out.print()
}

/// This finds new LUNs even if the record says `node.session.scan = manual`, which Longhorn relies on.
fn rescan(session: &Live) -> AdmResult {
    output::line(format!("Rescanning session {}", session.label()))?;
    let write =
        |path: &Path, text| fs::write(path, text).map_err(|error| Error::io(path.display(), error));
    for (_, unit) in session.class().units() {
        // A disk may be going, or be offline. The others are still wanted.
        let _ = write(&unit.join("rescan"), "1");
    }
    write(&session.class().host("scsi_host").0.join("scan"), "- - -")
        .map_err(|error| AdmError::from(error).with_code(Code::SysfsLookup))
}

pub fn on_sessions(options: &CommandLine, sessions: &[Live]) -> AdmResult {
    let action = match (options.rescan, options.stats) {
        (true, _) => rescan,
        (false, true) => print_statistics,
        (false, false) => return logout::log_out(sessions),
    };
    if sessions.is_empty() {
        return Err(AdmError::new(Code::NoObjects, "No session found."));
    }
    let mut first = FirstError::default();
    for session in sessions {
        first.check(action(session));
    }
    first
        .finish()
        .map_err(|failure| failure.while_trying("execute operation on all sessions"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_counts_are_those_of_the_family() {
        let names: Vec<_> = crate::abi::pdus::ALL.iter().map(|one| one.name).collect();
        assert_eq!(names, super::PDUS.map(|(_, ours)| ours));
    }
}
