// SPDX-License-Identifier: GPL-2.0

//! Defines the flags of the commands that look after a host once its sessions are there.

use super::Authentication;
use crate::settings::Settings;
use clap::{value_parser, Args};
use std::path::PathBuf;

#[derive(Args)]
pub struct RescanArgs {
    /// The sessions [default: all but those with manual scanning]
    #[arg(value_name = "SESSION")]
    pub sessions: Vec<String>,
    /// Also delete the disks whose LUN is gone or has another volume, unless they are in use
    #[arg(long)]
    pub remove: bool,
    /// Instead, have the kernel follow the array for those of iscsid's sessions whose record has node.session.scan = auto
    #[arg(long, conflicts_with = "remove")]
    pub follow: bool,
}

#[derive(Args)]
pub struct SetArgs {
    /// The session. Without a flag that sets something, it takes up its saved file
    pub session: String,
    /// The session's new portal. A host name is resolved anew
    #[arg(long, value_name = "HOST[:PORT]")]
    pub move_to: Option<String>,
    /// A further portal of the same portal group, in place of those that it has. Up to 15 times
    #[arg(long = "portal", value_name = "HOST[:PORT][,source=ADDRESS]")]
    pub portals: Vec<String>,
    /// Keep no further portal
    #[arg(long, conflicts_with = "portals")]
    pub no_portals: bool,
    /// Only resolve its host names again, and follow its portal if it is down and that has moved
    #[arg(long, conflicts_with_all = ["move_to", "portals", "no_portals", "Authentication", "Settings"])]
    pub resolve: bool,
    /// Leave the saved file as it is
    #[arg(long)]
    pub no_save: bool,
    /// How long to wait for the target's verdict
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(1..=86400))]
    pub timeout: u32,
    #[command(flatten)]
    pub authentication: Authentication,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct MetricsArgs {
    /// Replace this file in one step, as node_exporter's textfile collector needs
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct SecretArgs {
    /// How many characters, or bytes with --hex. Some targets take no more than 16
    #[arg(long, value_name = "COUNT", default_value_t = 16, value_parser = value_parser!(u8).range(16..))]
    pub length: u8,
    /// Make a binary secret, for --chap-secret-hex. Few targets can be given one
    #[arg(long)]
    pub hex: bool,
    /// Write it to this new file, which only its owner can read, and do not print it
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}
