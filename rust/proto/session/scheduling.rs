// SPDX-License-Identifier: GPL-2.0

//! Keeps the commands of a session on the right connections as those come, stall and go.

use super::{
    event::Context,
    recovery::hand_over,
    state::{ConnectionState, LogoutStep, Session},
};
use crate::{
    cid::{Cid, CidSet},
    connection::{Connection, Orders},
    failure::Failure,
    feature::Feature,
    management::Circumstances,
    pdu::Logout,
    placement::{Choice, Placement},
};

impl Session {
    /// Where new commands go. The caller publishes this after each input. During a recovery, the
    /// leading connection keeps them even without a socket, until another can take them.
    pub fn choice(&self) -> Choice {
        let (working, routes) = (self.working().or(CidSet(Cid::LEADING.bit())), &self.routes);
        Choice::new(working, routes.poll_queues, routes.placement, self.writer())
    }

    /// The connection for all writes, if the target can be made to wait for only one connection's
    /// commands once the session is lost.
    pub(super) fn writer(&self) -> Option<Cid> {
        let is_pinned = self.withholds(Feature::SpreadWrites);
        Some(self.established.as_ref().filter(|_| is_pinned)?.writer)
    }

    /// The connections that are to go, and whose work others can do.
    fn retiring(&self) -> CidSet {
        CidSet(self.online().0 & !self.staying().0 & !self.working().0)
    }

    /// Tells each connection what the session as a whole asks of it.
    pub(super) fn give_orders(&self, cx: &Context<'_>) {
        let is_draining = !matches!(self.logout_step(), None | Some(LogoutStep::NotBegun));
        // A writer that is to go finishes its writes, and starts no more, before another takes them. It
        // starts none afterwards either, because one may have chosen it just before the change.
        let retiring = self.writer().map_or(CidSet::default(), |_| self.retiring());
        let (leaver, is_shared) = (self.leaver(), self.online().size() > 1);
        for cid in Cid::all() {
            let orders = Orders {
                is_shared,
                is_draining: is_draining || retiring.contains(cid),
                is_logging_out_elsewhere: leaver.is_some_and(|leaver| leaver != cid),
                copies_writes: self.features.habits().crashes_on_bad_digest
                    || self.has_unstable_disks,
            };
            cx.host.with(cid, |one| one.handle_orders(orders));
        }
    }

    /// Moves tasks and queues requests, unless the session's logout has ended all that.
    pub(super) fn schedule(&mut self, cx: &mut Context<'_>) {
        if self.is_logged_in() && self.leaver().is_none() {
            if let Err(failure) = self.try_to_schedule(cx) {
                self.close_session(cx, failure.into());
            }
        }
    }

    fn try_to_schedule(&mut self, cx: &Context<'_>) -> Result<(), Failure> {
        for cid in self.online() {
            self.connections[cid].is_stalled = cx.host.check(cid, |one| one.poll_stall(cx.now));
        }
        self.give_orders(cx);
        let working = self.working();
        let heirs = match self.routes.placement {
            Placement::Failover => working.first().into_iter().collect(),
            _ => working,
        };
        self.advance_recovery(cx, heirs)?;
        // A command that moved in the middle of a reset could slip past it.
        if !heirs.is_empty() && !self.management.is_under_way() {
            self.move_parked_commands(cx, heirs)?;
        }
        let circumstances = Circumstances {
            carrier: self.carrier(),
            is_recovering: self.is_recovering(cx),
            can_reorder: self.params.retransmits() || self.online().size() > 1,
        };
        self.management.advance(cx.now, cx.host, &circumstances)?;
        if self.management.is_waiting_unheard() || self.online() != self.staying() {
            self.timers.look_soon(cx.now);
        }
        self.retiring().for_each(|cid| self.retire(cx, cid));
        Ok(())
    }

    /// Takes the commands that have no number yet away from the connections that should not send them.
    fn move_parked_commands(&mut self, cx: &Context<'_>, heirs: CidSet) -> Result<(), Failure> {
        let is_writer_going = matches!(self.writer(), Some(cid) if self.retiring().contains(cid));
        let next_writer = self.working().first().filter(|_| is_writer_going);
        if let Some((session, next)) = self.established.as_mut().zip(next_writer) {
            if cx.host.check(session.writer, |writer| writer.is_quiet()) {
                session.writer = next;
            }
        }
        let writer: CidSet = self.writer().into_iter().collect();
        let mut givers = CidSet(!(self.working().0 | writer.0));
        givers.try_for_each(|cid| hand_over(cx.host, cid, writer.or(heirs), None))
    }

    /// Logs out a connection that is to go, once it is idle and others do its work.
    fn retire(&mut self, cx: &Context<'_>, cid: Cid) {
        let may_go = self.connections[cid].cleanup.is_none()
            && self.writer() != Some(cid)
            && !self.management.is_under_way();
        let (now, logout) = (cx.now, Logout::Connection(cid));
        let leaves =
            |one: &mut Connection<'_>| one.is_quiet() && one.handle_logout(now, logout).is_ok();
        if may_go && cx.host.check(cid, leaves) {
            self.connections[cid].state = ConnectionState::InLogout;
        }
    }
}
