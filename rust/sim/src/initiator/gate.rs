// SPDX-License-Identifier: GPL-2.0

//! Joins the protocol's gate to a session's disks and commands.

use super::{Finished, Initiator, Lane, Lanes, Shared};
use proto::{
    bundle::Bundle,
    cid::Cid,
    command::{Command, Lun, TaskId},
    gate::{Context, Gate, Generation, Host, Losses, Pass, Unit},
    session::spares_retry,
    time::{Instant, Millis},
};
use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

/// What all sessions of one machine share.
#[derive(Debug, Default)]
pub struct Ledger {
    generation: Cell<u32>,
    losses: RefCell<BTreeMap<u64, Losses>>,
}

/// The gate's view of the driver.
pub(super) struct Hooks {
    ledger: Rc<Ledger>,
    shared: Rc<Shared>,
}

impl Host for Hooks {
    fn generation(&self) -> Generation {
        Generation(self.ledger.generation.get())
    }

    fn advance_generation(&self) {
        self.ledger.generation.set(self.generation().0 + 1);
    }

    fn losses(&self, key: u64) -> Losses {
        *self.ledger.losses.borrow_mut().entry(key).or_default()
    }

    fn count_loss(&self, key: u64) {
        let mut losses = self.ledger.losses.borrow_mut();
        losses.entry(key).or_default().counted += 1;
    }

    fn retract_losses(&self, key: u64, count: u32) {
        let mut losses = self.ledger.losses.borrow_mut();
        losses.entry(key).or_default().counted -= count;
    }

    fn await_login(&self, key: u64, until: Instant) {
        let mut losses = self.ledger.losses.borrow_mut();
        let old = &mut losses.entry(key).or_default().awaited_until;
        *old = until.max(*old);
    }

    fn settle_losses(&self, key: u64, settled: u32) {
        let mut losses = self.ledger.losses.borrow_mut();
        losses.entry(key).or_default().settled = settled;
    }

    fn open_probe(&self, index: u16, reads: bool) -> Option<TaskId> {
        self.shared.commands().open_probe(index, reads)
    }

    fn close_probe(&self, id: TaskId, page: &mut [u8]) -> bool {
        self.shared.commands().close_probe(id, page)
    }
}

/// The gate, and the disks behind it.
pub(super) struct Disks {
    pub(super) gate: Gate,
    units: Vec<Unit>,
    passes: BTreeMap<Lun, Pass>,
    hooks: Hooks,
}

impl Disks {
    pub(super) fn new(luns: &[u16], ledger: Rc<Ledger>, shared: Rc<Shared>) -> Self {
        let luns = luns.iter().map(|&lun| Lun::from_linux(lun.into()));
        let passes: BTreeMap<_, _> = luns.map(|lun| (lun, Pass::NONE)).collect();
        Self {
            gate: Gate::default(),
            units: passes.keys().copied().map(Unit::new).collect(),
            passes,
            hooks: Hooks { ledger, shared },
        }
    }

    fn open<'a>(&'a mut self, bundle: &'a mut Bundle) -> (&'a mut Gate, Context<'a, Hooks>) {
        let context = Context {
            now: self.hooks.shared.now.get(),
            units: &mut self.units,
            bundle,
            host: &self.hooks,
        };
        (&mut self.gate, context)
    }
}

impl Initiator {
    pub(super) fn with_gate<R>(
        &mut self,
        action: impl FnOnce(&mut Gate, &mut Context<'_, Hooks>, &mut Lanes) -> R,
    ) -> R {
        let (gate, mut context) = self.disks.open(&mut self.bundle);
        action(gate, &mut context, &mut self.lanes)
    }

    /// Gives a lane a command, through the gate unless its disk has a pass.
    pub(super) fn queue(&mut self, cid: Cid, command: Command, buffer: &[u8]) -> Option<TaskId> {
        let (lun, generation) = (command.lun, self.disks.hooks.generation());
        let old = *self.disks.passes.get(&lun).unwrap_or(&Pass::UNGUARDED);
        if let Some(new) = old.renew(generation, self.now()) {
            self.disks.passes.insert(lun, new);
            return self.lane(cid).submit(command, buffer);
        }
        let command = self.shared.commands().prepare(command, buffer)?;
        let new = self.with_gate(|gate, context, lanes| {
            let connection = &mut lanes.0[cid.index()].as_mut().unwrap().connection();
            gate.handle_command(context, connection, &command, old)
        });
        self.disks.passes.insert(lun, new.ok()?);
        self.is_hastened |= self.disks.gate.poll_attention();
        Some(self.shared.commands().begin(command, buffer))
    }

    pub(super) fn poll_gate(&mut self) {
        self.with_gate(|gate, context, lanes| gate.poll(context, lanes));
        self.is_hastened |= self.disks.gate.poll_attention();
    }

    /// The target has reported an event that may concern any LUN.
    pub(super) fn doubt_disks(&mut self) {
        self.with_gate(|gate, context, lanes| gate.handle_scsi_event(context, lanes));
        self.poll_gate();
    }

    /// Takes the commands that have ended through the gate, and what that ends in turn.
    pub(super) fn hear_completions(&mut self) {
        loop {
            self.lanes.all().for_each(Lane::collect);
            let Some(completion) = self.shared.commands().poll_unheard() else {
                return;
            };
            if self.with_gate(|gate, cx, lanes| gate.handle_completion(cx, lanes, &completion)) {
                self.poll_gate();
            }
        }
    }

    /// The commands that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<Finished> {
        self.hear_completions();
        std::mem::take(&mut self.shared.commands().finished)
    }

    /// Whether a command that a lost connection has just given back keeps its retries.
    pub fn spares_retry(&self, age: Millis, retries: u32) -> bool {
        spares_retry(self.bundle.loss(), self.settings.patience, age, retries)
    }

    /// Whether the gate can tell a disk's volume from another.
    pub fn knows_volume(&self, lun: Lun) -> bool {
        let mut units = self.disks.units.iter();
        units.any(|unit| unit.lun() == lun && unit.is_named())
    }

    /// A disk of which the user is still to be told that it is replaced, or that it no longer is.
    pub fn poll_news(&mut self) -> Option<(Lun, bool)> {
        Gate::poll_news(&mut self.disks.units)
    }
}
