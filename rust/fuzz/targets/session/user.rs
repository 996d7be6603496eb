// SPDX-License-Identifier: GPL-2.0

//! Plays all that is on our own machine: the user, the SCSI layer, and whoever upsets iscsid.

use crate::{
    bench::{cid_of, Bench, CONNECTIONS},
    setup::{route, PolicyChoice, SLOTS},
};
use iscsi_fuzz::{pick, UNIT};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use proto::{
    command::{Cdb, Command, Direction, Lun, TaskId},
    connection::Function,
    session::{Event, Refusal},
    time::Millis,
};
use sim::initiator::Health;

const FUNCTION_TIMEOUT: Millis = Millis::from_secs(5);

/// READ, WRITE, TEST UNIT READY and SYNCHRONIZE CACHE each take their own way through the gate.
const COMMANDS: [(u8, Direction); 4] = [
    (0x28, Direction::Read),
    (0x2a, Direction::Write),
    (0x00, Direction::None),
    (0x35, Direction::None),
];

#[derive(Arbitrary, Debug)]
pub struct Request {
    slot: u8,
    queue: u8,
    kind: u8,
    lun: u8,
    length: u8,
}

#[derive(Arbitrary, Debug)]
pub enum IscsidAct {
    SetHealth(u8),
    SetDelay(u8),
    SetCanConnect(bool),
    Resegment,
    LogOut,
    Adopt { is_forced: bool },
}

#[derive(Arbitrary, Debug)]
pub enum Fact {
    Scanning(bool),
    StrayPackets(bool),
    Shutdown,
    AbandonedNamespace,
}

#[derive(Arbitrary, Debug)]
pub enum Act {
    Submit(Request),
    Overdue(u8),
    Abort(u8),
    ResetUnit(u8),
    ResetTarget,
    ResetSession,
    Reconnect,
    SetPolicy(PolicyChoice),
    AddConnection(Option<u8>),
    RemoveConnection(u8),
    Remove { is_forced: bool },
    Iscsid(IscsidAct),
    Observe(Fact),
}

/// The last of these LUNs is never a disk.
fn lun(choice: u8) -> Lun {
    Lun::from_linux((choice % 3).into())
}

impl Bench {
    pub fn play_user(&mut self, act: &Act) {
        let initiator = &mut self.script.initiator;
        match act {
            Act::Submit(request) => self.submit(request),
            Act::Overdue(choice) => {
                if let Some(id) = self.outstanding(*choice) {
                    self.script.initiator.handle_overdue(id);
                }
            }
            Act::Abort(choice) => {
                if let Some(id) = self.outstanding(*choice) {
                    self.manage(Function::Abort(id));
                }
            }
            Act::ResetUnit(choice) => self.manage(Function::ResetUnit(lun(*choice))),
            Act::ResetTarget => self.manage(Function::ResetTarget),
            Act::ResetSession => initiator.handle(Event::ResetSession).unwrap(),
            Act::Reconnect => initiator.handle(Event::Reconnect).unwrap(),
            Act::SetPolicy(choice) => {
                initiator.settings.policy = choice.policy();
                initiator.settings.policy_serial += 1;
            }
            Act::AddConnection(group) => {
                let free = initiator.session.free_cid();
                if let Some(cid) = free.filter(|cid| cid.number() < CONNECTIONS) {
                    let event = Event::AddConnection(cid, route(*group));
                    initiator.handle(event).unwrap();
                }
            }
            Act::RemoveConnection(number) => {
                let cid = cid_of((number % CONNECTIONS).into());
                _ = initiator.handle(Event::RemoveConnection(cid));
            }
            Act::Remove { is_forced: true } => self.force_removal(),
            Act::Remove { is_forced: false } => {
                _ = initiator.handle(Event::Remove { is_forced: false })
            }
            Act::Iscsid(act) if initiator.settings.is_by_iscsid => self.play_iscsid(act),
            Act::Iscsid(_) => {}
            Act::Observe(fact) => {
                let observed = &mut initiator.observed;
                match *fact {
                    Fact::Scanning(is_so) => observed.is_scanning = is_so,
                    Fact::StrayPackets(is_so) => observed.has_stray_packets = is_so,
                    Fact::Shutdown => observed.is_shutdown = true,
                    Fact::AbandonedNamespace => observed.is_namespace_abandoned = true,
                }
            }
        }
    }

    fn play_iscsid(&mut self, act: &IscsidAct) {
        let initiator = &mut self.script.initiator;
        match *act {
            IscsidAct::SetHealth(choice) => {
                let healths = [Health::Running, Health::Stopped, Health::Dead];
                initiator.set_iscsid_health(pick(&healths, choice));
            }
            IscsidAct::SetDelay(choice) => {
                initiator.iscsid.delay = Millis(pick(&[0, 1, 50, 1000, 4000, 12_000], choice))
            }
            IscsidAct::SetCanConnect(can_connect) => initiator.iscsid.can_connect = can_connect,
            IscsidAct::Resegment => initiator.declare_segment_length(4096),
            IscsidAct::LogOut => initiator.log_out_by_iscsid(),
            IscsidAct::Adopt { is_forced } => {
                _ = initiator.handle(Event::Adopt {
                    options: initiator.settings.options,
                    is_forced,
                })
            }
        }
    }

    fn outstanding(&self, choice: u8) -> Option<TaskId> {
        let commands = self.script.initiator.shared.commands();
        let ids: Vec<_> = commands.outstanding().map(|command| command.id).collect();
        (!ids.is_empty()).then(|| pick(&ids, choice))
    }

    fn submit(&mut self, request: &Request) {
        // The SCSI layer sends nothing during a reset, though it does during an abort.
        if !matches!(self.function, None | Some((Function::Abort(_), _))) {
            return;
        }
        let (code, direction) = pick(&COMMANDS, request.kind);
        let length = match direction {
            Direction::None => 0,
            _ => u32::from(1 + request.length % 32) * UNIT,
        };
        let command = Command {
            id: TaskId {
                slot: (request.slot % SLOTS).into(),
                generation: 0,
            },
            lun: lun(request.lun),
            cdb: Cdb::new([code; 32], 10),
            direction,
            min_length: length,
            ..Command::default()
        };
        let buffer = vec![0; length as usize];
        let initiator = &mut self.script.initiator;
        initiator.submit(request.queue.into(), command, &buffer);
    }

    fn manage(&mut self, function: Function) {
        // The driver waits its turn behind a reset of the gate's.
        if self.function.is_some() || self.script.initiator.session.is_managing() {
            return;
        }
        match self.script.initiator.manage(function, FUNCTION_TIMEOUT) {
            Ok(()) => self.function = Some((function, self.now())),
            Err(refusal) => assert_eq!(refusal, Refusal::Dangerous),
        }
    }
}
