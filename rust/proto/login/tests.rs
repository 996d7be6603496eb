// SPDX-License-Identifier: GPL-2.0

//! Logins against scripted responses. In the scripts, a space stands for the zero after a pair.

mod departures;
mod ladder;
mod rdma;

use super::*;
use crate::{
    feature::FeatureSet,
    pdu::{Bhs, LoginResponse, LoginStatus},
    text::TextError,
};

const ISID: Isid = Isid::own([1, 2, 3, 4, 5]);
const OURS: Credentials<'_> = Credentials {
    name: b"me",
    secret: &[0x10],
};
const THEIRS: Credentials<'_> = Credentials {
    name: b"you",
    secret: &[0x20],
};

/// Each byte of a hash is the sum of the input. The selftests have the real ones.
struct Sum;

impl Crypto for Sum {
    fn hash(&self, _: Algorithm, parts: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        Some([parts.concat().into_iter().fold(0, u8::wrapping_add); MAX_HASH])
    }

    fn random(&self) -> [u8; MAX_HASH] {
        [1; MAX_HASH]
    }
}

pub(super) fn header(opcode: u8, flags: u8) -> Bhs {
    let mut bhs = Bhs::default();
    bhs.0[..2].copy_from_slice(&[opcode, flags]);
    bhs
}

struct Script {
    login: Login,
    config: LoginConfig<'static>,
    scratch: Vec<u8>,
}

type Outcome = Result<Progress, LoginError>;

impl Script {
    fn new(offer: Offer, chap: Option<Chap<'static>>) -> Self {
        Self::withholding(offer, chap, FeatureSet::default())
    }

    fn withholding(offer: Offer, chap: Option<Chap<'static>>, withheld: FeatureSet) -> Self {
        let config = LoginConfig {
            initiator: b"iqn.i",
            target: Some(b"iqn.t"),
            chap,
            suspects_chap: false,
            withheld,
            crypto: &Sum,
        };
        let mut scratch = vec![0; SCRATCH_LENGTH];
        Self {
            login: Login::new(ISID, offer, &config, &mut scratch).unwrap(),
            config,
            scratch,
        }
    }

    fn with_chap(target: Option<Credentials<'static>>) -> Self {
        Self::offering_chap(target, false)
    }

    fn offering_chap(target: Option<Credentials<'static>>, is_optional: bool) -> Self {
        let algorithms = [Algorithm::Sha1, Algorithm::Md5].into_iter().collect();
        Self::new(
            Offer::default(),
            Some(Chap {
                initiator: OURS,
                target,
                algorithms,
                is_optional,
            }),
        )
    }

    fn operational(offer: Offer) -> Self {
        let mut this = Self::new(offer, None);
        assert_eq!(
            this.reply(0x81, "AuthMethod=None TargetPortalGroupTag=7 "),
            Ok(Progress::Continue)
        );
        this
    }

    fn request(&mut self) -> (u8, String) {
        let (bhs, text) = self.login.request(&mut self.scratch);
        (bhs.0[1], String::from_utf8_lossy(text).replace('\0', " "))
    }

    fn reply_with(
        &mut self,
        flags: u8,
        text: &str,
        change: impl FnOnce(&mut LoginResponse),
    ) -> Outcome {
        let mut response = LoginResponse::parse(&header(0x23, flags));
        (response.isid, response.tsih) = (ISID.0, 1);
        change(&mut response);
        self.login.handle_response(
            &self.config,
            &mut self.scratch,
            &response,
            text.replace(' ', "\0").as_bytes(),
        )
    }

    fn reply(&mut self, flags: u8, text: &str) -> Outcome {
        self.reply_with(flags, text, |_| ())
    }

    fn finish(&mut self, text: &str) -> Agreement {
        match self.reply(0x87, text) {
            Ok(Progress::Done(agreement)) => agreement,
            other => panic!("{other:?}"),
        }
    }

    fn challenged(target: Option<Credentials<'static>>) -> Self {
        let mut this = Self::with_chap(target);
        this.reply(0, "AuthMethod=CHAP ").unwrap();
        assert_eq!(this.request(), (0, "CHAP_A=6,5 ".into()));
        this.reply(0, "CHAP_A=5 CHAP_I=3 CHAP_C=0bBAQ= ").unwrap();
        this
    }
}

