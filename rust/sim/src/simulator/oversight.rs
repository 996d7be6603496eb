// SPDX-License-Identifier: GPL-2.0

//! Checks when and where a session connects, and who logs it in. No target could judge that.

use super::scenario::Scenario;
use crate::initiator::{Caller, Initiator, Output};
use proto::{
    cid::{Cid, PerConnection},
    command::Command,
    session::{Notice, Owner, Policy},
    trouble::Trouble,
};
use std::net::SocketAddr;

/// The least time from a connect that fails to the next, which doubles with each refused one up to the second.
const LEAST_PAUSE: u64 = 100;
const LONGEST_PAUSE: u64 = 4000;

/// How long an iscsid that is at work has the next login to itself.
const ISCSIDS_HEAD_START: u64 = 10_000;

#[derive(Clone, Copy, Default)]
struct Attempts {
    /// No connect of the kernel's may begin before then.
    not_before: u64,
    /// When its latest one began.
    began: Option<u64>,
    refused_in_a_row: u32,
}

#[derive(Default)]
pub struct Oversight {
    attempts: PerConnection<Attempts>,
    /// The connection that was closed last, which a redirect is about.
    closed: Cid,
    /// Where a connection has to go next.
    redirects: PerConnection<Option<SocketAddr>>,
    /// When the Time2Wait after the session's loss is over.
    respite_until: u64,
    /// Whether the user or a shutdown has ever cut the waits short.
    is_urged: bool,
    /// Until then, the session may not have noticed the shutdown that cuts its next wait short.
    shutdown_unnoticed_until: u64,
    /// The number of connections that a changed policy asks for, and whether a login has begun since.
    policy: Option<(usize, bool)>,
    /// Where the latest connect has gone.
    peer: Option<SocketAddr>,
    /// Where the latest session has logged in, until a connect goes there after its loss.
    unvisited_home: Option<SocketAddr>,
    /// When the session was lost, until its next login.
    down_since: Option<u64>,
    has_lost_writes: bool,
}

impl Oversight {
    pub fn note_urge(&mut self) {
        (self.is_urged, self.respite_until, self.attempts) = (true, 0, PerConnection::default());
    }

    pub fn note_shutdown(&mut self, now: u64) {
        self.note_urge();
        self.shutdown_unnoticed_until = now + 500;
    }

    pub fn note_policy(&mut self, policy: &Policy) {
        self.policy = Some((policy.total(1), false));
    }

    /// Policies no longer apply, and iscsid may have got its login in before the old session's end.
    pub fn note_adoption(&mut self) {
        (self.policy, self.unvisited_home) = (None, None);
    }

    pub fn note_disrupted(&mut self, command: &Command) {
        self.has_lost_writes |= self.down_since.is_some() && command.may_change_medium();
    }

    /// The CID has been given to a new connection, or to one with other settings.
    pub fn forget(&mut self, cid: Cid) {
        (self.attempts[cid], self.redirects[cid]) = Default::default();
    }

