// SPDX-License-Identifier: GPL-2.0

//! Tests the keys of RFC 7145, section 6, in our own login and in iscsid's.

use super::*;
use crate::{
    iser::{RECV_SEGMENT, SEND_SEGMENT},
    params::{Digests, IserParams, Params},
};

fn over_rdma() -> Script {
    Script::operational(Offer::default().over_rdma(&Preferences::default()))
}

fn granted(knows_allowance: bool, allowance: u32) -> Option<IserParams> {
    Some(IserParams {
        knows_allowance,
        allowance,
    })
}

fn segments(params: Params) -> (u32, u32) {
    (params.max_recv_segment, params.max_send_segment)
}

#[test]
fn the_offer_has_our_buffers_and_nothing_that_iser_lacks() {
    let offer = Offer {
        header_digest: DigestChoice::Require,
        data_digest: DigestChoice::Prefer,
        ..Offer::default()
    };
    let preferences = Preferences {
        level: Some(2),
        has_several_connections: true,
        ..Preferences::default()
    };
    let (_, text) = Script::operational(offer.over_rdma(&preferences)).request();
    for pair in [
        "RDMAExtensions=Yes",
        "InitiatorRecvDataSegmentLength=948",
        "TargetRecvDataSegmentLength=8192",
        "MaxOutstandingUnexpectedPDUs=8",
        "TaggedBufferForSolicitedDataOnly=Yes",
        "FirstBurstLength=8192",
        "HeaderDigest=None",
        "DataDigest=None",
        "ErrorRecoveryLevel=0",
        "MaxConnections=16",
    ] {
        assert!(text.split(' ').any(|sent| sent == pair), "{pair}: {text}");
    }
    assert!(!text.contains("MaxRecvDataSegmentLength"), "{text}");
}

#[test]
fn only_a_yes_agrees_to_rdma() {
    for text in [
        "RDMAExtensions=No ",
        "RDMAExtensions=No InitiatorRecvDataSegmentLength=Irrelevant ",
        "RDMAExtensions=NotUnderstood TargetRecvDataSegmentLength=NotUnderstood ",
        "RDMAExtensions=Reject ",
        "",
    ] {
        let outcome = over_rdma().reply(0x87, text);
        assert_eq!(outcome, Err(LoginError::RdmaDeclined), "{text}");
    }
}

#[test]
fn the_allowance_binds_a_target_unless_it_is_not_understood() {
    for (text, expected) in [
        ("", granted(true, 0)),
        ("MaxOutstandingUnexpectedPDUs=0 ", granted(true, 0)),
        ("MaxOutstandingUnexpectedPDUs=32 ", granted(true, 32)),
        (
            "MaxOutstandingUnexpectedPDUs=NotUnderstood \
             TaggedBufferForSolicitedDataOnly=NotUnderstood ",
            granted(false, 0),
        ),
    ] {
        let agreement = over_rdma().finish(&format!("RDMAExtensions=Yes {text}"));
        assert_eq!(agreement.params.rdma, expected, "{text}");
    }
}

#[test]
fn the_lengths_come_from_the_keys_of_iser_and_fit_our_buffers() {
    for (text, expected) in [
        ("", (RECV_SEGMENT, SEND_SEGMENT)),
        (
            "MaxRecvDataSegmentLength=512 ",
            (RECV_SEGMENT, SEND_SEGMENT),
        ),
        (
            "InitiatorRecvDataSegmentLength=512 TargetRecvDataSegmentLength=4096 ",
            (512, 4096),
        ),
        (
            "InitiatorRecvDataSegmentLength=16777215 TargetRecvDataSegmentLength=16777215 ",
            (RECV_SEGMENT, SEND_SEGMENT),
        ),
    ] {
        let agreement = over_rdma().finish(&format!("RDMAExtensions=Yes {text}"));
        assert_eq!(segments(agreement.params), expected, "{text}");
    }
    assert_eq!(
        over_rdma().reply(0x87, "RDMAExtensions=Yes TargetRecvDataSegmentLength=0 "),
        Err(LoginError::BadValue("MaxRecvDataSegmentLength"))
    );
}

#[test]
fn a_login_over_tcp_declines_rdma() {
    let mut script = Script::operational(Offer::default());
    assert!(!script.request().1.contains("RDMAExtensions"));
    let outcome = script.reply(0x04, "RDMAExtensions=Yes ");
    assert_eq!(outcome, Ok(Progress::Continue));
    assert_eq!(script.request().1, "RDMAExtensions=No ");
    assert_eq!(script.finish("").params.rdma, None);
}

/// What the target is sent, what iscsid is shown, and what the connection then runs with.
fn convert(request: &str, response: &str) -> (String, String, Params) {
    let shown = |bhs: &Bhs, text: &[u8]| {
        String::from_utf8_lossy(&text[..bhs.data_length() as usize]).replace('\0', " ")
    };
    let (mut upgrade, mut bhs, mut out) = (
        Upgrade::over_rdma(Preferences::default()),
        header(0x43, 0x87),
        [0; 512],
    );
    upgrade
        .handle_request(&mut bhs, request.replace(' ', "\0").as_bytes(), &mut out)
        .unwrap();
    let sent = shown(&bhs, &out);
    let mut text = response.replace(' ', "\0").into_bytes();
    upgrade.handle_response(&LoginResponse::default(), &mut bhs, &mut text);
    // iscsid goes by its node record.
    let mut params = Params {
        max_recv_segment: 262_144,
        max_send_segment: 262_144,
        digests: Digests {
            header: true,
            data: true,
        },
        ..Params::default()
    };
    upgrade.correct(&mut params);
    assert_eq!(params.digests, Digests::default());
    (sent, shown(&bhs, &text), params)
}

