// SPDX-License-Identifier: GPL-2.0

//! The work item that runs a session's timers, and carries out what its keeper decides.

use crate::{
    abi::Event,
    link::Control,
    session::{now, Session},
    transmit::Path,
};
use core::net::SocketAddr;
use kernel::prelude::*;
use proto::{
    failure::Failure,
    keeper::{Action, Facts, Owner, Trouble},
    session::Admission,
    time::Millis,
};
use sys::{iscsi::ConnectionError, net::TcpSocket, reclaim::without_io};

/// How long iscsid gets to destroy a session of its own that is being removed. If we are first, it
/// may not forget the session.
const DAEMONS_TURN: Millis = Millis::from_secs(2);

/// How often to look whether a scan has ended.
const SCAN_TICK: Millis = Millis(20);

/// The most actions in one run. None leads to more than a few others.
const MAX_ACTIONS: usize = 8;

fn error_for_iscsid(trouble: Option<Trouble>) -> ConnectionError {
    let Some(Trouble::Lost(failure)) = trouble else {
        return ConnectionError::Failed;
    };
    match failure {
        Failure::Malformed { .. } | Failure::Rejected { .. } => ConnectionError::Protocol,
        Failure::HeaderDigest => ConnectionError::HeaderDigest,
        Failure::DataDigest => ConnectionError::DataDigest,
        Failure::PingTimeout => ConnectionError::PingTimeout,
        Failure::SessionReset | Failure::ManagementTimeout => ConnectionError::SessionReset,
        Failure::Closed | Failure::Socket(_) => ConnectionError::Closed,
        _ => ConnectionError::Failed,
    }
}

fn cannot_connect(error: Error) -> Trouble {
    Trouble::Connect(error.to_errno().wrapping_neg())
}

impl Session {
    pub(crate) fn supervise(&self) {
        without_io(|| {
            let mut control = self.control.lock();
            if control.is_running() {
                self.notice_closing();
                self.keep(&mut control);
            }
        });
        let mut core = self.core.lock();
        let time = now();
        let hurries = [
            core.keeper.poll_timeout(time),
            core.is_scanning.then(|| time.after(SCAN_TICK)),
        ];
        let next = hurries
            .into_iter()
            .flatten()
            .fold(core.connection().poll_timeout(time), Ord::min);
        self.transmit(core, Path::Worker);
        self.supervised.notify_all();
        self.works
            .supervise
            .schedule_in(u32::try_from(next.since(time).0).unwrap_or(u32::MAX));
    }

    fn keep(&self, control: &mut Control) {
        if let Err(trouble) = self.check_link(control) {
            self.give_up(control, Some(trouble));
        }
        self.notice_end_of_scan();
        for _ in 0..MAX_ACTIONS {
            let (is_daemon_silent, are_disks_gone) =
                (self.class.is_report_unanswered(), self.class.is_unbound());
            let mut core = self.core.lock();
            let facts = Facts {
                is_daemon_silent,
                is_quiet: core.state.outstanding() == 0,
                are_disks_gone,
            };
            let Some(action) = core.keeper.poll(now(), facts) else {
                return;
            };
            core.is_scanning |= action == Action::Scan;
            drop(core);
            if let Err(trouble) = self.carry_out(control, action) {
                self.give_up(control, trouble);
            }
        }
    }

    fn check_link(&self, control: &mut Control) -> Result<(), Trouble> {
        self.continue_connect(control)?;
        self.continue_login(control)?;
        let mut core = self.core.lock();
        let clock = core.clock();
        core.connection().handle_timeout(clock);
        core.state
            .failure()
            .map_or(Ok(()), |failure| Err(core.keeper.explain(failure)))
    }

    /// An error ends the connection.
    fn carry_out(&self, control: &mut Control, action: Action) -> Result<(), Option<Trouble>> {
        match action {
            Action::Connect(peer) => self.connect(control, peer)?,
            Action::Disconnect(trouble) => return Err(trouble),
            Action::Drain => self.core.lock().connection().handle_drain(),
            Action::Logout(bhs) => self
                .core
                .lock()
                .connection()
                .handle_request(now(), &bhs)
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
                self.core.lock().destroy_at = Some(now().after(delay));
                self.registry.reaper.hasten();
            }
        }
        Ok(())
    }

    fn connect(&self, control: &mut Control, peer: SocketAddr) -> Result<(), Trouble> {
        let origin = self.settings.lock().origin.clone();
        self.note_state("connecting");
        control.connecting = Some(TcpSocket::connect(&origin, peer).map_err(cannot_connect)?);
        self.continue_connect(control)
    }

    fn continue_connect(&self, control: &mut Control) -> Result<(), Trouble> {
        let is_connected = control
            .connecting
            .as_ref()
            .map_or(Ok(false), TcpSocket::is_connected)
            .map_err(cannot_connect)?;
        let Some(socket) = control.connecting.take_if(|_| is_connected) else {
            return Ok(());
        };
        let should_log_in = self.core.lock().keeper.handle_connected(now());
        if should_log_in {
            self.begin_login(control, socket)?;
        }
        Ok(())
    }

    /// Ends the connection or the attempt, and tells everybody why.
    fn give_up(&self, control: &mut Control, trouble: Option<Trouble>) {
        let core = self.core.lock();
        let (was_online, was_daemons) = (
            core.life.admission() == Admission::Accept,
            core.keeper.is_daemons_link(),
        );
        drop(core);
        if let Some(trouble) = trouble {
            let is_news = self.settings.lock().history.record(trouble, was_online);
            if was_online || was_daemons {
                self.warn(format_args!("connection lost: {trouble}"));
            } else if is_news {
                self.warn(format_args!("login failed: {trouble}"));
            }
        }
        self.disconnect(control, true);
        self.core.lock().keeper.handle_loss(now(), trouble);
        // iscsid hears only of its own connections: it would ignore an error while it connects, and
        // the class would then refuse its binds for ever. The mutex is held, so that the event
        // cannot be taken for the next connection's.
        if was_daemons {
            self.class.report(error_for_iscsid(trouble));
        } else {
            self.class.show_connection(false);
        }
        self.announce_loss(was_online, trouble.is_some());
    }

    fn notice_end_of_scan(&self) {
        if !self.core.lock().is_scanning || self.class.is_scanning() {
            return;
        }
        let mut core = self.core.lock();
        core.is_scanning = false;
        if core.keeper.handle_end_of_scan() {
            drop(core);
            self.announce(Event::Scanned);
        }
    }

    /// Neither a logout nor a shutdown is announced before it waits for the disks' I/O.
    fn notice_closing(&self) {
        if self.namespace.is_abandoned() {
            let keeper = &mut self.core.lock().keeper;
            // In order if it can, and otherwise by force.
            let _ = keeper.handle_removal(false) || keeper.handle_removal(true);
        }
        let is_shutdown =
            sys::module::is_system_going_down() && !self.core.lock().keeper.handle_shutdown(now());
        if is_shutdown || self.class.is_unbinding() {
            self.begin_closing();
        }
    }

    fn begin_closing(&self) {
        let mut core = self.core.lock();
        let is_news = !core.life.is_closing();
        let disks = core.life.handle_closing();
        core.keeper.handle_closing();
        core.connection().handle_closing(now());
        drop(core);
        self.apply(disks);
        if is_news {
            self.note_state("closing");
        }
    }
}
