// SPDX-License-Identifier: GPL-2.0

//! Runs the timers, and carries out what the keeper and the bundle decide.

use super::{Event, Initiator, Lane};
use proto::{
    bundle::{self, Connections},
    cid::{Cid, MAX_CONNECTIONS},
    failure::Failure,
    keeper::{Action, Facts, Trouble},
    time::Instant,
};

/// The driver leaves any further actions for its next run.
const MAX_ACTIONS: usize = 4 * MAX_CONNECTIONS;

impl Initiator {
    /// Returns when to run next.
    pub fn supervise(&mut self) -> Instant {
        let now = self.now();
        self.run_iscsid();
        for cid in Cid::all() {
            match self.continue_attempt(cid) {
                Ok(()) => {}
                Err(trouble) if self.bundle.is_online() => self.drop_one(cid, Some(trouble)),
                Err(trouble) => self.give_up(Some(trouble)),
            }
        }
        self.lanes.all().for_each(Lane::tick);
        let is_settled = (0..MAX_ACTIONS).any(|_| !self.step_bundle() && !self.step_keeper());
        assert!(is_settled, "the actions do not end");
        self.step_gate();
        self.report_loss();
        self.hear_completions();
        (self.choices, self.supervised_at) = ([self.bundle.usable(), self.choices[0]], now);

        let hurries = [
            self.keeper.poll_timeout(now),
            self.bundle.poll_timeout(now),
            self.disks.gate.poll_timeout(now),
            self.iscsid.next_login,
        ];
        let ticks = self
            .lanes
            .all()
            .map(|lane| lane.connection().poll_timeout(now));
        hurries.into_iter().flatten().chain(ticks).min().unwrap()
    }

    /// This comes after the bundle, which runs the gate's resets.
    fn step_gate(&mut self) {
        self.is_hastened |= self.with_gate(|gate, context, lanes| {
            gate.handle_timeout(context, lanes);
            gate.poll_attention() && gate.poll_timeout(context.now).is_none()
        });
    }

    /// Says whether there was anything to do.
    fn step_bundle(&mut self) -> bool {
        let (now, login_timeout) = (self.now(), self.keeper.login_timeout());
        match self.bundle.poll(now, login_timeout, &mut self.lanes) {
            None => return false,
            Some(bundle::Action::Connect(cid, peer, _)) => self.connect(cid, peer),
            Some(bundle::Action::Disconnect(cid, trouble)) => self.drop_one(cid, trouble),
            Some(bundle::Action::Fail(failure)) => self.give_up(Some(self.keeper.explain(failure))),
        }
        true
    }

    /// Says whether there was anything to do.
    fn step_keeper(&mut self) -> bool {
        let now = self.now();
        let facts = Facts {
            are_disks_gone: self.are_disks_gone,
            ..self.bundle.facts(&mut self.lanes)
        };
        match self.keeper.poll(now, facts) {
            None => return false,
            Some(Action::Connect(portal)) => {
                let is_redirect = self.keeper.portals().is_redirected();
                let (peer, _) = self.bundle.lead(portal, is_redirect);
                self.connect(Cid::LEADING, peer);
            }
            Some(Action::Revisit(peer, _)) => self.connect(Cid::LEADING, peer),
            Some(Action::Disconnect(trouble)) => self.give_up(trouble),
            Some(Action::Drain) => self.bundle.handle_drain(&mut self.lanes),
            Some(Action::Logout(bhs)) => {
                if self
                    .bundle
                    .handle_request(now, &bhs, &mut self.lanes)
                    .is_err()
                {
                    self.give_up(None);
                }
            }
            Some(Action::Scan) => unreachable!("the policy rules scans out"),
            Some(Action::RemoveDisks) => {
                self.keeper.handle_closing();
                self.bundle.handle_closing(now, &mut self.lanes);
                self.are_disks_gone = true;
            }
            Some(Action::Destroy) => self.events.push(Event::Destroyed),
        }
        true
    }

    fn drop_one(&mut self, cid: Cid, trouble: Option<Trouble>) {
        self.detach(cid);
        let (now, patience) = (self.now(), self.settings.patience);
        self.bundle
            .handle_disconnected(now, cid, trouble, patience, &mut self.lanes);
        self.events.push(Event::ConnectionDown(cid, trouble));
    }

    /// Ends all connections and attempts, and tells everybody why.
    fn give_up(&mut self, trouble: Option<Trouble>) {
        let (was_online, was_daemons) = (self.bundle.is_online(), self.keeper.is_daemons_link());
        if let Some(trouble) = trouble.filter(|_| !was_online) {
            self.blame_offer(trouble);
        }
        self.disconnect();
        self.keeper.handle_loss(self.now(), trouble);
        self.iscsid.is_unaware |= was_daemons;
        if was_online {
            self.events.push(Event::SessionDown(trouble));
        }
    }

    /// Ends every connection and attempt, and then every command.
    pub(super) fn disconnect(&mut self) {
        let was_online = self.bundle.is_online();
        let had_socket = self.links.iter().any(|link| link.is_attached());
        self.lanes
            .each(|_, connection| connection.handle_failure(Failure::Closed));
        Cid::all().for_each(|cid| self.detach(cid));
        if was_online {
            self.with_gate(|gate, context, lanes| gate.handle_loss(context, lanes));
        }
        if had_socket || was_online {
            if let Some(old) = self.bundle.handle_loss(&mut self.lanes) {
                self.keeper.handle_old_session(self.now(), old);
            }
        }
        self.hear_completions();
        assert!(
            self.shared.commands().is_empty(),
            "a command outlived its session"
        );
    }
}
