// SPDX-License-Identifier: GPL-2.0

//! Keeps the records in the files and folders where open-iscsi has them.
//!
//! ```text
//! nodes/TARGET/HOST,PORT,TAG/IFACE     a node, or nodes/TARGET/HOST,PORT if its tag is not known
//! ifaces/NAME                          an iface
//! send_targets/HOST,PORT/st_config     a discovery portal
//! ```
//!
//! Each node that has a tag also has a link, in the folder of whatever made it known. Only open-iscsi
//! reads those.

use super::{keys, lock::Lock, node::Node, record::DbRecord};
use crate::{
    error::{Error, Result},
    folder::{self, entries},
    input,
    names::IfaceName,
    portal::Portal,
};
use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

/// open-iscsi is built for one or the other. The first is that of its newer releases.
pub const ROOTS: [&str; 2] = ["/var/lib/iscsi", "/etc/iscsi"];
const LOCKS: &str = "/run/lock/iscsi";

/// The ifaces that have no file, each with its transport.
pub const BUILT_IN_IFACES: [(&str, &str); 2] = [("default", "tcp"), ("iser", "iser")];

const DISCOVERY_FILE: &str = "st_config";

/// The records, which no other program uses while this exists.
pub struct Database {
    root: PathBuf,
    _lock: Lock,
}

fn ignoring(kinds: &[io::ErrorKind], path: &Path, result: io::Result<()>) -> Result {
    match result {
        Err(error) if !kinds.contains(&error.kind()) => Err(Error::io(path.display(), error)),
        _ => Ok(()),
    }
}

fn remove_file(path: &Path) -> Result {
    ignoring(&[io::ErrorKind::NotFound], path, fs::remove_file(path))
}

fn read_if_there(schema: keys::Schema, path: &Path) -> Result<Option<DbRecord>> {
    let is_there = path.try_exists().unwrap_or(true);
    is_there
        .then(|| DbRecord::parse(schema, path, &input::read(path)?))
        .transpose()
}

impl Database {
    /// Waits for the machine's records. They are wherever there are any.
    pub fn open() -> Result<Self> {
        let has_records = |root: &&str| {
            let is_used =
                |name| entries(&Path::new(root).join(name)).is_ok_and(|all| !all.is_empty());
            ["nodes", "ifaces", "send_targets"].into_iter().any(is_used)
        };
        let is_prepared = |root: &&str| Path::new(root).join("nodes").exists();
        let roots = || ROOTS.into_iter();
        let root = roots()
            .find(has_records)
            .or_else(|| roots().find(is_prepared));
        Self::at(root.unwrap_or(ROOTS[0]).as_ref(), LOCKS.as_ref())
    }

    fn at(root: &Path, locks: &Path) -> Result<Self> {
        Ok(Self {
            _lock: Lock::take(root, locks)?,
            root: root.into(),
        })
    }

    /// The new file is written in the root, where open-iscsi cannot take it for a record.
    fn write(&self, path: &Path, record: &DbRecord) -> Result {
        folder::replace(path, &record.file_text(), &self.root)
            .map_err(|error| Error::io(path.display(), error))
    }

