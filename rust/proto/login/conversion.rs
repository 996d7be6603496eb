// SPDX-License-Identifier: GPL-2.0

//! Fits a login that iscsid drives over RDMA to our buffers.
//!
//! iscsid offers the lengths of its node record, which are meant for TCP, and fails on
//! the keys that it does not know.

use crate::{
    iser::{ALLOWANCE, RECV_SEGMENT, SEND_SEGMENT},
    params::{Digests, IserParams, Params},
    text::{self, Pair, TextError, Writer},
};

const RDMA: &[u8] = b"RDMAExtensions";
const INITIATOR_SEGMENT: &[u8] = b"InitiatorRecvDataSegmentLength";
const TARGET_SEGMENT: &[u8] = b"TargetRecvDataSegmentLength";
const SEGMENT: &[u8] = b"MaxRecvDataSegmentLength";
const UNEXPECTED: &[u8] = b"MaxOutstandingUnexpectedPDUs";
const SOLICITED_ONLY: &[u8] = b"TaggedBufferForSolicitedDataOnly";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conversion {
    /// Set once RDMAExtensions has been offered, which it is not for a discovery.
    granted: Option<IserParams>,
    is_agreed: bool,
}

impl Conversion {
    pub(super) fn handle_request(
        &mut self,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<(), TextError> {
        for pair in text::pairs(text) {
            let Pair { key, value } = pair?;
            match (key, text::number(value)) {
                (INITIATOR_SEGMENT, Some(length)) => out.number(key, length.min(RECV_SEGMENT))?,
                (TARGET_SEGMENT | SEGMENT, Some(length)) => {
                    out.number(key, length.min(SEND_SEGMENT))?
                }
                _ => out.pair(key, value)?,
            }
            if key == RDMA && self.granted.is_none() {
                out.number(UNEXPECTED, ALLOWANCE)?;
                out.pair(SOLICITED_ONLY, b"Yes")?;
                self.granted = Some(IserParams {
                    knows_allowance: true,
                    allowance: 0,
                });
            }
        }
        Ok(())
    }

    /// Takes a pair of the target's, and says whether iscsid must not see it.
    pub(super) fn intercepts(&mut self, Pair { key, value }: Pair<'_>) -> bool {
        if let (UNEXPECTED, Some(granted)) = (key, &mut self.granted) {
            let allowance = text::number(value);
            (granted.knows_allowance, granted.allowance) =
                (allowance.is_some(), allowance.unwrap_or(0));
        }
        self.is_agreed |= key == RDMA && value == b"Yes";
        matches!(key, UNEXPECTED | SOLICITED_ONLY | b"MaxAHSLength")
    }

    pub(super) fn is_declined(&self) -> bool {
        self.granted.is_some() && !self.is_agreed
    }

    pub(super) fn correct(&self, params: &mut Params) {
        let longest = self.granted.map_or(SEND_SEGMENT, |_| RECV_SEGMENT);
        params.max_recv_segment = params.max_recv_segment.min(longest);
        params.max_send_segment = params.max_send_segment.min(SEND_SEGMENT);
        (params.digests, params.rdma) =
            (Digests::default(), Some(self.granted.unwrap_or_default()));
    }
}
