// SPDX-License-Identifier: GPL-2.0

//! Plays the user, who changes a session under load, upsets iscsid, and in the end removes the session.

use super::{
    scenario::{one_of, Finale},
    World,
};
use crate::initiator::Health;
use proto::{
    cid::Cid,
    placement::Placement,
    session::{Activity, Change, Event, Policy, Route},
};
use rand::{seq::IteratorRandom, Rng};

/// From less than a login to more than any of the kernel's waits for iscsid.
const AILMENT_MS: [u64; 5] = [1, 300, 3000, 13_000, 40_000];
const AILMENTS_PER_RUN: u32 = 4;
const RECONNECTS_PER_RUN: u32 = 3;

/// How many virtual milliseconds the workload gets, and then the session to heal and to log out.
const WORKLOAD_LIMIT: u64 = 3_600_000;
const HEALING_LIMIT: u64 = 120_000;
const LOGOUT_LIMIT: u64 = 20_000;

/// A forced logout waits three seconds at most for the old session, and two for iscsid.
const FORCED_LIMIT: u64 = 5200;

/// A shutdown waits five seconds for a login, and is noticed within half a second.
const SHUTDOWN_LIMIT: u64 = 5600;

/// Commands that still move may take longer than a closing session's ten seconds for a reply.
const CLOSING_LIMIT: u64 = 60_000;

#[derive(Default)]
pub struct User {
    ailments: u32,
    /// When iscsid is continued or restarted.
    recovers_at: u64,
    reconnects: u32,
}

impl World {
    /// Runs the workload and whatever ends the session, each within its time.
    pub(super) fn run_to_the_end(&mut self) {
        let moment = match self.scenario.finale {
            Finale::Logout | Finale::LogoutByIscsid => u32::MAX,
            Finale::ForcedLogout(moment)
            | Finale::Shutdown(moment)
            | Finale::AbandonedNamespace(moment) => moment,
        };
        // An outage is the harder moment, and few commands are issued during one.
        self.run_until("the workload", WORKLOAD_LIMIT, |world| {
            let odds = if world.logged_in.is_empty() { 3 } else { 40 };
            world.workload.is_done()
                || (world.workload.issued() >= moment && world.rng.gen_ratio(1, odds))
        });
        if moment == u32::MAX {
            self.faults.are_over = true;
            self.run_until("the healing", HEALING_LIMIT, World::is_whole);
        }
        let state = if self.logged_in.is_empty() {
            "down"
        } else {
            "up"
        };
        self.log(|| format!("{:?}", self.scenario.finale));
        self.is_ending = true;
        match self.scenario.finale {
            Finale::LogoutByIscsid if self.initiator.iscsid.is_at_rest() => {
                self.reach("a logout by iscsid");
                self.initiator.log_out_by_iscsid();
            }
            Finale::Logout | Finale::LogoutByIscsid => self
                .initiator
                .handle(Event::Remove { is_forced: false })
                .unwrap(),
            Finale::ForcedLogout(_) => {
                self.reach(format!("a forced logout of a session that is {state}"));
                self.force_logout();
            }
            Finale::Shutdown(_) => {
                self.reach(format!("a shutdown with a session that is {state}"));
                self.shut_down();
                self.force_logout();
            }
            Finale::AbandonedNamespace(_) => {
                self.reach("an abandoned namespace");
                self.initiator.observed.is_namespace_abandoned = true;
                self.run_until("the namespace's end", CLOSING_LIMIT, |world| {
                    world.is_destroyed
                });
            }
        }
        self.run_until("the logout", LOGOUT_LIMIT, |world| world.is_destroyed);
    }

    fn force_logout(&mut self) {
        self.initiator
            .handle(Event::Remove { is_forced: true })
            .unwrap();
        self.run_until("the forced logout", FORCED_LIMIT, |world| {
            world.is_destroyed
        });
    }

    fn shut_down(&mut self) {
        self.initiator.observed.is_shutdown = true;
        self.oversight.note_shutdown(self.now);
        self.run_until("the shutdown's wait", SHUTDOWN_LIMIT, |world| {
            world.initiator.session.is_closing()
        });
        assert!(
            !self.initiator.are_disks_blocked(),
            "the shutdown would wait for a blocked disk"
        );
        self.workload.stop();
        self.run_until("the shutdown", CLOSING_LIMIT, |world| {
            world
                .initiator
                .shared
                .commands()
                .outstanding()
                .next()
                .is_none()
        });
    }

