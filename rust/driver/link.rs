// SPDX-License-Identifier: GPL-2.0

//! The life of a session's connections, whoever logs them in: attaching, starting and tearing
//! down.

use crate::{
    history::History,
    lane::{Lane, Pipe, SessionLane},
    notices::Notices,
    rdma::{receive::Inbox, send::RdmaSender, Channel, Mover},
    session::{now, Session},
    settings::Terms,
    strays::{self, Hold, Strays},
    tcp::{receive::Receiver, send::TcpSender},
    transmit::Sender,
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use proto::{
    bundle::Connections,
    cid::{Cid, MAX_CONNECTIONS},
    failure::Failure,
    iser::LINGER_MS,
    keeper::Trouble,
    login::{Login, SCRATCH_LENGTH},
    session::Disks,
    stats::Step,
    time::Millis,
};
use sys::{
    net::{Attached, TcpSocket},
    work::Enabled,
};

/// A connection that no lane has yet.
pub(crate) enum Fresh {
    Tcp(TcpSocket),
    Rdma(Arc<dyn Channel>),
}

impl Fresh {
    pub(crate) fn is_connected(&self) -> Result<bool, Trouble> {
        match self {
            Self::Tcp(socket) => socket.is_connected().map_err(cannot_connect),
            Self::Rdma(channel) => channel.is_connected().map_err(Trouble::Rdma),
        }
    }

    /// The local and the remote end.
    pub(crate) fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        match self {
            Self::Tcp(socket) => Ok((socket.local_address()?, socket.peer_address()?)),
            Self::Rdma(channel) => channel.addresses(),
        }
    }
}

pub(crate) fn cannot_connect(error: Error) -> Trouble {
    Trouble::Connect(error.to_errno().wrapping_neg())
}

/// A lane's connection.
enum Attachment {
    Tcp(Attached),
    Rdma(Arc<dyn Channel>),
}

/// A lane's share of [`Control`].
pub(crate) struct Link {
    attached: Option<Attachment>,
    _works: [Enabled; 5],
    owner: Arc<SessionLane>,
    pub(crate) strays: Strays,
    /// A connection of our own that has yet to come about.
    pub(crate) connecting: Option<Fresh>,
    /// A login of our own.
    pub(crate) login: Option<Login>,
    /// Allocated with the lane, because a login may have to come before any memory is freed.
    pub(crate) scratch: KVVec<u8>,
}

/// What the control mutex guards. Its references to the session go in [`Session::shut_down`].
#[derive(Default)]
pub(crate) struct Control {
    links: [Option<KBox<Link>>; MAX_CONNECTIONS],
    supervisor: Option<Enabled>,
    /// Set while the session may take connections.
    this: Option<Arc<Session>>,
    /// In a session of the transport "iser", which pins the mover's module until it is shut down.
    pub(crate) mover: Option<Arc<dyn Mover>>,
    pub(crate) hold: Option<Hold>,
    pub(crate) notices: Notices,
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

    pub(crate) fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.iter_mut().flatten().map(|link| &mut **link)
    }
}

fn trace_step(session: u32, step: Step, itt: u32, number: u32) {
    sys::trace::recovery(session, step.name(), itt, number);
}

impl Link {
    fn new(session: &Arc<Session>, cid: Cid) -> Result<KBox<Self>> {
        let lane = Lane::new(&session.registry, cid, session.commands.count())?;
        let owner = SessionLane {
            session: session.clone(),
            lane: lane.clone(),
        };
        let owner = Arc::new(owner, GFP_KERNEL)?;
        let link = Self {
            attached: None,
            _works: [
                lane.softirq_send.enable({
                    let this = owner.clone();
                    move || this.transmit(crate::transmit::Path::Softirq)
                })?,
                lane.send.enable({
                    let this = owner.clone();
                    move || this.transmit(crate::transmit::Path::Worker)
                })?,
                lane.softirq_receive.enable({
                    let this = owner.clone();
                    move || this.receive_from_channel()
                })?,
                lane.batch_receive.enable({
                    let this = owner.clone();
                    move || this.receive_from_channel()
                })?,
                lane.receive.enable({
                    let this = owner.clone();
                    move || this.receive_in_worker()
                })?,
            ],
            owner,
            strays: Strays::default(),
            connecting: None,
            login: None,
            scratch: KVVec::zeroed(SCRATCH_LENGTH, GFP_KERNEL)?,
        };
        let link = KBox::new(link, GFP_KERNEL)?;
        session.add_lane(lane);
        Ok(link)
    }

    /// Takes a connection, for a login. The last one must have been detached.
    pub(crate) fn attach(&mut self, fresh: Fresh, is_leading: bool) -> Result {
        let SessionLane { session, lane } = &*self.owner;
        let addresses = fresh.addresses()?;
        let (attached, pipe, sender, inbox) = match fresh {
            Fresh::Tcp(socket) => {
                self.strays.prepare()?;
                let attached = Attached::new(socket, self.owner.clone(), Receiver::new()?)?;
                let stream = attached.stream().clone();
                let sender = Sender::Tcp(TcpSender::new(stream.clone())?);
                (Attachment::Tcp(attached), Pipe::Tcp(stream), sender, None)
            }
            Fresh::Rdma(channel) => {
                let sender = Sender::Rdma(RdmaSender::new(channel.clone())?);
                let inbox = Some(Inbox::new(channel.clone())?);
                channel.attach(lane.clone())?;
                (
                    Attachment::Rdma(channel.clone()),
                    Pipe::Rdma(channel),
                    sender,
                    inbox,
                )
            }
        };
        let sender = KBox::new(sender, GFP_KERNEL)?;

        let mut core = lane.core.lock();
        core.state
            .stats()
            .trace_with(trace_step, session.class.id());
        match is_leading {
            true => core.connection(session).handle_bind(now()),
            false => core.connection(session).handle_join(now()),
        }
        (core.login_response, core.addresses) = (None, Some(addresses));
        (core.pipe, core.inbox) = (Some(pipe), inbox);
        core.transmit.install(sender);
        drop(core);

        self.attached = Some(attached);
        lane.receive.schedule_in(0);
        session.note_state("logging in");
        Ok(())
    }

