// SPDX-License-Identifier: GPL-2.0

//! Models just enough of a SCSI tape for Linux's st driver in variable-block mode, kept in memory.

use super::{
    disk::report_luns,
    identity::inquiry,
    outcome::{sense, Outcome},
    reply::{big_endian, ILLEGAL_REQUEST},
    Options,
};

const FILEMARK: u8 = 0x80;
const END_OF_MEDIUM: u8 = 0x40;
const INCORRECT_LENGTH: u8 = 0x20;
const BLANK_CHECK: u8 = 8;

const FILEMARK_DETECTED: [u8; 2] = [0, 1];
const BEGINNING_DETECTED: [u8; 2] = [0, 4];
const END_OF_DATA_DETECTED: [u8; 2] = [0, 5];

enum Object {
    Record(Vec<u8>),
    Filemark,
}

#[derive(Default)]
pub struct Tape {
    objects: Vec<Object>,
    position: usize,
    pub records: usize,
}

/// A command that stopped with `residue` left to do.
fn stopped(key: u8, code: [u8; 2], residue: i32) -> Outcome {
    Outcome {
        data: Vec::new(),
        sense: Some(sense(key, code, Some(residue))),
    }
}

impl Tape {
    pub fn execute(&mut self, options: &Options, cdb: &[u8], written: &[u8]) -> Outcome {
        let count = big_endian(&cdb[2..5]) as usize;
        let up_to = |data: &[u8], length: u8| data.iter().copied().take(length.into()).collect();
        let reply = match cdb[0] {
            0x12 => inquiry(options, cdb, Some(0)).map(|mut data| {
                let kind: &[u8] = if cdb[1] & 1 == 0 { &[1, 0x80] } else { &[1] };
                data.iter_mut()
                    .zip(kind)
                    .for_each(|(byte, value)| *byte = *value);
                data
            }),
            0xa0 => Ok(report_luns(cdb, options.luns)),
            // TEST UNIT READY, MODE SELECT and PREVENT ALLOW MEDIUM REMOVAL.
            0x00 | 0x15 | 0x1e => Ok(Vec::new()),
            // REWIND and LOAD UNLOAD.
            0x01 | 0x1b => {
                self.position = 0;
                Ok(Vec::new())
            }
            // REQUEST SENSE.
            0x03 => Ok(up_to(&sense(0, [0, 0], None), cdb[4])),
            // READ BLOCK LIMITS.
            0x05 => Ok(vec![0, 0x80, 0, 0, 0, 1]),
            // There is no fixed block length.
            0x08 | 0x0a if cdb[1] & 1 != 0 => Err((ILLEGAL_REQUEST, 0x24)),
            0x08 | 0x0a if count == 0 => Ok(Vec::new()),
            0x08 => return self.read(count, cdb[1] & 2 != 0),
            0x0a => {
                self.write(Object::Record(written.to_vec()));
                Ok(Vec::new())
            }
            0x10 => {
                (0..count).for_each(|_| self.write(Object::Filemark));
                Ok(Vec::new())
            }
            0x11 => return self.space(cdb[1] & 0x0f, ((count as i32) << 8) >> 8),
            // ERASE.
            0x19 => {
                self.erase_rest();
                Ok(Vec::new())
            }
            // MODE SENSE: buffered, and a descriptor whose block length of 0 means variable.
            0x1a => Ok(up_to(&[11, 0, 0x10, 8, 0, 0, 0, 0, 0, 0, 0, 0], cdb[4])),
            // READ POSITION.
            0x34 => {
                let (flags, position) = (
                    u8::from(self.position == 0) << 7,
                    (self.position as u32).to_be_bytes(),
                );
                Ok([&[flags, 0, 0, 0][..], &position, &position, &[0; 8]].concat())
            }
            _ => Err((ILLEGAL_REQUEST, 0x20)),
        };
        reply.into()
    }

    pub fn contents(&self) -> impl Iterator<Item = &[u8]> {
        self.objects.iter().filter_map(|object| match object {
            Object::Record(record) => Some(&record[..]),
            Object::Filemark => None,
        })
    }

    fn erase_rest(&mut self) {
        self.records -= self
            .objects
            .drain(self.position..)
            .filter(|object| matches!(object, Object::Record(_)))
            .count();
    }

    fn write(&mut self, object: Object) {
        self.erase_rest();
        self.records += usize::from(matches!(object, Object::Record(_)));
        self.objects.push(object);
        self.position += 1;
    }

    fn read(&mut self, length: usize, allows_short: bool) -> Outcome {
        let Some(object) = self.objects.get(self.position) else {
            return stopped(BLANK_CHECK, END_OF_DATA_DETECTED, length as i32);
        };
        self.position += 1;
        let Object::Record(record) = object else {
            return stopped(FILEMARK, FILEMARK_DETECTED, length as i32);
        };
        let residue = length as i32 - record.len() as i32;
        Outcome {
            data: record[..length.min(record.len())].to_vec(),
            sense: (residue < 0 || (residue > 0 && !allows_short))
                .then(|| sense(INCORRECT_LENGTH, [0, 0], Some(residue))),
        }
    }

    /// Moves over records (code 0) or filemarks (1), or to the end of the data (3).
    fn space(&mut self, code: u8, count: i32) -> Outcome {
        let mut left = count.abs();
        match code {
            0 | 1 => {}
            3 => (self.position, left) = (self.objects.len(), 0),
            _ => return Err((ILLEGAL_REQUEST, 0x24)).into(),
        }
        while left > 0 {
            if count < 0 && self.position == 0 {
                return stopped(END_OF_MEDIUM, BEGINNING_DETECTED, left);
            }
            let index = self.position - usize::from(count < 0);
            let Some(object) = self.objects.get(index) else {
                return stopped(BLANK_CHECK, END_OF_DATA_DETECTED, left);
            };
            self.position = index + usize::from(count > 0);
            match (object, code) {
                (Object::Filemark, 0) => return stopped(FILEMARK, FILEMARK_DETECTED, left),
                (Object::Record(_), 1) => {}
                _ => left -= 1,
            }
        }
        Outcome::default()
    }
}
