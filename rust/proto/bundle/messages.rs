// SPDX-License-Identifier: GPL-2.0

//! The PDUs that concern one connection among several.

use super::{member::Stage, Bundle};
use crate::{
    cid::Cid,
    failure::Failure,
    pdu::{opcode, Bhs},
    time::{Instant, Millis},
};

const LOGOUT_REQUESTED: u8 = 1;
const CONNECTION_DROPPED: u8 = 2;
const NEGOTIATION_REQUESTED: u8 = 4;

/// For this long after a connection has been replaced, a notice of its drop on another connection is
/// taken to be about the old one. LIO sends that when the new login ends the old connection.
const LATE_NOTICE: Millis = Millis::from_secs(2);

impl Bundle {
    /// Takes a PDU that a connection has passed up. Says whether it is ours, and not for whoever
    /// logs the session in and out. A Login Response that is ours goes to the connection's login.
    pub fn handle_pdu(&mut self, now: Instant, cid: Cid, bhs: &Bhs) -> bool {
        let Some(stage) = self
            .member(cid)
            .map(|member| member.stage)
            .filter(|_| self.is_online())
        else {
            return false;
        };
        let is_success = bhs.byte::<2>() == 0;
        match (bhs.opcode(), stage) {
            (opcode::LOGIN_RESPONSE, _) => true,
            (opcode::LOGOUT_RESPONSE, _) if self.handle_recovery_response(now, cid, bhs) => true,
            (opcode::LOGOUT_RESPONSE, Stage::LoggingOut) => {
                self.edit(cid, |member| member.stage = Stage::Spent);
                if !is_success {
                    self.handle_failure(bhs.malformed("Response", bhs.byte::<2>().into()));
                }
                true
            }
            (opcode::LOGOUT_RESPONSE, _) if is_success => false,
            (opcode::LOGOUT_RESPONSE | opcode::TEXT_RESPONSE, _) => {
                self.epoch.iter_mut().for_each(|epoch| epoch.lent = None);
                false
            }
            (opcode::ASYNC_MESSAGE, _) => self.handle_async(now, cid, bhs),
            _ => false,
        }
    }

    fn has_just_replaced(&self, now: Instant, cid: Cid) -> bool {
        self.member(cid)
            .is_some_and(|member| member.was_lost && now.since(member.attempted) < LATE_NOTICE)
    }

    fn handle_async(&mut self, now: Instant, cid: Cid, bhs: &Bhs) -> bool {
        let [named, wait, retain] = [bhs.get::<38, 2>(), bhs.get::<40, 2>(), bhs.get::<42, 2>()]
            .map(|parameter| u32::from(u16::from_be_bytes(parameter)));
        match bhs.byte::<36>() {
            // If the target wants them all gone, the last takes the session with it.
            LOGOUT_REQUESTED | NEGOTIATION_REQUESTED => {
                let staying =
                    self.those(|member| member.stage == Stage::Online && !member.is_retiring());
                let has_heir = !staying.without(cid).is_empty();
                self.edit(cid, |member| member.is_asked_out |= has_heir);
                has_heir
            }
            CONNECTION_DROPPED => {
                match Cid::new(named) {
                    Some(dropped) if !self.online().contains(dropped) => self
                        .edit(dropped, |member| {
                            member.note_late_drop(now, Millis::from_secs(wait))
                        }),
                    // If the new one is meant after all, its close or its pings will show that.
                    Some(dropped) if dropped != cid && self.has_just_replaced(now, dropped) => {}
                    Some(dropped) if self.has_level_2() => self.edit(dropped, |member| {
                        member.dropped = Some((Millis::from_secs(wait), Millis::from_secs(retain)))
                    }),
                    Some(Cid::LEADING) => {
                        // Its own end may never be heard of, if it is half open.
                        if cid != Cid::LEADING {
                            self.handle_failure(Failure::Closed);
                        }
                        return false;
                    }
                    Some(_) => self.handle_failure(Failure::Closed),
                    None => {}
                }
                true
            }
            _ => false,
        }
    }
}
