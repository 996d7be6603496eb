// SPDX-License-Identifier: GPL-2.0

//! This module keeps a repaired read's status unacknowledged while the target may still be sending
//! its data.
//!
//! An open or repeated SNACK can be answered with more than the read needs. LIO frees a command
//! when its status is acknowledged, even in the middle of that answer, and then sends from freed
//! memory. It answers in order, so the reply to a later ping shows that it has finished.

use super::{status::keep_lowest, Connection};
use crate::{itt::Itt, serial::StatSn};

/// The lowest StatSN that waits for a ping to be sent, and the lowest that waits for the reply.
#[derive(Debug, Default)]
pub(super) struct DeferredAck {
    awaits_ping: Option<StatSn>,
    /// With the generation of the first ping that followed.
    awaits_reply: Option<(StatSn, u16)>,
}

impl DeferredAck {
    pub(super) fn holds(&self) -> impl Iterator<Item = StatSn> {
        let pinged = self.awaits_reply.map(|(number, _)| number);
        self.awaits_ping.into_iter().chain(pinged)
    }

    pub(super) fn note_ping_sent(&mut self, generation: u16) {
        if self.awaits_reply.is_none() {
            self.awaits_reply = self.awaits_ping.take().map(|number| (number, generation));
        }
    }
}

impl Connection<'_> {
    /// A read that has asked for data again has ended with this status.
    #[cold]
    pub(super) fn defer_ack(&mut self, number: StatSn) {
        keep_lowest(&mut self.wire.deferred_ack.awaits_ping, number);
        if self.wire.deferred_ack.awaits_reply.is_none() {
            self.wire.liveness.probe();
        }
        self.recount_holds();
    }

    pub(super) fn release_deferred_ack(&mut self, reply: Itt) {
        let deferred_ack = &mut self.wire.deferred_ack;
        let is_answered = |(_, first): &mut (StatSn, u16)| reply.is_not_before(*first);
        let is_released = deferred_ack.awaits_reply.take_if(is_answered).is_some();
        if deferred_ack.awaits_reply.is_none() && deferred_ack.awaits_ping.is_some() {
            self.wire.liveness.probe();
        }
        if is_released {
            self.recount_holds();
            self.acknowledge_soon();
        }
    }

    /// Pings again on each tick while a StatSN is held, because a ping or its reply can be lost.
    pub(super) fn check_deferred_ack(&mut self) {
        if self.wire.deferred_ack.holds().next().is_none() {
            return;
        }
        match self.may_start() {
            true => self.wire.liveness.probe(),
            false => self.forget_deferred_ack(),
        }
    }

    pub(super) fn forget_deferred_ack(&mut self) {
        self.wire.deferred_ack = DeferredAck::default();
        self.recount_holds();
    }
}
