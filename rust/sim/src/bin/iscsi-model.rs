// SPDX-License-Identifier: GPL-2.0

//! Offers the model target, the relay and the simulator, as commands.

use clap::Parser;
use std::{
    io,
    net::{SocketAddr, TcpListener},
    process::ExitCode,
};

/// Instruments for testing an iSCSI initiator.
#[derive(Parser)]
enum Command {
    /// Serve disks from memory. Takes requests as lines of JSON, until standard input ends.
    Target {
        listen: SocketAddr,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Relay to a target, with faults. Takes requests as lines of JSON, until standard input ends.
    Relay {
        listen: SocketAddr,
        target: SocketAddr,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Run the protocol core against the model target in virtual time.
    Simulate {
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to run.
        #[arg(long, default_value_t = 1)]
        count: u64,
        /// Print every PDU and fault.
        #[arg(long)]
        trace: bool,
        /// Simulate an iSER connection instead of a session over TCP.
        #[arg(long)]
        iser: bool,
    },
}

fn simulate(seeds: std::ops::Range<u64>, trace: bool, iser: bool) -> ExitCode {
    let run = |seed| match iser {
        true => drop(sim::iser::run(seed, trace)),
        false => drop(sim::simulator::run(seed, trace)),
    };
    let option = if iser { " --iser" } else { "" };
    let (mut passed, mut failed) = (0, 0);
    for seed in seeds {
        if std::panic::catch_unwind(|| run(seed)).is_ok() {
            passed += 1;
        } else {
            failed += 1;
            println!("seed {seed} failed; replay it with: simulate{option} --seed {seed} --trace");
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn main() -> io::Result<ExitCode> {
    match Command::parse() {
        Command::Target { listen, seed } => {
            sim::target::server::run(TcpListener::bind(listen)?, seed)?
        }
        Command::Relay {
            listen,
            target,
            seed,
        } => sim::relay::run(TcpListener::bind(listen)?, target, seed)?,
        Command::Simulate {
            seed,
            count,
            trace,
            iser,
        } => return Ok(simulate(seed..seed.saturating_add(count), trace, iser)),
    }
    Ok(ExitCode::SUCCESS)
}
