// SPDX-License-Identifier: GPL-2.0

//! Makes the target's Login Responses, which accept, refuse, redirect or make no sense.

use iscsi_fuzz::pick;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use sim::{
    initiator::portal,
    script::SessionScript,
    wire::{opcode, text, Pdu},
};

const STATUS: usize = 36;
const TRANSIT_AND_NEXT_STAGE: u8 = 0x83;

/// What the target is willing to agree to. It can change between logins.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Terms {
    level: u8,
    is_lio: bool,
    has_one_connection: bool,
    declines_rdma: bool,
    sequences_in_order: bool,
    initial_r2t: bool,
    refuses_immediate_data: bool,
    fast_abort: bool,
    portal_group: u8,
}

impl Terms {
    /// Returns an answer that the RFC allows for this offer, if the key takes one.
    fn answer(&self, key: &str, offer: &str) -> Option<String> {
        let at_most = |limit: u32| Some(offer.parse().unwrap_or(limit).min(limit).to_string());
        let answer = match key {
            "InitiatorName" | "InitiatorAlias" | "TargetName" | "SessionType" => return None,
            "ErrorRecoveryLevel" => return at_most(pick(&[2, 1, 0], self.level)),
            "FirstBurstLength" | "MaxBurstLength" => return at_most(1024),
            "MaxRecvDataSegmentLength" => "512",
            "MaxConnections" if self.has_one_connection => "1",
            "RDMAExtensions" if self.declines_rdma => "No",
            "DataSequenceInOrder" if self.sequences_in_order => "Yes",
            "InitialR2T" if self.initial_r2t => "Yes",
            "ImmediateData" if self.refuses_immediate_data => "No",
            "TaskReporting" if self.fast_abort && offer.contains("FastAbort") => "FastAbort",
            _ => offer.rsplit(',').next()?,
        };
        Some(answer.to_owned())
    }

    fn answers(&self, request: &Pdu) -> Vec<(String, String)> {
        let offers = request.pairs();
        let answer =
            |(key, offer): &(String, String)| Some((key.clone(), self.answer(key, offer)?));
        let mut answers: Vec<_> = offers.iter().filter_map(answer).collect();
        // The model of iscsid sends no names, and all of its keys in its first request.
        let is_first = offers.iter().any(|(key, _)| key == "InitiatorName")
            || (request.tsih() == 0
                && offers.first().is_some_and(|(key, _)| key == "HeaderDigest"));
        if is_first {
            let group = (1 + self.portal_group % 2).to_string();
            answers.push(("TargetPortalGroupTag".into(), group));
            if self.is_lio {
                answers.push(("TargetAlias".into(), "LIO Target".into()));
            }
        }
        answers
    }
}

#[derive(Arbitrary, Clone, Debug)]
pub enum Answer {
    Accept,
    /// The target answers the keys, and stays in its stage.
    Linger,
    Refuse(u8),
    Status([u8; 2]),
    Redirect {
        is_permanent: bool,
        group: u8,
    },
    Flags(u8),
    /// One key gets this value.
    Value(u8, String),
    /// This is the whole text, and the response may claim to be a redirect.
    Text(Vec<u8>, bool),
}

impl Answer {
    /// Returns the response without its sequence numbers. The model of iscsid panics over text that
    /// the real one would refuse, to show faults in our editing of it, so it gets only honest text.
    pub fn forge(&self, request: &Pdu, terms: &Terms, is_iscsids: bool) -> Pdu {
        let flags = request.bhs[1];
        let staying = [flags & !TRANSIT_AND_NEXT_STAGE];
        let mut answers = terms.answers(request);
        let pdu = Pdu::new(opcode::LOGIN_RESPONSE, flags, request.itt())
            .with_bytes(8, &request.bhs[8..14])
            .with_bytes(14, &SessionScript::TSIH.to_be_bytes());
        let ending = |status: [u8; 2]| {
            pdu.clone()
                .with_bytes(1, &staying)
                .with_bytes(STATUS, &status)
        };
        let pdu = match *self {
            Self::Linger => pdu.with_bytes(1, &staying),
            Self::Refuse(cause) => return ending([2 + cause / 128, cause % 12]),
            Self::Status(status) => pdu.with_bytes(STATUS, &status),
            Self::Redirect {
                is_permanent,
                group,
            } => {
                let address = portal(1 + u16::from(group % 3)).to_string();
                return ending([1, 1 + u8::from(is_permanent)])
                    .with_data(text(&[("TargetAddress", address)]));
            }
            Self::Flags(flags) => pdu.with_bytes(1, &[flags]),
            Self::Value(index, ref value) if !is_iscsids && !answers.is_empty() => {
                let index = usize::from(index) % answers.len();
                answers[index].1 = value.clone();
                pdu
            }
            Self::Text(ref bytes, true) if !is_iscsids => {
                return ending([1, 1]).with_data([b"TargetAddress=", &bytes[..]].concat())
            }
            Self::Text(ref bytes, false) if !is_iscsids => return pdu.with_data(bytes.clone()),
            Self::Accept | Self::Value(..) | Self::Text(..) => pdu,
        };
        pdu.with_data(text(&answers))
    }
}
