// SPDX-License-Identifier: GPL-2.0

//! Decides, from the facts about a machine, what keeps our modules from loading.

use crate::machine::{Machine, TransportModules};
use serde::Serialize;
use std::fmt;

/// Something that keeps our driver out, now or after the next boot.
#[derive(Serialize)]
pub struct Obstacle {
    kind: &'static str,
    message: String,
    advice: String,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.message, self.advice)
    }
}

fn obstacle(kind: &'static str, message: impl ToString, advice: impl ToString) -> Obstacle {
    Obstacle {
        kind,
        message: message.to_string(),
        advice: advice.to_string(),
    }
}

fn not_installed(machine: &Machine, ours: &str) -> Obstacle {
    let kernel = &machine.kernel;
    let message = format!("{ours} is not installed for Linux {kernel}");
    let build = format!("run `dkms autoinstall -k {kernel}`");
    match &machine.unbuildable {
        Some(reason) => obstacle(
            "cannot-build",
            format!("{message}, because {reason}"),
            format!("mend that, and {build}"),
        ),
        None if machine.has_source => obstacle("not-built", message, build),
        None => obstacle(
            "not-installed",
            message,
            format!(
                "install iscsi-rs-dkms, or the packages that `make deb KERNEL={kernel}` builds"
            ),
        ),
    }
}

fn needs_a_signature(machine: &Machine) -> Obstacle {
    let advice = match machine.has_source {
        true => "enrol the key of DKMS with `mokutil --import /var/lib/dkms/mok.pub`, and reboot",
        false => "build the modules' package with SIGNING_KEY, and enrol that key with mokutil",
    };
    obstacle("signature", "the kernel loads only signed modules", advice)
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

/// What would keep a module from loading after a boot of the kernel that `machine` was probed for.
pub fn after_a_boot(machine: &Machine, transport: &TransportModules) -> Option<Obstacle> {
    if !transport.installed {
        return Some(not_installed(machine, transport.ours));
    }
    (machine.needs_signatures && !transport.is_signed).then(|| needs_a_signature(machine))
}

/// What keeps our modules out of the running kernel.
pub fn now(machine: &Machine) -> Vec<Obstacle> {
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
        found.push(needs_a_signature(machine));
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
        now(&machine).iter().map(|each| each.kind).collect()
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
