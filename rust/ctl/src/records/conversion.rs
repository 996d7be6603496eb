// SPDX-License-Identifier: GPL-2.0

//! Turns one of open-iscsi's node records into a session's definition, and lists the settings that
//! cannot be carried over. It also takes from the other records what a discovery needs.

use super::{
    keys,
    record::{EMPTY, MASK},
};
use crate::{
    card::Card,
    definition::{ChapSettings, Definition},
    error::{Error, Result},
    input,
    names::{IfaceName, IscsiName},
    portal::{Portal, Url},
    secret::Secret,
    settings::Settings,
    word::Word,
};
use clap::ValueEnum;
use proto::{
    iser::{Transport, MAX_COMMANDS},
    login::{Algorithm, DigestChoice},
};
use serde::Serialize;
use std::{collections::BTreeMap, fmt::Display, net::IpAddr, path::Path, str::FromStr};

/// These keys say where the record came from, and have no effect on a session.
const DESCRIPTIVE: [&str; 4] = [
    keys::PORTAL_GROUP,
    keys::SOURCE_ADDRESS,
    keys::SOURCE_PORT,
    keys::SOURCE_TYPE,
];

/// For a key that we have no setting for, the values that are harmless to drop, and why another
/// cannot be carried over. The harmless ones are open-iscsi's defaults or what the driver does anyway.
fn without_counterpart(key: &str) -> (&[&str], &str) {
    match key {
        "node.session.initial_cmdsn" => (&["0"], "the driver chooses it"),
        keys::LOGIN_RETRIES => (&["4", "8"], "use `login --timeout`"),
        "node.session.reopen_max" => (&["0"], "the driver never stops reconnecting"),
        keys::LOG_FREQUENCY => (&["1"], "the driver logs each new cause once"),
        "node.session.xmit_thread_priority" => (&["0", "-20"], "there is no such thread"),
        "node.session.err_timeo.host_reset_timeout" => (&["60"], "the recovery timeout applies"),
        "node.session.iscsi.FastAbort" => (&["Yes"], "R2Ts are always answered during an abort"),
        "node.session.iscsi.DefaultTime2Retain" => (&["0"], "the driver offers 0"),
        "node.session.iscsi.MaxConnections" => (&["1"], "a policy sets the number of connections"),
        "node.session.iscsi.ERL" => (&["0"], "level 1 is offered whenever data digests are"),
        "node.conn[0].tcp.window_size" => (&["524288"], "TCP sizes its own buffers"),
        "node.conn[0].tcp.type_of_service" => (&["0"], "the driver does not set it"),
        "node.conn[0].timeo.logout_timeout" => (&["15"], "a logout has fixed limits"),
        "node.conn[0].timeo.auth_timeout" => (&["45"], "the login timeout applies"),
        "node.conn[0].iscsi.MaxXmitDataSegmentLength" => (&["0"], "the target's limit applies"),
        "node.conn[0].iscsi.IFMarker" => (&["No"], "markers are obsolete"),
        "node.conn[0].iscsi.OFMarker" => (&["No"], "markers are obsolete"),
        _ if key.starts_with("iface.") => (&["0"], "there is no such setting"),
        _ => (&[], "there is no such setting"),
    }
}

/// open-iscsi writes this FirstBurstLength into each record, whatever its transport.
const USUAL_FIRST_BURST: i64 = 262144;

/// How many sessions one record can ask for.
const MAX_SESSIONS: u32 = 64;

/// What a node record comes to.
pub struct ConvertedNode {
    pub definition: Definition,
    pub iface: IfaceName,
    /// How many such sessions there are to be.
    pub sessions: u32,
    /// Whether it logs in at boot only if no other record of its target has.
    pub is_leading_login: bool,
    pub omissions: Vec<Omission>,
}

/// What an iface says of the local end of a connection.
pub struct LocalEnd {
    pub initiator: Option<IscsiName>,
    pub interface: Option<Card>,
    pub source: Option<IpAddr>,
}

/// A setting that could not be carried over. Its value is left out, as it may be a secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Omission {
    pub key: String,
    pub line: usize,
    pub reason: String,
}

/// A record that is being read. Each key is taken out of `lines` as it is used.
struct Reader<'a> {
    path: &'a Path,
    lines: BTreeMap<&'a str, (usize, &'a str)>,
    omissions: Vec<Omission>,
}

type Parsed<T> = Result<T, String>;