    /// The nodes of one target or of all, in the order of their targets, portals and ifaces.
    pub fn nodes(&self, wanted: Option<&str>) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for (target, folder) in entries(&self.root.join("nodes"))? {
            if wanted.is_none_or(|wanted| wanted == target) && folder.is_dir() {
                for (entry, path) in entries(&folder)? {
                    nodes.extend(Node::read_all(&target, &entry, &path).into_iter().flatten());
                }
            }
        }
        nodes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(nodes)
    }

    /// The node of a record that need not be stored.
    pub fn node_of(&self, record: &DbRecord) -> Result<Node> {
        Node::new(&self.root.join("nodes"), record)
    }

    fn link_of(&self, node: &Node) -> Option<PathBuf> {
        let (Portal { host, port }, tag) = (&node.portal, node.portal_group?);
        let folder = match node.source()? {
            (kind, Some(portal)) if kind == keys::BY_SEND_TARGETS => self.discovery_folder(&portal),
            (kind, _) if kind == keys::BY_HAND || kind == keys::BY_FIRMWARE => self.root.join(kind),
            _ => return None,
        };
        Some(folder.join(format!(
            "{},{host},{port},{tag},{}",
            node.target, node.iface
        )))
    }

    /// Stores a node's record in the place of any for the same target, portal and iface. A record
    /// without a tag takes that of the portal's other records.
    pub fn put_node(&self, record: &DbRecord) -> Result<Node> {
        let mut record = record.clone();
        let mut new = self.node_of(&record)?;
        let mut neighbours = self.nodes(Some(&new.target))?;
        neighbours.retain(|old| old.portal == new.portal);
        if let (None, Some(tag)) = (
            new.portal_group,
            neighbours.iter().find_map(|old| old.portal_group),
        ) {
            record.set(keys::PORTAL_GROUP, tag);
            new = self.node_of(&record)?;
        }
        self.write(&new.path, &record)?;
        for old in &neighbours {
            if old.path == new.path {
                self.remove_link(old)?;
            } else if old.portal_group.is_none() && old.iface == new.iface {
                self.remove_node(old)?;
            }
        }
        if let Some((link, folder)) = self.link_of(&new).zip(new.path.parent()) {
            let result = folder::make_parent(&link).and_then(|()| symlink(folder, &link));
            // With a long target's name there can be no link, and the record works without one.
            let too_long = io::Error::from(rustix::io::Errno::NAMETOOLONG).kind();
            ignoring(&[io::ErrorKind::AlreadyExists, too_long], &link, result)?;
        }
        Ok(new)
    }

    /// Stores a change that leaves the node's target, portal and iface as they are.
    pub fn rewrite_node(&self, node: &Node, record: &DbRecord) -> Result {
        self.write(&node.path, record)
    }

    fn remove_link(&self, node: &Node) -> Result {
        let link = self.link_of(node).filter(|link| link.is_symlink());
        link.map_or(Ok(()), |link| remove_file(&link))
    }

    /// Also removes the folders of its portal and its target, if nothing else is in them.
    pub fn remove_node(&self, node: &Node) -> Result {
        self.remove_link(node)?;
        remove_file(&node.path)?;
        let nodes = self.root.join("nodes");
        let mut folders = node
            .path
            .ancestors()
            .skip(1)
            .take_while(|&path| path != nodes);
        let spared = [io::ErrorKind::DirectoryNotEmpty, io::ErrorKind::NotFound];
        folders.try_for_each(|path| ignoring(&spared, path, fs::remove_dir(path)))
    }

    fn iface_path(&self, name: &IfaceName) -> PathBuf {
        self.root.join("ifaces").join(&name.0)
    }

    pub fn iface(&self, name: &IfaceName) -> Result<Option<DbRecord>> {
        let mut record = match BUILT_IN_IFACES.iter().find(|(known, _)| *known == name.0) {
            Some((_, transport)) => {
                let mut record = DbRecord::new(keys::IFACE);
                record.set(keys::TRANSPORT, transport);
                Some(record)
            }
            None => read_if_there(keys::IFACE, &self.iface_path(name))?,
        };
        // A file that was written by hand may leave its name out.
        record
            .iter_mut()
            .for_each(|record| record.set(keys::IFACE_NAME, name));
        Ok(record)
    }

    /// The names of the ifaces that have files, in order. Debian's example is not one.
    pub fn iface_names(&self) -> Result<Vec<IfaceName>> {
        let files = entries(&self.root.join("ifaces"))?.into_iter();
        let is_iface = |name: &String| name != "iface.example" && !is_built_in(name);
        let names = files.map(|(name, _)| name).filter(is_iface);
        Ok(names.filter_map(|name| name.parse().ok()).collect())
    }

    pub fn put_iface(&self, name: &IfaceName, record: &DbRecord) -> Result {
        self.write(&self.iface_path(name), record)
    }

    pub fn remove_iface(&self, name: &IfaceName) -> Result {
        remove_file(&self.iface_path(name))
    }

    fn discovery_folder(&self, Portal { host, port }: &Portal) -> PathBuf {
        self.root.join(format!("send_targets/{host},{port}"))
    }

    pub fn discovery(&self, portal: &Portal) -> Result<Option<DbRecord>> {
        read_if_there(
            keys::DISCOVERY,
            &self.discovery_folder(portal).join(DISCOVERY_FILE),
        )
    }

    pub fn discovery_portals(&self) -> Result<Vec<Portal>> {
        let portal = |(name, folder): (String, PathBuf)| {
            let (host, port) = name
                .split_once(',')
                .filter(|_| folder.join(DISCOVERY_FILE).exists())?;
            Portal::new(host, port.parse().ok()?).ok()
        };
        let folders = entries(&self.root.join("send_targets"))?;
        Ok(folders.into_iter().filter_map(portal).collect())
    }

    pub fn put_discovery(&self, portal: &Portal, record: &DbRecord) -> Result {
        self.write(&self.discovery_folder(portal).join(DISCOVERY_FILE), record)
    }

    /// Also removes the nodes that were discovered there.
    pub fn remove_discovery(&self, portal: &Portal) -> Result {
        let nodes = self.nodes(None)?;
        (nodes.iter().filter(|node| node.was_discovered_at(portal)))
            .try_for_each(|node| self.remove_node(node))?;
        let folder = self.discovery_folder(portal);
        ignoring(
            &[io::ErrorKind::NotFound],
            &folder,
            fs::remove_dir_all(&folder),
        )
    }
}

