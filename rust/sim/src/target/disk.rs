// SPDX-License-Identifier: GPL-2.0

//! Models just enough of a SCSI disk for Linux, kept in memory.

use super::{
    identity::inquiry,
    reply::{big_endian, Reply, ILLEGAL_REQUEST},
    Options,
};
use std::collections::HashMap;

pub const BLOCK: usize = 512;

/// The blocks that have been written, by their volume and their number.
#[derive(Default)]
pub struct Disks(HashMap<(u16, u64), Box<[u8; BLOCK]>>);

/// Whether a READ or WRITE writes, its first block and its length in blocks.
fn transfer(cdb: &[u8]) -> Option<(bool, u64, u64)> {
    let (is_write, first, count) = match cdb[0] {
        0x28 | 0x2a => (cdb[0] == 0x2a, &cdb[2..6], &cdb[7..9]),
        0x88 | 0x8a => (cdb[0] == 0x8a, &cdb[2..10], &cdb[10..14]),
        0x7f if cdb.len() == 32 && matches!(cdb[9], 0x09 | 0x0b) => {
            (cdb[9] == 0x0b, &cdb[12..20], &cdb[28..32])
        }
        _ => return None,
    };
    Some((is_write, big_endian(first), big_endian(count)))
}

/// The number of a LUN with one level.
pub fn lun_number(lun: [u8; 8]) -> u16 {
    u16::from_be_bytes([lun[0] & 0x3f, lun[1]])
}

pub fn report_luns(cdb: &[u8], luns: u16) -> Vec<u8> {
    let mut data = (u64::from(luns) << 35).to_be_bytes().to_vec();
    // Flat space addressing from 256 on.
    data.extend(
        (0..u64::from(luns))
            .flat_map(|lun| (if lun < 256 { lun } else { lun | 0x4000 } << 48).to_be_bytes()),
    );
    data.truncate(big_endian(&cdb[6..10]) as usize);
    data
}

impl Disks {
    pub fn is_blank(&self, volume: u16) -> bool {
        self.0.keys().all(|&(other, _)| other != volume)
    }

    pub fn read(&self, volume: u16, first: u64, count: u64) -> Vec<u8> {
        let mut data = Vec::with_capacity(count as usize * BLOCK);
        for block in first..first + count {
            data.extend_from_slice(
                self.0
                    .get(&(volume, block))
                    .map_or(&[0; BLOCK][..], |block| &block[..]),
            );
        }
        data
    }

    pub fn execute(
        &mut self,
        options: &Options,
        volume: Option<u16>,
        cdb: &[u8],
        written: &[u8],
    ) -> Reply {
        let volume = match (cdb[0], volume) {
            (0x12, _) => return inquiry(options, cdb, volume),
            (0xa0, _) => return Ok(report_luns(cdb, options.luns)),
            (_, None) => return Err((ILLEGAL_REQUEST, 0x25)),
            (_, Some(volume)) => volume,
        };
        let last = options.blocks - 1;
        match (cdb[0], transfer(cdb)) {
            (_, Some((_, first, count))) if first.saturating_add(count) > options.blocks => {
                Err((ILLEGAL_REQUEST, 0x21))
            }
            (_, Some((false, first, count))) => Ok(self.read(volume, first, count)),
            (_, Some((true, first, count))) => {
                for (block, data) in (first..first + count).zip(written.chunks_exact(BLOCK)) {
                    self.0
                        .insert((volume, block), Box::new(data.try_into().unwrap()));
                }
                Ok(Vec::new())
            }
            // TEST UNIT READY and SYNCHRONIZE CACHE.
            (0x00 | 0x35 | 0x91, _) => Ok(Vec::new()),
            (0x25, _) => Ok([(last as u32).to_be_bytes(), (BLOCK as u32).to_be_bytes()].concat()),
            (0x9e, _) if cdb[1] == 0x10 => Ok([
                &last.to_be_bytes()[..],
                &(BLOCK as u32).to_be_bytes(),
                &[0; 20],
            ]
            .concat()),
            // MODE SENSE: a write cache, so that Linux flushes it.
            (0x1a, _) => Ok([&[23, 0, 0, 0, 0x08, 18, 0x04][..], &[0; 17]]
                .concat()
                .into_iter()
                .take(cdb[4].into())
                .collect()),
            _ => Err((ILLEGAL_REQUEST, 0x20)),
        }
    }
}
