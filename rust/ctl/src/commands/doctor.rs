// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl doctor`, which says what keeps the driver from loading, and what sessions
//! lack.

use super::{
    findings::{self, SessionFinding},
    list::SessionListing,
};
use crate::{
    error::{Error, Exit, Result},
    globals::Globals,
    machine::{Machine, TransportModules},
    netlink::Driver,
    output,
};
use serde::Serialize;
use serde_json::json;

/// Something that keeps our driver out, now or after the next boot.
#[derive(Serialize)]
struct Obstacle {
    kind: &'static str,
    message: String,
    advice: String,
}

fn obstacle(kind: &'static str, message: impl ToString, advice: impl ToString) -> Obstacle {
    Obstacle {
        kind,
        message: message.to_string(),
        advice: advice.to_string(),
    }
}

fn not_installed(machine: &Machine, ours: &str) -> Obstacle {
    let message = format!("{ours} is not installed for Linux {}", machine.kernel);
    match &machine.unbuildable {
        Some(reason) => obstacle(
            "cannot-build",
            format!("{message}, because {reason}"),
            "mend that, and run `dkms autoinstall`",
        ),
        None if machine.has_source => obstacle("not-built", message, "run `dkms autoinstall`"),
        None => obstacle("not-installed", message, "install iscsi-rs-dkms"),
    }
}

fn stock_is_loaded(transport: &TransportModules) -> Obstacle {
    let TransportModules { ours, stock, .. } = transport;
    let swap = format!("run `modprobe -r {stock}` and `modprobe {ours}`");
    obstacle(
        "stock-loaded",
        format!("the stock {stock} is loaded"),
        match transport.sessions {
            0 => swap,
            _ => format!("reboot, or log its sessions out and {swap}"),
        },
    )
}

fn in_the_rules(
    machine: &Machine,
    TransportModules { ours, stock, .. }: &TransportModules,
) -> Vec<Obstacle> {
    let mut found = Vec::new();
    let rule = machine.rule("install", stock);
    if !rule.is_some_and(|command| command.contains(ours)) {
        found.push(obstacle(
            "no-rule",
            format!("modprobe's install rule for {stock} does not load {ours}"),
            match rule {
                Some(_) => "remove the other rule from modprobe.d",
                None => {
                    "restore /usr/lib/modprobe.d/iscsi-rs.conf, and remove any file that hides it"
                }
            },
        ));
    }
    // A softdep makes modprobe ignore the install rule.
    for (kind, module) in [
        ("blacklist", stock),
        ("blacklist", ours),
        ("softdep", stock),
    ] {
        if machine.rule(kind, module).is_some() {
            found.push(obstacle(
                kind,
                format!("modprobe has the rule `{kind} {module}`"),
                "remove it from modprobe.d and the kernel's command line",
            ));
        }
    }
    found
}

fn obstacles(machine: &Machine) -> Vec<Obstacle> {
    let [tcp, iser] = &machine.transports;
    // A machine that has neither iSER module loaded or installed is not asked to have one.
    let uses_iser = iser.driver.is_some() || iser.installed;
    let mut found = Vec::new();
    for transport in [Some(tcp), uses_iser.then_some(iser)].into_iter().flatten() {
        if transport.driver == Some(transport.stock) {
            found.push(stock_is_loaded(transport));
        }
        match transport.installed {
            true => found.extend(in_the_rules(machine, transport)),
            false => found.push(not_installed(machine, transport.ours)),
        }
    }
    if machine.needs_signatures && !tcp.is_ours() {
        found.push(obstacle(
            "signature",
            "the kernel loads only signed modules",
            "enrol the key of DKMS with `mokutil --import /var/lib/dkms/mok.pub`, and reboot",
        ));
    }
    if machine.loads_no_modules && !tcp.is_ours() {
        found.push(obstacle(
            "modules-disabled",
            "kernel.modules_disabled is set",
            "reboot",
        ));
    }
    found
}

/// What the sessions lack. If the driver does not answer, the rest of the report is still useful.
fn in_the_sessions(machine: &Machine) -> Vec<SessionFinding> {
    if !machine.transports[0].is_ours() {
        return Vec::new();
    }
    let sessions = Driver::open().and_then(|driver| driver.sessions());
    sessions
        .inspect_err(|error| output::note(format!("cannot check the sessions: {}", error.message)))
        .into_iter()
        .flatten()
        .flat_map(|session| findings::of(&SessionListing::new(session)))
        .collect()
}

