// SPDX-License-Identifier: GPL-2.0

//! Gathers a write's data, and asks for what is missing.

use super::Target;
use crate::wire::{at, opcode, Pdu, FINAL, NO_TAG};
use proto::params::Params;
use rand::seq::SliceRandom;
use rangemap::RangeSet;
use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

/// A sequence of Data-Out PDUs that is awaited.
struct Sequence {
    range: Range<u32>,
    next_data_sn: u32,
}

#[derive(Default)]
pub struct Write {
    pub data: Vec<u8>,
    received: RangeSet<u32>,
    /// By transfer tag.
    sequences: BTreeMap<u32, Sequence>,
    unasked: VecDeque<Range<u32>>,
    /// Apart from R2TSN, which a reassignment may start again.
    next_ttt: u32,
}

impl Write {
    pub fn new(target: &mut Target, params: &Params, command: &Pdu) -> Self {
        let (length, immediate) = (command.word(at::TRANSFER_LENGTH), command.data.len() as u32);
        let unsolicited = if command.has(FINAL) {
            immediate
        } else {
            length.min(params.first_burst)
        };
        target.check(
            immediate == 0 || params.immediate_data,
            "immediate data was not negotiated",
        );
        target.check(
            command.has(FINAL) || !params.initial_r2t,
            "unsolicited data was not negotiated",
        );
        target.check(
            immediate <= length.min(params.first_burst),
            "too much immediate data",
        );
        target.check(
            command.has(FINAL) || immediate < unsolicited,
            "no F bit although no data follows",
        );

        let mut write = Self {
            data: vec![0; length as usize],
            ..Self::default()
        };
        write.store(0, &command.data);
        if !command.has(FINAL) {
            write.sequences.insert(
                NO_TAG,
                Sequence {
                    range: immediate..unsolicited,
                    next_data_sn: 0,
                },
            );
        }
        let burst = target.options.r2t_length.unwrap_or(params.max_burst);
        write.unasked = (unsolicited..length)
            .step_by(burst as usize)
            .map(|start| start..length.min(start + burst))
            .collect();
        if !params.sequences_in_order {
            write.unasked.make_contiguous().shuffle(&mut target.rng);
        }
        write
    }

    fn store(&mut self, offset: u32, bytes: &[u8]) {
        let room = self
            .data
            .get_mut(offset as usize..offset as usize + bytes.len());
        if let Some(room) = room.filter(|room| !room.is_empty()) {
            room.copy_from_slice(bytes);
            self.received.insert(offset..offset + bytes.len() as u32);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.sequences.is_empty() && self.unasked.is_empty()
    }

    /// Takes a Data-Out, and says whether its sequence is whole so far.
    pub fn handle_data(&mut self, target: &mut Target, params: &Params, pdu: &Pdu) -> bool {
        let (ttt, offset) = (pdu.word(at::TTT), pdu.word(at::OFFSET));
        let end = offset.saturating_add(pdu.data.len() as u32);
        let Some(sequence) = self.sequences.get_mut(&ttt) else {
            // At level 1 it may answer an R2T that has timed out.
            return target.check(params.recovery_level > 0, "Data-Out that was not asked for");
        };
        target.check(
            sequence.range.start <= offset && end <= sequence.range.end,
            "Data-Out outside its sequence",
        );
        target.check(
            pdu.has(FINAL) == (end == sequence.range.end),
            "the F bit is not on the last Data-Out",
        );
        // Section 7.2.1 allows the retry of a command that did arrive, and that brings its unsolicited
        // data again. The retry itself can get lost, so only the simulator's audit can be stricter.
        let may_be_retry = ttt == NO_TAG && params.recovery_level > 0;
        target.check(
            pdu.word(at::DATA_SN) >= sequence.next_data_sn || may_be_retry,
            "Data-Out sent twice without an R2T",
        );
        let is_whole = pdu.word(at::DATA_SN) == sequence.next_data_sn && pdu.is_data_intact;
        sequence.next_data_sn = pdu.word(at::DATA_SN) + 1;
        if pdu.is_data_intact {
            self.store(offset, &pdu.data);
        }
        if pdu.has(FINAL) {
            self.end_sequence(ttt);
        }
        is_whole
    }

    fn end_sequence(&mut self, ttt: u32) {
        let sequence = self.sequences.remove(&ttt).unwrap();
        for gap in self
            .received
            .gaps(&sequence.range)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            self.unasked.push_front(gap);
        }
    }

    /// Gives up on the open sequences, so that what they lack is asked for again.
    pub fn abandon_sequences(&mut self) {
        while let Some((&ttt, _)) = self.sequences.last_key_value() {
            self.end_sequence(ttt);
        }
    }

    /// The next R2T, which will have the number `r2t_sn`.
    pub fn poll_r2t(
        &mut self,
        target: &mut Target,
        params: &Params,
        command: &Pdu,
        r2t_sn: u32,
    ) -> Option<Pdu> {
        if self.sequences.contains_key(&NO_TAG)
            || self.sequences.len() >= params.max_outstanding_r2t as usize
        {
            return None;
        }
        let range = self.unasked.pop_front()?;
        let ttt = self.next_ttt;
        self.next_ttt += 1;
        let r2t = Pdu::new(opcode::R2T, FINAL, command.itt())
            .with_bytes(at::LUN, &command.lun())
            .with(at::TTT, ttt)
            .with(at::DATA_SN, r2t_sn)
            .with(at::OFFSET, range.start)
            .with(at::DESIRED_LENGTH, range.end - range.start);
        self.sequences.insert(
            ttt,
            Sequence {
                range,
                next_data_sn: 0,
            },
        );
        target.report.most_r2ts = target.report.most_r2ts.max(self.sequences.len());
        Some(r2t)
    }
}
