// SPDX-License-Identifier: GPL-2.0

//! The life of a session's TCP connections, whoever logs them in: attaching, starting and tearing
//! down.

use crate::{
    history::History,
    lane::{Lane, SessionLane},
    receive::Receiver,
    session::{now, Session},
    settings::Terms,
    transmit::Sender,
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    bundle::Connections,
    cid::{Cid, MAX_CONNECTIONS},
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

/// A lane's share of [`Control`].
pub(crate) struct Link {
    attached: Option<Attached<SessionLane>>,
    _works: [Enabled<SessionLane>; 3],
    owner: Arc<SessionLane>,
    /// A socket of our own that has yet to connect.
    pub(crate) connecting: Option<TcpSocket>,
    /// A login of our own.
    pub(crate) login: Option<Login>,
    /// Allocated with the lane, because a login may have to come before any memory is freed.
    pub(crate) scratch: KVVec<u8>,
}

/// What the control mutex guards. Its references to the session go in [`Session::shut_down`].
#[derive(Default)]
pub(crate) struct Control {
    links: [Option<KBox<Link>>; MAX_CONNECTIONS],
    supervisor: Option<Enabled<Session>>,
    /// Set while the session may take connections.
    this: Option<Arc<Session>>,
}

impl Control {
    pub(crate) fn is_running(&self) -> bool {
        self.this.is_some()
    }

    pub(crate) fn link(&mut self, cid: Cid) -> Option<&mut Link> {
        self.links.get_mut(cid.index())?.as_deref_mut()
    }

    /// The link of a connection, which gets its lane now if it has none.
    pub(crate) fn provide_link(&mut self, cid: Cid) -> Result<&mut Link> {
        let session = self.this.as_ref().ok_or(ENODEV)?;
        let place = self.links.get_mut(cid.index()).ok_or(EINVAL)?;
        if place.is_none() {
            *place = Some(Link::new(session, cid)?);
        }
        place.as_deref_mut().ok_or(ENODEV)
    }

    fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().flatten().map(|link| &mut **link)
    }
}

fn trace_step(session: u32, step: Step, itt: u32, number: u32) {
    sys::trace::recovery(session, step.name(), itt, number);
}

impl Link {
    fn new(session: &Arc<Session>, cid: Cid) -> Result<KBox<Self>> {
        let lane = Lane::new(&session.registry, cid, session.taken_at.len().try_into()?)?;
        let owner = SessionLane {
            session: session.clone(),
            lane: lane.clone(),
        };
        let owner = Arc::new(owner, GFP_KERNEL)?;
        let link = Self {
            attached: None,
            _works: [
                lane.softirq_send.enable(owner.clone())?,
                lane.send.enable(owner.clone())?,
                lane.receive.enable(owner.clone())?,
            ],
            owner,
            connecting: None,
            login: None,
            scratch: KVVec::zeroed(SCRATCH_LENGTH, GFP_KERNEL)?,
        };
        let link = KBox::new(link, GFP_KERNEL)?;
        session.add_lane(lane);
        Ok(link)
    }

    /// Takes a connected socket, for a login. The last one must have been detached.
    pub(crate) fn attach(&mut self, socket: TcpSocket, is_leading: bool) -> Result {
        let SessionLane { session, lane } = &*self.owner;
        let addresses = (socket.local_address()?, socket.peer_address()?);
        let attached = Attached::new(
            socket,
            self.owner.clone(),
            Receiver::new()?,
            &session.registry.softirq,
        )?;
        let sender = Sender::new(attached.stream().clone())?;

        let mut core = lane.core.lock();
        core.state
            .stats()
            .trace_with(trace_step, session.class.id());
        match is_leading {
            true => core.connection(session).handle_bind(now()),
            false => core.connection(session).handle_join(now()),
        }
        (core.login_response, core.addresses) = (None, Some(addresses));
        core.stream = Some(attached.stream().clone());
        core.transmit.install(sender);
        drop(core);

        self.attached = Some(attached);
        lane.receive.schedule_in(0);
        session.note_state("logging in");
        Ok(())
    }

