// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl login --discover`, which logs in to all that a portal offers.
//!
//! Only a login shows how many connections a target grants. So one portal of each portal group leads,
//! and the others follow: as its connections while there is room, and then as sessions of their own.

use super::{
    logins::{Logins, Started},
    plan::{Plan, Planner},
};
use crate::{
    cli::{DiscoverFilters, LoginArgs},
    connection::ConnectionRoute,
    definition::ChapSettings,
    discovery::{self, ConnectOptions, Found},
    error::{Error, Exit, Result},
    input, output,
    portal::{Portal, Url},
    route::FurtherPortal,
    session::SessionReport,
};
use proto::cid::MAX_CONNECTIONS;
use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// How many portals of targets one command logs in to.
const MAX_PATHS: usize = 1024;

/// How long the portals get to show that they can be reached. The slower ones follow, and do not lead.
const HEAD_START: Duration = Duration::from_secs(1);

/// The URLs of one portal group of one target, or those that have no session yet.
type Group = Vec<Url>;

fn is_wanted(found: &Found, filters: &DiscoverFilters) -> bool {
    let is_named = filters
        .targets
        .iter()
        .any(|pattern| pattern.matches(&found.target));
    let is_within = || {
        let addresses = found.portal.resolve(None).unwrap_or_default();
        let has_it = |network: &ipnet::IpNet| addresses.iter().any(|it| network.contains(&it.ip()));
        filters.networks.iter().any(has_it)
    };
    (filters.targets.is_empty() || is_named) && (filters.networks.is_empty() || is_within())
}

/// Targets list every address that they listen on, also those that mean something else here.
fn check_usable(
    portal: &Portal,
    asked: &Portal,
    source: Option<IpAddr>,
) -> Result<(), &'static str> {
    let is_local = |portal: &Portal| {
        portal
            .resolve(None)
            .is_ok_and(|all| all.iter().any(|it| it.ip().is_loopback()))
    };
    match portal.host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() && !is_local(asked) => {
            Err("it is the target's own loopback address")
        }
        Ok(IpAddr::V6(address)) if address.is_unicast_link_local() => {
            Err("it is link-local, and its link is not known")
        }
        Ok(address) if source.is_some_and(|it| it.is_ipv4() != address.is_ipv4()) => {
            Err("it has another IP version than the source")
        }
        _ => Ok(()),
    }
}

/// The portal that was `asked` comes first in its groups. Portals without a tag are not known to share one.
fn groups(found: &[Found], asked: &Portal, source: Option<IpAddr>) -> Vec<Group> {
    let (mut groups, mut seen) = (BTreeMap::<_, Group>::new(), HashSet::new());
    for (place, one) in found
        .iter()
        .enumerate()
        .filter(|(_, one)| seen.insert(&one.url))
    {
        let usable = check_usable(&one.portal, asked, source).map_err(String::from);
        match usable.and_then(|()| one.target.parse()) {
            Err(why) => output::note(format!("passing over {}: {why}", one.url)),
            Ok(target) => {
                let group = groups
                    .entry((&one.target, one.portal_group.ok_or(place)))
                    .or_default();
                group.push(Url {
                    portal: one.portal.clone(),
                    target,
                });
                group.sort_by_key(|url| url.portal != *asked);
            }
        }
    }
    groups.into_values().collect()
}

