// SPDX-License-Identifier: GPL-2.0

//! Describes a session, in replies and in events.

use crate::{
    abi::{
        self, bucket, counter, endpoint, error, negotiated, session, statistics, tcp, Event, Reason,
    },
    session::{now, Session},
    settings::{self, Settings, Terms},
    totals::Totals,
};
use core::net::{IpAddr, SocketAddr};
use kernel::prelude::*;
use proto::{
    cid::Cid,
    failure::Failure,
    iser::Transport,
    keeper::{Activity, Owner, Trouble},
    login::LoginError,
    params::Reporting,
    pdu::opcode,
    session::Admission,
    text::Writer,
};
use sys::{iscsi::Attribute, net::TcpInfo, netlink::GenlMessage as Message};

pub(super) fn put_address(out: &Message, attribute: abi::Attribute, address: IpAddr) -> Result {
    match address {
        IpAddr::V4(address) => out.bytes(attribute, &address.octets()),
        IpAddr::V6(address) => out.bytes(attribute, &address.octets()),
    }
}

pub(super) fn put_endpoint(
    out: &Message,
    attribute: abi::Attribute,
    address: SocketAddr,
) -> Result {
    out.nest(attribute, || {
        put_address(out, endpoint::ADDRESS, address.ip())?;
        out.u32(endpoint::PORT, address.port().into())
    })
}

fn put_numbers<const N: usize>(out: &Message, numbers: [(abi::Attribute, u32); N]) -> Result {
    numbers
        .into_iter()
        .try_for_each(|(attribute, number)| out.u32(attribute, number))
}

fn owner(owner: Owner) -> u32 {
    match owner {
        Owner::Daemon => abi::Owner::Iscsid as u32,
        Owner::Kernel => abi::Owner::Kernel as u32,
    }
}

fn reason(trouble: Trouble) -> Reason {
    match trouble {
        Trouble::Connect(_) | Trouble::ConnectTimeout => Reason::Unreachable,
        Trouble::Rdma(_) | Trouble::Login(LoginError::RdmaDeclined) => Reason::Rdma,
        Trouble::Login(LoginError::Refused(_)) => Reason::Refused,
        Trouble::Login(error) if error.is_about_authentication() => Reason::Authentication,
        Trouble::Login(_) => Reason::Negotiation,
        Trouble::LoginTimeout | Trouble::DaemonSilent => Reason::Timeout,
        Trouble::Dropped | Trouble::LogoutRequested => Reason::Requested,
        Trouble::Lost(failure) => match failure {
            Failure::PingTimeout
            | Failure::ManagementTimeout
            | Failure::ProbeTimeout
            | Failure::Withheld
            | Failure::RecoveryTimeout
            | Failure::DataNotTaken => Reason::Timeout,
            Failure::Closed | Failure::Socket(_) => Reason::Closed,
            Failure::Rdma(_) => Reason::Rdma,
            Failure::HeaderDigest | Failure::DataDigest | Failure::RetriesExhausted => {
                Reason::Digest
            }
            Failure::Malformed { .. }
            | Failure::Rejected { .. }
            | Failure::RecoveryRefused { .. }
            | Failure::RecoveryFutile
            | Failure::TooFragmented => Reason::Protocol,
            Failure::SessionReset | Failure::BufferRevoked => Reason::Reset,
        },
    }
}

fn put_error(out: &Message, settings: &Settings) -> Result {
    put_trouble(out, session::ERROR, settings.history.last_error)
}

pub(super) fn put_trouble(
    out: &Message,
    attribute: abi::Attribute,
    last: Option<(Trouble, u64)>,
) -> Result {
    let Some((trouble, time)) = last else {
        return Ok(());
    };
    let mut buffer = [0; 128];
    let mut message = Writer::new(&mut buffer);
    settings::show(trouble, &mut message)?;
    out.nest(attribute, || {
        out.u32(error::REASON, reason(trouble) as u32)?;
        out.text(error::MESSAGE, message.text())?;
        out.uint(error::TIME, time)?;
        match trouble {
            Trouble::Login(LoginError::Refused(status)) => {
                out.u32(error::LOGIN_STATUS, status.0.into())
            }
            Trouble::Connect(errno) | Trouble::Lost(Failure::Socket(errno)) => {
                out.u32(error::ERRNO, errno.unsigned_abs())
            }
            _ => Ok(()),
        }
    })
}

