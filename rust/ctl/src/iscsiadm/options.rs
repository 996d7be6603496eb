// SPDX-License-Identifier: GPL-2.0

//! Reads iscsiadm's command line. The doc comments of the options are the text of `--help`.

use super::failure::{AdmError, AdmResult};
use crate::{names::IfaceName, output, portal::Portal, store, sysfs};
use clap::{
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
    ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum,
};
use std::{ffi::OsString, str::FromStr};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    Discovery,
    Discoverydb,
    Node,
    Session,
    Iface,
    Host,
    Fw,
}

impl Mode {
    /// The short names of its options.
    fn letters(self) -> &'static str {
        match self {
            Self::Discovery | Self::Discoverydb => "DIPlnoptv",
            Self::Node => "ILPRTUWlnopsuv",
            Self::Session => "PRnorsuv",
            Self::Iface => "IPnov",
            Self::Host => "HP",
            Self::Fw => "Wlnv",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Op {
    New,
    Delete,
    Update,
    Show,
    Nonpersistent,
    #[value(hide = true, alias = "applyall", alias = "login", alias = "logout")]
    Apply,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DiscoveryType {
    #[value(alias = "st")]
    Sendtargets,
    Fw,
    #[value(hide = true, alias = "slp")]
    Isns,
}

/// Which records to log in or out, by their `node.startup`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Startup {
    All,
    Manual,
    Automatic,
    Onboot,
}

/// `HOST[:PORT][,TAG]`.
#[derive(Clone)]
pub struct TaggedPortal {
    pub portal: Portal,
    pub portal_group: Option<u16>,
}

impl FromStr for TaggedPortal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            portal: text.parse()?,
            portal_group: text.rsplit_once(',').and_then(|(_, tag)| tag.parse().ok()),
        })
    }
}

/// Reads a session's number, or a path in sysfs that leads through a session.
fn session_number(text: &str) -> Result<u32, &'static str> {
    store::session_number(text)
        .or_else(|| sysfs::session_in(text.as_ref()))
        .ok_or("invalid sid")
}

/// Takes the command line of open-iscsi's iscsiadm, and makes sessions that need no daemon
#[derive(Parser)]
#[command(name = super::NAME, no_binary_name = true, infer_long_args = true, args_override_self = true)]
#[command(after_help = "This is iscsictl. iscsiadm.rst in its manual lists the differences.")]
pub struct CommandLine {
    /// What to work on
    #[arg(short, long)]
    pub mode: Option<Mode>,
    /// What to do with records. A discovery takes several
    #[arg(short, long)]
    pub op: Vec<Op>,
    /// The target's iSCSI name
    #[arg(short = 'T', long, value_name = "NAME")]
    pub targetname: Option<String>,
    /// The portal
    #[arg(short, long, value_name = "HOST[:PORT][,TAG]")]
    pub portal: Option<TaggedPortal>,
    /// The iface. A discovery takes several
    #[arg(short = 'I', long, value_name = "NAME")]
    pub interface: Vec<IfaceName>,
    /// The kind of discovery
    #[arg(short, long = "type", value_name = "TYPE")]
    pub type_: Option<DiscoveryType>,
    /// A key to update
    #[arg(short, long, value_name = "KEY")]
    name: Vec<String>,
    /// Its new value
    #[arg(short, long, allow_hyphen_values = true)]
    value: Vec<String>,
    /// The session's number, or its path in sysfs
    #[arg(short = 'r', long, value_parser = session_number)]
    pub sid: Option<u32>,
    /// The SCSI host's number
    #[arg(short = 'H', long, value_name = "NUMBER")]
    pub host: Option<u32>,
    /// How much to print
    #[arg(short = 'P', long, value_name = "LEVEL", default_value_t = 0)]
    print: u8,
    /// Ask the portal of a discovery record for its targets
    #[arg(short = 'D', long)]
    pub discover: bool,
    /// Log in
    #[arg(short, long, conflicts_with = "logout")]
    pub login: bool,
    /// Log out
    #[arg(short = 'u', long)]
    pub logout: bool,
    /// Log in each record with this node.startup
    #[arg(short = 'L', long, value_name = "STARTUP")]
    pub loginall: Option<Startup>,
    /// Log out each session whose record has this node.startup, unless that is onboot
    #[arg(short = 'U', long, value_name = "STARTUP")]
    pub logoutall: Option<Startup>,
    /// Do not wait for logins
    #[arg(short = 'W', long = "no_wait")]
    pub no_wait: bool,
    /// Look for new LUNs, and for new sizes
    #[arg(short = 'R', long)]
    pub rescan: bool,
    /// Print the sessions' counters
    #[arg(short, long)]
    pub stats: bool,
    /// Print the version
    #[arg(short = 'V', long)]
    pub version: bool,
    /// Has no effect
    #[arg(short, long, value_name = "LEVEL")]
    debug: Option<u8>,
    #[arg(short = 'S', long, hide = true)]
    show: bool,
    #[arg(short, long, hide = true)]
    killiscsid: Option<String>,
    #[arg(short = 'C', long, hide = true)]
    submode: Option<String>,
    /// The options of the submodes.
    #[arg(short = 'a', long = "ip", hide = true)]
    #[arg(short_aliases = ['b', 'c', 'i', 'x', 'A'])]
    #[arg(aliases = ["packetsize", "count", "interval", "index", "portal_type"])]
    of_submode: Option<String>,
}

