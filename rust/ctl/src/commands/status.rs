// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl status` and `iscsictl top`, which measure sessions over an interval.

use super::{findings, list::SessionListing, select};
use crate::{
    cli::{StatusArgs, TopArgs},
    connection::{ConnectionReport, ErrorReport, Negotiated, Tcp},
    diagnosis::{Percentiles, Sample},
    error::Result,
    globals::Globals,
    netlink::Driver,
    output::{self, bytes, list_or, microseconds, or_dash},
    session::{SessionReport, Statistics},
};
use serde::Serialize;
use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    fmt::Display,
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

fn describe_tcp(tcp: Tcp) -> String {
    let round_trip = microseconds(tcp.round_trip_us);
    format!("round trip {round_trip}, {} retransmits", tcp.retransmits)
}

fn describe_connection(connection: &ConnectionReport) -> String {
    let error = connection.error.as_ref();
    let parts = [
        Some(connection.state.clone()),
        connection.polled.then(|| "polled".into()),
        match connection.local.zip(connection.peer) {
            Some((local, peer)) => Some(format!("{local} to {peer}")),
            None => connection.route.map(|route| format!("to {route}")),
        },
        connection.commands.map(|count| format!("{count} commands")),
        connection.outstanding.map(|n| format!("{n} outstanding")),
        connection.tcp.map(describe_tcp),
        (connection.ipsec_cipher.as_ref()).map(|cipher| format!("IPsec with {cipher}")),
        error.map(|error| format!("last error: {}", error.describe_with_time())),
    ];
    list_or("", ", ", parts.into_iter().flatten())
}

fn describe_polling(session: &SessionReport) -> String {
    let own = session.connections.iter().filter(|one| one.polled).count();
    match (session.poll_queues(), own) {
        (queues, 0) => format!("{queues}, sharing the connection of all other I/O"),
        (queues, own) if own < queues => format!("{queues}, sharing {own} of the connections"),
        (queues, _) => format!("{queues}, each with a connection of its own"),
    }
}

fn describe_ipsec(session: &SessionReport) -> String {
    let up = session.connections.iter().filter(|one| one.is_logged_in());
    let ciphers =
        BTreeSet::from_iter(up.map(|one| one.ipsec_cipher.as_deref().unwrap_or("not protected")));
    let need = if session.requires_ipsec() {
        "required"
    } else {
        "not required"
    };
    format!(
        "{} ({need})",
        list_or("no connection", ", ", ciphers.into_iter())
    )
}

/// The labelled lines that describe one session.
#[derive(Default)]
struct StatusRows(Vec<[String; 2]>);

impl StatusRows {
    fn add(&mut self, label: &str, text: impl Display) {
        self.0.push([format!("  {label}"), text.to_string()]);
    }

    fn add_state(&mut self, session: &SessionReport) {
        let (state, io, owner) = (&session.state, &session.io, &session.owner);
        self.add("state", format!("{state}, I/O {io}, made by {owner}"));
        if let Some(product) = &session.product {
            self.add("product", product);
        }
        if let Some(carrier) = session.describe_carrier() {
            self.add("carrier", carrier);
        }
        let error = session.error.as_ref().map(ErrorReport::describe_with_time);
        self.add("last error", error.as_deref().unwrap_or("none"));
        if let Some(change) = &session.change {
            let why = session
                .change_error
                .as_ref()
                .map(ErrorReport::describe_with_time);
            self.add(
                "last change",
                list_or("", ": ", [Some(change.clone()), why].into_iter().flatten()),
            );
        }
        let (logins, failed) = (session.statistics.logins, session.statistics.failed_logins);
        self.add("logins", format!("{logins}, and {failed} failed"));
        let Some(got) = &session.negotiated else {
            return;
        };
        self.add("login", describe_login(got));
        if session.has_several_connections() || got.recovery_level == 2 {
            let (most, retain) = (got.max_connections, got.time_to_retain);
            let fast = output::yes_or_no(got.fast_abort);
            let keys =
                format!("MaxConnections {most}, DefaultTime2Retain {retain}, FastAbort {fast}");
            self.add("negotiated", keys);
        }
    }

