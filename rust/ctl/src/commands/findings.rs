// SPDX-License-Identifier: GPL-2.0

//! Describes the replaced and missing disks and the withheld features of a session, for `status` and `doctor`.

use super::list::SessionListing;
use crate::disks::Disk;
use serde::Serialize;
use std::fmt;

/// Something that a session lacks although it is logged in.
#[derive(Serialize)]
pub struct SessionFinding {
    /// `replaced`, `missing` or `withheld`.
    pub kind: &'static str,
    pub session: u32,
    message: String,
    advice: Option<String>,
}

impl fmt::Display for SessionFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.advice
            .iter()
            .try_for_each(|advice| write!(f, ": {advice}"))
    }
}

fn disk_name(listed: &SessionListing, lun: u64) -> &str {
    let disk = listed.disks.iter().find(|disk| disk.lun == lun);
    disk.and_then(Disk::name).unwrap_or("its device")
}

fn missing(listed: &SessionListing, lun: u64) -> SessionFinding {
    let name = disk_name(listed, lun);
    SessionFinding {
        kind: "missing",
        session: listed.session.id,
        message: format!("LUN {lun} has no volume any more, so {name} fails all I/O"),
        advice: Some("map it again, or run `iscsictl rescan --remove`".into()),
    }
}

fn replaced(listed: &SessionListing, lun: u64) -> SessionFinding {
    let name = disk_name(listed, lun);
    SessionFinding {
        kind: "replaced",
        session: listed.session.id,
        message: format!("LUN {lun} now has another volume, so {name} fails all I/O"),
        advice: Some(format!(
            "bring the right volume back, or delete {name} and scan to use the new one"
        )),
    }
}

pub fn of(listed: &SessionListing) -> Vec<SessionFinding> {
    let session = &listed.session;
    let withheld = session.withheld.iter().map(|withheld| SessionFinding {
        kind: "withheld",
        session: session.id,
        message: withheld.to_string(),
        advice: None,
    });
    let luns = session.replaced_luns.iter();
    luns.map(|&lun| replaced(listed, lun))
        .chain(session.missing_luns.iter().map(|&lun| missing(listed, lun)))
        .chain(withheld)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::SessionReport;
    use serde_json::json;

    #[test]
    fn a_replaced_lun_is_named_by_its_disk_and_all_reaches_the_json() {
        let reply = json!({
            "product": "LIO", "replaced_luns": [1, 2],
            "departures": [{ "name": "stat_sn", "meaning": "out of sequence", "count": 7 }],
            "withheld": [{ "name": "recovery-level-1", "effect": "at level 0", "reason": "it crashes" }],
        });
        let disk = |(lun, device): (u64, &str)| Disk {
            lun,
            device: device.into(),
            size: None,
            by_path: None,
            wwid: None,
        };
        let listed = SessionListing {
            session: SessionReport::example(&reply),
            url: String::new(),
            disks: [(0, "/dev/sda"), (1, "/dev/sdb")].map(disk).into(),
        };
        let lines: Vec<_> = of(&listed).iter().map(ToString::to_string).collect();
        assert_eq!(
            lines,
            [
                "LUN 1 now has another volume, so sdb fails all I/O: \
                 bring the right volume back, or delete sdb and scan to use the new one",
                "LUN 2 now has another volume, so its device fails all I/O: \
                 bring the right volume back, or delete its device and scan to use the new one",
                "at level 0, because it crashes",
            ]
        );
        for key in ["product", "departures", "withheld", "replaced_luns"] {
            assert_eq!(json!(listed)[key], reply[key]);
        }
    }
}
