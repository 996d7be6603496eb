// SPDX-License-Identifier: GPL-2.0

//! Which connections the user wants, and the way that each takes.

use super::{
    member::{Member, Stage},
    Bundle,
};
use crate::{
    cid::{Cid, MAX_CONNECTIONS},
    placement::Placement,
};
use core::net::{IpAddr, SocketAddr};

/// The way that a connection takes. What is left out is as for the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// A portal of the session's portal group.
    pub portal: Option<SocketAddr>,
    /// The local address.
    pub source: Option<IpAddr>,
}

/// The connections that a session is to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// How many. There is at least one for each route.
    pub connections: u8,
    /// The routes besides the session's own. The connections take them all in turn.
    pub routes: [Option<Route>; MAX_CONNECTIONS - 1],
    /// Which connection gets a new command.
    pub placement: Placement,
}

impl Layout {
    /// How many connections that makes.
    pub fn count(&self) -> usize {
        let routes = self.routes.iter().flatten().count().saturating_add(1);
        routes.max(self.connections.into()).min(MAX_CONNECTIONS)
    }
}

/// The session cannot do without the connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Needed;

impl Bundle {
    /// Replaces the connections that are wanted. The session must not be logged in.
    pub fn arrange(&mut self, layout: &Layout) {
        let further = layout.routes.iter().flatten().copied();
        let routes = [Route::default()].into_iter().chain(further);
        let mut routes = routes.cycle().take(layout.count());
        let has_logged_in = self.members.iter().any(|member| member.is_proven);
        for member in &mut self.members {
            let route = routes.next();
            *member = Member {
                is_wanted: route.is_some(),
                route: route.unwrap_or_default(),
                is_proven: has_logged_in && route == Some(Route::default()),
                ..Member::default()
            };
        }
        self.placement = layout.placement;
    }

    /// How many connections are wanted.
    pub fn wanted(&self) -> usize {
        crate::usize_from(self.those(|member| member.is_wanted).size())
    }

    /// Whether more than one connection is wanted.
    pub fn wants_several(&self) -> bool {
        self.wanted() > 1
    }

    /// The user wants one more connection. Fails if there are as many as there can be.
    pub fn handle_addition(&mut self, route: Route) -> Option<Cid> {
        let mut free = self.those(|member| !member.is_wanted && !member.is_active());
        let cid = free.find(|&cid| self.is_online() || cid != Cid::LEADING)?;
        self.edit(cid, |member| {
            *member = Member {
                is_wanted: true,
                route,
                ..Member::default()
            }
        });
        Some(cid)
    }

    /// The user wants a connection gone.
    pub fn handle_removal(&mut self, cid: Cid) -> Result<(), Needed> {
        let staying = |is_wanted: fn(&Member) -> bool| {
            self.those(|member| member.is_wanted && is_wanted(member))
        };
        // Those that stay must be able to do what this one does: carry commands, or log in again.
        let is_only = |is_wanted| staying(is_wanted).0 == cid.bit();
        if is_only(|_| true)
            || is_only(|member| member.is_proven)
            || is_only(|member| member.stage == Stage::Online)
        {
            return Err(Needed);
        }
        self.edit(cid, |member| member.is_wanted = false);
        Ok(())
    }

    /// The keeper wants a leading connection to `portal`. Returns the peer and the local address to
    /// use, because after a failure another connection's route gets its turn.
    pub fn lead(&mut self, portal: SocketAddr, is_redirect: bool) -> (SocketAddr, Option<IpAddr>) {
        if !is_redirect {
            self.choose_leader();
        }
        let route = self.member(Cid::LEADING).map(|member| member.route);
        let Route {
            portal: own,
            source,
        } = route.unwrap_or_default();
        if own.is_none() || !is_redirect {
            self.home = Some(portal);
        }
        (own.filter(|_| !is_redirect).unwrap_or(portal), source)
    }

    /// iscsid has connected to `peer`, for a leading login.
    pub fn handle_daemon_bind(&mut self, peer: SocketAddr) {
        self.home = Some(peer);
        let mut at_home = self.those(|member| member.is_wanted && member.route == Route::default());
        if let Some(cid) = at_home.next() {
            self.trade_places(Cid::LEADING, cid);
        }
    }

    /// A login elsewhere than in the session's portal group would not reinstate it, and an old
    /// write could then overtake its retry. So after the first, only proven routes can lead.
    fn choose_leader(&mut self) {
        let candidates = self
            .those(|member| member.is_wanted && member.is_proven)
            .or(self.those(|member| member.is_wanted));
        let is_repeat = core::mem::replace(&mut self.has_tried_lead, true);
        let leaders_route = self.member(Cid::LEADING).map(|member| member.route);
        if candidates.contains(Cid::LEADING) && !is_repeat {
            return;
        }
        // Each step moves all of them up by one, so that all get their turn.
        for _ in candidates {
            let mut last = Cid::LEADING;
            for cid in candidates {
                self.trade_places(core::mem::replace(&mut last, cid), cid);
            }
            let route = self.member(Cid::LEADING).map(|member| member.route);
            if route != leaders_route || !candidates.contains(Cid::LEADING) {
                return;
            }
        }
    }

