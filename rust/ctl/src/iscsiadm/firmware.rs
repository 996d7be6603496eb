// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsiadm -m fw`, and the discovery of the type `fw`. Both read the firmware's boot table.

use super::{
    failure::{AdmError, AdmResult, Code},
    found,
    options::CommandLine,
    printout::Printout,
};
use crate::{
    boot::{self, firmware, BootPath, CREDENTIALS},
    error::Exit,
    output,
    records::{keys, MASK, VERSION},
};
use std::time::{Duration, Instant};

/// As long as iscsid tries a first login by default.
const PATIENCE: Duration = Duration::from_secs(120);

fn read() -> AdmResult<Vec<BootPath>> {
    firmware::read().map_err(|error| match error.exit {
        Exit::NoSession => AdmError::new(
            Code::NoObjects,
            "Could not get list of targets from firmware. (err 21)",
        ),
        _ => error.into(),
    })
}

fn write(out: &mut Printout, BootPath { record, network }: &BootPath) {
    let of_record = |key: &'static str| {
        let value = record.has(key).then(|| record.get(key));
        (
            key,
            value.map(|value| {
                if key.contains("password") {
                    MASK
                } else {
                    value
                }
                .to_owned()
            }),
        )
    };
    let mut values = ["iface.initiatorname", keys::TRANSPORT]
        .map(of_record)
        .to_vec();
    if let Some(network) = network {
        values.extend([
            ("iface.hwaddress", Some(network.card.to_string())),
            (
                "iface.ipaddress",
                network.address.map(|(address, _)| address.to_string()),
            ),
            (
                "iface.prefix_len",
                network.address.map(|(_, prefix)| prefix.to_string()),
            ),
            (
                "iface.gateway",
                network.gateway.map(|gateway| gateway.to_string()),
            ),
            ("iface.vlan_id", network.vlan.map(|id| id.to_string())),
            (
                "iface.net_ifacename",
                network.card.interface().ok().map(|name| name.0),
            ),
        ]);
    }
    values.extend(
        [keys::TARGET, keys::ADDRESS, keys::PORT]
            .into_iter()
            .chain(CREDENTIALS)
            .map(of_record),
    );
    out.line(0, format_args!("# BEGIN RECORD {VERSION}"));
    for (key, value) in values {
        value.inspect(|value| out.line(0, format_args!("{key} = {value}")));
    }
    out.line(0, "# END RECORD");
}

pub fn run(options: &CommandLine) -> AdmResult {
    let mut paths = read()?;
    if !options.login {
        let mut out = Printout::default();
        paths.iter().for_each(|path| write(&mut out, path));
        return out.print();
    }
    for (name, value) in options.pairs()? {
        paths
            .iter_mut()
            .try_for_each(|path| path.record.update(name, value))
            .map_err(AdmError::invalid)?;
    }
    if options.no_wait {
        return Ok(boot::begin(&paths, false).map(drop)?);
    }
    for session in boot::log_in(&paths, false, Instant::now() + PATIENCE)? {
        output::line(format!(
            "Login to [sid: {}, {}] successful.",
            session.id,
            session.url()
        ))?;
    }
    Ok(())
}

/// Makes a node record of each path, bound to its card. Two cards can lead to one portal, so each has an
/// iface name of its own.
pub fn discover(options: &CommandLine) -> AdmResult {
    let bound = |BootPath {
                     mut record,
                     network,
                 }| {
        if let Some(network) = network {
            let vlan = network.vlan.map(|id| format!(".{id}")).unwrap_or_default();
            record.set(keys::IFACE_NAME, format!("ibft.{}{vlan}", network.card));
            match network.vlan {
                None => record.set("iface.hwaddress", network.card),
                Some(_) => record.set("iface.net_ifacename", network.card()?),
            }
        }
        Ok(record)
    };
    let records: Vec<_> = read()?.into_iter().map(bound).collect::<AdmResult<_>>()?;
    found::take(options, &records, |_| false)
}
