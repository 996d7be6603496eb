// SPDX-License-Identifier: GPL-2.0

//! This module counts the writes that a lost session has left without an answer, so that all paths
//! to their volume wait for them.
//!
//! Where ORDERED commands work, each path waits such writes out by itself. On LIO only the lost
//! session's next login does that for certain, so the other paths wait for that login while there is
//! hope of it. Without it they reset the volume, which waits for the commands of a connection that
//! LIO has not yet found to be lost.

use super::{find, Gate, GateContext, Unit};
use crate::{
    failure::Failure,
    host::Host,
    product::Fence,
    time::{Instant, Millis},
};

/// How often a reset is tried before the other checks go on without it.
pub(super) const RESETS: u8 = 3;

/// How long the other paths wait for a login to reach the target. It covers DefaultTime2Wait.
const HOPE: Millis = Millis::from_secs(5);

/// A login that has been at the target for this long is taken to be waiting for the lost writes.
const HELD_UP: Millis = Millis(250);

/// How long the other paths wait in all, because a broken portal can hold a login up too.
const LONGEST_WAIT: Millis = Millis::from_secs(180);

/// Nothing is taken back this close to the end of the wait, when another path may be acting on it.
const MARGIN: Millis = Millis(500);

#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    lost_at: Instant,
    until: Instant,
    /// When the current login was first seen at the target.
    login_since: Option<Instant>,
}

impl Wait {
    fn is_on(&self, now: Instant) -> bool {
        now.after(MARGIN) < self.until
    }
}

fn count(unit: &mut Unit, host: &dyn Host) {
    unit.own_losses = unit.own_losses.saturating_add(1);
    host.count_loss(unit.key());
}

/// Has the other paths to a volume wait for this session's login, at least until then.
fn await_login(unit: &Unit, host: &dyn Host, until: Instant) {
    host.edit_losses(unit.key(), |losses| {
        losses.awaited_until = losses.awaited_until.max(until)
    });
}

/// This many of a volume's losses have been waited out.
pub(super) fn settle(unit: &mut Unit, host: &dyn Host, count: u32) {
    unit.settled_losses = count;
    host.edit_losses(unit.key(), |losses| losses.settled = count);
}

fn with_lost_writes(units: &mut [Unit]) -> impl Iterator<Item = &mut Unit> {
    units.iter_mut().filter(|unit| unit.own_losses > 0)
}

impl Gate {
    /// The session is lost. This comes before its tasks end.
    pub(crate) fn handle_loss(&mut self, cx: &mut GateContext<'_>) {
        // A target that has fallen silent has not seen the loss, and would not see the login either.
        let is_awaited = cx.features.habits().fence == Fence::Reinstatement
            && cx.loss != Some(Failure::PingTimeout);
        self.wait = is_awaited.then(|| Wait {
            lost_at: cx.now,
            until: cx.now.after(HOPE),
            login_since: None,
        });
        cx.host.each(|connection| {
            for command in connection.unanswered_writes() {
                if let Some(unit) = find(cx.units, command.lun).filter(|unit| unit.own_losses == 0)
                {
                    self.wait
                        .inspect(|wait| await_login(unit, cx.host, wait.until));
                    count(unit, cx.host);
                }
            }
        });
        self.weigh_loss(cx);
        cx.host.advance_generation();
    }

    /// Keeps the other paths waiting while the target holds this session's login up.
    pub(super) fn prolong_wait(&mut self, cx: &mut GateContext<'_>) {
        let Some(wait) = self.wait.as_mut().filter(|wait| wait.is_on(cx.now)) else {
            return;
        };
        let is_logging_in = cx.host.any(|connection| connection.is_logging_in());
        wait.login_since = is_logging_in.then(|| wait.login_since.unwrap_or(cx.now));
        let is_held_up = |since| cx.now.since(since) >= HELD_UP;
        if wait.login_since.is_some_and(is_held_up) {
            wait.until = cx.now.after(HOPE).min(wait.lost_at.after(LONGEST_WAIT));
            with_lost_writes(cx.units).for_each(|unit| await_login(unit, cx.host, wait.until));
        }
    }

    /// Packets of the lost session have left this machine only now. Their writes may have reached the
    /// target after another path to the volume has waited for the loss, so that has to wait again.
    pub(crate) fn handle_late_writes(cx: &mut GateContext<'_>) {
        for unit in cx.units.iter_mut() {
            if unit.own_losses > 0 {
                count(unit, cx.host);
            }
            if core::mem::take(&mut unit.has_old_session) {
                cx.host.count_loss(unit.key());
            }
        }
        cx.host.advance_generation();
    }

    /// A leading login has succeeded, and its connection is about to take commands. `is_reinstated`
    /// is false if the target may still have the session before it.
    pub(crate) fn handle_login(&mut self, cx: &mut GateContext<'_>, is_reinstated: bool) {
        let habits = cx.features.habits();
        let is_awaited = self.wait.take().is_some_and(|wait| wait.is_on(cx.now));
        cx.units.iter_mut().for_each(|unit| unit.is_suspect = true);
        for unit in with_lost_writes(cx.units) {
            let own = core::mem::take(&mut unit.own_losses);
            unit.has_old_session |= !is_reinstated;
            match habits.fence {
                Fence::Reinstatement if is_reinstated && is_awaited => {
                    cx.host.edit_losses(unit.key(), |losses| {
                        losses.counted = losses.counted.wrapping_sub(own)
                    })
                }
                Fence::Reinstatement if is_reinstated => {
                    settle(unit, cx.host, unit.settled_losses.wrapping_add(own))
                }
                Fence::Reinstatement | Fence::UnitReset => {}
                Fence::OrderedTask => {
                    // The other paths to the volume pause once more, because tgt lets their commands
                    // overtake an ORDERED one for as long as they keep coming.
                    cx.host.count_loss(unit.key());
                    if !(is_reinstated || habits.crashes_on_reset_behind_barrier) {
                        unit.resets_left = RESETS;
                    }
                }
            }
        }
        cx.host.advance_generation();
    }
}
