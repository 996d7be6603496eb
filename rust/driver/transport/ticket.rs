// SPDX-License-Identifier: GPL-2.0

//! Translates between the names that `proto` and the SCSI wrapper have for a command.

use proto::command::TaskId;
use sys::scsi::Ticket;

/// The SCSI wrapper's name for a command.
#[inline]
pub fn ticket(id: TaskId) -> Ticket {
    Ticket {
        tag: id.slot,
        generation: id.generation,
    }
}

#[inline]
pub(crate) fn task_id(ticket: Ticket) -> TaskId {
    TaskId {
        slot: ticket.tag,
        generation: ticket.generation,
    }
}