    fn trade_places(&mut self, one: Cid, other: Cid) {
        if let Some((first, second)) = self.member(one).copied().zip(self.member(other).copied()) {
            self.edit(one, |member| *member = second);
            self.edit(other, |member| *member = first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn portal(host: u8) -> SocketAddr {
        SocketAddr::from(([192, 0, 2, host], 3260))
    }

    fn cid(number: u32) -> Cid {
        Cid::new(number).unwrap()
    }

    /// The session's own portal is host 0.
    fn arranged(connections: u8, hosts: &[u8]) -> Bundle {
        let mut layout = Layout {
            connections,
            ..Layout::default()
        };
        for (place, &host) in layout.routes.iter_mut().zip(hosts) {
            *place = Some(Route {
                portal: Some(portal(host)),
                source: None,
            });
        }
        let mut bundle = Bundle::default();
        bundle.arrange(&layout);
        bundle
    }

    fn routes(bundle: &Bundle) -> Vec<SocketAddr> {
        let routes = Cid::all().filter_map(|cid| bundle.describe(cid));
        routes
            .map(|(_, route)| route.portal.unwrap_or(portal(0)))
            .collect()
    }

    fn leaders<const N: usize>(bundle: &mut Bundle) -> [SocketAddr; N] {
        [(); N].map(|()| bundle.lead(portal(0), false).0)
    }

    #[test]
    fn connections_take_the_routes_in_turn_and_each_route_gets_one() {
        assert_eq!(routes(&arranged(5, &[1, 2])), [0, 1, 2, 0, 1].map(portal));
        assert_eq!(routes(&arranged(0, &[1, 2])), [0, 1, 2].map(portal));
        assert_eq!(arranged(200, &[]).wanted(), MAX_CONNECTIONS);
    }

    #[test]
    fn each_route_leads_in_turn_and_none_is_lost() {
        let mut bundle = arranged(3, &[1, 2]);
        assert_eq!(leaders(&mut bundle), [0, 1, 2, 0, 1].map(portal));
        assert_eq!(routes(&bundle), [1, 2, 0].map(portal));
    }

    #[test]
    fn after_a_login_only_proven_routes_lead() {
        let mut bundle = arranged(3, &[1, 2]);
        for number in [0, 2] {
            bundle.edit(cid(number), |member| member.is_proven = true);
        }
        assert_eq!(leaders(&mut bundle), [0, 2, 0, 2].map(portal));
    }

    #[test]
    fn a_removed_leader_is_replaced_and_stays_removed() {
        let mut bundle = arranged(3, &[1, 2]);
        assert_eq!(bundle.handle_removal(Cid::LEADING), Ok(()));
        let mut tried = leaders::<4>(&mut bundle);
        tried.sort();
        assert_eq!(tried, [1, 1, 2, 2].map(portal));
        assert_eq!(bundle.wanted(), 2);
    }

    #[test]
    fn a_redirect_is_followed_and_moves_only_the_routes_without_a_portal() {
        let mut bundle = arranged(2, &[1]);
        bundle.lead(portal(0), false);
        assert_eq!(
            (bundle.lead(portal(9), true).0, bundle.home),
            (portal(9), Some(portal(9)))
        );
        assert_eq!(bundle.lead(portal(0), false).0, portal(1));
        assert_eq!(
            (bundle.lead(portal(8), true).0, bundle.home),
            (portal(8), Some(portal(0)))
        );
    }

    #[test]
    fn iscsids_connection_takes_the_place_of_the_sessions_own_route() {
        let mut bundle = arranged(2, &[1]);
        leaders::<2>(&mut bundle);
        assert_eq!(routes(&bundle), [1, 0].map(portal));
        bundle.handle_daemon_bind(portal(0));
        assert_eq!(routes(&bundle), [0, 1].map(portal));
    }

    #[test]
    fn the_last_wanted_proven_or_working_connection_is_needed() {
        assert_eq!(arranged(1, &[]).handle_removal(Cid::LEADING), Err(Needed));
        let mut bundle = arranged(3, &[]);
        bundle.edit(cid(0), |member| member.is_proven = true);
        assert_eq!(bundle.handle_removal(cid(0)), Err(Needed));
        bundle.edit(cid(1), Member::go_online);
        assert_eq!(bundle.handle_removal(cid(1)), Err(Needed));
        assert_eq!(bundle.handle_removal(cid(0)), Ok(()));
    }

    #[test]
    fn an_addition_takes_an_id_that_nobody_uses() {
        let mut bundle = arranged(15, &[]);
        bundle.edit(cid(3), |member| member.stage = Stage::LoggingOut);
        bundle.handle_removal(cid(3)).unwrap();
        assert_eq!(bundle.handle_addition(Route::default()), Some(cid(15)));
        assert_eq!(bundle.handle_addition(Route::default()), None);
    }
}
