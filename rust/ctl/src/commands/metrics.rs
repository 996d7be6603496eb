// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl metrics`, which describes the sessions and their connections to Prometheus.

mod exposition;

use crate::{
    cli::MetricsArgs,
    connection::ConnectionReport,
    error::{Error, Exit, Result},
    globals::Globals,
    health::Health,
    output,
    session::SessionReport,
};
use exposition::{Exposition, Labels};
use proto::latency::coarsen;
use std::{fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path};

const RECOVERY_HELP: &str = "Digest errors, timeouts, aborts and steps of recovery, by kind.";

fn with(labels: &Labels, name: &'static str, value: impl ToString) -> Labels {
    let mut labels = labels.clone();
    labels.insert(name, value.to_string());
    labels
}

fn flag(is_so: bool) -> f64 {
    u8::from(is_so).into()
}

fn add_connection(
    out: &mut Exposition,
    labels: &Labels,
    session: &SessionReport,
    one: &ConnectionReport,
) {
    let labels = &with(labels, "connection", one.id);
    let help = "Always 1. The label has the connection's state.";
    out.add(
        "connection_state",
        help,
        &with(labels, "state", &one.state),
        1.0,
    );
    if !one.is_granted() {
        return;
    }
    out.add(
        "connection_up",
        "Whether it is logged in and moving.",
        labels,
        flag(one.state == "logged-in"),
    );
    for (name, help, count) in [
        (
            "connection_logins_total",
            "Logins that succeeded.",
            one.logins,
        ),
        (
            "connection_failures_total",
            "Losses, and attempts that failed.",
            one.failures,
        ),
        (
            "connection_commands_total",
            "SCSI commands sent.",
            one.commands,
        ),
        ("connection_sent_bytes_total", "Bytes sent.", one.bytes_sent),
        (
            "connection_received_bytes_total",
            "Bytes received.",
            one.bytes_received,
        ),
    ] {
        out.add(name, help, labels, count.unwrap_or(0) as f64);
    }
    if let Some(tcp) = one.tcp {
        out.add(
            "connection_encrypted",
            "Whether IPsec encrypts it.",
            labels,
            flag(one.ipsec_cipher.is_some()),
        );
        let seconds = f64::from(tcp.round_trip_us) / 1e6;
        out.add(
            "connection_round_trip_seconds",
            "TCP's smoothed round trip.",
            labels,
            seconds,
        );
        let help = "Segments that TCP has sent again on the current socket.";
        out.add(
            "connection_tcp_retransmits_total",
            help,
            labels,
            tcp.retransmits.into(),
        );
    }
    for (step, &count) in session.statistics.recovery.iter().zip(&one.recovery_counts) {
        let labels = with(labels, "kind", &step.name);
        out.add(
            "connection_recovery_total",
            RECOVERY_HELP,
            &labels,
            count as f64,
        );
    }
    if let Some(sum) = one.latency_sum_us {
        out.add_latency(
            "connection_latency_seconds",
            labels,
            &one.latency_counts,
            sum,
        );
    }
}

