// SPDX-License-Identifier: GPL-2.0

//! Where the next login goes.

use core::net::SocketAddr;

/// How many addresses of one portal a session takes.
pub const MAX_ADDRESSES: usize = 8;

/// How many redirects one login follows.
pub const MAX_REDIRECTS: u8 = 8;

/// The addresses of a session's portal, and where the target has sent us since.
#[derive(Clone, Copy, Debug, Default)]
pub struct Portals {
    addresses: [Option<SocketAddr>; MAX_ADDRESSES],
    index: usize,
    /// A permanent redirect. It takes turns with the portal, which may know better by now.
    moved: Option<SocketAddr>,
    is_moveds_turn: bool,
    /// The latest redirect of this attempt.
    redirect: Option<SocketAddr>,
    redirects: u8,
}

impl FromIterator<SocketAddr> for Portals {
    fn from_iter<I: IntoIterator<Item = SocketAddr>>(addresses: I) -> Self {
        let mut portals = Self::default();
        portals
            .addresses
            .iter_mut()
            .zip(addresses)
            .for_each(|(place, address)| *place = Some(address));
        portals
    }
}

impl Portals {
    /// The addresses, without redirects.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.into_iter().flatten()
    }

    /// Whether the current attempt follows a redirect.
    pub fn is_redirected(&self) -> bool {
        self.redirect.is_some()
    }

    pub(super) fn current(&self) -> Option<SocketAddr> {
        self.redirect
            .or(self.moved.filter(|_| self.is_moveds_turn))
            .or_else(|| self.addresses().nth(self.index))
    }

    /// Returns false if there have been too many.
    pub(super) fn follow(&mut self, to: SocketAddr, is_permanent: bool) -> bool {
        if is_permanent && self.redirects == 0 {
            self.moved = Some(to);
        }
        self.redirect = Some(to);
        self.redirects = self.redirects.saturating_add(1);
        self.redirects <= MAX_REDIRECTS
    }

    pub(super) fn handle_failure(&mut self) {
        if !self.is_moveds_turn {
            let next = self.index.saturating_add(1);
            self.index = self.addresses().nth(next).map_or(0, |_| next);
        }
        self.is_moveds_turn = self.moved.is_some() && !self.is_moveds_turn;
        self.forget_redirect();
    }

    pub(super) fn forget_redirect(&mut self) {
        (self.redirect, self.redirects) = (None, 0);
    }

    /// Forgets the other addresses. They may be in another portal group, where a login would not
    /// reinstate the session, and an old write could then overtake its retry.
    pub(super) fn handle_login(&mut self) {
        let moved = self
            .moved
            .filter(|_| self.is_moveds_turn || self.redirect.is_some());
        *self = Self {
            moved,
            is_moveds_turn: moved.is_some(),
            ..self.addresses().nth(self.index).into_iter().collect()
        };
    }
}
