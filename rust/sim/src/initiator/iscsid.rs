// SPDX-License-Identifier: GPL-2.0

//! Models iscsid, open-iscsi's daemon. It can be slow, and be stopped, killed or restarted at any time.

use super::{
    negotiation::{Negotiation, Verdict},
    portal, Initiator,
};
use crate::wire::{at, opcode, text, Pdu, FINAL, NO_TAG};
use proto::{
    pdu::Bhs,
    session::{Event, Refusal},
    time::{Instant, Millis},
};
use std::{collections::VecDeque, net::SocketAddr};

/// The least that iscsid lets pass between a failure and its next connect.
const LEAST_PAUSE: Millis = Millis(250);

/// How long it waits for a login or a logout.
const TIMEOUT: Millis = Millis::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Running,
    /// It does nothing, and what it is sent waits for it.
    Stopped,
    /// What it is sent is lost.
    Dead,
}

/// What the kernel sends it.
pub(super) enum Mail {
    Pdu(Pdu),
    Error,
    Removed,
}

/// What it does when its timer expires.
enum Task {
    /// It stops the connection, and then connects. It does that after each restart.
    Reopen,
    /// It connects, to where a redirect has led or to the portal.
    Connect(Option<SocketAddr>),
    /// It gives the login up.
    LoggingIn(Box<Negotiation>),
    /// Nothing. It has no timer.
    Idle,
    /// It gives the logout up.
    LoggingOut,
}

pub struct Iscsid {
    health: Health,
    /// How long it takes over each thing that it does.
    pub delay: Millis,
    /// Whether its connects succeed. The network simulates one only after the bind.
    pub can_connect: bool,
    inbox: VecDeque<(Instant, Mail)>,
    task: Task,
    timer: Option<Instant>,
    time_to_wait: Millis,
    /// Whether the user has asked it to log the session out for good.
    is_leaving: bool,
}

impl Iscsid {
    pub(super) fn new(has_session: bool) -> Self {
        Self {
            health: if has_session {
                Health::Running
            } else {
                Health::Dead
            },
            delay: Millis(0),
            can_connect: true,
            inbox: VecDeque::new(),
            task: Task::Connect(None),
            timer: Some(Instant(0)),
            time_to_wait: Millis(0),
            is_leaving: false,
        }
    }

    pub fn health(&self) -> Health {
        self.health
    }

    /// Whether it is running, takes the session for logged in, and has nothing to do.
    pub fn is_at_rest(&self) -> bool {
        self.health == Health::Running && matches!(self.task, Task::Idle) && self.inbox.is_empty()
    }

    /// Says whether anybody was there to take it.
    pub(super) fn post(&mut self, now: Instant, mail: Mail) -> bool {
        let is_there = self.health != Health::Dead;
        self.inbox
            .extend(is_there.then(|| (now.after(self.delay), mail)));
        is_there
    }

    /// Whether it has sent a Logout Request, or will when it reads its mail.
    pub fn is_logging_out(&self) -> bool {
        matches!(self.task, Task::LoggingOut) || self.is_asked_to_log_out()
    }

    /// Whether its mail has the target's request for a logout.
    pub fn is_asked_to_log_out(&self) -> bool {
        let asks_for_it = |(_, mail): &(Instant, Mail)| matches!(mail, Mail::Pdu(pdu) if pdu.opcode() == opcode::ASYNC_MESSAGE && pdu.bhs[36] == 1);
        self.inbox.iter().any(asks_for_it)
    }

    pub(super) fn pass_up(&mut self, now: Instant, bhs: Bhs, data: &[u8]) -> bool {
        self.post(
            now,
            Mail::Pdu(Pdu::from_header(bhs.0).with_data(data.to_vec())),
        )
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let mail = self.inbox.front().map(|&(due, _)| due);
        mail.into_iter()
            .chain(self.timer)
            .min()
            .filter(|_| self.health == Health::Running)
    }
}

impl Initiator {
    /// Stops, continues, kills or restarts iscsid.
    pub fn set_iscsid_health(&mut self, health: Health) {
        let before = std::mem::replace(&mut self.iscsid.health, health);
        if before == Health::Dead {
            self.begin_task(Task::Reopen, Millis(0));
        } else if health == Health::Dead {
            self.iscsid.inbox.clear();
        }
        self.hasten();
    }

    /// Does what `iscsiadm --logout` does. The disks are removed first.
    pub fn log_out_by_iscsid(&mut self) {
        (self.iscsid.is_leaving, self.observed.are_disks_going) = (true, true);
        self.hasten();
    }

    /// Declares a new MaxRecvDataSegmentLength, as iscsid can, unless a request is unanswered.
    pub fn declare_segment_length(&mut self, length: u32) {
        let request = Pdu::new(0x40 | opcode::TEXT_REQUEST, FINAL, 0)
            .with(at::TTT, NO_TAG)
            .with_data(text(&[("MaxRecvDataSegmentLength", length.to_string())]));
        if self.iscsid.is_at_rest() && self.send(&request).is_ok() {
            self.handle(Event::SetSegmentLength(length)).unwrap();
        }
    }

