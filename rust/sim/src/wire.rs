// SPDX-License-Identifier: GPL-2.0

//! Defines whole PDUs, and their form on the wire.

pub use proto::{params::Digests, pdu::opcode};

pub const NO_TAG: u32 = u32::MAX;
pub const FINAL: u8 = 0x80;
/// The A and S bits of a Data-In.
pub const ACKNOWLEDGE: u8 = 0x40;
pub const HAS_STATUS: u8 = 0x01;

/// The offsets of header fields. PDUs of different kinds share them.
pub mod at {
    pub const LUN: usize = 8;
    pub const ITT: usize = 16;
    pub const TTT: usize = 20;
    pub const TRANSFER_LENGTH: usize = 20;
    pub const CMD_SN: usize = 24;
    pub const STAT_SN: usize = 24;
    pub const EXP_STAT_SN: usize = 28;
    pub const EXP_CMD_SN: usize = 28;
    pub const MAX_CMD_SN: usize = 32;
    pub const REF_CMD_SN: usize = 32;
    pub const EXP_DATA_SN: usize = 36;
    pub const DATA_SN: usize = 36;
    pub const OFFSET: usize = 40;
    pub const BEG_RUN: usize = 40;
    pub const RESIDUAL: usize = 44;
    pub const DESIRED_LENGTH: usize = 44;
    pub const RUN_LENGTH: usize = 44;
}

/// Whether `a` comes before `b` in serial arithmetic.
pub fn precedes(a: u32, b: u32) -> bool {
    (b.wrapping_sub(a) as i32) > 0
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdu {
    pub bhs: [u8; 48],
    pub ahs: Vec<u8>,
    pub data: Vec<u8>,
    /// Whether the digests are good. A PDU that is encoded without these is damaged on purpose.
    pub is_header_intact: bool,
    pub is_data_intact: bool,
}

impl Pdu {
    pub fn new(opcode: u8, flags: u8, itt: u32) -> Self {
        let mut bhs = [0; 48];
        (bhs[0], bhs[1]) = (opcode, flags);
        Self::from_header(bhs).with(at::ITT, itt)
    }

    pub fn from_header(bhs: [u8; 48]) -> Self {
        Self {
            bhs,
            ahs: Vec::new(),
            data: Vec::new(),
            is_header_intact: true,
            is_data_intact: true,
        }
    }

    pub fn opcode(&self) -> u8 {
        self.bhs[0] & 0x3f
    }

    pub fn is_immediate(&self) -> bool {
        self.bhs[0] & 0x40 != 0
    }

    pub fn has(&self, flag: u8) -> bool {
        self.bhs[1] & flag != 0
    }

    pub fn itt(&self) -> u32 {
        self.word(at::ITT)
    }

    pub fn lun(&self) -> [u8; 8] {
        self.bhs[at::LUN..][..8].try_into().unwrap()
    }

    /// The CID of a Login or Logout Request.
    pub fn cid(&self) -> u16 {
        (self.word(20) >> 16) as u16
    }

    /// The TSIH of a Login PDU.
    pub fn tsih(&self) -> u16 {
        self.word(12) as u16
    }

    pub fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.bhs[at..][..4].try_into().unwrap())
    }

    pub fn set(&mut self, at: usize, value: u32) {
        self.bhs[at..][..4].copy_from_slice(&value.to_be_bytes());
    }

    pub fn with(mut self, at: usize, value: u32) -> Self {
        self.set(at, value);
        self
    }

    pub fn with_bytes(mut self, at: usize, bytes: &[u8]) -> Self {
        self.bhs[at..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    /// Sets the data segment and its length.
    pub fn with_data(mut self, data: Vec<u8>) -> Self {
        self.bhs[5..8].copy_from_slice(&(data.len() as u32).to_be_bytes()[1..]);
        self.data = data;
        self
    }

    /// Whether this PDU from a target ends a command.
    pub fn is_status(&self) -> bool {
        self.opcode() == opcode::SCSI_RESPONSE
            || (self.opcode() == opcode::DATA_IN && self.has(HAS_STATUS))
    }

    /// Whether this PDU from a target uses a StatSN up.
    pub fn is_numbered(&self) -> bool {
        match self.opcode() {
            opcode::DATA_IN => self.has(HAS_STATUS),
            opcode::NOP_IN => self.itt() != NO_TAG,
            other => other != opcode::R2T,
        }
    }

    /// Whether this is the Login Response after which digests apply.
    pub fn ends_login(&self) -> bool {
        self.opcode() == opcode::LOGIN_RESPONSE && self.bhs[1] & 0x83 == 0x83 && self.bhs[36] == 0
    }

    /// The `key=value` pairs of the data segment.
    pub fn pairs(&self) -> Vec<(String, String)> {
        String::from_utf8_lossy(&self.data)
            .split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// The lengths in the header are sent as they are, even if they are not those of the parts.
    pub fn encode(&self, digests: Digests) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + self.data.len());
        out.extend(self.bhs);
        out.extend(&self.ahs);
        if digests.header {
            out.extend((crc32c::crc32c(&out) ^ u32::from(!self.is_header_intact)).to_le_bytes());
        }
        let start = out.len();
        out.extend(&self.data);
        out.resize(start + self.data.len().next_multiple_of(4), 0);
        if digests.data && !self.data.is_empty() {
            out.extend(crc32c::crc32c(&out[start..]).to_le_bytes());
            // The data itself is damaged, so that accepting it would show as a wrong byte.
            out[start + self.data.len() / 2] ^= if self.is_data_intact { 0 } else { 0x5a };
        }
        out
    }

    /// Takes one PDU from the front of `bytes`, and returns it with its length on the wire.
    pub fn decode(bytes: &[u8], digests: Digests) -> Option<(Self, usize)> {
        let mut pdu = Self::from_header(*bytes.first_chunk()?);
        let header_end = 48 + usize::from(pdu.bhs[4]) * 4;
        let length = (pdu.word(4) & 0xff_ffff) as usize;
        let data_start = header_end + if digests.header { 4 } else { 0 };
        let data_end = data_start + length.next_multiple_of(4);
        let end = data_end + if digests.data && length > 0 { 4 } else { 0 };
        let bytes = bytes.get(..end)?;
        let is_intact = |covered: &[u8], digest: &[u8]| {
            digest.is_empty() || digest == crc32c::crc32c(covered).to_le_bytes()
        };
        pdu.ahs = bytes[48..header_end].to_vec();
        pdu.data = bytes[data_start..][..length].to_vec();
        pdu.is_header_intact = is_intact(&bytes[..header_end], &bytes[header_end..data_start]);
        pdu.is_data_intact = is_intact(&bytes[data_start..data_end], &bytes[data_end..]);
        Some((pdu, end))
    }
}

