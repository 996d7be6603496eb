// SPDX-License-Identifier: GPL-2.0

//! The logins that end an old session.

use super::*;
use crate::{
    cid::Cid,
    login::{Agreement, Membership},
};

const CLOSED: Option<Trouble> = Some(Trouble::Lost(Failure::Closed));

fn old_session(port: u16, has_writes: bool) -> OldSession {
    OldSession {
        home: portal(port),
        peer: portal(port),
        source: None,
        portal_group: Some(port),
        has_writes,
        is_over_tcp: true,
        needs_security_stage: false,
        connection_to_end: None,
    }
}

fn shared_session() -> OldSession {
    OldSession {
        connection_to_end: Some(Membership {
            cid: Cid::LEADING,
            session: Agreement::default(),
        }),
        ..old_session(1, true)
    }
}

fn after_loss_of(old: OldSession) -> Bench {
    let mut bench = Bench::online(2);
    bench.keeper.handle_old_session(bench.now, old);
    bench.lose(CLOSED);
    bench
}

/// Takes the errand's connect, and returns how long that has waited.
fn revisit(bench: &mut Bench, port: u16) -> u64 {
    let (waited, action) = bench.next().unwrap();
    assert_eq!(action, Action::Revisit(portal(port), None));
    assert!(bench.keeper.handle_connected(bench.now));
    waited
}

#[test]
fn only_writes_behind_a_redirect_are_worth_an_errand() {
    for old in [old_session(1, true), old_session(2, false)] {
        assert_eq!(after_loss_of(old).connect(), (2000, 1));
    }
    let mut bench = after_loss_of(old_session(2, true));
    assert_eq!(revisit(&mut bench, 2), 0);
    bench.keeper.handle_errand_answered(bench.now, true);
    assert_eq!(bench.connect(), (2000, 1));
    assert!(bench.keeper.reinstates(Some(3)));
}

#[test]
fn an_old_portal_that_is_gone_leaves_the_writes_to_the_gate() {
    let mut bench = after_loss_of(old_session(2, true));
    revisit(&mut bench, 2);
    bench.lose(CLOSED);
    assert_eq!(bench.connect().1, 1);
    assert!(bench.keeper.errand().is_none());
    assert!(bench.keeper.reinstates(Some(2)) && !bench.keeper.reinstates(Some(3)));
}

#[test]
fn a_shared_session_is_probed_at_once_and_until_it_is_gone() {
    let mut bench = after_loss_of(shared_session());
    for (wait, is_gone) in [(0, false), (100, false), (100, true)] {
        assert_eq!(revisit(&mut bench, 1), wait);
        bench.keeper.handle_errand_answered(bench.now, is_gone);
    }
    assert_eq!(bench.connect(), (1800, 1));
    assert!(bench.keeper.errand().is_none());
}

#[test]
fn connects_that_fail_do_not_use_that_errand_up() {
    let mut bench = after_loss_of(shared_session());
    for _ in 0..30 {
        bench.next().unwrap();
        bench.lose(REFUSED);
    }
    assert!(matches!(
        bench.keeper.errand(),
        Some(Errand::EndConnection(_))
    ));
}

#[test]
fn a_session_that_never_goes_does_not_keep_the_next_away_for_ever() {
    let mut bench = after_loss_of(shared_session());
    for _ in 0..20 {
        revisit(&mut bench, 1);
        bench.keeper.handle_errand_answered(bench.now, false);
    }
    assert_eq!(bench.connect().1, 1);
}

#[test]
fn another_portal_group_cannot_say_at_once_that_the_session_is_gone() {
    for (delay, is_believed) in [(0, false), (3000, true)] {
        let mut bench = after_loss_of(OldSession {
            connection_to_end: shared_session().connection_to_end,
            ..old_session(2, true)
        });
        revisit(&mut bench, 2);
        bench.lose(CLOSED);
        assert_eq!(bench.connect().1, 1);
        bench.now = bench.now.after(Millis(delay));
        bench.keeper.handle_errand_answered(bench.now, true);
        assert_eq!(bench.keeper.errand().is_none(), is_believed);
        if !is_believed {
            revisit(&mut bench, 2);
        }
    }
}

#[test]
fn an_announced_wait_delays_the_next_login_and_not_the_probe() {
    let mut bench = Bench::online(0);
    bench.announce(3, [0, 5, 0]);
    bench.keeper.handle_old_session(bench.now, shared_session());
    bench.lose(CLOSED);
    assert_eq!(revisit(&mut bench, 1), 0);
    bench.keeper.handle_errand_answered(bench.now, true);
    assert_eq!(bench.connect(), (5000, 1));
}
