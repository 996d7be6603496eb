// SPDX-License-Identifier: GPL-2.0

//! This module tells a target that ends the connection over one kind of request from a link that
//! flaps.
//!
//! To go without the request risks a write, so the two must not be confused. After some losses in a
//! row, the request waits a little longer on each new connection. Pings run all the while. A bad
//! link then fails during a wait, or carries a ping that was sent after the request. Only a target
//! fails right at the request each time.

use crate::time::{Instant, Millis};

/// A loss within this time of a request may be its doing. Each wait is this much longer than the last.
const AT_ONCE: Millis = Millis::from_secs(1);

/// A ping that was sent this long after a request began has followed it to the target.
const HEAD_START: Millis = Millis(50);

/// After how many such losses the waits begin, and after how many the request is given up.
const SUSPICION: u8 = 4;
const PROOF: u8 = 8;

#[derive(Debug, Default)]
pub(super) struct Trial {
    strikes: u8,
    has_worked: bool,
    /// When this session's wait ends, once that has begun.
    not_before: Option<Instant>,
    /// When this session last began the request.
    began: Option<Instant>,
}

impl Trial {
    /// Whether the target cannot take the request. That stays so.
    pub(super) fn has_failed(&self) -> bool {
        self.strikes >= PROOF
    }

    /// Whether the request may begin now.
    pub(super) fn allows(&mut self, now: Instant) -> bool {
        let steps = self.strikes.saturating_add(1).saturating_sub(SUSPICION);
        let wait = Millis(AT_ONCE.0.saturating_mul(steps.into()));
        now >= *self.not_before.get_or_insert(now.after(wait))
    }

    /// Whether the link is to be tried with pings, because the next loss could count.
    pub(super) fn needs_pings(&self, now: Instant) -> bool {
        let latest = self.not_before.max(self.began);
        (1..PROOF).contains(&self.strikes) && latest.is_some_and(|time| now < time.after(AT_ONCE))
    }

    pub(super) fn handle_request(&mut self, now: Instant) {
        self.began = Some(now);
    }

    /// The target has answered the request, or is known to.
    pub(super) fn acquit(&mut self) {
        (self.strikes, self.has_worked, self.not_before) = (0, true, None);
    }

    /// The session is lost. Says whether that has completed the proof. `proven_at` is when the latest
    /// ping was sent that has been answered.
    pub(super) fn handle_loss(
        &mut self,
        now: Instant,
        proven_at: Instant,
        may_be_targets_doing: bool,
    ) -> bool {
        self.not_before = None;
        let began = self.began.take();
        let is_close = began
            .is_some_and(|began| now.since(began) < AT_ONCE && proven_at < began.after(HEAD_START));
        if self.has_worked || self.has_failed() {
            return false;
        }
        self.strikes = match is_close && may_be_targets_doing {
            true => self.strikes.saturating_add(1),
            false => 0,
        };
        self.has_failed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 100 sessions, each of which ends at the time that `end` makes of its start and of the
    /// request's time.
    fn is_given_up(mut trial: Trial, end: impl Fn(u64, u64) -> u64) -> bool {
        let mut start = 0;
        for _ in 0..100 {
            let due = (start..).find(|&now| trial.allows(Instant(now))).unwrap();
            let end = end(start, due);
            if due <= end {
                trial.handle_request(Instant(due));
            }
            trial.handle_loss(Instant(end), Instant(end.saturating_sub(20)), true);
            start = end + 100;
        }
        trial.has_failed()
    }

    #[test]
    fn a_request_that_always_ends_the_connection_is_given_up() {
        assert!(is_given_up(Trial::default(), |_, request| request + 5));
    }

    #[test]
    fn a_link_that_flaps_at_any_pace_proves_nothing() {
        for life in (0..6000).step_by(50) {
            assert!(
                !is_given_up(Trial::default(), |start, _| start + life),
                "{life}"
            );
        }
    }

    #[test]
    fn a_link_that_fails_soon_after_each_request_proves_nothing() {
        assert!(!is_given_up(Trial::default(), |_, request| request + 100));
    }

    #[test]
    fn a_request_that_has_worked_once_is_never_given_up() {
        let mut trial = Trial::default();
        trial.acquit();
        assert!(!is_given_up(trial, |_, request| request + 5));
    }
}
