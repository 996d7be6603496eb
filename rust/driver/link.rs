// SPDX-License-Identifier: GPL-2.0

//! The life of a session's TCP connections: binding, starting, supervising and tearing down.

use crate::{
    parameters,
    receive::Receiver,
    session::{now, Session},
    transmit::{Path, Sender},
};
use kernel::{prelude::*, sync::Arc};
use proto::{failure::Failure, login::Upgrade, session::Disks, stats::Step};
use sys::{
    iscsi::ConnectionError,
    net::{Attached, TcpSocket},
    reclaim::without_io,
    work::Enabled,
};

/// What the control mutex guards. Both fields hold references to the session, which
/// [`Session::shut_down`] drops.
#[derive(Default)]
pub(crate) struct Control {
    link: Option<Attached<Session>>,
    works: Option<[Enabled<Session>; 4]>,
}

fn error_for_iscsid(failure: Failure) -> ConnectionError {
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

fn trace_step(session: u32, step: Step, itt: u32, number: u32) {
    sys::trace::recovery(session, step.name(), itt, number);
}

impl Session {
    pub(crate) fn power_up(self: &Arc<Self>) -> Result {
        let works = &self.works;
        let enabled = [
            works.softirq_send.enable(self.clone())?,
            works.send.enable(self.clone())?,
            works.receive.enable(self.clone())?,
            works.supervise.enable(self.clone())?,
        ];
        self.control.lock().works = Some(enabled);
        works.supervise.schedule_in(0);
        Ok(())
    }

    pub(crate) fn shut_down(&self) {
        let mut control = self.control.lock();
        let disks = self.core.lock().life.handle_closing();
        self.apply(disks);
        self.disconnect(&mut control, false);
        let works = control.works.take();
        // The supervisor takes the mutex, and is waited for below.
        drop(control);
        drop(works);
        self.supervised.notify_all();
        self.note_state("destroyed");
    }

    pub(crate) fn attach(self: &Arc<Self>, socket: TcpSocket) -> Result {
        let addresses = (socket.local_address()?, socket.peer_address()?);
        let mut control = self.control.lock();
        // iscsid can bind again without having stopped the last connection.
        self.disconnect(&mut control, true);
        let link = Attached::new(socket, self.clone(), Receiver::new()?)?;
        let sender = Sender::new(link.stream().clone())?;

        let mut core = self.core.lock();
        core.state.stats().trace_with(trace_step, self.class.id());
        core.upgrade = Upgrade::new(parameters::max_recovery_level());
        core.connection().handle_bind(now());
        core.stream = Some(link.stream().clone());
        core.transmit.install(sender);
        drop(core);

        control.link = Some(link);
        self.settings.lock().addresses = Some(addresses);
        self.works.receive.schedule_in(0);
        self.note_state("logging in");
        Ok(())
    }

    pub(crate) fn enter_full_feature_phase(&self) -> Result {
        let _control = self.control.lock();
        let mut settings = self.settings.lock();
        let mut core = self.core.lock();
        core.upgrade.correct(&mut settings.params);
        if let Err(error) = settings.params.check() {
            drop(core);
            self.warn(format_args!("refusing the login: {error}"));
            return Err(EINVAL);
        }
        if !core.connection().handle_start(now(), settings.params) {
            return Err(ENOTCONN);
        }
        core.life.handle_login();
        drop(core);
        settings.is_negotiated = true;
        drop(settings);

        // Reading has paused since the last Login Response.
        self.works.receive.schedule_in(0);
        self.class.unblock();
        self.supervised.notify_all();
        self.note_state("logged in");
        Ok(())
    }

    /// Ends the connection, if there is one, and then every command. Sleeps, but never waits for
    /// the target.
    pub(crate) fn disconnect(&self, control: &mut Control, expect_login: bool) {
        let Some(link) = control.link.take() else {
            return;
        };
        let mut core = self.core.lock();
        core.connection().handle_failure(Failure::Closed);
        let disks = core.life.handle_loss(expect_login);
        let stream = core.stream.take();
        drop(core);
        self.apply(disks);

        // No command may end before TCP has let go of its pages, and nobody is still sending.
        drop((link, stream));
        let sender = loop {
            let sender = self.core.lock().transmit.sender.take();
            match sender {
                Some(sender) => break sender,
                None => sys::time::sleep_ms(1),
            }
        };
        drop(sender);

        let mut core = self.core.lock();
        core.connection().handle_quiesced();
        self.settle_without_sending(core);
        self.settings.lock().forget_connection();
        self.supervised.notify_all();
        self.note_state("disconnected");
    }

    fn apply(&self, disks: Option<Disks>) {
        match disks {
            Some(Disks::Block) => self.class.block(),
            Some(Disks::Fail) => {
                // The disk driver passes over the flush of a disk that is offline, and says nothing.
                self.warn_of_abandoned_flush();
                self.class.fail_disks();
            }
            None => {}
        }
    }

    pub(crate) fn supervise(&self) {
        without_io(|| {
            let mut control = self.control.lock();
            self.notice_closing();
            let mut core = self.core.lock();
            let clock = core.clock();
            core.connection().handle_timeout(clock);
            let failure = core.state.failure();
            drop(core);
            if let Some(failure) = failure {
                self.warn(format_args!("connection lost: {failure}"));
                self.disconnect(&mut control, true);
                // Under the mutex, so that the event cannot be taken for the next connection's.
                self.class.report(error_for_iscsid(failure));
            }
        });
        let mut core = self.core.lock();
        let time = now();
        let delay = core.connection().poll_timeout(time).since(time);
        self.transmit(core, Path::Worker);
        self.supervised.notify_all();
        self.works
            .supervise
            .schedule_in(u32::try_from(delay.0).unwrap_or(u32::MAX));
    }

    /// Neither a logout nor a shutdown is announced before it waits for the disks' I/O.
    fn notice_closing(&self) {
        if !self.class.is_unbinding() && !sys::module::is_system_going_down() {
            return;
        }
        let mut core = self.core.lock();
        let is_news = !core.life.is_closing();
        let disks = core.life.handle_closing();
        core.connection().handle_closing(now());
        drop(core);
        self.apply(disks);
        if is_news {
            self.note_state("closing");
        }
    }
}