fn plain<T: FromStr<Err: Display>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let text = text.replace(' ', "");
    let names = || choices.iter().map(|&(name, _)| name);
    match names().position(|name| name.eq_ignore_ascii_case(&text)) {
        Some(place) => Ok(choices[place].1),
        None => Err(format!(
            "expected one of: {}",
            Vec::from_iter(names()).join("; ")
        )),
    }
}

fn yes_or_no(text: &str) -> Parsed<bool> {
    choice(text, &[("Yes", true), ("No", false)])
}

fn digest(text: &str) -> Parsed<Word<DigestChoice>> {
    use DigestChoice::{Allow, Off, Prefer, Require};
    let lists = [
        ("None", Off),
        ("None,CRC32C", Allow),
        ("CRC32C,None", Prefer),
        ("CRC32C", Require),
    ];
    choice(text, &lists).map(Word)
}

fn startup(text: &str) -> Parsed<bool> {
    choice(
        text,
        &[("manual", false), ("automatic", true), ("onboot", true)],
    )
}

fn algorithms(text: &str) -> Parsed<Vec<Word<Algorithm>>> {
    let one = |name: &str| {
        Word::from_str(name.trim(), true)
            .map_err(|_| "expected a list of MD5, SHA1, SHA256 and SHA3-256".to_owned())
    };
    text.split(',').map(one).collect()
}

impl<'a> Reader<'a> {
    fn new(path: &'a Path, text: &'a str) -> Result<Self> {
        let lines = input::assignments(path, text)?;
        let mut names = lines.iter().filter(|(_, key, _)| *key == keys::TARGET);
        if let Some(&(line, ..)) = names.nth(1) {
            let cause = "a second record begins: a file holds one";
            return Err(input::at_line(path, line, cause));
        }
        if let Some(&(line, ..)) = lines.iter().find(|(.., value)| *value == MASK) {
            let cause = "iscsiadm has masked this secret: import the record itself";
            return Err(input::at_line(path, line, cause));
        }
        // As in open-iscsi, the last of two lines counts.
        let lines = lines
            .into_iter()
            .map(|(line, key, value)| (key, (line, if value == EMPTY { "" } else { value })));
        Ok(Self {
            path,
            lines: lines.collect(),
            omissions: Vec::new(),
        })
    }

    fn omit(&mut self, key: &str, line: usize, reason: impl Display) {
        self.omissions.push(Omission {
            key: key.to_owned(),
            line,
            reason: reason.to_string(),
        });
    }

    /// The line number and the value of a key, unless the value is empty.
    fn take(&mut self, key: &str) -> Option<(usize, &'a str)> {
        self.lines.remove(key).filter(|(_, text)| !text.is_empty())
    }

    /// Reads a value on which the session's identity or safety depends, so a bad one is an error.
    fn vital<T>(&mut self, key: &str, parse: fn(&str) -> Parsed<T>) -> Result<Option<T>> {
        let Some((line, value)) = self.take(key) else {
            return Ok(None);
        };
        let at_line = |cause| input::at_line(self.path, line, format!("{key}: {cause}"));
        parse(value).map(Some).map_err(at_line)
    }

    fn invalid(&self, cause: impl Display) -> Error {
        Error::invalid(cause).about(self.path.display())
    }

    fn required<T>(&mut self, key: &str, parse: fn(&str) -> Parsed<T>) -> Result<T> {
        self.vital(key, parse)?
            .ok_or_else(|| self.invalid(format!("{key} is missing")))
    }

    /// Reads a value for which the default will do, so a bad one is only an omission.
    fn tuning<T>(&mut self, key: &str, parse: fn(&str) -> Parsed<T>) -> Option<T> {
        let (line, value) = self.take(key)?;
        parse(value).map_err(|why| self.omit(key, line, why)).ok()
    }

