// SPDX-License-Identifier: GPL-2.0

//! This module keeps writes from ending while packets of a lost connection may still carry their
//! data.

use super::{
    slot::{with_lease, HELD, WRITES},
    Commands, Ticket,
};
use kernel::sync::atomic::{Acquire, Full};

impl Commands {
    /// Takes a lease on each write that is open now, until [`Self::release_writes`]. They can be
    /// completed meanwhile, but the midlayer does not get them back, and the error handler waits.
    /// Says whether there was any.
    pub fn hold_writes(&self) -> bool {
        // INVARIANT: The flag and its lease come together.
        let hold = |state| with_lease(state | HELD).filter(|_| state & (WRITES | HELD) == WRITES);
        let held = self
            .tickets()
            .filter_map(|(ticket, slot)| slot.change_if_open(ticket.generation, hold));
        held.count() > 0
    }

    /// Lets go of the writes that are held. That can complete them, so no spinlock may be held.
    pub fn release_writes(&self) {
        for (_, slot) in self.tickets() {
            let mut state = slot.state.load(Acquire);
            while state & HELD != 0 {
                match slot.state.cmpxchg(state, state & !HELD, Full) {
                    Ok(_) => {
                        // SAFETY: Whoever clears the flag owns the count that came with it.
                        unsafe { slot.release() };
                        break;
                    }
                    Err(current) => state = current,
                }
            }
        }
    }

    pub(super) fn is_held(&self, ticket: Ticket) -> bool {
        let slot = self.slots.get(usize::from(ticket.tag));
        slot.is_some_and(|slot| slot.state.load(Acquire) & HELD != 0)
    }
}
