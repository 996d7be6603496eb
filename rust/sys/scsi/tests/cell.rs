// SPDX-License-Identifier: GPL-2.0

//! This module shows loom the accesses to a slot's cells.
//!
//! A raw pointer does not say whether it is for a read or for a write. So each access counts as the
//! most that the slot's invariant allows: the cursor has one user at a time, and the description of
//! the command has many readers, except while the slot is being opened.

use crate::slot::{CommandInfo, Cursor};
use std::cell::Cell;

loom::thread_local! {
    static IS_OPENING: Cell<bool> = Cell::new(false);
}

/// Runs a call that opens a slot.
pub(crate) fn opening<R>(open: impl FnOnce() -> R) -> R {
    IS_OPENING.with(|flag| flag.set(true));
    let result = open();
    IS_OPENING.with(|flag| flag.set(false));
    result
}

/// Stands for some memory. Loom fails the test if a write is not ordered against another access.
#[derive(Default)]
pub(crate) struct Watch(loom::cell::UnsafeCell<()>);

impl Watch {
    pub(crate) fn read(&self) {
        self.0.with(|_| ());
    }

    pub(crate) fn write(&self) {
        self.0.with_mut(|_| ());
    }
}

pub(crate) trait Content {
    const HAS_ONE_USER: bool;
}

impl Content for Cursor {
    const HAS_ONE_USER: bool = true;
}

impl Content for CommandInfo {
    const HAS_ONE_USER: bool = false;
}

pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>, Watch);

impl<T: Content> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into(), Watch::default())
    }

    pub(crate) fn get(&self) -> *mut T {
        match T::HAS_ONE_USER || IS_OPENING.with(Cell::get) {
            true => self.1.write(),
            false => self.1.read(),
        }
        self.0.get()
    }
}
