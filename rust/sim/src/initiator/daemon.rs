// SPDX-License-Identifier: GPL-2.0

//! A leading login as iscsid makes it: it offers level 0 and one connection, and takes no more.

use super::login::ISID;
use crate::wire::{opcode, text, Pdu};
use proto::{
    connection::MAX_CONTROL_DATA,
    feature::{FeatureSet, Features},
    login::{Agreement, Aims, DigestChoice, LoginError, Offer, Progress, Status, Upgrade, Witness},
    params::{Digests, Params},
    pdu::Bhs,
};

pub struct Daemon {
    upgrade: Upgrade,
    witness: Witness,
    unsent: Vec<u8>,
    /// What iscsid believes has been negotiated.
    params: Params,
}

impl Daemon {
    pub fn new(offer: &Offer, aims: Aims) -> Self {
        let is_wanted = |choice| matches!(choice, DigestChoice::Prefer | DigestChoice::Require);
        let params = Params {
            digests: Digests {
                header: is_wanted(offer.header_digest),
                data: is_wanted(offer.data_digest),
            },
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
            upgrade: Upgrade::new(aims),
            unsent: text(&pairs),
            params,
            witness: Witness::default(),
        }
    }

    /// The next request, as it leaves the kernel.
    pub fn request(&mut self) -> Pdu {
        let request = Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0).with_bytes(8, &ISID.0);
        let (mut bhs, mut raised) = (Bhs(request.bhs), vec![0; MAX_CONTROL_DATA]);
        let text = std::mem::take(&mut self.unsent);
        self.witness.handle_request(&bhs, &text);
        self.upgrade
            .handle_request(&mut bhs, &text, &mut raised)
            .unwrap();
        raised.truncate(bhs.data_length() as usize);
        Pdu::from_header(bhs.0).with_data(raised)
    }

    pub fn offered(&self) -> FeatureSet {
        self.upgrade.offered()
    }

    /// What the kernel offers if it has to repeat this login.
    pub fn precedent(&self) -> Offer {
        self.witness.precedent(self.params).offer
    }

    pub fn handle_response(
        &mut self,
        mut pdu: Pdu,
        features: &mut Features,
    ) -> Result<Progress, LoginError> {
        let mut bhs = Bhs(pdu.bhs);
        self.witness.handle_response(&bhs, &pdu.data);
        self.upgrade.handle_response(&mut bhs, &mut pdu.data);
        self.upgrade.soften_refusal(&mut bhs, features);
        pdu.data.truncate(bhs.data_length() as usize);
        let pairs = pdu.pairs();
        if let Some((_, address)) = pairs.iter().find(|(key, _)| key == "TargetAddress") {
            return Ok(Progress::Redirect {
                to: address.parse().unwrap(),
                is_permanent: false,
            });
        }
        let status = Status(u16::from_be_bytes([bhs.0[36], bhs.0[37]]));
        if status != Status(0) {
            return Err(LoginError::Refused(status));
        }
        pairs.iter().for_each(|(key, value)| self.learn(key, value));
        if !pdu.ends_login() {
            return Ok(Progress::Continue);
        }
        self.upgrade.correct(&mut self.params);
        self.params.check().unwrap();
        Ok(Progress::Done(Agreement {
            offered: self.offered(),
            ..self.witness.agreement(self.params)
        }))
    }

    fn learn(&mut self, key: &str, value: &str) {
        let (params, number) = (&mut self.params, value.parse().unwrap_or(0));
        match (key, value) {
            ("ErrorRecoveryLevel" | "DefaultTime2Retain", "0") | ("MaxConnections", "1") => {}
            ("HeaderDigest" | "DataDigest" | "DataSequenceInOrder", _) => {}
            ("DefaultTime2Wait" | "TargetAlias" | "TargetPortalGroupTag", _) => {}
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
