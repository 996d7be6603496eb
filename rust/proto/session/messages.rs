// SPDX-License-Identifier: GPL-2.0

//! Takes the PDUs that concern a login, a connection or the session, and says which are for iscsid.

use super::{
    event::Context,
    state::{CleanupState, ConnectionState, Ending, LogoutStep, Session},
    timers::Timer,
};
use crate::{
    cid::Cid,
    failure::Failure,
    pdu::{opcode, AsyncEvent, Bhs, LogoutResponse, Message},
    sense::Sense,
    time::{Instant, Millis},
    trouble::Trouble,
};

/// For this long after a connection has been replaced, a notice of its drop on another connection is
/// taken to be about the old one. LIO sends that when the new login ends the old connection.
const LATE_NOTICE: Millis = Millis::from_secs(2);

impl Session {
    /// Takes a [`Delivery::Message`](crate::connection::Delivery::Message) of connection `cid`, in any
    /// context. Returns true if the PDU is for iscsid, as which `bhs` and `data` may have been edited.
    /// If no iscsid takes it, the caller reports [`Event::Unclaimed`](super::Event::Unclaimed).
    pub fn handle_message(
        &mut self,
        cx: &mut Context<'_>,
        cid: Cid,
        message: Message,
        bhs: &mut Bhs,
        data: &mut [u8],
    ) -> bool {
        self.needs_attention = true;
        match message {
            Message::Async(AsyncEvent::Scsi) => self.handle_scsi_event(cx),
            Message::Async(AsyncEvent::Dropped {
                cid, time_to_wait, ..
            }) => self.note_wait(cid, time_to_wait),
            _ => {}
        }
        if self.is_ending(cid) {
            return false;
        }
        match message {
            Message::Login(response) if self.iscsid_login.is_some() => {
                self.follow_login_response(cx.now, &response, bhs, data);
                true
            }
            Message::Login(response) => {
                self.handle_login_response(cx, cid, &response, data);
                false
            }
            Message::Text(_) => {
                self.forget_request();
                self.is_iscsids
            }
            Message::Logout(response) => self.handle_logout_response(cx, cid, response),
            Message::Async(event) => {
                // iscsid meets a request to negotiate by closing, and section 11.9.1 asks for a logout.
                if let AsyncEvent::LogoutRequested { .. } = event {
                    bhs.set_logout_requested();
                }
                self.handle_async(cx, cid, event, data, self.is_iscsids)
            }
        }
    }

    /// If a drop ends the session, its Time2Wait holds even if something else has ended that first.
    fn note_wait(&mut self, dropped: Option<u16>, wait: Millis) {
        let is_ours = |number: u16| self.online().any(|cid| number == cid.number().into());
        let ends_session = dropped.is_none_or(|number| is_ours(number) && !self.has_level_2());
        if let Some(session) = self.established.as_mut().filter(|_| ends_session) {
            session.announced_wait = Some(wait);
        }
    }

    /// Does with an asynchronous message what iscsid would have done.
    pub(super) fn handle_unclaimed(
        &mut self,
        cx: &mut Context<'_>,
        cid: Cid,
        message: Message,
        data: &[u8],
    ) {
        if let (Message::Async(event), false) = (message, self.is_ending(cid)) {
            self.handle_async(cx, cid, event, data, false);
        }
    }

    /// Whether a connection is about to be closed, so that what arrives on it no longer matters. One
    /// that the target drops can still bring the answers that it owes.
    fn is_ending(&self, cid: Cid) -> bool {
        let is_session_ending = matches!(&self.established, Some(one) if one.ending.is_some());
        is_session_ending
            || !matches!(
                self.connections[cid].ending,
                None | Some(Ending::Dropped(..))
            )
    }

    fn forget_request(&mut self) {
        if let Some(session) = &mut self.established {
            session.request = None;
        }
    }

