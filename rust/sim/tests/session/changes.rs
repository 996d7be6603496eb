// SPDX-License-Identifier: GPL-2.0

//! Tests new settings for a live session, and the scans that it begins by itself.

use super::*;
use proto::{
    command::Direction,
    session::{Change, ChangeState, Policy},
};

/// Asks for another DefaultTime2Wait, and for a portal in each of these groups.
fn change(bench: &mut Bench, groups: &[u16]) -> Result<(), Refusal> {
    let mut template = *bench.script.initiator.session.template();
    template.offer.time_to_wait = 7;
    let addresses: Vec<_> = groups.iter().map(|&group| Some(portal(group))).collect();
    let (policy, addresses) = (&Policy::NONE, &addresses[..]);
    bench.handle(Event::Change(&Change {
        template,
        policy,
        addresses,
    }))
}

/// The state of the change, and whether the new offer is the session's.
fn result(bench: &Bench) -> (Option<ChangeState>, bool) {
    let session = &bench.script.initiator.session;
    (
        session.change_state(),
        session.template().offer.time_to_wait == 7,
    )
}

#[test]
fn new_settings_stay_if_any_address_takes_them() {
    let mut bench = Bench::online(settings(), &[]);
    change(&mut bench, &[2, 3]).unwrap();
    assert_eq!(change(&mut bench, &[]), Err(Refusal::Busy));
    assert_eq!(result(&bench), (Some(ChangeState::Waiting), false));
    bench.script.cut(0);
    assert_eq!(bench.connect().1, 2);
    bench.fail(REFUSED);
    assert_eq!(bench.connect().1, 3);
    bench.log_in();
    assert_eq!(result(&bench), (Some(ChangeState::Taken), true));
    bench.script.cut(0);
    assert_eq!(bench.connect().1, 3);
}

#[test]
fn after_any_failure_the_old_settings_are_tried_at_once() {
    for status in [None, Some(0x0201), Some(0x0301)] {
        let mut bench = Bench::online(settings(), &[]);
        bench.script.cut(0);
        // A long back-off holds neither the new settings up, nor the return of the old.
        for _ in 0..10 {
            bench.connect();
            bench.refuse(0x0202);
        }
        change(&mut bench, &[2]).unwrap();
        assert_eq!(bench.connect(), (0, 2));
        match status {
            Some(status) => drop(bench.refuse(status)),
            None => bench.fail(REFUSED),
        }
        assert!(matches!(
            result(&bench),
            (Some(ChangeState::Refused(..)), false)
        ));
        assert_eq!(bench.connect(), (0, 1));
    }
}

#[test]
fn a_login_that_was_under_way_does_not_vouch_for_new_settings() {
    let mut bench = Bench::online(settings(), &[]);
    bench.script.cut(0);
    bench.connect();
    change(&mut bench, &[]).unwrap();
    bench.log_in();
    assert_eq!(result(&bench), (Some(ChangeState::Waiting), false));
    assert_eq!(bench.activity(), Activity::LoggingOut);
}

#[test]
fn a_lost_write_is_ended_at_the_old_portal_before_a_move() {
    let mut bench = Bench::online(settings(), &[]);
    bench
        .script
        .try_submit(0, 0, Direction::Write, 512)
        .unwrap();
    bench.script.transmit(0);
    change(&mut bench, &[2]).unwrap();
    bench.script.cut(0);
    assert_eq!(bench.connect().1, 1);
    bench.fail(REFUSED);
    assert_eq!(result(&bench), (Some(ChangeState::OnTrial), true));
    assert_eq!(bench.connect().1, 2);
}

#[test]
fn a_redirect_to_a_name_is_followed_once_that_name_is_resolved() {
    let mut bench = Bench::new(settings(), &[]);
    let redirect =
        |bench: &mut Bench, to: &str| bench.answer(0x0101, &[("TargetAddress", to.into())]);
    let address = portal(0).ip();
    for (resolved, next_group) in [("other", 1), ("array.example", 1), ("", 2)] {
        assert_eq!(bench.connect().1, 1);
        redirect(&mut bench, "array.example:2,1");
        bench
            .handle(Event::Resolved(resolved.as_bytes(), address))
            .unwrap();
        if next_group == 2 {
            assert_eq!(bench.connect(), (0, 2));
        }
    }
    redirect(&mut bench, "no\x1bname");
    assert!(bench.try_connect().is_none() && bench.is_destroyed());
}

#[test]
fn a_trial_waits_a_little_for_a_chain_of_names_and_for_a_key_manager() {
    let mut bench = Bench::online(settings(), &[]);
    change(&mut bench, &[2]).unwrap();
    bench.script.cut(0);
    for (group, name, is_new) in [
        (2, "a", true),
        (2, "a", false),
        (3, "b", true),
        (2, "a", false),
        (3, "b", false),
    ] {
        assert_eq!(bench.connect().1, group);
        bench.answer(
            0x0101,
            &[("TargetAddress", format!("{name}:{}", group + 1))],
        );
        if is_new {
            bench
                .handle(Event::Resolved(name.as_bytes(), portal(0).ip()))
                .unwrap();
        }
    }
    assert_eq!(bench.connect().1, 4);
    for is_kept in [true, true, true, false] {
        bench.fail(Trouble::Connect(11));
        assert_eq!(result(&bench).1, is_kept);
        bench.connect();
    }
}

/// The seconds at which scans begin within half a minute, if each ends at once.
fn scans(bench: &mut Bench) -> Vec<u64> {
    let has_begun = |_: &u64| {
        bench.script.wait(1000);
        assert_eq!(bench.activity(), Activity::LoggedIn);
        std::mem::take(&mut bench.script.initiator.observed.is_scanning)
    };
    (1..=30).filter(has_begun).collect()
}

#[test]
fn a_session_scans_quietly_after_an_outage_and_while_it_has_no_disk() {
    for (is_automatic, disks, has_tape, when_idle, after_outage) in [
        (true, vec![0], false, 0, 1),
        (true, vec![0], true, 0, 0),
        (true, vec![], false, 1, 2),
        (false, vec![], false, 0, 0),
    ] {
        let mut settings = Settings {
            disks,
            ..settings()
        };
        settings.options.scans = is_automatic;
        let mut bench = Bench::online(settings, &[]);
        let observed = &mut bench.script.initiator.observed;
        (observed.is_scanning, observed.has_removable_media) = (false, has_tape);
        assert_eq!(scans(&mut bench).len(), when_idle);
        bench.script.cut(0);
        bench.connect();
        bench.log_in();
        assert_eq!(scans(&mut bench).len(), after_outage);
    }
}