fn discover(
    asked: &Portal,
    arguments: &LoginArgs,
    options: &ConnectOptions,
    chap: Option<&ChapSettings>,
) -> Result<Vec<Group>> {
    let initiator =
        (arguments.origin.initiator.clone()).map_or_else(input::default_initiator, Ok)?;
    // Few targets ask for CHAP in a discovery, and each session insists on its own.
    let if_asked = chap.map(|chap| ChapSettings {
        target_name: None,
        target_secret: None,
        optional: true,
        ..chap.clone()
    });
    let attempt = |chap| discovery::discover(asked, options, &initiator, chap);
    let is_mutual = chap.is_some_and(|chap| chap.target_name.is_some());
    let mut found = match attempt(if_asked.as_ref()) {
        Err(error) if error.exit == Exit::Authentication && is_mutual => attempt(chap),
        other => other,
    }?;
    let offered = found.len();
    found.retain(|one| is_wanted(one, &arguments.filters));
    if found.len() > MAX_PATHS {
        let message = format!(
            "it offers {} portals of targets, and the limit is {MAX_PATHS}",
            found.len()
        );
        return Err(Error::invalid(message).advise("choose some with --target or --network"));
    }
    let groups = groups(&found, asked, options.source);
    match groups.is_empty() {
        true => Err(Error::new(Exit::NoTarget, format!("it offers {offered} portals of targets to {initiator}, and none is left to log in to"))
            .advise("`iscsictl discover PORTAL` lists them")),
        false => Ok(groups),
    }
}

/// The portals that accept a connection within [`HEAD_START`]. All are tried at once.
fn reachable(groups: &[Group], options: &ConnectOptions) -> HashSet<Portal> {
    let contested = groups.iter().filter(|group| group.len() > 1).flatten();
    let portals: HashSet<_> = contested.map(|url| url.portal.clone()).collect();
    let (deadline, (sender, receiver)) = (Instant::now() + HEAD_START, mpsc::channel());
    for portal in portals {
        let (sender, options) = (
            sender.clone(),
            ConnectOptions {
                deadline,
                ..options.clone()
            },
        );
        thread::spawn(move || {
            discovery::is_reachable(&portal, &options).then(|| sender.send(portal))
        });
    }
    drop(sender);
    let next = || {
        receiver
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()
    };
    std::iter::from_fn(next).collect()
}

struct ArrayLogin<'a, 'b> {
    planner: &'a Planner<'a>,
    logins: &'a mut Logins<'b>,
    reachable: HashSet<Portal>,
    /// The logins whose followers wait for their result.
    leaders: Vec<(Started, Group)>,
}

impl ArrayLogin<'_, '_> {
    /// The plan for a session that an earlier command has made or saved at this URL, by whatever name.
    fn earlier_plan(&self, url: &Url, live: &[SessionReport]) -> Option<Plan> {
        let saved = self.planner.all_saved.iter().map(|it| it.definition.url());
        let made = live
            .iter()
            .filter(|it| it.is_kernels())
            .filter_map(|it| it.home_url());
        let is_here = |other: &Url| other.target == url.target && other.portal.is_same(&url.portal);
        saved.chain(made).filter(is_here).find_map(|other| {
            let mut plan = self.planner.for_url(other);
            if plan.saved.is_none() {
                let session = live
                    .iter()
                    .find(|it| it.is_kernels() && plan.definition.has_route_of(it))?;
                plan.definition.portals = session.further_portals();
            }
            Some(plan)
        })
    }

    /// Starts such sessions, the first of which leads the portals that they leave over. Without any, it
    /// starts the group afresh.
    fn resume_or_start(&mut self, mut group: Group, live: &[SessionReport]) {
        let mut resumed = Vec::new();
        for url in group.clone() {
            let Some(plan) = self
                .earlier_plan(&url, live)
                .filter(|_| group.contains(&url))
            else {
                continue;
            };
            let further = &plan.definition.portals;
            group.retain(|other| {
                *other != url && !further.iter().any(|it| it.portal.is_same(&other.portal))
            });
            resumed.extend(self.logins.start(plan));
        }
        if resumed.is_empty() {
            return self.start(group, MAX_CONNECTIONS);
        }
        for leader in resumed {
            self.leaders.push((leader, std::mem::take(&mut group)));
        }
    }

    /// Starts a session for each `size` of these portals. Those that have answered lead.
    fn start(&mut self, mut group: Group, size: usize) {
        group.sort_by_key(|url| !self.reachable.contains(&url.portal));
        while !group.is_empty() {
            let mut followers: Group = group.drain(..size.min(group.len())).collect();
            match self.logins.start(self.planner.for_url(followers.remove(0))) {
                Some(leader) => self.leaders.push((leader, followers)),
                None => self.start(followers, 1),
            }
        }
    }

