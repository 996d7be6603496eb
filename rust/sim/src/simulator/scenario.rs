// SPDX-License-Identifier: GPL-2.0

//! Defines what a seed decides before the run begins.

mod imitation;

use crate::{
    initiator::{portal, Settings},
    target::{Options, Policy},
};
use proto::{
    login::{DigestChoice, Offer, Preferences},
    params::{Keepalive, Params},
    placement::Placement,
    serial::CmdSn,
    session::{self, Defaults, Route},
    time::Millis,
};
use rand::{seq::SliceRandom, Rng};

/// What befalls single PDUs. Each kind has the faults of those before it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weather {
    Clear,
    /// Data segments are damaged.
    Noisy,
    /// Whole PDUs vanish.
    Lossy,
    /// Headers are damaged, and connections cut without a limit.
    Storm,
}

/// What keeps a connection recovery from succeeding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Logout(Policy),
    Reassign(Policy),
    /// A cut takes the portal away for longer than Time2Retain.
    LongOutage,
    /// The target lets go of tasks before the initiator notices a silent loss.
    ShortRetention,
    ShortPatience,
}

/// How the session comes to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finale {
    /// `iscsictl logout`, after the workload.
    Logout,
    /// `iscsiadm --logout`, after the workload.
    LogoutByIscsid,
    // The others strike at any moment, once the workload has issued this many commands.
    ForcedLogout(u32),
    Shutdown(u32),
    AbandonedNamespace(u32),
}

/// The portal that only sends logins on to the session's own.
const FORWARDER: u16 = 8;

#[derive(Debug)]
pub struct Scenario {
    pub weather: Weather,
    /// Whether connections are cut, above all in the middle of a recovery.
    pub has_cuts: bool,
    /// Whether some of those tell the initiator nothing.
    pub has_silent_cuts: bool,
    pub obstacle: Option<Obstacle>,
    /// Whether connections freeze for a few seconds.
    pub has_stalls: bool,
    /// Whether the user adds and removes connections, and the target asks for logouts.
    pub has_churn: bool,
    /// Whether the user changes the policy, and has the session logged in anew.
    pub has_reconnects: bool,
    /// Whether iscsid is stopped, killed and restarted, and how long it takes over each step.
    pub has_ailing_iscsid: bool,
    pub iscsid_delay_ms: u64,
    /// After how many commands the user has the kernel adopt the session, until that has succeeded.
    pub adoption: Option<u32>,
    /// Whether the user then also waits for an outage.
    pub adopts_in_outage: bool,
    pub finale: Finale,
    /// Whether commands are aborted and units reset.
    pub has_management: bool,
    /// Whether our segment length is declared anew from time to time.
    pub resegments: bool,
    /// Whether the backend holds some writes, for up to several minutes.
    pub has_holds: bool,
    /// Whether leading logins are sent to one portal group after another.
    pub has_redirects: bool,
    /// Whether LUNs lead to somebody else's volume for a while.
    pub has_remaps: bool,
    pub commands: u32,
    pub initiator: Settings,
    pub target: Options,
    pub delay_ms: u64,
    pub jitter_ms: u64,
    pub max_tcp_segment: usize,
}

