// SPDX-License-Identifier: GPL-2.0

//! A discovery session, on a socket of our own. It needs neither the driver nor root.

mod chap;
mod link;
mod list;
mod login;

use crate::{
    definition::Chap,
    error::{Error, Exit, Result},
    names::IscsiName,
    portal::Portal,
};
use link::Link;
pub use link::Route;
use list::Found;
use login::Outcome;
use proto::{
    address::MAX_REDIRECTS,
    discovery::SEND_TARGETS,
    login::LoginError,
    pdu::{Bhs, Logout, Message},
};

/// Enough for some 30,000 targets. It may all come in one segment, whatever we have declared.
const MAX_ANSWER: usize = 8 << 20;

fn send_targets(link: &mut Link) -> Result<Vec<u8>> {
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

pub fn discover(
    portal: &Portal,
    route: &Route,
    initiator: &IscsiName,
    chap: Option<&Chap>,
) -> Result<Vec<Found>> {
    let mut current = portal.clone();
    for _ in 0..=MAX_REDIRECTS {
        match login::log_in(&current, route, initiator, chap)? {
            Outcome::Redirected(to) => current = to,
            Outcome::LoggedIn(mut link) => {
                let answer = send_targets(&mut link)?;
                link.say_goodbye(&Logout::Session.header());
                return list::read(&answer, portal);
            }
        }
    }
    Err(login::failed(LoginError::RedirectLoop))
}
