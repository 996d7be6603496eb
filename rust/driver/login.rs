// SPDX-License-Identifier: GPL-2.0

//! The kernel's own connects and logins, which the supervisor runs a PDU at a time.

use crate::{
    abi::Event,
    lane::Core,
    link::{cannot_connect, Control, Fresh, Link},
    rdma,
    session::{now, Hub, Session},
    settings::{Settings, Terms},
};
use core::net::{IpAddr, SocketAddr};
use kernel::prelude::*;
use proto::{
    bundle::Connections,
    cid::Cid,
    iser::Fault,
    keeper::{Errand, Owner, Trouble},
    login::{
        self, Agreement, Algorithm, Chap, Credentials, Crypto, Login, LoginError, Progress,
        MAX_HASH,
    },
    text::Writer,
    usize_from,
};
use sys::{crypto::Hash, iscsi::Attribute, net::TcpSocket, reclaim::without_reclaim};

/// CHAP's hashes. They are found when the module loads, because finding one can need a disk.
pub(crate) struct Hashes([(Algorithm, Option<Hash>); 4]);

impl Hashes {
    pub(crate) fn new() -> Self {
        let names = [
            (Algorithm::Md5, c"md5"),
            (Algorithm::Sha1, c"sha1"),
            (Algorithm::Sha256, c"sha256"),
            (Algorithm::Sha3_256, c"sha3-256"),
        ];
        Self(names.map(|(algorithm, name)| (algorithm, Hash::new(name).ok())))
    }

    pub(crate) fn get(&self, algorithm: Algorithm) -> Option<&Hash> {
        self.0
            .iter()
            .find(|(other, _)| *other == algorithm)?
            .1
            .as_ref()
    }
}

impl Crypto for Hashes {
    fn hash(&self, algorithm: Algorithm, parts: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        self.get(algorithm)?.digest(parts).ok()
    }

    fn random(&self) -> [u8; MAX_HASH] {
        sys::crypto::random()
    }
}

fn credentials(
    settings: &Settings,
    name: Attribute,
    secret: Attribute,
) -> Result<Credentials<'_>, LoginError> {
    let (name, secret) = settings
        .text(name)
        .zip(settings.text(secret))
        .ok_or(LoginError::AuthenticationRequired)?;
    Ok(Credentials { name, secret })
}

fn terms<'a>(
    settings: &'a Settings,
    hub: &Hub,
    crypto: &'a Hashes,
) -> Result<login::Terms<'a>, LoginError> {
    let precedent = &settings.precedent;
    let chap = precedent.chap.map(|algorithms| {
        let target = precedent
            .is_mutual
            .then(|| credentials(settings, Attribute::UsernameIn, Attribute::PasswordIn));
        Ok::<_, LoginError>(Chap {
            initiator: credentials(settings, Attribute::Username, Attribute::Password)?,
            target: target.transpose()?,
            algorithms,
        })
    });
    Ok(login::Terms {
        initiator: settings.text(Attribute::InitiatorName).unwrap_or_default(),
        target: Some(settings.text(Attribute::TargetName).unwrap_or_default()),
        chap: chap.transpose()?,
        suspects_chap: hub.keeper.suspects_chap(),
        withheld: hub.bundle.features().withheld(),
        crypto,
    })
}

impl Session {
    pub(crate) fn connect(
        &self,
        control: &mut Control,
        cid: Cid,
        peer: SocketAddr,
        source: Option<IpAddr>,
    ) -> Result<(), Trouble> {
        let mut origin = self.settings.lock().origin.clone();
        origin.source = source.or(origin
            .source
            .filter(|usual| usual.is_ipv4() == peer.is_ipv4()));
        self.note_state("connecting");
        let mover = control.mover.clone();
        let link = control.provide_link(cid).map_err(cannot_connect)?;
        let hub = self.hub.lock();
        // Only a session over TCP leaves an errand.
        let uses_rdma = hub.keeper.uses_rdma() && hub.keeper.errand().is_none();
        drop(hub);
        link.connecting = Some(if uses_rdma {
            let channel = mover
                .ok_or(Fault::NoModule)
                .and_then(|mover| mover.connect(&origin, peer));
            Fresh::Rdma(channel.map_err(Trouble::Rdma)?)
        } else {
            Fresh::Tcp(TcpSocket::connect(&origin, peer).map_err(cannot_connect)?)
        });
        self.continue_attempt(control, cid)
    }

