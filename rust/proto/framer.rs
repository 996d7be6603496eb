// SPDX-License-Identifier: GPL-2.0

//! Finds the PDUs in a byte stream, however TCP has cut it, and checks their digests.
//!
//! The caller asks what the framer [wants](Framer::want), moves that many bytes or fewer, and
//! reports it. Headers, padding and digests go into the framer; data segments go wherever the
//! caller puts them, and only their CRC comes back. [`serialize`] does the reverse, for a sender
//! that has a whole PDU in memory.

use crate::{
    failure::Failure,
    params::Digests,
    pdu::{padding, Bhs, BHS_LEN},
    u32_from, usize_from,
};

/// The state of a CRC32C before its first byte. A digest is the inverse of the last state.
pub const CRC_START: u32 = u32::MAX;

/// Advances the state of a CRC32C, with no inversion before or after.
pub type Crc32c = fn(u32, &[u8]) -> u32;

/// The bytes of the digest that a CRC state stands for.
#[inline]
pub fn digest(state: u32) -> [u8; 4] {
    (!state).to_le_bytes()
}

/// Passes the bytes of a PDU to `put` in order: the header, its digest, the data segment, the padding
/// and the data digest. The PDU has no additional header segment, and `data` is all of its data.
pub fn serialize(
    bhs: &Bhs,
    data: &[u8],
    digests: Digests,
    crc32c: Crc32c,
    mut put: impl FnMut(&[u8]),
) {
    put(&bhs.0);
    if digests.header {
        put(&digest(crc32c(CRC_START, &bhs.0)));
    }
    let pad_length = usize_from(padding(u32_from(data.len())));
    let pad = [0; 3].get(..pad_length).unwrap_or_default();
    put(data);
    put(pad);
    if digests.data && !data.is_empty() {
        put(&digest(crc32c(crc32c(CRC_START, data), pad)));
    }
}

/// What comes next in the stream.
#[derive(Debug)]
pub enum Want<'a> {
    /// Fill this, which is never empty, and call [`Framer::handle_bytes`].
    Bytes(&'a mut [u8]),
    /// Move part of the data segment, and call [`Framer::handle_data`].
    Data {
        /// How much of the segment has passed.
        position: u32,
        /// How much is left; never zero.
        remaining: u32,
        /// The CRC state to continue, if there is a data digest.
        crc: Option<u32>,
    },
}

/// A boundary that has been reached. The header is in [`Framer::header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// The header is complete and its digest is good.
    Header {
        /// There is no data segment, so no [`Frame::End`] follows.
        is_whole: bool,
    },
    /// The data segment is complete.
    End {
        /// Its digest is good, or there is none.
        is_intact: bool,
    },
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Header,
    /// No additional header segment is defined for PDUs from a target, so they are passed over.
    AdditionalHeader {
        words_left: u8,
    },
    HeaderDigest,
    Data,
    /// The padding and the data digest.
    Trailer,
}

/// The receiving side of one TCP connection.
#[derive(Debug)]
pub struct Framer {
    crc32c: Crc32c,
    digests: Digests,
    part: Part,
    /// The length of the current part, and how much of it has arrived.
    length: u32,
    filled: u32,
    bhs: Bhs,
    small: [u8; 8],
    crc: u32,
}

impl Framer {
    /// A framer at the start of a login.
    pub fn new(crc32c: Crc32c) -> Self {
        Self {
            crc32c,
            digests: Digests::default(),
            part: Part::Header,
            length: u32_from(BHS_LEN),
            filled: 0,
            bhs: Bhs::default(),
            small: [0; 8],
            crc: CRC_START,
        }
    }

    /// Sets which digests PDUs carry. That may only change between PDUs.
    #[inline]
    pub fn set_digests(&mut self, digests: Digests) {
        self.digests = digests;
    }

    /// The current PDU's header, from its [`Frame::Header`] until bytes of the next one arrive.
    #[inline]
    pub fn header(&self) -> &Bhs {
        &self.bhs
    }

    /// Whether a header comes next, and none of it has arrived.
    #[inline]
    pub fn is_between_pdus(&self) -> bool {
        matches!(self.part, Part::Header) && self.filled == 0
    }

    /// A short cut for a header that arrives in one piece, while [`Self::is_between_pdus`].
    #[inline(always)]
    pub fn handle_bhs(&mut self, fill: impl FnOnce(&mut [u8; BHS_LEN])) -> Option<Frame> {
        fill(&mut self.bhs.0);
        self.finish_bhs()
    }

