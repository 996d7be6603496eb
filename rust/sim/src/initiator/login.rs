// SPDX-License-Identifier: GPL-2.0

//! Connects and logins, which the supervisor runs a PDU at a time.

use super::{daemon::Daemon, Event, Initiator};
use crate::wire::Pdu;
use proto::{
    cid::Cid,
    feature::{FeatureSet, Features},
    keeper::{Errand, Trouble},
    login::{
        Agreement, Algorithm, Crypto, Isid, Login, LoginError, Membership, Progress, Terms,
        MAX_HASH, SCRATCH_LENGTH,
    },
    pdu::Bhs,
    time::Millis,
};
use std::net::SocketAddr;

pub(super) const ISID: Isid = Isid([0x00, 0x02, 0x3d, 0, 0, 1]);

const ECONNREFUSED: i32 = 111;

struct NoCrypto;

impl Crypto for NoCrypto {
    fn hash(&self, _: Algorithm, _: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        None
    }

    fn random(&self) -> [u8; MAX_HASH] {
        [0; MAX_HASH]
    }
}

fn terms(withheld: FeatureSet) -> Terms<'static> {
    Terms {
        initiator: b"iqn.initiator",
        target: Some(b"iqn.target"),
        chap: None,
        suspects_chap: false,
        withheld,
        crypto: &NoCrypto,
    }
}

enum Negotiator {
    /// With its scratch buffer.
    Kernel(Box<Login>, Vec<u8>),
    Daemon(Box<Daemon>),
}

impl Negotiator {
    fn request(&mut self) -> Pdu {
        match self {
            Self::Kernel(login, scratch) => {
                let (bhs, text) = login.request(scratch);
                Pdu::from_header(bhs.0).with_data(text.to_vec())
            }
            Self::Daemon(daemon) => daemon.request(),
        }
    }

