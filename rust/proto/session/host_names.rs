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
        let mut all = self.named_redirects.iter().flatten();
        let address = all.find(|it| it.name == name).and_then(|it| it.address);
        // It goes to the front. The others move back as far as its old place, or the last drops out.
        let mut moved = Some(NamedRedirect { name, address });
        for place in &mut self.named_redirects {
            moved = core::mem::replace(place, moved).filter(|old| old.name != name);
            if moved.is_none() {
                break;
            }
        }
        // The address may change, so the portal is asked again each time, even after a permanent redirect.
        Ok(Progress::Redirect {
            to: SocketAddr::new(address.ok_or(LoginError::UnresolvedRedirect)?, port),
            is_permanent: false,
        })
    }

    /// The host name that the latest such redirect had.
    pub fn redirect_host(&self) -> Option<&[u8]> {
        Some(self.named_redirects.first()?.as_ref()?.name.as_bytes())
    }

    pub(super) fn handle_resolved(&mut self, name: &[u8], address: IpAddr) {
        let mut all = self.named_redirects.iter_mut().flatten();
        let Some(known) = all.find(|known| known.name.as_bytes() == name) else {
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