    /// Takes the next step of a connection's connect or login, if it can.
    pub(crate) fn continue_attempt(&self, control: &mut Control, cid: Cid) -> Result<(), Trouble> {
        let Some(link) = control.link(cid) else {
            return Ok(());
        };
        let is_connected = link
            .connecting
            .as_ref()
            .map_or(Ok(false), Fresh::is_connected)?;
        if let Some(fresh) = link.connecting.take_if(|_| is_connected) {
            return self.begin_login(link, cid, fresh);
        }
        match self.take_response(link, cid).map_err(Trouble::Login)? {
            Progress::Continue => Ok(()),
            Progress::Redirect { to, is_permanent } => {
                self.disconnect(control, true);
                self.announce_redirect(to);
                let keeper = &mut self.hub.lock().keeper;
                keeper
                    .handle_redirect(now(), to, is_permanent)
                    .map_err(Trouble::Login)
            }
            Progress::Probed { is_gone } => {
                self.finish_errand(control, is_gone);
                Ok(())
            }
            Progress::Done(agreement) => {
                link.login = None;
                let hub = self.hub.lock();
                let (is_online, is_errand) = (hub.bundle.is_online(), hub.keeper.is_on_errand());
                let reinstates = hub.keeper.reinstates(agreement.portal_group);
                drop(hub);
                match (is_online, is_errand) {
                    (true, _) => self.finish_joining(cid, &agreement),
                    (false, true) => self.finish_errand(control, reinstates),
                    (false, false) => self.finish_login(control, &agreement),
                }
                Ok(())
            }
        }
    }

    fn finish_errand(&self, control: &mut Control, is_gone: bool) {
        self.disconnect(control, true);
        let keeper = &mut self.hub.lock().keeper;
        keeper.handle_errand_answered(now(), is_gone);
    }

    /// A leading login has failed, which may be due to something that it has offered.
    pub(crate) fn blame_offer(&self, control: &mut Control, trouble: Trouble) {
        let settings = self.settings.lock();
        let mut hub = self.hub.lock();
        let login = control
            .link(Cid::LEADING)
            .and_then(|link| link.login.as_ref());
        let in_play = match (login, &hub.upgrade) {
            _ if hub.keeper.is_on_errand() => return,
            (Some(login), _) => {
                let terms = terms(&settings, &hub, &self.registry.hashes).ok();
                login.features_in_play(terms.and_then(|terms| terms.chap).as_ref())
            }
            (None, Some(upgrade)) if hub.keeper.is_lent() => upgrade.offered(),
            (None, _) => return,
        };
        if hub
            .bundle
            .features_mut()
            .handle_login_failure(in_play, trouble)
        {
            hub.keeper.expect_lesser_offer();
        }
    }