    fn add_connections(&mut self, session: &SessionReport) {
        let tcp = session.statistics.tcp;
        self.add("IPsec", describe_ipsec(session));
        if session.has_several_connections() {
            let (count, how) = (session.connection_count(), &session.placement);
            self.add("connections", format!("{count} logged in, placement {how}"));
            if session.poll_queues() > 0 {
                self.add("poll queues", describe_polling(session));
            }
            for connection in &session.connections {
                let label = format!("connection {}", connection.id);
                self.add(&label, describe_connection(connection));
            }
        } else if let Some((local, peer)) = session.local.zip(session.peer) {
            if tcp.is_some() || session.is_on_rdma() {
                self.add("connection", format!("{local} to {peer}"));
            }
            if let Some(tcp) = tcp {
                let (start, late) = (describe_tcp(tcp), tcp.out_of_order);
                self.add("TCP", format!("{start}, {late} packets out of order"));
            }
        }
    }

    fn add_totals(&mut self, session: &SessionReport, latency: Option<Percentiles>) {
        let all = &session.statistics;
        let commands = format!("{} commands, {} outstanding", all.commands, all.outstanding);
        let [received, sent] = [all.bytes_received, all.bytes_sent].map(bytes);
        self.add(
            "traffic",
            format!("{commands}, {received} received, {sent} sent"),
        );
        let [busy, closed, network] = [all.busy_ms, all.window_closed_ms, all.network_ms]
            .map(|ms| format!("{:.1} s", ms as f64 / 1e3));
        let mut busy = format!("{busy}, with the window closed {closed}");
        if !session.is_on_rdma() {
            busy += &format!(", waiting for TCP {network}");
        }
        self.add("busy", busy);
        if let Some(at) = latency {
            let [p50, p90, p99, max] =
                [at.p50_us, at.p90_us, at.p99_us, at.max_us].map(microseconds);
            let text = format!("50% {p50}, 90% {p90}, 99% {p99}, worst {max}");
            self.add("latency", text);
        }
        let taken = all.recovery.iter().filter(|step| step.count > 0);
        let steps = taken.map(|step| format!("{} {}", step.name, step.count));
        self.add("recovery", list_or("none", ", ", steps));
    }

    fn add_speed(&mut self, sample: &Sample) {
        let (commands, limit) = (sample.commands_per_second, sample.limit);
        let received = bytes(sample.bytes_received_per_second);
        let sent = bytes(sample.bytes_sent_per_second);
        let speed = format!("{commands} commands/s, {received}/s received, {sent}/s sent");
        self.add("speed", speed);
        self.add(
            "limit",
            format!("{}: {}", limit.name(), limit.explanation()),
        );
    }
}

fn describe(measured: &Measured) -> Result {
    let (listed, session) = (&measured.listed, &measured.listed.session);
    let mut rows = StatusRows::default();
    rows.add_state(session);
    rows.add("disks", listed.disk_names());
    for finding in findings::of(listed) {
        rows.add(finding.kind, finding);
    }
    for departure in &session.departures {
        let (name, count, meaning) = (&departure.name, departure.count, &departure.meaning);
        rows.add("departure", format!("{name} {count}: {meaning}"));
    }
    rows.add_connections(session);
    rows.add_totals(session, measured.latency);
    if session.io == "running" {
        rows.add_speed(&measured.sample);
    }
    output::line(format!("session {}: {}", session.id, listed.url))?;
    output::table(None, rows.0)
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
            Some(trouble) if session.io != "running" => trouble.message.clone(),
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
        sessions.sort_by_key(|Measured { listed, sample, .. }| {
            (
                listed.session.io == "running",
                Reverse(sample.commands_per_second),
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
        output::table_without_last(
            (!has_several).into(),
            Some(heading),
            sessions.iter().map(top_row),
        )?;
    }
    Ok(())
}