    fn handle_response(
        &mut self,
        pdu: Pdu,
        features: &mut Features,
    ) -> Result<Progress, LoginError> {
        match self {
            Self::Kernel(login, scratch) => {
                let terms = terms(features.withheld());
                login.handle_response(&terms, scratch, &Bhs(pdu.bhs), &pdu.data)
            }
            Self::Daemon(daemon) => daemon.handle_response(pdu, features),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Socket {
    #[default]
    None,
    Connecting,
    Refused,
    Connected,
    Attached,
}

#[derive(Default)]
pub(super) struct Link {
    socket: Socket,
    negotiator: Option<Negotiator>,
    /// The Login Response that waits for the supervisor.
    pub(super) response: Option<Pdu>,
}

impl Link {
    pub(super) fn is_idle(&self) -> bool {
        self.socket == Socket::None
    }

    pub(super) fn is_attached(&self) -> bool {
        self.socket == Socket::Attached
    }
}

impl Initiator {
    /// TCP's connect has ended. As in the kernel, that wakes nobody.
    pub fn handle_connect(&mut self, cid: Cid, is_accepted: bool) {
        let socket = &mut self.links[cid.index()].socket;
        assert!(*socket == Socket::Connecting);
        *socket = if is_accepted {
            Socket::Connected
        } else {
            Socket::Refused
        };
    }

    /// Whether a connection's lane reads and writes a socket.
    pub fn is_attached(&self, cid: Cid) -> bool {
        self.links[cid.index()].is_attached()
    }

    pub(super) fn connect(&mut self, cid: Cid, peer: SocketAddr) {
        self.lane(cid);
        let before = std::mem::replace(&mut self.links[cid.index()].socket, Socket::Connecting);
        assert!(before == Socket::None, "a connection got a second socket");
        self.events.push(Event::Connect(cid, peer));
    }

    pub(super) fn detach(&mut self, cid: Cid) {
        let link = std::mem::take(&mut self.links[cid.index()]);
        if link.is_attached() {
            self.lane(cid).detach();
        }
        if link.socket != Socket::None {
            self.events.push(Event::Close(cid));
        }
    }

    pub(super) fn continue_attempt(&mut self, cid: Cid) -> Result<(), Trouble> {
        let link = &mut self.links[cid.index()];
        match (link.socket, link.negotiator.as_mut(), link.response.take()) {
            (Socket::Refused, ..) => return Err(Trouble::Connect(ECONNREFUSED)),
            (Socket::Connected, ..) => self.begin_login(cid),
            (_, Some(negotiator), Some(response)) => {
                match negotiator
                    .handle_response(response, self.bundle.features_mut())
                    .map_err(Trouble::Login)?
                {
                    Progress::Continue => {
                        let request = negotiator.request();
                        self.send_login_request(cid, &request);
                    }
                    Progress::Redirect { to, is_permanent } => self
                        .follow_redirect(to, is_permanent)
                        .map_err(Trouble::Login)?,
                    Progress::Probed { is_gone } => self.finish_errand(is_gone),
                    Progress::Done(agreement) => self.finish_login(cid, agreement),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn send_login_request(&mut self, cid: Cid, request: &Pdu) {
        if self.keeper.is_lent() {
            self.keeper
                .handle_daemon_request(self.now(), &Bhs(request.bhs));
        }
        self.lane(cid).request(request);
    }

    fn follow_redirect(&mut self, to: SocketAddr, is_permanent: bool) -> Result<(), LoginError> {
        self.disconnect();
        if self.keeper.is_lent() {
            self.redirect_iscsid(to);
            return Ok(());
        }
        self.keeper.handle_redirect(self.now(), to, is_permanent)
    }

    fn finish_errand(&mut self, is_gone: bool) {
        self.disconnect();
        self.keeper.handle_errand_answered(self.now(), is_gone);
    }

    /// A leading login has failed, which may be due to something that it has offered.
    pub(super) fn blame_offer(&mut self, trouble: Trouble) {
        let in_play = match &self.links[Cid::LEADING.index()].negotiator {
            _ if self.keeper.is_on_errand() => return,
            Some(Negotiator::Kernel(login, _)) => login.features_in_play(None),
            // The refusal of iscsid's login has been weighed on its way up.
            Some(Negotiator::Daemon(daemon)) if !matches!(trouble, Trouble::Login(_)) => {
                daemon.offered()
            }
            _ => return,
        };
        if self
            .bundle
            .features_mut()
            .handle_login_failure(in_play, trouble)
        {
            self.keeper.expect_lesser_offer();
        }
    }

    fn begin_login(&mut self, cid: Cid) {
        let (membership, is_lent) = (self.bundle.membership(cid), self.keeper.is_lent());
        match membership {
            Some(_) => self.bundle.handle_connected(self.now(), cid),
            None if is_lent || self.keeper.handle_connected(self.now()) => {}
            None => return self.detach(cid),
        }
        self.lane(cid).attach(membership.is_none());
        let mut negotiator = match is_lent {
            true => Negotiator::Daemon(Box::new(Daemon::new(&self.settings.offer, self.aims()))),
            false => self.own_login(membership),
        };
        self.send_login_request(cid, &negotiator.request());
        self.links[cid.index()] = Link {
            socket: Socket::Attached,
            negotiator: Some(negotiator),
            response: None,
        };
    }

    fn own_login(&self, membership: Option<Membership>) -> Negotiator {
        let (aims, mut scratch) = (self.aims(), vec![0; SCRATCH_LENGTH]);
        let offer = self.iscsid.precedent.unwrap_or(self.settings.offer);
        let terms = terms(aims.withheld);
        let login = match (membership, self.keeper.errand()) {
            (Some(membership), _) => Login::joining(ISID, membership, &terms, &mut scratch),
            (None, Some(Errand::EndConnection(old))) => {
                Login::probing(ISID, old, &terms, &mut scratch)
            }
            (None, Some(Errand::Reinstate)) => {
                Login::new(ISID, offer.plain(), &terms, &mut scratch)
            }
            (None, None) => Login::new(ISID, offer.with_aims(&aims), &terms, &mut scratch),
        };
        Negotiator::Kernel(Box::new(login.unwrap()), scratch)
    }

    /// It comes to nothing if the connection has failed, which the supervisor sees next.
    fn finish_login(&mut self, cid: Cid, agreement: Agreement) {
        let (now, keepalive) = (self.now(), self.settings.keepalive);
        if let Some(Negotiator::Daemon(daemon)) = self.links[cid.index()].negotiator.take() {
            self.iscsid.precedent = Some(daemon.precedent());
        }
        let is_reinstated = self.keeper.reinstates(agreement.portal_group);
        if !self.bundle.is_online() && self.keeper.is_on_errand() {
            return self.finish_errand(is_reinstated);
        }
        self.lane(cid).connection().set_keepalive(keepalive);
        self.lane(cid)
            .connection()
            .note_departures(agreement.departures);
        if self.bundle.is_online() {
            if self
                .bundle
                .handle_joined(now, cid, agreement.params, &mut self.lanes)
            {
                self.events.push(Event::ConnectionUp(cid));
            }
        } else if self
            .lane(cid)
            .connection()
            .handle_start(now, agreement.params)
        {
            self.with_gate(|gate, context, _| gate.handle_login(context, is_reinstated));
            let time_to_wait = Millis::from_secs(agreement.time_to_wait);
            self.iscsid.handle_login(time_to_wait);
            self.keeper.handle_login(time_to_wait);
            self.bundle.handle_login(agreement);
            self.events.push(Event::ConnectionUp(cid));
        }
    }
}
