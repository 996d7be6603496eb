// SPDX-License-Identifier: GPL-2.0

//! The errors and the vectors of the kernel's prelude. No allocation fails here.

pub use std::ffi::{c_int, c_void};
use std::ops::Deref;

#[derive(Debug)]
pub struct Error;
pub type Result<T = (), E = Error> = std::result::Result<T, E>;
pub const EINVAL: Error = Error;

pub struct AllocError;

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        Self
    }
}

pub struct Flags;
pub const GFP_KERNEL: Flags = Flags;

pub struct KVec<T>(Vec<T>);
pub type KVVec<T> = KVec<T>;

impl<T> KVec<T> {
    pub fn with_capacity(capacity: usize, _: Flags) -> Result<Self> {
        Ok(Self(Vec::with_capacity(capacity)))
    }

    pub fn push_within_capacity(&mut self, value: T) -> Result {
        self.0.push(value);
        Ok(())
    }
}

impl<T> Deref for KVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}
