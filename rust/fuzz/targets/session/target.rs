// SPDX-License-Identifier: GPL-2.0

//! Plays the target and the network.

use crate::{
    bench::{cid_of, Bench, CONNECTIONS},
    login::{Answer, Terms},
};
use iscsi_fuzz::{pick, success, take_number, Announcement, Flaw, Reply};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use proto::{connection::Connection, failure::Failure, iser::Fault, trouble::Trouble};
use sim::wire::{at, opcode, Pdu, FINAL, HAS_STATUS};

const READS: u8 = 0x40;
const UNDERFLOW: u8 = 0x02;
const INQUIRY: u8 = 0x12;

const CONNECT_RESULTS: [Result<(), Trouble>; 6] = [
    Ok(()),
    Err(Trouble::Connect(111)),
    Err(Trouble::Rdma(Fault::NoDevice)),
    Err(Trouble::Rdma(Fault::Rejected(8))),
    Err(Trouble::Rdma(Fault::Unsuitable("keys"))),
    Err(Trouble::Rdma(Fault::Unreachable)),
];

/// What the LUNs lead to, as the gate reads it from the Device Identification page.
#[derive(Arbitrary, Clone, Copy, Debug, Default)]
pub struct Volume {
    name: u8,
    vendor: u8,
}

impl Volume {
    fn page(self, code: u8, lun: u8) -> Vec<u8> {
        let vendor = pick(
            &[b"ACME    ", b"LIO-ORG ", b"IET     ", b"INTEL   "],
            self.vendor,
        );
        let name = [1, 3, 0, 8, 0x30, 0, 0, 0, 0, 0, self.name % 2, lun];
        let group = [1, 6, 0, 4, 0, 0, 0, 0];
        let body = [&name[..], &[2, 1, 0, 8], vendor, &group].concat();
        [&[0, code, 0, body.len() as u8], &body[..]].concat()
    }

    /// Returns all of a read's data, with its status.
    fn read(self, request: &Pdu) -> Pdu {
        let length = request.word(at::TRANSFER_LENGTH) as usize;
        let mut data = match request.bhs[32..] {
            [INQUIRY, _, code, ..] => self.page(code, request.lun()[1]),
            _ => vec![1; length],
        };
        data.truncate(length);
        let residual = (length - data.len()) as u32;
        let flags = FINAL | HAS_STATUS | if residual > 0 { UNDERFLOW } else { 0 };
        Pdu::new(opcode::DATA_IN, flags, request.itt())
            .with(at::RESIDUAL, residual)
            .with_data(data)
    }
}

#[derive(Arbitrary, Debug)]
pub enum Act {
    /// The initiator sends what it has, and TCP does not acknowledge it yet.
    Transmit,
    Acknowledge,
    /// ExpCmdSN moves on by one.
    TakeCommand,
    /// The target answers all that it has got, as it should.
    Serve,
    /// The connection's next few Login Requests get this answer, whenever they come.
    Login(Answer, u8),
    Reply(Reply, Flaw),
    /// A reply arrives with a bad data digest.
    Damage(Reply),
    Announce(Announcement, Flaw),
    Cut,
    /// Later connects have this result, and without one they hang.
    SetConnects(Option<u8>),
    /// A connect that hangs gets this result.
    EndConnect(u8),
    SetTerms(Terms),
    SetVolume(Volume),
}