    /// Says whether the response is to a Logout Request of iscsid's.
    fn handle_logout_response(
        &mut self,
        cx: &Context<'_>,
        cid: Cid,
        response: LogoutResponse,
    ) -> bool {
        let logged_out = match response.is_success() {
            true => Ending::LoggedOut,
            false => Ending::LeftWithoutLogout,
        };
        if let Some(lost) = self.carried_by(cid).first() {
            self.handle_cleanup_response(cx, lost, cid, response);
        } else if self.connections[cid].state == ConnectionState::InLogout {
            self.connections[cid].ending = Some(logged_out);
            if !response.is_success() {
                self.end_session(Failure::Malformed {
                    opcode: opcode::LOGOUT_RESPONSE,
                    field: "Response",
                    value: response.response.into(),
                });
            }
        } else if self.logout_step() == Some(LogoutStep::Sent) {
            self.end_session(logged_out);
        } else {
            if !response.is_success() {
                self.forget_request();
            }
            return self.is_iscsids;
        }
        false
    }

    /// Section 11.9.1. Says whether the event is for iscsid, if `has_iscsid`. iscsid knows of only one
    /// connection, so it gets just the events that concern the whole session.
    fn handle_async(
        &mut self,
        cx: &mut Context<'_>,
        cid: Cid,
        event: AsyncEvent,
        data: &[u8],
        has_iscsid: bool,
    ) -> bool {
        match event {
            // If the target wants all connections gone, the last one takes the session with it.
            AsyncEvent::LogoutRequested { within } if !self.staying().without(cid).is_empty() => {
                let entry = &mut self.connections[cid];
                entry.logout_within = Some(within);
                if entry.state != ConnectionState::InLogout {
                    entry.state = ConnectionState::LogoutRequested;
                }
                return false;
            }
            AsyncEvent::Dropped {
                cid: named,
                time_to_wait,
                time_to_retain,
            } => {
                let ending = Ending::Dropped(time_to_wait, time_to_retain);
                match named.map(|number| Cid::new(number.into())) {
                    None => self.end_session(ending),
                    Some(Some(dropped)) => {
                        return self.handle_drop(cx.now, cid, dropped, ending) && has_iscsid
                    }
                    Some(None) => return false,
                }
            }
            // iscsid logs out at once. If the target then answers while it still has writes, nothing
            // could keep those from landing after their retries. Our own logout waits for them.
            AsyncEvent::LogoutRequested { within }
                if !has_iscsid || self.features.habits().answers_logout_early =>
            {
                self.want_logout(Some(within));
                return false;
            }
            AsyncEvent::Scsi if self.options.scans => {
                let sense = Sense::parse(data.get(2..).unwrap_or_default());
                if sense.reports_changed_luns() || sense.reports_changed_capacity() {
                    self.want_scan(cx);
                }
            }
            _ => {}
        }
        has_iscsid
    }

    /// Takes the notice of a drop, which has come on `carrier`. Says whether that ends the session.
    fn handle_drop(&mut self, now: Instant, carrier: Cid, dropped: Cid, ending: Ending) -> bool {
        let entry = &mut self.connections[dropped];
        // If the successor is meant after all, its close or its pings will show that.
        let is_successor =
            dropped != carrier && entry.was_lost && now.since(entry.attempted) < LATE_NOTICE;
        if entry.is_online() && !is_successor {
            // The close can overtake its notice, which comes on another connection.
            entry.ending = match entry.ending {
                Some(Ending::Failed(Trouble::Lost(failure))) if failure.spares_session() => {
                    Some(ending)
                }
                other => other.or(Some(ending)),
            };
            return !self.has_level_2();
        }
        // We have noticed the loss already, but the wait is news.
        if let (Some(CleanupState::CleanupWait), Ending::Dropped(wait, _)) = (entry.cleanup, ending)
        {
            let timer = Timer::Time2Wait(dropped);
            self.timers.postpone(timer, now.after(wait));
        }
        false
    }
}
