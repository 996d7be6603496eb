// SPDX-License-Identifier: GPL-2.0

//! The kernel's shared pointer and its atomics.

pub mod atomic;

use crate::prelude::{AllocError, Flags};
use std::{ops::Deref, rc::Rc};

/// Loom does not see its count, so that cannot supply an ordering which the code under test lacks.
pub struct Arc<T>(Rc<T>);

impl<T> Arc<T> {
    pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
        Ok(Self(Rc::new(value)))
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
