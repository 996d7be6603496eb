// SPDX-License-Identifier: GPL-2.0

//! Models an iSER target after RFC 7145: its messages, its numbers and the flow control of section
//! 8.

mod misdeeds;
mod tasks;

use super::{
    queue_pair::QueuePair,
    scenario::{Misdeed, Scenario},
    World,
};
use crate::wire::{at, opcode, precedes, Pdu, FINAL, NO_TAG};
use proto::{failure::Failure, iser::ALLOWANCE};
use rand::Rng;
use tasks::Task;

/// Section 9.2.
const HEADER_LEN: usize = 28;
const CONTROL_PDU: u8 = 0x10;

const VENDOR_EVENT: u8 = 255;

pub(super) struct Target {
    scenario: Scenario,
    is_logged_in: bool,
    stat_sn: u32,
    exp_cmd_sn: u32,
    /// The latest that it has announced.
    max_cmd_sn: u32,
    tasks: Vec<Task>,
    /// The CmdSNs of the initiator's unexpected PDUs that are outstanding.
    immediates: Vec<u32>,
    /// The StatSNs and TTTs of its own.
    unexpected: Vec<(u32, u32)>,
    last_ttt: u32,
    misdeed: Option<Misdeed>,
    /// What the initiator must end the connection with. The target is silent from then on.
    pub due_failure: Option<Failure>,
    /// Whether it has stopped sending of its own accord.
    pub is_quiet: bool,
}

fn encode(pdu: &Pdu) -> Vec<u8> {
    let mut message = vec![0; HEADER_LEN];
    message[0] = CONTROL_PDU;
    message.extend(pdu.bhs);
    message.extend(&pdu.data);
    message
}

impl Target {
    pub fn new(scenario: &Scenario, misdeed: Option<Misdeed>) -> Self {
        Self {
            scenario: *scenario,
            is_logged_in: false,
            stat_sn: scenario.first_number,
            exp_cmd_sn: scenario.first_number,
            max_cmd_sn: scenario.first_number,
            tasks: Vec::new(),
            immediates: Vec::new(),
            unexpected: Vec::new(),
            last_ttt: 0,
            misdeed,
            due_failure: None,
            is_quiet: false,
        }
    }

    /// Whether it may send an unexpected PDU.
    pub fn has_room(&self) -> bool {
        self.unexpected.len() < ALLOWANCE as usize
    }

    pub fn receive(&mut self, world: &mut World, pair: &mut QueuePair, message: &[u8]) {
        if self.due_failure.is_some() {
            return;
        }
        let (header, rest) = message.split_at(HEADER_LEN);
        let mut pdu = Pdu::from_header(*rest.first_chunk().unwrap());
        pdu.data = rest[48..].to_vec();
        world.trace(format_args!(
            "-> {:02x?} {:02x?}",
            header[0],
            &pdu.bhs[..36]
        ));
        assert_eq!(pdu.word(4) as usize, pdu.data.len());
        assert!(pdu.data.len() <= self.scenario.params.max_send_segment as usize);
        assert_eq!(header[0] & 0xf3, CONTROL_PDU);
        assert!(pdu.opcode() == opcode::SCSI_COMMAND || header[0] == CONTROL_PDU);
        if !std::mem::replace(&mut self.is_logged_in, true) {
            assert_eq!(pdu.opcode(), opcode::LOGIN_REQUEST);
            self.exp_cmd_sn = pdu.word(at::CMD_SN);
            let response = Pdu::new(opcode::LOGIN_RESPONSE, 0x87, pdu.itt());
            let mut response = self.number(response);
            if self.scenario.counts_login {
                response.set(at::EXP_CMD_SN, self.exp_cmd_sn.wrapping_add(1));
            }
            return pair.deliver(encode(&response), None);
        }
        self.regulate(world, &pdu);
        let reply = match pdu.opcode() {
            opcode::SCSI_COMMAND => return self.take_command(world, header, pdu),
            opcode::DATA_OUT => return self.take_data(world, &pdu),
            opcode::NOP_OUT if pdu.itt() == NO_TAG => return,
            opcode::NOP_OUT => Pdu::new(opcode::NOP_IN, FINAL, pdu.itt()).with(at::TTT, NO_TAG),
            opcode::TMF_REQUEST => self.manage(world, &pdu),
            other => panic!("opcode {other:#x}"),
        };
        self.send(world, pair, reply, None);
    }

