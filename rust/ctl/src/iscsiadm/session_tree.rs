// SPDX-License-Identifier: GPL-2.0

//! Prints sessions as the tree of `iscsiadm -m session -P 1` to `-P 3`.

use super::{
    live::Live,
    printout::{or_empty, Printout},
};
use crate::{
    records::{MASK, VERSION},
    sysfs::{children, Attributes},
};

pub fn versions(out: &mut Printout) {
    let class = Attributes("/sys/module/scsi_transport_iscsi".into()).text("version");
    out.line(
        0,
        format_args!("iSCSI Transport Class version {}", or_empty(class)),
    );
    out.line(0, format_args!("version {VERSION}"));
}

/// Where the session is connected now, in the spelling of sysfs.
fn current_portal(session: &Live) -> String {
    let connection = session.class().connection();
    match connection.text("address").zip(connection.text("port")) {
        Some((address, port)) if address.contains(':') => format!("[{address}]:{port}"),
        Some((address, port)) => format!("{address}:{port}"),
        None => session.portal.to_string(),
    }
}

fn write_state(out: &mut Printout, session: &Live) {
    let (report, class) = (&session.report, session.class());
    let host = class.host("iscsi_host");
    let or_default = |name| host.text(name).unwrap_or("default".into());
    let address = match or_default("ipaddress") {
        address if address.contains(':') => format!("[{address}]"),
        address => address,
    };
    let (connection, recovery) = match report.state.as_str() {
        "logged-in" | "scanning" => ("LOGGED IN", "NO CHANGE"),
        "logging-out" | "removing" => ("IN LOGOUT", "NO CHANGE"),
        "logging-in" => ("IN LOGIN", "REOPEN"),
        _ => ("TRANSPORT WAIT", "REOPEN"),
    };
    out.heading(2, 10, "Interface:");
    out.fields(
        2,
        &[
            ("Iface Name", session.iface.clone()),
            ("Iface Transport", session.transport().into()),
            ("Iface Initiatorname", or_empty(report.initiator.as_ref())),
            ("Iface IPaddress", address),
            ("Iface HWaddress", or_default("hwaddress")),
            ("Iface Netdev", or_default("netdev")),
            ("SID", report.id.to_string()),
            ("iSCSI Connection State", connection.into()),
            (
                "iSCSI Session State",
                class.session().text("state").unwrap_or("Unknown".into()),
            ),
            ("Internal iscsid Session State", recovery.into()),
        ],
    );
}

fn write_timeouts_and_chap(out: &mut Printout, session: &Live) {
    let files = session.class().session();
    let text = |name| or_empty(files.text(name));
    out.heading(2, 9, "Timeouts:");
    out.fields(
        2,
        &[
            ("Recovery Timeout", text("recovery_tmo")),
            ("Target Reset Timeout", text("tgt_reset_tmo")),
            ("LUN Reset Timeout", text("lu_reset_tmo")),
            ("Abort Timeout", text("abort_tmo")),
        ],
    );
    out.heading(2, 5, "CHAP:");
    out.fields(
        2,
        &[
            ("username", text("username")),
            ("password", MASK.into()),
            ("username_in", text("username_in")),
            ("password_in", MASK.into()),
        ],
    );
}

fn write_parameters(out: &mut Printout, session: &Live) {
    let (files, connection) = (session.class().session(), session.class().connection());
    let text = |name| or_empty(files.text(name));
    let word = |files: &Attributes, name, on: &str, off: &str| match files.number::<u8>(name) {
        Some(0) => off.to_owned(),
        other => or_empty(other.map(|_| on)),
    };
    out.heading(2, 24, "Negotiated iSCSI params:");
    out.fields(
        2,
        &[
            (
                "HeaderDigest",
                word(&connection, "header_digest", "CRC32C", "None"),
            ),
            (
                "DataDigest",
                word(&connection, "data_digest", "CRC32C", "None"),
            ),
            (
                "MaxRecvDataSegmentLength",
                or_empty(connection.text("max_recv_dlength")),
            ),
            (
                "MaxXmitDataSegmentLength",
                or_empty(connection.text("max_xmit_dlength")),
            ),
            ("FirstBurstLength", text("first_burst_len")),
            ("MaxBurstLength", text("max_burst_len")),
            ("ImmediateData", word(&files, "immediate_data", "Yes", "No")),
            ("InitialR2T", word(&files, "initial_r2t", "Yes", "No")),
            ("MaxOutstandingR2T", text("max_outstanding_r2t")),
        ],
    );
}

fn write_devices(out: &mut Printout, session: &Live, is_below_host: bool) {
    let class = session.class();
    let state =
        |files: Attributes| format!("State: {}", files.text("state").unwrap_or("Unknown".into()));
    let host = or_empty(class.host_number());
    out.heading(2, 24, "Attached SCSI devices:");
    if !is_below_host {
        out.cells(
            2,
            &[
                &format!("Host Number: {host}"),
                &state(class.host("scsi_host")),
            ],
        );
    }
    for (lun, unit) in class.units() {
        out.line(2, format_args!("scsi{host} Channel 00 Id 0 Lun: {lun}"));
        if let Some((name, _)) = children(unit.join("block")).next() {
            out.cells(
                3,
                &[
                    &format!("Attached scsi disk {name}"),
                    &"",
                    &state(Attributes(unit)),
                ],
            );
        }
    }
}

/// A target or a portal is named only if it is not that of the session before. The mode `host`
/// shows less.
pub fn write(out: &mut Printout, sessions: &[Live], level: u8, is_below_host: bool) {
    let mut last: Option<(&str, String)> = None;
    for session in sessions {
        let (target, current, tag) = (&*session.target, current_portal(session), session.tag());
        let before = last
            .replace((target, current.clone()))
            .filter(|(name, _)| *name == target);
        if before.is_none() {
            out.line(0, format_args!("Target: {target} (non-flash)"));
        }
        if before.is_some_and(|(_, portal)| portal == current) {
            out.blank();
        } else {
            out.line(1, format_args!("Current Portal: {current},{tag}"));
            out.line(
                1,
                format_args!("Persistent Portal: {},{tag}", session.portal),
            );
        }
        write_state(out, session);
        if level >= 2 && !is_below_host {
            write_timeouts_and_chap(out, session);
        }
        if level >= 2 {
            write_parameters(out, session);
        }
        if level >= 3 {
            write_devices(out, session, is_below_host);
        }
    }
}
