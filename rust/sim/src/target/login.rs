// SPDX-License-Identifier: GPL-2.0

//! Models the target's side of a login's authentication and negotiation.

use super::{backend::Nexus, Habit, Kind, Options, Target};
use crate::wire::{at, opcode, text, Pdu, FINAL};
use md5::{Digest, Md5};
use proto::params::Params;
use rand::Rng;
use std::net::SocketAddr;

/// The current stage, in the flags of a Login PDU.
const OPERATIONAL: u8 = 0x04;
const CHAP_ID: u8 = 7;
const AUTHENTICATION_FAILED: [u8; 2] = [2, 1];

/// The keys of section 13 whose use is LO.
const LEADING_ONLY: [&str; 14] = [
    "MaxConnections",
    "InitialR2T",
    "ImmediateData",
    "MaxBurstLength",
    "FirstBurstLength",
    "DefaultTime2Wait",
    "DefaultTime2Retain",
    "MaxOutstandingR2T",
    "DataPDUInOrder",
    "DataSequenceInOrder",
    "ErrorRecoveryLevel",
    "SessionType",
    "TaskReporting",
    "iSCSIProtocolLevel",
];

/// What a leading login settles about connections and their recovery. Times are in seconds.
#[derive(Clone, Copy)]
pub struct Terms {
    pub max_connections: u32,
    pub time_to_wait: u32,
    pub time_to_retain: u32,
    pub fast_abort: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            max_connections: 1,
            time_to_wait: 2,
            time_to_retain: 20,
            fast_abort: false,
        }
    }
}

/// `params` are seen from the initiator: it receives `max_recv_segment`.
#[derive(Default)]
pub struct Login {
    pub params: Params,
    pub terms: Terms,
    pub nexus: Nexus,
    pub tsih: u16,
    pub cid: u16,
    pub cmd_sn: u32,
    pub stat_sn: u32,
    /// The first request's ExpStatSN, which is that of the connection to reinstate.
    pub old_exp_stat_sn: u32,
    /// Where it is sent, in place of an answer.
    pub redirect: Option<SocketAddr>,
    /// Whether it has made the session that it names fall back.
    pub has_ended_session: bool,
    has_answered: bool,
    challenge: Vec<u8>,
    is_authenticated: bool,
}

fn yes_or_no(value: bool) -> String {
    if value { "Yes" } else { "No" }.to_owned()
}

impl Login {
    pub fn new(options: &Options, first: &Pdu, group: u16) -> Self {
        let redirect = options.redirects.get(&group).filter(|_| first.tsih() == 0);
        Self {
            nexus: (first.bhs[8..14].try_into().unwrap(), group),
            redirect: redirect.or(options.forwarders.get(&group)).copied(),
            tsih: first.tsih(),
            cid: first.cid(),
            cmd_sn: options.first_cmd_sn.unwrap_or(first.word(at::CMD_SN)),
            stat_sn: options.first_stat_sn,
            old_exp_stat_sn: first.word(at::EXP_STAT_SN),
            ..Self::default()
        }
    }

    pub fn is_leading(&self) -> bool {
        self.tsih == 0
    }

    /// Takes over a session's parameters, but not those that each connection negotiates.
    pub fn inherit(&mut self, session: &Params) {
        let own = std::mem::take(&mut self.params);
        self.params.clone_from(session);
        self.params.digests = own.digests;
        self.params.max_recv_segment = own.max_recv_segment;
        self.params.max_send_segment = own.max_send_segment;
    }

    pub fn answer(&mut self, target: &mut Target, request: &Pdu) -> Pdu {
        let mut answers = Vec::new();
        for (key, value) in request.pairs() {
            if !self.is_leading() && LEADING_ONLY.contains(&key.as_str()) {
                target.check(false, &format!("{key} in a login that is not leading"));
                continue;
            }
            answers.extend(self.authenticate(target, &key, &value));
            answers.extend(
                self.negotiate(&target.options, &key, &value)
                    .map(|answer| (key.clone(), answer)),
            );
            if self.is_leading() {
                target.report.offer.insert(key, value);
            }
        }
        let mut response = Pdu::new(opcode::LOGIN_RESPONSE, request.bhs[1], request.itt())
            .with_bytes(8, &request.bhs[8..16]);
        if target.options.has(Habit::TransitsUnasked) && !request.has(FINAL) {
            response.bhs[1] |= FINAL | if request.has(OPERATIONAL) { 3 } else { 1 };
        }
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
        }
        self.declare(&target.options, request, &mut answers);
        response.with_data(text(&answers))
    }

    /// Adds the keys that answer none of the request's.
    fn declare(&mut self, options: &Options, request: &Pdu, answers: &mut Vec<(String, String)>) {
        const SEGMENT: &str = "MaxRecvDataSegmentLength";
        let is_first = !std::mem::replace(&mut self.has_answered, true);
        if is_first && options.declares_group {
            answers.push(("TargetPortalGroupTag".into(), self.nexus.1.to_string()));
        }
        if is_first && options.like == Some(Kind::Lio) {
            answers.push(("TargetAlias".into(), "LIO Target".into()));
        }
        if options.has(Habit::RedeclaresSegment)
            && request.has(OPERATIONAL)
            && answers.iter().all(|(key, _)| key != SEGMENT)
        {
            self.params.max_send_segment = options.max_recv_segment;
            answers.push((SEGMENT.into(), options.max_recv_segment.to_string()));
        }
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
        let (params, terms) = (&mut self.params, &mut self.terms);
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
                params.recovery_level = number.min(options.highest_level()) as u8;
                params.recovery_level.to_string()
            }
            "DefaultTime2Wait" => {
                terms.time_to_wait = match options.has(Habit::NoTimeToWait) {
                    true => 0,
                    false => number.max(options.time_to_wait),
                };
                terms.time_to_wait.to_string()
            }
            "DefaultTime2Retain" => least(&mut terms.time_to_retain, options.time_to_retain),
            "MaxConnections" => least(&mut terms.max_connections, options.most_connections()),
            "TaskReporting" => {
                terms.fast_abort =
                    options.fast_abort && value.split(',').any(|item| item == "FastAbort");
                if terms.fast_abort {
                    "FastAbort"
                } else {
                    "RFC3720"
                }
                .into()
            }
            "IFMarker" | "OFMarker" => "No".into(),
            _ => return None,
        })
    }
}
