// SPDX-License-Identifier: GPL-2.0

//! Describes one node record by the place of its file, so that a damaged record can still be listed and
//! deleted.

use super::{
    conversion::{self, ConvertedNode},
    keys,
    record::DbRecord,
};
use crate::{
    error::{Error, Result},
    input,
    portal::Portal,
};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Node {
    pub target: String,
    pub portal: Portal,
    /// TargetPortalGroupTag. A record that was made by hand may have none.
    pub portal_group: Option<u16>,
    pub iface: String,
    pub path: PathBuf,
    pub(super) text: Result<String>,
}

impl Node {
    /// The node that a record describes, and its place in the folder `nodes`.
    pub fn new(nodes: &Path, record: &DbRecord) -> Result<Self> {
        let (target, iface) = (record.get(keys::TARGET), record.get(keys::IFACE_NAME));
        // A target chooses its own name.
        for name in [target, iface] {
            if name.is_empty()
                || name.starts_with('.')
                || name.contains(|c: char| c == '/' || c.is_control() || c.is_whitespace())
            {
                return Err(Error::invalid(format!(
                    "{name:?} cannot be the name of a record"
                )));
            }
        }
        let port = u16::try_from(record.count(keys::PORT)).map_err(Error::invalid)?;
        let portal = Portal::new(record.get(keys::ADDRESS), port).map_err(Error::invalid)?;
        let portal_group = record.get(keys::PORTAL_GROUP).parse().ok();
        let place = format!("{target}/{},{port}", portal.host);
        Ok(Self {
            target: target.into(),
            portal,
            portal_group,
            iface: iface.into(),
            path: nodes.join(match portal_group {
                Some(tag) => format!("{place},{tag}/{iface}"),
                None => place,
            }),
            text: Ok(record.file_text()),
        })
    }

    /// The nodes in an entry of a target's folder. That is a folder `HOST,PORT,TAG` with a file for
    /// each iface, or one file `HOST,PORT`.
    pub(super) fn read_all(target: &str, entry: &str, path: &Path) -> Option<Vec<Self>> {
        let mut parts = entry.split(',');
        let portal = Portal::new(parts.next()?, parts.next()?.parse().ok()?).ok()?;
        let portal_group = parts.next().and_then(|tag| tag.parse().ok());
        let node = |(iface, path): (String, PathBuf)| Self {
            target: target.into(),
            portal: portal.clone(),
            portal_group,
            iface,
            text: input::read(&path),
            path,
        };
        if path.is_dir() {
            return Some(crate::sysfs::children(path).map(node).collect());
        }
        let mut only = node(("default".into(), path.into()));
        if let Ok(record) = only.record() {
            only.iface = record.get(keys::IFACE_NAME).into();
        }
        Some(vec![only])
    }

    fn text(&self) -> Result<&str> {
        self.text.as_deref().map_err(Clone::clone)
    }

    pub fn record(&self) -> Result<DbRecord> {
        let record = DbRecord::parse(keys::NODE, &self.path, self.text()?)?;
        match record.get(keys::TARGET) {
            "" => {
                Err(Error::invalid(format!("{} is missing", keys::TARGET))
                    .about(self.path.display()))
            }
            _ => Ok(record),
        }
    }

    pub fn convert(&self) -> Result<ConvertedNode> {
        conversion::node(&self.path, self.text()?)
    }

    /// The tag as iscsiadm prints it.
    pub fn tag(&self) -> i32 {
        self.portal_group.map_or(-1, i32::from)
    }

    /// How the node has become known, and from which portal.
    pub fn source(&self) -> Option<(String, Option<Portal>)> {
        let record = self.record().ok()?;
        let port = record.get(keys::SOURCE_PORT).parse().ok();
        let portal = port.and_then(|port| Portal::new(record.get(keys::SOURCE_ADDRESS), port).ok());
        Some((record.get(keys::SOURCE_TYPE).into(), portal))
    }

    pub fn was_discovered_at(&self, portal: &Portal) -> bool {
        self.source() == Some((keys::BY_SEND_TARGETS.into(), Some(portal.clone())))
    }
}
