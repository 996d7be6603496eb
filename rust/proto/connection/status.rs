// SPDX-License-Identifier: GPL-2.0

//! This module tracks which responses have arrived, and how far ExpStatSN may acknowledge them
//! (RFC 7143, section 4.2.2.2).

use crate::{
    failure::Failure, pdu::outbound::Snack, retry::Retries, serial::StatSn, time::Instant,
};

/// With more responses missing than this, the connection is not worth repairing.
const MAX_MISSING: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
struct Missing {
    number: StatSn,
    is_asked_for: bool,
}

/// Stores `number` in `lowest`, unless that holds a number which is not later.
pub(super) fn keep_lowest(lowest: &mut Option<StatSn>, number: StatSn) {
    if lowest.is_none_or(|held| number.precedes(held)) {
        *lowest = Some(number);
    }
}

/// Takes the first item out and moves the others up. The slice's own methods for this can panic.
pub(super) fn pop_front<T: Default>(items: &mut [T]) -> T {
    let move_up = |carried, item| core::mem::replace(item, carried);
    items.iter_mut().rev().fold(T::default(), move_up)
}

#[derive(Debug, Default)]
pub(super) struct Statuses {
    /// One more than the highest number known to be in use.
    next: StatSn,
    /// In ascending order.
    missing: [Missing; MAX_MISSING],
    count: usize,
    retries: Retries,
    /// The lowest number that a task holds back.
    pub(super) held: Option<StatSn>,
}

impl Statuses {
    pub(super) fn starting_at(next: StatSn) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn next(&self) -> StatSn {
        self.next
    }

    fn missing(&self) -> &[Missing] {
        self.missing.get(..self.count).unwrap_or_default()
    }

    fn missing_mut(&mut self) -> &mut [Missing] {
        self.missing.get_mut(..self.count).unwrap_or_default()
    }

    /// The ExpStatSN to send.
    #[inline]
    pub(super) fn acknowledgement(&self) -> StatSn {
        let [first, ..] = &self.missing;
        let first_missing = if self.count > 0 {
            first.number
        } else {
            self.next
        };
        self.held
            .filter(|held| held.precedes(first_missing))
            .unwrap_or(first_missing)
    }

    pub(super) fn hold(&mut self, number: StatSn) {
        keep_lowest(&mut self.held, number);
    }

    /// Notes that every number before `next` has been used. Fails if too many are then missing.
    pub(super) fn expect(&mut self, next: StatSn, now: Instant) -> Option<()> {
        while self.next.precedes(next) {
            *self.missing.get_mut(self.count)? = Missing {
                number: self.next,
                is_asked_for: false,
            };
            self.count = self.count.saturating_add(1);
            self.next = self.next.next();
            self.retries.wait_from(now);
        }
        Some(())
    }

    #[inline]
    pub(super) fn receive_next(&mut self) {
        self.next = self.next.next();
    }

    /// Takes a number that is not ahead of [`Self::next`], and says whether it is new.
    pub(super) fn receive(&mut self, number: StatSn, now: Instant) -> bool {
        if number == self.next {
            self.receive_next();
            return true;
        }
        let mut all = self.missing().iter();
        let Some(found) = all.position(|missing| missing.number == number) else {
            return false;
        };
        pop_front(self.missing_mut().get_mut(found..).unwrap_or_default());
        self.count = self.count.saturating_sub(1);
        self.retries.succeed(now);
        true
    }

    /// Takes a number out of order, where none can be lost or asked for again.
    pub(super) fn pass(&mut self, number: StatSn) {
        if self.next.precedes(number) {
            self.next = number.next();
        }
    }

    /// Takes whichever number the target has used, at level 0.
    pub(super) fn follow(&mut self, number: StatSn) {
        self.next = number.next();
    }

    pub(super) fn is_whole(&self) -> bool {
        self.count == 0
    }

    /// A missing response arrived damaged.
    pub(super) fn ask_again(&mut self, number: StatSn) -> Result<(), Failure> {
        let mut all = self.missing_mut().iter_mut();
        match all.find(|missing| missing.number == number) {
            Some(missing) => missing.is_asked_for = false,
            None => return Ok(()),
        }
        self.retries.suffer_setback()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) -> Result<(), Failure> {
        if self.count > 0 && self.retries.is_due(now)? {
            for missing in self.missing_mut() {
                missing.is_asked_for = false;
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn has_snack(&self) -> bool {
        self.count > 0 && self.missing().iter().any(|missing| !missing.is_asked_for)
    }

    pub(super) fn poll_snack(&mut self) -> Option<Snack> {
        let mut all = self.missing().iter();
        let first = all.find(|missing| !missing.is_asked_for)?.number;
        let mut next = first;
        for missing in self.missing_mut() {
            if missing.number == next && !missing.is_asked_for {
                missing.is_asked_for = true;
                next = next.next();
            }
        }
        let count = next.since(first);
        Some(Snack::Status { first, count })
    }
}
