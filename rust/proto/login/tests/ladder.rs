// SPDX-License-Identifier: GPL-2.0

//! Logins that fail over something that they have offered, and the lesser ones that follow them.

use super::*;
use crate::{
    failure::Failure,
    feature::{Feature, Features},
    trouble::Trouble,
};

enum Answer {
    Text(u8, &'static str),
    Refusal(u16),
    Close,
}

/// Logs in again and again, as a session does, until that succeeds or fails for good. Returns the
/// result, and what has been given up for it.
fn climb_down(
    has_several_connections: bool,
    algorithms: &[Algorithm],
    target: impl Fn(u8, &str) -> Answer,
) -> (Result<Agreement, Trouble>, Vec<Feature>) {
    let chap = (!algorithms.is_empty()).then(|| Chap {
        initiator: OURS,
        target: None,
        algorithms: algorithms.iter().copied().collect(),
        is_optional: false,
    });
    let mut features = Features::default();
    for _ in 0..10 {
        let withheld = features.withheld();
        let preferences = Preferences {
            has_several_connections,
            withheld,
            ..Preferences::default()
        };
        let mut script = Script::withholding(
            Offer::default().with_preferences(&preferences),
            chap,
            withheld,
        );
        let trouble = loop {
            let (flags, text) = script.request();
            let outcome = match target(flags, &text) {
                Answer::Text(flags, text) => script.reply(flags, text),
                Answer::Refusal(status) => {
                    script.reply_with(0, "", |response| response.status = LoginStatus(status))
                }
                Answer::Close => break Trouble::Lost(Failure::Closed),
            };
            match outcome {
                Ok(Progress::Done(agreement)) => return (Ok(agreement), withheld.iter().collect()),
                Ok(progress) => assert_eq!(progress, Progress::Continue),
                Err(error) => break Trouble::Login(error),
            }
        };
        let in_play = script.login.features_in_play(chap.as_ref());
        if !features.handle_login_failure(in_play, trouble) && !trouble.is_passing() {
            return (Err(trouble), features.withheld().iter().collect());
        }
    }
    panic!("the ladder has no end");
}

fn closes_on_task_reporting(connections: &'static str) -> impl Fn(u8, &str) -> Answer {
    move |flags, text| match text {
        _ if text.contains("TaskReporting") => Answer::Close,
        _ if text.contains("MaxConnections") => Answer::Text(flags, connections),
        _ => Answer::Text(flags, ""),
    }
}

#[test]
fn task_reporting_is_offered_only_for_several_connections_that_are_granted() {
    for (is_wanted, granted) in [(false, "MaxConnections=4"), (true, "MaxConnections=1")] {
        let (result, withheld) = climb_down(is_wanted, &[], closes_on_task_reporting(granted));
        assert_eq!((result.err(), withheld), (None, vec![]));
    }
}

#[test]
fn a_target_that_closes_on_task_reporting_keeps_its_connections() {
    let (result, withheld) = climb_down(true, &[], closes_on_task_reporting("MaxConnections=4"));
    assert_eq!(result.unwrap().params.max_connections, 4);
    assert_eq!(withheld, [Feature::TaskReporting]);
}

#[test]
fn a_target_may_refuse_both_the_security_stage_and_several_connections() {
    let (result, withheld) = climb_down(false, &[], |flags, text| {
        match text.contains("AuthMethod") || text.contains("MaxConnections=16") {
            true => Answer::Refusal(0x0200),
            false => Answer::Text(flags, ""),
        }
    });
    assert_eq!(result.err(), None);
    assert_eq!(
        withheld,
        [Feature::SeveralConnections, Feature::SecurityStage]
    );
}

#[test]
fn a_target_that_refuses_every_login_is_given_up_with_nothing_withheld() {
    let (result, withheld) = climb_down(true, &[], |_, _| Answer::Refusal(0x0200));
    let refusal = Trouble::Login(LoginError::Refused(LoginStatus(0x0200)));
    assert_eq!((result, withheld), (Err(refusal), vec![]));
}

fn wants_md5_first(objection: fn() -> Answer) -> impl Fn(u8, &str) -> Answer {
    move |flags, text| match text.strip_prefix("CHAP_A=") {
        Some(list) if list.starts_with('5') => Answer::Text(0, "CHAP_A=5 CHAP_I=1 CHAP_C=0x01"),
        Some(_) => objection(),
        None if text.contains("AuthMethod") => Answer::Text(0, "AuthMethod=CHAP"),
        None => Answer::Text(flags, ""),
    }
}

#[test]
fn an_array_that_wants_md5_first_gets_it_however_it_objects() {
    let objections: [fn() -> Answer; 4] = [
        || Answer::Refusal(0x0201),
        || Answer::Refusal(0x0200),
        || Answer::Text(0, "CHAP_A=Reject"),
        || Answer::Close,
    ];
    for objection in objections {
        let (result, withheld) =
            climb_down(false, &Algorithm::PREFERRED, wants_md5_first(objection));
        assert_eq!(result.unwrap().algorithm, Some(Algorithm::Md5));
        assert_eq!(withheld, [Feature::ChapOrder]);
    }
}

#[test]
fn md5_is_never_offered_unless_it_is_allowed() {
    let target = wants_md5_first(|| Answer::Refusal(0x0201));
    let (result, withheld) = climb_down(false, &[Algorithm::Sha256, Algorithm::Sha1], target);
    let refusal = Trouble::Login(LoginError::Refused(LoginStatus(0x0201)));
    assert_eq!((result, withheld), (Err(refusal), vec![]));
}

#[test]
fn chap_is_not_lost_with_the_security_stage() {
    let chap = Script::with_chap(None).config.chap;
    let withheld = FeatureSet::default().with(Feature::SecurityStage);
    let (flags, text) = Script::withholding(Offer::default(), chap, withheld).request();
    assert!(flags == 0 && text.ends_with("AuthMethod=CHAP "), "{text}");
}
