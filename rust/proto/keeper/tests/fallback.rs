// SPDX-License-Identifier: GPL-2.0

//! The choice between RDMA and TCP.

use super::*;
use crate::iser::Fault;

const REJECTED: Option<Trouble> = Some(Trouble::Rdma(Fault::Rejected(8)));
const LOST: Option<Trouble> = Some(Trouble::Lost(Failure::Rdma(Fault::DeviceRemoved)));

/// Each ends an attempt over RDMA, before or after it has connected.
const OF_RDMA: [(Option<Trouble>, bool); 5] = [
    (REJECTED, false),
    (Some(Trouble::ConnectTimeout), false),
    (Some(Trouble::Rdma(Fault::NoDevice)), false),
    (Some(Trouble::Rdma(Fault::Unsuitable("keys"))), false),
    (Some(Trouble::Login(LoginError::RdmaDeclined)), true),
];

impl Bench {
    /// In its first attempt, which is over RDMA.
    fn connecting(transport: Transport, ports: &[u16]) -> Self {
        let mut this = Self::new(ports);
        this.keeper.policy.transport = transport;
        assert_eq!(this.attempt(), (0, true));
        this
    }

    /// The milliseconds until the next attempt, and whether it is over RDMA.
    fn attempt(&mut self) -> (u64, bool) {
        (self.connect().0, self.keeper.uses_rdma())
    }

    fn fail(&mut self, (trouble, has_connected): (Option<Trouble>, bool)) {
        assert!(!has_connected || self.keeper.handle_connected(self.now));
        self.lose(trouble);
    }
}

#[test]
fn iser_never_falls_back() {
    let mut bench = Bench::connecting(Transport::Iser, &[1]);
    bench.log_in(0);
    bench.lose(LOST);
    for failure in OF_RDMA {
        assert!(bench.attempt().1);
        bench.fail(failure);
        assert_eq!(bench.keeper.fallback(), None);
    }
    assert!(bench.attempt().1);
}

#[test]
fn a_connect_gets_the_login_timeout_only_if_tcp_cannot_take_over() {
    for (transport, limit) in [(Transport::Iser, 15_000), (Transport::Auto, 5000)] {
        let mut bench = Bench::connecting(transport, &[1]);
        let timeout = Action::Disconnect(Some(Trouble::ConnectTimeout));
        assert_eq!(bench.next(), Some((limit, timeout)));
    }
}

#[test]
fn auto_falls_back_at_once_to_the_same_portal_and_says_why() {
    for failure in OF_RDMA {
        let mut bench = Bench::connecting(Transport::Auto, &[1, 2]);
        bench.fail(failure);
        assert_eq!(bench.connect(), (0, 1));
        bench.log_in(0);
        assert!(!bench.keeper.uses_rdma());
        assert_eq!(bench.keeper.fallback(), failure.0);
    }
}

#[test]
fn auto_falls_back_when_rdma_has_taken_all_of_the_first_logins_time() {
    let mut bench = Bench::connecting(Transport::Auto, &[1]);
    assert!(bench.keeper.handle_connected(bench.now));
    let timeout = Some(Trouble::LoginTimeout);
    assert_eq!(bench.next(), Some((15_000, Action::Disconnect(timeout))));
    bench.lose(timeout);
    assert_eq!(bench.attempt(), (0, false));
    bench.lose(REFUSED);
    assert_eq!(bench.next(), Some((0, Action::RemoveDisks)));
}

#[test]
fn auto_does_not_take_a_refused_authentication_to_tcp() {
    let mut bench = Bench::connecting(Transport::Auto, &[1]);
    bench.fail((refusal(0x0201), true));
    assert_eq!(bench.next(), Some((0, Action::RemoveDisks)));

    let mut bench = Bench::connecting(Transport::Auto, &[1]);
    bench.log_in(0);
    bench.lose(None);
    assert_eq!(bench.attempt(), (0, true));
    bench.fail((refusal(0x0201), true));
    assert_eq!(bench.attempt(), (100, true));
}

#[test]
fn a_live_session_goes_on_over_tcp_and_tries_rdma_at_the_next_reconnect() {
    let mut bench = Bench::connecting(Transport::Auto, &[1]);
    bench.log_in(0);
    bench.lose(LOST);
    assert_eq!(bench.attempt(), (0, false));
    bench.log_in(0);
    assert_eq!((bench.next(), bench.keeper.fallback()), (None, LOST));
    bench.lose(Some(Trouble::Lost(Failure::Closed)));
    assert_eq!(bench.attempt(), (0, true));
    assert_eq!(bench.keeper.fallback(), None);
}

#[test]
fn auto_alternates_and_backs_off_while_both_are_down() {
    let mut bench = Bench::connecting(Transport::Auto, &[1]);
    bench.log_in(0);
    bench.lose(LOST);
    for pause in [100, 200, 400, 800, 1600, 3200, 4000, 4000] {
        assert_eq!(bench.attempt(), (0, false));
        bench.lose(REFUSED);
        assert_eq!(bench.attempt(), (pause, true));
        bench.lose(REJECTED);
    }
}
