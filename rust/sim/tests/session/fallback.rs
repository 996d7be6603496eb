// SPDX-License-Identifier: GPL-2.0

//! Tests the choice between RDMA and TCP.

use super::*;
use proto::{
    iser::{Fault, Transport},
    session::{ConnectionActivity, Notice},
};

const REJECTED: Trouble = Trouble::Rdma(Fault::Rejected(8));

/// Each ends a connect by RDMA.
const OF_RDMA: [Trouble; 4] = [
    REJECTED,
    Trouble::ConnectTimeout,
    Trouble::Rdma(Fault::NoDevice),
    Trouble::Rdma(Fault::Unsuitable("keys")),
];

impl Bench {
    /// In its first attempt, which is over RDMA.
    fn connecting(transport: Transport, keys: &[(&str, &str)]) -> Self {
        let mut settings = Settings {
            portals: vec![1, 2],
            ..settings()
        };
        settings.options.transport = transport;
        let mut this = Self::new(settings, keys);
        assert_eq!(this.attempt(), (0, true));
        this
    }

    /// The milliseconds until the next attempt, and whether it is over RDMA.
    fn attempt(&mut self) -> (u64, bool) {
        (self.connect().0, self.caller == Caller::KernelByRdma)
    }

    fn lose_device(&mut self) {
        let failure = Failure::Rdma(Fault::DeviceRemoved);
        self.script
            .initiator
            .datamover(Cid::LEADING)
            .connection()
            .handle_failure(failure);
    }

    /// Why it uses TCP, if it could use RDMA.
    fn fallback(&self) -> Option<Trouble> {
        let session = &self.script.initiator.session;
        Some(
            session
                .history()
                .last_error
                .filter(|_| session.has_fallen_back())?
                .0,
        )
    }
}

#[test]
fn iser_never_falls_back() {
    let mut bench = Bench::connecting(Transport::Iser, &[]);
    bench.log_in();
    bench.lose_device();
    for trouble in OF_RDMA {
        assert!(bench.attempt().1);
        bench.fail(trouble);
        assert_eq!(bench.fallback(), None);
    }
    assert!(bench.attempt().1);
}

#[test]
fn fifty_milliseconds_follow_each_login_response_over_rdma() {
    let mut bench = Bench::connecting(Transport::Iser, &[]);
    bench.end_connect(Ok(()));
    let mut times = Vec::new();
    for _ in 0..200 {
        times.extend(bench.script.serve_login(0).iter().map(|_| bench.now()));
        bench.script.wait(1);
    }
    let (started, output) = *bench.script.outputs.last().unwrap();
    assert!(matches!(output, Output::Notice(Notice::LoggedIn { .. })));
    assert_eq!((times, started), (vec![0, 50], 100));
}

#[test]
fn a_refusal_over_rdma_is_not_acted_on_any_sooner() {
    let mut bench = Bench::connecting(Transport::Iser, &[]);
    bench.refuse(0x0301);
    assert_eq!(bench.close(), 50);
}

#[test]
fn a_connect_gets_the_login_timeout_only_if_tcp_cannot_take_over() {
    for (transport, limit) in [(Transport::Iser, 15_000), (Transport::Auto, 5000)] {
        assert_eq!(Bench::connecting(transport, &[]).close(), limit);
    }
}

#[test]
fn auto_falls_back_at_once_to_the_same_portal_and_says_why() {
    for trouble in OF_RDMA {
        let mut bench = Bench::connecting(Transport::Auto, &[]);
        bench.fail(trouble);
        assert_eq!(
            (bench.connect(), bench.caller),
            ((0, 1), Caller::KernelByTcp)
        );
        bench.log_in();
        assert_eq!(
            (bench.activity(), bench.fallback()),
            (Activity::LoggedIn, Some(trouble))
        );
    }
}

#[test]
fn auto_falls_back_from_a_target_that_declines_rdma() {
    let mut bench = Bench::connecting(Transport::Auto, &[("RDMAExtensions", "No")]);
    bench.log_in();
    assert!(!bench.attempt().1);
    assert_eq!(
        bench.fallback(),
        Some(Trouble::Login(proto::login::LoginError::RdmaDeclined))
    );
}

#[test]
fn auto_falls_back_when_rdma_has_taken_all_of_the_first_logins_time() {
    let mut bench = Bench::connecting(Transport::Auto, &[]);
    bench.end_connect(Ok(()));
    assert_eq!(bench.attempt(), (15_000, false));
    bench.fail(REFUSED);
    assert!(bench.is_destroyed());
}

#[test]
fn auto_does_not_take_a_refused_authentication_to_tcp() {
    let mut bench = Bench::connecting(Transport::Auto, &[]);
    bench.refuse(0x0201);
    bench.script.wait(50);
    assert!(bench.is_destroyed());

    let mut bench = Bench::connecting(Transport::Auto, &[]);
    bench.log_in();
    bench.handle(Event::ResetSession).unwrap();
    assert_eq!(bench.attempt(), (0, true));
    bench.refuse(0x0201);
    assert_eq!(bench.attempt(), (50 + 100, true));
}

#[test]
fn a_live_session_goes_on_over_tcp_and_tries_rdma_at_the_next_reconnect() {
    let mut bench = Bench::connecting(Transport::Auto, &[]);
    bench.log_in();
    bench.lose_device();
    assert_eq!(bench.attempt(), (0, false));
    bench.log_in();
    assert_eq!(
        bench.fallback(),
        Some(Trouble::Lost(Failure::Rdma(Fault::DeviceRemoved)))
    );
    bench.script.cut(0);
    assert_eq!((bench.attempt(), bench.fallback()), ((0, true), None));
}

#[test]
fn auto_alternates_and_backs_off_while_both_are_down() {
    let mut bench = Bench::connecting(Transport::Auto, &[]);
    bench.log_in();
    bench.lose_device();
    for pause in [100, 200, 400, 800, 1600, 3200, 4000, 4000] {
        assert_eq!(bench.attempt(), (0, false));
        bench.fail(REFUSED);
        assert_eq!(bench.attempt(), (pause, true));
        bench.fail(REJECTED);
    }
}

#[test]
fn lio_gets_one_connection_over_rdma_and_several_after_a_fall_back() {
    let mut settings = with_connections(2, settings());
    settings.options.transport = Transport::Auto;
    let mut bench = Bench::new(settings, &[("TargetAlias", "LIO Target")]);
    assert_eq!(bench.attempt(), (0, true));
    bench.log_in();
    let second = |bench: &Bench| {
        bench
            .script
            .initiator
            .session
            .describe(Cid::new(1).unwrap())
            .unwrap()
            .0
    };
    assert_eq!(second(&bench), ConnectionActivity::NotGranted);
    bench.lose_device();
    for _ in 0..2 {
        assert!(!bench.attempt().1);
        bench.log_in();
    }
    assert_eq!(second(&bench), ConnectionActivity::LoggedIn);
}
