// SPDX-License-Identifier: GPL-2.0

//! Gathers the facts that decide which iSCSI driver this machine loads, for `iscsictl doctor`.

use serde::Serialize;
use std::{fs, path::Path, process::Command};

/// Comes with the DKMS package, and says why a kernel cannot be built for.
const CAN_BUILD: &str = "/usr/share/iscsi-rs/can-build";

/// A transport, with the two modules that can serve it.
#[derive(Default, Serialize)]
pub struct TransportModules {
    pub name: &'static str,
    pub ours: &'static str,
    pub stock: &'static str,
    /// The one that is loaded.
    pub driver: Option<&'static str>,
    pub sessions: usize,
    /// Whether modprobe can find ours.
    pub installed: bool,
    /// Whether ours is signed with a key that the running kernel has.
    #[serde(skip)]
    pub is_signed: bool,
}

#[derive(Default)]
pub struct Machine {
    pub kernel: String,
    pub transports: [TransportModules; 2],
    /// modprobe's rules, in the order of their precedence.
    pub rules: Vec<String>,
    /// Why ours is not built for this kernel, if DKMS has a reason.
    pub unbuildable: Option<String>,
    pub has_source: bool,
    pub needs_signatures: bool,
    pub loads_no_modules: bool,
}

/// A file that is absent or unreadable counts as empty.
fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default())
        .trim()
        .into()
}

/// Whether it succeeded, and what it printed.
fn ask(program: &str, arguments: &[&str]) -> Option<(bool, String)> {
    // A user's own path often lacks the two sbin folders.
    let output = Command::new(program)
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .args(arguments)
        .output()
        .ok()?;
    let printed = String::from_utf8_lossy(&output.stdout).trim().into();
    Some((output.status.success(), printed))
}

/// DKMS signs with a key of its own, which counts only once the administrator has enrolled it. Only
/// root is shown the kernel's keys, so for others any signer will do.
fn is_enrolled(signer: &str, keys: &str) -> bool {
    let mut public_keys = keys
        .lines()
        .filter(|key| key.contains(" asymmetri "))
        .peekable();
    !signer.is_empty()
        && (public_keys.peek().is_none() || public_keys.any(|key| key.contains(signer)))
}

impl TransportModules {
    fn probe(kernel: &str, name: &'static str, stock: &'static str, ours: &'static str) -> Self {
        let signer = ask("modinfo", &["-k", kernel, "--field=signer", ours]);
        let signer = signer.and_then(|(is_found, signer)| is_found.then_some(signer));
        let hosts = fs::read_dir("/sys/class/scsi_host").into_iter().flatten();
        Self {
            name,
            ours,
            stock,
            driver: [ours, stock]
                .into_iter()
                .find(|module| Path::new("/sys/module").join(module).exists()),
            sessions: hosts
                .flatten()
                .filter(|host| text(host.path().join("proc_name")) == format!("iscsi_{name}"))
                .count(),
            installed: signer.is_some(),
            is_signed: signer.is_some_and(|signer| is_enrolled(&signer, &text("/proc/keys"))),
        }
    }

    pub fn is_ours(&self) -> bool {
        self.driver == Some(self.ours)
    }
}

impl Machine {
    /// What is installed is looked up for `kernel`, or else for the running one.
    pub fn probe(kernel: Option<&str>) -> Self {
        let kernel = kernel.map_or_else(|| text("/proc/sys/kernel/osrelease"), String::from);
        let (_, configuration) = ask("modprobe", &["--showconfig"]).unwrap_or_default();
        let verdict = ask(CAN_BUILD, &[&kernel]);
        Self {
            transports: [
                TransportModules::probe(&kernel, "tcp", "iscsi_tcp", "iscsi_tcp_rs"),
                TransportModules::probe(&kernel, "iser", "ib_iser", "ib_iser_rs"),
            ],
            // After the comment come the modules' own aliases.
            rules: configuration
                .lines()
                .take_while(|line| !line.starts_with('#'))
                .map(String::from)
                .collect(),
            has_source: verdict.is_some(),
            unbuildable: verdict.and_then(|(can, reason)| (!can).then_some(reason)),
            needs_signatures: text("/sys/module/module/parameters/sig_enforce") == "Y"
                || ["[integrity]", "[confidentiality]"]
                    .iter()
                    .any(|mode| text("/sys/kernel/security/lockdown").contains(mode)),
            loads_no_modules: text("/proc/sys/kernel/modules_disabled") == "1",
            kernel,
        }
    }

    /// The rest of the rule of this kind that applies to a module.
    pub fn rule(&self, kind: &str, module: &str) -> Option<&str> {
        self.rules.iter().find_map(|rule| {
            let mut words = rule.splitn(3, ' ');
            ([words.next()?, words.next()?] == [kind, module]).then(|| words.next().unwrap_or(""))
        })
    }
}
