// SPDX-License-Identifier: GPL-2.0

//! Tests back-off, redirects, asynchronous messages and removal, on the leading connection and on
//! others.

use super::*;
use proto::{
    command::Direction,
    session::{Admission, Notice, Observed},
};

const WAIT_2: [(&str, &str); 1] = [("DefaultTime2Wait", "2")];

/// A session with one connection, whose second is yet to connect.
fn joining() -> Bench {
    let mut bench = Bench::new(with_connections(2, settings()), &[]);
    bench.connect();
    bench.end_connect(Ok(()));
    bench.script.serve_login(0);
    bench
}

fn at_level_2(connections: u8) -> Settings {
    let mut settings = with_connections(connections, settings());
    settings.policy.level = Some(2);
    settings
}

fn lost(keys: &[(&str, &str)]) -> Bench {
    let mut bench = Bench::online(settings(), keys);
    bench.script.cut(0);
    bench
}

#[test]
fn any_connection_backs_off_and_a_new_session_waits_as_negotiated() {
    for (status, longest) in [(None, 4000), (Some(0x0301), 4000), (Some(0x0202), 30_000)] {
        for (mut bench, first) in [(lost(&[]), 0), (lost(&WAIT_2), 2000), (joining(), 0)] {
            let waits = [(); 12].map(|()| {
                let (waited, _) = bench.connect();
                match status {
                    Some(status) => drop(bench.refuse(status)),
                    None => bench.fail(REFUSED),
                }
                waited
            });
            assert_eq!(
                (&waits[..4], waits[11]),
                (&[first, 100, 200, 400][..], longest)
            );
        }
    }
}

#[test]
fn a_first_login_ends_the_session_when_it_is_refused_or_its_time_is_up() {
    for (status, seconds) in [(Some(0x0203), 0), (Some(0x0301), 15), (None, 15)] {
        let mut bench = Bench::new(settings(), &[]);
        while bench.try_connect().is_some() {
            match status {
                Some(status) => drop(bench.refuse(status)),
                None => bench.fail(REFUSED),
            }
        }
        assert!(bench
            .script
            .outputs
            .contains(&(seconds * 1000, Output::Destroyed)));
    }
}

#[test]
fn addresses_take_turns_only_until_one_has_worked() {
    let mut bench = Bench::new(
        Settings {
            portals: vec![1, 2, 3],
            ..settings()
        },
        &[],
    );
    assert_eq!(bench.connect().1, 1);
    bench.fail(REFUSED);
    assert_eq!(bench.connect().1, 2);
    bench.log_in();
    bench.script.cut(0);
    for _ in 0..3 {
        assert_eq!(bench.connect().1, 2);
        bench.fail(REFUSED);
    }
}

#[test]
fn a_temporary_redirect_is_forgotten_and_a_permanent_one_takes_turns() {
    for (is_permanent, groups) in [(false, [1, 1, 1]), (true, [2, 1, 2])] {
        for (mut bench, cid) in [
            (Bench::new(settings(), &[]), 0),
            (Bench::new(at_level_2(2), &[]), 1),
        ] {
            if cid == 1 {
                bench.connect();
                bench.log_in();
            }
            bench.connect();
            bench.redirect(2, is_permanent);
            assert_eq!(bench.connect(), (0, 2));
            bench.log_in();
            bench.script.cut(cid);
            if cid == 1 {
                let logout = bench.script.transmit(0).pop().unwrap();
                bench
                    .script
                    .reply(0, Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, logout.itt()));
            }
            let retry = |()| {
                let (_, group) = bench.connect();
                bench.fail(REFUSED);
                group
            };
            assert_eq!([(); 3].map(retry), groups);
        }
    }
}

#[test]
fn any_connection_follows_eight_redirects_in_a_row() {
    for mut bench in [lost(&[]), joining()] {
        let groups = [(); 10].map(|()| {
            let (_, group) = bench.connect();
            bench.redirect(2, false);
            group
        });
        assert_eq!(groups, [1, 2, 2, 2, 2, 2, 2, 2, 2, 1]);
    }
}

