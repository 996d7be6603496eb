// SPDX-License-Identifier: GPL-2.0

//! The subcommands.

mod discover;
mod import;
mod list;
mod login;
mod logout;
mod monitor;
mod plan;
mod reconnect;
mod saved;
mod select;
mod status;
mod wait;

use crate::{
    cli::{Cli, Command},
    error::{Error, Result},
    output,
    store::Store,
};
use clap::CommandFactory;

pub struct Context {
    json: bool,
    store: Store,
}

pub fn run(cli: Cli) -> Result {
    let context = &Context {
        json: cli.json,
        store: Store::new(cli.config),
    };
    match cli.command {
        Command::Discover(arguments) => discover::run(context, arguments),
        Command::Login(arguments) => login::run(context, *arguments),
        Command::Logout(arguments) => logout::run(context, &arguments),
        Command::List => list::run(context),
        Command::Status(arguments) => status::once(context, &arguments),
        Command::Reconnect(arguments) => reconnect::run(context, &arguments),
        Command::Monitor(arguments) => monitor::run(context, &arguments),
        Command::Top(arguments) => status::live(context, &arguments),
        Command::Saved => saved::list(context),
        Command::Forget { name } => saved::forget(context, &name),
        Command::Import(arguments) => import::run(context, &arguments),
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
    for page in command.get_subcommands().chain([&command]) {
        clap_mangen::Man::new(page.clone())
            .section("8")
            .generate_to(folder)?;
    }
    Ok(())
}
