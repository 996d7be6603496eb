// SPDX-License-Identifier: GPL-2.0

//! Follows a redirect to a host name. The kernel cannot resolve one, so the first such login fails, user
//! space is asked for the address, and the next login that is sent to the name goes there.

use super::{
    state::{NamedRedirect, Session},
    timers::Timer,
};
use crate::{
    address::{HostName, TargetAddress},
    cid::Cid,
    login::{LoginError, Progress},
    text,
};
use core::net::{IpAddr, SocketAddr};

impl Session {
    /// Takes the text of a redirect that has no IP address.
    pub(super) fn follow_named_redirect(&mut self, text: &[u8]) -> Result<Progress, LoginError> {
        let pair = text::find(text, b"TargetAddress");
        let portal = pair.and_then(|pair| TargetAddress::parse(pair.value));
        let named = portal.and_then(|portal| Some((HostName::new(portal.host)?, portal.port)));
        let (name, port) = named.ok_or(LoginError::BadRedirect)?;
        let known = self.named_redirect.filter(|known| known.name == name);
        let address = known.and_then(|known| known.address);
        self.named_redirect = Some(NamedRedirect { name, address });
        // The address may change, so the portal is asked again each time, even after a permanent redirect.
        Ok(Progress::Redirect {
            to: SocketAddr::new(address.ok_or(LoginError::UnresolvedRedirect)?, port),
            is_permanent: false,
        })
    }

    /// The host name that the latest such redirect had.
    pub fn redirect_host(&self) -> Option<&[u8]> {
        Some(self.named_redirect.as_ref()?.name.as_bytes())
    }

    pub(super) fn handle_resolved(&mut self, name: &[u8], address: IpAddr) {
        let known = self.named_redirect.as_mut();
        let Some(known) = known.filter(|known| known.name.as_bytes() == name) else {
            return;
        };
        let is_news = known.address.replace(address) != Some(address);
        if is_news
            && self.old_session.is_none()
            && !self.is_logged_in()
            && !self.leader().has_socket()
        {
            self.timers[Timer::Pause(Cid::LEADING)] = None;
        }
    }
}