    /// Ends the connection or the attempt, if there is one. Afterwards TCP has let go of the
    /// commands' pages and nobody is still sending, so they can end or move. Sleeps, but never
    /// waits for the target.
    pub(crate) fn detach(&mut self) {
        (self.connecting, self.login) = (None, None);
        let Some(attached) = self.attached.take() else {
            return;
        };
        let SessionLane { session, lane } = &*self.owner;
        let mut core = lane.core.lock();
        core.connection(session).handle_failure(Failure::Closed);
        let stream = core.stream.take();
        core.addresses = None;
        drop(core);
        drop((attached, stream));
        let sender = loop {
            let sender = lane.core.lock().transmit.sender.take();
            match sender {
                Some(sender) => break sender,
                None => sys::time::sleep_ms(1),
            }
        };
        drop(sender);
    }
}

impl Session {
    pub(crate) fn power_up(self: &Arc<Self>) -> Result {
        let leading = Link::new(self, Cid::LEADING)?;
        let supervisor = self.supervisor.enable(self.clone())?;
        self.registry.add(self.clone())?;
        let mut control = self.control.lock();
        let [first, ..] = &mut control.links;
        *first = Some(leading);
        control.supervisor = Some(supervisor);
        Ok(())
    }

    /// Sets the supervisor to work, unless the session has been destroyed already.
    pub(crate) fn launch(self: &Arc<Self>) {
        let mut control = self.control.lock();
        control.this = control.supervisor.as_ref().map(|_| self.clone());
        self.supervisor.hasten();
    }

    pub(crate) fn shut_down(&self) {
        let mut control = self.control.lock();
        let disks = self.hub.lock().life.handle_closing();
        self.apply(disks);
        self.disconnect(&mut control, false);
        let references = core::mem::take(&mut *control);
        // The supervisor takes the mutex, and is waited for below.
        drop(control);
        drop(references);
        self.supervised.notify_all();
        self.note_state("destroyed");
    }

    /// Puts the settings' `params` into force, after a leading login that has ended with `terms`.
    pub(crate) fn enter_full_feature_phase(&self, _control: &Control, terms: Terms) -> Result {
        let mut settings = self.settings.lock();
        let agreement = terms.agreement;
        settings.params = agreement.params;
        if let Err(error) = settings.params.check() {
            self.warn(format_args!("refusing the login: {error}"));
            return Err(EINVAL);
        }
        self.with_hub(|hub, lanes| {
            let has_started = lanes.with(Cid::LEADING, |connection| {
                connection.set_keepalive(settings.keepalive());
                connection.handle_start(now(), agreement.params)
            });
            if has_started != Some(true) {
                return Err(ENOTCONN);
            }
            hub.life.handle_login();
            hub.keeper
                .handle_login(Millis::from_secs(agreement.time_to_wait));
            hub.bundle.handle_login(agreement);
            Ok(())
        })?;
        settings.terms = Some(terms);
        settings.history.handle_login();
        drop(settings);

        self.resume_reading(Cid::LEADING);
        self.supervisor.hasten();
        self.class.unblock();
        self.supervised.notify_all();
        self.note_state("logged in");
        Ok(())
    }

    /// Reading has paused since the last Login Response.
    pub(crate) fn resume_reading(&self, cid: Cid) {
        self.lane(cid).inspect(|lane| lane.receive.schedule_in(0));
    }

    /// Ends every connection and attempt, and then every command. Sleeps, but never waits for the
    /// target.
    pub(crate) fn disconnect(&self, control: &mut Control, expect_login: bool) {
        let has_socket = control.links().any(|link| link.attached.is_some());
        // Below level 2, no connection may go on while another's commands are being given up.
        let (was_online, disks) = self.with_hub(|hub, lanes| {
            lanes.each(|_, connection| connection.handle_failure(Failure::Closed));
            (hub.bundle.is_online(), hub.life.handle_loss(expect_login))
        });
        self.apply(disks);
        control.links().for_each(Link::detach);
        if !has_socket && !was_online {
            return;
        }

        self.with_hub(|hub, lanes| hub.bundle.handle_loss(lanes));
        for lane in self.lanes() {
            let mut core = lane.core.lock();
            core.history = History::default();
            self.settle_without_sending(lane, core);
        }
        self.settings.lock().terms = None;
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
