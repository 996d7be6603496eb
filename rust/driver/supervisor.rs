// SPDX-License-Identifier: GPL-2.0

//! The work item that runs a session's timers, and carries out what its keeper and its bundle decide.

use crate::{
    abi::Event,
    link::Control,
    session::{now, Session},
    strays,
    transmit::Path,
};
use kernel::prelude::*;
use proto::{
    bundle,
    cid::{Cid, MAX_CONNECTIONS},
    failure::Failure,
    keeper::{Action, Facts, Owner, Trouble},
    time::Millis,
};
use sys::{iscsi::ConnectionError, reclaim::without_io};

/// How long iscsid gets to destroy a session of its own that is being removed. If we are first, it
/// may not forget the session.
const DAEMONS_TURN: Millis = Millis::from_secs(2);

/// How often to look whether a scan has ended.
const SCAN_TICK: Millis = Millis(20);

/// The most actions in one run. None leads to more than a few others.
const MAX_ACTIONS: usize = 4 * MAX_CONNECTIONS;

fn error_for_iscsid(trouble: Option<Trouble>) -> ConnectionError {
    let Some(Trouble::Lost(failure)) = trouble else {
        return ConnectionError::Failed;
    };
    match failure {
        Failure::Malformed { .. } | Failure::Rejected { .. } => ConnectionError::Protocol,
        Failure::HeaderDigest => ConnectionError::HeaderDigest,
        Failure::DataDigest => ConnectionError::DataDigest,
        Failure::PingTimeout => ConnectionError::PingTimeout,
        Failure::SessionReset | Failure::ManagementTimeout | Failure::ProbeTimeout => {
            ConnectionError::SessionReset
        }
        Failure::Closed | Failure::Socket(_) => ConnectionError::Closed,
        _ => ConnectionError::Failed,
    }
}

impl Session {
    pub(crate) fn supervise(&self) {
        let holds_writes = without_io(|| {
            let mut control = self.control.lock();
            if !control.is_running() {
                return false;
            }
            self.notice_closing();
            self.keep(&mut control);
            self.give_notices(&mut control.notices);
            self.poll_stray_writes(&mut control)
        });
        let (hub, time) = (self.hub.lock(), now());
        let hurries = [
            hub.keeper.poll_timeout(time),
            hub.bundle.poll_timeout(time),
            hub.gate.poll_timeout(time),
            holds_writes.then(|| time.after(strays::TICK)),
            hub.is_scanning.then(|| time.after(SCAN_TICK)),
        ];
        drop(hub);
        let ticks = self.lanes().map(|lane| {
            let mut core = lane.core.lock();
            let tick = core.connection(self).poll_timeout(time);
            self.transmit(lane, core, Path::Worker);
            tick
        });
        let next = Iterator::chain(hurries.into_iter().flatten(), ticks)
            .min()
            .unwrap_or(time);
        self.supervised.notify_all();
        self.supervisor
            .schedule_in(u32::try_from(next.since(time).0).unwrap_or(u32::MAX));
    }

    fn keep(&self, control: &mut Control) {
        for lane in self.lanes() {
            if let Err(trouble) = self.continue_attempt(control, lane.cid) {
                self.end_attempt(control, lane.cid, trouble);
            }
            let mut core = lane.core.lock();
            let clock = core.clock();
            core.connection(self).handle_timeout(clock);
        }
        self.notice_end_of_scan();
        for _ in 0..MAX_ACTIONS {
            if !self.step_bundle(control) && !self.step_keeper(control) {
                break;
            }
        }
        self.step_gate();
        self.report_loss();
    }

    /// This comes after the bundle, which runs the gate's resets.
    fn step_gate(&self) {
        self.with_hub(|hub, lanes| {
            let (gate, mut context) = hub.gate(self);
            gate.handle_timeout(&mut context, lanes);
            // If it only waits for a device to let go of a buffer, its own timeout is soon enough.
            if gate.poll_attention() && gate.poll_timeout(context.now).is_none() {
                self.supervisor.hasten();
            }
        });
    }

    /// Tells iscsid of the loss of its connection, once the old session has been dealt with. Its
    /// connects would otherwise get in the way: LIO takes one login at a time.
    fn report_loss(&self) {
        let mut hub = self.hub.lock();
        let is_due = hub.keeper.errand().is_none();
        let error = hub.unreported.take_if(|_| is_due);
        drop(hub);
        if let Some(error) = error {
            self.class.report(error);
        }
    }

    /// Says whether there was anything to do.
    fn step_bundle(&self, control: &mut Control) -> bool {
        let action =
            self.with_hub(|hub, lanes| hub.bundle.poll(now(), hub.keeper.login_timeout(), lanes));
        match action {
            None => return false,
            Some(bundle::Action::Connect(cid, peer, source)) => {
                if let Err(trouble) = self.connect(control, cid, peer, source) {
                    self.end_attempt(control, cid, trouble);
                }
            }
            Some(bundle::Action::Disconnect(cid, trouble)) => self.drop_one(control, cid, trouble),
            Some(bundle::Action::Fail(failure)) => {
                let trouble = self.hub.lock().keeper.explain(failure);
                self.give_up(control, Some(trouble));
            }
        }
        true
    }

