// SPDX-License-Identifier: GPL-2.0

//! The part of iscsid: it offers level 0 and reads the answers.

use super::scenario::{length, Scenario};
use crate::{
    initiator::Initiator,
    wire::{at, opcode, text, Pdu, FINAL, NO_TAG},
};
use proto::params::Params;
use rand::Rng;

#[derive(Default)]
pub struct Daemon {
    /// What has been negotiated.
    pub params: Params,
    may_send_text: bool,
}

fn login_request() -> Pdu {
    Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0).with_bytes(8, &[0x00, 0x02, 0x3d, 0, 0, 1])
}

impl Daemon {
    pub fn log_in(&mut self, initiator: &mut Initiator, scenario: &Scenario) {
        *self = Self {
            params: scenario.offer,
            may_send_text: false,
        };
        let digest = |is_on| if is_on { "CRC32C" } else { "None" }.to_owned();
        let yes_or_no = |is_on| if is_on { "Yes" } else { "No" }.to_owned();
        let offer = &scenario.offer;
        let pairs = [
            ("HeaderDigest", digest(offer.digests.header)),
            ("DataDigest", digest(offer.digests.data)),
            ("ErrorRecoveryLevel", "0".to_owned()),
            ("InitialR2T", yes_or_no(offer.initial_r2t)),
            ("ImmediateData", yes_or_no(offer.immediate_data)),
            ("MaxBurstLength", offer.max_burst.to_string()),
            ("FirstBurstLength", offer.first_burst.to_string()),
            ("MaxOutstandingR2T", offer.max_outstanding_r2t.to_string()),
            (
                "MaxRecvDataSegmentLength",
                offer.max_recv_segment.to_string(),
            ),
            ("DataPDUInOrder", yes_or_no(true)),
            ("DataSequenceInOrder", yes_or_no(true)),
        ];
        initiator.passed_up.clear();
        initiator.bind(scenario.max_recovery_level);
        initiator.request(&login_request().with_data(text(&pairs)));
    }

    pub fn run(&mut self, initiator: &mut Initiator, rng: &mut impl Rng, scenario: &Scenario) {
        for pdu in std::mem::take(&mut initiator.passed_up) {
            self.may_send_text = pdu.ends_login() || pdu.opcode() == opcode::TEXT_RESPONSE;
            if pdu.opcode() == opcode::LOGIN_RESPONSE {
                pdu.pairs()
                    .iter()
                    .for_each(|(key, value)| self.learn(key, value));
                match pdu.ends_login() {
                    true => self.params = initiator.start(self.params),
                    false => initiator.request(&login_request()),
                }
            }
        }
        if scenario.resegments
            && self.may_send_text
            && initiator.state.failure().is_none()
            && rng.gen_ratio(1, 200)
        {
            let length = length(rng);
            let request = Pdu::new(0x40 | opcode::TEXT_REQUEST, FINAL, 0).with(at::TTT, NO_TAG);
            initiator.request(
                &request.with_data(text(&[("MaxRecvDataSegmentLength", length.to_string())])),
            );
            initiator.connection().handle_segment_length(length);
            self.may_send_text = false;
        }
    }

    fn learn(&mut self, key: &str, value: &str) {
        let (params, number) = (&mut self.params, value.parse().unwrap_or(0));
        match key {
            "ErrorRecoveryLevel" => assert_eq!(value, "0", "iscsid would fail this login"),
            "InitialR2T" => params.initial_r2t = value == "Yes",
            "ImmediateData" => params.immediate_data = value == "Yes",
            "DataPDUInOrder" => params.pdus_in_order = value == "Yes",
            "MaxBurstLength" => params.max_burst = number,
            "FirstBurstLength" => params.first_burst = number,
            "MaxOutstandingR2T" => params.max_outstanding_r2t = number,
            "MaxRecvDataSegmentLength" => params.max_send_segment = number,
            _ => {}
        }
    }
}
