// SPDX-License-Identifier: GPL-2.0

//! Implements one session of the model target. Its connections go by the ids of their transports.

mod commands;
mod connection;
mod distort;
mod history;
mod logout;
mod manage;
mod ordering;
mod reassign;
mod reset;
mod snack;

use super::{
    backend::Nexus,
    login::{Login, Terms},
    outcome::changed_luns,
    Habit, Policy, Target,
};
use crate::wire::{at, opcode, precedes, Pdu, FINAL, NO_TAG};
use commands::Task;
use connection::Connection;
use proto::params::Params;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const DATA_DIGEST_ERROR: u8 = 0x02;
const SNACK_REJECT: u8 = 0x03;
const PROTOCOL_ERROR: u8 = 0x04;
const TOO_MANY_IMMEDIATE: u8 = 0x06;

#[derive(Default)]
pub struct Session {
    pub nexus: Nexus,
    /// Those of the leading login.
    pub params: Params,
    terms: Terms,
    now: u64,
    /// Also those that are gone, for as long as their tasks are kept.
    connections: BTreeMap<usize, Connection>,
    exp_cmd_sn: u32,
    max_cmd_sn: u32,
    /// Numbers that have arrived past a hole, with their connections and, for commands, their tags.
    early: BTreeMap<u32, (usize, Option<u32>)>,
    history: history::History,
    tasks: BTreeMap<u32, Task>,
    /// Commands that have been taken in order and are not answered.
    running: usize,
    /// The tags of commands that can be executed, by the time at which they will be.
    ready: BTreeSet<(u64, u32)>,
    /// Resets that wait for the commands before them, with their connections.
    resets: VecDeque<(usize, Pdu)>,
    fence: Option<reset::Fence>,
}

impl Session {
    pub fn new(login: &Login) -> Self {
        let mut session = Self {
            nexus: login.nexus,
            terms: login.terms,
            exp_cmd_sn: login.cmd_sn,
            max_cmd_sn: login.cmd_sn.wrapping_sub(1),
            ..Self::default()
        };
        session.params.clone_from(&login.params);
        session
    }

    pub fn is_over(&self) -> bool {
        self.connections.is_empty()
    }

    /// ExpCmdSN and MaxCmdSN.
    pub fn window(&self) -> (u32, u32) {
        (self.exp_cmd_sn, self.max_cmd_sn)
    }

    pub fn handle_pdu(&mut self, target: &mut Target, id: usize, now: u64, pdu: Pdu) {
        self.now = now;
        if !pdu.is_header_intact {
            return self.handle_loss(target, id, now);
        }
        let connection = self.connection(id);
        connection.has_spoken = true;
        target.check(
            pdu.data.len() <= connection.params.max_send_segment as usize,
            "data segment too long",
        );
        connection.heard_exp_stat_sn = pdu.word(at::EXP_STAT_SN);
        let is_recovery = !pdu.is_data_intact && self.retransmits();
        target.crash_if(Habit::CrashesInRecovery, is_recovery);
        if self.is_broken_by(target, &pdu) {
            return self.end(target, now, target.usual_fate());
        }
        if pdu.opcode() == opcode::SNACK {
            self.handle_snack(target, id, &pdu);
        }
        if !self.logs_out_another(id, &pdu) {
            self.handle_acknowledgement(target, id, pdu.word(at::EXP_STAT_SN));
        }
        if !pdu.is_data_intact {
            self.reject(target, id, &pdu, DATA_DIGEST_ERROR);
            if !self.retransmits() {
                return self.handle_loss(target, id, now);
            }
        }
        match pdu.opcode() {
            opcode::DATA_OUT => self.handle_data_out(target, id, &pdu),
            opcode::SNACK => {}
            opcode::SCSI_COMMAND => self.handle_command(target, id, pdu),
            _ if !pdu.is_data_intact => {}
            opcode::NOP_OUT => self.handle_nop(target, id, &pdu),
            opcode::TMF_REQUEST => self.handle_management(target, id, pdu),
            opcode::TEXT_REQUEST => self.handle_text(target, id, &pdu),
            opcode::LOGOUT_REQUEST => self.handle_logout(target, id, &pdu),
            _ => drop(target.check(false, "unknown opcode")),
        }
        self.run_resets(target);
        self.run_ready(target);
    }

