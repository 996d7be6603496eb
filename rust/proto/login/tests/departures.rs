// SPDX-License-Identifier: GPL-2.0

//! Tests what real targets get wrong in a login, which goes on all the same.

use super::*;
use crate::{
    departure::Departure::{self, LoginHeader, LoginText, LoginValue},
    params::Params,
};

fn departures(agreement: &Agreement) -> Vec<Departure> {
    agreement.departures.iter().collect()
}

fn agreed(outcome: Outcome) -> Agreement {
    match outcome {
        Ok(Progress::Done(agreement)) => agreement,
        other => panic!("{other:?}"),
    }
}

/// It needs a second round, for MaxOutstandingR2T.
fn offer_of_two_rounds() -> Offer {
    let mut offer = Offer {
        data_digest: DigestChoice::Prefer,
        ..Offer::default()
    };
    offer.params.max_outstanding_r2t = 4;
    offer.with_preferences(&Preferences {
        max_level: 1,
        ..Preferences::default()
    })
}

#[test]
fn a_correct_login_has_no_departures() {
    let answer = "HeaderDigest=None DefaultTime2Wait=2 MaxConnections=1 TargetPortalGroupTag=7 ";
    let agreement = Script::operational(Offer::default()).finish(answer);
    assert_eq!(departures(&agreement), []);
}

#[test]
fn a_response_need_not_echo_the_isid() {
    let mut script = Script::operational(Offer::default());
    let agreement = agreed(script.reply_with(0x87, "", |response| response.isid = [0; 6]));
    assert_eq!(departures(&agreement), [LoginHeader]);
}

#[test]
fn a_session_without_a_tsih_keeps_to_its_one_connection() {
    let offer = Offer::default().with_preferences(&Preferences {
        max_level: 2,
        ..Preferences::default()
    });
    let answer = "MaxConnections=4 ErrorRecoveryLevel=2 ";
    for (tsih, expected, counted) in [(1, (4, 2), &[][..]), (0, (1, 1), &[LoginHeader])] {
        let mut script = Script::operational(offer);
        let agreement = agreed(script.reply_with(0x87, answer, |response| response.tsih = tsih));
        let params = agreement.params;
        assert_eq!((params.max_connections, params.recovery_level), expected);
        assert_eq!(departures(&agreement), counted);
    }
}

#[test]
fn a_time_to_wait_below_the_offer_leaves_the_offer_in_force() {
    let offer = Offer {
        time_to_wait: 2,
        ..Offer::default()
    };
    let agreement = Script::operational(offer).finish("DefaultTime2Wait=0 ");
    assert_eq!(agreement.time_to_wait, 2);
    assert_eq!(departures(&agreement), [LoginValue]);
}

#[test]
fn a_target_may_end_the_login_before_the_second_round() {
    let mut script = Script::operational(offer_of_two_rounds());
    assert_eq!(script.request().0, 0x04);
    let agreement = script.finish("DataDigest=CRC32C ErrorRecoveryLevel=0 ");
    assert!(agreement.params.digests.data);
    assert_eq!(agreement.params.max_outstanding_r2t, 1);
    assert_eq!(departures(&agreement), [LoginHeader]);
}

#[test]
fn a_target_may_skip_the_operational_stage() {
    let agreement = agreed(Script::new(Offer::default(), None).reply(0x83, "AuthMethod=None "));
    let defaults = Params {
        max_recv_segment: Offer::default().params.max_recv_segment,
        ..Params::default()
    };
    assert_eq!(agreement.params, defaults);
    assert_eq!(departures(&agreement), [LoginHeader]);
}

#[test]
fn of_two_declarations_the_later_holds() {
    let mut script = Script::operational(offer_of_two_rounds());
    let first = "ErrorRecoveryLevel=0 MaxRecvDataSegmentLength=65536 ";
    assert_eq!(script.reply(0x04, first), Ok(Progress::Continue));
    assert_eq!(script.request(), (0x87, "MaxOutstandingR2T=4 ".into()));
    let agreement = script.finish("MaxOutstandingR2T=4 MaxRecvDataSegmentLength=4096 ");
    let params = agreement.params;
    assert_eq!(
        (params.max_outstanding_r2t, params.max_send_segment),
        (4, 4096)
    );
    assert_eq!(departures(&agreement), [LoginText]);
}

#[test]
fn a_value_that_the_offer_rules_out_gives_way_to_one_that_both_sides_can_use() {
    let mut offer = Offer::default();
    (offer.params.initial_r2t, offer.params.immediate_data) = (true, false);
    offer.params.first_burst = 8192;
    type Field = fn(Params) -> u32;
    let cases: [(&str, Field, u32); 13] = [
        ("MaxBurstLength=0", |p| p.max_burst, 512),
        ("MaxBurstLength=16777215", |p| p.max_burst, 0xff_ffff),
        ("MaxBurstLength=NotUnderstood", |p| p.max_burst, 262144),
        ("FirstBurstLength=65536", |p| p.first_burst, 65536),
        ("MaxOutstandingR2T=0", |p| p.max_outstanding_r2t, 1),
        ("MaxOutstandingR2T=2", |p| p.max_outstanding_r2t, 1),
        ("MaxRecvDataSegmentLength=0", |p| p.max_send_segment, 8192),
        ("MaxRecvDataSegmentLength=256", |p| p.max_send_segment, 256),
        ("ErrorRecoveryLevel=1", |p| p.recovery_level.into(), 0),
        ("MaxConnections=17", |p| p.max_connections, 16),
        ("MaxConnections=0", |p| p.max_connections, 1),
        ("InitialR2T=No", |p| p.initial_r2t.into(), 1),
        ("ImmediateData=Yes", |p| p.immediate_data.into(), 0),
    ];
    for (pair, field, expected) in cases {
        let agreement = Script::operational(offer).finish(pair);
        assert_eq!(field(agreement.params), expected, "{pair}");
        assert_eq!(departures(&agreement), [LoginValue], "{pair}");
    }
}

#[test]
fn malformed_text_spoils_only_its_own_pair() {
    for text in [
        "junk =1 MaxRecvDataSegmentLength=4096",
        "MaxRecvDataSegmentLength=4096\n ",
    ] {
        let agreement = Script::operational(Offer::default()).finish(text);
        assert_eq!(agreement.params.max_send_segment, 4096);
        assert_eq!(departures(&agreement), [LoginText]);
    }
}

#[test]
fn a_target_that_does_not_know_auth_method_needs_no_authentication() {
    let mut script = Script::new(Offer::default(), None);
    assert_eq!(
        script.reply(0, "AuthMethod=NotUnderstood "),
        Ok(Progress::Continue)
    );
    assert_eq!(script.request(), (0x81, String::new()));
}

#[test]
fn a_repeated_login_offers_nothing_out_of_range() {
    let got = Params {
        max_burst: 0,
        max_outstanding_r2t: 0,
        ..Params::default()
    };
    let (_, text) = Script::operational(Offer::repeating(got, 2)).request();
    for pair in [
        "MaxBurstLength=512 ",
        "FirstBurstLength=512 ",
        "MaxOutstandingR2T=1 ",
    ] {
        assert!(text.contains(pair), "{pair}: {text}");
    }
}

#[test]
fn another_version_of_the_protocol_is_refused() {
    assert_eq!(
        Script::operational(Offer::default()).reply_with(0x87, "", |response| response.version = 1),
        Err(LoginError::BadHeader("Version-active"))
    );
}