    /// Takes a connection that has come about, and queues the first Login Request.
    fn begin_login(&self, link: &mut Link, cid: Cid, fresh: Fresh) -> Result<(), Trouble> {
        let mut hub = self.hub.lock();
        let membership = hub.bundle.membership(cid);
        match membership {
            Some(_) => hub.bundle.handle_connected(now(), cid),
            None if hub.keeper.handle_connected(now()) => {}
            None => return Ok(()),
        }
        let errand = hub.keeper.errand();
        drop(hub);
        without_reclaim(|| link.attach(fresh, membership.is_none())).map_err(cannot_connect)?;

        let settings = self.settings.lock();
        let (precedent, aims) = (&settings.precedent, self.aims(&settings));
        let offer = match (link.is_rdma(), errand) {
            (true, _) => precedent.offer.over_rdma(),
            (false, Some(_)) => precedent.offer.plain(),
            (false, None) => precedent.offer.with_aims(&aims),
        };
        let mut begin = || {
            let terms = terms(&settings, &self.hub.lock(), &self.registry.hashes)?;
            let (isid, scratch) = (precedent.isid, &mut link.scratch);
            let login = link.login.insert(match (membership, errand) {
                (Some(membership), _) => Login::joining(isid, membership, &terms, scratch),
                (None, Some(Errand::EndConnection(old))) => {
                    Login::probing(isid, old, &terms, scratch)
                }
                (None, _) => Login::new(isid, offer, &terms, scratch),
            }?);
            self.lane(cid).map_or(Ok(()), |lane| {
                self.queue_request(&mut lane.core.lock(), login, scratch)
            })
        };
        begin().map_err(Trouble::Login)
    }

    /// Queues the login's next request. The supervisor sends it on its way out.
    fn queue_request(
        &self,
        core: &mut Core,
        login: &Login,
        scratch: &mut [u8],
    ) -> Result<(), LoginError> {
        let (bhs, text) = login.request(scratch);
        Writer::new(&mut core.request_text).raw(text)?;
        // This is refused only if the connection has failed, which the supervisor sees next.
        let _ = core.connection(self).handle_request(now(), &bhs);
        Ok(())
    }

    /// Takes the Login Response that has arrived, if one has.
    fn take_response(&self, link: &mut Link, cid: Cid) -> Result<Progress, LoginError> {
        let is_rdma = link.is_rdma();
        let Some((login, lane)) = link.login.as_mut().zip(self.lane(cid)) else {
            return Ok(Progress::Continue);
        };
        if lane.core.lock().login_response.is_none() {
            return Ok(Progress::Continue);
        }
        if is_rdma {
            kernel::time::delay::fsleep(kernel::time::Delta::from_millis(
                rdma::REQUEST_PAUSE_MS.into(),
            ));
        }
        let settings = self.settings.lock();
        let terms = terms(&settings, &self.hub.lock(), &self.registry.hashes)?;
        let mut core = lane.core.lock();
        let Some(bhs) = core.login_response.take() else {
            return Ok(Progress::Continue);
        };
        let text = core
            .request_text
            .get(..usize_from(bhs.data_length()))
            .unwrap_or_default();
        let progress = login.handle_response(&terms, &mut link.scratch, &bhs, text)?;
        if progress == Progress::Continue {
            self.queue_request(&mut core, login, &mut link.scratch)?;
        }
        Ok(progress)
    }

    fn finish_joining(&self, cid: Cid, agreement: &Agreement) {
        let settings = self.settings.lock();
        let has_joined = self.with_hub(|hub, lanes| {
            lanes.with(cid, |connection| {
                connection.set_keepalive(settings.keepalive());
                connection.note_departures(agreement.departures);
            });
            hub.bundle
                .handle_joined(now(), cid, agreement.params, lanes)
        });
        drop(settings);
        // It fails only if the connection has, which the supervisor sees next.
        if let Some(lane) = self.lane(cid).filter(|_| has_joined) {
            lane.core.lock().history.handle_login();
            self.resume_reading(cid);
            self.note_state("connection up");
            self.announce_connection(Event::ConnectionUp, cid, None);
        }
    }

    fn finish_login(&self, control: &mut Control, agreement: &Agreement) {
        if let Some(tag) = agreement.portal_group {
            self.settings.lock().portal_group = tag.into();
        }
        let terms = Terms {
            agreement: *agreement,
            by: Owner::Kernel,
        };
        // It fails only if the connection has, which the supervisor sees next.
        if self.enter_full_feature_phase(control, terms).is_err() {
            return;
        }
        self.class.show_connection(true);
        self.class.revive_disks();
        if self.owner == Owner::Daemon {
            self.warn(format_args!("logged in again without iscsid"));
        }
        self.announce(Event::LoggedIn);
    }
}
