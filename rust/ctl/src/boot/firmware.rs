// SPDX-License-Identifier: GPL-2.0

//! Reads the iSCSI Boot Firmware Table, as the module `iscsi_ibft` shows it in sysfs.

use super::{network::Network, template, BootPath, CREDENTIALS};
use crate::{
    error::{Error, Exit, Result},
    modules,
    output::Failures,
    records::keys,
    sysfs::{children, Attributes},
};
use std::{net::IpAddr, path::Path, str::FromStr};

const TABLE: &str = "/sys/firmware/ibft";

/// The bit of a block's flags that says that the block is in use.
const VALID: u8 = 1;

/// The files of a target's block that hold the values of [`CREDENTIALS`].
const CREDENTIAL_FILES: [&str; 4] = [
    "chap-name",
    "chap-secret",
    "rev-chap-name",
    "rev-chap-name-secret",
];

fn required<T: FromStr>(block: &Attributes, name: &str) -> Result<T> {
    let invalid = || {
        Error::invalid(format!(
            "{} is missing or not valid",
            block.0.join(name).display()
        ))
    };
    block.number(name).ok_or_else(invalid)
}

/// Firmware writes an address that it does not have as zeros.
fn address(block: &Attributes, name: &str) -> Option<IpAddr> {
    block
        .number(name)
        .filter(|address: &IpAddr| !address.is_unspecified())
}

fn network(card: &Attributes) -> Result<Network> {
    Ok(Network {
        card: required(card, "mac")?,
        // The bits above the VLAN's number are its priority.
        vlan: card
            .number::<u16>("vlan")
            .map(|tag| tag & 0xfff)
            .filter(|&id| id != 0),
        address: address(card, "ip-addr").zip(card.number("prefix-len")),
        gateway: address(card, "gateway"),
    })
}

fn path(table: &Path, target: &Attributes) -> Result<BootPath> {
    let mut record = template();
    record.set(keys::TARGET, required::<String>(target, "target-name")?);
    record.set(keys::ADDRESS, required::<IpAddr>(target, "ip-addr")?);
    target
        .number::<u16>("port")
        .filter(|&port| port != 0)
        .inspect(|port| record.set(keys::PORT, port));
    record.set(keys::SOURCE_TYPE, keys::BY_FIRMWARE);
    record.set(keys::STARTUP, "onboot");
    record.set(keys::CONNECTION_STARTUP, "onboot");
    let initiator = Attributes(table.join("initiator")).bytes("initiator-name");
    // A table can keep secrets that its type of CHAP does not use: none, one-way or mutual.
    let used = 2 * target.number::<usize>("chap-type").unwrap_or(0);
    let credentials = CREDENTIALS
        .into_iter()
        .zip(CREDENTIAL_FILES.map(|file| target.bytes(file)));
    for (key, value) in credentials
        .take(used)
        .chain([("iface.initiatorname", initiator)])
    {
        let mut value = value.unwrap_or_default();
        // Some firmware counts a string's final zero byte in its length.
        while value.last() == Some(&0) {
            value.pop();
        }
        match std::str::from_utf8(&value) {
            _ if key.contains("password") => record.update_secret(key, &value),
            Ok(text) => record.update(key, text),
            Err(_) => Err(format!("the firmware's {key} is not UTF-8 text")),
        }
        .map_err(Error::invalid)?;
    }
    let card = Attributes(table.join(format!("ethernet{}", required::<u8>(target, "nic-assoc")?)));
    Ok(BootPath {
        record,
        network: Some(network(&card)?),
    })
}

/// iPXE writes the initiator's name and secret only for a path on which a target has asked for them, so
/// a path that was dead at boot lacks them.
fn share_credentials(paths: &mut [BootPath]) {
    let [name, secret, ..] = CREDENTIALS;
    let records = paths.iter().map(|path| path.record.clone());
    let donors: Vec<_> = records.filter(|it| !it.get(name).is_empty()).collect();
    for record in paths.iter_mut().map(|path| &mut path.record) {
        let target = record.get(keys::TARGET);
        let donor = donors.iter().find(|it| it.get(keys::TARGET) == target);
        if let Some(donor) = donor.filter(|_| record.get(name).is_empty()) {
            for key in [name, secret, &keys::other_form(secret)] {
                record.set(key, donor.get(key));
            }
        }
    }
}

