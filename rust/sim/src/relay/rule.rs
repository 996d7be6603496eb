// SPDX-License-Identifier: GPL-2.0

//! Defines which PDUs the relay picks, and what it does to them.

use crate::wire::Pdu;
use rand::Rng;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Overwrites header bytes at an offset. The digest is computed afterwards.
    Set(usize, #[serde(with = "hex")] Vec<u8>),
    /// Adds to the header word at an offset, wrapping.
    Add(usize, i64),
    /// Cuts or pads the data segment to a length.
    Resize(usize),
    /// Overwrites data bytes at an offset.
    SetData(usize, #[serde(with = "hex")] Vec<u8>),
    /// Replaces text in the data segment.
    Replace(String, String),
    CorruptData,
    CorruptHeader,
    Drop,
    /// Sends it this many times.
    Repeat(usize),
    /// Sends this many copies of another PDU before it, with the right sequence numbers.
    Inject {
        #[serde(with = "hex")]
        header: Vec<u8>,
        #[serde(with = "hex")]
        data: Vec<u8>,
        times: usize,
    },
    /// Holds it, and all that follows in its direction, for this many milliseconds.
    Delay(u64),
    /// Sends this many of its bytes, and then nothing more in its direction.
    Stall(usize),
    /// Sends this many of its bytes, and then closes the connection.
    Cut(usize),
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The opcodes to pick, which also gives the direction.
    opcodes: Vec<u8>,
    /// Only PDUs of commands with one of these SCSI opcodes.
    #[serde(default)]
    commands: Option<Vec<u8>>,
    /// Only PDUs whose byte 1, under this mask, has this value.
    #[serde(default)]
    flags: (u8, u8),
    #[serde(default)]
    with_data: bool,
    /// How many to let pass first.
    #[serde(default)]
    skip: u64,
    /// Of the rest, one in so many, at random.
    #[serde(default)]
    one_in: Option<u32>,
    /// How often at most. Without it there is no limit.
    #[serde(default)]
    times: Option<u64>,
    actions: Vec<Action>,
    #[serde(skip)]
    pub hits: u64,
    #[serde(skip)]
    pub live_hits: u64,
}

impl Rule {
    /// The actions, if the rule fires. `command` is the SCSI opcode of the PDU's task.
    pub fn fire(
        &mut self,
        pdu: &Pdu,
        command: Option<u8>,
        rng: &mut impl Rng,
    ) -> Option<Vec<Action>> {
        let is_picked = self.opcodes.contains(&pdu.opcode())
            && self
                .commands
                .as_ref()
                .is_none_or(|wanted| command.is_some_and(|command| wanted.contains(&command)))
            && pdu.bhs[1] & self.flags.0 == self.flags.1
            && !(self.with_data && pdu.data.is_empty())
            && self.times.is_none_or(|times| self.hits < times);
        if !is_picked {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        if self.one_in.is_some_and(|odds| !rng.gen_ratio(1, odds)) {
            return None;
        }
        self.hits += 1;
        self.live_hits += u64::from(command.is_some());
        Some(self.actions.clone())
    }
}
