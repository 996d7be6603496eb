// SPDX-License-Identifier: GPL-2.0

//! Defines what the execution of a SCSI command comes to.

use super::{disk::lun_number, reply::Reply, Target};

/// MEDIUM ERROR, and UNRECOVERED READ ERROR.
const UNRECOVERED_ERROR: (u8, u8) = (3, 0x11);

/// A tape can have both data and sense for one command.
#[derive(Default)]
pub struct Outcome {
    pub data: Vec<u8>,
    pub sense: Option<[u8; 18]>,
}

/// Sense data in the fixed format. `key` includes the flags that share its byte.
pub fn sense(key: u8, code: [u8; 2], information: Option<i32>) -> [u8; 18] {
    let mut sense = [0; 18];
    sense[0] = if information.is_some() { 0xf0 } else { 0x70 };
    (sense[2], sense[7]) = (key, 10);
    sense[3..7].copy_from_slice(&information.unwrap_or(0).to_be_bytes());
    sense[12..14].copy_from_slice(&code);
    sense
}

/// REPORTED LUNS DATA HAS CHANGED.
pub fn changed_luns() -> [u8; 18] {
    sense(6, [0x3f, 0x0e], None)
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        match reply {
            Ok(data) => Self { data, sense: None },
            Err((key, code)) => Self {
                data: Vec::new(),
                sense: Some(sense(key, [code, 0], None)),
            },
        }
    }
}

impl Target {
    pub(super) fn execute(
        &mut self,
        lun: [u8; 8],
        volume: Option<u16>,
        cdb: &[u8],
        written: &[u8],
    ) -> Outcome {
        // INQUIRY and REPORT LUNS leave a unit attention where it is.
        if !matches!(cdb[0], 0x12 | 0xa0) && self.attentions.remove(&lun_number(lun)) {
            return Outcome {
                data: Vec::new(),
                sense: Some(changed_luns()),
            };
        }
        *self.report.executed.entry(cdb[0]).or_default() += 1;
        if self.options.failing.contains(&cdb[0]) {
            return Err(UNRECOVERED_ERROR).into();
        }
        if let Some(volume) = volume.filter(|_| !written.is_empty()) {
            *self.report.writes_by_volume.entry(volume).or_default() += 1;
        }
        if !self.options.is_tape || lun != [0; 8] {
            return self
                .disks
                .execute(&self.options, volume, cdb, written)
                .into();
        }
        let outcome = self.tape.execute(&self.options, cdb, written);
        self.report.tape_records = self.tape.records;
        outcome
    }
}
