// SPDX-License-Identifier: GPL-2.0

//! Packets of a lost connection that are still in this machine, and the writes that they carry.
//!
//! Such a packet can reach the target at any later time, with whatever its pages hold by then. So the
//! SCSI layer gets no write back, to fail it or to retry it, until those packets are gone.

use crate::{
    link::Control,
    session::{now, Session},
};
use kernel::{prelude::*, sync::Arc};
use proto::{
    gate::Gate,
    time::{Instant, Millis},
};
use sys::{heap::make_room, net::Packets};

/// How often to look. The network stack tells nobody when it lets go of a packet.
pub(crate) const TICK: Millis = Millis(20);

/// How long the packets can hold up a logout or a shutdown, which must end in bounded time.
const CLOSING_LIMIT: Millis = Millis::from_secs(15);

/// What is left of the sockets that one lane has had.
#[derive(Default)]
pub(crate) struct Strays(KVVec<Arc<Packets>>);

impl Strays {
    /// Makes sure that the next [`Self::add`] needs no memory. May sleep.
    pub(crate) fn prepare(&mut self) -> Result {
        self.are_there();
        make_room(&mut self.0)
    }

    /// Takes the packets of a socket that has been reset.
    pub(crate) fn add(&mut self, packets: Arc<Packets>) {
        if packets.are_under_way() {
            // There is room, because each socket is prepared for.
            let _ = self.0.push_within_capacity(packets);
        }
    }

    fn are_there(&mut self) -> bool {
        while let Some(index) = self.0.iter().position(|one| !one.are_under_way()) {
            drop(self.0.remove(index));
        }
        !self.0.is_empty()
    }
}

/// Writes are being held.
#[derive(Default)]
pub(crate) struct Hold {
    /// Set once the session is closing.
    deadline: Option<Instant>,
}

fn has_strays(control: &mut Control) -> bool {
    control.links().any(|link| link.strays.are_there())
}

impl Session {
    /// This comes after the sockets of a lost session have been reset, and before its tasks end.
    pub(crate) fn hold_stray_writes(&self, control: &mut Control) {
        if has_strays(control) && self.commands.hold_writes() {
            control.hold.get_or_insert_with(Hold::default);
            self.note_state("holding writes");
            self.supervisor.hasten();
        }
    }

    /// Gives the writes back if it is time, and says whether any are still held.
    pub(crate) fn poll_stray_writes(&self, control: &mut Control) -> bool {
        let Some(hold) = &mut control.hold else {
            return false;
        };
        let is_late = self.hub.lock().life.is_closing()
            && now() >= *hold.deadline.get_or_insert(now().after(CLOSING_LIMIT));
        if has_strays(control) {
            if !is_late {
                return true;
            }
            self.notice(format_args!(
                "giving up writes whose packets are stuck in this machine's network queues"
            ));
        }
        Gate::handle_late_writes(&mut self.hub.lock().gate(self).1);
        control.hold = None;
        self.commands.release_writes();
        false
    }
}