#[test]
fn a_leading_redirect_moves_only_the_routes_without_a_portal() {
    let mut bench = Bench::new(with_connections(3, with_route_to(5, settings())), &[]);
    bench.connect();
    bench.redirect(9, false);
    assert_eq!(bench.connect().1, 9);
    bench.log_in();
    assert_eq!([bench.connect().1, bench.connect().1], [5, 9]);
}

#[test]
fn a_logout_request_is_met_in_time_and_the_next_login_is_immediate() {
    let mut bench = Bench::online(settings(), &WAIT_2);
    bench.script.try_submit(0, 0, Direction::Read, 512).unwrap();
    bench.script.transmit(0);
    bench.announce(1, [0, 0, 2]);
    bench.script.wait(999);
    assert_eq!(
        (bench.script.transmit(0), bench.activity()),
        (vec![], Activity::LoggingOut)
    );
    bench.script.wait(1);
    let logout = bench.script.transmit(0).remove(0);
    assert_eq!(logout.bhs[..2], [0x46, 0x80]);
    bench
        .script
        .reply(0, Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, logout.itt()));
    assert_eq!(bench.script.losses, [Some(Trouble::LogoutRequested)]);
    assert_eq!(bench.connect().0, 0);
}

#[test]
fn an_announced_drop_of_any_connection_brings_its_own_wait() {
    for (event, cid) in [(3, 0), (2, 0), (2, 1)] {
        let mut bench = joining();
        bench.connect();
        bench.log_in();
        bench.announce(2, [9, 7, 0]);
        assert_eq!(bench.script.losses, []);
        bench.announce(event, [cid, 7, 0]);
        assert_eq!(bench.script.losses, [Some(Trouble::Dropped)]);
        assert_eq!(bench.connect().0, 7000);
    }
}

#[test]
fn a_session_that_is_down_is_removed_only_by_force() {
    let mut bench = lost(&[]);
    assert_eq!(
        bench.handle(Event::Remove { is_forced: false }),
        Err(Refusal::NotConnected)
    );
    bench.handle(Event::Remove { is_forced: true }).unwrap();
    bench.script.settle();
    assert!(bench.is_destroyed());
}

#[test]
fn an_outage_blocks_the_disks_until_the_recovery_timeout_and_a_late_login_revives_them() {
    let mut bench = Bench::online(
        Settings {
            recovery_timeout: Some(Millis(3000)),
            ..settings()
        },
        &[],
    );
    let admission = |bench: &Bench| bench.script.initiator.session.admission();
    bench.script.cut(0);
    bench.connect();
    bench.fail(REFUSED);
    bench.script.wait(2999);
    assert_eq!(admission(&bench), Admission::Wait);
    bench.script.wait(1);
    assert_eq!(admission(&bench), Admission::Fail);
    bench.connect();
    bench.log_in();
    assert_eq!(admission(&bench), Admission::Accept);
}

#[test]
fn only_a_bad_link_spares_retries_and_only_for_so_long() {
    let mut bench = Bench::online(
        Settings {
            recovery_timeout: Some(Millis(60_000)),
            ..settings()
        },
        &[],
    );
    bench.script.cut(0);
    let session = &bench.script.initiator.session;
    assert!(
        session.spares_retry(Millis(59_999), 10_000) && !session.spares_retry(Millis(60_000), 0)
    );

    let session = lost(&[]).script.initiator.session;
    assert!(session.spares_retry(Millis(u64::MAX), 499) && !session.spares_retry(Millis(0), 500));

    let mut bench = Bench::online(settings(), &[]);
    bench.handle(Event::ResetSession).unwrap();
    bench.script.settle();
    assert!(!bench.script.initiator.session.spares_retry(Millis(0), 0));
}

