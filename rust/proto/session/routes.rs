// SPDX-License-Identifier: GPL-2.0

//! Keeps track of which connections are wanted, and of where each of them is to log in.

use super::policy::{Policy, Route};
use crate::{
    address::{MAX_ADDRESSES, MAX_REDIRECTS},
    cid::{Cid, CidSet, PerConnection},
    placement::Placement,
};
use core::net::SocketAddr;

/// The route that a CID has been given.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Assignment {
    /// Whether the user wants this connection. One that is not wanted may still be finishing.
    pub(super) is_wanted: bool,
    pub(super) route: Route,
    /// Whether the route is known to lead to the session's portal group.
    pub(super) is_proven: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Routes {
    /// The addresses of the session's own portal, and the one whose turn it is.
    addresses: [Option<SocketAddr>; MAX_ADDRESSES],
    turn: usize,
    pub(super) of: PerConnection<Assignment>,
    pub(super) placement: Placement,
    /// How many of the connections are for polled I/O.
    pub(super) poll_queues: u8,
    /// Where the target has sent the leading logins. A login that joins the session has its own.
    pub(super) redirects: Redirects,
    /// Whether the leading connection's route has been tried since the last login.
    has_tried_leader: bool,
}

impl Routes {
    pub(super) fn set_addresses(&mut self, mut addresses: impl Iterator<Item = SocketAddr>) {
        self.addresses.fill_with(|| addresses.next());
        self.turn = 0;
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> + Clone {
        self.addresses.into_iter().flatten()
    }

    /// The address whose turn it is.
    pub(super) fn address(&self) -> Option<SocketAddr> {
        *self.addresses.get(self.turn)?
    }

    /// Where a leading login goes, or has gone, if its route has no portal of its own.
    pub(super) fn portal(&self) -> Option<SocketAddr> {
        let redirected = self.redirects.latest.or(self.redirects.stand_in());
        redirected.or(self.address())
    }

    pub(super) fn try_next_address(&mut self) {
        self.turn = self.turn.wrapping_add(1);
        if self.address().is_none() {
            self.turn = 0;
        }
    }

    /// Whether some of the portal's addresses have failed, and the next has not been tried yet.
    pub(super) fn is_in_round(&self) -> bool {
        self.turn != 0
    }

    /// A leading login has succeeded. The other addresses are forgotten: they may be in another portal
    /// group, where a login would not reinstate the session, and an old write could overtake its retry.
    pub(super) fn handle_login(&mut self) {
        self.set_addresses(self.address().into_iter());
        self.has_tried_leader = false;
    }

    pub(super) fn wanted(&self) -> CidSet {
        self.of.those(|assignment| assignment.is_wanted)
    }

    /// Replaces the connections that are wanted. The session must not be logged in.
    pub(super) fn arrange(&mut self, policy: &Policy, usual_count: u8) {
        let further = policy.routes.iter().flatten().copied();
        let mut routes = [Route::default()].into_iter().chain(further).cycle();
        let has_logged_in = !self.of.those(|assignment| assignment.is_proven).is_empty();
        let count = policy
            .count(usual_count)
            .saturating_add(self.poll_queues.into());
        for cid in Cid::all() {
            let route = routes.next().filter(|_| cid.index() < count);
            self.of[cid] = Assignment {
                is_wanted: route.is_some(),
                route: route.unwrap_or_default(),
                is_proven: has_logged_in && route == Some(Route::default()),
            };
        }
        self.placement = policy.placement.unwrap_or_default();
    }

    /// Takes what a [`Change`](super::Change) has for the routes.
    pub(super) fn change(&mut self, policy: &Policy, addresses: &[Option<SocketAddr>]) {
        let placement = policy.placement.unwrap_or(self.placement);
        let has_moved = matches!(addresses, [Some(_), ..]);
        if has_moved {
            self.set_addresses(addresses.iter().flatten().copied());
            self.redirects = Redirects::default();
        }
        if has_moved || policy.connections.is_some() || policy.count(1) > 1 {
            self.arrange(policy, 1);
        }
        (self.placement, self.has_tried_leader) = (placement, false);
    }

    /// Whether the session can do without `cid`. The connections that stay must be able to do what
    /// that one does: carry commands, if it is among the `online` ones, and log the session in again.
    pub(super) fn can_spare(&self, cid: Cid, online: CidSet) -> bool {
        let proven = self.of.those(|assignment| assignment.is_proven);
        let is_only = |able: CidSet| self.wanted().0 & able.0 == cid.bit();
        !(is_only(self.wanted()) || is_only(proven) || is_only(online))
    }

    /// Gives the leading connection the session's own route, which is the one that iscsid takes.
    pub(super) fn lead_by_own_route(&mut self) {
        let own = self
            .of
            .those(|one| one.is_wanted && one.route == Route::default());
        self.swap(Cid::LEADING, own.first().unwrap_or(Cid::LEADING));
    }

    /// Gives the leading connection its route for the next login. After a failure, another
    /// connection's route gets its turn.
    ///
    /// A login elsewhere than in the session's portal group would not reinstate the session, and an
    /// old write could then overtake its retry. So after the first login only proven routes can lead.
    pub(super) fn choose_leader(&mut self) {
        let proven = self.of.those(|one| one.is_wanted && one.is_proven);
        let candidates = proven.or(self.wanted());
        let can_stay = candidates.contains(Cid::LEADING);
        let last_route = self.of[Cid::LEADING].route;
        if !core::mem::replace(&mut self.has_tried_leader, true) && can_stay {
            return;
        }
        // Each round moves all of them up by one, so that all get their turn.
        for _ in candidates {
            let mut last = Cid::LEADING;
            for cid in candidates {
                self.swap(core::mem::replace(&mut last, cid), cid);
            }
            if self.of[Cid::LEADING].route != last_route || !can_stay {
                return;
            }
        }
    }

    fn swap(&mut self, one: Cid, other: Cid) {
        (self.of[one], self.of[other]) = (self.of[other], self.of[one]);
    }
}

/// Where the target has sent one connection's logins (RFC 7143, section 11.13.5).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Redirects {
    /// The latest redirect of this attempt, and how many there have been.
    pub(super) latest: Option<SocketAddr>,
    count: u8,
    /// A permanent redirect. It takes turns with the portal, which may know better by now.
    permanent: Option<SocketAddr>,
    is_permanents_turn: bool,
}

