// SPDX-License-Identifier: GPL-2.0

//! Fits a login that iscsid drives over RDMA to our buffers.
//!
//! iscsid offers the lengths of its node record, which are meant for TCP, and fails on
//! the keys that it does not know.

use super::keys::Key;
use crate::{
    iser::{ALLOWANCE, RECV_SEGMENT, SEND_SEGMENT},
    params::{Digests, IserParams, Params},
    text::{self, Pair, TextError, Writer},
};

/// What has been offered and answered of iSER's keys in one login.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conversion {
    /// Set once RDMAExtensions has been offered, which it is not for a discovery.
    granted: Option<IserParams>,
    is_agreed: bool,
}

impl Conversion {
    /// Copies a pair of iscsid's to `out`, with a length cut to our buffers and our own keys added.
    pub(super) fn copy(&mut self, pair: Pair<'_>, out: &mut Writer<'_>) -> Result<(), TextError> {
        let key = Key::of(pair);
        let longest = match key {
            Some(Key::InitiatorSegment) => Some(RECV_SEGMENT),
            Some(Key::TargetSegment | Key::Segment) => Some(SEND_SEGMENT),
            _ => None,
        };
        match text::number(pair.value).zip(longest) {
            Some((length, longest)) => out.number(pair.key, length.min(longest))?,
            None => out.pair(pair.key, pair.value)?,
        }
        if key == Some(Key::Rdma) && self.granted.is_none() {
            Key::Unexpected.write(ALLOWANCE, out)?;
            Key::SolicitedOnly.write_text(b"Yes", out)?;
            self.granted = Some(IserParams {
                knows_allowance: true,
                allowance: 0,
            });
        }
        Ok(())
    }

    /// Takes a pair of the target's, and says whether iscsid must not see it.
    pub(super) fn intercepts(&mut self, key: Key, value: &[u8]) -> bool {
        if let (Key::Unexpected, Some(granted)) = (key, &mut self.granted) {
            granted.knows_allowance = text::number(value).is_some();
            granted.allowance = text::number(value).unwrap_or(0);
        }
        self.is_agreed |= key == Key::Rdma && value == b"Yes";
        matches!(key, Key::Unexpected | Key::SolicitedOnly | Key::AhsLength)
    }

    pub(super) fn is_declined(&self) -> bool {
        self.granted.is_some() && !self.is_agreed
    }

    pub(super) fn correct(&self, params: &mut Params) {
        let longest = self.granted.map_or(SEND_SEGMENT, |_| RECV_SEGMENT);
        params.max_recv_segment = params.max_recv_segment.min(longest);
        params.max_send_segment = params.max_send_segment.min(SEND_SEGMENT);
        params.digests = Digests::default();
        params.rdma = Some(self.granted.unwrap_or_default());
    }
}
