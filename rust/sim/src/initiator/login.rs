// SPDX-License-Identifier: GPL-2.0

//! Connects and logins, which the supervisor runs a PDU at a time.

use super::{daemon::Daemon, Event, Initiator};
use crate::wire::Pdu;
use proto::{
    cid::Cid,
    keeper::Trouble,
    login::{
        Agreement, Algorithm, Crypto, Isid, Login, LoginError, Progress, Terms, MAX_HASH,
        SCRATCH_LENGTH,
    },
    pdu::Bhs,
    time::Millis,
};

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

fn terms() -> Terms<'static> {
    Terms {
        initiator: b"iqn.initiator",
        target: Some(b"iqn.target"),
        chap: None,
        suspects_chap: false,
        withheld: Default::default(),
        crypto: &NoCrypto,
    }
}

enum Negotiator {
    /// With its scratch buffer.
    Kernel(Box<Login>, Vec<u8>),
    Daemon(Daemon),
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

    fn handle_response(&mut self, pdu: Pdu) -> Result<Progress, LoginError> {
        match self {
            Self::Kernel(login, scratch) => {
                login.handle_response(&terms(), scratch, &Bhs(pdu.bhs), &pdu.data)
            }
            Self::Daemon(daemon) => Ok(daemon.handle_response(pdu)),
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

    pub(super) fn connect(&mut self, cid: Cid) {
        self.lane(cid);
        let before = std::mem::replace(&mut self.links[cid.index()].socket, Socket::Connecting);
        assert!(before == Socket::None, "a connection got a second socket");
        self.events.push(Event::Connect(cid));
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
                    .handle_response(response)
                    .map_err(Trouble::Login)?
                {
                    Progress::Continue => {
                        let request = negotiator.request();
                        self.lane(cid).request(&request);
                    }
                    Progress::Redirect { .. } | Progress::Probed { .. } => {
                        return Err(Trouble::Login(LoginError::BadRedirect))
                    }
                    Progress::Done(agreement) => self.finish_login(cid, agreement),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn begin_login(&mut self, cid: Cid) {
        let membership = self.bundle.membership(cid);
        match membership {
            Some(_) => self.bundle.handle_connected(self.shared.now.get(), cid),
            None => assert!(self.keeper.handle_connected(self.now())),
        }
        self.lane(cid).attach(membership.is_none());
        let (offer, aims) = (self.settings.offer, self.settings.aims);
        let mut negotiator = if membership.is_none() && self.settings.is_by_daemon {
            Negotiator::Daemon(Daemon::new(&offer, aims))
        } else {
            let mut scratch = vec![0; SCRATCH_LENGTH];
            let login = match membership {
                Some(membership) => Login::joining(ISID, membership, &terms(), &mut scratch),
                None => Login::new(ISID, offer.with_aims(&aims), &terms(), &mut scratch),
            };
            Negotiator::Kernel(Box::new(login.unwrap()), scratch)
        };
        self.lane(cid).request(&negotiator.request());
        self.links[cid.index()] = Link {
            socket: Socket::Attached,
            negotiator: Some(negotiator),
            response: None,
        };
    }

    /// It comes to nothing if the connection has failed, which the supervisor sees next.
    fn finish_login(&mut self, cid: Cid, agreement: Agreement) {
        let (now, keepalive) = (self.now(), self.settings.keepalive);
        self.links[cid.index()].negotiator = None;
        self.lane(cid).connection().set_keepalive(keepalive);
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
            self.keeper
                .handle_login(Millis::from_secs(agreement.time_to_wait));
            self.bundle.handle_login(agreement);
            self.events.push(Event::ConnectionUp(cid));
        }
    }
}