impl Redirects {
    /// The address that stands in for the session's portal in this attempt, if one does.
    pub(super) fn stand_in(&self) -> Option<SocketAddr> {
        self.permanent.filter(|_| self.is_permanents_turn)
    }

    /// Returns false if there have been too many.
    pub(super) fn follow(&mut self, to: SocketAddr, is_permanent: bool) -> bool {
        if is_permanent && self.count == 0 {
            self.permanent = Some(to);
        }
        (self.latest, self.count) = (Some(to), self.count.saturating_add(1));
        self.count <= MAX_REDIRECTS
    }

    pub(super) fn end_attempt(&mut self) {
        (self.latest, self.count) = (None, 0);
    }

    pub(super) fn handle_failure(&mut self) {
        self.is_permanents_turn = self.permanent.is_some() && !self.is_permanents_turn;
        self.end_attempt();
    }

    /// A permanent redirect is kept only if this login has come by it.
    pub(super) fn handle_login(&mut self) {
        let has_come_by_it = self.is_permanents_turn || self.latest.is_some();
        self.permanent = self.permanent.filter(|_| has_come_by_it);
        self.is_permanents_turn = self.permanent.is_some();
        self.end_attempt();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cid::MAX_CONNECTIONS;

    fn portal(host: u8) -> SocketAddr {
        SocketAddr::from(([192, 0, 2, host], 3260))
    }

    fn cid(number: u32) -> Cid {
        Cid::new(number).unwrap()
    }

    /// The session's own portal is host 0.
    fn arranged(connections: u8, hosts: &[u8]) -> Routes {
        let (mut routes, mut policy) = (Routes::default(), Policy::default());
        for (place, &host) in policy.routes.iter_mut().zip(hosts) {
            *place = Some(Route {
                portal: Some(portal(host)),
                source: None,
            });
        }
        routes.arrange(&policy, connections);
        routes
    }

    fn portals(routes: &Routes) -> Vec<SocketAddr> {
        routes
            .wanted()
            .map(|cid| routes.of[cid].route.portal.unwrap_or(portal(0)))
            .collect()
    }

    fn leaders<const N: usize>(routes: &mut Routes) -> [SocketAddr; N] {
        [(); N].map(|()| {
            routes.choose_leader();
            routes.of[Cid::LEADING].route.portal.unwrap_or(portal(0))
        })
    }

    #[test]
    fn connections_take_the_routes_in_turn_and_each_route_gets_one() {
        assert_eq!(portals(&arranged(5, &[1, 2])), [0, 1, 2, 0, 1].map(portal));
        assert_eq!(portals(&arranged(0, &[1, 2])), [0, 1, 2].map(portal));
        assert_eq!(portals(&arranged(200, &[])).len(), MAX_CONNECTIONS);
    }

    #[test]
    fn each_route_leads_in_turn_and_none_is_lost() {
        let mut routes = arranged(3, &[1, 2]);
        assert_eq!(leaders(&mut routes), [0, 1, 2, 0, 1].map(portal));
        assert_eq!(portals(&routes), [1, 2, 0].map(portal));
    }

    #[test]
    fn after_a_login_only_proven_routes_lead() {
        let mut routes = arranged(3, &[1, 2]);
        (routes.of[cid(0)].is_proven, routes.of[cid(2)].is_proven) = (true, true);
        assert_eq!(leaders(&mut routes), [0, 2, 0, 2].map(portal));
    }

    #[test]
    fn a_removed_leader_is_replaced_and_stays_removed() {
        let mut routes = arranged(3, &[1, 2]);
        routes.of[Cid::LEADING].is_wanted = false;
        let mut tried = leaders::<4>(&mut routes);
        tried.sort();
        assert_eq!(tried, [1, 1, 2, 2].map(portal));
        assert_eq!(routes.wanted().size(), 2);
    }

    #[test]
    fn iscsids_connection_takes_the_place_of_the_sessions_own_route() {
        let mut routes = arranged(2, &[1]);
        leaders::<2>(&mut routes);
        assert_eq!(portals(&routes), [1, 0].map(portal));
        routes.lead_by_own_route();
        assert_eq!(portals(&routes), [0, 1].map(portal));
    }

    #[test]
    fn the_last_wanted_proven_or_working_connection_cannot_be_spared() {
        assert!(!arranged(1, &[]).can_spare(Cid::LEADING, CidSet(0)));
        let mut routes = arranged(3, &[]);
        routes.of[cid(0)].is_proven = true;
        assert!(!routes.can_spare(cid(0), CidSet(0)));
        routes.of[cid(1)].is_proven = true;
        assert!(!routes.can_spare(cid(1), CidSet(0b10)));
        assert!(routes.can_spare(cid(0), CidSet(0b10)));
    }
}
