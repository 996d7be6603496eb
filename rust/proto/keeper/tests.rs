// SPDX-License-Identifier: GPL-2.0

mod errands;
mod fallback;

use super::*;
use crate::{
    login::Status,
    pdu::{opcode, FINAL},
};
use proptest::{collection::vec, prelude::*, test_runner::TestRunner};

const REFUSED: Option<Trouble> = Some(Trouble::Connect(111));

fn portal(port: u16) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, 1], port))
}

fn refusal(status: u16) -> Option<Trouble> {
    Some(Trouble::Login(LoginError::Refused(Status(status))))
}

/// A keeper in virtual time.
struct Bench {
    keeper: Keeper,
    now: Instant,
    facts: Facts,
}

impl Bench {
    fn new(ports: &[u16]) -> Self {
        let (portals, policy) = (
            ports.iter().copied().map(portal).collect(),
            Policy {
                scans: false,
                ..Policy::default()
            },
        );
        Self {
            keeper: Keeper::for_kernel(Instant(0), portals, policy),
            now: Instant(0),
            facts: Facts::default(),
        }
    }

    fn online(time_to_wait: u32) -> Self {
        let mut this = Self::new(&[1]);
        this.connect();
        this.log_in(time_to_wait);
        this
    }

    /// A session of iscsid's, whose connection has just been lost.
    fn lost_by_daemon(is_daemon_silent: bool) -> Self {
        let mut this = Self {
            keeper: Keeper::for_daemon(Instant(0), Transport::Tcp),
            ..Self::new(&[])
        };
        this.keeper.handle_daemon_bind(this.now, portal(1));
        this.keeper.handle_login(Millis(0));
        this.now = Instant(1000);
        this.lose(Some(Trouble::Lost(Failure::Closed)));
        this.facts.is_daemon_silent = is_daemon_silent;
        this
    }

    /// The next action, with the milliseconds until then.
    fn next(&mut self) -> Option<(u64, Action)> {
        let start = self.now;
        (0..200_000).find_map(|waited| {
            self.now = start.after(Millis(waited));
            self.keeper
                .poll(self.now, self.facts)
                .map(|action| (waited, action))
        })
    }

    fn connect(&mut self) -> (u64, u16) {
        match self.next() {
            Some((waited, Action::Connect(address))) => (waited, address.port()),
            other => panic!("{other:?}"),
        }
    }

    fn log_in(&mut self, time_to_wait: u32) {
        assert!(self.keeper.handle_connected(self.now));
        self.keeper.handle_login(Millis::from_secs(time_to_wait));
        self.now = self.now.after(Millis(1000));
    }

    fn lose(&mut self, trouble: Option<Trouble>) {
        self.keeper.handle_loss(self.now, trouble);
    }

    fn announce(&mut self, event: u8, [first, second, third]: [u8; 3]) {
        let mut bhs = Bhs::new(opcode::ASYNC_MESSAGE, FINAL);
        bhs.set::<36, 8>([event, 0, 0, first, 0, second, 0, third]);
        assert!(self.keeper.handle_pdu(self.now, &bhs, &[]));
    }
}

#[test]
fn a_reconnect_waits_as_negotiated_and_then_backs_off() {
    for (time_to_wait, trouble, longest) in [
        (0, REFUSED, 4000),
        (2, refusal(0x0301), 4000),
        (0, refusal(0x0201), 30_000),
    ] {
        let mut bench = Bench::online(time_to_wait);
        bench.lose(Some(Trouble::Lost(Failure::Closed)));
        let waits = [(); 12].map(|()| {
            let (waited, _) = bench.connect();
            bench.lose(trouble);
            waited
        });
        assert_eq!(waits[..4], [u64::from(time_to_wait) * 1000, 100, 200, 400]);
        assert_eq!(waits[11], longest);
    }
}

#[test]
fn a_first_login_ends_the_session_when_it_is_refused_or_its_time_is_up() {
    for (trouble, seconds) in [(refusal(0x0203), 0), (refusal(0x0301), 15), (REFUSED, 15)] {
        let mut bench = Bench::new(&[1]);
        while let Some((_, Action::Connect(_))) = bench.next() {
            bench.lose(trouble);
        }
        assert_eq!(
            (bench.keeper.activity(), bench.now),
            (Activity::Removing, Instant(seconds * 1000))
        );
        assert_eq!(bench.next(), None);
        bench.facts.are_disks_gone = true;
        assert_eq!(bench.next(), Some((0, Action::Destroy)));
    }
}

