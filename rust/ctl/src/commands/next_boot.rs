// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl doctor --kernel`, which says whether the saved sessions would come up after
//! a boot of another kernel. The stock driver cannot stand in for ours there.

use crate::{
    error::{Error, Exit, Result},
    globals::Globals,
    machine::Machine,
    obstacles::{self, Obstacle},
    output::{self, Failures},
    word::Word,
};
use proto::iser::Transport;
use serde::Serialize;
use std::path::Path;

#[derive(Serialize)]
struct Outlook {
    kernel: String,
    /// The names of the saved sessions that would not come up.
    stranded: Vec<String>,
    obstacles: Vec<Obstacle>,
}

/// `sessions` has each saved session's name, and whether only iSER may carry it.
fn outlook(machine: &Machine, sessions: &[(String, bool)]) -> Outlook {
    let [tcp, iser] = &machine.transports;
    let for_all = obstacles::after_a_boot(machine, tcp);
    let for_iser = obstacles::after_a_boot(machine, iser);
    let stranded: Vec<_> = sessions
        .iter()
        .filter(|(_, needs_iser)| for_all.is_some() || (*needs_iser && for_iser.is_some()))
        .map(|(name, _)| name.clone())
        .collect();
    // Many kernels have no RDMA, and most machines do not miss it.
    let obstacle = for_all.or(for_iser.filter(|_| !stranded.is_empty()));
    Outlook {
        kernel: machine.kernel.clone(),
        stranded,
        obstacles: obstacle.into_iter().collect(),
    }
}

pub fn run(globals: &Globals, kernel: &str) -> Result {
    if kernel.is_empty() || kernel.contains('/') || !Path::new("/lib/modules").join(kernel).is_dir()
    {
        return Err(Error::invalid(format!("Linux {kernel} is not installed"))
            .advise("/lib/modules has a folder for each kernel that is"));
    }
    let mut failures = Failures::default();
    let sessions: Vec<_> = (globals.store.readable(&mut failures)?.into_iter())
        .map(|saved| {
            let transport = saved.definition.settings.transport;
            (saved.name, transport == Some(Word(Transport::Iser)))
        })
        .collect();
    let outlook = outlook(&Machine::probe(Some(kernel)), &sessions);
    if globals.json {
        output::json(&outlook)?;
    } else if outlook.obstacles.is_empty() {
        output::line(format!("Linux {kernel} has the modules that are needed"))?;
    } else {
        outlook.obstacles.iter().try_for_each(output::line)?;
    }
    if outlook.stranded.is_empty() {
        return failures.finish();
    }
    let names = outlook.stranded.join(", ");
    let message = format!("the disks of these saved sessions would be missing after a boot of Linux {kernel}: {names}");
    Err(Error::new(Exit::NoDriver, message).advise(format!(
        "do not boot that kernel until `iscsictl doctor --kernel {kernel}` succeeds"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stranded sessions, and how many obstacles are named.
    fn with(installed: [bool; 2], needs_signatures: bool, sessions: &[&str]) -> (String, usize) {
        let mut machine = Machine {
            needs_signatures,
            ..Machine::default()
        };
        for (transport, installed) in machine.transports.iter_mut().zip(installed) {
            transport.installed = installed;
        }
        let sessions: Vec<_> = (sessions.iter())
            .map(|&name| (name.to_owned(), name == "iser"))
            .collect();
        let outlook = outlook(&machine, &sessions);
        (outlook.stranded.join(" "), outlook.obstacles.len())
    }

    #[test]
    fn a_session_is_stranded_only_by_a_module_that_it_needs() {
        let both = ["tcp", "iser"];
        assert_eq!(with([true, true], false, &both), ("".into(), 0));
        assert_eq!(with([true, false], false, &both), ("iser".into(), 1));
        assert_eq!(with([true, false], false, &["tcp"]), ("".into(), 0));
        assert_eq!(with([false, false], false, &both), ("tcp iser".into(), 1));
        assert_eq!(with([false, false], false, &[]), ("".into(), 1));
    }

    #[test]
    fn an_unsigned_module_is_of_no_use_to_a_locked_kernel() {
        assert_eq!(with([true, true], true, &["tcp"]), ("tcp".into(), 1));
    }
}