fn put_negotiated(out: &Message, settings: &Settings, terms: Terms) -> Result {
    let params = &settings.params;
    out.flag(negotiated::HEADER_DIGEST, params.digests.header)?;
    out.flag(negotiated::DATA_DIGEST, params.digests.data)?;
    out.flag(negotiated::INITIAL_R2T, params.initial_r2t)?;
    out.flag(negotiated::IMMEDIATE_DATA, params.immediate_data)?;
    out.flag(
        negotiated::FAST_ABORT,
        params.reporting == Reporting::FastAbort,
    )?;
    if let Ok(tag) = u32::try_from(settings.portal_group) {
        out.u32(negotiated::PORTAL_GROUP, tag)?;
    }
    if let Some(algorithm) = terms.agreement.algorithm {
        out.u32(negotiated::CHAP_ALGORITHM, algorithm as u32)?;
        out.flag(negotiated::MUTUAL_CHAP, settings.precedent.is_mutual)?;
    }
    put_numbers(
        out,
        [
            (negotiated::MAX_RECV_SEGMENT, params.max_recv_segment),
            (negotiated::MAX_SEND_SEGMENT, params.max_send_segment),
            (negotiated::FIRST_BURST, params.first_burst),
            (negotiated::MAX_BURST, params.max_burst),
            (negotiated::MAX_R2T, params.max_outstanding_r2t),
            (negotiated::RECOVERY_LEVEL, params.recovery_level.into()),
            (negotiated::TIME_TO_WAIT, terms.agreement.time_to_wait),
            (negotiated::TIME_TO_RETAIN, params.time_to_retain),
            (negotiated::MAX_CONNECTIONS, params.max_connections),
            (negotiated::LOGGED_IN_BY, owner(terms.by)),
        ],
    )
}

pub(super) fn put_tcp(out: &Message, attribute: abi::Attribute, info: &TcpInfo) -> Result {
    out.nest(attribute, || {
        put_numbers(
            out,
            [
                (tcp::ROUND_TRIP_US, info.round_trip_us),
                (tcp::MIN_ROUND_TRIP_US, info.min_round_trip_us),
                (tcp::RETRANSMITS, info.retransmits),
                (tcp::OUT_OF_ORDER, info.out_of_order),
                (tcp::CONGESTION_WINDOW, info.congestion_window),
            ],
        )
    })
}

impl Session {
    /// What replies and events have in common.
    fn put_summary(&self, out: &Message, settings: &Settings) -> Result {
        let hub = self.hub.lock();
        let state = match hub.keeper.activity() {
            Activity::Waiting => abi::State::Waiting,
            Activity::Connecting => abi::State::Connecting,
            Activity::LoggingIn => abi::State::LoggingIn,
            Activity::LoggedIn if hub.is_scanning || hub.keeper.wants_scan() => {
                abi::State::Scanning
            }
            Activity::LoggedIn => abi::State::LoggedIn,
            Activity::LoggingOut => abi::State::LoggingOut,
            Activity::Removing => abi::State::Removing,
        };
        let io = match hub.life.admission() {
            Admission::Accept => abi::Io::Running,
            Admission::Wait => abi::Io::Blocked,
            Admission::Fail => abi::Io::Failing,
        };
        let portals = *hub.keeper.portals();
        drop(hub);
        put_numbers(
            out,
            [
                (session::ID, self.class.id()),
                (session::OWNER, owner(self.owner)),
                (session::STATE, state as u32),
                (session::IO, io as u32),
            ],
        )?;
        for (attribute, text) in [
            (session::TARGET, Attribute::TargetName),
            (session::HOST, Attribute::PersistentAddress),
        ] {
            settings
                .text(text)
                .map_or(Ok(()), |text| out.text(attribute, text))?;
        }
        for address in portals.addresses() {
            put_endpoint(out, session::PORTALS, address)?;
        }
        Ok(())
    }

    pub(super) fn describe(&self, out: &Message) -> Result {
        let settings = self.settings.lock();
        self.put_summary(out, &settings)?;
        if let Some(name) = settings.text(Attribute::InitiatorName) {
            out.text(session::INITIATOR, name)?;
        }
        if settings.precedent.isid != Default::default() {
            out.bytes(session::ISID, &settings.precedent.isid.0)?;
        }
        if let Some(interface) = &settings.origin.interface {
            out.text(session::INTERFACE, interface.name())?;
        }
        if let Some(source) = settings.origin.source {
            put_address(out, session::SOURCE, source)?;
        }
        if let Some((local, peer)) = self.addresses() {
            put_endpoint(out, session::PEER, peer)?;
            put_endpoint(out, session::LOCAL, local)?;
        }
        if let Some(terms) = settings.terms {
            out.nest(session::NEGOTIATED, || {
                put_negotiated(out, &settings, terms)
            })?;
        }
        self.put_transport(out, &settings)?;
        put_error(out, &settings)?;
        let failed_logins = settings.history.failed_logins.0;
        drop(settings);
        self.put_connections(out)?;
        self.put_findings(out)?;
        out.nest(session::STATISTICS, || {
            out.uint(statistics::FAILED_LOGINS, failed_logins)?;
            self.put_statistics(out)
        })
    }

