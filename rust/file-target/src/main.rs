// SPDX-License-Identifier: GPL-2.0

//! Serves a file as LUN 0 with the `iscsi-target` crate, which has no program of its own.

use std::error::Error;
use std::fs::File;
use std::os::unix::fs::FileExt;

use iscsi_target::{IscsiError, IscsiTarget, ScsiBlockDevice, ScsiResult};

const BLOCK: u32 = 512;

struct Disk {
    file: File,
    blocks: u64,
}

impl ScsiBlockDevice for Disk {
    fn read(&self, lba: u64, blocks: u32, block_size: u32) -> ScsiResult<Vec<u8>> {
        let mut data = vec![0; blocks as usize * block_size as usize];
        let offset = lba * u64::from(block_size);
        self.file.read_exact_at(&mut data, offset)?;
        Ok(data)
    }

    fn write(&mut self, lba: u64, data: &[u8], block_size: u32) -> ScsiResult<()> {
        // The crate checks the range of a read, but leaves that of a write to the device.
        let count = (data.len() as u64).div_ceil(block_size.into());
        if lba.saturating_add(count) > self.blocks {
            return Err(IscsiError::Scsi("a write beyond the end".into()));
        }
        Ok(self.file.write_all_at(data, lba * u64::from(block_size))?)
    }

    fn flush(&mut self) -> ScsiResult<()> {
        Ok(self.file.sync_data()?)
    }

    fn capacity(&self) -> u64 {
        self.blocks
    }

    fn block_size(&self) -> u32 {
        BLOCK
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [portal, name, path] = arguments.as_slice() else {
        return Err("usage: iscsi-file-target ADDRESS:PORT NAME FILE".into());
    };
    let file = File::options().read(true).write(true).open(path)?;
    let blocks = file.metadata()?.len() / u64::from(BLOCK);
    let target = IscsiTarget::builder().bind_addr(portal).target_name(name);
    Ok(target.build(Disk { file, blocks })?.run()?)
}
