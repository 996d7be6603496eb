// SPDX-License-Identifier: GPL-2.0

//! Gives a login of our own any responses. None may finish it with less than was asked for.

#![no_main]

use libfuzzer_sys::{
    arbitrary::{self, Arbitrary},
    fuzz_target,
};
use proto::{
    login::{
        Algorithm, Chap, Credentials, Crypto, DigestChoice, Isid, Login, LoginConfig, Offer,
        Preferences, Progress, Transcript, MAX_HASH, SCRATCH_LENGTH,
    },
    pdu::{Bhs, LoginResponse},
    text::{find, pairs},
};

const KEYS: &str = "AuthMethod CHAP_A CHAP_I CHAP_C CHAP_N CHAP_R HeaderDigest DataDigest \
    MaxRecvDataSegmentLength DefaultTime2Wait ErrorRecoveryLevel InitialR2T ImmediateData \
    MaxBurstLength FirstBurstLength DataSequenceInOrder MaxOutstandingR2T TargetPortalGroupTag \
    TargetAddress TaskReporting IFMarker X-a";
const VALUES: &str =
    "CHAP None CRC32C Yes No Reject Irrelevant NotUnderstood 0 1 5 7 512 0x01 0bAQ== you [::1]:1";

/// The only response that proves the target.
const PROOF: &str = "0x02020202020202020202020202020202";

/// A hash is its secret's first byte, over and over.
struct Echo;

impl Crypto for Echo {
    fn hash(&self, _: Algorithm, [_, secret, _]: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        Some([secret[0]; MAX_HASH])
    }

    fn random(&self) -> [u8; MAX_HASH] {
        [9; MAX_HASH]
    }
}

#[derive(Arbitrary, Debug)]
enum Piece<'a> {
    Pair(u8, u8),
    Value(u8, &'a [u8]),
    Proof,
    Raw(&'a [u8], u8),
}

impl Piece<'_> {
    fn bytes(&self) -> Vec<u8> {
        let word = |words: &'static str, index: u8| {
            words
                .split(' ')
                .cycle()
                .nth(index.into())
                .unwrap()
                .as_bytes()
        };
        match *self {
            Self::Pair(key, value) => [word(KEYS, key), b"=", word(VALUES, value), b"\0"].concat(),
            Self::Value(key, value) => [word(KEYS, key), b"=", value, b"\0"].concat(),
            Self::Proof => format!("CHAP_N=you\0CHAP_R={PROOF}\0").into(),
            Self::Raw(bytes, times) => bytes.repeat(usize::from(times) * 4 + 1),
        }
    }
}

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    has_chap: bool,
    is_mutual: bool,
    is_optional: bool,
    requires_digest: bool,
    max_r2t: u8,
    responses: Vec<(u8, Option<[u8; 2]>, Vec<Piece<'a>>)>,
}

fuzz_target!(|input: Input<'_>| {
    let chap = input.has_chap.then(|| Chap {
        initiator: Credentials {
            name: b"me",
            secret: &[1],
        },
        target: input.is_mutual.then_some(Credentials {
            name: b"you",
            secret: &[2],
        }),
        algorithms: [Algorithm::Md5].into_iter().collect(),
        is_optional: input.is_optional,
    });
    let config = LoginConfig {
        initiator: b"i",
        target: Some(b"t"),
        chap,
        suspects_chap: false,
        withheld: Default::default(),
        crypto: &Echo,
    };
    let data_digest = if input.requires_digest {
        DigestChoice::Require
    } else {
        DigestChoice::Allow
    };
    let mut offer = Offer {
        data_digest,
        ..Offer::default()
    }
    .with_preferences(&Preferences {
        max_level: 1,
        ..Preferences::default()
    });
    offer.params.max_outstanding_r2t = u32::from(input.max_r2t) + 1;
    let mut scratch = vec![0; SCRATCH_LENGTH];
    let mut login = Login::new(Isid::default(), offer, &config, &mut scratch).unwrap();
    let (mut sent, mut received, mut transcript) =
        (Vec::new(), Vec::<u8>::new(), Transcript::default());

    for (flags, status, pieces) in &input.responses {
        let (request, text) = login.request(&mut scratch);
        assert!(text.len() <= 8192 && request.data_length() as usize == text.len());
        assert_ne!(request.0[1] & 0xc0, 0xc0);
        transcript.handle_request(&request, text);
        sent.extend(text);

        let (mut bhs, mut text) = (
            Bhs::default(),
            pieces.iter().flat_map(Piece::bytes).collect::<Vec<_>>(),
        );
        text.truncate(8192);
        bhs.0[1] = *flags;
        bhs.0[36..38].copy_from_slice(&status.unwrap_or_default());
        let response = LoginResponse::parse(&bhs);
        transcript.handle_response(&response, &text);
        received.extend(&text);
        let agreement = match login.handle_response(&config, &mut scratch, &response, &text) {
            Ok(Progress::Continue) => continue,
            Ok(Progress::Done(agreement)) => agreement,
            Ok(Progress::Redirect { .. } | Progress::Probed { .. }) | Err(_) => return,
        };
        let params = agreement.params;
        assert!(pairs(&sent).all(|pair| pair.is_ok()));
        assert_eq!(params.check(), Ok(()));
        assert!(
            params.first_burst <= params.max_burst && params.max_burst <= offer.params.max_burst
        );
        assert!(params.max_outstanding_r2t <= offer.params.max_outstanding_r2t);
        assert!(
            params.recovery_level <= offer.params.recovery_level && agreement.time_to_wait <= 3600
        );
        assert!(
            params.recovery_level == 0
                || !params.sequences_in_order
                || params.max_outstanding_r2t == 1
        );
        assert!(params.digests.data || !input.requires_digest);
        let is_skipped = input.is_optional && !input.is_mutual && agreement.algorithm.is_none();
        let has_run = input.has_chap && !is_skipped;
        assert_eq!(agreement.algorithm, has_run.then_some(Algorithm::Md5));
        assert_eq!(find(&sent, b"CHAP_R").is_some(), has_run);
        assert_eq!(transcript.template(params).chap.is_some(), has_run);
        if input.has_chap && input.is_mutual {
            // The first digit may be left out, and base64 is `AgIC`.
            let has = |part: &[u8]| received.windows(part.len()).any(|window| window == part);
            assert!(has(&PROOF.as_bytes()[3..]) || has(b"AgICAgICAgICAgICAgIC"));
        }
        return;
    }
});
