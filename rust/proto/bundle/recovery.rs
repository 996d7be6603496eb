// SPDX-License-Identifier: GPL-2.0

//! Connection recovery, which is level 2 (RFC 7143, sections 7.1.4.3, 7.2 and 7.5).
//!
//! After Time2Wait a lost connection is logged out on another, or reinstated. Only then can nothing
//! more arrive on it at the target, and that response's ExpCmdSN divides its tasks: those before
//! it are reassigned, and the others are sent again with their numbers.

use super::{
    member::{Member, Stage},
    Bundle, Connections,
};
use crate::{
    cid::{Cid, CidSet},
    connection::Connection,
    failure::Failure,
    login::Status,
    pdu::{opcode, outbound::Logout, Bhs},
    placement::Placement,
    serial::CmdSn,
    task::Stray,
    time::{Instant, Millis},
};

const CLOSED: u8 = 0;
const CID_NOT_FOUND: u8 = 1;

/// What a recovery gets once the session is closing.
const CLOSING_LIMIT: Millis = Millis::from_secs(5);

/// tgt takes any logout for that of the connection that carries it, so one loss would lead to the
/// next for ever. A carrier counts as spent if it dies within this time.
const CARRIER_GRACE: Millis = Millis(200);
const MAX_SPENT_CARRIERS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// The target still has the connection.
    Due,
    /// This connection carries its Logout Request.
    Asked(Cid),
    /// It is logged out, with this ExpCmdSN.
    Cleared(CmdSn),
}

/// What a lost connection leaves to do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Debt {
    step: Step,
    not_before: Instant,
    deadline: Instant,
    /// How many logouts and logins for it have begun.
    attempts: u8,
}

impl Debt {
    pub(super) fn is_logged_out(&self) -> bool {
        matches!(self.step, Step::Cleared(_))
    }

    pub(super) fn allows_login(&self, now: Instant) -> bool {
        self.is_logged_out() || (self.step == Step::Due && now >= self.not_before)
    }

    /// A carrier that is busy wakes nobody when it is free.
    pub(super) fn next_step(&self, soon: Instant, now: Instant) -> Instant {
        match self.step {
            Step::Asked(_) => self.deadline,
            _ if now < self.not_before => self.not_before.min(self.deadline),
            _ => soon,
        }
    }
}

impl Member {
    pub(super) fn note_attempt(&mut self) {
        if let Some(debt) = &mut self.debt {
            debt.attempts = debt.attempts.saturating_add(1);
        }
    }

    /// The target has announced the drop of a connection whose loss we had noticed already.
    pub(super) fn note_late_drop(&mut self, now: Instant, wait: Millis) {
        if let Some(debt) = self.debt.as_mut().filter(|debt| debt.step == Step::Due) {
            debt.not_before = debt.not_before.max(now.after(wait));
        }
    }

    /// A login with its CID is a logout too (section 6.3.4).
    pub(super) fn note_reinstated(&mut self, now: Instant, exp_cmd_sn: CmdSn) {
        if let Some(debt) = self.debt.as_mut().filter(|debt| !debt.is_logged_out()) {
            (debt.step, debt.not_before) = (Step::Cleared(exp_cmd_sn), now);
        }
    }

    fn is_carried_by(&self, carrier: Cid) -> bool {
        self.debt
            .is_some_and(|debt| debt.step == Step::Asked(carrier))
    }
}

impl Bundle {
    /// Whether tasks wait for a connection, or hold up those of the others.
    pub fn is_recovering(&self, connections: &mut impl Connections) -> bool {
        let mut is_recovering = self.members.iter().any(|member| member.debt.is_some());
        connections.each(|_, connection| is_recovering |= connection.is_reassigning());
        is_recovering
    }

    pub(super) fn has_level_2(&self) -> bool {
        self.epoch.is_some_and(|epoch| {
            epoch.agreement.params.recovery_level == 2 && epoch.agreement.tsih != 0
        })
    }

