// SPDX-License-Identifier: GPL-2.0

//! `iscsictl status` and `iscsictl top`.

use super::{findings, list::SessionListing, select};
use crate::{
    cli::{StatusArgs, TopArgs},
    connection::{ConnectionReport, ErrorReport, Negotiated},
    diagnosis::{Percentiles, Sample},
    error::Result,
    globals::Globals,
    netlink::Driver,
    output::{self, bytes, microseconds, or_dash},
    session::{DepartureReport, SessionReport, Statistics},
};
use serde::Serialize;
use std::{
    collections::{BTreeSet, HashMap},
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Serialize)]
struct Measured {
    #[serde(flatten)]
    listed: SessionListing,
    /// Over the session's life.
    latency: Option<Percentiles>,
    sample: Sample,
}

/// Reads the sessions' counters at intervals, and compares each reading with the last.
struct Meter {
    driver: Driver,
    interval: Duration,
    /// Empty for all sessions, including those that come later.
    ids: BTreeSet<u32>,
    last: HashMap<u32, Statistics>,
}

fn readings(sessions: &[SessionReport]) -> HashMap<u32, Statistics> {
    let reading = |session: &SessionReport| (session.id, session.statistics.clone());
    sessions.iter().map(reading).collect()
}

impl Meter {
    fn new(globals: &Globals, arguments: &StatusArgs) -> Result<Self> {
        let driver = Driver::open()?;
        let last = readings(&select::existing(
            &driver,
            &globals.store,
            &arguments.sessions,
        )?);
        let named = last.keys().filter(|_| !arguments.sessions.is_empty());
        Ok(Self {
            driver,
            interval: arguments.interval,
            ids: named.copied().collect(),
            last,
        })
    }

    fn measure(&mut self) -> Result<Vec<Measured>> {
        thread::sleep(self.interval);
        let sessions = self.driver.numbered_or_all(&self.ids)?;
        let mut before = std::mem::replace(&mut self.last, readings(&sessions));
        let measure = |session: SessionReport| Measured {
            sample: Sample::between(
                &before.remove(&session.id).unwrap_or_default(),
                &session.statistics,
                session.is_on_rdma(),
            ),
            latency: Percentiles::of(&session.statistics.latency),
            listed: SessionListing::new(session),
        };
        Ok(sessions.into_iter().map(measure).collect())
    }
}

fn describe_login(negotiated: &Negotiated) -> String {
    let authentication = match (&negotiated.chap_algorithm, negotiated.mutual_chap) {
        (None, _) => "no authentication".into(),
        (Some(algorithm), false) => format!("CHAP with {algorithm}"),
        (Some(algorithm), true) => format!("mutual CHAP with {algorithm}"),
    };
    let digests = match (negotiated.header_digest, negotiated.data_digest) {
        (false, false) => "no digests",
        (true, false) => "header digests",
        (false, true) => "data digests",
        (true, true) => "header and data digests",
    };
    format!(
        "by {}, {authentication}, {digests}, recovery level {}",
        negotiated.logged_in_by, negotiated.recovery_level
    )
}

fn describe_connection(connection: &ConnectionReport) -> String {
    let mut parts = vec![connection.state.clone()];
    parts.extend(match connection.local.zip(connection.peer) {
        Some((local, peer)) => Some(format!("{local} to {peer}")),
        None => connection.route.map(|route| format!("to {route}")),
    });
    parts.extend(connection.commands.map(|count| format!("{count} commands")));
    parts.extend(
        connection
            .outstanding
            .map(|count| format!("{count} outstanding")),
    );
    parts.extend(connection.tcp.map(|tcp| {
        format!(
            "round trip {}, {} retransmits",
            microseconds(tcp.round_trip_us),
            tcp.retransmits
        )
    }));
    parts.extend(
        connection
            .error
            .as_ref()
            .map(|trouble| format!("last error: {}", trouble.describe_with_time())),
    );
    parts.join(", ")
}