    /// Says whether there was anything to do.
    fn step_keeper(&self, control: &mut Control) -> bool {
        let (is_daemon_silent, are_disks_gone) =
            (self.class.is_report_unanswered(), self.class.is_unbound());
        let action = self.with_hub(|hub, lanes| {
            let facts = Facts {
                is_daemon_silent,
                are_disks_gone,
                ..hub.bundle.facts(lanes)
            };
            let action = hub.keeper.poll(now(), facts);
            hub.is_scanning |= action == Some(Action::Scan);
            action
        });
        if let Some(Err(trouble)) = action.map(|action| self.carry_out(control, action)) {
            self.give_up(control, trouble);
        }
        action.is_some()
    }

    /// An error ends the session's connections.
    fn carry_out(&self, control: &mut Control, action: Action) -> Result<(), Option<Trouble>> {
        match action {
            Action::Connect(portal) => {
                self.follow_policy();
                let (peer, source) = self.with_hub(|hub, _| {
                    hub.bundle
                        .lead(portal, hub.keeper.portals().is_redirected())
                });
                self.connect(control, Cid::LEADING, peer, source)?
            }
            Action::Revisit(peer, source) => self.connect(control, Cid::LEADING, peer, source)?,
            Action::Disconnect(trouble) => return Err(trouble),
            Action::Drain => self.with_hub(|hub, lanes| hub.bundle.handle_drain(lanes)),
            Action::Logout(bhs) => self
                .with_hub(|hub, lanes| hub.bundle.handle_request(now(), &bhs, lanes))
                .map_err(|_| None)?,
            Action::Scan => self.class.scan(),
            Action::RemoveDisks => {
                self.begin_closing();
                self.class.unbind();
            }
            Action::Destroy => {
                let delay = if self.owner == Owner::Daemon {
                    self.class.report(ConnectionError::Removed);
                    DAEMONS_TURN
                } else {
                    Millis(0)
                };
                self.hub.lock().destroy_at = Some(now().after(delay));
                self.registry.reaper.hasten();
            }
        }
        Ok(())
    }

    /// A connect or a login has failed.
    fn end_attempt(&self, control: &mut Control, cid: Cid, trouble: Trouble) {
        let is_online = self.hub.lock().bundle.is_online();
        match is_online {
            true => self.drop_one(control, cid, Some(trouble)),
            false => self.give_up(control, Some(trouble)),
        }
    }

    /// Ends one connection or attempt, while the session goes on. iscsid hears nothing of it.
    fn drop_one(&self, control: &mut Control, cid: Cid, trouble: Option<Trouble>) {
        if let Some(link) = control.link(cid) {
            link.detach();
        }
        let patience = self.patience();
        self.with_hub(|hub, lanes| {
            hub.patience = patience;
            hub.bundle
                .handle_disconnected(now(), cid, trouble, patience, lanes)
        });
        if let Some((lane, trouble)) = self.lane(cid).zip(trouble) {
            let is_news = lane.core.lock().history.record(trouble, true);
            if is_news {
                self.warn(format_args!("connection {}: {trouble}", cid.number()));
            }
        }
        self.note_state("connection down");
        self.announce_connection(Event::ConnectionDown, cid, trouble);
    }

    /// Ends all connections and attempts, and tells everybody why.
    fn give_up(&self, control: &mut Control, trouble: Option<Trouble>) {
        let hub = self.hub.lock();
        let (was_online, was_daemons) = (hub.bundle.is_online(), hub.keeper.is_daemons_link());
        drop(hub);
        if let Some(trouble) = trouble {
            let is_news = self.settings.lock().history.record(trouble, was_online);
            if was_online || was_daemons {
                self.warn(format_args!("connection lost: {trouble}"));
            } else if is_news {
                self.warn(format_args!("login failed: {trouble}"));
            }
            if !was_online {
                self.blame_offer(control, trouble);
            }
        }
        self.disconnect(control, true);
        self.hub.lock().keeper.handle_loss(now(), trouble);
        // iscsid hears only of its own connections: it would ignore an error while it connects, and
        // the class would then refuse its binds for ever. The mutex is held, so that the event
        // cannot be taken for the next connection's.
        if was_daemons {
            self.hub.lock().unreported = Some(error_for_iscsid(trouble));
            self.report_loss();
        }
        if !was_daemons || self.hub.lock().unreported.is_some() {
            self.class.show_connection(false);
        }
        self.announce_loss(was_online, trouble.is_some());
    }

    fn notice_end_of_scan(&self) {
        if !self.hub.lock().is_scanning || self.class.is_scanning() {
            return;
        }
        let mut hub = self.hub.lock();
        hub.is_scanning = false;
        if hub.keeper.handle_end_of_scan() {
            drop(hub);
            self.announce(Event::Scanned);
        }
    }

    /// Neither a logout nor a shutdown is announced before it waits for the disks' I/O.
    fn notice_closing(&self) {
        if self.namespace.is_abandoned() {
            let keeper = &mut self.hub.lock().keeper;
            // In order if it can, and otherwise by force.
            let _ = keeper.handle_removal(false) || keeper.handle_removal(true);
        }
        let is_shutdown =
            sys::module::is_system_going_down() && !self.hub.lock().keeper.handle_shutdown(now());
        if is_shutdown || self.class.is_unbinding() {
            self.begin_closing();
        }
    }

    fn begin_closing(&self) {
        let (is_news, disks) = self.with_hub(|hub, lanes| {
            hub.keeper.handle_closing();
            hub.bundle.handle_closing(now(), lanes);
            (!hub.life.is_closing(), hub.life.handle_closing())
        });
        self.apply(disks);
        if is_news {
            self.note_state("closing");
        }
    }
}
