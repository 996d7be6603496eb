// SPDX-License-Identifier: GPL-2.0

//! Waits for sessions to log in, and learns from events why one has not.

use crate::{
    connection::{ConnectionReport, ErrorReport},
    error::{Error, Exit, Result},
    netlink::{Driver, Events},
    output,
    session::SessionReport,
};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

pub const TICK: Duration = Duration::from_millis(100);

/// The extra time for a session that is scanning. A LUN can take a SCSI timeout to answer.
const SCAN_LIMIT: Duration = Duration::from_secs(300);

pub struct Waiter<'a> {
    driver: &'a Driver,
    events: Events,
    /// The sessions that are waited for, each with its last error.
    errors: HashMap<u32, Option<ErrorReport>>,
}

impl<'a> Waiter<'a> {
    /// Subscribes to events. Call it before making a session, or the reason why the session
    /// failed may be missed.
    pub fn new(driver: &'a Driver) -> Result<Self> {
        Ok(Self {
            driver,
            events: driver.subscribe()?,
            errors: HashMap::new(),
        })
    }

    pub fn watch(&mut self, id: u32) -> Result {
        self.errors.insert(id, None);
        self.take_events(Duration::ZERO)
    }

    fn take_events(&mut self, mut patience: Duration) -> Result {
        while let Some(event) = self.events.next(std::mem::take(&mut patience))? {
            let (Some(last), Some(error), false) = (
                self.errors.get_mut(&event.session.id),
                &event.session.error,
                event.is_of_connection(),
            ) else {
                continue;
            };
            let is_news = last
                .as_ref()
                .is_none_or(|last| last.message != error.message);
            if is_news && event.session.state == "waiting" {
                let (url, why) = (event.session.url(), error.describe());
                output::note(format!("{url}: {why}; trying again"));
            }
            *last = Some(error.clone());
        }
        Ok(())
    }

    /// Waits until none of the session's connections is about to log in, and describes it anew.
    pub fn until_settled(&mut self, id: u32, deadline: Instant) -> Result<Option<SessionReport>> {
        loop {
            let session = self.driver.session(id)?;
            let is_pending = session
                .iter()
                .flat_map(|session| &session.connections)
                .any(ConnectionReport::is_pending);
            if !is_pending || Instant::now() >= deadline {
                return Ok(session);
            }
            self.take_events(TICK)?;
        }
    }

    /// Waits until the session has had more than `logins` logins, and has its LUNs.
    pub fn until_logged_in(
        &mut self,
        id: u32,
        logins: u64,
        deadline: Instant,
    ) -> Result<SessionReport> {
        let fail = |trouble: Option<&ErrorReport>, otherwise| {
            trouble.map_or(Error::new(Exit::Login, otherwise), ErrorReport::to_error)
        };
        loop {
            let Some(session) = self.driver.session(id)? else {
                self.take_events(Duration::ZERO)?;
                let last = self.errors.get(&id).and_then(Option::as_ref);
                return Err(fail(last, "the session was removed"));
            };
            let allowance = match session.state.as_str() {
                "logged-in" if session.statistics.logins > logins => return Ok(session),
                "scanning" => SCAN_LIMIT,
                _ => Duration::ZERO,
            };
            if Instant::now() >= deadline + allowance {
                let trouble = session
                    .error
                    .as_ref()
                    .filter(|_| session.negotiated.is_none());
                let mut error = fail(trouble, "it is not ready in time");
                if session.state != "removing" {
                    error.message += &format!("; session {id} keeps trying");
                }
                return Err(error);
            }
            self.take_events(TICK)?;
        }
    }
}
