// SPDX-License-Identifier: GPL-2.0

//! Keeps a repaired read's status unacknowledged while the target may still be sending its data.
//!
//! An open or repeated SNACK can be answered with more than the read needs. LIO frees a command
//! when its status is acknowledged, even in the middle of that answer, and then sends from freed
//! memory. It answers in order, so the reply to a later ping shows that it has finished.

use super::Connection;
use crate::{itt::Itt, serial::StatSn};

/// The lowest number that is held at each stage.
#[derive(Debug, Default)]
pub(super) struct Surplus {
    awaits_ping: Option<StatSn>,
    /// With the generation of the first ping that followed.
    awaits_reply: Option<(StatSn, u16)>,
}

impl Surplus {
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
    pub(super) fn await_surplus(&mut self, number: StatSn) {
        let surplus = &mut self.wire.surplus;
        if surplus.awaits_ping.is_none_or(|held| number.precedes(held)) {
            surplus.awaits_ping = Some(number);
        }
        if surplus.awaits_reply.is_none() {
            self.wire.liveness.probe();
        }
        self.recount_holds();
    }

    pub(super) fn handle_ping_behind_surplus(&mut self, reply: Itt) {
        let surplus = &mut self.wire.surplus;
        let is_answered = |(_, first): &mut (StatSn, u16)| reply.is_not_before(*first);
        let is_released = surplus.awaits_reply.take_if(is_answered).is_some();
        if surplus.awaits_reply.is_none() && surplus.awaits_ping.is_some() {
            self.wire.liveness.probe();
        }
        if is_released {
            self.recount_holds();
            self.acknowledge_soon();
        }
    }

    /// For each tick, because a ping or its reply can be lost.
    pub(super) fn check_surplus(&mut self) {
        if self.wire.surplus.holds().next().is_none() {
            return;
        }
        match self.may_start() {
            true => self.wire.liveness.probe(),
            false => self.forget_surplus(),
        }
    }

    pub(super) fn forget_surplus(&mut self) {
        self.wire.surplus = Surplus::default();
        self.recount_holds();
    }
}
