// SPDX-License-Identifier: GPL-2.0

//! Drives a connection as the RDMA transport does, and checks what becomes of each command.

use crate::device::Device;
use iscsi_fuzz::pick;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use proto::{
    command::{Cdb, Command, Direction, Lun, Outcome, TaskId},
    connection::{runs_for, Clock, Connection, Function, Managed, Run, Sink, Slot, State},
    failure::Failure,
    iser::{Invalidated, Work, RECV_SEGMENT},
    params::{IserParams, Keepalive, Params},
    pdu::{iser, Bhs, Payload},
    serial::CmdSn,
    time::{Instant, Millis},
    window::{LocalNumbers, Window},
};
use sim::wire::{opcode, Pdu, FINAL};
use std::collections::BTreeMap;

pub const SLOTS: u8 = 4;
const IMMEDIATE: u8 = 0x40;
const CDB: usize = 32;
const SLOT_IN_CDB: usize = 5;

/// What the login would have settled. iSER runs at level 0 and without digests.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    initial_r2t: bool,
    immediate_data: bool,
    first_burst: u8,
    allowance: Option<u8>,
    pings: bool,
}

struct Pending {
    command: Command,
    /// The tag under which it has been sent, if it has.
    itt: Option<u32>,
}

pub struct Initiator {
    state: State,
    numbers: LocalNumbers,
    slots: Vec<Slot>,
    runs: Vec<Run>,
    params: Params,
    now: Instant,
    device: Device,
    pending: BTreeMap<u16, Pending>,
    generation: u16,
    function: Option<Function>,
    /// This is set from `handle_quiesced` until the next login.
    is_quiesced: bool,
}

/// Reads the iSCSI header of a message without the parser that is being tested.
pub fn header_of(message: &[u8]) -> Option<Pdu> {
    Some(Pdu::from_header(
        *message.get(iser::HEADER_LEN..)?.first_chunk()?,
    ))
}

impl Initiator {
    pub fn new(setup: &Setup) -> Self {
        let mut this = Self {
            state: State::default(),
            numbers: LocalNumbers::default(),
            slots: vec![Slot::default(); SLOTS.into()],
            runs: vec![Run::default(); runs_for(SLOTS.into())],
            params: Params {
                max_recv_segment: RECV_SEGMENT,
                max_send_segment: 1024,
                first_burst: pick(&[512, 3000, 8192], setup.first_burst),
                initial_r2t: setup.initial_r2t,
                immediate_data: setup.immediate_data,
                rdma: Some(IserParams {
                    knows_allowance: setup.allowance.is_some(),
                    allowance: setup.allowance.map_or(0, |at| pick(&[0, 2, 3, 16], at)),
                }),
                ..Params::default()
            },
            now: Instant(0),
            device: Device::default(),
            pending: BTreeMap::new(),
            generation: 0,
            function: None,
            is_quiesced: true,
        };
        // CmdSN wraps within a run.
        Window(&this.numbers).close_at(CmdSn(u32::MAX - 1));
        this.connection().set_keepalive(Keepalive {
            interval: Millis(if setup.pings { 500 } else { 0 }),
            timeout: Millis(3000),
        });
        this
    }

