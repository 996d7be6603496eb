// SPDX-License-Identifier: GPL-2.0

//! This is `iscsictl`, the program that makes and watches the sessions of `iscsi_tcp_rs`.

#![forbid(unsafe_code)]

#[path = "../../abi/abi.rs"]
mod abi;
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
mod input;
mod machine;
mod names;
mod netlink;
mod node_record;
mod obstacles;
mod output;
mod policy;
mod portal;
mod route;
mod session;
mod settings;
mod store;
mod word;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run(cli::Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(&error);
            ExitCode::from(error.exit as u8)
        }
    }
}