pub fn run(globals: &Globals) -> Result {
    let machine = Machine::probe();
    let (obstacles, findings) = (obstacles(&machine), in_the_sessions(&machine));
    if globals.json {
        output::json(&json!({
            "kernel": machine.kernel,
            "transports": machine.transports,
            "obstacles": obstacles,
            "findings": findings,
        }))?;
    } else {
        let row = |transport: &TransportModules| {
            [
                transport.name.into(),
                output::or_dash(transport.driver),
                transport.sessions.to_string(),
            ]
        };
        let heading = ["TRANSPORT", "DRIVER", "SESSIONS"];
        output::table(Some(heading), machine.transports.iter().map(row))?;
        for obstacle in &obstacles {
            output::line(format!("{}: {}", obstacle.message, obstacle.advice))?;
        }
        for finding in &findings {
            output::line(format!("session {}: {finding}", finding.session))?;
        }
    }
    let missing = Error::new(Exit::NoDriver, "iscsi_tcp_rs is not loaded");
    match machine.transports[0].is_ours() {
        true => Ok(()),
        false if obstacles.is_empty() => {
            Err(missing.advise("nothing is in its way: run `modprobe iscsi_tcp_rs`"))
        }
        false => Err(missing),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(change: impl FnOnce(&mut Machine)) -> Vec<&'static str> {
        let transport = |stock, ours, installed| TransportModules {
            stock,
            ours,
            installed,
            ..TransportModules::default()
        };
        let mut machine = Machine {
            transports: [
                transport("iscsi_tcp", "iscsi_tcp_rs", true),
                transport("ib_iser", "ib_iser_rs", false),
            ],
            rules: vec!["install iscsi_tcp modprobe iscsi_tcp_rs".into()],
            has_source: true,
            ..Machine::default()
        };
        change(&mut machine);
        obstacles(&machine).iter().map(|each| each.kind).collect()
    }

    #[test]
    fn an_installed_machine_has_no_obstacle() {
        assert!(kinds(|_| ()).is_empty());
    }

    #[test]
    fn rules_are_matched_by_their_whole_name_and_the_first_wins() {
        let with = |rule: &str| kinds(|machine| machine.rules.insert(0, rule.into()));
        assert_eq!(with("install iscsi_tcp /bin/false"), ["no-rule"]);
        assert_eq!(with("blacklist iscsi_tcp"), ["blacklist"]);
        assert_eq!(with("blacklist iscsi_tcp_rs"), ["blacklist"]);
        assert_eq!(with("softdep iscsi_tcp pre: crc32c"), ["softdep"]);
        assert!(with("blacklist iscsi_tcp2").is_empty());
        assert_eq!(kinds(|machine| machine.rules.clear()), ["no-rule"]);
    }

    #[test]
    fn a_missing_module_has_its_cause() {
        let missing = |has_source, reason: Option<&str>| {
            kinds(|machine| {
                machine.transports[0].installed = false;
                (machine.has_source, machine.unbuildable) = (has_source, reason.map(Into::into));
            })
        };
        assert_eq!(missing(false, None), ["not-installed"]);
        assert_eq!(missing(true, None), ["not-built"]);
        assert_eq!(missing(true, Some("no headers")), ["cannot-build"]);
    }

    #[test]
    fn a_locked_kernel_matters_only_until_ours_is_loaded() {
        let locked = |driver| {
            kinds(|machine| {
                (machine.needs_signatures, machine.loads_no_modules) = (true, true);
                machine.transports[0].driver = Some(driver);
            })
        };
        assert_eq!(
            locked("iscsi_tcp"),
            ["stock-loaded", "signature", "modules-disabled"]
        );
        assert!(locked("iscsi_tcp_rs").is_empty());
    }

    #[test]
    fn iser_counts_once_it_is_in_use() {
        assert_eq!(
            kinds(|machine| machine.transports[1].driver = Some("ib_iser")),
            ["stock-loaded", "not-built"]
        );
    }
}
