// SPDX-License-Identifier: GPL-2.0

//! The session's slow path: what happens to its disks as connections come and go.

use crate::{failure::Failure, time::Millis};

/// With no recovery timeout, a command that has seen this many connections end is taken for the
/// cause.
const MAX_DISRUPTIONS: u32 = 500;

/// Whether a command that a lost connection gives back is to keep its retries. A link can fail any
/// number of times within the recovery timeout, `patience`, and a disk's command has only a few.
///
/// `cause` is why the session was lost, if the driver knows. `age` and `retries` are the command's.
pub fn spares_retry(
    cause: Option<Failure>,
    patience: Option<Millis>,
    age: Millis,
    retries: u32,
) -> bool {
    cause.is_none_or(Failure::may_be_links_fault)
        && patience.map_or(retries < MAX_DISRUPTIONS, |patience| age < patience)
}

/// What to do with a new command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Hand it to the connection.
    Accept,
    /// Leave it with the SCSI layer, which is about to block the disks.
    Wait,
    /// Fail it: no login is expected soon.
    Fail,
}

/// What to do with the session's disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disks {
    /// Hold their I/O, and start the recovery timeout.
    Block,
    /// Fail their I/O, including what is held.
    Fail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Offline,
    Online,
    Recovering,
}

/// Whether a session can carry commands.
#[derive(Debug, Default)]
pub struct Session {
    phase: Phase,
    is_closing: bool,
    logins: u32,
}

impl Session {
    /// What to do with a new command.
    #[inline]
    pub fn admission(&self) -> Admission {
        match self.phase {
            Phase::Online => Admission::Accept,
            Phase::Recovering => Admission::Wait,
            Phase::Offline => Admission::Fail,
        }
    }

    /// How many logins have succeeded, wrapping.
    pub fn logins(&self) -> u32 {
        self.logins
    }

    /// Whether the session is being logged out, or the machine shut down.
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// A login has succeeded. The caller lets the disks run.
    pub fn handle_login(&mut self) {
        self.phase = Phase::Online;
        self.logins = self.logins.wrapping_add(1);
    }

    /// The connection is gone. The disks are blocked once for each outage, however many logins
    /// fail during it, because blocking restarts the recovery timeout.
    pub fn handle_loss(&mut self, expect_login: bool) -> Option<Disks> {
        if self.phase != Phase::Online {
            return None;
        }
        if expect_login && !self.is_closing {
            self.phase = Phase::Recovering;
            return Some(Disks::Block);
        }
        self.phase = Phase::Offline;
        None
    }

    /// No login succeeded within the recovery timeout.
    pub fn handle_recovery_timeout(&mut self) {
        if self.phase == Phase::Recovering {
            self.phase = Phase::Offline;
        }
    }

    /// The session is on its way out, and from now on nothing waits for a login.
    pub fn handle_closing(&mut self) -> Option<Disks> {
        self.is_closing = true;
        let was_blocked = self.phase == Phase::Recovering;
        self.handle_recovery_timeout();
        was_blocked.then_some(Disks::Fail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_blocks_once_and_a_late_login_revives() {
        let mut session = Session::default();
        assert_eq!(session.handle_loss(true), None);
        session.handle_login();
        assert_eq!(session.handle_loss(true), Some(Disks::Block));
        assert_eq!(session.handle_loss(true), None);
        assert_eq!(session.admission(), Admission::Wait);
        session.handle_recovery_timeout();
        assert_eq!(session.handle_loss(true), None);
        assert_eq!(session.admission(), Admission::Fail);
        session.handle_login();
        session.handle_recovery_timeout();
        assert_eq!(session.admission(), Admission::Accept);
    }

    #[test]
    fn only_a_bad_link_spares_retries_and_only_for_so_long() {
        let (closed, minute) = (Some(Failure::Closed), Some(Millis::from_secs(60)));
        assert!(spares_retry(closed, minute, Millis(59_999), 10_000));
        assert!(!spares_retry(closed, minute, Millis(60_000), 0));
        assert!(spares_retry(None, None, Millis(u64::MAX), 499));
        assert!(!spares_retry(closed, None, Millis(0), 500));
        assert!(!spares_retry(
            Some(Failure::SessionReset),
            minute,
            Millis(0),
            0
        ));
    }

    #[test]
    fn a_closing_session_never_waits_for_a_login() {
        let mut session = Session::default();
        session.handle_login();
        session.handle_loss(true);
        assert_eq!(session.handle_closing(), Some(Disks::Fail));
        session.handle_login();
        assert_eq!(session.admission(), Admission::Accept);
        assert_eq!(session.handle_loss(true), None);
        assert_eq!(session.admission(), Admission::Fail);
    }
}
