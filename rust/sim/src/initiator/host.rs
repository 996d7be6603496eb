// SPDX-License-Identifier: GPL-2.0

//! Lends the session machine its connections, and what all sessions of one machine share.

use super::{Datamover, Shared};
use proto::{
    cid::{Cid, PerConnection},
    command::TaskId,
    gate::Generation,
    host::{Host, Parts},
    login::{Algorithm, Crypto, MAX_HASH},
    losses::LossEntry,
};
use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

/// What all sessions of one machine share.
#[derive(Debug, Default)]
pub struct Machine {
    generation: Cell<u32>,
    losses: RefCell<[LossEntry; 32]>,
}

pub(super) struct SimulatedHost {
    machine: Rc<Machine>,
    shared: Rc<Shared>,
    /// One cell for all of them, so that it panics if two connections are ever locked together.
    datamovers: RefCell<PerConnection<Option<Box<Datamover>>>>,
}

impl SimulatedHost {
    pub(super) fn new(machine: Rc<Machine>, shared: Rc<Shared>) -> Self {
        Self {
            machine,
            shared,
            datamovers: RefCell::default(),
        }
    }

    pub(super) fn datamover(&mut self, cid: Cid) -> &mut Datamover {
        self.datamovers.get_mut()[cid]
            .get_or_insert_with(|| Box::new(Datamover::new(cid, self.shared.clone())))
    }

    pub(super) fn datamovers(&mut self) -> impl Iterator<Item = &mut Datamover> {
        self.datamovers
            .get_mut()
            .0
            .iter_mut()
            .flatten()
            .map(|datamover| &mut **datamover)
    }
}

impl Host for SimulatedHost {
    fn lock_connection(&self, cid: Cid, action: &mut dyn FnMut(Parts<'_>)) {
        if let Some(datamover) = &mut self.datamovers.borrow_mut()[cid] {
            action(datamover.parts());
        }
    }

    fn lock_losses(&self, action: &mut dyn FnMut(&mut [LossEntry])) {
        action(&mut *self.machine.losses.borrow_mut());
    }

    fn generation(&self) -> Generation {
        Generation(self.machine.generation.get())
    }

    fn advance_generation(&self) {
        self.machine.generation.set(self.generation().0 + 1);
    }

    fn open_probe(&self, index: u16, reads: bool) -> Option<TaskId> {
        self.shared.commands().open_probe(index, reads)
    }

    fn close_probe(&self, id: TaskId, page: &mut [u8]) -> bool {
        self.shared.commands().close_probe(id, page)
    }

    fn crypto(&self) -> &dyn Crypto {
        self
    }

    fn wall_clock(&self) -> u64 {
        self.shared.now.get().0 / 1000
    }
}

/// No simulated session uses CHAP.
impl Crypto for SimulatedHost {
    fn hash(&self, _: Algorithm, _: [&[u8]; 3]) -> Option<[u8; MAX_HASH]> {
        None
    }

    fn random(&self) -> [u8; MAX_HASH] {
        [0; MAX_HASH]
    }
}