fn add_session(out: &mut Exposition, session: &SessionReport) {
    let labels = &Labels::from([
        ("session", session.id.to_string()),
        ("target", session.target.clone().unwrap_or_default()),
        ("portal", output::or_dash(session.portal_in_use())),
    ]);
    let all = &session.statistics;
    let state = with(&with(labels, "state", &session.state), "io", &session.io);
    out.add(
        "session_state",
        "Always 1. The labels have the session's state.",
        &state,
        1.0,
    );
    for (name, help, count) in [
        (
            "session_up",
            "Whether it carries commands.",
            session.is_up().into(),
        ),
        (
            "session_reconnects_total",
            "Logins after the first.",
            all.logins.saturating_sub(1),
        ),
        (
            "session_failed_logins_total",
            "Connects and logins that failed.",
            all.failed_logins,
        ),
        (
            "session_commands_total",
            "SCSI commands sent.",
            all.commands,
        ),
        (
            "session_outstanding_commands",
            "Commands at the target.",
            all.outstanding.into(),
        ),
        ("session_sent_bytes_total", "Bytes sent.", all.bytes_sent),
        (
            "session_received_bytes_total",
            "Bytes received.",
            all.bytes_received,
        ),
        (
            "session_replaced_disks",
            "Disks whose LUN has another volume.",
            session.replaced_luns.len() as u64,
        ),
        (
            "session_missing_disks",
            "Disks whose LUN has no volume.",
            session.missing_luns.len() as u64,
        ),
    ] {
        out.add(name, help, labels, count as f64);
    }
    let busy = all.busy_ms as f64 / 1e3;
    out.add(
        "session_busy_seconds_total",
        "Time with commands to do.",
        labels,
        busy,
    );
    if let Some(error) = &session.error {
        let (labels, help) = (
            with(labels, "reason", &error.reason),
            "When the last error was.",
        );
        out.add(
            "session_last_error_timestamp_seconds",
            help,
            &labels,
            error.time as f64,
        );
    }
    for step in &all.recovery {
        let labels = with(labels, "kind", &step.name);
        out.add(
            "session_recovery_total",
            RECOVERY_HELP,
            &labels,
            step.count as f64,
        );
    }
    let counts = coarsen(all.latency.iter().map(|it| (it.limit_us, it.count)));
    out.add_latency(
        "session_latency_seconds",
        labels,
        &counts,
        all.latency_sum_us.unwrap_or(0),
    );
    for connection in &session.connections {
        add_connection(out, labels, session, connection);
    }
}

fn describe(health: &Health) -> Exposition {
    let (mut out, none) = (Exposition::default(), Labels::new());
    let is_loaded = flag(health.missing_driver.is_none());
    out.add(
        "driver_loaded",
        "Whether iscsi_tcp_rs is loaded.",
        &none,
        is_loaded,
    );
    let (help, count) = (
        "Saved sessions that cannot be read.",
        health.unreadable.len(),
    );
    out.add("unreadable_saved_sessions", help, &none, count as f64);
    for (saved, live) in &health.at_boot {
        let labels = with(
            &with(&none, "name", &saved.name),
            "target",
            &saved.definition.target,
        );
        let help = "Whether a session that is saved for boot exists, in any state.";
        out.add("saved_session_present", help, &labels, flag(live.is_some()));
    }
    for session in health.sessions.iter().filter(|it| it.state != "removing") {
        add_session(&mut out, session);
    }
    out
}

/// The collector is another user, and must never see half of a file.
fn publish(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.persist(path).map(drop)?)
}

pub fn run(globals: &Globals, arguments: &MetricsArgs) -> Result {
    let exposition = describe(&Health::gather(&globals.store)?);
    if globals.json {
        return output::json(&exposition);
    }
    let text = exposition
        .to_text()
        .map_err(|error| Error::new(Exit::Other, error))?;
    match &arguments.output {
        Some(path) => publish(path, &text).map_err(|error| Error::io(path.display(), error)),
        None => output::raw(text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;
    use std::process::Command;

    #[test]
    fn promtool_accepts_a_target_name_full_of_quotes_and_line_breaks() {
        let mut session = SessionReport::example(&json!({
            "target": "iqn.\"a\"\n\\b\r\u{1b}[2J\"} 1\nfake{",
            "error": { "reason": "closed", "message": "closed", "time": 7 },
            "connections": [{
                "id": 0, "state": "logged-in", "recovery_counts": [2], "latency_sum_us": 9,
                "latency_counts": [1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4], "tcp": crate::connection::Tcp::default(),
            }],
        }));
        session.statistics.recovery =
            serde_json::from_value(json!([{ "name": "aborts", "count": 2 }])).unwrap();
        let text = describe(&Health::new(vec![session], Vec::new()))
            .to_text()
            .unwrap();
        assert!(text
            .lines()
            .all(|line| line.starts_with("iscsi_") || line.starts_with("# ")));
        assert!(!text.contains(['\r', '\u{1b}']) && text.contains(r#"target="iqn.\"a\"\n\\b"#));
        for end in [
            "le=\"0.000064\"} 1\n",
            "le=\"67.108864\"} 3\n",
            "le=\"+Inf\"} 7\n",
        ] {
            assert!(text.contains(end), "{end}");
        }
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("iscsi.prom");
        publish(&path, &text).unwrap();
        let mut promtool = Command::new("promtool");
        promtool
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(path).unwrap());
        let said = promtool.output().expect("promtool is missing");
        assert!(said.status.success(), "{said:?}");
    }
}
