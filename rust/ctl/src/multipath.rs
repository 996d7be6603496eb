// SPDX-License-Identifier: GPL-2.0

//! Takes a disk out of a dm-multipath map that has another working path, so that its session can log
//! out. The device mapper is asked through `dmsetup`.

use crate::{
    disks::Disk,
    error::{Error, Exit, Result},
    netlink::Driver,
    sysfs::{children, session_in, Attributes},
};
use rustix::fs::{flock, FlockOperation};
use std::{fs::File, path::Path, process::Command};

const BLOCK: &str = "/sys/class/block";

/// A disk, and the map that it is a path of.
pub struct MapPath {
    map: String,
    /// `MAJOR:MINOR`, which is how the map names it.
    number: String,
}

fn dmsetup(words: &[&str]) -> Result<String> {
    let said = Command::new("dmsetup").args(words).output();
    let said =
        said.map_err(|error| Error::new(Exit::Busy, format!("cannot run dmsetup: {error}")))?;
    match said.status.success() {
        true => Ok(String::from_utf8_lossy(&said.stdout).into()),
        false => Err(
            Error::new(Exit::Busy, String::from_utf8_lossy(&said.stderr).trim()).about("dmsetup"),
        ),
    }
}

/// The paths that a map's status shows as active. Each is its number, followed by `A`.
fn active_paths(status: &str) -> Vec<&str> {
    let words: Vec<_> = status.split_whitespace().collect();
    let is_active = |pair: &&[&str]| pair[0].contains(':') && pair[1] == "A";
    words
        .windows(2)
        .filter(is_active)
        .map(|pair| pair[0])
        .collect()
}

/// An idle map does not know yet that a path's session is down, or that its volume has gone.
fn carries_io(driver: &Driver, number: &str, leaving: &[u32]) -> Result<bool> {
    let folder = Path::new("/sys/dev/block").join(number);
    let unit = Attributes(folder.join("device"));
    let is_running = unit.text("state").is_some_and(|state| state == "running");
    // multipathd keeps an ALUA standby path as active too, although it takes no I/O.
    let access = unit.text("access_state");
    let is_running =
        is_running && access.is_none_or(|it| it.starts_with("active") || it == "lba-dependent");
    let Some(id) = session_in(&folder) else {
        return Ok(is_running);
    };
    let name = unit.0.canonicalize().unwrap_or_default();
    let lun = name
        .to_string_lossy()
        .rsplit(':')
        .next()
        .and_then(|lun| lun.parse().ok());
    let is_sound = driver.session(id)?.is_none_or(|session| {
        let mut faulty = session.replaced_luns.iter().chain(&session.missing_luns);
        session.is_up() && session.state != "removing" && !faulty.any(|&other| Some(other) == lun)
    });
    Ok(is_running && is_sound && !leaving.contains(&id))
}

impl MapPath {
    pub fn of(disk: &Disk) -> Option<Self> {
        let folder = Attributes(Path::new(BLOCK).join(disk.name()?));
        let (_, holder) = children(folder.0.join("holders")).next()?;
        let map_folder = Attributes(holder);
        let map = map_folder.text("dm/name")?;
        let is_multipath = match map_folder.text("dm/uuid") {
            Some(uuid) => uuid.starts_with("mpath-"),
            None => dmsetup(&["table", &map]).ok()?.split(' ').nth(2) == Some("multipath"),
        };
        let number = folder.text("dev").filter(|_| is_multipath)?;
        Some(Self { map, number })
    }

    /// Fails unless the map has a working path outside the sessions that are `leaving`.
    pub fn check_spare(&self, driver: &Driver, leaving: &[u32]) -> Result {
        let status = dmsetup(&["status", "--noflush", &self.map])?;
        for other in active_paths(&status) {
            if other != self.number && carries_io(driver, other, leaving)? {
                return Ok(());
            }
        }
        let message = format!("it is in use as the last working path of {}", self.map);
        Err(Error::new(Exit::Busy, message)
            .advise("remove the map with `multipath -f`, or use --force"))
    }

    /// Has the map send no more I/O this way.
    pub fn retire(&self) -> Result {
        dmsetup(&["message", &self.map, "0", "fail_path", &self.number]).map(drop)
    }
}

/// Keeps two commands from each counting on the other's path. It holds until the result is dropped.
pub fn lock() -> Result<File> {
    let locked = File::open(BLOCK).and_then(|folder| {
        flock(&folder, FlockOperation::LockExclusive)?;
        Ok(folder)
    });
    locked.map_err(|error| Error::io(BLOCK, error))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_groups_state_is_not_taken_for_a_paths() {
        let status =
            "0 32768 multipath 2 0 0 0 2 1 A 0 1 2 8:0 F 1 0 1 E 0 2 2 8:16 A 0 0 1 8:32 A 0 0 1";
        assert_eq!(super::active_paths(status), ["8:16", "8:32"]);
    }
}
