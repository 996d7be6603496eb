// SPDX-License-Identifier: GPL-2.0

//! This is `iscsictl`, the program that makes and watches the sessions of `iscsi_tcp_rs`.

#![forbid(unsafe_code)]

#[path = "../../abi/abi.rs"]
mod abi;
mod boot;
mod card;
mod cli;
mod commands;
mod connection;
mod definition;
mod diagnosis;
mod discovery;
mod disks;
mod document;
mod error;
mod folder;
mod globals;
mod health;
mod input;
mod iscsiadm;
mod machine;
mod modules;
mod multipath;
mod names;
mod netlink;
mod obstacles;
mod output;
mod policy;
mod portal;
mod records;
mod removal;
mod request;
mod resolution;
mod route;
mod secret;
mod session;
mod settings;
mod store;
mod sysfs;
mod wait;
mod word;

use clap::Parser;
use cli::{Cli, CliCommand};
use std::{env, path::Path, process::ExitCode};

fn main() -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with(iscsiadm::NAME) {
        return iscsiadm::main(env::args_os().skip(1).collect());
    }
    let cli = Cli::parse();
    if let CliCommand::Iscsiadm { options } = cli.command {
        return iscsiadm::main(options);
    }
    match commands::run(cli) {
        Ok(code) => code.into(),
        Err(error) => {
            output::report(&error);
            ExitCode::from(error.exit as u8)
        }
    }
}
