// SPDX-License-Identifier: GPL-2.0

//! What is due for each connection as time passes.

use super::{
    member::{Member, Stage},
    Bundle, Connections,
};
use crate::{
    cid::Cid,
    failure::Failure,
    keeper::Trouble,
    pacing::{next_look, CONNECT_LIMIT, QUICK_TICK},
    pdu::outbound::Logout,
    time::{Instant, Millis},
};
use core::net::{IpAddr, SocketAddr};

/// What the caller is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect, from this local address if there is one, and log the connection in.
    Connect(Cid, SocketAddr, Option<IpAddr>),
    /// End one connection or attempt, and call [`Bundle::handle_disconnected`].
    Disconnect(Cid, Option<Trouble>),
    /// End all connections, and call [`Bundle::handle_loss`].
    Fail(Failure),
}

impl Bundle {
    /// The next thing to do. It also moves tasks and queues requests, which the caller then sends.
    pub fn poll(
        &mut self,
        now: Instant,
        login_timeout: Millis,
        connections: &mut impl Connections,
    ) -> Option<Action> {
        self.collect_proofs(now, connections);
        let action = self.next_action(now, login_timeout, connections);
        if let (Some(Action::Fail(failure)), true) = (action, self.is_online()) {
            self.apportion_blame(now, failure, connections);
            let is_well = |&cid: &Cid| connections.with(cid, |one| one.failure()) == Some(None);
            let survivor = self.online().find(is_well);
            self.epoch
                .iter_mut()
                .for_each(|epoch| epoch.survivor = survivor);
            self.loss = Some(failure);
        }
        action
    }

    fn next_action(
        &mut self,
        now: Instant,
        login_timeout: Millis,
        connections: &mut impl Connections,
    ) -> Option<Action> {
        let failure_of = |connections: &mut _, cid| {
            Connections::with(connections, cid, |connection| connection.failure()).flatten()
        };
        if !self.is_online() {
            return failure_of(connections, Cid::LEADING).map(Action::Fail);
        }
        if let Some(failure) = self.epoch?.doom {
            return Some(Action::Fail(failure));
        }
        // The target closes the other connections, maybe before its Logout Response arrives.
        if let Some(leaver) = self.leaver() {
            return failure_of(connections, leaver).map(Action::Fail);
        }
        for cid in self.those(Member::has_socket) {
            let failure = failure_of(connections, cid);
            if let Some(action) = self.poll_end(now, cid, failure, login_timeout, connections) {
                return Some(action);
            }
        }
        self.note_stalls(now, connections);
        self.give_orders(connections);
        self.advance_writer(connections);
        let progress = self
            .advance_recovery(now, connections)
            .and_then(|()| self.advance_management(now, connections));
        if let Err(failure) = progress {
            return Some(Action::Fail(failure));
        }
        self.retire(now, connections);
        self.poll_connect(now)
    }

    /// When to call [`Self::poll`] again at the latest, if that is within half a second or so.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let soon = now.after(QUICK_TICK);
        let of_stage = |member: &Member| match member.stage {
            Stage::Waiting(until) => Some(until),
            Stage::Connecting => Some(next_look(now, member.attempted)),
            Stage::Online if member.is_retiring() => Some(soon),
            _ => None,
        };
        let of_debt = |member: &Member| Some(member.debt?.next_step(soon, now));
        let members = self.members.iter().filter(|_| self.is_online());
        members
            .flat_map(|member| [of_stage(member), of_debt(member)])
            .chain([self.management.is_hurried().then_some(soon)])
            .flatten()
            .filter(|&time| time > now)
            .min()
    }

    /// Whether a connection with a socket is to lose it.
    fn poll_end(
        &self,
        now: Instant,
        cid: Cid,
        failure: Option<Failure>,
        login_timeout: Millis,
        connections: &mut impl Connections,
    ) -> Option<Action> {
        let member = self.member(cid)?;
        let has_taken = |limit| now.since(member.attempted) >= limit;
        let failure = failure.or(member.dropped.map(|_| Failure::Closed));
        let trouble = match (member.stage, failure) {
            (Stage::Spent, _) => member.is_asked_out.then_some(Trouble::LogoutRequested),
            (Stage::Online | Stage::LoggingOut, Some(failure))
                if !self.can_recover(cid, failure, connections) =>
            {
                return Some(Action::Fail(failure))
            }
            _ if member.dropped.is_some() => Some(Trouble::Dropped),
            (_, Some(failure)) => Some(Trouble::Lost(failure)),
            (Stage::Connecting, _) if !self.has_use_for_connect(member) => None,
            (Stage::Connecting, _) if has_taken(CONNECT_LIMIT) => Some(Trouble::ConnectTimeout),
            (Stage::LoggingIn, _) if has_taken(login_timeout) => Some(Trouble::LoginTimeout),
            _ => return None,
        };
        Some(Action::Disconnect(cid, trouble))
    }

    /// A lost connection is reinstated only if no other can log it out.
    fn has_use_for_connect(&self, member: &Member) -> bool {
        match member.debt {
            Some(debt) if !debt.is_logged_out() => self.online().is_empty(),
            _ if self.online().is_empty() => member.is_wanted || member.debt.is_some(),
            _ => member.is_wanted && !self.is_closing,
        }
    }

    fn poll_connect(&mut self, now: Instant) -> Option<Action> {
        let has_room = self.has_room() && !self.is_overreaching();
        let is_due = |member: &Member| {
            matches!(member.stage, Stage::Waiting(until) if now >= until)
                && self.has_use_for_connect(member)
                && !self.has_stray_logout(member)
                && member.debt.map_or(has_room, |debt| debt.allows_login(now))
        };
        let cid = self.those(is_due).first()?;
        let route = self.member(cid)?.route;
        let peer = route.portal.or(self.home)?;
        self.edit(cid, |member| {
            (member.stage, member.attempted) = (Stage::Connecting, now);
            member.note_attempt();
        });
        Some(Action::Connect(cid, peer, route.source))
    }

    fn note_stalls(&mut self, now: Instant, connections: &mut impl Connections) {
        for cid in self.online() {
            let is_stalled = connections.with(cid, |connection| connection.poll_stall(now));
            self.edit(cid, |member| member.is_stalled = is_stalled == Some(true));
        }
    }

    /// Logs out the connections that are to go, once they are idle and others do their work.
    fn retire(&mut self, now: Instant, connections: &mut impl Connections) {
        let working = self.working();
        for cid in self.online() {
            let may_go = self.member(cid).is_some_and(|member| {
                member.is_retiring() && member.debt.is_none() && !working.contains(cid)
            });
            let is_asked = may_go
                && self.writer() != Some(cid)
                && !self.management.is_under_way()
                && connections.with(cid, |connection| {
                    connection.is_quiet()
                        && connection
                            .handle_logout(now, Logout::Connection(cid))
                            .is_ok()
                }) == Some(true);
            if is_asked {
                self.edit(cid, |member| member.stage = Stage::LoggingOut);
            }
        }
    }
}