/// clap's own message can quote a stray word, which may be a piece of a secret.
fn explain(error: &clap::Error) -> AdmError {
    let word = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    match (error.kind(), word.as_deref()) {
        (ErrorKind::UnknownArgument, Some(word)) if !word.starts_with('-') => {
            AdmError::invalid("a word on the command line belongs to no option")
        }
        (ErrorKind::ValueValidation, Some(option)) => {
            let cause = std::error::Error::source(error).map(ToString::to_string);
            AdmError::invalid(format!("{option}: {}", cause.unwrap_or_default()))
        }
        _ => {
            let text = error.to_string();
            let lines = text.lines().take_while(|line| !line.is_empty());
            let line = lines.map(str::trim).collect::<Vec<_>>().join(" ");
            AdmError::invalid(line.trim_start_matches("error: "))
        }
    }
}

impl CommandLine {
    /// Gives nothing if all that was asked for is the help, which it prints.
    pub fn read(words: Vec<OsString>) -> AdmResult<Option<Self>> {
        let mut command = Self::command();
        let matches = match command.try_get_matches_from_mut(words) {
            Err(help) if help.kind() == ErrorKind::DisplayHelp => {
                output::raw(help.to_string().as_bytes())?;
                return Ok(None);
            }
            other => other.map_err(|error| explain(&error))?,
        };
        let this = Self::from_arg_matches(&matches).map_err(|error| explain(&error))?;
        this.check_support()?;
        this.check_mode(&command, &matches)?;
        Ok(Some(this))
    }

    fn check_support(&self) -> AdmResult {
        let missing = [
            (self.show, "way to print a secret (--show)"),
            (self.killiscsid.is_some(), "daemon to stop"),
            (
                self.submode.is_some() || self.of_submode.is_some(),
                "submodes, which are for offload cards",
            ),
            (self.op.contains(&Op::Apply), "operations for offload cards"),
            (
                self.type_ == Some(DiscoveryType::Isns),
                "discovery by iSNS or SLP",
            ),
        ];
        let first = missing.into_iter().find(|&(is_wanted, _)| is_wanted);
        first.map_or(Ok(()), |(_, what)| Err(AdmError::not_supported(what)))
    }

