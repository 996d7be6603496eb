// SPDX-License-Identifier: GPL-2.0

//! Finds a session's disks and tapes in sysfs, and their links in udev's records.
//!
//! Every path is built from the number of the session or device, so the cost does not grow with the
//! number of sessions.

use crate::sysfs::{children, Attributes, ClassSession};
use rustix::{
    fs::{FileType, Mode, OFlags},
    io::Errno,
};
use serde::Serialize;
use std::{
    fs,
    path::{Path, PathBuf},
};

/// The peripheral device types, the first byte of INQUIRY data, that sd, st and sr make nodes for.
const NODE_TYPES: [u8; 7] = [0x00, 0x01, 0x04, 0x05, 0x07, 0x0e, 0x14];

#[derive(Serialize)]
pub struct Disk {
    pub lun: u64,
    pub device: PathBuf,
    /// In bytes. A tape has none.
    pub size: Option<u64>,
    pub by_path: Option<PathBuf>,
    /// The volume's name, as the kernel writes it. It is the same on every path.
    pub wwid: Option<String>,
}

/// The name and the folder of a unit's block or tape device, and udev's record of it.
fn node(unit: &Path) -> Option<(String, PathBuf, Option<String>)> {
    let is_plain_tape = |name: &str| {
        name.strip_prefix("st")
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let tapes = children(unit.join("scsi_tape"))
        .filter(|(name, _)| is_plain_tape(name))
        .map(|node| ('c', node));
    let (kind, (name, folder)) = children(unit.join("block"))
        .map(|node| ('b', node))
        .chain(tapes)
        .next()?;
    let number = fs::read_to_string(folder.join("dev")).ok()?;
    let sequence = fs::read_to_string(folder.join("diskseq")).unwrap_or_default();
    let record = fs::read_to_string(format!("/run/udev/data/{kind}{}", number.trim())).ok();
    let record = record.filter(|record| !is_of_another_disk(record, sequence.trim()));
    Some((name, folder, record))
}

/// Device numbers are reused, and udev may not have heard yet that the last owner has gone.
fn is_of_another_disk(record: &str, sequence: &str) -> bool {
    record
        .lines()
        .filter_map(|line| line.strip_prefix("S:disk/by-diskseq/"))
        .any(|recorded| recorded != sequence)
}

pub fn udev_is_busy() -> bool {
    Path::new("/run/udev/queue").exists()
}

pub fn of_session(session: u32) -> Vec<Disk> {
    let describe = |(lun, unit): (u64, PathBuf)| {
        let (name, folder, record) = node(&unit)?;
        let sectors = fs::read_to_string(folder.join("size"))
            .ok()
            .and_then(|text| text.trim().parse::<u64>().ok());
        let links = record.iter().flat_map(|record| record.lines());
        let by_path = links
            .filter_map(|line| line.strip_prefix("S:"))
            .find(|link| link.contains("/by-path/"))
            .map(|link| Path::new("/dev").join(link));
        Some(Disk {
            lun,
            device: Path::new("/dev").join(name),
            size: sectors.map(|sectors| sectors * 512),
            by_path,
            wwid: Attributes(unit).text("wwid"),
        })
    };
    ClassSession(session)
        .units()
        .into_iter()
        .filter_map(describe)
        .collect()
}

fn try_open(device: &Path, flags: OFlags) -> Result<(), Errno> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | flags;
    rustix::fs::open(device, flags, Mode::empty()).map(drop)
}

/// The LUNs whose device or whose links are still to come.
pub fn unready_luns(session: u32) -> Vec<u64> {
    let has_udev = Path::new("/run/udev/control").exists();
    let is_ready = |unit: &Path| {
        let inquiry = fs::read(unit.join("inquiry")).unwrap_or_default();
        let gets_a_node = inquiry.first().is_some_and(|it| NODE_TYPES.contains(it));
        !gets_a_node
            || node(unit).is_some_and(|(name, _, record)| match has_udev {
                true => record.is_some_and(|record| !record.contains("ID_PROCESSING=1")),
                false => {
                    name.starts_with("st")
                        || try_open(&Path::new("/dev").join(name), OFlags::empty())
                            != Err(Errno::NXIO)
                }
            })
    };
    ClassSession(session)
        .units()
        .into_iter()
        .filter(|(_, unit)| !is_ready(unit))
        .map(|(lun, _)| lun)
        .collect()
}