#[test]
fn a_scan_that_has_seen_the_session_down_is_run_again() {
    let mut bench = Bench::online(
        Settings {
            options: Options::default(),
            ..settings()
        },
        &[],
    );
    for is_broken in [true, false] {
        assert_eq!(bench.activity(), Activity::Scanning);
        if is_broken {
            bench.script.cut(0);
            bench.connect();
            bench.log_in();
        }
        bench.script.initiator.observed.is_scanning = false;
        bench.script.wait(20);
        let has_ended = bench.script.outputs.last().unwrap().1 == Output::Notice(Notice::Scanned);
        assert_eq!(
            (has_ended, bench.script.initiator.observed.is_scanning),
            (!is_broken, is_broken)
        );
    }
    assert_eq!(bench.activity(), Activity::LoggedIn);
}

#[test]
fn stray_packets_hold_writes_for_ever_but_a_closing_session_for_15_seconds() {
    let mut bench = Bench::online(settings(), &[]);
    bench.script.initiator.observed.has_stray_packets = true;
    bench.script.cut(0);
    bench.script.wait(100_000);
    bench.script.initiator.observed.are_disks_going = true;
    bench.script.wait(15_000);
    assert!(bench.script.initiator.session.holds_writes());
    bench.script.wait(20);
    assert!(!bench.script.initiator.session.holds_writes());
    assert_eq!(
        bench.script.outputs.last().unwrap().1,
        Output::Notice(Notice::AbandonedWrites)
    );
}

#[test]
fn a_route_whose_join_was_redirected_never_leads() {
    let mut bench = Bench::online(with_route_to(5, settings()), &[]);
    assert_eq!(bench.connect().1, 5);
    bench.redirect(1, false);
    bench.connect();
    bench.log_in();
    bench.script.cut(0);
    for _ in 0..4 {
        assert_eq!(bench.connect().1, 1);
        bench.fail(REFUSED);
    }
}

#[test]
fn a_recovery_goes_to_the_sessions_home_and_leaves_its_redirects_alone() {
    let mut bench = Bench::new(at_level_2(1), &[]);
    for (group, is_permanent) in [(2, true), (3, false)] {
        bench.connect();
        bench.redirect(group, is_permanent);
    }
    bench.connect();
    bench.log_in();
    bench.script.cut(0);
    assert_eq!(bench.connect().1, 3);
    bench.fail(REFUSED);
    bench.handle(Event::ResetSession).unwrap();
    assert_eq!(bench.connect().1, 2);
}

#[test]
fn an_announced_wait_holds_if_the_session_was_ending_already() {
    let mut bench = Bench::online(settings(), &[]);
    bench.handle(Event::ResetSession).unwrap();
    bench.announce(3, [0, 7, 0]);
    assert_eq!(bench.connect().0, 7000);
}

#[test]
fn an_announced_wait_holds_if_the_connection_is_being_closed_already() {
    let mut bench = Bench::online(at_level_2(2), &[]);
    bench.connect();
    bench.log_in();
    let initiator = &mut bench.script.initiator;
    initiator
        .datamover(bench.cid)
        .connection()
        .handle_failure(Failure::Closed);
    let timeout = Event::Timeout(Observed::default());
    initiator
        .with_session(|session, cx| session.handle(cx, timeout))
        .unwrap();
    bench.announce(2, [1, 7, 20]);
    for (time, is_due) in [(6999, false), (1, true)] {
        bench.script.wait(time);
        let sent = bench.script.transmit(0);
        let is_logout = |pdu: &Pdu| pdu.opcode() == opcode::LOGOUT_REQUEST;
        assert_eq!(sent.iter().any(is_logout), is_due);
    }
}

#[test]
fn the_end_of_a_namespace_gives_a_recovery_five_seconds() {
    let mut bench = Bench::online(at_level_2(1), &[]);
    bench
        .script
        .try_submit(0, 0, Direction::Write, 512)
        .unwrap();
    bench.script.cut(0);
    bench.script.initiator.observed.is_namespace_abandoned = true;
    bench.script.initiator.hasten();
    bench.script.wait(4999);
    assert_eq!(bench.script.losses, []);
    bench.script.wait(1);
    assert!(bench.is_destroyed());
}
