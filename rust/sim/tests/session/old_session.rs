// SPDX-License-Identifier: GPL-2.0

//! Tests the logins that only serve to end an old session.

use super::*;
use proto::command::Direction;

const NO_SUCH_SESSION: u16 = 0x020a;
const TOO_MANY_CONNECTIONS: u16 = 0x0206;

/// A session that has been redirected to this portal group, with Time2Wait at two seconds.
fn online_in(group: u16, settings: Settings, alias: &str) -> Bench {
    let connections = settings.policy.count(1);
    let mut bench = Bench::new(
        settings,
        &[("DefaultTime2Wait", "2"), ("TargetAlias", alias)],
    );
    if group != 1 {
        bench.connect();
        bench.redirect(group, false);
    }
    for _ in 0..connections {
        bench.connect();
        bench.log_in();
    }
    bench
}

fn lose_with(mut bench: Bench, direction: Direction) -> Bench {
    bench.script.try_submit(0, 0, direction, 512).unwrap();
    bench.script.transmit(0);
    bench.script.cut(0);
    bench
}

/// LIO cannot reinstate a session that has had two connections.
fn shared_session_in(group: u16) -> Bench {
    online_in(group, with_connections(2, settings()), "LIO Target")
}

/// Whether the next connect is for a login to the old session. That login is refused with `status`.
fn probes(bench: &mut Bench, status: u16) -> (u64, u16, bool) {
    let (waited, group) = bench.connect();
    (waited, group, bench.refuse(status).tsih() != 0)
}

#[test]
fn only_writes_behind_a_redirect_are_worth_a_login_of_their_own() {
    for (group, direction) in [(1, Direction::Write), (2, Direction::Read)] {
        assert_eq!(
            lose_with(online_in(group, settings(), "x"), direction).connect(),
            (2000, 1)
        );
    }
    let mut bench = lose_with(online_in(2, settings(), "x"), Direction::Write);
    assert_eq!(bench.connect(), (0, 2));
    bench.log_in();
    assert_eq!(
        (bench.activity(), bench.connect()),
        (Activity::Waiting, (1000, 1))
    );
}

#[test]
fn an_old_portal_that_is_gone_leaves_the_writes_to_the_gate() {
    let mut bench = lose_with(online_in(2, settings(), "x"), Direction::Write);
    assert_eq!(bench.connect().1, 2);
    bench.fail(REFUSED);
    assert_eq!(bench.connect().1, 1);
    bench.log_in();
    assert_eq!(bench.activity(), Activity::LoggedIn);
}

#[test]
fn a_shared_session_is_probed_at_once_and_until_it_is_gone() {
    let mut bench = lose_with(shared_session_in(1), Direction::Write);
    let statuses = [
        TOO_MANY_CONNECTIONS,
        TOO_MANY_CONNECTIONS,
        NO_SUCH_SESSION,
        0x0301,
    ];
    let expected = [
        (0, 1, true),
        (100, 1, true),
        (100, 1, true),
        (1800, 1, false),
    ];
    assert_eq!(statuses.map(|status| probes(&mut bench, status)), expected);
}

#[test]
fn connects_that_fail_do_not_use_the_probes_up() {
    let mut bench = lose_with(shared_session_in(1), Direction::Write);
    for _ in 0..30 {
        bench.connect();
        bench.fail(REFUSED);
    }
    assert!(probes(&mut bench, NO_SUCH_SESSION).2);
}

#[test]
fn a_session_that_never_goes_does_not_keep_the_next_away_for_ever() {
    let mut bench = lose_with(shared_session_in(1), Direction::Write);
    let count = (0..100)
        .take_while(|_| probes(&mut bench, TOO_MANY_CONNECTIONS).2)
        .count();
    assert_eq!(count, 20);
}

