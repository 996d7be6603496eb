// SPDX-License-Identifier: GPL-2.0

//! Offers a logged-in connection whose target is played by the test, one PDU at a time.

mod session;

pub use session::SessionScript;

use crate::{
    initiator::{Datamover, Shared},
    wire::{at, opcode, Digests, Pdu},
};
use proto::{
    cid::Cid,
    command::{Cdb, Command, Direction, Outcome, TaskId},
    connection::Delivery,
    failure::Failure,
    params::Params,
    pdu::Message,
    serial::CmdSn,
    time::Millis,
};

fn transfer(slot: u16, direction: Direction, length: u32) -> (Command, Vec<u8>) {
    let code = if direction == Direction::Write {
        0x2a
    } else {
        0x28
    };
    let command = Command {
        id: TaskId {
            slot,
            generation: 0,
        },
        cdb: Cdb::new([code; 32], 10),
        direction,
        min_length: length,
        ..Command::default()
    };
    (
        command,
        (0..length).map(|index| (index / 256) as u8).collect(),
    )
}

pub struct Script {
    pub datamover: Datamover,
    params: Params,
    /// The PDUs that the connection has left to the session.
    pub passed_up: Vec<Message>,
    /// The numbers that [`Self::number`] gives the next PDU.
    pub stat_sn: u32,
    pub exp_cmd_sn: u32,
    pub window: u32,
}

impl Script {
    pub const SLOTS: u16 = 4;

    /// Both sequence numbers start just below the wrap.
    pub fn new(params: Params) -> Self {
        let datamover = Datamover::new(Cid::LEADING, Shared::new(Self::SLOTS, CmdSn(u32::MAX)));
        let mut script = Self {
            datamover,
            params,
            passed_up: Vec::new(),
            stat_sn: u32::MAX - 1,
            exp_cmd_sn: u32::MAX,
            window: 8,
        };
        script.reconnect();
        script
    }

    pub fn reconnect(&mut self) {
        self.datamover.shared.commands().unsplice(Cid::LEADING);
        self.datamover.connection().handle_quiesced();
        self.datamover.collect();
        let survivors = self.datamover.shared.commands().outstanding().count();
        assert_eq!(survivors, 0, "a command outlived its connection");
        let now = self.datamover.now();
        self.datamover.attach();
        self.datamover.connection().handle_bind(now);
        self.datamover
            .request(&Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0));
        let request = self.transmit().remove(0);
        self.exp_cmd_sn = request.word(at::CMD_SN);
        let response = self.number(Pdu::new(opcode::LOGIN_RESPONSE, 0x87, request.itt()));
        self.datamover
            .receive(&mut &response.encode(Digests::default())[..]);
        assert!(self.datamover.connection().handle_start(now, self.params));
    }

    /// Submits a READ(10) or WRITE(10) that must be transferred whole.
    pub fn try_submit(&mut self, slot: u16, direction: Direction, length: u32) -> Option<TaskId> {
        let (command, buffer) = transfer(slot, direction, length);
        self.datamover.submit(command, &buffer)
    }

    /// Everything that the initiator has to send. TCP does not acknowledge it yet.
    pub fn transmit_unacknowledged(&mut self) -> Vec<Pdu> {
        let pdus = self.datamover.transmit_all();
        for pdu in pdus
            .iter()
            .filter(|pdu| pdu.opcode() == opcode::SCSI_COMMAND)
        {
            if pdu.word(at::CMD_SN) == self.exp_cmd_sn {
                self.exp_cmd_sn = self.exp_cmd_sn.wrapping_add(1);
            }
        }
        pdus
    }

    pub fn transmit(&mut self) -> Vec<Pdu> {
        let pdus = self.transmit_unacknowledged();
        self.datamover.acked = self.datamover.sent;
        pdus
    }

    /// Gives a PDU the target's sequence numbers.
    pub fn number(&mut self, pdu: Pdu) -> Pdu {
        let stat_sn = self.stat_sn;
        self.stat_sn = stat_sn.wrapping_add(pdu.is_numbered().into());
        let max_cmd_sn = self.exp_cmd_sn.wrapping_add(self.window).wrapping_sub(1);
        pdu.with(at::STAT_SN, stat_sn)
            .with(at::EXP_CMD_SN, self.exp_cmd_sn)
            .with(at::MAX_CMD_SN, max_cmd_sn)
    }

    pub fn deliver(&mut self, pdu: &Pdu) {
        let left = self
            .datamover
            .receive(&mut &pdu.encode(self.params.digests)[..]);
        if let Some((Delivery::Message(message), ..)) = left {
            self.passed_up.push(message);
        }
    }

    /// Numbers and delivers a PDU, and returns it as it was sent.
    pub fn reply(&mut self, pdu: Pdu) -> Pdu {
        let pdu = self.number(pdu);
        self.deliver(&pdu);
        pdu
    }

    pub fn wait(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / 100 {
            self.datamover
                .shared
                .now
                .set(self.datamover.now().after(Millis(100)));
            self.datamover.tick();
        }
    }

    pub fn failure(&self) -> Option<Failure> {
        self.datamover.state.failure()
    }

    /// How the commands have ended since the last call.
    pub fn outcomes(&mut self) -> Vec<Outcome> {
        self.datamover.collect();
        self.datamover
            .shared
            .commands()
            .finished
            .drain(..)
            .map(|finished| finished.outcome)
            .collect()
    }
}