    /// Holds a PDU to section 8.1.1, and retires what it acknowledges (section 8.1.2).
    fn regulate(&mut self, world: &mut World, pdu: &Pdu) {
        let echo =
            Some(pdu.word(at::TTT)).filter(|&ttt| pdu.opcode() == opcode::NOP_OUT && ttt != NO_TAG);
        self.unexpected.retain(|&(stat_sn, ttt)| {
            !precedes(stat_sn, pdu.word(at::EXP_STAT_SN)) && Some(ttt) != echo
        });
        if pdu.opcode() == opcode::DATA_OUT {
            return;
        }
        let cmd_sn = pdu.word(at::CMD_SN);
        assert_eq!(cmd_sn, self.exp_cmd_sn);
        if !pdu.is_immediate() {
            assert!(!precedes(self.max_cmd_sn, cmd_sn), "beyond the window");
            assert_ne!(pdu.itt(), NO_TAG, "only a request can take a number");
            self.exp_cmd_sn = cmd_sn.wrapping_add(1);
            match pdu.opcode() {
                opcode::NOP_OUT => world.reach("a numbered ping"),
                opcode::TMF_REQUEST => world.reach("a numbered function"),
                _ => {}
            }
        } else if echo.is_none() {
            self.immediates.push(cmd_sn);
            let limit = self.scenario.config().allowance as usize;
            assert!(
                limit == 0 || self.immediates.len() <= limit,
                "beyond the target's MaxOutstandingUnexpectedPDUs"
            );
        }
    }

    fn number(&mut self, pdu: Pdu) -> Pdu {
        let room = self.scenario.window - self.tasks.len() as u32;
        self.max_cmd_sn = self.exp_cmd_sn.wrapping_add(room).wrapping_sub(1);
        self.immediates
            .retain(|&cmd_sn| !precedes(cmd_sn, self.exp_cmd_sn));
        let pdu = pdu
            .with(at::STAT_SN, self.stat_sn)
            .with(at::EXP_CMD_SN, self.exp_cmd_sn)
            .with(at::MAX_CMD_SN, self.max_cmd_sn);
        self.stat_sn = self.stat_sn.wrapping_add(pdu.is_numbered().into());
        pdu
    }

    fn send(&mut self, world: &mut World, pair: &mut QueuePair, pdu: Pdu, key: Option<u32>) {
        let mut pdu = self.number(pdu);
        let previous = pair
            .received
            .back_mut()
            .map(|(message, _)| &mut message[HEADER_LEN..]);
        if let Some(previous) = previous.filter(|previous| {
            self.scenario.has_overtaking
                && [previous[0], pdu.opcode()] == [opcode::SCSI_RESPONSE; 2]
        }) {
            previous[at::STAT_SN..][..4].swap_with_slice(&mut pdu.bhs[at::STAT_SN..][..4]);
            world.reach("a response that overtakes");
        }
        world.trace(format_args!("<- {key:x?} {:02x?}", &pdu.bhs[..36]));
        pair.deliver(encode(&pdu), key);
    }

    fn send_unexpected(&mut self, world: &mut World, pair: &mut QueuePair, pdu: Pdu) {
        self.unexpected.push((self.stat_sn, pdu.word(at::TTT)));
        self.send(world, pair, pdu, None);
    }

    /// Does what no message has just asked for.
    pub fn act(&mut self, world: &mut World, pair: &mut QueuePair) {
        if !self.is_logged_in || self.is_quiet {
            return;
        }
        if world.rng.gen_ratio(1, 20) {
            self.misbehave(world, pair);
        }
        if self.due_failure.is_some() {
            return;
        }
        self.finish_tasks(world, pair);
        if self.has_room() && world.rng.gen_ratio(1, self.scenario.chatter) {
            self.last_ttt += 1;
            let (kind, ttt) = [
                (opcode::NOP_IN, self.last_ttt),
                (opcode::NOP_IN, NO_TAG),
                (opcode::ASYNC_MESSAGE, NO_TAG),
            ][world.rng.gen_range(0..3)];
            let mut pdu = Pdu::new(kind, FINAL, NO_TAG).with(at::TTT, ttt);
            if kind == opcode::ASYNC_MESSAGE {
                pdu.bhs[36] = VENDOR_EVENT;
            }
            self.send_unexpected(world, pair, pdu);
            if !self.has_room() {
                world.reach("our whole allowance in use");
            }
        }
    }
}