#[test]
fn iscsids_login_is_fitted_to_our_buffers_and_gains_the_allowance() {
    for (answer, expected) in [
        ("", granted(true, 0)),
        (
            "MaxOutstandingUnexpectedPDUs=4 MaxAHSLength=256 ",
            granted(true, 4),
        ),
        (
            "MaxOutstandingUnexpectedPDUs=NotUnderstood \
             TaggedBufferForSolicitedDataOnly=NotUnderstood ",
            granted(false, 0),
        ),
    ] {
        let (sent, shown, params) = convert(
            "ErrorRecoveryLevel=0 InitiatorRecvDataSegmentLength=262144 \
             TargetRecvDataSegmentLength=262144 RDMAExtensions=Yes ",
            &format!("RDMAExtensions=Yes {answer}ErrorRecoveryLevel=0 "),
        );
        assert_eq!(
            sent,
            "ErrorRecoveryLevel=0 InitiatorRecvDataSegmentLength=948 \
             TargetRecvDataSegmentLength=8192 RDMAExtensions=Yes MaxOutstandingUnexpectedPDUs=8 \
             TaggedBufferForSolicitedDataOnly=Yes "
        );
        assert_eq!(shown, "RDMAExtensions=Yes ErrorRecoveryLevel=0 ");
        assert_eq!(params.rdma, expected);
        assert_eq!(segments(params), (RECV_SEGMENT, SEND_SEGMENT));
    }
}

#[test]
fn iscsids_discovery_declares_the_long_buffers_and_no_allowance() {
    let answer = "MaxRecvDataSegmentLength=262144 ";
    let (sent, shown, params) = convert(
        "SessionType=Discovery MaxRecvDataSegmentLength=32768 ",
        answer,
    );
    assert_eq!(sent, "SessionType=Discovery MaxRecvDataSegmentLength=8192 ");
    assert_eq!(shown, answer);
    assert_eq!(params.rdma, granted(false, 0));
    assert_eq!(segments(params), (SEND_SEGMENT, SEND_SEGMENT));
}

#[test]
fn iscsids_login_needs_a_yes_too() {
    for (request, answer, is_declined) in [
        ("RDMAExtensions=Yes\0", "RDMAExtensions=Yes\0", false),
        ("RDMAExtensions=Yes\0", "RDMAExtensions=No\0", true),
        ("RDMAExtensions=Yes\0", "", true),
        ("SessionType=Discovery\0", "", false),
    ] {
        let (mut upgrade, mut bhs) = (
            Upgrade::over_rdma(Preferences::default()),
            header(0x43, 0x87),
        );
        upgrade
            .handle_request(&mut bhs, request.as_bytes(), &mut [0; 512])
            .unwrap();
        upgrade.handle_response(
            &LoginResponse::default(),
            &mut bhs,
            &mut answer.as_bytes().to_vec(),
        );
        assert_eq!(upgrade.is_rdma_declined(), is_declined, "{answer}");
    }
}

#[test]
fn a_further_connection_offers_only_its_own_lengths() {
    let mut script = over_rdma();
    let session = script.finish("RDMAExtensions=Yes MaxOutstandingUnexpectedPDUs=NotUnderstood ");
    let membership = Membership {
        cid: crate::cid::Cid::new(1).unwrap(),
        session,
    };
    script.login = Login::joining(ISID, membership, &script.config, &mut script.scratch).unwrap();
    let outcome = script.reply(0x81, "AuthMethod=None TargetPortalGroupTag=7 ");
    assert_eq!(outcome, Ok(Progress::Continue));
    assert_eq!(
        script.request().1,
        "InitiatorRecvDataSegmentLength=948 TargetRecvDataSegmentLength=8192 \
         HeaderDigest=None DataDigest=None "
    );
    let answer = "InitiatorRecvDataSegmentLength=512 TargetRecvDataSegmentLength=4096 ";
    let params = script.finish(answer).params;
    assert_eq!(
        (params.rdma, segments(params)),
        (granted(false, 0), (512, 4096))
    );
}

#[test]
fn iscsids_login_gains_connections_but_no_recovery_level() {
    let mut upgrade = Upgrade::over_rdma(Preferences {
        level: Some(2),
        has_several_connections: true,
        ..Preferences::default()
    });
    let (mut bhs, mut out) = (header(0x43, 0x87), [0; 512]);
    let offer = b"ErrorRecoveryLevel=0\0MaxConnections=1\0TargetRecvDataSegmentLength=65536\0";
    upgrade.handle_request(&mut bhs, offer, &mut out).unwrap();
    assert_eq!(
        &out[..bhs.data_length() as usize],
        b"ErrorRecoveryLevel=0\0MaxConnections=16\0TargetRecvDataSegmentLength=8192\0"
    );
}

#[test]
fn a_target_with_an_allowance_gets_one_connection() {
    for (allowance, connections) in [(0, 4), (8, 1)] {
        let answer = format!(
            "RDMAExtensions=Yes MaxConnections=4 MaxOutstandingUnexpectedPDUs={allowance} "
        );
        assert_eq!(
            over_rdma().finish(&answer).params.max_connections,
            connections
        );
    }
}
