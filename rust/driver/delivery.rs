// SPDX-License-Identifier: GPL-2.0

//! What is left to do with a PDU that has arrived, by either data mover.

use crate::{
    lane::Lane,
    session::{now, ticket, Hub, Session},
};
use proto::{
    command::TaskId,
    connection::Delivery,
    failure::Failure,
    keeper::{for_daemon, is_scsi_event},
    pdu::{opcode, sense_in, Bhs},
    text::Writer,
    usize_from,
};

impl Session {
    /// No lock may be held.
    pub(crate) fn store_sense(&self, id: TaskId, bhs: &Bhs, segment: &[u8]) {
        if let Some(lease) = self.commands.lease(ticket(id)) {
            lease.set_sense(sense_in(bhs, segment));
        }
    }

    /// The lane's lock must not be held. The caller settles the lane afterwards.
    #[cold]
    pub(crate) fn deliver(&self, lane: &Lane, delivery: Delivery, bhs: &Bhs, data: &mut [u8]) {
        match delivery {
            Delivery::Consumed => {}
            Delivery::ScsiEvent => self.doubt_disks(),
            Delivery::PassUp => {
                if is_scsi_event(bhs) {
                    self.doubt_disks();
                }
                self.pass_up(lane, *bhs, data);
            }
            Delivery::Rejected { opcode, reason } => {
                self.warn(format_args!("{}", Failure::Rejected { opcode, reason }));
            }
        }
    }

    /// Hands a PDU to whoever logs the session or the connection in and out.
    #[cold]
    fn pass_up(&self, lane: &Lane, mut bhs: Bhs, data: &mut [u8]) {
        let mut hub = self.hub.lock();
        let is_ours = hub.bundle.handle_pdu(now(), lane.cid, &bhs)
            || hub.keeper.handle_pdu(now(), &bhs, data);
        if bhs.opcode() == opcode::LOGIN_RESPONSE && is_ours {
            let mut core = lane.core.lock();
            // Both buffers have the same length.
            core.login_response = Writer::new(&mut core.request_text)
                .raw(data)
                .ok()
                .map(|()| bhs);
        } else if bhs.opcode() == opcode::LOGIN_RESPONSE {
            hub.witness.handle_response(&bhs, data);
            let Hub {
                upgrade, bundle, ..
            } = &mut *hub;
            if let Some(upgrade) = upgrade {
                upgrade.handle_response(&mut bhs, data);
                upgrade.soften_refusal(&mut bhs, bundle.features_mut());
            }
        }
        drop(hub);
        if !is_ours {
            let data = data.get(..usize_from(bhs.data_length())).unwrap_or(data);
            if self.class.pass_up(&for_daemon(bhs).0, data).is_ok() {
                return;
            }
            self.hub.lock().keeper.handle_unclaimed(&bhs, data);
        }
        self.supervisor.hasten();
    }
}