/// The text of a Login or Text PDU.
pub fn text<K: AsRef<str>, V: AsRef<str>>(pairs: &[(K, V)]) -> Vec<u8> {
    pairs
        .iter()
        .flat_map(|(key, value)| format!("{}={}\0", key.as_ref(), value.as_ref()).into_bytes())
        .collect()
}

/// Reads PDUs from a byte stream.
pub struct Reader<R> {
    source: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl<R: std::io::Read> Reader<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            buffer: vec![0; 1 << 19],
            start: 0,
            end: 0,
        }
    }

    /// The next PDU, or nothing at the end of the stream. `digests` is asked once bytes are there.
    pub fn read(&mut self, digests: impl Fn() -> Digests) -> Option<Pdu> {
        loop {
            if let Some((pdu, length)) = Pdu::decode(&self.buffer[self.start..self.end], digests())
            {
                self.start += length;
                return Some(pdu);
            }
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            if self.end == self.buffer.len() {
                self.buffer.resize(self.end * 2, 0);
            }
            self.end += self
                .source
                .read(&mut self.buffer[self.end..])
                .ok()
                .filter(|&count| count > 0)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 7143, appendix A.4.
    #[test]
    fn digests_match_the_rfc_examples() {
        let digests = Digests {
            header: false,
            data: true,
        };
        for (fill, digest) in [
            (0x00, [0xaa, 0x36, 0x91, 0x8a]),
            (0xff, [0x43, 0xab, 0xa8, 0x62]),
        ] {
            let bytes = Pdu::new(opcode::NOP_IN, FINAL, 0)
                .with_data(vec![fill; 32])
                .encode(digests);
            assert_eq!(bytes[80..], digest);
        }
    }
}
