// SPDX-License-Identifier: GPL-2.0

//! Stands in for open-iscsi's `iscsiadm`, with sessions that need no daemon.
//!
//! Other programs parse what this prints, so its output, its first lines of error and its exit codes
//! are iscsiadm's. `selftests/iscsiadm.py` compares the two.

mod actions;
mod discovery;
mod failure;
mod firmware;
mod found;
mod host;
mod iface;
mod live;
mod login;
mod logout;
mod node;
mod options;
mod printout;
mod session;
mod session_tree;

use crate::{output, records};
use failure::{AdmError, AdmResult};
use options::{CommandLine, Mode};
use std::{ffi::OsString, process::ExitCode};

pub const NAME: &str = "iscsiadm";

fn run(words: Vec<OsString>) -> AdmResult {
    let Some(options) = CommandLine::read(words)? else {
        return Ok(());
    };
    match options.mode {
        _ if options.version => {
            let (theirs, ours) = (records::VERSION, env!("CARGO_PKG_VERSION"));
            Ok(output::line(format!(
                "{NAME} version {theirs}-iscsictl-{ours}"
            ))?)
        }
        None => Err(AdmError::invalid("no mode specified")),
        Some(Mode::Discovery) => discovery::run(&options),
        Some(Mode::Discoverydb) => discovery::run_by_record(&options),
        Some(Mode::Node) => node::run(&options),
        Some(Mode::Session) => session::run(&options),
        Some(Mode::Iface) => iface::run(&options),
        Some(Mode::Host) => host::run(&options),
        Some(Mode::Fw) => firmware::run(&options),
    }
}

pub fn main(words: Vec<OsString>) -> ExitCode {
    output::PROGRAM.get_or_init(|| NAME);
    match run(words) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            ExitCode::from(failure.code as u8)
        }
    }
}