    /// What the user does to the session and to iscsid, in any of their states.
    pub(super) fn run_user(&mut self) {
        self.adopt_if_due();
        let health = self.initiator.iscsid.health();
        if self.scenario.has_ailing_iscsid && health != Health::Running {
            // The kernel can do without iscsid for good, but only once it has seen a login.
            let can_do_without = self.user.ailments % 2 == 0 && self.initiator.session.logins() > 0;
            if self.now >= self.user.recovers_at && !can_do_without {
                self.set_iscsid_health(Health::Running);
            }
        }
        // Most of iscsid's work is in the few steps of a login, so it is upset more often then.
        let odds = if self.initiator.session.activity() == Activity::LoggedIn {
            100
        } else {
            6
        };
        if self.is_calm() || self.is_ending || !self.rng.gen_ratio(1, odds) {
            return;
        }
        match self.rng.gen_range(0..3) {
            0 | 1 if self.scenario.has_ailing_iscsid && self.user.ailments < AILMENTS_PER_RUN => {
                self.user.ailments += 1;
                self.user.recovers_at = self.now + one_of(&mut self.rng, &AILMENT_MS);
                let next = match health {
                    Health::Running => one_of(&mut self.rng, &[Health::Stopped, Health::Dead]),
                    Health::Stopped => one_of(&mut self.rng, &[Health::Running, Health::Dead]),
                    Health::Dead => Health::Running,
                };
                self.set_iscsid_health(next);
            }
            2 if self.scenario.has_reconnects && self.user.reconnects < RECONNECTS_PER_RUN => {
                self.reconnect()
            }
            _ => {}
        }
    }

    /// iscsid is not told, and goes on as before. Only a new one leaves the session alone.
    fn adopt_if_due(&mut self) {
        let is_due = |moment| self.workload.issued() >= moment && !self.scenario.resegments;
        let options = self.initiator.settings.options;
        if !self.scenario.adoption.is_some_and(is_due)
            || (self.scenario.adopts_in_outage && !self.logged_in.is_empty())
            || self
                .initiator
                .handle(Event::Adopt {
                    options,
                    is_forced: true,
                })
                .is_err()
        {
            return;
        }
        self.log(|| "the kernel adopts the session".into());
        let state = if self.logged_in.is_empty() {
            "down"
        } else {
            "up"
        };
        self.reach(format!("the adoption of a session that is {state}"));
        (self.scenario.adoption, self.scenario.has_ailing_iscsid) = (None, false);
        self.scenario.initiator.is_by_iscsid = false;
        self.oversight.note_adoption();
    }

    fn set_iscsid_health(&mut self, health: Health) {
        let activity = self.initiator.session.activity();
        self.log(|| format!("iscsid is {health:?}"));
        if matches!(
            activity,
            Activity::Waiting | Activity::LoggingIn | Activity::LoggedIn
        ) {
            self.reach(format!(
                "iscsid is {health:?} while the session is {activity:?}"
            ));
        }
        self.initiator.set_iscsid_health(health);
    }

    /// A session of iscsid's takes a new policy up at its next login.
    fn reconnect(&mut self) {
        self.user.reconnects += 1;
        if self.scenario.initiator.is_by_iscsid {
            let settings = &mut self.initiator.settings;
            settings.policy_serial += 1;
            settings.policy.connections = Some(self.rng.gen_range(1..=4));
            settings.policy.placement = Some(one_of(&mut self.rng, &Placement::ALL));
            self.oversight.note_policy(&settings.policy);
        }
        self.log(|| {
            format!(
                "the user reconnects, with {:?}",
                self.initiator.settings.policy
            )
        });
        self.oversight.note_urge();
        // A change to the same settings is a reconnect too, whether it is taken or not.
        let change = Change {
            template: *self.initiator.session.template(),
            policy: &Policy::NONE,
            addresses: &[],
        };
        if self.user.reconnects % 2 == 0 && self.initiator.handle(Event::Change(&change)).is_ok() {
            self.reach("a change of settings");
        } else {
            self.initiator.handle(Event::Reconnect).unwrap();
        }
    }

    pub(super) fn add_connection(&mut self) {
        let cid = self.initiator.session.free_cid();
        self.log(|| format!("the user adds {cid:?}"));
        if let Some(cid) = cid {
            self.oversight.forget(cid);
            self.initiator
                .handle(Event::AddConnection(cid, Route::default()))
                .unwrap();
        }
    }

    pub(super) fn remove_connection(&mut self) {
        let present = Cid::all().filter(|&cid| self.initiator.session.describe(cid).is_some());
        let cid = present.choose(&mut self.rng).unwrap();
        let result = self.initiator.handle(Event::RemoveConnection(cid));
        self.log(|| format!("the user removes {cid:?}: {result:?}"));
    }
}