    /// An option that is ignored could widen a logout or a deletion to records that were not meant.
    fn check_mode(&self, command: &clap::Command, matches: &ArgMatches) -> AdmResult {
        let Some(mode) = self.mode else {
            return Ok(());
        };
        let is_given = |option: &&clap::Arg| {
            matches.ids().any(|id| id == option.get_id())
                && matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        let mut letters = command
            .get_arguments()
            .filter(is_given)
            .filter_map(clap::Arg::get_short);
        match letters.find(|&letter| !"mdV".contains(letter) && !mode.letters().contains(letter)) {
            Some(letter) => Err(AdmError::invalid(format!(
                "option '-{letter}' is not allowed in this mode"
            ))),
            None => Ok(()),
        }
    }

    /// The operation of a mode that takes only one.
    pub fn only_op(&self) -> AdmResult<Option<Op>> {
        match self.op.split_first() {
            Some((first, rest)) if rest.iter().any(|op| op != first) => {
                Err(AdmError::invalid("this mode takes one operation"))
            }
            other => Ok(other.map(|(&op, _)| op)),
        }
    }

    pub fn only_iface(&self) -> AdmResult<Option<&IfaceName>> {
        match &self.interface[..] {
            [_, _, ..] => Err(AdmError::invalid("this mode takes one interface")),
            names => Ok(names.first()),
        }
    }

    pub fn level(&self, highest: u8) -> AdmResult<u8> {
        let level = self.print;
        (level <= highest).then_some(level).ok_or_else(|| {
            AdmError::invalid(format!("Invalid info level {level}. Try 0 to {highest}."))
        })
    }

    /// Each key with its new value. There may be none.
    pub fn pairs(&self) -> AdmResult<Vec<(&str, &str)>> {
        if self.name.len() != self.value.len() {
            return Err(AdmError::invalid("each --name needs a --value"));
        }
        let pairs = self.name.iter().zip(&self.value);
        Ok(pairs.map(|(name, value)| (&**name, &**value)).collect())
    }

    pub fn updates(&self) -> AdmResult<Vec<(&str, &str)>> {
        let pairs = self.pairs().ok().filter(|pairs| !pairs.is_empty());
        pairs.ok_or_else(|| AdmError::invalid("update requires name and value"))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::failure::Code, *};

    fn read(line: &str) -> AdmResult<CommandLine> {
        CommandLine::read(line.split(' ').map(Into::into).collect()).map(Option::unwrap)
    }

    #[test]
    fn options_are_read_as_getopt_reads_them() {
        CommandLine::command().debug_assert();
        let options = read(
            "--mode node --target iqn.a -p[::1]:1,7 --op=update -na -v -1 --name b --value=x=y",
        )
        .unwrap();
        let TaggedPortal {
            portal,
            portal_group,
        } = options.portal.clone().unwrap();
        assert_eq!(
            (portal.to_string(), portal_group),
            ("[::1]:1".into(), Some(7))
        );
        assert_eq!(options.targetname.as_deref(), Some("iqn.a"));
        assert_eq!(options.updates().unwrap(), [("a", "-1"), ("b", "x=y")]);
        assert!(read("-lW -m node").unwrap().no_wait);
    }

    #[test]
    fn what_is_missing_is_told_from_what_is_wrong_and_no_secret_is_quoted() {
        for (line, code) in [
            ("-m node -o show -S", Code::NotSupported),
            ("-m iface -I a -C ping -a ::1 -c 3", Code::NotSupported),
            ("-m discovery -t isns -p a", Code::NotSupported),
            ("-m iface -I a -o apply", Code::NotSupported),
            ("-k 0", Code::NotSupported),
            ("-m session -T iqn.a -u", Code::Invalid),
            ("-m node -l -u", Code::Invalid),
            (
                "-m node -o update -n password -v open sesame",
                Code::Invalid,
            ),
            ("-m node -p me:sesame@a", Code::Invalid),
            ("-m nodes", Code::Invalid),
        ] {
            let failure = read(line).err().unwrap();
            assert_eq!(failure.code, code, "{line}");
            assert!(!format!("{failure:?}").contains("sesame"), "{line}");
        }
    }
}
