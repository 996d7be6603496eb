// SPDX-License-Identifier: GPL-2.0

//! Reads the kernel arguments with which initramfs-tools and dracut name an iSCSI root.

use super::{template, BootPath, CREDENTIALS};
use crate::{
    error::{Error, Result},
    portal::Portal,
    records::{keys, DbRecord},
};

/// Each key of a record, with the arguments that set it: that of initramfs-tools, and that of dracut.
const SETTINGS: [(&str, [&str; 2]); 5] = [
    (
        "iface.initiatorname",
        ["iscsi_initiator", "rd.iscsi.initiator"],
    ),
    (CREDENTIALS[0], ["iscsi_username", "rd.iscsi.username"]),
    (CREDENTIALS[1], ["iscsi_password", "rd.iscsi.password"]),
    (
        CREDENTIALS[2],
        ["iscsi_in_username", "rd.iscsi.in.username"],
    ),
    (
        CREDENTIALS[3],
        ["iscsi_in_password", "rd.iscsi.in.password"],
    ),
];
const TARGET: [&str; 2] = ["iscsi_target_name", "rd.iscsi.target.name"];
const ADDRESSES: [&str; 2] = ["iscsi_target_ip", "rd.iscsi.target.ip"];
const PORT: [&str; 2] = ["iscsi_target_port", "rd.iscsi.target.port"];
const FIRMWARE: [&str; 4] = [
    "iscsi_auto",
    "iscsi_firmware",
    "rd.iscsi.firmware",
    "rd.iscsi.ibft",
];
/// These set any key of a record, for the firmware's paths too.
const PARAMETER: [&str; 2] = ["iscsi_param", "rd.iscsi.param"];

const ROOT_FORM: &str =
    "expected iscsi:[NAME:SECRET[:NAME:SECRET]@]HOST:[6]:[PORT]:[IFACE:NETDEV:][LUN]:TARGET";

/// Each argument's name, and its value if it has one.
pub struct Arguments(Vec<(String, Option<String>)>);

/// Splits at spaces outside double quotes, as the kernel does. What follows `--` is for init.
fn words(text: &str) -> impl Iterator<Item = String> + '_ {
    let mut is_quoted = false;
    let ends_word = move |c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    };
    let words = text.split(ends_word).filter(|word| !word.is_empty());
    words
        .take_while(|&word| word != "--")
        .map(|word| word.replace('"', ""))
}

fn set_portal(record: &mut DbRecord, host: &str, port: &str) -> Result<(), String> {
    let bare = host.trim_matches(['[', ']']);
    let port = if port.is_empty() {
        Ok(3260)
    } else {
        port.parse()
    };
    let portal = Portal::new(bare, port.map_err(|_| "a port is a number up to 65535")?)?;
    record.set(keys::ADDRESS, portal.host);
    record.set(keys::PORT, portal.port);
    Ok(())
}

