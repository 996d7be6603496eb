// SPDX-License-Identifier: GPL-2.0

//! The target's side of a login.

use super::{Options, Target};
use crate::wire::{opcode, text, Pdu, FINAL};
use md5::{Digest, Md5};
use proto::params::Params;
use rand::Rng;

const CHAP_ID: u8 = 7;
const AUTHENTICATION_FAILED: [u8; 2] = [2, 1];

/// `params` are seen from the initiator: it receives `max_recv_segment`.
#[derive(Default)]
pub struct Login {
    pub params: Params,
    challenge: Vec<u8>,
    is_authenticated: bool,
}

fn yes_or_no(value: bool) -> String {
    if value { "Yes" } else { "No" }.to_owned()
}

impl Login {
    pub fn answer(&mut self, target: &mut Target, request: &Pdu) -> Pdu {
        let mut answers = Vec::new();
        for (key, value) in request.pairs() {
            answers.extend(self.authenticate(target, &key, &value));
            answers.extend(
                self.negotiate(&target.options, &key, &value)
                    .map(|answer| (key.clone(), answer)),
            );
            target.report.offer.insert(key, value);
        }
        let mut response = Pdu::new(opcode::LOGIN_RESPONSE, request.bhs[1], request.itt())
            .with_bytes(8, &request.bhs[8..14]);
        if target.options.chap.is_some() && !self.is_authenticated {
            response.bhs[1] &= !(FINAL | 3);
            if answers.is_empty() || request.bhs[1] & 0x0c != 0 {
                return response.with_bytes(36, &AUTHENTICATION_FAILED);
            }
        }
        if response.ends_login() {
            let params = &self.params;
            let is_restricted = params.recovery_level > 0 && params.sequences_in_order;
            target.check(
                !is_restricted || params.max_outstanding_r2t == 1,
                "several R2Ts against section 13.19",
            );
            target.report.logins += 1;
            response = response.with_bytes(14, &(target.report.logins as u16).to_be_bytes());
        }
        response.with_data(text(&answers))
    }

    fn authenticate(
        &mut self,
        target: &mut Target,
        key: &str,
        value: &str,
    ) -> Vec<(String, String)> {
        let pair = |key: &str, value: String| (key.to_owned(), value);
        match (key, &target.options.chap) {
            ("AuthMethod", chap) => vec![pair(
                key,
                if chap.is_some() { "CHAP" } else { "None" }.into(),
            )],
            ("CHAP_A", &Some((_, length))) => {
                self.challenge = (0..length).map(|_| target.rng.gen()).collect();
                let challenge = format!("0x{}", hex::encode(&self.challenge));
                vec![
                    pair("CHAP_A", "5".into()),
                    pair("CHAP_I", CHAP_ID.to_string()),
                    pair("CHAP_C", challenge),
                ]
            }
            ("CHAP_R", Some((secret, _))) => {
                let expected =
                    Md5::digest([&[CHAP_ID], secret.as_bytes(), &self.challenge].concat());
                self.is_authenticated =
                    value.eq_ignore_ascii_case(&format!("0x{}", hex::encode(expected)));
                Vec::new()
            }
            _ => Vec::new(),
        }
    }

    fn negotiate(&mut self, options: &Options, key: &str, value: &str) -> Option<String> {
        let params = &mut self.params;
        let number = value.parse().unwrap_or(0u32);
        let least = |field: &mut u32, ours: u32| {
            *field = number.min(ours);
            field.to_string()
        };
        let choose = |field: &mut bool, result: bool| {
            *field = result;
            yes_or_no(result)
        };
        let digest = |field: &mut bool| {
            *field = value.starts_with("CRC32C");
            if *field { "CRC32C" } else { "None" }.to_owned()
        };
        Some(match key {
            "HeaderDigest" => digest(&mut params.digests.header),
            "DataDigest" => digest(&mut params.digests.data),
            "InitialR2T" => choose(
                &mut params.initial_r2t,
                value == "Yes" || options.initial_r2t,
            ),
            "ImmediateData" => choose(
                &mut params.immediate_data,
                value == "Yes" && options.immediate_data,
            ),
            "DataPDUInOrder" => choose(&mut params.pdus_in_order, options.in_order),
            "DataSequenceInOrder" => choose(&mut params.sequences_in_order, options.in_order),
            "MaxBurstLength" => least(&mut params.max_burst, options.max_burst),
            "FirstBurstLength" => least(
                &mut params.first_burst,
                options.first_burst.min(options.max_burst),
            ),
            "MaxOutstandingR2T" => least(&mut params.max_outstanding_r2t, options.max_r2t),
            "MaxRecvDataSegmentLength" => {
                (params.max_recv_segment, params.max_send_segment) =
                    (number, options.max_recv_segment);
                options.max_recv_segment.to_string()
            }
            "ErrorRecoveryLevel" => {
                params.recovery_level = number.min(options.recovery_level) as u8;
                params.recovery_level.to_string()
            }
            "DefaultTime2Wait" => number.max(options.time_to_wait).to_string(),
            "DefaultTime2Retain" => "0".into(),
            "MaxConnections" => "1".into(),
            "IFMarker" | "OFMarker" => "No".into(),
            _ => return None,
        })
    }
}