fn describe(
    Measured {
        listed,
        latency,
        sample,
    }: &Measured,
) -> Result {
    let (session, mut rows) = (&listed.session, Vec::new());
    let statistics = &session.statistics;
    let mut row = |label: &str, text: String| rows.push([format!("  {label}"), text]);
    row(
        "state",
        format!(
            "{}, I/O {}, made by {}",
            session.state, session.io, session.owner
        ),
    );
    if let Some(product) = &session.product {
        row("product", product.clone());
    }
    if let Some(carrier) = session.describe_carrier() {
        row("carrier", carrier);
    }
    row(
        "last error",
        session
            .error
            .as_ref()
            .map_or("none".into(), ErrorReport::describe_with_time),
    );
    row(
        "logins",
        format!(
            "{}, and {} failed",
            statistics.logins, statistics.failed_logins
        ),
    );
    if let Some(negotiated) = &session.negotiated {
        row("login", describe_login(negotiated));
        if session.has_several_connections() || negotiated.recovery_level == 2 {
            row(
                "negotiated",
                format!(
                    "MaxConnections {}, DefaultTime2Retain {}, FastAbort {}",
                    negotiated.max_connections,
                    negotiated.time_to_retain,
                    if negotiated.fast_abort { "yes" } else { "no" }
                ),
            );
        }
    }
    row("disks", listed.disk_names());
    for finding in findings::of(listed) {
        row(finding.kind, finding.to_string());
    }
    for DepartureReport {
        name,
        meaning,
        count,
    } in &session.departures
    {
        row("departure", format!("{name} {count}: {meaning}"));
    }
    if session.has_several_connections() {
        row(
            "connections",
            format!(
                "{} logged in, placement {}",
                session.connection_count(),
                session.placement
            ),
        );
        for connection in &session.connections {
            row(
                &format!("connection {}", connection.id),
                describe_connection(connection),
            );
        }
    } else if let (Some(local), Some(peer), Some(tcp)) =
        (session.local, session.peer, statistics.tcp)
    {
        row("connection", format!("{local} to {peer}"));
        row(
            "TCP",
            format!(
                "round trip {}, {} retransmits, {} packets out of order",
                microseconds(tcp.round_trip_us),
                tcp.retransmits,
                tcp.out_of_order
            ),
        );
    } else if let (Some(local), Some(peer), true) =
        (session.local, session.peer, session.is_on_rdma())
    {
        row("connection", format!("{local} to {peer}"));
    }
    row(
        "traffic",
        format!(
            "{} commands, {} outstanding, {} received, {} sent",
            statistics.commands,
            statistics.outstanding,
            bytes(statistics.bytes_received),
            bytes(statistics.bytes_sent)
        ),
    );
    let seconds = |ms: u64| format!("{:.1} s", ms as f64 / 1e3);
    let mut busy = format!(
        "{}, with the window closed {}",
        seconds(statistics.busy_ms),
        seconds(statistics.window_closed_ms)
    );
    if !session.is_on_rdma() {
        busy += &format!(", waiting for TCP {}", seconds(statistics.network_ms));
    }
    row("busy", busy);
    if let Some(latency) = latency {
        let [p50, p90, p99, max] = [
            latency.p50_us,
            latency.p90_us,
            latency.p99_us,
            latency.max_us,
        ]
        .map(microseconds);
        row(
            "latency",
            format!("50% {p50}, 90% {p90}, 99% {p99}, worst {max}"),
        );
    }
    let steps: Vec<_> = statistics
        .recovery
        .iter()
        .filter(|step| step.count > 0)
        .map(|step| format!("{} {}", step.name, step.count))
        .collect();
    row(
        "recovery",
        if steps.is_empty() {
            "none".into()
        } else {
            steps.join(", ")
        },
    );
    if session.io == "running" {
        row(
            "speed",
            format!(
                "{} commands/s, {}/s received, {}/s sent",
                sample.commands_per_second,
                bytes(sample.bytes_received_per_second),
                bytes(sample.bytes_sent_per_second)
            ),
        );
        row(
            "limit",
            format!("{}: {}", sample.limit.name(), sample.limit.explanation()),
        );
    }
    output::line(format!("session {}: {}", session.id, listed.url))?;
    output::table(None, rows)
}

pub fn once(globals: &Globals, arguments: &StatusArgs) -> Result {
    let sessions = Meter::new(globals, arguments)?.measure()?;
    if globals.json {
        return output::json(&sessions);
    }
    if sessions.is_empty() {
        output::note("there are no sessions");
    }
    sessions.iter().try_for_each(describe)
}

fn top_row(Measured { listed, sample, .. }: &Measured) -> [String; 13] {
    let (session, tcp) = (&listed.session, listed.session.statistics.tcp);
    [
        session.id.to_string(),
        session.state.clone(),
        sample.commands_per_second.to_string(),
        bytes(sample.bytes_received_per_second),
        bytes(sample.bytes_sent_per_second),
        or_dash(sample.latency.map(|latency| microseconds(latency.p50_us))),
        or_dash(sample.latency.map(|latency| microseconds(latency.p99_us))),
        or_dash(tcp.map(|tcp| microseconds(tcp.round_trip_us))),
        or_dash(tcp.map(|tcp| tcp.retransmits.to_string())),
        format!("{}%", sample.window_closed_percent),
        match &session.error {
            Some(trouble) if session.io != "running" => trouble.describe(),
            _ => sample.limit.name().into(),
        },
        listed.disk_names(),
        session.connection_count(),
    ]
}

pub fn live(globals: &Globals, arguments: &TopArgs) -> Result {
    let mut meter = Meter::new(globals, &arguments.watched)?;
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let mut sessions = meter.measure()?;
        if globals.json {
            output::json(&sessions)?;
            continue;
        }
        // What is down comes first, and then what is busiest.
        sessions.sort_by_key(|measured| {
            (
                measured.listed.session.io == "running",
                std::cmp::Reverse(measured.sample.commands_per_second),
            )
        });
        let total = sessions.len();
        if io::stdout().is_terminal() {
            output::raw(CLEAR_SCREEN)?;
            let height = rustix::termios::tcgetwinsize(io::stdout())
                .ok()
                .map(|size| usize::from(size.ws_row))
                .filter(|&rows| rows > 3);
            sessions.truncate(height.map_or(total, |rows| rows - 3));
        }
        output::line(format!("{total} session(s)"))?;
        let heading = [
            "ID", "STATE", "CMD/S", "IN/S", "OUT/S", "50%", "99%", "RTT", "RETRANS", "CLOSED",
            "LIMIT", "DISKS", "CONNS",
        ];
        let has_several = sessions
            .iter()
            .any(|measured| measured.listed.session.has_several_connections());
        output::first_columns(
            heading.len() - usize::from(!has_several),
            Some(heading),
            sessions.iter().map(top_row),
        )?;
    }
    Ok(())
}
