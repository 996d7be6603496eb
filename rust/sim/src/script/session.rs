// SPDX-License-Identifier: GPL-2.0

//! Runs a whole session, whose target and network are played by the test.

use super::transfer;
use crate::{
    initiator::{Caller, Initiator, Output, Settings},
    wire::{at, opcode, text, Pdu},
};
use proto::{
    cid::{Cid, MAX_CONNECTIONS},
    command::{Direction, Outcome, TaskId},
    connection::Function,
    failure::Failure,
    login::{DigestChoice, Offer},
    serial::CmdSn,
    session::{Notice, Policy},
    time::{Instant, Millis},
    trouble::Trouble,
};

/// Connections go by their CIDs here.
pub struct SessionScript {
    pub initiator: Initiator,
    /// What the target answers in a leading login, besides the keys that it just accepts. It declares
    /// those that begin with "Target" unasked.
    keys: Vec<(String, String)>,
    /// The numbers that [`Self::number`] gives the next PDU. Only the test moves ExpCmdSN.
    pub stat_sns: [u32; MAX_CONNECTIONS],
    pub exp_cmd_sn: u32,
    next_run: Instant,
    /// Why the session was lost, each time.
    pub losses: Vec<Option<Trouble>>,
    /// What becomes of each connect. Without a result it hangs.
    pub connect_result: Option<Result<(), Trouble>>,
    /// Everything that the session has done or told, with its time.
    pub outputs: Vec<(u64, Output)>,
}

fn cid_of(number: usize) -> Cid {
    Cid::new(number as u32).unwrap()
}

impl SessionScript {
    pub const SLOTS: u16 = 40;
    pub const TSIH: u16 = 0x0102;
    const WINDOW: u32 = 64;

    /// Settings that offer level 2. CmdSN starts just below the wrap.
    pub fn settings(connections: u8) -> Settings {
        Settings {
            slots: Self::SLOTS,
            first_cmd_sn: CmdSn(u32::MAX),
            offer: Offer {
                header_digest: DigestChoice::Off,
                data_digest: DigestChoice::Require,
                ..Offer::default()
            },
            policy: Policy {
                connections: Some(connections),
                level: Some(2),
                ..Policy::NONE
            },
            ..Settings::default()
        }
    }

    /// A session that has yet to connect.
    pub fn unconnected(settings: Settings, keys: &[(&str, &str)]) -> Self {
        Self {
            exp_cmd_sn: settings.first_cmd_sn.0,
            initiator: Initiator::new(settings),
            keys: keys
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
            stat_sns: std::array::from_fn(|cid| 1000 * cid as u32),
            next_run: Instant(0),
            losses: Vec::new(),
            connect_result: Some(Ok(())),
            outputs: Vec::new(),
        }
    }

    /// Logs all connections in.
    pub fn with_settings(settings: Settings, keys: &[(&str, &str)]) -> Self {
        let connections = settings.policy.count(1);
        let mut script = Self::unconnected(settings, keys);
        script.wait(10);
        for cid in 0..connections {
            script.serve_login(cid);
            script.wait(10);
        }
        script
    }

    /// The same, with [`Self::settings`].
    pub fn new(connections: u8, keys: &[(&str, &str)]) -> Self {
        Self::with_settings(Self::settings(connections), keys)
    }

    /// Runs the supervisor if it has been woken or is due.
    pub fn settle(&mut self) {
        while self.initiator.poll_attention() || self.initiator.now() >= self.next_run {
            let now = self.initiator.now();
            self.next_run = self.initiator.supervise().max(now.after(Millis(1)));
            let outputs = std::mem::take(&mut self.initiator.outputs);
            for (index, &output) in outputs.iter().enumerate() {
                match (output, self.connect_result) {
                    (Output::Connect(cid, ..), _)
                        if outputs[index..].contains(&Output::Close(cid)) => {}
                    (Output::Connect(cid, _, Caller::Iscsid), _) => {
                        self.initiator.handle_connect(cid, Ok(()))
                    }
                    (Output::Connect(cid, ..), Some(result)) => {
                        self.initiator.handle_connect(cid, result)
                    }
                    (Output::Notice(Notice::SessionDown(trouble)), _) => self.losses.push(trouble),
                    _ => {}
                }
                self.outputs.push((now.0, output));
            }
        }
    }

    /// Lets time pass until the session's next run.
    pub fn advance(&mut self, limit: Instant) {
        self.initiator.shared.now.set(self.next_run.min(limit));
        self.settle();
    }

    pub fn wait(&mut self, milliseconds: u64) {
        let end = self.initiator.now().after(Millis(milliseconds));
        self.settle();
        while self.initiator.now() < end {
            self.advance(end);
        }
    }