    /// `time_to_wait` is what the session's last login has agreed, in milliseconds.
    pub fn check(
        &mut self,
        now: u64,
        output: Output,
        scenario: &Scenario,
        initiator: &Initiator,
        time_to_wait: u64,
    ) {
        match output {
            Output::Connect(cid, peer, caller) => {
                // Without redirects or a known target, the kernel has no old session to end.
                let is_iscsids_turn = scenario.initiator.is_by_iscsid
                    && !(scenario.has_ailing_iscsid || scenario.has_redirects || self.is_urged)
                    && scenario.target.like.is_none()
                    && self
                        .down_since
                        .is_some_and(|since| now < since + ISCSIDS_HEAD_START);
                assert!(
                    caller == Caller::Iscsid || !is_iscsids_turn,
                    "the kernel has not waited for iscsid"
                );
                self.check_connect(now, cid, peer, caller)
            }
            Output::Close(cid) => (self.closed, self.redirects[cid]) = (cid, None),
            Output::Notice(Notice::Redirected(to)) => {
                // The login that ends an old session may give up at a redirect.
                self.redirects[self.closed] = initiator.session.is_logged_in().then_some(to);
            }
            // Neither the new settings nor the old wait out the failures of the others.
            Output::Exchanged | Output::Notice(Notice::Changed(Some(_))) => {
                self.forget(Cid::LEADING)
            }
            Output::Notice(Notice::LoginFailed { trouble, .. }) => {
                self.note_failure(now, Cid::LEADING, Some(trouble))
            }
            Output::Notice(Notice::ConnectionDown { cid, trouble, .. }) => {
                self.note_failure(now, cid, trouble)
            }
            Output::Notice(Notice::ConnectionUp(cid)) => self.attempts[cid].refused_in_a_row = 0,
            Output::Notice(Notice::SessionDown(trouble)) => {
                self.down_since = Some(now);
                self.note_failure(now, Cid::LEADING, None);
                Cid::all().skip(1).for_each(|cid| self.forget(cid));
                self.redirects[Cid::LEADING] = None;
                let is_unexpected = matches!(trouble, Some(Trouble::Lost(_))) && !self.is_urged;
                self.respite_until = if is_unexpected { now + time_to_wait } else { 0 };
            }
            Output::Notice(Notice::LoggedIn { by }) => {
                self.attempts[Cid::LEADING].refused_in_a_row = 0;
                assert!(
                    by == Owner::Iscsid || now >= self.respite_until,
                    "the session was reinstated before Time2Wait"
                );
                self.check_old_session(scenario);
                let may_take_over =
                    !scenario.initiator.is_by_iscsid || scenario.has_ailing_iscsid || self.is_urged;
                assert!(
                    by == Owner::Iscsid || may_take_over,
                    "the kernel has logged in for an iscsid that is at work"
                );
                if let Some((count, _)) = self.policy.take_if(|&mut (_, is_due)| is_due) {
                    assert_eq!(
                        initiator.session.wanted().size() as usize,
                        count,
                        "the policy was not taken up"
                    );
                }
            }
            _ => {}
        }
    }

    /// Only a login in its own portal group ends a session, and with it any write that is still on its
    /// way there. iscsid can get its login in first.
    fn check_old_session(&mut self, scenario: &Scenario) {
        let old_home = std::mem::replace(&mut self.unvisited_home, self.peer);
        assert!(
            old_home.is_none() || !self.has_lost_writes || scenario.initiator.is_by_iscsid,
            "nothing has tried to end the session at {old_home:?}"
        );
        (self.down_since, self.has_lost_writes) = (None, false);
    }

    fn check_connect(&mut self, now: u64, cid: Cid, peer: SocketAddr, caller: Caller) {
        self.peer = Some(peer);
        self.unvisited_home
            .take_if(|home| self.down_since.is_some() && *home == peer);
        let (attempts, redirect) = (&mut self.attempts[cid], self.redirects[cid].take());
        self.policy
            .iter_mut()
            .for_each(|(_, is_due)| *is_due = true);
        if caller != Caller::Iscsid {
            assert!(
                now >= attempts.not_before,
                "{cid:?} connects again too soon"
            );
            assert!(
                redirect.is_none_or(|to| to == peer),
                "{cid:?} has not followed its redirect"
            );
        }
        // The least pause is between two connects of the kernel's that follow each other.
        attempts.began = (caller != Caller::Iscsid).then_some(now);
    }

    fn note_failure(&mut self, now: u64, cid: Cid, trouble: Option<Trouble>) {
        let attempts = &mut self.attempts[cid];
        if now < self.shutdown_unnoticed_until {
            *attempts = Attempts::default();
        } else if let Some(Trouble::Connect(_)) = trouble {
            attempts.not_before =
                now + (LEAST_PAUSE << attempts.refused_in_a_row.min(8)).min(LONGEST_PAUSE);
            attempts.refused_in_a_row += 1;
        } else {
            attempts.not_before = attempts.began.map_or(0, |then| then + LEAST_PAUSE);
            attempts.refused_in_a_row = 0;
        }
    }
}
