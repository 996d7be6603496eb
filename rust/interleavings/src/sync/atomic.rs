// SPDX-License-Identifier: GPL-2.0

//! The kernel's atomics, in terms of loom's.
//!
//! A `Full` operation acquires, releases, and is followed by a sequentially consistent fence. There
//! is no fence before it, because a `cmpxchg` that fails must order nothing.

use loom::sync::atomic::{fence, AtomicU64, Ordering};
use std::marker::PhantomData;

pub use Order::{Acquire, Full, Relaxed, Release};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Relaxed,
    Acquire,
    Release,
    Full,
}

impl Order {
    fn for_loom(self) -> Ordering {
        match self {
            Relaxed => Ordering::Relaxed,
            Acquire => Ordering::Acquire,
            Release => Ordering::Release,
            Full => Ordering::AcqRel,
        }
    }
}

/// An integer that an [`Atomic`] can hold.
pub trait Word: Copy + Into<u64> {
    fn truncate(wide: u64) -> Self;
}

impl Word for u32 {
    fn truncate(wide: u64) -> Self {
        wide as u32
    }
}

impl Word for u64 {
    fn truncate(wide: u64) -> Self {
        wide
    }
}

pub struct Atomic<T>(AtomicU64, PhantomData<T>);

impl<T: Word> Atomic<T> {
    pub fn new(value: T) -> Self {
        Self(AtomicU64::new(value.into()), PhantomData)
    }

    pub fn as_ptr(&self) -> *mut T {
        unreachable!("loom would not see an access through a pointer")
    }

    pub fn load(&self, order: Order) -> T {
        T::truncate(self.0.load(order.for_loom()))
    }

    pub fn store(&self, value: T, order: Order) {
        self.0.store(value.into(), order.for_loom());
    }

    pub fn xchg(&self, new: T, order: Order) -> T {
        Self::changed(self.0.swap(new.into(), order.for_loom()), order)
    }

    pub fn cmpxchg(&self, old: T, new: T, order: Order) -> Result<T, T> {
        self.0
            .compare_exchange(old.into(), new.into(), order.for_loom(), Ordering::Relaxed)
            .map(|old| Self::changed(old, order))
            .map_err(T::truncate)
    }

    pub fn fetch_add(&self, value: T, order: Order) -> T {
        Self::changed(self.0.fetch_add(value.into(), order.for_loom()), order)
    }

    fn changed(old: u64, order: Order) -> T {
        if order == Full {
            fence(Ordering::SeqCst);
        }
        T::truncate(old)
    }
}

pub trait Subtract<T> {
    fn subtract(&self, amount: T, order: Order) -> T;
}

impl<T: Word> Subtract<T> for Atomic<T> {
    fn subtract(&self, amount: T, order: Order) -> T {
        Self::changed(self.0.fetch_sub(amount.into(), order.for_loom()), order)
    }
}
