// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl doctor --kernel`, which says what would be lost by a boot of another kernel.
//! The stock driver can stand in for ours only in iscsid's sessions, and cannot require IPsec.

use crate::{
    error::{Error, Exit, Result},
    globals::Globals,
    machine::Machine,
    netlink::Driver,
    obstacles::{self, Obstacle},
    output::{self, Failures},
    session::SessionReport,
    store,
    word::Word,
};
use proto::iser::Transport;
use serde::Serialize;
use std::path::Path;

#[derive(Serialize)]
struct Outlook {
    kernel: String,
    /// The sessions that would not come up: saved ones by their names, and others by their URLs.
    stranded: Vec<String>,
    /// The targets that iscsid would log in to without the IPsec that their policies require.
    unprotected: Vec<String>,
    obstacles: Vec<Obstacle>,
}

/// `sessions` has the name of each session that needs our driver, and whether only iSER may carry it.
fn outlook(machine: &Machine, sessions: &[(String, bool)], mut protected: Vec<String>) -> Outlook {
    let [tcp, iser] = &machine.transports;
    let for_all = obstacles::after_a_boot(machine, tcp);
    let for_iser = obstacles::after_a_boot(machine, iser);
    let stranded: Vec<_> = sessions
        .iter()
        .filter(|(_, needs_iser)| for_all.is_some() || (*needs_iser && for_iser.is_some()))
        .map(|(name, _)| name.clone())
        .collect();
    protected.retain(|_| for_all.is_some());
    // Many kernels have no RDMA, and most machines do not miss it.
    let obstacle = for_all.or(for_iser.filter(|_| !stranded.is_empty()));
    Outlook {
        kernel: machine.kernel.clone(),
        stranded,
        unprotected: protected,
        obstacles: obstacle.into_iter().collect(),
    }
}

/// Whether one of open-iscsi's programs is installed.
fn has_program(name: &str) -> bool {
    Path::new("/sbin").join(name).is_file()
}

/// Whether a live session that is not saved would be made again by us, and not by open-iscsi. The
/// initramfs has a fall-back for the root only if open-iscsi is installed.
fn comes_back_through_us(session: &SessionReport) -> bool {
    match session.root {
        true => !has_program("iscsistart"),
        false => session.is_kernels() && session.has_iface(),
    }
}

fn sessions_in_need(globals: &Globals, failures: &mut Failures) -> Result<Vec<(String, bool)>> {
    let live = match Driver::open() {
        Err(error) if error.exit == Exit::NoDriver => Vec::new(),
        driver => (failures.check(driver.and_then(|it| it.sessions()))).unwrap_or_default(),
    };
    let pairs = store::pair(globals.store.readable(failures)?, &live);
    let saved = pairs.iter().map(|(saved, _)| {
        let transport = saved.definition.settings.transport;
        (saved.name.clone(), transport == Some(Word(Transport::Iser)))
    });
    let is_saved = |place| pairs.iter().any(|&(_, found)| found == Some(place));
    let others = (live.iter().enumerate())
        .filter(|&(place, session)| !is_saved(place) && comes_back_through_us(session))
        .map(|(_, session)| (session.url(), session.transport == "iser"));
    Ok(saved.chain(others).collect())
}

pub fn run(globals: &Globals, kernel: &str) -> Result {
    if kernel.is_empty() || kernel.contains('/') || !Path::new("/lib/modules").join(kernel).is_dir()
    {
        return Err(Error::invalid(format!("Linux {kernel} is not installed"))
            .advise("/lib/modules has a folder for each kernel that is"));
    }
    let mut failures = Failures::default();
    let sessions = sessions_in_need(globals, &mut failures)?;
    let mut protected = globals.policies.protected_targets(&mut failures)?;
    if !has_program("iscsid") {
        protected.clear();
    }
    let outlook = outlook(&Machine::probe(Some(kernel)), &sessions, protected);
    if globals.json {
        output::json(&outlook)?;
    } else if outlook.obstacles.is_empty() {
        output::line(format!("Linux {kernel} has the modules that are needed"))?;
    } else {
        outlook.obstacles.iter().try_for_each(output::line)?;
    }
    let losses = [
        (
            "the disks of these sessions would be missing",
            &outlook.stranded,
        ),
        (
            "iscsid would not require IPsec of these targets",
            &outlook.unprotected,
        ),
    ];
    let losses: Vec<_> = (losses.iter().filter(|(_, names)| !names.is_empty()))
        .map(|(loss, names)| {
            format!(
                "{loss} after a boot of Linux {kernel}: {}",
                names.join(", ")
            )
        })
        .collect();
    if losses.is_empty() {
        return failures.finish();
    }
    let message = losses.join("; and ");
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
        let outlook = outlook(&machine, &sessions, Vec::new());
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
    fn ipsec_is_required_as_long_as_the_driver_for_tcp_is_there() {
        for (is_installed, expected) in [(true, &[][..]), (false, &["array"])] {
            let mut machine = Machine::default();
            machine.transports[0].installed = is_installed;
            assert_eq!(
                outlook(&machine, &[], vec!["array".into()]).unprotected,
                expected
            );
        }
    }

    #[test]
    fn an_unsigned_module_is_of_no_use_to_a_locked_kernel() {
        assert_eq!(with([true, true], true, &["tcp"]), ("tcp".into(), 1));
    }
}