    /// Ends the connection or the attempt, if there is one. Afterwards nobody is still sending, and
    /// only [`Self::strays`] can refer to the commands' pages. Sleeps, and waits for the target only
    /// after a logout over RDMA, for a moment.
    pub(crate) fn detach(&mut self) {
        (self.connecting, self.login) = (None, None);
        let Some(attached) = self.attached.take() else {
            return;
        };
        let SessionLane { session, lane } = &*self.owner;
        let mut core = lane.core.lock();
        core.connection(session).handle_failure(Failure::Closed);
        let (pipe, is_over) = (core.pipe.take(), core.state.is_over());
        core.addresses = None;
        drop(core);
        match attached {
            Attachment::Tcp(attached) => drop(attached),
            Attachment::Rdma(channel) => {
                for _ in
                    (0..LINGER_MS / 10).take_while(|_| is_over && channel.is_connected().is_ok())
                {
                    kernel::time::delay::fsleep(kernel::time::Delta::from_millis(10));
                }
                channel.close();
                drop(wait_for(|| lane.core.lock().inbox.take()));
            }
        }
        drop(wait_for(|| lane.core.lock().transmit.sender.take()));
        if let Some(Pipe::Tcp(stream)) = pipe {
            self.strays.add(stream.packets().clone());
        }
    }

    pub(crate) fn is_rdma(&self) -> bool {
        matches!(self.attached, Some(Attachment::Rdma(_)))
    }
}

/// Waits for something that another context has taken for a moment.
fn wait_for<T>(take: impl Fn() -> Option<T>) -> T {
    loop {
        match take() {
            Some(value) => return value,
            None => kernel::time::delay::fsleep(kernel::time::Delta::from_millis(1)),
        }
    }
}

impl Session {
    pub(crate) fn power_up(self: &Arc<Self>, mover: Option<Arc<dyn Mover>>) -> Result {
        let leading = Link::new(self, Cid::LEADING)?;
        let supervisor = self.supervisor.enable({
            let this = self.clone();
            move || this.supervise()
        })?;
        self.registry.add(self.clone())?;
        let mut control = self.control.lock();
        let [first, ..] = &mut control.links;
        *first = Some(leading);
        (control.supervisor, control.mover) = (Some(supervisor), mover);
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
        while self.poll_stray_writes(&mut control) {
            kernel::time::delay::fsleep(kernel::time::Delta::from_millis(strays::TICK.0 as i64));
        }
        self.give_notices(&mut control.notices);
        let references = core::mem::take(&mut *control);
        // The supervisor takes the mutex, and is waited for below.
        drop(control);
        drop(references);
        self.supervised.notify_all();
        self.note_state("destroyed");
    }

    /// Puts the settings' `params` into force, after a leading login that has ended with `terms`.
    pub(crate) fn enter_full_feature_phase(&self, control: &mut Control, terms: Terms) -> Result {
        let mut settings = self.settings.lock();
        let agreement = terms.agreement;
        settings.params = agreement.params;
        if let Err(error) = settings.params.check() {
            self.warn(format_args!("refusing the login: {error}"));
            return Err(EINVAL);
        }
        self.open_channel(control, agreement.params.max_recv_segment)?;
        self.with_hub(|hub, lanes| {
            let has_started = lanes.with(Cid::LEADING, |connection| {
                connection.set_keepalive(settings.keepalive());
                connection.note_departures(agreement.departures);
                connection.handle_start(now(), agreement.params)
            });
            if has_started != Some(true) {
                return Err(ENOTCONN);
            }
            let is_reinstated = hub.keeper.reinstates(agreement.portal_group);
            let (gate, mut context) = hub.gate(self);
            gate.handle_login(&mut context, is_reinstated);
            hub.unreported = None;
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

    /// An RDMA connection gets what its commands need only once the login has succeeded.
    fn open_channel(&self, control: &mut Control, segment: u32) -> Result {
        let Some(Link {
            attached: Some(Attachment::Rdma(channel)),
            owner,
            ..
        }) = control.link(Cid::LEADING)
        else {
            return Ok(());
        };
        let result = channel.open(self.commands.clone(), self.commands.count(), segment);
        result.map_err(|fault| {
            self.fail(&owner.lane, Failure::Rdma(fault));
            ENOTCONN
        })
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

        self.hold_stray_writes(control);
        let patience = self.patience();
        self.with_hub(|hub, lanes| {
            hub.patience = patience;
            if was_online {
                let (gate, mut context) = hub.gate(self);
                gate.handle_loss(&mut context, lanes);
            }
            if let Some(old) = hub.bundle.handle_loss(lanes) {
                hub.keeper.handle_old_session(now(), old);
            }
        });
        self.await_completions();
        for lane in self.lanes() {
            lane.core.lock().history = History::default();
        }
        self.settings.lock().terms = None;
        self.supervised.notify_all();
        self.note_state("disconnected");
    }

    /// How long the user lets I/O wait for a recovery. May sleep.
    pub(crate) fn patience(&self) -> Option<Millis> {
        self.class.recovery_timeout().map(Millis::from_secs)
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