    /// Immediate requests do not survive their connection (section 7.14), and nobody could say
    /// whether a reset or an abort had been carried out.
    pub(super) fn can_recover(
        &self,
        cid: Cid,
        failure: Failure,
        connections: &mut impl Connections,
    ) -> bool {
        let is_lent = self
            .epoch
            .and_then(|epoch| epoch.lent)
            .is_some_and(|(lent, _)| lent == cid);
        let loses_request =
            is_lent && connections.with(cid, |connection| connection.has_request()) == Some(true);
        let is_leaving = self
            .member(cid)
            .is_some_and(|member| member.stage == Stage::LoggingOut);
        self.has_level_2()
            && self
                .epoch
                .is_some_and(|epoch| epoch.agreement.params.time_to_retain > 0)
            && (failure.spares_session() || (is_leaving && failure == Failure::Withheld))
            && !(loses_request || self.is_closing || self.management.is_under_way())
    }

    pub(super) fn begin_recovery(&mut self, now: Instant, cid: Cid, patience: Option<Millis>) {
        let (Some(epoch), Some(member)) = (&mut self.epoch, self.members.get_mut(cid.index()))
        else {
            return;
        };
        let (wait, retain) = member.dropped.take().unwrap_or((
            Millis::from_secs(epoch.agreement.time_to_wait),
            Millis::from_secs(epoch.agreement.params.time_to_retain),
        ));
        let not_before = now.after(wait);
        let deadlines = [
            patience.map(|patience| now.after(patience)),
            member.debt.map(|debt| debt.deadline),
        ];
        let deadline = deadlines
            .into_iter()
            .flatten()
            .fold(not_before.after(retain), Ord::min);
        member.debt = Some(Debt {
            step: Step::Due,
            not_before,
            deadline,
            attempts: 0,
        });
        let carried_at = member.carried_at.take();
        epoch.spent_carriers = match carried_at.is_some_and(|at| now.since(at) < CARRIER_GRACE) {
            true => epoch.spent_carriers.saturating_add(1),
            false => 0,
        };
        if epoch.spent_carriers > MAX_SPENT_CARRIERS {
            self.handle_failure(Failure::RecoveryFutile);
        } else if deadline <= not_before {
            self.handle_failure(Failure::RecoveryTimeout);
        }
        for carried in self
            .members
            .iter_mut()
            .filter(|member| member.is_carried_by(cid))
        {
            carried
                .debt
                .iter_mut()
                .for_each(|debt| debt.step = Step::Due);
            carried.lost_carriers.0 |= cid.bit();
        }
    }

    /// Whether a Logout Request for this CID can still reach the target, where it would end a new
    /// connection with it. If its carrier can be neither logged out nor reinstated, that is risked.
    pub(super) fn has_stray_logout(&self, member: &Member) -> bool {
        let is_cut_off = self.online().is_empty();
        let mut carriers = member.lost_carriers.filter_map(|cid| self.member(cid));
        carriers.any(|carrier| {
            let has_failed_to_connect = carrier.pause != Millis(0);
            carrier.debt.is_some_and(|debt| !debt.is_logged_out())
                && !(is_cut_off && has_failed_to_connect)
        })
    }

    /// Whether a Logout Request for a lost connection is unanswered.
    pub(super) fn awaits_recovery_response(&self) -> bool {
        let mut debts = self.members.iter().filter_map(|member| member.debt);
        debts.any(|debt| matches!(debt.step, Step::Asked(_)))
    }

    pub(super) fn hurry_recovery(&mut self, now: Instant) {
        for debt in self.members.iter_mut().flat_map(|member| &mut member.debt) {
            debt.deadline = debt.deadline.min(now.after(CLOSING_LIMIT));
        }
    }

    /// The target has refused the login of a connection.
    pub(super) fn handle_refusal(&mut self, cid: Cid, status: Status) {
        let was_needed = self.member(cid).is_some_and(|member| member.debt.is_some());
        if was_needed && self.online().is_empty() && status.class() != 3 {
            self.handle_failure(Failure::RecoveryRefused {
                opcode: opcode::LOGIN_REQUEST,
                response: status.0,
            });
        }
    }