    fn unless_default<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        self.vital(key, |text| {
            (text != "default").then(|| plain(text)).transpose()
        })
        .map(Option::flatten)
    }

    /// open-iscsi goes by the hardware address if it has both that and a name.
    fn local_end(&mut self) -> Result<LocalEnd> {
        let by_name = self.unless_default("iface.net_ifacename")?;
        Ok(LocalEnd {
            initiator: self.unless_default("iface.initiatorname")?,
            interface: self.unless_default("iface.hwaddress")?.or(by_name),
            source: self.unless_default("iface.ipaddress")?,
        })
    }

    fn secret(&mut self, key: &str) -> Result<Option<Secret>> {
        let hex_key = keys::other_form(key);
        let (text, binary) = (
            self.vital(key, plain)?,
            self.vital(&hex_key, Secret::from_hex)?,
        );
        match text.is_some() && binary.is_some() {
            true => Err(self.invalid(format!("both {key} and {hex_key} are set"))),
            false => Ok(text.or(binary)),
        }
    }

    /// As in open-iscsi, it is the credentials that turn CHAP on, whatever the method says, and a target
    /// need not ask for them unless it has to prove itself too.
    fn chap(&mut self, prefix: &str) -> Result<Option<ChapSettings>> {
        let key = |name| format!("{prefix}.auth.{name}");
        let line_of = |name| {
            self.lines
                .get(&*key(name))
                .filter(|(_, text)| !text.is_empty())
        };
        let method = line_of("authmethod").map(|&(line, _)| line);
        let credentials = [
            "username",
            "password",
            "password_hex",
            "username_in",
            "password_in",
            "password_in_hex",
        ];
        let has_credentials = credentials.into_iter().any(|name| line_of(name).is_some());
        let is_on = self.vital(&key("authmethod"), |text| {
            choice(text, &[("None", false), ("CHAP", true)])
        })?;
        // open-iscsi offers only MD5 unless the record says otherwise.
        let algorithms = self
            .vital(keys::CHAP_ALGORITHMS, algorithms)?
            .unwrap_or_else(|| vec![Word(Algorithm::Md5)]);
        for length in ["password_length", "password_in_length"] {
            self.lines.remove(key(length).as_str());
        }
        if let Some(line) = method.filter(|_| is_on == Some(!has_credentials)) {
            let reason = match has_credentials {
                true => "the record has credentials, so CHAP is offered",
                false => "the record has no credentials, so CHAP is not offered",
            };
            self.omit(&key("authmethod"), line, reason);
        }
        if !has_credentials {
            return Ok(None);
        }
        let target_name = self.vital(&key("username_in"), plain)?;
        let chap = ChapSettings {
            name: self.required(&key("username"), plain)?,
            secret: (self.secret(&key("password"))?)
                .ok_or_else(|| self.invalid(format!("{} is missing", key("password"))))?,
            optional: target_name.is_none(),
            target_name,
            target_secret: self.secret(&key("password_in"))?,
            algorithms,
        };
        chap.check().map_err(|cause| self.invalid(cause))?;
        Ok(Some(chap))
    }

    fn settings(&mut self) -> Result<Settings> {
        // Any negative number means no limit to open-iscsi.
        let timeout = |text: &str| match text.parse::<i64>() {
            Ok(..0) => plain("-1"),
            _ => plain(text),
        };
        Ok(Settings {
            header_digest: self.vital("node.conn[0].iscsi.HeaderDigest", digest)?,
            data_digest: self.vital("node.conn[0].iscsi.DataDigest", digest)?,
            max_recv_segment: self.tuning("node.conn[0].iscsi.MaxRecvDataSegmentLength", plain),
            first_burst: self.tuning("node.session.iscsi.FirstBurstLength", plain),
            max_burst: self.tuning("node.session.iscsi.MaxBurstLength", plain),
            max_r2t: self.tuning("node.session.iscsi.MaxOutstandingR2T", plain),
            initial_r2t: self.tuning("node.session.iscsi.InitialR2T", yes_or_no),
            immediate_data: self.tuning("node.session.iscsi.ImmediateData", yes_or_no),
            time_to_wait: self.tuning("node.session.iscsi.DefaultTime2Wait", plain),
            commands: self.tuning("node.session.cmds_max", plain),
            queue_depth: self.tuning("node.session.queue_depth", plain),
            recovery_timeout: self.tuning("node.session.timeo.replacement_timeout", timeout),
            login_timeout: self.tuning(keys::LOGIN_TIMEOUT, plain),
            ping_interval: self.tuning("node.conn[0].timeo.noop_out_interval", plain),
            ping_timeout: self.tuning("node.conn[0].timeo.noop_out_timeout", plain),
            abort_timeout: self.tuning("node.session.err_timeo.abort_timeout", plain),
            lun_reset_timeout: self.tuning("node.session.err_timeo.lu_reset_timeout", plain),
            target_reset_timeout: self.tuning("node.session.err_timeo.tgt_reset_timeout", plain),
            scan: self.vital("node.session.scan", |text| {
                choice(text, &[("auto", true), ("manual", false)])
            })?,
            ..Settings::default()
        })
    }

    /// Takes out what the driver would refuse for iSER, and what the user did not choose.
    fn fit_to_iser(&mut self) {
        let mut drop_if = |key, is_unfit: fn(&str) -> bool, reason: Option<&str>| {
            if let Some(&(line, _)) = self.lines.get(key).filter(|(_, text)| is_unfit(text)) {
                self.lines.remove(key);
                reason.inspect(|reason| self.omit(key, line, reason));
            }
        };
        // The driver has a default of its own for RDMA.
        let is_usual = |text: &str| text.parse() == Ok(USUAL_FIRST_BURST);
        drop_if("node.session.iscsi.FirstBurstLength", is_usual, None);
        let reason =
            "iSER takes no interface: choose the way with `source = ...` in the saved file";
        let is_named = |name: &str| !matches!(name, "" | "default");
        drop_if("iface.net_ifacename", is_named, Some(reason));
        drop_if("iface.hwaddress", is_named, Some(reason));
        let reason = format!("iSER takes at most {MAX_COMMANDS} commands");
        let is_too_many = |text: &str| text.parse().is_ok_and(|n: i64| n > MAX_COMMANDS.into());
        drop_if("node.session.cmds_max", is_too_many, Some(&reason));
    }

    fn omit_the_rest(&mut self) {
        for (key, (line, value)) in std::mem::take(&mut self.lines) {
            let (harmless, reason) = without_counterpart(key);
            if !(value.is_empty() || DESCRIPTIVE.contains(&key) || harmless.contains(&value)) {
                self.omit(key, line, reason);
            }
        }
        self.omissions.sort_by_key(|omission| omission.line);
    }
}

