// SPDX-License-Identifier: GPL-2.0

//! Waits for sessions to log in and for their disks, and learns from events why one has not.

use crate::{
    connection::{ConnectionReport, ErrorReport},
    disks,
    error::{Error, Exit, Result},
    netlink::{Driver, Events},
    output, resolution,
    session::SessionReport,
};
use std::{
    collections::{HashMap, HashSet},
    thread,
    time::{Duration, Instant},
};

pub const TICK: Duration = Duration::from_millis(100);

/// How much longer than a first login's timeout we wait, so that the driver gives up first and reports
/// why.
pub const MARGIN: Duration = Duration::from_secs(3);

/// The extra time for a session that is scanning. A LUN can take a SCSI timeout to answer.
const SCAN_LIMIT: Duration = Duration::from_secs(300);

/// How long to wait for disks while no further one becomes ready.
const DISK_LIMIT: Duration = Duration::from_secs(30);
/// The same while udev has events in its queue, as on a loaded machine.
const BUSY_UDEV_LIMIT: Duration = Duration::from_secs(120);

/// Waits until the disks of a session have their devices and their links.
pub fn for_disks(session: u32) {
    let (mut unready, mut since) = (Vec::new(), Instant::now());
    loop {
        let luns = disks::unready_luns(session);
        if luns.is_empty() {
            return;
        }
        let limit = match disks::udev_is_busy() {
            true => BUSY_UDEV_LIMIT,
            false => DISK_LIMIT,
        };
        if luns != unready {
            (unready, since) = (luns, Instant::now());
        } else if since.elapsed() >= limit {
            return output::note(format!(
                "session {session}: no device or no link for LUNs {luns:?}; is sd_mod loaded?"
            ));
        }
        thread::sleep(Duration::from_millis(20));
    }
}

pub struct Waiter<'a> {
    driver: &'a Driver,
    events: Events,
    /// The sessions that are waited for, each with its last error.
    errors: HashMap<u32, Option<ErrorReport>>,
    /// The sessions and the host names whose redirects have been answered.
    resolved: HashSet<(u32, String)>,
}

impl<'a> Waiter<'a> {
    /// Subscribes to events. Call it before making a session, or the reason why the session
    /// failed may be missed.
    pub fn new(driver: &'a Driver) -> Result<Self> {
        Ok(Self {
            driver,
            events: driver.subscribe()?,
            errors: HashMap::new(),
            resolved: HashSet::new(),
        })
    }

    pub fn watch(&mut self, id: u32) -> Result {
        self.errors.entry(id).or_default();
        self.take_events(Duration::ZERO)
    }

    /// The cause of the last failure that an event has reported for a watched session.
    pub fn last_error(&self, id: u32) -> Option<&ErrorReport> {
        self.errors.get(&id)?.as_ref()
    }

    fn take_events(&mut self, mut patience: Duration) -> Result {
        loop {
            let is_watched = |id| self.errors.contains_key(&id);
            let next = self
                .events
                .next_about(is_watched, std::mem::take(&mut patience));
            let Some(event) = next? else {
                return Ok(());
            };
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
                let (url, why) = (event.session.url(), &error.message);
                output::note(format!("{url}: {why}; trying again"));
            }
            *last = Some(error.clone());
        }
    }

    /// Describes a session, and resolves the name that it has been redirected to. An initramfs or a
    /// container has no udev rule that would do so.
    fn look_at(&mut self, id: u32) -> Result<Option<SessionReport>> {
        let session = self.driver.session(id)?;
        if let Some(down) = session.as_ref().filter(|it| !it.is_up()) {
            let request = down.redirect_host.clone().map(|host| (id, host));
            if request.is_some_and(|request| self.resolved.insert(request)) {
                let _ = resolution::answer_redirect(self.driver, down).inspect_err(output::report);
            }
        }
        Ok(session)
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

    /// Waits until one of these sessions has had a login, or until the deadline.
    pub fn until_any_has_logged_in(&mut self, ids: &[u32], deadline: Instant) -> Result {
        while !ids.is_empty() && Instant::now() < deadline {
            for &id in ids {
                if self.look_at(id)?.is_some_and(|one| one.has_logged_in()) {
                    return Ok(());
                }
            }
            self.take_events(TICK)?;
        }
        Ok(())
    }

    /// Waits until one of these sessions has had a login, is gone or has passed its deadline, and returns
    /// its place.
    pub fn until_any_has_result(&mut self, sessions: &[(u32, Instant)]) -> Result<usize> {
        loop {
            for (place, &(id, deadline)) in sessions.iter().enumerate() {
                if Instant::now() >= deadline
                    || self.look_at(id)?.is_none_or(|one| one.has_logged_in())
                {
                    return Ok(place);
                }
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
        self.until(id, deadline, |session| {
            session.state == "logged-in" && session.statistics.logins > logins
        })
    }

    /// Waits until a session that is logging in `is_ready`.
    pub fn until(
        &mut self,
        id: u32,
        deadline: Instant,
        is_ready: impl Fn(&SessionReport) -> bool,
    ) -> Result<SessionReport> {
        let fail = |trouble: Option<&ErrorReport>, otherwise| {
            trouble.map_or(Error::new(Exit::Login, otherwise), ErrorReport::to_error)
        };
        loop {
            let Some(session) = self.look_at(id)? else {
                self.take_events(Duration::ZERO)?;
                return Err(fail(self.last_error(id), "the session was removed"));
            };
            let allowance = match session.state.as_str() {
                _ if is_ready(&session) => return Ok(session),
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
