// SPDX-License-Identifier: GPL-2.0

//! Runs the subcommand that the command line names. Each has a module below this one.

mod adopt;
mod array;
mod check;
mod connection;
mod discover;
mod doctor;
mod findings;
mod import;
mod list;
mod login;
mod logins;
mod logout;
mod metrics;
mod monitor;
mod next_boot;
mod plan;
mod policy;
mod reconnect;
mod rescan;
mod saved;
mod secret;
mod select;
mod set;
mod status;

use crate::{
    cli::{Cli, CliCommand},
    error::{Error, Result},
    globals::Globals,
    output,
    policy::Policies,
    store::Store,
};
use clap::CommandFactory;

/// Returns the exit code.
pub fn run(cli: Cli) -> Result<u8> {
    let globals = &Globals {
        json: cli.json,
        policies: Policies::new(&cli.config),
        store: Store::new(cli.config),
    };
    match cli.command {
        CliCommand::Discover(arguments) => discover::run(globals, arguments),
        CliCommand::Login(arguments) => login::run(globals, *arguments),
        CliCommand::Logout(arguments) => logout::run(globals, &arguments),
        CliCommand::List => list::run(globals),
        CliCommand::Status(arguments) => status::once(globals, &arguments),
        CliCommand::Reconnect(arguments) => reconnect::run(globals, &arguments),
        CliCommand::Set(arguments) => set::run(globals, &arguments),
        CliCommand::Rescan(arguments) => rescan::run(globals, &arguments),
        CliCommand::Check => return Ok(check::run(globals)),
        CliCommand::Metrics(arguments) => metrics::run(globals, &arguments),
        CliCommand::Secret(arguments) => secret::run(globals, &arguments),
        CliCommand::Connection(command) => connection::run(globals, &command),
        CliCommand::Policy(command) => policy::run(globals, command),
        CliCommand::Monitor(arguments) => monitor::run(globals, &arguments),
        CliCommand::Top(arguments) => status::live(globals, &arguments),
        CliCommand::Saved => saved::list(globals),
        CliCommand::Forget { name } => saved::forget(globals, &name),
        CliCommand::Import(arguments) => import::run(globals, &arguments),
        CliCommand::Adopt(arguments) => adopt::run(globals, &arguments),
        CliCommand::Iscsiadm { .. } => unreachable!("it has exit codes of its own"),
        CliCommand::Doctor { kernel } => match kernel {
            Some(kernel) => next_boot::run(globals, &kernel),
            None => doctor::run(globals),
        },
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "iscsictl", &mut script);
            output::raw(&script)
        }
        CliCommand::Manual { folder } => {
            write_manual(&folder).map_err(|error| Error::io(folder.display(), error))
        }
    }
    .map(|()| 0)
}

fn write_manual(folder: &std::path::Path) -> std::io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    std::fs::create_dir_all(folder)?;
    write_pages(&command, folder)
}

fn write_pages(command: &clap::Command, folder: &std::path::Path) -> std::io::Result<()> {
    clap_mangen::Man::new(command.clone())
        .section("8")
        .generate_to(folder)?;
    command
        .get_subcommands()
        .try_for_each(|inner| write_pages(inner, folder))
}