/// The CHAP settings of a discovery record.
pub fn discovery_chap(path: &Path, text: &str) -> Result<Option<ChapSettings>> {
    Reader::new(path, text)?.chap("discovery.sendtargets")
}

pub fn iface(path: &Path, text: &str) -> Result<LocalEnd> {
    Reader::new(path, text)?.local_end()
}

pub fn node(path: &Path, text: &str) -> Result<ConvertedNode> {
    let mut record = Reader::new(path, text)?;
    let target = record.required(keys::TARGET, plain)?;
    // TCP is not written out, so that a file that was imported before still equals its record.
    let transport = record
        .vital(keys::TRANSPORT, |text| {
            choice(text, &[("tcp", None), ("iser", Some(Transport::Iser))])
        })?
        .flatten();
    let port: Option<std::num::NonZeroU16> = record.vital(keys::PORT, plain)?;
    let mut portal = record.required(keys::ADDRESS, |text| {
        Portal::new(text.trim_matches(['[', ']']), proto::address::DEFAULT_PORT)
    })?;
    portal.port = port.map_or(portal.port, Into::into);
    if transport == Some(Transport::Iser) {
        if portal.host.contains('%') {
            return Err(record.invalid("node.conn[0].address: iSER takes no link-local portal"));
        }
        record.fit_to_iser();
    }
    let mut definition = Definition::new(Url { portal, target });
    definition.at_boot = [
        record.vital(keys::STARTUP, startup)?,
        record.vital(keys::CONNECTION_STARTUP, startup)?,
    ]
    .contains(&Some(true));
    let end = record.local_end()?;
    (
        definition.initiator,
        definition.interface,
        definition.source,
    ) = (end.initiator, end.interface, end.source);
    definition.chap = record.chap("node.session")?;
    definition.settings = record.settings()?;
    definition.settings.transport = transport.map(Word);
    let iface = record.vital(keys::IFACE_NAME, plain)?;
    let sessions = record.vital(keys::SESSIONS, |text| {
        let count = text
            .parse()
            .ok()
            .filter(|count| (1..=MAX_SESSIONS).contains(count));
        count.ok_or(format!("expected a number from 1 to {MAX_SESSIONS}"))
    })?;
    let is_leading_login = record.vital(keys::LEADING_LOGIN, yes_or_no)? == Some(true);
    record.omit_the_rest();
    Ok(ConvertedNode {
        definition,
        iface: iface.unwrap_or(IfaceName("default".into())),
        sessions: sessions.unwrap_or(1),
        is_leading_login,
        omissions: record.omissions,
    })
}