    fn connection(&mut self) -> Connection<'_> {
        let window = Window(&self.numbers);
        Connection::new(&mut self.state, window, &mut self.slots, &mut self.runs)
    }

    fn clock(&self) -> Clock {
        Clock {
            now: self.now,
            acked: self.device.completed,
        }
    }

    pub fn is_reading(&mut self) -> bool {
        self.connection().digests().is_some()
    }

    /// Returns the slot of the command that has this tag, if its key is valid.
    pub fn key_of(&self, itt: u32) -> Option<u16> {
        let (&slot, _) = self
            .pending
            .iter()
            .find(|(_, pending)| pending.itt == Some(itt))?;
        self.device.has_key(slot).then_some(slot)
    }

    pub fn begin_login(&mut self) {
        let request = Bhs(Pdu::new(IMMEDIATE | opcode::LOGIN_REQUEST, 0x87, 0).bhs);
        let now = self.now;
        self.is_quiesced = false;
        self.connection().handle_bind(now);
        self.connection().handle_request(now, &request).unwrap();
    }

    pub fn log_out(&mut self) {
        let request = Bhs(Pdu::new(IMMEDIATE | opcode::LOGOUT_REQUEST, FINAL, 0).bhs);
        let now = self.now;
        _ = self.connection().handle_request(now, &request);
    }

    pub fn begin_closing(&mut self) {
        let now = self.now;
        self.connection().handle_closing(now);
    }

    pub fn cut(&mut self) {
        self.connection().handle_failure(Failure::Closed);
    }

    pub fn submit(&mut self, slot: u8, kind: u8, length: u16) {
        let slot = u16::from(slot % SLOTS);
        // The SCSI layer sends nothing during a reset, though it does during an abort.
        let is_resetting = !matches!(self.function, None | Some(Function::Abort(_)));
        if is_resetting || self.pending.contains_key(&slot) {
            return;
        }
        let kinds = [
            (0x28, Direction::Read, 1 + u32::from(length)),
            (0x2a, Direction::Write, 1 + u32::from(length)),
            (0x00, Direction::None, 0),
        ];
        let (code, direction, length) = pick(&kinds, kind);
        self.generation += 1;
        let (now, generation) = (self.now, self.generation);
        // The CDB carries the slot, so that nothing here depends on how a tag is made.
        let mut cdb = [0; 32];
        (cdb[0], cdb[SLOT_IN_CDB]) = (code, slot as u8);
        let command = Command {
            id: TaskId { slot, generation },
            lun: Lun::from_linux((kind / 128).into()),
            cdb: Cdb::new(cdb, 10),
            direction,
            length,
            ..Command::default()
        };
        if self.connection().handle_command(now, &command).is_ok() {
            self.pending.insert(slot, Pending { command, itt: None });
        }
    }

    fn id_in(&self, slot: u8) -> Option<TaskId> {
        Some(self.pending.get(&(slot % SLOTS).into())?.command.id)
    }

    fn lease(&mut self, id: TaskId) -> &mut Pending {
        let pending = self.pending.get_mut(&id.slot);
        pending
            .filter(|pending| pending.command.id == id)
            .expect("a command is used after its end")
    }

    pub fn report_overdue(&mut self, slot: u8) {
        if let (Some(id), clock) = (self.id_in(slot), self.clock()) {
            self.connection().handle_overdue(clock, id, false);
        }
    }

    pub fn manage(&mut self, choice: u8) {
        let function = match (choice / SLOTS % 3, self.id_in(choice)) {
            _ if self.function.is_some() => return,
            (0, Some(id)) => Function::Abort(id),
            (1, _) => Function::ResetUnit(Lun::default()),
            _ => Function::ResetTarget,
        };
        let now = self.now;
        self.connection()
            .handle_management(now, function, Millis::from_secs(5));
        self.function = Some(function);
    }

    /// Posts up to `limit` entries, and returns the headers of the PDUs among them.
    pub fn transmit(&mut self, limit: u8) -> Vec<Bhs> {
        // The driver reuses its entries, so what an earlier one has left must not show.
        let (mut work, mut headers) = (Work::default(), Vec::new());
        for _ in 0..limit {
            let is_wanted = self.connection().wants_transmit();
            let Some(position) = self
                .connection()
                .poll_work_into(&mut work, |_| Ok(()), |_| ())
            else {
                break;
            };
            assert!(is_wanted, "the driver would not have been woken for this");
            self.check_work(&work);
            self.device.post(&work, position);
            if let Work::Send(pdu, _) = work {
                headers.push(pdu.bhs);
            }
        }
        headers
    }

    fn check_work(&mut self, work: &Work) {
        let (pdu, region) = match *work {
            Work::Invalidate(id) => {
                self.lease(id);
                return;
            }
            Work::Send(pdu, region) => (pdu, region),
        };
        if pdu.bhs.opcode() == opcode::SCSI_COMMAND {
            let sent = Pdu::from_header(pdu.bhs.0);
            let slot = sent.bhs[CDB + SLOT_IN_CDB].into();
            let pending = self
                .pending
                .get_mut(&slot)
                .expect("a command is sent after its end");
            assert_eq!(
                pending.itt.replace(sent.itt()),
                None,
                "a command is sent twice"
            );
        }
        if let Some(region) = region {
            let command = self.lease(region.id).command;
            assert!(region.direction == command.direction && region.offset < command.length);
        }
        if let Payload::Task { id, offset, .. } = pdu.payload {
            let command = self.lease(id).command;
            assert_eq!(command.direction, Direction::Write);
            assert!(offset + pdu.bhs.data_length() <= command.length);
        }
    }

    pub fn complete_sends(&mut self, count: u8) {
        (0..count).for_each(|_| self.device.complete());
        let clock = self.clock();
        self.connection().handle_sent(clock);
    }

    /// Takes a message, unless reading has paused.
    pub fn receive(&mut self, message: &[u8], key: Option<Invalidated>) {
        if !self.is_reading() {
            return;
        }
        let answered = header_of(message)
            .filter(|pdu| pdu.opcode() == opcode::SCSI_RESPONSE)
            .and_then(|pdu| self.key_of(pdu.itt()));
        let is_key_valid = match key {
            Some(Invalidated::Slot(slot) | Invalidated::Unconfirmed(slot)) => {
                answered == Some(slot)
            }
            Some(Invalidated::Unknown) => false,
            None => true,
        };
        key.inspect(|&key| self.device.invalidate(key));
        let (bhs, data) = match iser::parse(message) {
            Ok((bhs, range)) => (bhs, &message[range]),
            Err(failure) => return self.connection().handle_failure(failure),
        };
        assert_eq!(data.len(), bhs.data_length() as usize);
        let (clock, params) = (self.clock(), self.params);
        self.connection().handle_traffic(clock);
        match self.connection().handle_message(&bhs, key) {
            Sink::Task { .. } => panic!("a message's data is meant for a command's buffer"),
            Sink::Control {
                sense_for: Some(id),
            } => _ = self.lease(id),
            Sink::Control { .. } | Sink::Discard => {}
        }
        let mut connection = self.connection();
        connection.handle_pdu(&bhs, data, true);
        connection.handle_end_of_message();
        connection.handle_start(clock.now, params);
        let is_allowed = is_key_valid && !matches!(bhs.opcode(), opcode::DATA_IN | opcode::R2T);
        assert!(
            is_allowed || self.state.failure().is_some(),
            "the connection goes on after a message that iSER forbids"
        );
    }

    pub fn wait(&mut self, milliseconds: u64) {
        let end = self.now.after(Millis(milliseconds));
        while self.now < end {
            // The quick tick would only make a long wait slow.
            self.now = self.now.after(Millis(500)).min(end);
            let clock = self.clock();
            self.connection().handle_timeout(clock);
        }
    }

    /// Destroys the queue pair, and with it every key. Nothing may be left afterwards.
    pub fn quiesce(&mut self) {
        (self.device, self.is_quiesced) = (Device::default(), true);
        self.connection().handle_quiesced();
        self.collect();
        assert!(self.pending.is_empty(), "a command outlives its connection");
        assert_eq!(self.function, None, "the error handler hangs");
    }

    /// Gives the commands that have ended back to the SCSI layer, and the error handler its result.
    pub fn collect(&mut self) {
        while let Some(completion) = self.connection().poll_completion() {
            let Pending { command, itt } = self
                .pending
                .remove(&completion.id.slot)
                .filter(|pending| pending.command.id == completion.id)
                .expect("a command ends twice");
            self.device.release(command.id.slot);
            assert_eq!(completion.outcome != Outcome::Unsent, itt.is_some());
            match completion.outcome {
                Outcome::Status { residual, .. } => assert!(residual <= command.length),
                Outcome::Disrupted => assert!(self.is_quiesced),
                _ => {}
            }
        }
        if let Some(result) = self.connection().poll_managed() {
            let function = self.function.take().expect("a function ends twice");
            let has_survivor = self.pending.values().any(|pending| match function {
                Function::Abort(id) => pending.command.id == id,
                Function::ResetUnit(lun) => pending.command.lun == lun,
                Function::ResetTarget => true,
            });
            assert!(
                result == Managed::Failed || !has_survivor,
                "a command has survived {function:?}"
            );
        }
    }
}
