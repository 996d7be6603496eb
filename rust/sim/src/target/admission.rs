// SPDX-License-Identifier: GPL-2.0

//! Decides which session a login makes, joins or reinstates (RFC 7143, section 6.3).

use super::{
    backend::{Fate, Nexus},
    login::Login,
    session::Session,
    transport::Transport,
    Habit, Target,
};
use crate::wire::{at, opcode, text, Pdu};

const MOVED_FOR_NOW: [u8; 2] = [1, 0x01];
const MOVED_FOR_GOOD: [u8; 2] = [1, 0x02];
const TOO_MANY_CONNECTIONS: [u8; 2] = [2, 0x06];
const NO_SUCH_SESSION: [u8; 2] = [2, 0x0a];

impl Target {
    pub(super) fn handle_login(&mut self, id: usize, now: u64, request: &Pdu) {
        if !request.is_header_intact
            || !self.check(
                request.opcode() == opcode::LOGIN_REQUEST,
                "a PDU before the login",
            )
        {
            return self.shut(id);
        }
        if self.options.has(Habit::ClosesOnTaskReporting)
            && request
                .pairs()
                .iter()
                .any(|(key, _)| key == "TaskReporting")
        {
            return self.shut(id);
        }
        let begun = self.transports.get_mut(&id).unwrap().login.take();
        let mut login = begun.unwrap_or_else(|| self.begin_login(id, now, request));
        self.end_connection_early(&mut login, now, request);
        if self.is_awaited(login.nexus) {
            self.report.delayed_logins += 1;
            let transport = self.transports.get_mut(&id).unwrap();
            (transport.login, transport.delayed) = (Some(login), Some(request.clone()));
            return;
        }
        // Asked at every step, as the session may end or fill up meanwhile.
        let refusal = self.refusal(&login);
        let mut response = match refusal {
            Some(status) => Pdu::new(opcode::LOGIN_RESPONSE, 0, request.itt())
                .with_bytes(8, &request.bhs[8..16])
                .with_bytes(36, &status),
            None => login.answer(self, request),
        };
        if let Some(to) = login.redirect {
            self.report.redirects += 1;
            response = response.with_data(text(&[("TargetAddress", to.to_string())]));
        }
        response.set(at::STAT_SN, login.stat_sn);
        login.stat_sn = login.stat_sn.wrapping_add(1);
        if response.ends_login() {
            return self.admit(id, now, &login, response);
        }
        let (exp_cmd_sn, max_cmd_sn) = match self.sessions.get(&login.tsih) {
            Some(session) => session.window(),
            None => (
                login.cmd_sn,
                login
                    .cmd_sn
                    .wrapping_add(self.options.window)
                    .wrapping_sub(1),
            ),
        };
        self.queue(
            id,
            response
                .with(at::EXP_CMD_SN, exp_cmd_sn)
                .with(at::MAX_CMD_SN, max_cmd_sn),
        );
        self.transports.get_mut(&id).unwrap().login = Some(login);
        if refusal.is_some() {
            self.shut(id);
        }
    }