pub fn one_of<T: Copy>(rng: &mut impl Rng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

/// Lengths that are not whole words or blocks are among them.
pub fn length(rng: &mut impl Rng) -> u32 {
    one_of(rng, &[512, 1024, 1538, 4096, 8192, 65536])
}

/// A sequence number that is about to wrap, in half of all cases.
fn first_number(rng: &mut impl Rng) -> u32 {
    if rng.gen() {
        u32::MAX - rng.gen_range(0..30)
    } else {
        rng.gen()
    }
}

fn draw_settings(rng: &mut impl Rng) -> Settings {
    let digest = |is_on| {
        if is_on {
            DigestChoice::Prefer
        } else {
            DigestChoice::Off
        }
    };
    let mut offer = Offer {
        header_digest: digest(rng.gen()),
        data_digest: digest(rng.gen_ratio(4, 5)),
        ..Offer::default()
    };
    offer.params = Params {
        max_recv_segment: length(rng),
        initial_r2t: rng.gen_ratio(1, 3),
        immediate_data: rng.gen_ratio(2, 3),
        max_outstanding_r2t: rng.gen_range(1..=4),
        ..offer.params
    };
    let any = rng.gen_range(1..=16);
    let connections = one_of(rng, &[1, 1, 1, 2, 2, 3, 4, any, any]);
    let poll_queues = one_of(rng, &[0, 0, 1, 2]).min(connections - 1);
    Settings {
        slots: if rng.gen_ratio(1, 12) {
            48
        } else {
            rng.gen_range(1..=12)
        },
        first_cmd_sn: CmdSn(first_number(rng)),
        offer,
        policy: session::Policy {
            connections: Some(connections - poll_queues),
            poll_queues: Some(poll_queues),
            placement: Some(one_of(rng, &Placement::ALL)),
            time_to_retain: Some(60),
            ..session::Policy::NONE
        },
        defaults: Defaults {
            max_level: one_of(rng, &[0, 1, 1, 2, 2, 2, 2]),
            most_poll_queues: 2,
            ..Defaults::default()
        },
        is_by_iscsid: rng.gen(),
        keepalive: Keepalive {
            interval: Millis(5000),
            timeout: Millis(5000),
        },
        recovery_timeout: rng.gen::<bool>().then_some(Millis::from_secs(120)),
        disks: vec![0, 1],
        ..Settings::default()
    }
}

/// A deep queue behind a slow target would run into SCSI timeouts with no fault at all.
fn draw_target(rng: &mut impl Rng, is_deep: bool) -> Options {
    Options {
        luns: 2,
        is_tape: rng.gen_ratio(1, 3),
        max_recv_segment: length(rng),
        max_burst: length(rng),
        first_burst: length(rng),
        recovery_level: one_of(rng, &[1, 2, 2, 2, 2, 2, 2, 2]),
        time_to_wait: one_of(rng, &[0, 0, 2]),
        time_to_retain: 60,
        max_connections: one_of(rng, &[1, 3, 16, 16, 16, 16]),
        fast_abort: rng.gen(),
        in_order: rng.gen(),
        window: if is_deep {
            64
        } else {
            one_of(rng, &[1, 2, 5, 64, 64])
        },
        first_stat_sn: first_number(rng),
        status_in_data: rng.gen(),
        asks_for_acks: rng.gen(),
        latency_ms: one_of(rng, &[0, 0, 30, 30, 1500]),
        ping_interval_ms: rng.gen_ratio(1, 4).then_some(700),
        resends_all: rng.gen_ratio(1, 3),
        restarts_r2t_sn: rng.gen(),
        rejects_bursts: rng.gen_ratio(1, 5),
        ..Options::default()
    }
}

impl Scenario {
    pub fn draw(rng: &mut impl Rng) -> Self {
        use {Obstacle::*, Weather::*};
        let weather = one_of(rng, &[Clear, Clear, Clear, Noisy, Noisy, Lossy, Storm]);
        let mut initiator = draw_settings(rng);
        let mut target = draw_target(rng, initiator.slots > 12);
        target.is_lossless = weather == Clear;
        // Unlike iscsid, our own login refuses a target that says No to an offer of order.
        let preferences = Preferences {
            max_level: initiator.defaults.max_level,
            ..Preferences::default()
        };
        target.in_order |= initiator
            .offer
            .with_preferences(&preferences)
            .params
            .sequences_in_order;
        initiator.offer.params.pdus_in_order = target.in_order;
        let has_cuts = rng.gen_ratio(3, 5);
        let obstacles = [
            Logout(Policy::Refuse),
            Logout(Policy::Ignore),
            Reassign(Policy::Refuse),
            Reassign(Policy::Ignore),
            LongOutage,
            ShortRetention,
            ShortPatience,
        ];
        let obstacle = (has_cuts && rng.gen_ratio(1, 4)).then(|| one_of(rng, &obstacles));
        match obstacle {
            Some(Logout(policy)) => (target.recovery_logout, target.time_to_retain) = (policy, 5),
            Some(Reassign(policy)) => target.reassign = policy,
            Some(LongOutage | ShortRetention) => target.time_to_retain = 2,
            Some(ShortPatience) => initiator.recovery_timeout = Some(Millis(300)),
            None => {}
        }
        let (connections, is_by_iscsid) = (initiator.policy.total(1), initiator.is_by_iscsid);
        let commands = 60 + u32::from(initiator.slots);
        let moment = rng.gen_range(0..commands);
        let finale = match rng.gen_range(0..16) {
            0 | 1 => Finale::ForcedLogout(moment),
            2 | 3 => Finale::Shutdown(moment),
            4 if !is_by_iscsid => Finale::AbandonedNamespace(moment),
            8.. if is_by_iscsid => Finale::LogoutByIscsid,
            _ => Finale::Logout,
        };
        let mut this = Self {
            weather,
            has_holds: false,
            has_redirects: false,
            has_remaps: false,
            has_cuts,
            has_silent_cuts: has_cuts && (obstacle == Some(ShortRetention) || rng.gen_ratio(1, 3)),
            obstacle,
            has_stalls: rng.gen_ratio(1, 4),
            has_churn: rng.gen_ratio(1, if connections > 1 { 3 } else { 8 }),
            has_reconnects: rng.gen_ratio(1, 8),
            has_ailing_iscsid: is_by_iscsid && rng.gen_ratio(1, 2),
            iscsid_delay_ms: one_of(rng, &[0, 0, 0, 3, 40, 700]),
            adoption: (is_by_iscsid && moment % 4 == 0 && finale != Finale::LogoutByIscsid)
                .then_some(moment / 2),
            adopts_in_outage: moment % 8 == 0,
            finale,
            has_management: weather == Storm || rng.gen_ratio(1, 4),
            resegments: is_by_iscsid
                && connections == 1
                && initiator.defaults.max_level < 2
                && rng.gen_ratio(2, 3),
            commands,
            initiator,
            target,
            delay_ms: one_of(rng, &[1, 5, 50]),
            jitter_ms: one_of(rng, &[0, 3, 40]),
            max_tcp_segment: one_of(rng, &[7, 100, 1448, 1448, 65536]),
        };
        if rng.gen_ratio(2, 5) {
            this.imitate(rng);
        }
        (this.has_churn, this.has_reconnects) = (
            this.has_churn && !this.resegments,
            this.has_reconnects && !this.resegments,
        );
        this.target.redirects_for_good = rng.gen_ratio(1, 4);
        if connections > 1 && !this.has_redirects && rng.gen_ratio(1, 5) {
            this.target.forwarders.insert(FORWARDER, portal(1));
            this.initiator.policy.routes[0] = Some(Route {
                portal: Some(portal(FORWARDER)),
                source: None,
            });
        }
        if this.target.is_tape {
            this.initiator.disks = vec![1];
        }
        this
    }

    /// Whether the faults can cost a connection. Above level 0, damaged data alone must not.
    pub fn may_lose_connection(&self, negotiated: &Params) -> bool {
        self.has_cuts
            || self.has_remaps
            || self.has_failing()
            || match self.weather {
                Weather::Clear => false,
                Weather::Noisy => negotiated.digests.data && negotiated.recovery_level == 0,
                Weather::Lossy | Weather::Storm => true,
            }
    }

    /// Whether every loss of a connection is one that level 2 must recover.
    pub fn is_recoverable(&self, negotiated: &Params) -> bool {
        negotiated.recovery_level == 2
            && self.obstacle.is_none()
            && self.weather <= Weather::Noisy
            && !(self.has_holds || self.has_remaps || self.has_failing())
    }
}
