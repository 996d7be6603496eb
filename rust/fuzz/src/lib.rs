// SPDX-License-Identifier: GPL-2.0

//! Forges the PDUs of a target, for the fuzz targets that play one.
//!
//! Most of them are near to what is right, which raw bytes would seldom hit.

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use sim::wire::{at, opcode::*, Pdu, FINAL, NO_TAG};

/// Lengths and offsets are multiples of this, so that they often meet.
pub const UNIT: u32 = 64;

const CHECK_CONDITION: u8 = 2;

/// Returns one of `choices`, whatever the index is.
pub fn pick<T: Copy>(choices: &[T], index: u8) -> T {
    choices[usize::from(index) % choices.len()]
}

/// Returns the plain success with which a target answers `request`, if that asks for an answer.
pub fn success(request: &Pdu) -> Option<Pdu> {
    let answer = |kind| Pdu::new(kind, FINAL, request.itt());
    Some(match request.opcode() {
        SCSI_COMMAND => answer(SCSI_RESPONSE),
        TMF_REQUEST => answer(TMF_RESPONSE),
        LOGOUT_REQUEST => answer(LOGOUT_RESPONSE),
        TEXT_REQUEST => answer(TEXT_RESPONSE).with(at::TTT, NO_TAG),
        NOP_OUT if request.itt() != NO_TAG => answer(NOP_IN).with(at::TTT, NO_TAG),
        _ => return None,
    })
}

/// Returns the ExpCmdSN of a target that has expected `expected` and now takes `request`.
pub fn take_number(expected: u32, request: &Pdu) -> u32 {
    let is_numbered = !request.is_immediate() && !matches!(request.opcode(), DATA_OUT | SNACK);
    expected.wrapping_add((is_numbered && request.word(at::CMD_SN) == expected).into())
}

/// A PDU of any kind that refers to one that the initiator has sent.
#[derive(Arbitrary, Debug)]
pub struct Reply {
    kind: u8,
    /// Says which of the PDUs that were sent it answers, counted from the latest.
    to: u8,
    bytes: [u8; 3],
    words: [u8; 3],
    length: u8,
}

impl Reply {
    /// Returns the PDU without its sequence numbers, unless nothing has been sent.
    pub fn forge(&self, sent: &[Pdu]) -> Option<Pdu> {
        let kinds = [
            DATA_IN,
            SCSI_RESPONSE,
            R2T,
            NOP_IN,
            TMF_RESPONSE,
            REJECT,
            TEXT_RESPONSE,
            LOGOUT_RESPONSE,
        ];
        let back = usize::from(self.to).checked_rem(sent.len())?;
        let (request, kind) = (&sent[sent.len() - 1 - back], pick(&kinds, self.kind));
        let data = match kind {
            REJECT => request.bhs.to_vec(),
            DATA_IN => vec![1; usize::from(self.length % 16) * UNIT as usize],
            SCSI_RESPONSE if self.bytes[2] == CHECK_CONDITION => sense(self.words),
            _ => Vec::new(),
        };
        let (itt, ttt) = match (kind, self.length % 3) {
            (REJECT, _) | (NOP_IN, 1) => (NO_TAG, NO_TAG),
            (NOP_IN, 0) => (request.itt(), NO_TAG),
            (NOP_IN, _) => (NO_TAG, self.length.into()),
            _ => (request.itt(), self.length.into()),
        };
        let pdu = Pdu::new(kind, 0, itt)
            .with_bytes(1, &self.bytes)
            .with(at::TTT, ttt)
            .with(at::DATA_SN, self.words[0].into())
            .with(at::OFFSET, u32::from(self.words[1]) * UNIT)
            .with(at::RESIDUAL, u32::from(self.words[2]) * UNIT);
        Some(pdu.with_data(data))
    }
}

/// Returns a data segment with sense data in the fixed format.
fn sense([key, code, qualifier]: [u8; 3]) -> Vec<u8> {
    let mut data = vec![0, 18, 0x70, 0, key, 0, 0, 0, 0, 10];
    data.extend([0, 0, 0, 0, code, qualifier, 0, 0, 0, 0]);
    data
}

/// A parameter of an Asynchronous Message. Only small ones name a connection or end within a run.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Parameter {
    Small(u8),
    Any(u16),
}

/// An Asynchronous Message (RFC 7143, section 11.9).
#[derive(Arbitrary, Debug)]
pub struct Announcement {
    event: u8,
    parameters: [Parameter; 3],
    lun: u8,
    sense: Option<[u8; 3]>,
}

impl Announcement {
    /// Returns the PDU without its sequence numbers.
    pub fn forge(&self) -> Pdu {
        // The RFC defines the first few codes, and leaves the last to vendors.
        let event = match self.event {
            event @ ..0xf0 => event % 6,
            event => event,
        };
        let parameters = self.parameters.map(|parameter| match parameter {
            Parameter::Small(value) => [0, value % 5],
            Parameter::Any(value) => value.to_be_bytes(),
        });
        Pdu::new(ASYNC_MESSAGE, FINAL, NO_TAG)
            .with_bytes(at::LUN, &[0, self.lun % 4])
            .with_bytes(36, &[event])
            .with_bytes(38, parameters.as_flattened())
            .with_data(self.sense.map(sense).unwrap_or_default())
    }
}

/// A change to a header that already has its sequence numbers.
#[derive(Arbitrary, Debug)]
pub enum Flaw {
    None,
    StatSn(i8),
    Window(i8),
    Word(u8, u32),
}

impl Flaw {
    /// Returns `pdu` with the change made.
    pub fn apply(&self, pdu: Pdu) -> Pdu {
        let moved = |at, by: i8| (at, pdu.word(at).wrapping_add_signed(by.into()));
        let (at, value) = match *self {
            Self::None => return pdu,
            Self::StatSn(by) => moved(at::STAT_SN, by / 16),
            Self::Window(by) => moved(at::MAX_CMD_SN, by),
            Self::Word(word, value) => (usize::from(word % 12) * 4, value),
        };
        pdu.with(at, value)
    }
}
