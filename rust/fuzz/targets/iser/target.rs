// SPDX-License-Identifier: GPL-2.0

//! Makes the target's messages, from honest answers to raw bytes, and chooses their keys.

use crate::initiator::{header_of, Initiator, SLOTS};
use iscsi_fuzz::{success, take_number, Announcement, Flaw, Reply};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use proto::{
    iser::Invalidated,
    pdu::{iser::PLAIN_HEADER, Bhs},
};
use sim::wire::{at, opcode, Pdu};

const WINDOW: u32 = 3;

#[derive(Arbitrary, Debug)]
pub enum Message<'a> {
    Login,
    /// The target answers one of the PDUs that it has got with a success.
    Success(u8, Flaw),
    Reply(Reply, Flaw),
    Announce(Announcement, Flaw),
    /// A reply has this first byte in its iSER header, and is cut or padded to this length.
    Misframed(Reply, u8, u8),
    Raw(&'a [u8]),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Key {
    None,
    /// The key of the command that the message names, if that has one.
    Own {
        is_confirmed: bool,
    },
    /// The key of this slot, which may have none or be out of range.
    Other {
        slot: u8,
        is_confirmed: bool,
    },
    Unknown,
}

#[derive(Default)]
pub struct Target {
    received: Vec<Pdu>,
    stat_sn: u32,
    exp_cmd_sn: u32,
}

impl Target {
    pub fn take(&mut self, headers: Vec<Bhs>) {
        for pdu in headers.iter().map(|bhs| Pdu::from_header(bhs.0)) {
            self.exp_cmd_sn = match pdu.opcode() {
                opcode::LOGIN_REQUEST => pdu.word(at::CMD_SN),
                _ => take_number(self.exp_cmd_sn, &pdu),
            };
            self.received.push(pdu);
        }
    }

    fn encode(&mut self, pdu: Pdu, flaw: &Flaw) -> Vec<u8> {
        let stat_sn = self.stat_sn;
        self.stat_sn += u32::from(pdu.is_numbered());
        let pdu = flaw.apply(
            pdu.with(at::STAT_SN, stat_sn)
                .with(at::EXP_CMD_SN, self.exp_cmd_sn)
                .with(at::MAX_CMD_SN, self.exp_cmd_sn.wrapping_add(WINDOW - 1)),
        );
        [&PLAIN_HEADER[..], &pdu.bhs, &pdu.data].concat()
    }

    fn forge(&mut self, message: &Message<'_>) -> Option<Vec<u8>> {
        let (pdu, flaw) = match message {
            Message::Login => {
                let itt = self.received.first()?.itt();
                (Pdu::new(opcode::LOGIN_RESPONSE, 0x87, itt), &Flaw::None)
            }
            Message::Success(back, flaw) => {
                let back = usize::from(*back).checked_rem(self.received.len())?;
                (success(self.received.iter().nth_back(back)?)?, flaw)
            }
            Message::Reply(reply, flaw) => (reply.forge(&self.received)?, flaw),
            Message::Announce(announcement, flaw) => (announcement.forge(), flaw),
            Message::Misframed(reply, first, length) => {
                let mut bytes = self.encode(reply.forge(&self.received)?, &Flaw::None);
                bytes[0] = *first;
                bytes.resize((*length).into(), 0);
                return Some(bytes);
            }
            Message::Raw(bytes) => return Some(bytes.to_vec()),
        };
        Some(self.encode(pdu, flaw))
    }

    pub fn send(&mut self, initiator: &mut Initiator, message: &Message<'_>, key: Key) {
        let Some(bytes) = self.forge(message) else {
            return;
        };
        let of_slot = |slot, is_confirmed| match is_confirmed {
            true => Invalidated::Slot(slot),
            false => Invalidated::Unconfirmed(slot),
        };
        let key = match key {
            Key::None => None,
            Key::Own { is_confirmed } => header_of(&bytes)
                .and_then(|pdu| initiator.key_of(pdu.itt()))
                .map(|slot| of_slot(slot, is_confirmed)),
            Key::Other { slot, is_confirmed } => {
                Some(of_slot((slot % (SLOTS + 1)).into(), is_confirmed))
            }
            Key::Unknown => Some(Invalidated::Unknown),
        };
        initiator.receive(&bytes, key);
    }
}
