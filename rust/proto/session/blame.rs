// SPDX-License-Identifier: GPL-2.0

//! Decides which feature, if any, is to blame when a login, a further connection or the session fails.

use super::{
    event::Context,
    state::{ConnectionEntry, LogoutStep, Session},
};
use crate::{
    cid::Cid,
    failure::Failure,
    feature::{
        Evidence::{Fair, Proof, Slight, Strong},
        Feature::{Level1, Level2, SeveralConnections},
    },
    host::Parts,
    login::LoginError,
    pdu::opcode,
    time::Millis,
    trouble::Trouble,
};

/// A target that cannot order commands across connections fails within the first of these under
/// load. One that has lasted for the second is taken to manage.
const SHORT_LIFE: Millis = Millis::from_secs(2);
const LONG_LIFE: Millis = Millis::from_secs(60);

/// "Too many connections", "Can't include in session" and "Session does not exist" (section 11.13.5).
const REFUSALS_TO_JOIN: [u16; 3] = [0x0206, 0x0208, 0x020a];

impl Session {
    /// Withholds what the target is known not to survive.
    pub(super) fn take_precautions(&mut self) {
        if let Some(session) = &self.established {
            let (features, is_shared) = (&mut self.features, self.routes.wanted().size() > 1);
            features.take_precautions(&session.agreement, is_shared);
        }
    }

    /// Whether the session already has a level, or connections over RDMA, that it must go without.
    pub(super) fn uses_what_is_withheld(&self) -> bool {
        let Some(session) = &self.established else {
            return false;
        };
        let is_shared_rdma = self.params.rdma.is_some() && session.shared_since.is_some();
        (self.params.retransmits() && self.withholds(Level1))
            || (is_shared_rdma && self.withholds(SeveralConnections))
    }

    /// Credits the features that the connections have seen work.
    pub(super) fn collect_proofs(&mut self, cx: &Context<'_>) {
        cx.host.each(|connection| {
            let proofs = connection.take_proofs();
            if proofs.has_repaired {
                self.features.note_success(Level1);
            }
            if proofs.has_reassigned {
                self.features.note_success(Level2);
            }
        });
        let shared_since = self.established.as_ref().and_then(|one| one.shared_since);
        if shared_since.is_some_and(|since| cx.now.since(since) >= LONG_LIFE) {
            self.features.acquit(SeveralConnections);
        }
    }

    /// The session is about to be lost over `failure`.
    pub(super) fn apportion_blame(&mut self, cx: &Context<'_>, failure: Failure) {
        let is_in_use = self.logout_step() == Some(LogoutStep::NotBegun) && !self.is_closing();
        let Some(session) = self.established.as_ref().filter(|_| is_in_use) else {
            return;
        };
        let (now, host) = (cx.now, cx.host);
        let is_repairing = host.any(|one| one.failure().is_some() && one.awaits_repair(now));
        let is_idle = !host.any(|one| !one.is_quiet());
        let is_joining = self.online() != self.connections.those(ConnectionEntry::has_socket);
        // Having worked before, a level gets the benefit of the doubt.
        let against = |feature| match self.features.has_worked(feature) {
            true => Fair,
            false => Proof,
        };
        let is_level_1s = session.agreement.params.retransmits()
            && match failure {
                Failure::Rejected { opcode, .. } => opcode == opcode::SNACK,
                Failure::Malformed { field, .. } => field == "StatSN",
                Failure::RetriesExhausted | Failure::PingTimeout => is_repairing,
                _ => is_repairing && failure.is_close_by_target(),
            };
        let (feature, evidence) = match (failure, session.shared_since) {
            // A target that has restarted refuses that login too.
            (Failure::RecoveryRefused { opcode, .. }, _) if opcode == opcode::LOGIN_REQUEST => {
                (Level2, Fair)
            }
            (Failure::RecoveryRefused { .. } | Failure::RecoveryFutile, _) => {
                (Level2, against(Level2))
            }
            (Failure::RecoveryTimeout, _) if !self.online().is_empty() => (Level2, Strong),
            _ if is_level_1s => (Level1, against(Level1)),
            // The link fails with one connection too.
            (_, None) => return self.features.acquit(SeveralConnections),
            (Failure::Malformed { .. } | Failure::Rejected { .. }, _) => (SeveralConnections, Fair),
            (_, Some(since)) if failure.is_close_by_target() && (is_joining || !is_idle) => {
                let is_early = now.since(since) < SHORT_LIFE;
                (SeveralConnections, if is_early { Fair } else { Slight })
            }
            _ => return,
        };
        if feature != SeveralConnections || !self.features.habits().orders_across_connections {
            let trouble = Trouble::Lost(failure);
            self.features.blame(feature, evidence, trouble);
        }
    }

    /// A further connection's login has failed. On a route of its own, the route may be at fault.
    pub(super) fn blame_join(&mut self, cid: Cid, trouble: Trouble) {
        let is_refusal = match trouble {
            Trouble::Login(LoginError::Refused(status)) => REFUSALS_TO_JOIN.contains(&status.0),
            Trouble::Login(LoginError::OtherSession | LoginError::RedirectLoop) => true,
            _ => false,
        };
        let is_at_home = self.routes.of[cid].route.portal.is_none();
        let has_worked = self.features.has_worked(SeveralConnections);
        if is_refusal && is_at_home && !self.is_cut_off() && !has_worked {
            self.features.blame(SeveralConnections, Fair, trouble);
        }
    }

    /// A leading login has failed, which may be due to something that it has offered. Says whether the
    /// next one will offer less, and so is worth trying even after a refusal.
    pub(super) fn blame_offer(&mut self, cx: &Context<'_>, trouble: Trouble) -> bool {
        let in_play = match &self.iscsid_login {
            Some(login) => login.upgrade.as_ref().map(|upgrade| upgrade.offered()),
            None if self.reinstatement().is_some() => None,
            None => {
                let chap = self.login_config(cx).ok().and_then(|config| config.chap);
                let ours =
                    |parts: Parts<'_>| Some(parts.login.as_ref()?.features_in_play(chap.as_ref()));
                cx.host.with_parts(Cid::LEADING, ours).flatten()
            }
        };
        in_play.is_some_and(|in_play| self.features.handle_login_failure(in_play, trouble))
    }
}