#[test]
fn addresses_take_turns_only_until_one_has_worked() {
    let mut bench = Bench::new(&[1, 2, 3]);
    assert_eq!(bench.connect().1, 1);
    bench.lose(REFUSED);
    assert_eq!(bench.connect().1, 2);
    bench.log_in(0);
    for _ in 0..3 {
        bench.lose(REFUSED);
        assert_eq!(bench.connect().1, 2);
    }
}

#[test]
fn a_temporary_redirect_is_forgotten_and_a_permanent_one_takes_turns() {
    for (is_permanent, ports) in [(false, [1, 1, 1]), (true, [2, 1, 2])] {
        let mut bench = Bench::new(&[1]);
        bench.connect();
        bench
            .keeper
            .handle_redirect(bench.now, portal(2), is_permanent)
            .unwrap();
        assert_eq!(bench.connect(), (0, 2));
        bench.log_in(0);
        let mut retry = |()| {
            bench.lose(REFUSED);
            bench.connect().1
        };
        assert_eq!([(); 3].map(&mut retry), ports);
    }
    let mut keeper = Bench::new(&[1]).keeper;
    let followed =
        (0..100).take_while(|_| keeper.handle_redirect(Instant(0), portal(2), false).is_ok());
    assert_eq!(followed.count(), 8);
}

#[test]
fn a_logout_request_is_met_in_time_and_the_next_login_is_immediate() {
    let mut bench = Bench::online(2);
    bench.announce(1, [0, 0, 2]);
    assert_eq!(bench.next(), Some((0, Action::Drain)));
    assert_eq!(bench.next(), Some((1000, Action::Logout(logout_request()))));
    bench
        .keeper
        .handle_pdu(bench.now, &Bhs::new(opcode::LOGOUT_RESPONSE, FINAL), &[]);
    assert_eq!(
        bench.next(),
        Some((0, Action::Disconnect(Some(Trouble::LogoutRequested))))
    );
    bench.lose(Some(Trouble::LogoutRequested));
    assert_eq!(bench.connect().0, 0);
}

#[test]
fn iscsid_is_asked_to_log_out_and_not_to_negotiate() {
    let shown = |opcode, event| {
        let mut bhs = Bhs::new(opcode, FINAL);
        bhs.set::<36, 1>([event]);
        for_daemon(bhs).byte::<36>()
    };
    assert_eq!(shown(opcode::ASYNC_MESSAGE, 4), 1);
    assert_eq!(shown(opcode::ASYNC_MESSAGE, 3), 3);
    assert_eq!(shown(opcode::LOGIN_RESPONSE, 4), 4);
}

#[test]
fn an_announced_drop_brings_its_own_wait() {
    let mut bench = Bench::online(0);
    bench.announce(2, [9, 7, 0]);
    assert_eq!(bench.next(), None);
    bench.announce(3, [0, 7, 0]);
    assert_eq!(
        bench.next(),
        Some((0, Action::Disconnect(Some(Trouble::Dropped))))
    );
    bench.lose(Some(Trouble::Dropped));
    assert_eq!(bench.connect().0, 7000);
}

#[test]
fn a_silent_daemon_is_replaced_soon_and_gets_its_session_back() {
    let mut bench = Bench::lost_by_daemon(true);
    assert_eq!(bench.connect(), (2000, 1));
    assert!(bench.keeper.handle_connected(bench.now));
    let request = Bhs::new(opcode::LOGIN_REQUEST, 0);
    assert!(!bench.keeper.handle_daemon_request(bench.now, &request));
    bench.keeper.handle_daemon_stop(bench.now, true);
    bench.keeper.handle_daemon_bind(bench.now, portal(1));
    assert!(bench.keeper.handle_daemon_request(bench.now, &request));
    assert!(!bench
        .keeper
        .handle_pdu(bench.now, &Bhs::new(opcode::LOGIN_RESPONSE, 0), &[]));
    assert_eq!(
        bench.next(),
        Some((10_000, Action::Disconnect(Some(Trouble::DaemonSilent))))
    );
}