    fn send(&mut self, request: &Pdu) -> Result<(), Refusal> {
        self.class_send(Bhs(request.bhs), &request.data)
    }

    fn begin_task(&mut self, task: Task, time: Millis) {
        let timer =
            (!matches!(task, Task::Idle)).then(|| self.now().after(time).after(self.iscsid.delay));
        (self.iscsid.task, self.iscsid.timer) = (task, timer);
    }

    pub(super) fn run_iscsid(&mut self) {
        let now = self.now();
        while self.iscsid.poll_timeout().is_some_and(|due| due <= now) && !self.is_destroyed {
            let has_mail = self
                .iscsid
                .inbox
                .front()
                .is_some_and(|&(due, _)| due <= now);
            let result = match has_mail.then(|| self.iscsid.inbox.pop_front()).flatten() {
                Some((_, mail)) => self.read_mail(mail),
                None => match self.iscsid.task {
                    Task::Connect(to) => self.connect(to),
                    _ => Err(Refusal::NotConnected),
                },
            };
            if result.is_err() {
                self.reopen(None, self.iscsid.time_to_wait.max(LEAST_PAUSE));
            }
        }
        let may_leave = self.iscsid.is_leaving
            && !self.is_destroyed
            && self.observed.are_disks_gone
            && self.iscsid.health == Health::Running;
        if may_leave && !matches!(self.iscsid.task, Task::LoggingOut) {
            let has_asked = matches!(self.iscsid.task, Task::Idle) && self.log_out().is_ok();
            if !has_asked {
                self.destroy();
            }
        }
    }

    fn reopen(&mut self, to: Option<SocketAddr>, pause: Millis) {
        if self.iscsid.is_leaving && matches!(self.iscsid.task, Task::LoggingOut) {
            return self.destroy();
        }
        self.class_stop(true);
        self.begin_task(Task::Connect(to), pause);
    }

    /// Only a bind that fails makes it stop the connection again. A connect that fails does not.
    fn connect(&mut self, to: Option<SocketAddr>) -> Result<(), Refusal> {
        if !self.iscsid.can_connect {
            self.begin_task(Task::Connect(None), LEAST_PAUSE);
            return Ok(());
        }
        self.class_bind(to.unwrap_or(portal(self.settings.portals[0])))?;
        let mut negotiation = Negotiation::new(&self.settings.offer);
        self.send(&negotiation.request())?;
        self.begin_task(Task::LoggingIn(Box::new(negotiation)), TIMEOUT);
        Ok(())
    }

    fn log_out(&mut self) -> Result<(), Refusal> {
        self.send(&Pdu::new(0x40 | opcode::LOGOUT_REQUEST, FINAL, 0))?;
        self.begin_task(Task::LoggingOut, TIMEOUT);
        Ok(())
    }

    /// An error makes it stop the connection and connect again.
    fn read_mail(&mut self, mail: Mail) -> Result<(), Refusal> {
        match (mail, &mut self.iscsid.task) {
            (Mail::Removed, _) => self.destroy(),
            (_, Task::Connect(_) | Task::Reopen) => {}
            (Mail::Error, _) => return Err(Refusal::NotConnected),
            (Mail::Pdu(pdu), Task::LoggingIn(negotiation))
                if pdu.opcode() == opcode::LOGIN_RESPONSE =>
            {
                match negotiation.handle_response(&pdu) {
                    Verdict::Continue => {
                        let request = negotiation.request();
                        self.send(&request)?
                    }
                    Verdict::Redirected(to) => self.reopen(Some(to), Millis(0)),
                    Verdict::Refused => return Err(Refusal::NotPermitted),
                    Verdict::Done => {
                        let params = negotiation.params;
                        self.iscsid.time_to_wait = negotiation.time_to_wait;
                        self.handle(Event::SetParams(params))?;
                        self.handle(Event::SetKeepalive(self.settings.keepalive))?;
                        self.class_start()?;
                        self.begin_task(Task::Idle, Millis(0));
                    }
                }
            }
            (Mail::Pdu(pdu), Task::LoggingOut) if pdu.opcode() == opcode::LOGOUT_RESPONSE => {
                return Err(Refusal::NotConnected)
            }
            (Mail::Pdu(pdu), Task::Idle) if pdu.opcode() == opcode::ASYNC_MESSAGE => {
                match pdu.bhs[36] {
                    1 => self.log_out()?,
                    4 => panic!("iscsid meets a request to negotiate by closing the connection"),
                    _ => {}
                }
            }
            (Mail::Pdu(_), _) => {}
        }
        Ok(())
    }
}