#[test]
fn answers_count_and_a_missing_one_leaves_the_cautious_value() {
    let mut script = Script::operational(Offer::default());
    assert_eq!(script.request().0, 0x87);
    let agreement = script.finish("HeaderDigest=CRC32C MaxBurstLength=0x1000 MaxRecvDataSegmentLength=512 ImmediateData=Irrelevant ");
    let params = agreement.params;
    assert!(
        params.digests.header
            && !params.digests.data
            && params.initial_r2t
            && !params.immediate_data
    );
    assert_eq!(
        (
            params.max_burst,
            params.first_burst,
            params.max_send_segment
        ),
        (4096, 4096, 512)
    );
    assert_eq!(
        (agreement.time_to_wait, agreement.portal_group),
        (2, Some(7))
    );

    let mut offer = Offer::default();
    offer.params.first_burst = 8192;
    assert_eq!(
        Script::operational(offer)
            .finish("FirstBurstLength=Reject ")
            .params
            .first_burst,
        65536
    );
}

#[test]
fn a_digest_must_be_one_that_was_offered() {
    let offer = Offer {
        data_digest: DigestChoice::Off,
        ..Offer::default()
    };
    for pair in ["DataDigest=CRC32C", "HeaderDigest=None,CRC32C"] {
        assert_eq!(
            Script::operational(offer).reply(0x87, pair),
            Err(LoginError::BadValue(pair.split_once('=').unwrap().0))
        );
    }
    let required = Offer {
        data_digest: DigestChoice::Require,
        ..offer
    };
    for text in ["", "DataDigest=None", "DataDigest=Reject"] {
        assert_eq!(
            Script::operational(required).reply(0x87, text),
            Err(LoginError::DigestRefused("DataDigest"))
        );
    }
}

#[test]
fn a_key_out_of_its_stage_is_counted_and_passed_over() {
    let agreement = Script::operational(Offer::default()).finish("CHAP_A=5");
    assert_eq!(agreement.algorithm, None);
    assert!(agreement
        .departures
        .contains(crate::departure::Departure::LoginText));
}

#[test]
fn the_targets_own_keys_are_answered() {
    let mut script = Script::operational(Offer::default());
    script.reply(0x04, "X-a.b=1 X-c=NotUnderstood IFMarker=Yes OFMarkInt=1~2 TaskReporting=FastAbort,RFC3720 iSCSIProtocolLevel=2 ").unwrap();
    let answers = "X-a.b=NotUnderstood IFMarker=No OFMarkInt=Reject TaskReporting=RFC3720 iSCSIProtocolLevel=1 ";
    assert_eq!(script.request(), (0x87, answers.into()));
}

#[test]
fn text_spans_pdus_in_both_directions() {
    let mut script = Script::operational(Offer::default());
    let keys: Vec<_> = (0..500).map(|number| format!("X-{number}")).collect();
    let text = keys.join("=1 ") + "=1 MaxBurstLength=1024 ";
    let (front, back) = text.split_at(text.len() - 3);
    script.reply(0x44, front).unwrap();
    assert_eq!(script.request(), (0x04, String::new()));
    script.reply(0x04, back).unwrap();
    let (flags, mut sent) = script.request();
    assert_eq!((flags, sent.len()), (0x44, 8192));
    script.reply(0x04, "").unwrap();
    let (flags, rest) = script.request();
    sent += &rest;
    assert_eq!(
        (flags, sent),
        (0x87, keys.join("=NotUnderstood ") + "=NotUnderstood ")
    );
    assert_eq!(script.finish("").params.max_burst, 1024);
}

#[test]
fn a_login_is_bounded_in_text_and_in_rounds() {
    for (flags, text, error) in [
        (0x44, "a".repeat(8192), LoginError::Text(TextError::TooLong)),
        (0x04, String::new(), LoginError::Endless),
    ] {
        let mut script = Script::operational(Offer::default());
        assert_eq!(
            (0..65).find_map(|_| script.reply(flags, &text).err()),
            Some(error)
        );
    }
}

#[test]
fn several_r2ts_are_offered_only_where_section_13_19_allows() {
    for (answer, allowed) in [
        ("ErrorRecoveryLevel=1 DataSequenceInOrder=Yes", 1),
        ("ErrorRecoveryLevel=1 DataSequenceInOrder=No", 4),
        ("ErrorRecoveryLevel=0", 4),
    ] {
        let mut offer = Offer {
            data_digest: DigestChoice::Prefer,
            ..Offer::default()
        }
        .with_preferences(&Preferences {
            max_level: 1,
            ..Preferences::default()
        });
        offer.params.max_outstanding_r2t = 4;
        for proposal in ["", "MaxOutstandingR2T=9 "] {
            let mut script = Script::operational(offer);
            assert_eq!(script.request().0, 0x04);
            script.reply(0x04, &format!("{proposal}{answer}")).unwrap();
            assert_eq!(
                script.request(),
                (0x87, format!("MaxOutstandingR2T={allowed} "))
            );
        }
    }
}