    /// Answers the Login Requests whose wait for the backend is over.
    pub(super) fn resume_logins(&mut self, now: u64) {
        let is_due = |transport: &Transport| {
            let login = transport.delayed.as_ref().and(transport.login.as_ref());
            !transport.is_closed && login.is_some_and(|login| !self.is_awaited(login.nexus))
        };
        let due = self.transports.iter().filter(|(_, one)| is_due(one));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            let request = self.transports.get_mut(&id).unwrap().delayed.take();
            self.handle_login(id, now, &request.unwrap());
        }
    }

    /// What a target that [falls back](Habit::FallsBack) does in place of reinstating a connection.
    fn end_connection_early(&mut self, login: &mut Login, now: u64, request: &Pdu) {
        if self.options.has(Habit::FallsBack)
            && request.bhs[1] & 0x0c != 0
            && login.redirect.is_none()
        {
            self.with_session(login.tsih, |session, target| {
                login.has_ended_session |= session.fall_back_over(target, login.cid, now)
            });
        }
    }

    fn begin_login(&mut self, id: usize, now: u64, request: &Pdu) -> Box<Login> {
        let mut login = Login::new(&self.options, request, self.transports[&id].group);
        if login.is_leading() {
            self.report.offer.clear();
            let skips_security = request.bhs[1] & 0x0c != 0;
            let spares_old = login.redirect.is_some()
                || self.options.has(Habit::NeverReinstates)
                || (self.options.has(Habit::ReinstatesInSecurityStage) && skips_security);
            if !spares_old {
                self.end_sessions_of(login.nexus, now);
            }
        } else if let Some(session) = self.sessions.get(&login.tsih) {
            login.inherit(&session.params);
            // Numbers of its own, so that mistaking one connection's for another's shows.
            login.stat_sn = login
                .stat_sn
                .wrapping_add((id as u32).wrapping_mul(0x0101_0000));
        }
        // The last request of a login that was given up must not reinstate its successor.
        self.shut_logins(|other_id, other| {
            other_id < id
                && (other.nexus, other.tsih, other.cid) == (login.nexus, login.tsih, login.cid)
        });
        Box::new(login)
    }

    /// Section 6.3.5: a new leading login ends the session with the same ISID in its portal group.
    fn end_sessions_of(&mut self, nexus: Nexus, now: u64) {
        let fate = match self.options.has(Habit::WaitsForWrites) {
            true => Fate::Awaited,
            false => self.usual_fate(),
        };
        for tsih in self.sessions_where(|session| session.nexus == nexus) {
            self.crash_if(Habit::FallsBack, self.sessions[&tsih].is_shared());
            self.with_session(tsih, |session, target| session.end(target, now, fate));
        }
        self.shut_logins(|_, login| login.nexus == nexus);
    }

    fn shut_logins(&mut self, is_rival: impl Fn(usize, &Login) -> bool) {
        let rivals: Vec<_> = self
            .transports
            .iter()
            .filter(|(&id, transport)| {
                transport
                    .login
                    .as_ref()
                    .is_some_and(|login| is_rival(id, login))
            })
            .map(|(&id, _)| id)
            .collect();
        rivals.into_iter().for_each(|id| self.shut(id));
    }

    fn refusal(&self, login: &Login) -> Option<[u8; 2]> {
        match self
            .sessions
            .get(&login.tsih)
            .filter(|session| session.nexus == login.nexus)
        {
            _ if login.redirect.is_some() && self.options.redirects_for_good => {
                Some(MOVED_FOR_GOOD)
            }
            _ if login.redirect.is_some() => Some(MOVED_FOR_NOW),
            _ if login.is_leading() => None,
            _ if login.has_ended_session => Some(TOO_MANY_CONNECTIONS),
            None => Some(NO_SUCH_SESSION),
            Some(session) => (!session.has_room_for(login.cid)).then_some(TOO_MANY_CONNECTIONS),
        }
    }

    fn admit(&mut self, id: usize, now: u64, login: &Login, response: Pdu) {
        let tsih = if login.is_leading() {
            self.report.logins += 1;
            let tsih = self.free_tsih();
            self.sessions.insert(tsih, Box::new(Session::new(login)));
            tsih
        } else {
            self.report.connection_logins += 1;
            login.tsih
        };
        let response = response.with_bytes(14, &tsih.to_be_bytes());
        self.with_session(tsih, |session, target| {
            session.join(target, id, now, login, response)
        });
        let transport = self.transports.get_mut(&id).unwrap();
        (transport.tsih, transport.cid, transport.digests) =
            (Some(tsih), login.cid, login.params.digests);
        self.report.connections += 1;
    }

    fn free_tsih(&mut self) -> u16 {
        loop {
            self.last_tsih = self.last_tsih.wrapping_add(1);
            if self.last_tsih != 0 && !self.sessions.contains_key(&self.last_tsih) {
                return self.last_tsih;
            }
        }
    }
}
