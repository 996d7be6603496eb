// SPDX-License-Identifier: GPL-2.0

//! Reads sysfs, and in it the sessions of the transport class, whichever driver has them.

use std::{
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

const SESSIONS: &str = "/sys/class/iscsi_session";

/// The name and the path of each entry of a folder. One that cannot be read has none.
pub fn children(folder: impl AsRef<Path>) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

/// The number of the session that a path in sysfs leads through.
pub fn session_in(path: &Path) -> Option<u32> {
    let path = path.canonicalize().ok()?;
    let number = |name: &std::ffi::OsStr| name.to_str()?.strip_prefix("session")?.parse().ok();
    path.iter().find_map(number)
}

/// The folder of one object. The object can go away at any time, so any file may be missing.
pub struct Attributes(pub PathBuf);

impl Attributes {
    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// Nothing if the attribute is not set, which drivers show in two ways.
    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        let bytes = fs::read(self.0.join(name)).ok()?;
        let value = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        (!matches!(value, b"" | b"(null)")).then(|| value.into())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(name)?).into())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}

/// A session of the transport class, by its number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassSession(pub u32);

impl ClassSession {
    /// Those of all network namespaces, in the order of their numbers.
    pub fn all() -> Vec<Self> {
        let number = |(name, _): (String, _)| name.strip_prefix("session")?.parse().ok();
        let mut all: Vec<_> = children(SESSIONS).filter_map(number).map(Self).collect();
        all.sort();
        all
    }

    pub fn session(self) -> Attributes {
        Attributes(format!("{SESSIONS}/session{}", self.0).into())
    }

    pub fn connection(self) -> Attributes {
        Attributes(format!("/sys/class/iscsi_connection/connection{}:0", self.0).into())
    }

    pub fn host_number(self) -> Option<u32> {
        let device = self.session().0.join("device").canonicalize().ok()?;
        let host = device.parent()?.file_name()?.to_str()?;
        host.strip_prefix("host")?.parse().ok()
    }

    /// The session's host in the class `scsi_host` or `iscsi_host`.
    pub fn host(self, class: &str) -> Attributes {
        let number = self.host_number().map_or("?".into(), |n| n.to_string());
        Attributes(format!("/sys/class/{class}/host{number}").into())
    }

    /// Each LUN with the folder of its SCSI device.
    pub fn units(self) -> Vec<(u64, PathBuf)> {
        let targets = children(self.session().0.join("device"))
            .filter(|(name, _)| name.starts_with("target"));
        let devices = targets.flat_map(|(_, target)| children(target));
        let mut units: Vec<_> = devices
            .filter_map(|(name, folder)| Some((name.split(':').nth(3)?.parse().ok()?, folder)))
            .collect();
        units.sort();
        units
    }
}
