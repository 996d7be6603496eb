// SPDX-License-Identifier: GPL-2.0

//! Changes the settings that a login depends on, in a live session.
//!
//! The session logs out, and tries the new settings in its next login. If that fails, it goes back to
//! the old ones. The settings that are not in use wait in [`Spare`](super::state::Spare).

use super::{
    event::{Change, ChangeState, Notice, Refusal},
    state::{LogoutStep, Session},
    timers::Timer,
};
use crate::{cid::Cid, errno::EAGAIN, login::LoginError, time::Millis, trouble::Trouble};
use core::mem::swap;

/// With their back-off, these take about three seconds.
const TRIAL_RETRIES: u8 = 5;

impl Session {
    /// What has become of the latest [`Event::Change`](super::Event::Change).
    pub fn change_state(&self) -> Option<ChangeState> {
        self.change
    }

    /// Whether that has yet to be decided.
    pub fn is_changing(&self) -> bool {
        matches!(
            self.change,
            Some(ChangeState::Waiting | ChangeState::OnTrial)
        )
    }

    /// Whether the machine has exchanged its settings for the spare ones since the last call. The caller
    /// must then do the same with the names and secrets that it keeps, before its next call.
    pub fn poll_exchange(&mut self) -> bool {
        core::mem::take(&mut self.has_exchanged)
    }

    pub(super) fn handle_change(&mut self, change: &Change<'_>) -> Result<(), Refusal> {
        if self.is_iscsids {
            return Err(Refusal::NotPermitted);
        }
        let is_new = self.timers[Timer::FirstLogin].is_some();
        if is_new || self.is_changing() || self.is_being_removed() {
            return Err(Refusal::Busy);
        }
        self.has_unstable_disks |= !self.needs_stable_writes();
        let (spare, policy) = (&mut self.spare, change.policy);
        (spare.template, spare.features) = (change.template, self.features);
        spare.preferences = self.preferences;
        spare.preferences.level = policy.level.or(self.preferences.level);
        spare.preferences.time_to_retain =
            policy.time_to_retain.or(self.preferences.time_to_retain);
        spare.is_target_mended = policy.is_target_mended.or(self.is_target_mended);
        spare.requires_ipsec = policy.requires_ipsec.unwrap_or(self.requires_ipsec);
        spare.routes = self.routes;
        spare.routes.change(policy, change.addresses);
        (self.change, self.trial_retries) = (Some(ChangeState::Waiting), TRIAL_RETRIES);
        self.handle_reconnect();
        Ok(())
    }

    /// Has the session logged out, and puts the new settings on trial once nothing uses the old ones.
    pub(super) fn advance_change(&mut self) {
        if self.change != Some(ChangeState::Waiting) {
            return;
        }
        if self.logout_step() == Some(LogoutStep::NotBegun) {
            // A login with the old settings may have been under way when the change came.
            self.want_logout(None);
        } else if !self.is_logged_in() && !self.leader().has_socket() {
            self.exchange(ChangeState::OnTrial);
        }
    }

    fn exchange(&mut self, next: ChangeState) {
        let spare = &mut self.spare;
        swap(&mut self.template, &mut spare.template);
        swap(&mut self.preferences, &mut spare.preferences);
        swap(&mut self.is_target_mended, &mut spare.is_target_mended);
        swap(&mut self.requires_ipsec, &mut spare.requires_ipsec);
        swap(&mut self.routes, &mut spare.routes);
        // What the new settings fail at must not be held against the old ones.
        match next {
            ChangeState::OnTrial => spare.features = self.features,
            _ => self.features = spare.features,
        }
        self.routes.redirects.end_attempt();
        if let Some(old) = &mut self.old_session {
            old.handle_move(self.routes.portal());
        }
        (self.change, self.has_exchanged) = (Some(next), !self.has_exchanged);
        // The back-off so far is for the failures of the other settings.
        if core::mem::take(&mut self.connections[Cid::LEADING].pause) != Millis(0) {
            let old = self.old_session.filter(|old| old.reinstatement().is_none());
            self.timers[Timer::Pause(Cid::LEADING)] = old.map(|old| old.next_login);
        }
    }

    /// A leading login has succeeded.
    pub(super) fn confirm_change(&mut self) {
        if self.change == Some(ChangeState::OnTrial) {
            self.change = Some(ChangeState::Taken);
            self.notify(Notice::Changed(None));
        }
    }

    /// A leading login has failed, and nothing that the next one would do otherwise is left to try.
    pub(super) fn reject_change(&mut self, trouble: Trouble, time: u64) {
        if self.change != Some(ChangeState::OnTrial) {
            return;
        }
        let is_awaiting_others = matches!(
            trouble,
            Trouble::Connect(EAGAIN) | Trouble::Login(LoginError::UnresolvedRedirect)
        );
        if is_awaiting_others && self.trial_retries > 0 {
            self.trial_retries = self.trial_retries.saturating_sub(1);
        } else {
            self.exchange(ChangeState::Refused(trouble, time));
            self.notify(Notice::Changed(Some(trouble)));
        }
    }
}