pub fn is_built_in(iface: &str) -> bool {
    BUILT_IN_IFACES.iter().any(|&(name, _)| name == iface)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tempfile::TempDir;

    fn open() -> (Database, TempDir) {
        let home = TempDir::new().unwrap();
        (
            Database::at(&home.path().join("records"), home.path()).unwrap(),
            home,
        )
    }

    fn record(target: &str, tag: i32, iface: &str) -> DbRecord {
        let mut record = DbRecord::new(keys::NODE);
        record.set(keys::TARGET, target);
        record.set(keys::ADDRESS, "::1");
        record.set(keys::PORTAL_GROUP, tag);
        record.set(keys::IFACE_NAME, iface);
        record
    }

    fn places(database: &Database) -> Vec<String> {
        let place = |node: Node| {
            node.path
                .strip_prefix(database.root.join("nodes"))
                .unwrap()
                .display()
                .to_string()
        };
        database
            .nodes(None)
            .unwrap()
            .into_iter()
            .map(place)
            .collect()
    }

    #[test]
    fn a_node_has_one_record_whether_or_not_its_tag_is_given() {
        let (database, _home) = open();
        database.put_node(&record("iqn.a", -1, "default")).unwrap();
        assert_eq!(places(&database), ["iqn.a/::1,3260"]);
        database.put_node(&record("iqn.a", 7, "default")).unwrap();
        database.put_node(&record("iqn.a", -1, "other")).unwrap();
        assert_eq!(
            places(&database),
            ["iqn.a/::1,3260,7/default", "iqn.a/::1,3260,7/other"]
        );
        assert_eq!(entries(&database.root.join("static")).unwrap().len(), 2);
        for node in database.nodes(None).unwrap() {
            database.remove_node(&node).unwrap();
        }
        for folder in ["nodes", "static"] {
            assert_eq!(entries(&database.root.join(folder)).unwrap(), []);
        }
    }

    #[test]
    fn a_targets_name_cannot_lead_out_of_the_records() {
        let (database, _home) = open();
        for name in [
            "..",
            "../ifaces",
            "iqn.a/b",
            "iqn.a\nnode.startup = automatic",
            "",
        ] {
            assert!(
                database.put_node(&record(name, 1, "default")).is_err(),
                "{name}"
            );
        }
        assert_eq!(entries(&database.root).unwrap(), []);
        database
            .put_node(&record(&"n".repeat(250), 1, "default"))
            .unwrap();
    }

    #[test]
    fn a_damaged_record_is_listed_and_can_be_deleted_but_not_used() {
        let (database, _home) = open();
        let path = database
            .put_node(&record("iqn.a", 1, "default"))
            .unwrap()
            .path;
        for damage in [&b""[..], b"\xff", b"node.name iqn.a"] {
            folder::make_parent(&path)
                .and_then(|()| fs::write(&path, damage))
                .unwrap();
            let node = database.nodes(Some("iqn.a")).unwrap().pop().unwrap();
            assert!(node.record().is_err() && node.convert().is_err());
            database.remove_node(&node).unwrap();
            assert!(!path.exists());
        }
    }
}
