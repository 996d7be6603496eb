// SPDX-License-Identifier: GPL-2.0

//! Logs a discovery session in at one portal. If the login fails, it connects again for each other
//! login that `proto::discovery` suggests.

use super::{
    chap::{self, Hashes},
    link::{ConnectOptions, DiscoveryLink},
    list,
};
use crate::{
    definition::ChapSettings,
    error::{login_error, Error, Result},
    names::{IscsiName, SessionIsid},
    portal::Portal,
};
use proto::{
    discovery::{first_login_config, next_login_config},
    login::{Crypto, Login, LoginConfig, LoginError, Offer, Progress, SCRATCH_LENGTH},
    pdu::Message,
    text,
};

pub enum LoginOutcome {
    LoggedIn(Box<DiscoveryLink>),
    Redirected(Portal),
}

enum Setback {
    Link(Error),
    Login(LoginError),
}

impl Setback {
    fn into_error(self) -> Error {
        match self {
            Self::Link(error) => error,
            Self::Login(error) => failed(error),
        }
    }
}

pub fn failed(error: LoginError) -> Error {
    let (reason, status) = match error {
        LoginError::Refused(status) => ("refused", Some(status.0)),
        _ if error.is_about_authentication() => ("authentication", None),
        _ => ("refused", None),
    };
    login_error(reason, status, error.to_string())
}

fn negotiate(
    mut link: DiscoveryLink,
    portal: &Portal,
    login: &mut Login,
    config: &LoginConfig<'_>,
    scratch: &mut [u8],
) -> Result<LoginOutcome, Setback> {
    loop {
        let (request, text) = login.request(scratch);
        let (response, text) = link.exchange(&request, text).map_err(Setback::Link)?;
        let Message::Login(response) = response else {
            unreachable!("a connection takes nothing else during its login")
        };
        match login.handle_response(config, scratch, &response, &text) {
            Ok(Progress::Continue) => {}
            Ok(Progress::Probed { .. }) => unreachable!("only a probe ends this way"),
            Ok(Progress::Done(agreement)) => {
                link.start(agreement.params);
                return Ok(LoginOutcome::LoggedIn(Box::new(link)));
            }
            // Unlike the kernel, we can resolve a host's name.
            Ok(Progress::Redirect { .. }) | Err(LoginError::BadRedirect) => {
                return text::find(&text, b"TargetAddress")
                    .and_then(|pair| list::portal(pair.value, portal))
                    .map(|(portal, _)| LoginOutcome::Redirected(portal))
                    .ok_or(Setback::Login(LoginError::BadRedirect))
            }
            Err(error) => return Err(Setback::Login(error)),
        }
    }
}

pub fn log_in(
    portal: &Portal,
    options: &ConnectOptions,
    initiator: &IscsiName,
    chap: Option<&ChapSettings>,
) -> Result<LoginOutcome> {
    let mut config = first_login_config(initiator.0.as_bytes(), chap.map(chap::borrow), &Hashes);
    let (addresses, mut scratch) = (portal.resolve(options.source)?, vec![0; SCRATCH_LENGTH]);
    let mut reason = None;
    loop {
        let link = match DiscoveryLink::connect(&addresses, options) {
            Ok(link) => link,
            Err(error) => return Err(reason.map_or(error, Setback::into_error)),
        };
        let isid = SessionIsid::derived_from(&hex::encode(Hashes.random()));
        let mut login =
            Login::new(isid.0, Offer::default(), &config, &mut scratch).map_err(failed)?;
        let setback = match negotiate(link, portal, &mut login, &config, &mut scratch) {
            Ok(outcome) => return Ok(outcome),
            Err(setback) => setback,
        };
        let error = match setback {
            Setback::Link(_) => None,
            Setback::Login(error) => Some(error),
        };
        let next = next_login_config(config, login.features_in_play(config.chap.as_ref()), error);
        // An earlier refusal explains more to the user than a connection that has merely closed.
        let setback = match (reason, setback) {
            (Some(said @ Setback::Login(_)), Setback::Link(_)) => said,
            (_, setback) => setback,
        };
        match next {
            Some(next) => (config, reason) = (next, Some(setback)),
            None => return Err(setback.into_error()),
        }
    }
}