fn read_at(table: &Path) -> Result<Vec<BootPath>> {
    let mut targets: Vec<_> = children(table)
        .filter(|(name, _)| name.starts_with("target"))
        .collect();
    targets.sort();
    let blocks = targets.into_iter().map(|(_, folder)| Attributes(folder));
    let used = blocks.filter(|block| {
        block
            .number::<u8>("flags")
            .is_some_and(|flags| flags & VALID != 0)
    });
    let mut failures = Failures::default();
    let mut paths: Vec<_> = used
        .filter_map(|target| failures.check(path(table, &target)))
        .collect();
    share_credentials(&mut paths);
    let paths = Some(failures.finish_with(paths)?).filter(|paths| !paths.is_empty());
    paths.ok_or_else(|| {
        Error::new(
            Exit::NoSession,
            "the firmware has left no iSCSI boot target",
        )
    })
}

/// At least one path. Only root can read the table.
pub fn read() -> Result<Vec<BootPath>> {
    modules::load("iscsi_ibft");
    match std::fs::read(Path::new(TABLE).join("initiator/flags")) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(Error::io(TABLE, error))
        }
        _ => read_at(TABLE.as_ref()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::conversion;
    use std::fs;

    const TABLE: &str = "initiator/initiator-name=iqn.i
        ethernet0/mac=52:54:00:00:00:01 ethernet0/ip-addr=192.0.2.2 ethernet0/prefix-len=24
        ethernet0/gateway=0.0.0.0 ethernet0/vlan=24583
        target0/flags=3 target0/target-name=iqn.t target0/ip-addr=192.0.2.1 target0/port=0
        target0/nic-assoc=0 target0/chap-type=1 target0/chap-name=me target0/chap-secret=sesame\0
        target0/rev-chap-name=you target0/rev-chap-name-secret=unused
        target1/flags=0 target1/target-name=iqn.stale
        target2/flags=1 target2/target-name=iqn.t target2/ip-addr=192.0.3.1 target2/nic-assoc=7
        target3/flags=1 target3/target-name=iqn.t target3/ip-addr=192.0.2.3 target3/nic-assoc=0
        target4/flags=1 target4/target-name=iqn.u target4/ip-addr=192.0.2.4 target4/nic-assoc=0";

    #[test]
    fn only_what_the_table_uses_is_read_and_a_broken_path_costs_no_other() {
        let home = tempfile::tempdir().unwrap();
        assert_eq!(read_at(home.path()).err().unwrap().exit, Exit::NoSession);
        for (name, value) in TABLE
            .split_whitespace()
            .filter_map(|word| word.split_once('='))
        {
            let file = home.path().join(name);
            crate::folder::make_parent(&file).unwrap();
            fs::write(file, format!("{value}\n")).unwrap();
        }
        let paths = read_at(home.path()).unwrap();
        let [BootPath { record, network }, was_dead, other] = &paths[..] else {
            panic!("there are three usable paths");
        };
        let secrets = [was_dead, other].map(|path| path.record.get(CREDENTIALS[1]));
        assert_eq!(secrets, ["sesame", ""]);
        assert_eq!(
            CREDENTIALS.map(|key| record.get(key)),
            ["me", "sesame", "", ""]
        );
        assert_eq!(
            [keys::PORT, "iface.initiatorname"].map(|key| record.get(key)),
            ["3260", "iqn.i"]
        );
        let network = network.as_ref().unwrap();
        assert_eq!((network.vlan, network.gateway), (Some(7), None));
        assert_eq!(network.address, Some(([192, 0, 2, 2].into(), 24)));

        fs::write(home.path().join("target0/chap-secret"), b"\xff\n \n").unwrap();
        for path in &read_at(home.path()).unwrap()[..2] {
            let chap = conversion::node("f".as_ref(), &path.record.file_text());
            assert_eq!(chap.unwrap().definition.chap.unwrap().secret.0, b"\xff\n ");
        }
    }
}