    /// Takes a Logout Response, and says whether it is that for a lost connection.
    pub(super) fn handle_recovery_response(
        &mut self,
        now: Instant,
        carrier: Cid,
        bhs: &Bhs,
    ) -> bool {
        let carried = self
            .members
            .iter_mut()
            .find(|member| member.is_carried_by(carrier));
        let Some(debt) = carried.and_then(|member| member.debt.as_mut()) else {
            return false;
        };
        let wait = match bhs.byte::<2>() {
            CLOSED => Millis::from_secs(u16::from_be_bytes(bhs.get::<40, 2>()).into()),
            // An earlier attempt has succeeded, and only its response was lost.
            CID_NOT_FOUND if debt.attempts > 1 => Millis(0),
            response => {
                self.handle_failure(Failure::RecoveryRefused {
                    opcode: opcode::LOGOUT_REQUEST,
                    response: response.into(),
                });
                return true;
            }
        };
        // The response's Time2Retain is not heeded, because LIO leaves it zero.
        debt.step = Step::Cleared(CmdSn(bhs.word::<28>()));
        debt.not_before = now.after(wait);
        self.edit(carrier, |member| member.carried_at = Some(now));
        true
    }

    pub(super) fn advance_recovery(
        &mut self,
        now: Instant,
        connections: &mut impl Connections,
    ) -> Result<(), Failure> {
        let working = self.working();
        let heirs = match self.placement {
            Placement::Failover => working.first().into_iter().collect(),
            _ => working,
        };
        for cid in self.those(|member| member.debt.is_some()) {
            let Some((member, debt)) = self.member(cid).and_then(|m| Some((*m, m.debt?))) else {
                continue;
            };
            match debt.step {
                _ if now >= debt.deadline => return Err(Failure::RecoveryTimeout),
                _ if now < debt.not_before || heirs.is_empty() => {}
                Step::Due if !member.has_socket() => self.ask_for_logout(now, cid, connections),
                Step::Cleared(exp_cmd_sn) => {
                    connections.with(cid, |connection| connection.note_recovered());
                    hand_over(cid, heirs, Some(exp_cmd_sn), connections)?;
                    self.edit(cid, |member| member.debt = None);
                }
                _ => {}
            }
        }
        // A command that moved in the middle of a reset could slip past it.
        if !heirs.is_empty() && !self.management.is_under_way() {
            let (keepers, heirs) = self.keepers_and_heirs(working, heirs);
            for cid in Cid::all().filter(|&cid| !keepers.contains(cid)) {
                hand_over(cid, heirs, None, connections)?;
            }
        }
        Ok(())
    }

    fn ask_for_logout(&mut self, now: Instant, cid: Cid, connections: &mut impl Connections) {
        let Some(exp_stat_sn) = connections.with(cid, |lost| lost.lost_exp_stat_sn()) else {
            return;
        };
        let logout = Logout::ForRecovery(cid, exp_stat_sn);
        // One that has an answer on its way to us is not free yet, although it has no request.
        let is_free = |&carrier: &Cid| {
            self.those(|member| member.is_carried_by(carrier))
                .is_empty()
        };
        let carrier = self.working().filter(is_free).find(|&carrier| {
            connections.with(carrier, |connection| connection.handle_logout(now, logout))
                == Some(Ok(()))
        });
        if let Some(carrier) = carrier {
            self.edit(cid, |member| {
                member.note_attempt();
                member
                    .debt
                    .iter_mut()
                    .for_each(|debt| debt.step = Step::Asked(carrier));
            });
        }
    }
}

/// Shares out a connection's stranded tasks by `exp_cmd_sn`, or without that its parked ones.
fn hand_over(
    from: Cid,
    heirs: CidSet,
    exp_cmd_sn: Option<CmdSn>,
    connections: &mut impl Connections,
) -> Result<(), Failure> {
    let take = |connection: &mut Connection<'_>| match exp_cmd_sn {
        Some(_) => connection.take_stranded(),
        None => connection.take_parked(),
    };
    let adopt = |connection: &mut Connection<'_>, stray: &Stray| {
        connection.shelter(stray).ok()?;
        let slot = stray.task.command.id.slot;
        Some(exp_cmd_sn.map_or(Ok(()), |exp_cmd_sn| connection.resume(slot, exp_cmd_sn)))
    };
    for heir in heirs.cycle() {
        let Some(stray) = connections.with(from, take).flatten() else {
            break;
        };
        let Some(result) = connections.with(heir, |heir| adopt(heir, &stray)).flatten() else {
            // A slot is in use on one connection at a time, unless the caller has lost track. The
            // task goes back, so that session recovery ends it.
            connections.with(from, |connection| connection.shelter(&stray));
            return Err(Failure::BufferRevoked);
        };
        result?;
    }
    Ok(())
}
