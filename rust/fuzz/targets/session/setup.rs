// SPDX-License-Identifier: GPL-2.0

//! Holds what an input decides before the session is opened.

use crate::{bench::CONNECTIONS, login::Terms};
use iscsi_fuzz::pick;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use proto::{
    iser::Transport,
    params::Keepalive,
    placement::Placement,
    session::{Defaults, Policy, Route},
    time::Millis,
};
use sim::{
    initiator::{portal, Settings},
    script::SessionScript,
};

/// How many commands the SCSI layer can have at once.
pub const SLOTS: u8 = 4;

/// Returns the session's own route, or one to another portal.
pub fn route(choice: Option<u8>) -> Route {
    Route {
        portal: choice.map(|group| portal(1 + u16::from(group % 3))),
        source: None,
    }
}

#[derive(Arbitrary, Debug)]
pub struct PolicyChoice {
    connections: u8,
    level: u8,
    placement: u8,
    has_poll_queue: bool,
    time_to_retain: u8,
    is_target_mended: bool,
    route: Option<u8>,
}

impl PolicyChoice {
    pub fn policy(&self) -> Policy {
        let poll_queues = u8::from(self.has_poll_queue);
        let mut policy = Policy {
            connections: Some(1 + self.connections % (CONNECTIONS - poll_queues)),
            poll_queues: Some(poll_queues),
            level: pick(&[Some(2), Some(1), Some(0), None], self.level),
            placement: Some(pick(&Placement::ALL, self.placement)),
            time_to_retain: pick(&[None, Some(0), Some(2)], self.time_to_retain),
            is_target_mended: Some(self.is_target_mended),
            ..Policy::NONE
        };
        policy.routes[0] = self.route.map(|group| route(Some(group)));
        policy
    }
}

#[derive(Arbitrary, Debug)]
pub struct Setup {
    pub starts_down: bool,
    pub terms: Terms,
    policy: PolicyChoice,
    is_by_iscsid: bool,
    transport: u8,
    disks: u8,
    max_level: u8,
    has_two_addresses: bool,
    scans: bool,
    pings: bool,
    limits_first_login: bool,
    limits_recovery: bool,
}

impl Setup {
    pub fn settings(&self) -> Settings {
        let transports = [Transport::Tcp, Transport::Iser, Transport::Auto];
        let mut settings = Settings {
            slots: SLOTS.into(),
            portals: (1..=1 + u16::from(self.has_two_addresses)).collect(),
            policy: self.policy.policy(),
            defaults: Defaults {
                max_level: self.max_level % 3,
                most_poll_queues: 1,
                ..Defaults::default()
            },
            is_by_iscsid: self.is_by_iscsid,
            keepalive: Keepalive {
                interval: Millis::from_secs(if self.pings { 5 } else { 0 }),
                timeout: Millis::from_secs(5),
            },
            recovery_timeout: self.limits_recovery.then_some(Millis::from_secs(8)),
            disks: (0..u16::from(self.disks % 3)).collect(),
            ..SessionScript::settings(1)
        };
        // iscsid names one transport when it makes a session, and so cannot ask for a fallback.
        let choices = if self.is_by_iscsid { 2 } else { 3 };
        let options = &mut settings.options;
        options.transport = pick(&transports[..choices], self.transport);
        options.scans = self.scans;
        options.first_login_timeout = self.limits_first_login.then_some(Millis::from_secs(15));
        settings
    }
}
