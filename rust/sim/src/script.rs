// SPDX-License-Identifier: GPL-2.0

//! A logged-in initiator whose target is played by the test, one PDU at a time.

use crate::{
    initiator::Initiator,
    wire::{at, opcode, text, Digests, Pdu},
};
use proto::{
    command::{Cdb, Command, Direction, Outcome, TaskId},
    failure::Failure,
    params::Params,
    serial::CmdSn,
};

pub struct Script {
    pub initiator: Initiator,
    params: Params,
    /// The numbers that [`Self::number`] gives the next PDU.
    pub stat_sn: u32,
    pub exp_cmd_sn: u32,
    pub window: u32,
}

impl Script {
    pub const SLOTS: u16 = 4;

    /// Both sequence numbers start just below the wrap.
    pub fn new(params: Params) -> Self {
        let initiator = Initiator::new(Self::SLOTS, CmdSn(u32::MAX));
        let mut script = Self {
            initiator,
            params,
            stat_sn: u32::MAX - 1,
            exp_cmd_sn: u32::MAX,
            window: 8,
        };
        script.reconnect();
        script
    }

    pub fn reconnect(&mut self) {
        self.initiator.quiesce();
        self.initiator.bind(self.params.recovery_level);
        let offer = text(&[("DataDigest", "CRC32C"), ("ErrorRecoveryLevel", "0")]);
        self.initiator
            .request(&Pdu::new(0x40 | opcode::LOGIN_REQUEST, 0x87, 0).with_data(offer));
        let request = self.transmit().remove(0);
        self.exp_cmd_sn = request.word(at::CMD_SN);
        let in_order = if self.params.sequences_in_order {
            "Yes"
        } else {
            "No"
        };
        let answer = text(&[
            (
                "ErrorRecoveryLevel",
                &*self.params.recovery_level.to_string(),
            ),
            ("DataSequenceInOrder", in_order),
        ]);
        let response =
            self.number(Pdu::new(opcode::LOGIN_RESPONSE, 0x87, request.itt()).with_data(answer));
        self.initiator
            .receive(&mut &response.encode(Digests::default())[..]);
        self.initiator.passed_up.clear();
        self.params = self.initiator.start(self.params);
    }

    /// Submits a READ(10) or WRITE(10) that must be transferred whole.
    pub fn try_submit(&mut self, slot: u16, direction: Direction, length: u32) -> Option<TaskId> {
        let cdb = Cdb::new(
            [if direction == Direction::Write {
                0x2a
            } else {
                0x28
            }; 32],
            10,
        );
        let command = Command {
            id: TaskId {
                slot,
                generation: 0,
            },
            cdb,
            direction,
            min_length: length,
            ..Command::default()
        };
        self.initiator.submit(
            command,
            (0..length).map(|index| (index / 256) as u8).collect(),
        )
    }

    /// Everything that the initiator has to send. TCP does not acknowledge it yet.
    pub fn transmit_unacknowledged(&mut self) -> Vec<Pdu> {
        let pdus: Vec<_> = std::iter::from_fn(|| Some(self.initiator.transmit()?.0))
            .take(100_000)
            .collect();
        assert!(pdus.len() < 100_000, "the initiator sends without end");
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
        self.initiator.acked = self.initiator.sent;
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
        self.initiator
            .receive(&mut &pdu.encode(self.params.digests)[..]);
    }

    /// Numbers and delivers a PDU, and returns it as it was sent.
    pub fn reply(&mut self, pdu: Pdu) -> Pdu {
        let pdu = self.number(pdu);
        self.deliver(&pdu);
        pdu
    }

    pub fn wait(&mut self, milliseconds: u64) {
        for _ in 0..milliseconds / 100 {
            self.initiator.now.0 += 100;
            self.initiator.tick();
        }
    }

    pub fn failure(&self) -> Option<Failure> {
        self.initiator.state.failure()
    }

    /// How the commands have ended since the last call.
    pub fn outcomes(&mut self) -> Vec<Outcome> {
        self.initiator.collect();
        self.initiator
            .finished
            .drain(..)
            .map(|finished| finished.outcome)
            .collect()
    }
}
