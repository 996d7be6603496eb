// SPDX-License-Identifier: GPL-2.0

//! Models iscsid's side of a leading login: it offers level 0 and one connection, and takes no more.

use crate::wire::{opcode, text, Pdu};
use proto::{
    login::{Isid, Offer},
    params::{Digests, Params},
    time::Millis,
};
use std::net::SocketAddr;

pub(super) const ISID: Isid = Isid([0x00, 0x02, 0x3d, 0, 0, 1]);

/// Where a response has left iscsid's login.
pub(super) enum Verdict {
    Continue,
    Redirected(SocketAddr),
    Refused,
    Done,
}

pub(super) struct Negotiation {
    unsent: Vec<u8>,
    /// What iscsid believes has been negotiated.
    pub(super) params: Params,
    pub(super) time_to_wait: Millis,
}

impl Negotiation {
    pub(super) fn new(offer: &Offer) -> Self {
        let digests = Digests {
            header: offer.header_digest.is_wanted(),
            data: offer.data_digest.is_wanted(),
        };
        let params = Params {
            digests,
            ..offer.params
        };
        let digest = |is_on| if is_on { "CRC32C" } else { "None" }.to_owned();
        let yes_or_no = |is_on| if is_on { "Yes" } else { "No" }.to_owned();
        let pairs = [
            ("HeaderDigest", digest(params.digests.header)),
            ("DataDigest", digest(params.digests.data)),
            ("ErrorRecoveryLevel", "0".to_owned()),
            ("MaxConnections", "1".to_owned()),
            ("DefaultTime2Retain", "0".to_owned()),
            ("DefaultTime2Wait", offer.time_to_wait.to_string()),
            ("InitialR2T", yes_or_no(params.initial_r2t)),
            ("ImmediateData", yes_or_no(params.immediate_data)),
            ("MaxBurstLength", params.max_burst.to_string()),
            ("FirstBurstLength", params.first_burst.to_string()),
            ("MaxOutstandingR2T", params.max_outstanding_r2t.to_string()),
            (
                "MaxRecvDataSegmentLength",
                params.max_recv_segment.to_string(),
            ),
            ("DataPDUInOrder", yes_or_no(true)),
            ("DataSequenceInOrder", yes_or_no(true)),
        ];
        Self {
            unsent: text(&pairs),
            params,
            time_to_wait: Millis::from_secs(offer.time_to_wait),
        }
    }

    pub(super) fn request(&mut self) -> Pdu {
        let request = Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0).with_bytes(8, &ISID.0);
        request.with_data(std::mem::take(&mut self.unsent))
    }

    pub(super) fn handle_response(&mut self, pdu: &Pdu) -> Verdict {
        let pairs = pdu.pairs();
        if let Some((_, address)) = pairs.iter().find(|(key, _)| key == "TargetAddress") {
            return Verdict::Redirected(address.parse().unwrap());
        }
        if pdu.bhs[36] != 0 {
            return Verdict::Refused;
        }
        pairs.iter().for_each(|(key, value)| self.learn(key, value));
        if pdu.ends_login() {
            Verdict::Done
        } else {
            Verdict::Continue
        }
    }

    fn learn(&mut self, key: &str, value: &str) {
        let (params, number) = (&mut self.params, value.parse().unwrap_or(0));
        match (key, value) {
            ("ErrorRecoveryLevel" | "DefaultTime2Retain", "0") | ("MaxConnections", "1") => {}
            ("HeaderDigest" | "DataDigest" | "DataSequenceInOrder", _) => {}
            ("DefaultTime2Wait", _) => {
                self.time_to_wait = self.time_to_wait.max(Millis::from_secs(number))
            }
            ("TargetAlias" | "TargetPortalGroupTag", _) => {}
            ("InitialR2T", _) => params.initial_r2t = value == "Yes",
            ("ImmediateData", _) => params.immediate_data = value == "Yes",
            ("DataPDUInOrder", _) => params.pdus_in_order = value == "Yes",
            ("MaxBurstLength", _) => params.max_burst = number,
            ("FirstBurstLength", _) => params.first_burst = number,
            ("MaxOutstandingR2T", _) => params.max_outstanding_r2t = number,
            ("MaxRecvDataSegmentLength", _) => params.max_send_segment = number,
            _ => panic!("iscsid would fail this login over {key}={value}"),
        }
    }
}