    /// Answers a connection's Login Requests, if it has any, and returns them.
    pub fn serve_login(&mut self, cid: usize) -> Vec<Pdu> {
        let mut requests = Vec::new();
        while let Some(request) = self.next_login_request(cid) {
            let is_leading = request.tsih() == 0;
            let answer = |(key, value): (String, String)| {
                let own = self.keys.iter().find(|(other, _)| *other == key);
                let value = match (key.as_str(), own) {
                    ("InitiatorName" | "TargetName" | "SessionType", _) => return None,
                    (_, Some((_, own))) => own.clone(),
                    _ => value.rsplit(',').next()?.to_owned(),
                };
                Some((key, value))
            };
            let mut answers: Vec<_> = request.pairs().into_iter().filter_map(answer).collect();
            if is_leading {
                let declared = self
                    .keys
                    .iter()
                    .filter(|(key, _)| key.starts_with("Target"));
                answers.extend(declared.filter(|_| requests.is_empty()).cloned());
                self.exp_cmd_sn = request.word(at::CMD_SN);
            }
            let response = Pdu::new(opcode::LOGIN_RESPONSE, request.bhs[1], request.itt())
                .with_bytes(8, &request.bhs[8..14])
                .with_bytes(14, &Self::TSIH.to_be_bytes());
            self.reply(cid, response.with_data(text(&answers)));
            requests.push(request);
        }
        requests
    }

    fn is_logging_in(&mut self, cid: usize) -> bool {
        let is_attached = self.initiator.is_attached(cid_of(cid));
        is_attached
            && self
                .initiator
                .datamover(cid_of(cid))
                .connection()
                .is_logging_in()
    }

    pub fn next_login_request(&mut self, cid: usize) -> Option<Pdu> {
        self.is_logging_in(cid).then(|| self.transmit(cid).pop())?
    }

    /// Submits a READ(10) or WRITE(10) to the connection that the test chooses.
    pub fn try_submit(
        &mut self,
        cid: usize,
        slot: u16,
        direction: Direction,
        length: u32,
    ) -> Option<TaskId> {
        let (command, buffer) = transfer(slot, direction, length);
        self.initiator
            .datamover(cid_of(cid))
            .submit(command, &buffer)
    }

    /// Everything that a connection has to send. TCP does not acknowledge it yet.
    pub fn transmit_unacknowledged(&mut self, cid: usize) -> Vec<Pdu> {
        self.settle();
        self.initiator.datamover(cid_of(cid)).transmit_all()
    }

    pub fn acknowledge(&mut self, cid: usize) {
        let datamover = self.initiator.datamover(cid_of(cid));
        datamover.acked = datamover.sent;
    }

    pub fn transmit(&mut self, cid: usize) -> Vec<Pdu> {
        let pdus = self.transmit_unacknowledged(cid);
        self.acknowledge(cid);
        pdus
    }

    /// Gives a PDU the target's sequence numbers.
    pub fn number(&mut self, cid: usize, pdu: Pdu) -> Pdu {
        let stat_sn = self.stat_sns[cid];
        self.stat_sns[cid] = stat_sn.wrapping_add(pdu.is_numbered().into());
        pdu.with(at::STAT_SN, stat_sn)
            .with(at::EXP_CMD_SN, self.exp_cmd_sn)
            .with(
                at::MAX_CMD_SN,
                self.exp_cmd_sn.wrapping_add(Self::WINDOW - 1),
            )
    }

    pub fn deliver(&mut self, cid: usize, pdu: &Pdu) {
        let digests = self
            .initiator
            .datamover(cid_of(cid))
            .connection()
            .digests()
            .unwrap_or_default();
        if self.initiator.is_attached(cid_of(cid)) {
            self.initiator
                .receive(cid_of(cid), &mut &pdu.encode(digests)[..]);
        }
        self.settle();
    }

    /// Numbers and delivers a PDU, and returns it as it was sent.
    pub fn reply(&mut self, cid: usize, pdu: Pdu) -> Pdu {
        let pdu = self.number(cid, pdu);
        self.deliver(cid, &pdu);
        pdu
    }

    /// The target closes a connection.
    pub fn cut(&mut self, cid: usize) {
        self.initiator
            .datamover(cid_of(cid))
            .connection()
            .handle_failure(Failure::Closed);
        self.settle();
    }

    pub fn manage(&mut self, function: Function) {
        self.initiator.manage(function, Millis(5000)).unwrap();
        self.settle();
    }

    /// How the commands have ended since the last call.
    pub fn outcomes(&mut self) -> Vec<Outcome> {
        let finished = self.initiator.take_finished();
        finished
            .into_iter()
            .map(|finished| finished.outcome)
            .collect()
    }
}