impl Bench {
    pub fn play_target(&mut self, number: u8, act: &Act) {
        let cid = usize::from(number % CONNECTIONS);
        match act {
            Act::SetConnects(choice) => {
                self.script.connect_result = choice.map(|choice| pick(&CONNECT_RESULTS, choice))
            }
            Act::EndConnect(choice) => {
                if std::mem::take(&mut self.sockets[cid].is_hanging) {
                    let result = pick(&CONNECT_RESULTS, *choice);
                    self.script.initiator.handle_connect(cid_of(cid), result);
                }
            }
            Act::Login(answer, times) => {
                let times = pick(&[1, 1, 2, 12], *times);
                self.answers[cid].extend(std::iter::repeat_n(answer.clone(), times));
                self.answer_login(cid);
            }
            Act::SetTerms(terms) => self.terms = *terms,
            Act::SetVolume(volume) => self.volume = *volume,
            Act::TakeCommand => self.script.exp_cmd_sn = self.script.exp_cmd_sn.wrapping_add(1),
            _ if !self.script.initiator.is_attached(cid_of(cid)) => {}
            Act::Transmit => self.transmit(cid),
            Act::Acknowledge => self.script.acknowledge(cid),
            Act::Serve => self.serve(cid),
            Act::Reply(reply, flaw) => {
                if let Some(pdu) = reply.forge(&self.sent) {
                    self.send(cid, pdu, flaw);
                }
            }
            Act::Damage(reply) => {
                if let Some(mut pdu) = reply.forge(&self.sent) {
                    pdu.is_data_intact = false;
                    self.send(cid, pdu, &Flaw::None);
                }
            }
            Act::Announce(announcement, flaw) => self.send(cid, announcement.forge(), flaw),
            Act::Cut => self.connection(cid).handle_failure(Failure::Closed),
        }
    }

    /// Serves every connection, with a short wait before each round.
    pub fn behave(&mut self, rounds: u8) {
        for _ in 0..rounds {
            self.wait(60);
            (0..CONNECTIONS).for_each(|number| self.play_target(number, &Act::Serve));
        }
    }

    fn transmit(&mut self, cid: usize) {
        self.settle();
        if !self.script.initiator.is_attached(cid_of(cid)) {
            return;
        }
        for pdu in self.script.initiator.datamover(cid_of(cid)).transmit_all() {
            self.trace(&format_args!("{cid} sends {:02x?}", &pdu.bhs[..28]));
            self.sent.push(pdu.clone());
            match pdu.opcode() {
                opcode::LOGIN_REQUEST => self.sockets[cid].login = Some(pdu),
                _ => self.sockets[cid].unserved.push(pdu),
            }
        }
    }

    fn send(&mut self, cid: usize, pdu: Pdu, flaw: &Flaw) {
        let pdu = flaw.apply(self.script.number(cid, pdu));
        // A flaw can make a Login Response of any bytes, and iscsid's model would panic over them.
        let is_stray_login = pdu.opcode() == opcode::LOGIN_RESPONSE && !matches!(flaw, Flaw::None);
        let is_misframed = pdu.word(4) as usize != pdu.data.len();
        if !(self.sockets[cid].is_iscsids
            && self.connection(cid).is_logging_in()
            && (is_stray_login || is_misframed))
        {
            let bytes = pdu.encode(self.connection(cid).digests().unwrap_or_default());
            self.script.initiator.receive(cid_of(cid), &mut &bytes[..]);
        }
        self.settle();
    }

    fn connection(&mut self, cid: usize) -> Connection<'_> {
        self.script.initiator.datamover(cid_of(cid)).connection()
    }

    fn answer_login(&mut self, cid: usize) {
        self.transmit(cid);
        self.script.acknowledge(cid);
        let Some(request) = self.sockets[cid].login.take() else {
            return;
        };
        if request.tsih() == 0 {
            self.script.exp_cmd_sn = request.word(at::CMD_SN);
        }
        let answer = self.answers[cid].pop_front().unwrap_or(Answer::Accept);
        let response = answer.forge(&request, &self.terms, self.sockets[cid].is_iscsids);
        self.send(cid, response, &Flaw::None);
    }

    fn serve(&mut self, cid: usize) {
        self.answer_login(cid);
        // An answer can end the connection, and the rest of the list with it.
        while !self.sockets[cid].unserved.is_empty() {
            let request = self.sockets[cid].unserved.remove(0);
            self.script.exp_cmd_sn = take_number(self.script.exp_cmd_sn, &request);
            let answer = match request.opcode() {
                opcode::SCSI_COMMAND if request.has(READS) => Some(self.volume.read(&request)),
                _ => success(&request),
            };
            if let Some(answer) = answer {
                self.send(cid, answer, &Flaw::None);
            }
        }
    }
}
