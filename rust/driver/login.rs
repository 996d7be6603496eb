// SPDX-License-Identifier: GPL-2.0

//! The kernel's own logins, which the supervisor runs a PDU at a time.

use crate::{
    abi::Event,
    link::Control,
    session::{now, Core, Session},
    settings::{Settings, Terms},
};
use kernel::prelude::*;
use proto::{
    keeper::{Owner, Trouble},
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
    core: &Core,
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
        suspects_chap: core.keeper.suspects_chap(),
        crypto,
    })
}

/// Queues the login's next request. The supervisor sends it on its way out.
fn queue_request(core: &mut Core, login: &Login, scratch: &mut [u8]) -> Result<(), LoginError> {
    let (bhs, text) = login.request(scratch);
    Writer::new(&mut core.request_text).raw(text)?;
    // This is refused only if the connection has failed, which the supervisor sees next.
    let _ = core.connection().handle_request(now(), &bhs);
    Ok(())
}

impl Session {
    /// Takes a socket that has connected, and queues the first Login Request.
    pub(crate) fn begin_login(
        &self,
        control: &mut Control,
        socket: TcpSocket,
    ) -> Result<(), Trouble> {
        without_reclaim(|| self.attach(control, socket))
            .map_err(|error| Trouble::Connect(error.to_errno().wrapping_neg()))?;
        let settings = self.settings.lock();
        let mut begin = || {
            let mut core = self.core.lock();
            let terms = terms(&settings, &core, &self.registry.hashes)?;
            let precedent = &settings.precedent;
            let login = Login::new(
                precedent.isid,
                precedent.offer,
                &terms,
                &mut control.scratch,
            )?;
            queue_request(&mut core, control.login.insert(login), &mut control.scratch)
        };
        begin().map_err(Trouble::Login)
    }

    /// Takes the Login Response that has arrived, if one has.
    pub(crate) fn continue_login(&self, control: &mut Control) -> Result<(), Trouble> {
        match self.take_response(control).map_err(Trouble::Login)? {
            Progress::Continue => Ok(()),
            Progress::Redirect { to, is_permanent } => {
                self.disconnect(control, true);
                self.announce_redirect(to);
                self.core
                    .lock()
                    .keeper
                    .handle_redirect(now(), to, is_permanent)
                    .map_err(Trouble::Login)
            }
            Progress::Done(agreement) => {
                control.login = None;
                self.finish_login(control, &agreement);
                Ok(())
            }
        }
    }

    fn take_response(&self, control: &mut Control) -> Result<Progress, LoginError> {
        let Some(login) = &mut control.login else {
            return Ok(Progress::Continue);
        };
        let settings = self.settings.lock();
        let mut core = self.core.lock();
        let Some(bhs) = core.login_response.take() else {
            return Ok(Progress::Continue);
        };
        let text = core
            .request_text
            .get(..usize_from(bhs.data_length()))
            .unwrap_or_default();
        let terms = terms(&settings, &core, &self.registry.hashes)?;
        let progress = login.handle_response(&terms, &mut control.scratch, &bhs, text)?;
        if progress == Progress::Continue {
            queue_request(&mut core, login, &mut control.scratch)?;
        }
        Ok(progress)
    }

    fn finish_login(&self, control: &Control, agreement: &Agreement) {
        let mut settings = self.settings.lock();
        settings.params = agreement.params;
        if let Some(tag) = agreement.portal_group {
            settings.portal_group = tag.into();
        }
        drop(settings);
        let terms = Terms {
            time_to_wait: agreement.time_to_wait,
            algorithm: agreement.algorithm,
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
