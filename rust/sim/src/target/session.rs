// SPDX-License-Identifier: GPL-2.0

//! One session of the model target, over one connection. Time is in milliseconds.

mod commands;
mod manage;
mod snack;

use super::{login::Login, Policy, Target};
use crate::wire::{at, opcode, precedes, Digests, Pdu, FINAL, NO_TAG};
use commands::Task;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const DATA_DIGEST_ERROR: u8 = 0x02;
const SNACK_REJECT: u8 = 0x03;
const PROTOCOL_ERROR: u8 = 0x04;

#[derive(Default)]
pub struct Session {
    login: Login,
    is_logged_in: bool,
    /// Nothing more is taken. The connection closes after what is queued.
    pub is_closed: bool,
    pub isid: [u8; 6],
    now: u64,
    stat_sn: u32,
    exp_stat_sn: u32,
    exp_cmd_sn: u32,
    max_cmd_sn: u32,
    /// Numbers that have arrived past a hole, with their tags if they are commands.
    early: BTreeMap<u32, Option<u32>>,
    tasks: BTreeMap<u32, Task>,
    /// Commands that have been taken in order and are not answered.
    running: usize,
    /// The tags of commands that can be executed, by the time at which they will be.
    ready: BTreeSet<(u64, u32)>,
    aborted: BTreeSet<u32>,
    /// A reset that waits for the commands before it.
    reset: Option<Pdu>,
    unacknowledged: VecDeque<Pdu>,
    last_data_out: u64,
    last_ping: u64,
    outgoing: VecDeque<(Pdu, Digests)>,
}

impl Session {
    pub fn digests(&self) -> Digests {
        if self.is_logged_in {
            self.login.params.digests
        } else {
            Digests::default()
        }
    }

    pub fn is_logged_in(&self) -> bool {
        self.is_logged_in
    }

    /// The next PDU to send, with the digests that it carries.
    pub fn poll_transmit(&mut self) -> Option<(Pdu, Digests)> {
        self.outgoing.pop_front()
    }

    /// The connection is gone, and with it the session.
    pub fn close(&mut self, target: &mut Target) {
        self.is_closed = true;
        self.abort_where(target, |_| true);
    }

    pub fn handle_pdu(&mut self, target: &mut Target, now: u64, pdu: Pdu) {
        self.now = now;
        if self.is_closed {
            return;
        }
        if !pdu.is_header_intact {
            return self.close(target);
        }
        if !self.is_logged_in {
            return self.handle_login(target, &pdu);
        }
        target.check(
            pdu.data.len() <= self.login.params.max_send_segment as usize,
            "data segment too long",
        );
        if pdu.opcode() == opcode::SNACK {
            self.handle_snack(target, &pdu);
        }
        self.handle_acknowledgement(target, pdu.word(at::EXP_STAT_SN));
        if !pdu.is_data_intact {
            self.reject(target, &pdu, DATA_DIGEST_ERROR);
            if !self.retransmits() {
                return self.close(target);
            }
        }
        match pdu.opcode() {
            opcode::DATA_OUT => self.handle_data_out(target, &pdu),
            opcode::SNACK => {}
            _ if !pdu.is_data_intact => {}
            opcode::SCSI_COMMAND => self.handle_command(target, pdu),
            opcode::NOP_OUT => self.handle_nop(target, &pdu),
            opcode::TMF_REQUEST => self.handle_management(target, pdu),
            opcode::TEXT_REQUEST => self.handle_text(target, &pdu),
            opcode::LOGOUT_REQUEST if target.options.logout == Policy::Ignore => {}
            opcode::LOGOUT_REQUEST => {
                self.respond(target, Pdu::new(opcode::LOGOUT_RESPONSE, FINAL, pdu.itt()));
                self.close(target);
            }
            _ => drop(target.check(false, "unknown opcode")),
        }
        self.run_ready(target);
    }

    /// Lets time pass, and picks up a change of the options.
    pub fn handle_timeout(&mut self, target: &mut Target, now: u64) {
        self.now = now;
        if !self.is_logged_in || self.is_closed {
            return;
        }
        self.release_held(target);
        self.check_sequences(target);
        self.run_ready(target);
        let is_ping_due = target
            .options
            .ping_interval_ms
            .is_some_and(|interval| now >= self.last_ping + interval);
        // Section 11.4.11: a new MaxCmdSN needs a NOP-In if nothing else carries it.
        if is_ping_due || self.update_window(target) {
            self.last_ping = now;
            let ttt = if is_ping_due {
                now as u32 & 0xffff
            } else {
                NO_TAG
            };
            self.send(
                target,
                Pdu::new(opcode::NOP_IN, FINAL, NO_TAG).with(at::TTT, ttt),
            );
        }
    }