    /// What comes next.
    #[inline]
    pub fn want(&mut self) -> Want<'_> {
        let buffer: &mut [u8] = match self.part {
            Part::Header => &mut self.bhs.0,
            Part::AdditionalHeader { .. } | Part::HeaderDigest | Part::Trailer => &mut self.small,
            Part::Data => {
                return Want::Data {
                    position: self.filled,
                    remaining: self.length.wrapping_sub(self.filled),
                    crc: self.digests.data.then_some(self.crc),
                };
            }
        };
        let missing = usize_from(self.filled)..usize_from(self.length);
        Want::Bytes(buffer.get_mut(missing).unwrap_or_default())
    }

    /// Reports that `count` bytes of a [`Want::Bytes`] were filled in.
    #[inline]
    pub fn handle_bytes(&mut self, count: u32) -> Result<Option<Frame>, Failure> {
        if !self.advance(count) {
            return Ok(None);
        }
        match self.part {
            Part::Header => Ok(self.finish_bhs()),
            Part::AdditionalHeader { words_left } => Ok(self.pass_additional_header(words_left)),
            Part::HeaderDigest if self.small.first_chunk() != Some(&digest(self.crc)) => {
                Err(Failure::HeaderDigest)
            }
            Part::HeaderDigest => Ok(Some(self.finish_header())),
            Part::Data | Part::Trailer => Ok(Some(self.finish_trailer())),
        }
    }

    /// Reports that `count` bytes of a [`Want::Data`] were moved, and the CRC state after them.
    #[inline]
    pub fn handle_data(&mut self, count: u32, crc: Option<u32>) -> Option<Frame> {
        self.crc = crc.unwrap_or(self.crc);
        if !self.advance(count) {
            return None;
        }
        let digest_length = if self.digests.data { 4 } else { 0 };
        self.start(
            Part::Trailer,
            padding(self.length).wrapping_add(digest_length),
        );
        (self.length == 0).then(|| self.finish_trailer())
    }

    #[inline]
    fn advance(&mut self, count: u32) -> bool {
        self.filled = self.filled.saturating_add(count);
        self.filled >= self.length
    }

    #[inline]
    fn start(&mut self, part: Part, length: u32) {
        (self.part, self.length, self.filled) = (part, length, 0);
    }

    #[inline(always)]
    fn finish_bhs(&mut self) -> Option<Frame> {
        if self.digests.header {
            self.crc = (self.crc32c)(CRC_START, &self.bhs.0);
        }
        self.continue_header(self.bhs.ahs_words())
    }

    #[cold]
    fn pass_additional_header(&mut self, words_left: u8) -> Option<Frame> {
        let [a, b, c, d, ..] = self.small;
        self.crc = (self.crc32c)(self.crc, &[a, b, c, d]);
        self.continue_header(words_left)
    }

    /// `words` of additional header segments are still to come.
    #[inline(always)]
    fn continue_header(&mut self, words: u8) -> Option<Frame> {
        match words.checked_sub(1) {
            Some(words_left) => self.start(Part::AdditionalHeader { words_left }, 4),
            None if self.digests.header => self.start(Part::HeaderDigest, 4),
            None => return Some(self.finish_header()),
        }
        None
    }

    #[inline(always)]
    fn finish_header(&mut self) -> Frame {
        let length = self.bhs.data_length();
        self.crc = CRC_START;
        match length {
            0 => self.start(Part::Header, u32_from(BHS_LEN)),
            _ => self.start(Part::Data, length),
        }
        Frame::Header {
            is_whole: length == 0,
        }
    }

    #[inline]
    fn finish_trailer(&mut self) -> Frame {
        let trailer = self
            .small
            .get(..usize_from(self.length))
            .unwrap_or_default();
        let is_intact = !self.digests.data
            || trailer
                .split_last_chunk()
                .is_some_and(|(pad, sent)| *sent == digest((self.crc32c)(self.crc, pad)));
        self.start(Part::Header, u32_from(BHS_LEN));
        Frame::End { is_intact }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stands in for CRC32C. It counts the bytes, and so shows what a digest covers.
    fn count(state: u32, bytes: &[u8]) -> u32 {
        state - u32_from(bytes.len())
    }

    #[test]
    fn data_is_padded_and_its_digest_covers_the_padding() {
        let after_header = |text: &[u8], header, data| {
            let (bhs, mut bytes) = (Bhs::text_request(text), Vec::new());
            serialize(&bhs, text, Digests { header, data }, count, |part| {
                bytes.extend_from_slice(part)
            });
            bytes.strip_prefix(&bhs.0).unwrap().to_vec()
        };
        assert_eq!(after_header(b"abcde", false, false), b"abcde\0\0\0");
        assert_eq!(after_header(b"abcd", false, true), b"abcd\x04\0\0\0");
        assert_eq!(
            after_header(b"a", true, true),
            b"\x30\0\0\0a\0\0\0\x04\0\0\0"
        );
        assert_eq!(after_header(b"", true, true), b"\x30\0\0\0");
    }
}
