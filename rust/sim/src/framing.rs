// SPDX-License-Identifier: GPL-2.0

//! Checks the framer against the decoder of [`crate::wire`].

use crate::{
    initiator::crc32c,
    wire::{Digests, Pdu},
};
use proto::framer::{Frame, Framer, Want};

/// The header, the data and the verdict of each PDU before the first fatal error.
type Found = Vec<([u8; 48], Vec<u8>, bool)>;

fn frame(stream: &[u8], digests: Digests, cut: usize) -> Found {
    let mut framer = Framer::new(crc32c);
    framer.set_digests(digests);
    let (mut found, mut data) = (Vec::new(), Vec::new());
    for mut segment in stream.chunks(cut) {
        while !segment.is_empty() {
            let front;
            let is_whole = segment.len() >= 48 && framer.is_between_pdus();
            let frame = match framer.want() {
                Want::Bytes(_) if is_whole => {
                    (front, segment) = segment.split_at(48);
                    Ok(framer.handle_bhs(|header| header.copy_from_slice(front)))
                }
                Want::Bytes(buffer) => {
                    assert!(!buffer.is_empty());
                    (front, segment) = segment.split_at(buffer.len().min(segment.len()));
                    buffer[..front.len()].copy_from_slice(front);
                    framer.handle_bytes(front.len() as u32)
                }
                Want::Data {
                    position,
                    remaining,
                    crc,
                } => {
                    assert!(remaining > 0 && position as usize == data.len());
                    (front, segment) = segment.split_at((remaining as usize).min(segment.len()));
                    data.extend(front);
                    Ok(framer
                        .handle_data(front.len() as u32, crc.map(|state| crc32c(state, front))))
                }
            };
            match frame {
                Ok(None | Some(Frame::Header { is_whole: false })) => {}
                Ok(Some(Frame::Header { is_whole: true })) => {
                    found.push((framer.header().0, Vec::new(), true))
                }
                Ok(Some(Frame::End { is_intact })) => {
                    found.push((framer.header().0, std::mem::take(&mut data), is_intact))
                }
                Err(_) => return found,
            }
        }
    }
    found
}

/// Panics unless both find the same PDUs in `stream`, which the framer gets in pieces of `cut`
/// bytes. Returns their number.
pub fn check(stream: &[u8], digests: Digests, cut: usize) -> usize {
    let (mut expected, mut rest) = (Found::new(), stream);
    while let Some((pdu, length)) = Pdu::decode(rest, digests) {
        if !pdu.is_header_intact {
            break;
        }
        expected.push((pdu.bhs, pdu.data, pdu.is_data_intact));
        rest = &rest[length..];
    }
    assert_eq!(frame(stream, digests, cut), expected);
    expected.len()
}
