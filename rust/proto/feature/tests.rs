// SPDX-License-Identifier: GPL-2.0

//! Tests when a feature is withheld, and when it is tried again.

use super::{Feature::*, *};
use crate::{
    failure::Failure,
    login::{Agreement, LoginError},
    pdu::LoginStatus,
    product::Product,
    trouble::Trouble,
};

const CLOSED: Trouble = Trouble::Lost(Failure::Closed);

fn refused(status: u16) -> Trouble {
    Trouble::Login(LoginError::Refused(LoginStatus(status)))
}

fn set<const N: usize>(features: [Feature; N]) -> FeatureSet {
    features.into_iter().collect()
}

fn log_in(features: &mut Features, offered: FeatureSet) {
    features.handle_login(&Agreement {
        offered,
        ..Agreement::default()
    });
}

#[test]
fn a_key_is_dropped_after_two_closes_and_shown_once_that_has_helped() {
    let (mut features, offer) = (Features::default(), set([TaskReporting, Level1]));
    assert!(!features.handle_login_failure(offer, CLOSED));
    assert!(features.handle_login_failure(offer, CLOSED));
    assert_eq!(
        (features.withheld(), features.causes().count()),
        (set([TaskReporting]), 0)
    );
    log_in(&mut features, set([Level1]));
    let causes: Vec<_> = features.causes().collect();
    assert_eq!(causes, [(TaskReporting, Cause::Login(CLOSED))]);
}

#[test]
fn features_come_back_if_going_without_them_does_not_help() {
    let (mut features, offer) = (Features::default(), set([Level1, SeveralConnections]));
    let results = [(); 3].map(|()| features.handle_login_failure(offer, refused(0x0200)));
    assert_eq!(
        (results, features.withheld()),
        ([true, true, false], set([]))
    );
}

#[test]
fn a_feature_that_a_login_has_got_through_with_is_not_suspected() {
    let (mut features, offer) = (Features::default(), set([Level1]));
    log_in(&mut features, offer);
    assert!(!features.handle_login_failure(offer, refused(0x0200)));
}

#[test]
fn a_failed_authentication_costs_only_the_order_of_algorithms() {
    let (mut features, offer) = (Features::default(), set([Level1, SecurityStage, ChapOrder]));
    assert!(features.handle_login_failure(offer, refused(0x0201)));
    assert_eq!(features.withheld(), set([ChapOrder]));
}

#[test]
fn evidence_adds_up_until_a_success_and_its_verdict_stands() {
    let mut features = Features::default();
    features.blame(Level2, Evidence::Strong, CLOSED);
    features.note_success(Level2);
    features.blame(Level2, Evidence::Strong, CLOSED);
    assert_eq!(features.withheld(), set([]));
    features.blame(Level2, Evidence::Strong, CLOSED);
    features.note_success(Level2);
    log_in(&mut features, set([]));
    assert_eq!(features.withheld(), set([Level2]));
}

#[test]
fn declaring_a_target_mended_lifts_precautions_and_no_verdict() {
    let (mut features, mut agreement) = (Features::default(), Agreement::default());
    (
        agreement.params.recovery_level,
        agreement.params.max_connections,
    ) = (1, 4);
    features.recognise(Some(Product::Lio));
    features.take_precautions(&agreement, true);
    features.blame(Level2, Evidence::Proof, CLOSED);
    assert_eq!(features.withheld(), set([Level2, Level1, SpreadWrites]));
    features.set_mended(true);
    features.take_precautions(&agreement, true);
    assert_eq!(features.withheld(), set([Level2]));
}
