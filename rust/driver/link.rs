// SPDX-License-Identifier: GPL-2.0

//! The life of a session's TCP connections, whoever logs them in: attaching, starting and tearing
//! down.

use crate::{
    receive::Receiver,
    session::{now, Session},
    settings::Terms,
    transmit::Sender,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    failure::Failure,
    login::{Login, SCRATCH_LENGTH},
    session::Disks,
    stats::Step,
    time::Millis,
};
use sys::{
    net::{Attached, TcpSocket},
    work::Enabled,
};

/// What the control mutex guards. The first three fields hold references to the session, which
/// [`Session::shut_down`] drops.
#[derive(Default)]
pub(crate) struct Control {
    link: Option<Attached<Session>>,
    works: Option<[Enabled<Session>; 4]>,
    /// Set while the session may take connections.
    this: Option<Arc<Session>>,
    /// A socket of our own that has yet to connect.
    pub(crate) connecting: Option<TcpSocket>,
    /// A login of our own.
    pub(crate) login: Option<Login>,
    /// Allocated with the session, because a login may have to come before any memory is freed.
    pub(crate) scratch: KVVec<u8>,
}

impl Control {
    pub(crate) fn is_running(&self) -> bool {
        self.this.is_some()
    }
}

fn trace_step(session: u32, step: Step, itt: u32, number: u32) {
    sys::trace::recovery(session, step.name(), itt, number);
}

impl Session {
    pub(crate) fn power_up(self: &Arc<Self>) -> Result {
        let works = &self.works;
        let scratch = KVVec::zeroed(SCRATCH_LENGTH, GFP_KERNEL)?;
        let enabled = [
            works.softirq_send.enable(self.clone())?,
            works.send.enable(self.clone())?,
            works.receive.enable(self.clone())?,
            works.supervise.enable(self.clone())?,
        ];
        self.registry.add(self.clone())?;
        let mut control = self.control.lock();
        (control.works, control.scratch) = (Some(enabled), scratch);
        Ok(())
    }

    /// Sets the supervisor to work, unless the session has been destroyed already.
    pub(crate) fn launch(self: &Arc<Self>) {
        let mut control = self.control.lock();
        control.this = control.works.as_ref().map(|_| self.clone());
        self.works.supervise.hasten();
    }

    pub(crate) fn shut_down(&self) {
        let mut control = self.control.lock();
        let disks = self.core.lock().life.handle_closing();
        self.apply(disks);
        self.disconnect(&mut control, false);
        let references = (control.works.take(), control.this.take());
        // The supervisor takes the mutex, and is waited for below.
        drop(control);
        drop(references);
        self.supervised.notify_all();
        self.note_state("destroyed");
    }

    /// Takes a connected socket, for a login. The last connection must have been ended.
    pub(crate) fn attach(&self, control: &mut Control, socket: TcpSocket) -> Result {
        let addresses = (socket.local_address()?, socket.peer_address()?);
        let link = Attached::new(
            socket,
            control.this.clone().ok_or(ENODEV)?,
            Receiver::new()?,
        )?;
        let sender = Sender::new(link.stream().clone())?;

        let mut core = self.core.lock();
        core.state.stats().trace_with(trace_step, self.class.id());
        core.connection().handle_bind(now());
        core.login_response = None;
        core.stream = Some(link.stream().clone());
        core.transmit.install(sender);
        drop(core);

        control.link = Some(link);
        self.settings.lock().addresses = Some(addresses);
        self.works.receive.schedule_in(0);
        self.note_state("logging in");
        Ok(())
    }

    /// Puts the settings' `params` into force, after a login that has ended with `terms`.
    pub(crate) fn enter_full_feature_phase(&self, _control: &Control, terms: Terms) -> Result {
        let mut settings = self.settings.lock();
        if let Err(error) = settings.params.check() {
            self.warn(format_args!("refusing the login: {error}"));
            return Err(EINVAL);
        }
        let mut core = self.core.lock();
        core.state.set_keepalive(settings.keepalive());
        if !core.connection().handle_start(now(), settings.params) {
            return Err(ENOTCONN);
        }
        core.life.handle_login();
        core.keeper
            .handle_login(Millis::from_secs(terms.time_to_wait));
        drop(core);
        settings.terms = Some(terms);
        settings.history.handle_login();
        drop(settings);

        // Reading has paused since the last Login Response.
        self.works.receive.schedule_in(0);
        self.class.unblock();
        self.supervised.notify_all();
        self.note_state("logged in");
        Ok(())
    }

    /// Ends the connection or the attempt, if there is one, and then every command. Sleeps, but
    /// never waits for the target.
    pub(crate) fn disconnect(&self, control: &mut Control, expect_login: bool) {
        (control.connecting, control.login) = (None, None);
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

    pub(crate) fn apply(&self, disks: Option<Disks>) {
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
}
