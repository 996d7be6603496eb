// SPDX-License-Identifier: GPL-2.0

//! Defines what an INQUIRY says of a volume.

use super::{
    reply::{big_endian, Reply, ILLEGAL_REQUEST},
    Kind, Naming, Options,
};

const T10_VENDOR: u8 = 1;
const NAA: u8 = 3;
const LOGICAL_UNIT_GROUP: u8 = 6;

fn with_length(header: [u8; 3], body: &[u8]) -> Vec<u8> {
    [&header[..], &[body.len() as u8], body].concat()
}

fn designators(like: Option<Kind>, volume: u16) -> Vec<u8> {
    let [high, low] = volume.to_be_bytes();
    let name = with_length([1, NAA, 0], &[0x30, 0, 0, 0, 0, 1, high, low]);
    let vendor = match like {
        Some(Kind::Lio) => "LIO-ORG ",
        Some(Kind::Tgt) => "IET     ",
        Some(Kind::Spdk) => "INTEL   ",
        _ => return name,
    };
    let vendor = with_length(
        [2, T10_VENDOR, 0],
        format!("{vendor}{volume:08}").as_bytes(),
    );
    let group = with_length([1, LOGICAL_UNIT_GROUP, 0], &[0; 4]);
    [name, vendor, group].concat()
}

/// `volume` is what the LUN leads to, if anything.
pub fn inquiry(options: &Options, cdb: &[u8], volume: Option<u16>) -> Reply {
    let pages: &[u8] = match options.naming {
        Naming::Designator => &[0x00, 0x80, 0x83],
        Naming::SerialNumber => &[0x00, 0x80],
        Naming::Nothing => &[0x00],
    };
    let number = volume.unwrap_or(0);
    let mut data = match (cdb[1] & 1, cdb[2]) {
        (0, _) => [
            &[0, 0, 5, 2, 31, 0, 0, 2][..],
            b"iscsi-rsmodel disk      0001",
        ]
        .concat(),
        (_, page) if !pages.contains(&page) => return Err((ILLEGAL_REQUEST, 0x24)),
        (_, 0x80) => with_length([0, 0x80, 0], format!("model{number:05}").as_bytes()),
        (_, 0x83) => with_length([0, 0x83, 0], &designators(options.like, number)),
        _ => with_length([0; 3], pages),
    };
    data[0] = if volume.is_some() { 0 } else { 0x7f };
    data.truncate(big_endian(&cdb[3..5]) as usize);
    Ok(data)
}
