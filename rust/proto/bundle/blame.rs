// SPDX-License-Identifier: GPL-2.0

//! Which feature, if any, is to blame when a session or a further connection fails.

use super::{Bundle, Connections};
use crate::{
    cid::Cid,
    failure::Failure,
    feature::{Evidence, Feature},
    keeper::Trouble,
    login::{LoginError, Status},
    pdu::opcode,
    time::{Instant, Millis},
};

/// A target that cannot order commands across connections fails within the first of these under
/// load. One that has lasted for the second is taken to manage.
const SHORT_LIFE: Millis = Millis::from_secs(2);
const LONG_LIFE: Millis = Millis::from_secs(60);

impl Bundle {
    pub(super) fn collect_proofs(&mut self, now: Instant, connections: &mut impl Connections) {
        connections.each(|_, connection| {
            let proofs = connection.take_proofs();
            if proofs.has_repaired {
                self.features.note_success(Feature::Level1);
            }
            if proofs.has_reassigned {
                self.features.note_success(Feature::Level2);
            }
        });
        let shared_since = self.epoch.and_then(|epoch| epoch.shared_since);
        if shared_since.is_some_and(|since| now.since(since) >= LONG_LIFE) {
            self.features.acquit(Feature::SeveralConnections);
        }
    }

    /// The session is about to be lost over `failure`.
    pub(super) fn apportion_blame(
        &mut self,
        now: Instant,
        failure: Failure,
        connections: &mut impl Connections,
    ) {
        let Some(epoch) = self
            .epoch
            .filter(|epoch| !epoch.is_draining && !self.is_closing)
        else {
            return;
        };
        let (mut is_repairing, mut is_idle) = (false, true);
        connections.each(|_, connection| {
            is_repairing |= connection.failure().is_some() && connection.awaits_repair(now);
            is_idle &= connection.is_quiet();
        });
        let is_joining = self.online() != self.those(|member| member.has_socket());
        // Having worked before, a level gets the benefit of the doubt.
        let against = |feature| match self.features.has_worked(feature) {
            true => Evidence::Fair,
            false => Evidence::Proof,
        };
        let is_level_1s = epoch.agreement.params.retransmits()
            && match failure {
                Failure::Rejected { opcode, .. } => opcode == opcode::SNACK,
                Failure::Malformed { field, .. } => field == "StatSN",
                Failure::RetriesExhausted | Failure::PingTimeout => is_repairing,
                _ => is_repairing && failure.is_close_by_target(),
            };
        let (feature, evidence) = match (failure, epoch.shared_since) {
            // A target that has restarted refuses that login too.
            (
                Failure::RecoveryRefused {
                    opcode: opcode::LOGIN_REQUEST,
                    ..
                },
                _,
            ) => (Feature::Level2, Evidence::Fair),
            (Failure::RecoveryRefused { .. } | Failure::RecoveryFutile, _) => {
                (Feature::Level2, against(Feature::Level2))
            }
            (Failure::RecoveryTimeout, _) if !self.online().is_empty() => {
                (Feature::Level2, Evidence::Strong)
            }
            _ if is_level_1s => (Feature::Level1, against(Feature::Level1)),
            // The link fails with one connection too.
            (_, None) => return self.features.acquit(Feature::SeveralConnections),
            (Failure::Malformed { .. } | Failure::Rejected { .. }, _) => {
                (Feature::SeveralConnections, Evidence::Fair)
            }
            (_, Some(since)) if failure.is_close_by_target() && (is_joining || !is_idle) => {
                match now.since(since) < SHORT_LIFE {
                    true => (Feature::SeveralConnections, Evidence::Fair),
                    false => (Feature::SeveralConnections, Evidence::Slight),
                }
            }
            _ => return,
        };
        if feature != Feature::SeveralConnections
            || !self.features.habits().orders_across_connections
        {
            self.features
                .blame(feature, evidence, Trouble::Lost(failure));
        }
    }

    /// A further connection's login has failed. On a route of its own, the route may be at fault.
    pub(super) fn blame_join(&mut self, cid: Cid, trouble: Trouble) {
        let is_refusal = matches!(
            trouble,
            Trouble::Login(
                LoginError::OtherSession | LoginError::Refused(Status(0x0206 | 0x0208 | 0x020a))
            )
        );
        let is_at_home = self
            .member(cid)
            .is_some_and(|member| member.route.portal.is_none());
        let feature = Feature::SeveralConnections;
        if is_refusal && is_at_home && !self.is_cut_off() && !self.features.has_worked(feature) {
            self.features.blame(feature, Evidence::Fair, trouble);
        }
    }
}