#[test]
fn a_redirect_needs_an_ip_address() {
    let reply = |detail, text| {
        Script::new(Offer::default(), None).reply_with(0, text, |response| {
            response.status = LoginStatus(u16::from_be_bytes([1, detail]))
        })
    };
    assert_eq!(
        reply(2, "TargetAddress=[::1]:5,1"),
        Ok(Progress::Redirect {
            to: "[::1]:5".parse().unwrap(),
            is_permanent: true
        })
    );
    assert_eq!(
        reply(1, "TargetAddress=san.example"),
        Err(LoginError::BadRedirect)
    );
}

#[test]
fn chap_cannot_be_skipped_or_weakened() {
    let first = "InitiatorName=iqn.i TargetName=iqn.t SessionType=Normal AuthMethod=CHAP ";
    assert_eq!(Script::with_chap(None).request(), (0, first.into()));
    for (flags, text) in [
        (0, "AuthMethod=None"),
        (0x81, "AuthMethod=CHAP"),
        (0x83, ""),
        (0x87, ""),
    ] {
        assert_eq!(
            Script::with_chap(None).reply(flags, text),
            Err(LoginError::AuthenticationSkipped)
        );
    }
    let too_long = format!("CHAP_A=5 CHAP_I=1 CHAP_C=0x{}", "00".repeat(1025));
    for (flags, text, error) in [
        (0x81, "", LoginError::AuthenticationSkipped),
        (0, "CHAP_A=7 CHAP_I=1 CHAP_C=0x01", LoginError::NoAlgorithm),
        (
            0,
            "CHAP_A=5 CHAP_I=256 CHAP_C=0x01",
            LoginError::BadValue("CHAP_I"),
        ),
        (0, &too_long, LoginError::BadValue("CHAP_C")),
    ] {
        let mut script = Script::with_chap(None);
        script.reply(0, "AuthMethod=CHAP").unwrap();
        assert_eq!(script.reply(flags, text), Err(error));
    }
    assert_eq!(
        Script::new(Offer::default(), None).reply(0, "AuthMethod=Reject"),
        Err(LoginError::AuthenticationRequired)
    );
}

#[test]
fn a_target_may_skip_optional_chap_unless_it_is_mutual() {
    let optional = |target| Script::offering_chap(target, true);
    let (flags, text) = optional(None).request();
    assert!(flags == 0x81 && text.ends_with("AuthMethod=CHAP,None "));
    for (flags, text) in [
        (0, "AuthMethod=None"),
        (0x81, "AuthMethod=None"),
        (0x81, "AuthMethod=CHAP"),
        (0x81, ""),
    ] {
        let mut script = optional(None);
        script.reply(flags, text).unwrap();
        if flags == 0 {
            assert_eq!(script.request(), (0x81, String::new()));
            script.reply(0x81, "").unwrap();
        }
        assert_eq!(script.finish("").algorithm, None);
        let skipped = Err(LoginError::AuthenticationSkipped);
        assert_eq!(optional(Some(THEIRS)).reply(flags, text), skipped);
    }
    let mut script = optional(None);
    script.reply(0, "AuthMethod=CHAP").unwrap();
    assert_eq!(script.request(), (0, "CHAP_A=6,5 ".into()));
}

#[test]
fn in_mutual_chap_the_target_proves_its_own_secret_and_name() {
    let hash = |byte: &str| format!("0x{}", byte.repeat(16));
    let proof = format!(
        "CHAP_N=me CHAP_R={} CHAP_I=1 CHAP_C={} ",
        hash("1b"),
        hash("01")
    );
    assert_eq!(Script::challenged(Some(THEIRS)).request(), (0x81, proof));
    let reply = |name, response| {
        Script::challenged(Some(THEIRS)).reply(0x81, &format!("CHAP_N={name} CHAP_R={response}"))
    };
    assert_eq!(reply("you", hash("31")), Ok(Progress::Continue));
    assert_eq!(reply("you", hash("21")), Err(LoginError::SecretReflected));
    for (name, response) in [
        ("you", hash("32")),
        ("him", hash("31")),
        ("you", "0x31".into()),
        ("you", String::new()),
    ] {
        assert_eq!(reply(name, response), Err(LoginError::TargetNotAuthentic));
    }
    assert_eq!(
        Script::challenged(Some(THEIRS)).reply(0x81, ""),
        Err(LoginError::TargetNotAuthentic)
    );
    let mut one_way = Script::challenged(None);
    one_way.reply(0x81, "").unwrap();
    assert_eq!(one_way.finish("").algorithm, Some(Algorithm::Md5));
}