    /// Sends an asynchronous message.
    pub fn announce(&mut self, target: &mut Target, event: u8) {
        if self.is_logged_in {
            let message = Pdu::new(opcode::ASYNC_MESSAGE, FINAL, NO_TAG)
                .with_bytes(36, &[event, 0, 0, 0, 0, 0, 0, 10]);
            // REPORTED LUNS DATA HAS CHANGED.
            let sense = [
                0, 18, 0x70, 0, 6, 0, 0, 0, 0, 10, 0, 0, 0, 0, 0x3f, 0x0e, 0, 0, 0, 0,
            ];
            self.respond(
                target,
                message.with_data(if event == 0 {
                    sense.to_vec()
                } else {
                    Vec::new()
                }),
            );
        }
    }

    fn retransmits(&self) -> bool {
        self.login.params.recovery_level > 0
    }

    fn handle_login(&mut self, target: &mut Target, request: &Pdu) {
        if !target.check(
            request.opcode() == opcode::LOGIN_REQUEST,
            "a PDU before the login",
        ) {
            return self.close(target);
        }
        if self.isid == [0; 6] {
            self.isid.copy_from_slice(&request.bhs[8..14]);
            self.stat_sn = target.options.first_stat_sn;
            self.exp_cmd_sn = target
                .options
                .first_cmd_sn
                .unwrap_or(request.word(at::CMD_SN));
            self.max_cmd_sn = self.exp_cmd_sn.wrapping_sub(1);
            target.report.offer.clear();
        }
        let response = self.login.answer(target, request);
        let is_last = response.ends_login();
        self.respond(target, response);
        (self.is_logged_in, self.exp_stat_sn) = (is_last, self.stat_sn);
    }

    fn handle_acknowledgement(&mut self, target: &mut Target, exp_stat_sn: u32) {
        target.check(
            !precedes(exp_stat_sn, self.exp_stat_sn),
            "ExpStatSN went back",
        );
        target.check(
            !precedes(self.stat_sn, exp_stat_sn),
            "ExpStatSN is ahead of StatSN",
        );
        self.exp_stat_sn = exp_stat_sn;
        while self
            .unacknowledged
            .front()
            .is_some_and(|pdu| precedes(pdu.word(at::STAT_SN), exp_stat_sn))
        {
            let pdu = self.unacknowledged.pop_front().unwrap();
            if pdu.is_status() && self.tasks.get(&pdu.itt()).is_some_and(Task::is_answered) {
                self.tasks.remove(&pdu.itt());
            }
        }
    }

    fn handle_nop(&mut self, target: &mut Target, pdu: &Pdu) {
        target.check(pdu.is_immediate(), "a NOP-Out that is not immediate");
        target.report.ping_replies += u32::from(pdu.word(at::TTT) != NO_TAG);
        if pdu.itt() != NO_TAG && target.options.ping == Policy::Serve {
            self.respond(
                target,
                Pdu::new(opcode::NOP_IN, FINAL, pdu.itt()).with(at::TTT, NO_TAG),
            );
        }
    }

    fn handle_text(&mut self, target: &mut Target, pdu: &Pdu) {
        if !pdu.is_immediate() {
            self.take_number(target, pdu.word(at::CMD_SN), None);
        }
        for (key, value) in pdu.pairs() {
            if let ("MaxRecvDataSegmentLength", Ok(length)) = (key.as_str(), value.parse()) {
                self.login.params.max_recv_segment = length;
            }
        }
        self.respond(
            target,
            Pdu::new(opcode::TEXT_RESPONSE, FINAL, pdu.itt()).with(at::TTT, NO_TAG),
        );
    }

    fn reject(&mut self, target: &mut Target, pdu: &Pdu, reason: u8) {
        let reject = Pdu::new(opcode::REJECT, FINAL, NO_TAG).with_bytes(2, &[reason]);
        self.respond(target, reject.with_data(pdu.bhs.to_vec()));
    }

    /// Sends a response with the next StatSN, and returns it as it was numbered.
    fn respond(&mut self, target: &mut Target, mut pdu: Pdu) -> Pdu {
        pdu.set(at::STAT_SN, self.stat_sn);
        self.stat_sn = self.stat_sn.wrapping_add(1);
        self.unacknowledged.push_back(pdu.clone());
        self.send(target, pdu.clone());
        pdu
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

    fn send(&mut self, target: &Target, mut pdu: Pdu) {
        self.update_window(target);
        if !pdu.is_numbered() && pdu.opcode() != opcode::DATA_IN {
            pdu.set(at::STAT_SN, self.stat_sn);
        }
        let pdu = pdu
            .with(at::EXP_CMD_SN, self.exp_cmd_sn)
            .with(at::MAX_CMD_SN, self.max_cmd_sn);
        self.outgoing.push_back((pdu, self.digests()));
    }
}
