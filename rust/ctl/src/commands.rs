// SPDX-License-Identifier: GPL-2.0

//! The subcommands.

mod connection;
mod discover;
mod doctor;
mod findings;
mod import;
mod list;
mod login;
mod logout;
mod monitor;
mod plan;
mod policy;
mod reconnect;
mod saved;
mod select;
mod status;
mod wait;

use crate::{
    cli::{Cli, Command},
    error::{Error, Result},
    output,
    policy::Policies,
    store::Store,
};
use clap::CommandFactory;

pub struct Context {
    json: bool,
    store: Store,
    policies: Policies,
}

pub fn run(cli: Cli) -> Result {
    let context = &Context {
        json: cli.json,
        policies: Policies::new(&cli.config),
        store: Store::new(cli.config),
    };
    match cli.command {
        Command::Discover(arguments) => discover::run(context, arguments),
        Command::Login(arguments) => login::run(context, *arguments),
        Command::Logout(arguments) => logout::run(context, &arguments),
        Command::List => list::run(context),
        Command::Status(arguments) => status::once(context, &arguments),
        Command::Reconnect(arguments) => reconnect::run(context, &arguments),
        Command::Connection(command) => connection::run(context, &command),
        Command::Policy(command) => policy::run(context, command),
        Command::Monitor(arguments) => monitor::run(context, &arguments),
        Command::Top(arguments) => status::live(context, &arguments),
        Command::Saved => saved::list(context),
        Command::Forget { name } => saved::forget(context, &name),
        Command::Import(arguments) => import::run(context, &arguments),
        Command::Doctor => doctor::run(context),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "iscsictl", &mut script);
            output::raw(&script)
        }
        Command::Manual { folder } => {
            write_manual(&folder).map_err(|error| Error::io(folder.display(), error))
        }
    }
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