#[test]
fn another_portal_group_cannot_say_at_once_that_the_session_is_gone() {
    for (delay, next) in [(0, (2, true)), (3000, (1, false))] {
        let mut bench = lose_with(shared_session_in(2), Direction::Write);
        assert_eq!(bench.connect().1, 2);
        bench.fail(CLOSED);
        assert_eq!(bench.connect().1, 1);
        bench.script.wait(delay);
        bench.refuse(NO_SUCH_SESSION);
        let (_, group, is_probe) = probes(&mut bench, 0x0301);
        assert_eq!((group, is_probe), next);
    }
}

#[test]
fn an_announced_wait_delays_the_next_login_and_not_the_probe() {
    let mut bench = shared_session_in(1);
    bench.announce(3, [0, 5, 0]);
    assert_eq!(probes(&mut bench, NO_SUCH_SESSION), (0, 1, true));
    assert_eq!(bench.connect(), (5000, 1));
}

#[test]
fn even_a_forced_removal_gives_the_probe_three_seconds() {
    let mut bench = shared_session_in(1);
    bench.handle(Event::Remove { is_forced: true }).unwrap();
    assert_eq!((bench.connect().0, bench.close()), (0, 3000));
    assert!(bench.is_destroyed());
}

#[test]
fn a_request_of_iscsids_does_not_send_the_probe_to_the_portal() {
    let mut bench = lose_with(shared_session_in(2), Direction::Write);
    probes(&mut bench, TOO_MANY_CONNECTIONS);
    let initiator = &mut bench.script.initiator;
    initiator.shared.now.set(initiator.now().after(Millis(100)));
    bench
        .handle(Event::Policy(None, settings().defaults))
        .unwrap();
    assert_eq!(bench.connect().1, 2);
}

#[test]
fn the_probe_avoids_the_route_whose_drop_was_announced() {
    let mut bench = online_in(1, with_route_to(5, settings()), "LIO Target");
    bench.announce(2, [0, 0, 0]);
    assert_eq!(probes(&mut bench, NO_SUCH_SESSION), (0, 5, true));
}

#[test]
fn a_join_that_is_lost_at_its_last_request_ends_a_session_only_on_lio() {
    for (alias, trouble) in ["LIO Target", "x"]
        .into_iter()
        .flat_map(|alias| [(alias, CLOSED), (alias, Trouble::LoginTimeout)])
    {
        let mut bench = Bench::online(with_connections(2, settings()), &[("TargetAlias", alias)]);
        bench.connect();
        bench.end_connect(Ok(()));
        let request = bench.script.next_login_request(1).unwrap();
        if request.bhs[1] == 0x81 {
            let response = Pdu::new(opcode::LOGIN_RESPONSE, 0x81, request.itt())
                .with_bytes(8, &request.bhs[8..16])
                .with_data(text(&[("AuthMethod", "None".to_string())]));
            bench.script.reply(1, response);
            assert_eq!(bench.script.next_login_request(1).unwrap().bhs[1], 0x87);
        }
        match trouble {
            CLOSED => bench.script.cut(1),
            _ => _ = bench.close(),
        }
        let losses = Vec::from_iter((alias != "x").then_some(Some(trouble)));
        assert_eq!(bench.script.losses, losses);
    }
}

#[test]
fn lio_gets_to_close_the_connections_of_a_shared_session_after_its_logout() {
    let cases = [
        ("LIO Target", 2, true),
        ("LIO Target", 1, false),
        ("x", 2, false),
    ];
    for (alias, connections, must_wait) in cases {
        let mut bench = online_in(1, with_connections(connections, settings()), alias);
        bench.handle(Event::Reconnect).unwrap();
        bench.script.wait(100);
        let logout = bench.script.transmit(0).pop().unwrap();
        assert_eq!(logout.bhs[..2], [0x46, 0x80]);
        bench.script.outputs.clear();
        let response = Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, logout.itt());
        bench.script.reply(0, response);
        let outputs = bench.script.outputs.iter().map(|&(_, output)| output);
        let mut before_closes = outputs.take_while(|output| !matches!(output, Output::Close(_)));
        assert_eq!(
            before_closes.any(|it| it == Output::AwaitDisconnects),
            must_wait
        );
    }
}
