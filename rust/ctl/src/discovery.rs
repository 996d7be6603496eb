// SPDX-License-Identifier: GPL-2.0

//! Asks a portal for its targets. The discovery session runs on a socket of our own, so it needs
//! neither the driver nor root.

mod chap;
pub mod isns;
mod link;
mod list;
mod login;

use crate::{
    definition::ChapSettings,
    error::{Error, Exit, Result},
    names::IscsiName,
    portal::Portal,
};
pub use link::ConnectOptions;
use link::DiscoveryLink;
pub use list::Found;
use login::LoginOutcome;
use proto::{
    address::MAX_REDIRECTS,
    discovery::SEND_TARGETS,
    login::LoginError,
    pdu::{Bhs, Logout, Message},
};

/// Enough for some 30,000 targets. It may all come in one segment, whatever we have declared.
const MAX_ANSWER: usize = 8 << 20;

fn send_targets(link: &mut DiscoveryLink) -> Result<Vec<u8>> {
    let (mut response, mut answer) =
        link.exchange(&Bhs::text_request(SEND_TARGETS), SEND_TARGETS)?;
    while answer.len() <= MAX_ANSWER {
        let Message::Text(part) = response else {
            return Ok(answer);
        };
        let Some(request) = part.next_request() else {
            return Ok(answer);
        };
        let more;
        (response, more) = link.exchange(&request, &[])?;
        answer.extend(more);
    }
    Err(Error::new(
        Exit::Login,
        format!("the list of targets is longer than {MAX_ANSWER} bytes"),
    ))
}

/// Whether a portal accepts a TCP connection.
pub fn is_reachable(portal: &Portal, options: &ConnectOptions) -> bool {
    let addresses = portal.resolve(options.source);
    addresses
        .and_then(|addresses| link::connect(&addresses, options))
        .is_ok()
}

pub fn discover(
    portal: &Portal,
    options: &ConnectOptions,
    initiator: &IscsiName,
    chap: Option<&ChapSettings>,
) -> Result<Vec<Found>> {
    let mut current = portal.clone();
    for _ in 0..=MAX_REDIRECTS {
        match login::log_in(&current, options, initiator, chap)? {
            LoginOutcome::Redirected(to) => current = to,
            LoginOutcome::LoggedIn(mut link) => {
                let answer = send_targets(&mut link)?;
                link.say_goodbye(&Logout::Session.header());
                return list::read(&answer, portal);
            }
        }
    }
    Err(login::failed(LoginError::RedirectLoop))
}