    pub fn handle_timeout(&mut self, target: &mut Target, now: u64) {
        self.now = now;
        self.release_held(target);
        self.check_sequences(target);
        self.run_resets(target);
        self.run_ready(target);
        self.expire(target);
        self.fall_back_in_time(target);
        // Section 11.4.11: a new MaxCmdSN needs a NOP-In if nothing else carries it.
        let has_moved = self.update_window(target);
        for id in self.live() {
            let last_ping = self.connection(id).last_ping;
            let is_ping_due = target
                .options
                .ping_interval_ms
                .is_some_and(|interval| now >= last_ping + interval);
            if is_ping_due || has_moved {
                self.send_nop(target, id, is_ping_due);
            }
        }
    }

    /// Parameter1 to Parameter3 of an asynchronous message about a connection.
    pub fn event_parameters(&self, id: usize, event: u8) -> [u16; 3] {
        let (wait, retain) = (
            self.terms.time_to_wait as u16,
            self.terms.time_to_retain as u16,
        );
        match event {
            2 => [self.connections[&id].cid, wait, retain],
            3 => [0, wait, retain],
            _ => [0, 0, 10],
        }
    }

    /// Sends an asynchronous message.
    pub fn announce(&mut self, target: &mut Target, id: usize, event: u8, parameters: [u16; 3]) {
        let mut message = Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG)
            .with_bytes(36, &[event])
            .with_bytes(38, parameters.map(u16::to_be_bytes).as_flattened());
        if event == 0 {
            message = message.with_data([&[0, 18][..], &changed_luns()].concat());
        }
        self.respond(target, id, message);
    }

    /// Whether a habit or an option makes this PDU the end of the session.
    fn is_broken_by(&self, target: &Target, pdu: &Pdu) -> bool {
        match pdu.opcode() {
            opcode::SNACK => target.options.has(Habit::BreaksOnSnack),
            opcode::SCSI_COMMAND if target.options.fatal.contains(&pdu.bhs[32]) => true,
            opcode::SCSI_COMMAND => {
                target.options.has(Habit::NeedsCmdSnOrder)
                    && self.is_shared()
                    && precedes(self.exp_cmd_sn, pdu.word(at::CMD_SN))
            }
            _ => false,
        }
    }

    /// Whether it has more than one connection, with those that it has not given up yet.
    pub fn is_shared(&self) -> bool {
        self.connections.len() > 1
    }

    fn retransmits(&self) -> bool {
        self.params.recovery_level > 0
    }

    fn recovers_connections(&self) -> bool {
        self.params.recovery_level == 2
    }

    fn handle_nop(&mut self, target: &mut Target, id: usize, pdu: &Pdu) {
        target.check(pdu.is_immediate(), "a NOP-Out that is not immediate");
        target.report.ping_replies += u32::from(pdu.word(at::TTT) != NO_TAG);
        if pdu.itt() == NO_TAG {
            self.acknowledge_termination(target, id, pdu);
        } else if target.options.ping == Policy::Serve {
            self.respond(
                target,
                id,
                Pdu::new(opcode::NOP_IN, FINAL, pdu.itt()).with(at::TTT, NO_TAG),
            );
        }
    }

    fn handle_text(&mut self, target: &mut Target, id: usize, pdu: &Pdu) {
        if !pdu.is_immediate() {
            self.take_number(target, id, pdu.word(at::CMD_SN), None);
        }
        for (key, value) in pdu.pairs() {
            if let ("MaxRecvDataSegmentLength", Ok(length)) = (key.as_str(), value.parse()) {
                self.connection(id).params.max_recv_segment = length;
            }
        }
        self.respond(
            target,
            id,
            Pdu::new(opcode::TEXT_RESPONSE, FINAL, pdu.itt()).with(at::TTT, NO_TAG),
        );
    }

    /// Says whether MaxCmdSN has moved.
    fn update_window(&mut self, target: &Target) -> bool {
        let room = target.options.window.saturating_sub(self.running as u32);
        let max = self.exp_cmd_sn.wrapping_add(room).wrapping_sub(1);
        let has_moved = precedes(self.max_cmd_sn, max);
        if has_moved {
            self.max_cmd_sn = max;
        }
        has_moved
    }
}