impl Arguments {
    pub fn new(text: &str) -> Self {
        let split = |word: String| match word.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (word, None),
        };
        Self(words(text).map(split).collect())
    }

    fn all<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(|(name, _)| names.contains(&&**name));
        named.map(|(_, value)| value.as_deref().unwrap_or(""))
    }

    /// The last of several counts.
    fn last<'a>(&'a self, names: &'a [&str]) -> &'a str {
        self.all(names).last().unwrap_or("")
    }

    pub fn wants_firmware(&self) -> bool {
        let is_on = |name: &&str| {
            self.all(&[name])
                .last()
                .is_some_and(|value| !matches!(value, "0" | "no" | "off"))
        };
        FIRMWARE.iter().any(is_on) || self.all(&["ip"]).any(|value| value == "ibft")
    }

    /// Gives a path the names and secrets that it lacks, and then the parameters.
    pub fn complete(&self, record: &mut DbRecord) -> Result {
        for (key, names) in &SETTINGS {
            if !record.has(key) {
                let result = record.update(key, self.last(names));
                result.map_err(|cause| Error::invalid(cause).about(names[1]))?;
            }
        }
        self.all(&PARAMETER)
            .try_for_each(|pair| {
                let (key, value) = pair.split_once('=').ok_or("expected KEY=VALUE")?;
                record.update(key, value)
            })
            .map_err(|cause: String| Error::invalid(cause).about(PARAMETER[1]))
    }

    /// Reads what follows `iscsi:` (RFC 4173, section 5, with dracut's additions). Other arguments fill in
    /// what it leaves out. Returns the LUN.
    fn root(&self, text: &str, record: &mut DbRecord) -> Result<u64, String> {
        let (credentials, rest) = text.rsplit_once('@').unwrap_or(("", text));
        let credentials: Vec<_> = credentials.split_terminator(':').collect();
        if !matches!(credentials.len(), 0 | 2 | 4) {
            return Err(ROOT_FORM.into());
        }
        CREDENTIALS
            .iter()
            .zip(credentials)
            .try_for_each(|(key, value)| record.update(key, value))?;
        let (host, rest) = match rest.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once("]:"),
            None => rest.split_once(':'),
        }
        .ok_or(ROOT_FORM)?;
        // A target's name has colons of its own, so it is found by how it begins.
        let fields: Vec<_> = rest.split(':').collect();
        let is_name = |field: &&str| {
            ["iqn.", "eui.", "naa."]
                .iter()
                .any(|start| field.starts_with(start))
        };
        let (fields, name) = fields.split_at(
            fields
                .iter()
                .position(is_name)
                .unwrap_or(fields.len().min(3)),
        );
        let (port, netdev, lun) = match *fields {
            ["" | "6", port, lun] => (port, "", lun),
            ["" | "6", port, _, netdev, lun] => (port, netdev, lun),
            _ => return Err(ROOT_FORM.into()),
        };
        let or = |own: &str, names: &[&str]| {
            if own.is_empty() {
                self.last(names).to_owned()
            } else {
                own.to_owned()
            }
        };
        record.update("iface.net_ifacename", netdev)?;
        record.set(keys::TARGET, or(&name.join(":"), &TARGET));
        set_portal(record, &or(host, &ADDRESSES), &or(port, &PORT))?;
        // Both generators compare it with the decimal number in a disk's link, whatever the RFC says.
        format!("0{lun}")
            .parse()
            .map_err(|_| "a LUN is a decimal number".into())
    }

    /// The LUN that is itself the root device, if `root=` names one.
    pub fn root_lun(&self) -> Option<u64> {
        let text = self.last(&["root"]).strip_prefix("iscsi:")?;
        self.root(text, &mut template()).ok()
    }

    /// The paths that the arguments name themselves. There may be none.
    pub fn paths(&self) -> Result<Vec<BootPath>> {
        let mut common = template();
        self.complete(&mut common)?;
        let mut records = Vec::new();
        for root in self
            .all(&["root", "netroot"])
            .filter_map(|value| value.strip_prefix("iscsi:"))
        {
            let mut record = common.clone();
            self.root(root, &mut record)
                .map_err(|cause| Error::invalid(cause).about("the root's kernel argument"))?;
            records.push(record);
        }
        let addresses = if records.is_empty() {
            self.last(&ADDRESSES)
        } else {
            ""
        };
        for address in addresses.split([' ', ',']).filter(|one| !one.is_empty()) {
            let mut record = common.clone();
            record.set(keys::TARGET, self.last(&TARGET));
            set_portal(&mut record, address, self.last(&PORT))
                .map_err(|cause| Error::invalid(cause).about(ADDRESSES[0]))?;
            records.push(record);
        }
        if records
            .iter()
            .any(|record| record.get(keys::TARGET).is_empty())
        {
            return Err(Error::invalid(
                "the kernel's arguments name a portal, but no target",
            ));
        }
        if records.is_empty() && !self.last(&TARGET).is_empty() && !self.wants_firmware() {
            return Err(Error::invalid(
                "the kernel's arguments name a target, but no portal",
            ));
        }
        Ok(records
            .into_iter()
            .map(|record| BootPath {
                record,
                network: None,
            })
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>> {
        let keys = [
            keys::ADDRESS,
            keys::PORT,
            keys::TARGET,
            "iface.net_ifacename",
            "iface.initiatorname",
        ];
        let describe = |path: BootPath| {
            let values = keys
                .iter()
                .chain(&CREDENTIALS)
                .map(|key| path.record.get(key));
            values
                .filter(|value| !value.is_empty())
                .collect::<Vec<_>>()
                .join(" ")
        };
        Ok(Arguments::new(text)
            .paths()?
            .into_iter()
            .map(describe)
            .collect())
    }

    #[test]
    fn the_arguments_of_both_initramfs_generators_are_read() {
        for (text, paths) in [
            ("root=LABEL=root quiet -- iscsi_target_ip=a", &[][..]),
            (
                "iscsi_initiator=iqn.i iscsi_target_name=iqn.t:x iscsi_target_ip=\"a ::1\" iscsi_username=me iscsi_password=\"a b\"\n",
                &["a 3260 iqn.t:x iqn.i me a b", "::1 3260 iqn.t:x iqn.i me a b"],
            ),
            ("root=iscsi:192.0.2.1::::iqn.t:x:y", &["192.0.2.1 3260 iqn.t:x:y"]),
            (
                "netroot=iscsi:me:s@t:you:u@[::1]:6:1:2:iqn.t netroot=iscsi:@b::3:iface0:eth1:0:eui.1 rd.iscsi.initiator=iqn.i",
                &["::1 1 iqn.t iqn.i me s@t you u", "b 3 eui.1 eth1 iqn.i"],
            ),
            ("netroot=iscsi:::::  rd.iscsi.target.ip=a rd.iscsi.target.port=9 rd.iscsi.target.name=odd", &["a 9 odd"]),
            ("root=iscsi:a::::odd:name", &["a 3260 odd:name"]),
        ] {
            assert_eq!(read(text).unwrap(), paths, "{text}");
        }
    }

    #[test]
    fn the_firmwares_own_values_come_before_the_arguments() {
        let mut record = template();
        record.set("iface.initiatorname", "iqn.firmware");
        let arguments = Arguments::new("iscsi_initiator=iqn.i iscsi_username=me");
        arguments.complete(&mut record).unwrap();
        let values = ["iface.initiatorname", CREDENTIALS[0]].map(|key| record.get(key));
        assert_eq!(values, ["iqn.firmware", "me"]);
    }

    #[test]
    fn a_parameter_can_give_a_binary_secret() {
        let text = "netroot=iscsi:a::::iqn.t iscsi_username=me iscsi_param=node.session.auth.password_hex=00ff";
        let definition = Arguments::new(text).paths().unwrap()[0].definition(false);
        assert_eq!(definition.unwrap().chap.unwrap().secret.0, [0, 255]);
    }

    #[test]
    fn a_bad_argument_is_named_and_not_quoted() {
        for (text, cause) in [
            ("netroot=iscsi:sesame@a::::iqn.t", "expected iscsi:"),
            ("netroot=iscsi:me:sesame@a:17:::iqn.t", "expected iscsi:"),
            ("netroot=iscsi:a::x::iqn.t", "a port"),
            ("iscsi_target_ip=a", "no target"),
            ("iscsi_target_name=iqn.t", "no portal"),
            (
                "rd.iscsi.param=node.conn[0].iscsi.DataDigest=sesame",
                "DataDigest",
            ),
        ] {
            let message = read(text).unwrap_err().message;
            assert!(
                message.contains(cause) && !message.contains("sesame"),
                "{message}"
            );
        }
    }

    #[test]
    fn only_the_argument_root_makes_a_lun_the_root_device() {
        let lun = |text| Arguments::new(text).root_lun();
        assert_eq!(lun("root=iscsi:a:::12:iqn.t"), Some(12));
        assert_eq!(lun("root=iscsi:a::::iqn.t"), Some(0));
        assert_eq!(lun("netroot=iscsi:a:::12:iqn.t root=LABEL=root"), None);
    }

    #[test]
    fn the_firmware_is_asked_for_in_several_ways() {
        let wants = |text| Arguments::new(text).wants_firmware();
        assert!([
            "iscsi_auto",
            "rd.iscsi.firmware=1",
            "rd.iscsi.ibft",
            "ip=dhcp ip=ibft"
        ]
        .into_iter()
        .all(wants));
        assert!(!["", "rd.iscsi.firmware=1 rd.iscsi.firmware=0"]
            .into_iter()
            .any(wants));
    }
}