/// Whether a block device is mounted or is swap, or one of its partitions or a device on top of it is.
/// The claim on each is tested, because the mounts of other namespaces are in no list of ours.
fn bears_filesystem(name: &str) -> bool {
    let folder = Path::new("/sys/class/block").join(name);
    let partitions = children(&folder).filter(|(_, part)| part.join("partition").exists());
    let mut above = partitions
        .chain(children(folder.join("holders")))
        .peekable();
    match above.peek() {
        Some(_) => above.any(|(name, _)| bears_filesystem(&name)),
        None => try_open(&Path::new("/dev").join(name), OFlags::EXCL) == Err(Errno::BUSY),
    }
}

/// The sessions whose disks hold the filesystem at `/`, through any partitions, volumes and maps.
pub fn sessions_under_root() -> Vec<u32> {
    fn below(device: &Path) -> Vec<u32> {
        let device = device.canonicalize().unwrap_or_default();
        let own = crate::sysfs::session_in(&device);
        let whole = device
            .parent()
            .filter(|_| device.join("partition").exists());
        let lower =
            children(whole.unwrap_or(&device).join("slaves")).flat_map(|(_, path)| below(&path));
        own.into_iter().chain(lower).collect()
    }
    let by_number = |number| {
        let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
        below(format!("/sys/dev/block/{major}:{minor}").as_ref())
    };
    // A btrfs has a device number of its own, which is no disk's.
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let sources = mounts
        .lines()
        .filter_map(|line| Some(line.split_once(" / ")?.0));
    let of_sources = sources.filter_map(|source| Some(rustix::fs::stat(source).ok()?.st_rdev));
    let of_root = rustix::fs::stat("/").ok().map(|root| root.st_dev);
    of_sources.chain(of_root).flat_map(by_number).collect()
}

impl Disk {
    /// The name of its device, such as `sda`.
    pub fn name(&self) -> Option<&str> {
        self.device.file_name()?.to_str()
    }

    /// Whether a filesystem or swap depends on the disk. An idle multipath map or volume does not count.
    pub fn bears_filesystem(&self) -> bool {
        self.is_claimed() && self.name().is_some_and(bears_filesystem)
    }

    /// Whether anything has the disk, or that cannot be told, as in a container that lacks its node.
    pub fn may_be_in_use(&self) -> bool {
        let is_behind = |(_, device): (_, PathBuf)| {
            let file = Attributes(device).text("loop/backing_file");
            file.is_some_and(|file| {
                Path::new(file.trim_end_matches(char::is_numeric)) == self.device
            })
        };
        let claim = try_open(&self.device, OFlags::EXCL);
        matches!(
            claim,
            Err(Errno::BUSY | Errno::NOENT | Errno::PERM | Errno::ACCESS)
        ) || children("/sys/block").any(is_behind)
            || self.is_open()
    }

    /// Whether a process has the disk or a partition of it open, as a virtual machine or a database does
    /// without claiming it.
    fn is_open(&self) -> bool {
        let whole = Path::new("/sys/class/block").join(self.name().unwrap_or_default());
        let folders = children(&whole)
            .map(|(_, part)| part)
            .chain([whole.clone()]);
        let numbers: Vec<_> = folders
            .filter_map(|folder| Attributes(folder).text("dev"))
            .collect();
        let mut files = children("/proc").flat_map(|(_, process)| children(process.join("fd")));
        // Asking a dead network filesystem about one of its files would hang.
        let is_device = |link: &Path| link.read_link().is_ok_and(|file| file.starts_with("/dev"));
        files.any(|(_, link)| {
            is_device(&link)
                && rustix::fs::stat(&link).is_ok_and(|file| {
                    let (major, minor) = (
                        rustix::fs::major(file.st_rdev),
                        rustix::fs::minor(file.st_rdev),
                    );
                    FileType::from_raw_mode(file.st_mode) == FileType::BlockDevice
                        && numbers.contains(&format!("{major}:{minor}"))
                })
        })
    }

    /// Whether the disk or a partition of it is mounted, is swap, or is under another device.
    pub fn is_claimed(&self) -> bool {
        // Closing a tape would rewind it.
        self.size.is_some() && try_open(&self.device, OFlags::EXCL) == Err(Errno::BUSY)
    }
}

#[cfg(test)]
mod tests {
    use super::is_of_another_disk;

    #[test]
    fn the_record_of_a_departed_disk_is_told_by_its_sequence_number() {
        let record = "S:disk/by-path/ip-old\nS:disk/by-diskseq/12\nI:1\n";
        assert!(is_of_another_disk(record, "13"));
        assert!(!is_of_another_disk(record, "12"));
        assert!(!is_of_another_disk("S:tape/by-path/ip-tape\n", ""));
    }
}
