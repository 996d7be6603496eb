// SPDX-License-Identifier: GPL-2.0

//! Keeps other programs out of the records: our own, and open-iscsi's.
//!
//! Ours take a `flock` on the records' folder. That reaches every container that shares the records,
//! and ends with its process. open-iscsi's programs instead create a file, and wait while it exists.

use crate::error::{Error, Exit, Result};
use rustix::fs::FlockOperation;
use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{symlink, DirBuilderExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// open-iscsi's own times.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);

pub struct Lock {
    _folder: File,
    file: PathBuf,
}

/// open-iscsi makes its file as a hard link, and we make a symbolic one. So one that a killed program of
/// ours has left behind can be told apart, and is taken over.
fn create(file: &Path) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match symlink("iscsictl", file) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            Err(_) if file.is_symlink() => return Ok(()),
            Err(_) if Instant::now() < deadline => thread::sleep(PAUSE),
            result => return result,
        }
    }
}

impl Lock {
    /// Creates both folders if they are missing.
    pub fn take(records: &Path, locks: &Path) -> Result<Self> {
        let make = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        let lock_folder = || {
            let folder = make(records).and_then(|()| File::open(records))?;
            let lock = || rustix::fs::flock(&folder, FlockOperation::LockExclusive);
            rustix::io::retry_on_intr(lock)?;
            Ok(folder)
        };
        let folder = lock_folder().map_err(|error| Error::io(records.display(), error))?;
        let file = locks.join("lock.write");
        match make(locks).and_then(|()| create(&file)) {
            Ok(()) => Ok(Self {
                _folder: folder,
                file,
            }),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let message = format!("open-iscsi has held {} for {PATIENCE:?}", file.display());
                Err(Error::new(Exit::Busy, message)
                    .advise("if no iscsiadm is running, delete that file"))
            }
            Err(error) => Err(Error::io(file.display(), error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_iscsi_is_kept_out_and_a_killed_holder_is_not_waited_for() {
        let home = tempfile::tempdir().unwrap();
        let (theirs, file) = (home.path().join("lock"), home.path().join("lock.write"));
        fs::write(&theirs, "").unwrap();
        symlink("iscsictl", &file).unwrap();
        let lock = Lock::take(&home.path().join("records"), home.path()).unwrap();
        assert!(fs::hard_link(&theirs, &file).is_err());
        drop(lock);
        fs::hard_link(&theirs, &file).unwrap();
    }
}
