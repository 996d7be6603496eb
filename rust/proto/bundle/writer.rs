// SPDX-License-Identifier: GPL-2.0

//! Keeps all writes on one connection, for a target that can be made to wait for only one
//! connection's commands once the session is lost.

use super::{Bundle, Connections};
use crate::{
    cid::{Cid, CidSet},
    feature::Feature,
};

impl Bundle {
    /// The connection for every command that may change the medium, unless any will do.
    pub fn writer(&self) -> Option<Cid> {
        let is_pinned = self.features.withheld().contains(Feature::SpreadWrites);
        Some(self.epoch.filter(|_| is_pinned)?.writer)
    }

    /// The connection that is to take the writes over, because the writer is to go.
    fn next_writer(&self) -> Option<Cid> {
        let (writer, working) = (self.writer()?, self.working());
        let is_going = self.member(writer)?.is_retiring() && !working.contains(writer);
        working.first().filter(|_| is_going)
    }

    /// Whether `cid` has to finish its writes, and start no more, before another takes them.
    pub(super) fn is_handing_writes_over(&self, cid: Cid) -> bool {
        self.writer() == Some(cid) && self.next_writer().is_some()
    }

    pub(super) fn advance_writer(&mut self, connections: &mut impl Connections) {
        // The commands that wait must move with the role, and none moves during task management.
        let next = self
            .next_writer()
            .filter(|_| !self.management.is_under_way());
        if let Some((epoch, next)) = self.epoch.as_mut().zip(next) {
            if connections.with(epoch.writer, |writer| writer.is_quiet()) == Some(true) {
                epoch.writer = next;
            }
        }
    }

    /// The connections that keep their parked commands, and those that get the others'.
    pub(super) fn keepers_and_heirs(&self, working: CidSet, heirs: CidSet) -> (CidSet, CidSet) {
        match self.writer() {
            Some(writer) => (CidSet(working.0 | writer.bit()), CidSet(writer.bit())),
            None => (working, heirs),
        }
    }
}