    fn add_connection(&self, leader: &mut Started, session: &SessionReport, url: &Url) -> Result {
        let further = FurtherPortal {
            portal: url.portal.clone(),
            source: None,
        };
        let interface = session.interface.clone().map(crate::names::Interface);
        let route: ConnectionRoute = further.resolve(interface.as_ref(), session.source)?;
        self.logins.driver.add_connection(session.id, route)?;
        leader.plan.definition.portals.push(further);
        Ok(())
    }

    fn place_followers(&mut self, mut leader: Started, mut followers: Group) -> Result {
        let session = self.logins.driver.session(leader.id)?;
        let granted = session
            .as_ref()
            .filter(|it| takes_further_portals(it))
            .map_or(1, SessionReport::connections_granted);
        if let Some(session) = session {
            // One that cannot be a connection gets a session, whose login then says what is wrong.
            followers.retain(|url| {
                let has_room = leader.plan.definition.portals.len() + 1 < granted
                    && leader.plan.definition.settings.connections.is_none();
                !has_room || self.add_connection(&mut leader, &session, url).is_err()
            });
        }
        self.logins.queue(leader);
        self.start(followers, granted);
        Ok(())
    }
}

/// A connection that is added last would be taken for a polled queue. And where RDMA is only preferred,
/// another portal may lack it, and then needs a session of its own to fall back in.
fn takes_further_portals(session: &SessionReport) -> bool {
    session.poll_queues() == 0 && !(session.transport == "auto" && session.is_on_rdma())
}

/// Starts the logins, and queues each as soon as it has a result.
pub fn log_in(
    portal: &str,
    arguments: &LoginArgs,
    planner: &Planner<'_>,
    logins: &mut Logins<'_>,
) -> Result {
    let asked: Portal = portal.parse().map_err(Error::invalid)?;
    let options = ConnectOptions::new(
        &asked,
        &arguments.origin,
        &arguments.patience,
        arguments.settings.require_ipsec == Some(true),
    )?;
    let groups = discover(&asked, arguments, &options, planner.chap.as_ref())
        .map_err(|error| error.about(&asked))?;
    let live = logins.driver.sessions()?;
    let mut array = ArrayLogin {
        planner,
        logins,
        reachable: reachable(&groups, &options),
        leaders: Vec::new(),
    };
    for group in groups {
        array.resume_or_start(group, &live);
    }
    while !array.leaders.is_empty() {
        let waited: Vec<_> = array
            .leaders
            .iter()
            .map(|(it, _)| (it.id, it.deadline))
            .collect();
        let (leader, followers) = array
            .leaders
            .remove(array.logins.waiter.until_any_has_result(&waited)?);
        array.place_followers(leader, followers)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn portals_share_a_group_only_by_their_tag_and_foreign_addresses_are_passed_over() {
        let found = [
            ("iqn.a", "192.0.2.2", Some(1)),
            ("iqn.a", "192.0.2.1", Some(1)),
            ("iqn.a", "192.0.2.1", Some(1)),
            ("iqn.a", "127.0.0.1", Some(1)),
            ("iqn.a", "fe80::1", Some(1)),
            ("iqn.a", "192.0.2.3", Some(2)),
            ("iqn.b", "192.0.2.4", None),
            ("iqn.b", "192.0.2.5", None),
        ]
        .map(|(target, portal, tag)| Found::new(target, portal.parse().unwrap(), tag));
        let groups = groups(&found, &"192.0.2.1".parse().unwrap(), None);
        let hosts =
            |group: &Group| Vec::from_iter(group.iter().map(|url| &url.portal.host[8..])).concat();
        assert_eq!(
            Vec::from_iter(groups.iter().map(hosts)),
            ["12", "3", "4", "5"]
        );
    }
}
