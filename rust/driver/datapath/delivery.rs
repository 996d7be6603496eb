// SPDX-License-Identifier: GPL-2.0

//! Does what is left to do with a PDU that has arrived, by either transport.

use crate::{state::SessionState, transport::ticket::ticket};
use proto::{
    cid::Cid,
    command::TaskId,
    connection::Delivery,
    failure::Failure,
    pdu::{sense_in, Bhs},
    session::Event,
    usize_from,
};

/// No lock may be held.
pub(super) fn store_sense(session: &SessionState, id: TaskId, bhs: &Bhs, segment: &[u8]) {
    if let Some(lease) = session.commands.lease(ticket(id)) {
        lease.set_sense(sense_in(bhs, segment));
    }
}

/// The lock of the datamover must not be held.
#[cold]
pub(super) fn deliver(
    session: &SessionState,
    cid: Cid,
    delivery: Delivery,
    mut bhs: Bhs,
    data: &mut [u8],
) {
    match delivery {
        Delivery::Consumed => {}
        Delivery::ScsiEvent => session.handle(Event::ScsiEvent),
        Delivery::Rejected { opcode, reason } => {
            session.warn(format_args!("{}", Failure::Rejected { opcode, reason }))
        }
        Delivery::Message(message) => {
            let is_for_iscsid = session.with_machine(|machine, cx| {
                machine.handle_message(cx, cid, message, &mut bhs, data)
            });
            // The machine may have shortened the text.
            let data = data.get(..usize_from(bhs.data_length())).unwrap_or(data);
            if is_for_iscsid && session.class.pass_up(&bhs.0, data).is_err() {
                session.handle(Event::Unclaimed(cid, message, data));
            }
        }
    }
}