    fn put_transport(&self, out: &Message, settings: &Settings) -> Result {
        let hub = self.hub.lock();
        let (transport, has_fallen_back) =
            (hub.keeper.transport(), hub.keeper.fallback().is_some());
        drop(hub);
        let asked = match transport {
            Transport::Tcp => abi::Transport::Tcp,
            Transport::Iser => abi::Transport::Iser,
            Transport::Auto => abi::Transport::Auto,
        };
        out.u32(session::TRANSPORT, asked as u32)?;
        if settings.terms.is_some() {
            let carrier = settings
                .params
                .rdma
                .map_or(abi::Transport::Tcp, |_| abi::Transport::Iser);
            out.u32(session::CARRIER, carrier as u32)?;
        }
        // Any later error ends the fall-back.
        let cause = settings.history.last_error.filter(|_| has_fallen_back);
        put_trouble(out, session::FALLBACK, cause)
    }

    fn put_statistics(&self, out: &Message) -> Result {
        let hub = self.hub.lock();
        let (logins, age) = (hub.life.logins(), hub.keeper.age(now()));
        drop(hub);
        let Totals {
            stats, outstanding, ..
        } = self.totals();
        out.uint(statistics::LOGINS, logins.into())?;
        out.u32(statistics::OUTSTANDING, outstanding)?;
        out.uint(statistics::CLOCK_MS, age.0)?;
        out.uint(statistics::COMMANDS, stats.pdus(opcode::SCSI_COMMAND))?;
        for (attribute, count) in [
            (statistics::BYTES_SENT, stats.bytes_sent),
            (statistics::BYTES_RECEIVED, stats.bytes_received),
            (statistics::BUSY_MS, stats.times.busy),
            (statistics::WINDOW_CLOSED_MS, stats.times.window_closed),
            (statistics::NETWORK_MS, stats.times.network),
        ] {
            out.uint(attribute, count.0)?;
        }
        for (name, count) in stats.recovery() {
            out.nest(statistics::RECOVERY, || {
                out.text(counter::NAME, name.as_bytes())
                    .and_then(|()| out.uint(counter::COUNT, count))
            })?;
        }
        for (limit, count) in self.latency().buckets() {
            out.nest(statistics::LATENCY, || {
                out.u32(bucket::LIMIT_US, limit)
                    .and_then(|()| out.uint(bucket::COUNT, count))
            })?;
        }
        let stream = self.lanes().find_map(|lane| lane.core.lock().stream());
        stream.map_or(Ok(()), |stream| {
            put_tcp(out, statistics::TCP, &stream.socket().info())
        })
    }

    /// Task context, with no lock but `control` held.
    fn notify(&self, event: Event, details: impl FnOnce(&Message, &Settings) -> Result) {
        self.registry
            .notifier
            .notify(&self.namespace, abi::SESSION_EVENT.command, |out| {
                let settings = self.settings.lock();
                out.u32(session::EVENT, event as u32)?;
                self.put_summary(out, &settings)?;
                details(out, &settings)
            });
    }

    pub(crate) fn announce(&self, event: Event) {
        self.notify(event, |out, settings| match (event, self.addresses()) {
            (Event::LoggedIn, Some((_, peer))) => put_endpoint(out, session::PEER, peer),
            (Event::RecoveryTimedOut | Event::Removed, _) if settings.history.is_unresolved() => {
                put_error(out, settings)
            }
            _ => Ok(()),
        });
    }

    pub(crate) fn announce_connection(&self, event: Event, cid: Cid, cause: Option<Trouble>) {
        self.notify(event, |out, _| {
            out.u32(session::CONNECTION_ID, cid.number().into())?;
            if let Some((_, peer)) = self.lane(cid).and_then(|lane| lane.core.lock().addresses) {
                put_endpoint(out, session::PEER, peer)?;
            }
            put_trouble(
                out,
                session::ERROR,
                cause.map(|cause| {
                    (
                        cause,
                        (<kernel::time::RealTime as kernel::time::ClockSource>::ktime_get()
                            / kernel::time::NSEC_PER_SEC) as u64,
                    )
                }),
            )
        });
    }

    pub(crate) fn announce_disk(&self, event: Event, lun: u64) {
        self.notify(event, |out, _| out.uint(session::LUN, lun));
    }

    pub(crate) fn announce_redirect(&self, to: SocketAddr) {
        self.notify(Event::Redirected, |out, _| {
            put_endpoint(out, session::PEER, to)
        });
    }

    /// `has_cause` says that the last error is why.
    pub(crate) fn announce_loss(&self, was_online: bool, has_cause: bool) {
        let event = match (was_online, has_cause) {
            (true, _) => Event::Disconnected,
            (false, true) => Event::LoginFailed,
            (false, false) => return,
        };
        self.notify(event, |out, settings| {
            if has_cause {
                put_error(out, settings)
            } else {
                Ok(())
            }
        });
    }
}