#[test]
fn a_daemon_at_work_gets_its_chance_after_the_portal_is_back() {
    let mut bench = Bench::lost_by_daemon(false);
    assert_eq!(bench.connect().0, 10_000);
    bench.lose(REFUSED);
    bench.connect();
    assert!(!bench.keeper.handle_connected(bench.now));
    assert_eq!(bench.connect().0, 10_000);
    assert!(bench.keeper.handle_connected(bench.now));
}

#[test]
fn a_session_that_is_down_is_removed_only_by_force() {
    let mut bench = Bench::online(0);
    bench.announce(1, [0, 0, 9]);
    assert_eq!(bench.next(), Some((0, Action::Drain)));
    assert!(!bench.keeper.handle_removal(false));
    bench.lose(REFUSED);
    assert!(!bench.keeper.handle_removal(false) && bench.keeper.handle_removal(true));
    assert_eq!(bench.next(), Some((0, Action::RemoveDisks)));
}

#[test]
fn a_shutdown_waits_five_seconds_for_a_login() {
    let mut bench = Bench::lost_by_daemon(false);
    assert!(bench.keeper.handle_shutdown(bench.now));
    assert_eq!(bench.connect().0, 0);
    assert!(bench.keeper.handle_connected(bench.now));
    assert!(!bench.keeper.handle_shutdown(bench.now.after(Millis(5000))));
}

/// The test keeps its own record of who has a socket, as the driver does.
#[test]
fn one_party_logs_in_at_a_time_and_force_ends_any_state() {
    let check = |inputs: Vec<(u8, u16)>| {
        let (mut bench, mut link) = (Bench::lost_by_daemon(true), None);
        let settle = |bench: &mut Bench, link: &mut Option<Owner>| {
            for _ in 0..8 {
                match bench.keeper.poll(bench.now, bench.facts) {
                    None => return false,
                    Some(Action::Connect(_)) => assert_eq!(link.replace(Owner::Kernel), None),
                    Some(Action::Disconnect(trouble)) => {
                        *link = None;
                        bench.lose(trouble);
                    }
                    Some(Action::Destroy) => return link.is_none(),
                    Some(_) => {}
                }
            }
            panic!("the keeper does not come to rest");
        };
        for (input, pause) in inputs {
            bench.now = bench.now.after(Millis(pause.into()));
            let (now, keeper) = (bench.now, &mut bench.keeper);
            match (input, keeper.activity()) {
                (0, _) => {
                    keeper.handle_daemon_stop(now, true);
                    keeper.handle_daemon_bind(now, portal(1));
                    link = Some(Owner::Daemon);
                }
                (1, _)
                    if keeper.handle_daemon_request(now, &Bhs::new(opcode::LOGIN_REQUEST, 0)) =>
                {
                    prop_assert_eq!(link, Some(Owner::Daemon))
                }
                (2, _) if link.take().is_some() => keeper.handle_loss(now, REFUSED),
                (3, _) => bench.facts.is_daemon_silent ^= true,
                (4, _) => keeper.handle_reconnect(now),
                (5.., Activity::Connecting) => link = link.filter(|_| keeper.handle_connected(now)),
                (5.., Activity::LoggingIn) => keeper.handle_login(Millis(0)),
                _ => {}
            }
            settle(&mut bench, &mut link);
        }
        bench.facts.are_disks_gone = bench.keeper.handle_removal(true);
        prop_assert!(settle(&mut bench, &mut link));
        Ok(())
    };
    TestRunner::deterministic()
        .run(&vec((0..8u8, 0..6000u16), 0..60), check)
        .unwrap();
}

#[test]
fn iscsids_overreaching_session_logs_out_once_its_scan_has_begun() {
    for (has_commands, wait) in [(true, 0), (false, DRAIN_LIMIT.0)] {
        let mut bench = Bench::lost_by_daemon(false);
        bench.keeper.handle_daemon_bind(bench.now, portal(1));
        bench.keeper.handle_login(Millis(0));
        bench.facts = Facts {
            is_quiet: true,
            is_overreaching: true,
            has_commands,
            ..Facts::default()
        };
        assert_eq!(bench.next(), Some((0, Action::Drain)));
        assert_eq!(bench.next(), Some((wait, Action::Logout(logout_request()))));
    }
}
