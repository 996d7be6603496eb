// SPDX-License-Identifier: GPL-2.0

//! Decides which real target a seed imitates, and which faults of real arrays it has.

use super::{one_of, Scenario};
use crate::target::{Habit, Kind, Naming};
use rand::Rng;

/// None of these may cost a login.
const HARMLESS: [Habit; 9] = [
    Habit::EchoesStatSn,
    Habit::RepeatsLoginStatSn,
    Habit::CountsPings,
    Habit::WrongResidual,
    Habit::NoSense,
    Habit::ZeroIsid,
    Habit::NoTimeToWait,
    Habit::TransitsUnasked,
    Habit::RedeclaresSegment,
];

/// Each of these costs a feature.
const FAILINGS: [Habit; 3] = [
    Habit::ClosesOnTaskReporting,
    Habit::NeedsCmdSnOrder,
    Habit::BreaksOnSnack,
];

/// What a backend does with the writes of a task that is gone. Each leaves some way to wait for them.
const BACKENDS: [&[Habit]; 5] = [
    &[],
    &[Habit::LeavesWrites],
    &[Habit::LeavesWrites, Habit::AbortsEarly],
    &[Habit::WaitsForWrites],
    &[Habit::WaitsForWrites, Habit::RefusesOrdered],
];

impl Scenario {
    pub(super) fn imitate(&mut self, rng: &mut impl Rng) {
        let target = &mut self.target;
        if rng.gen_ratio(3, 5) {
            target.like = Some(one_of(rng, &Kind::ALL));
        } else {
            target
                .habits
                .extend(HARMLESS.into_iter().filter(|_| rng.gen_ratio(1, 4)));
            target
                .habits
                .extend(FAILINGS.into_iter().filter(|_| rng.gen_ratio(1, 8)));
            target.habits.extend(one_of(rng, &BACKENDS));
            target.naming = one_of(
                rng,
                &[Naming::Designator, Naming::SerialNumber, Naming::Nothing],
            );
        }
        // Above level 0 a ping's ExpCmdSN names the command to send again, and a wrong one cannot be
        // told from a right one. gotgt, which has the habit, grants only level 0.
        if target.has(Habit::CountsPings) {
            target.recovery_level = 0;
        }
        // Nothing repeats a tape's command, but the workload does.
        target.is_tape = false;
        target.declares_group = true;
        self.has_remaps =
            target.naming != Naming::Nothing && !target.has(Habit::NoSense) && rng.gen_ratio(1, 3);
        if self.has_fence() {
            (self.has_holds, self.has_redirects) = (rng.gen(), rng.gen_ratio(1, 3));
            self.has_cuts |= self.has_holds || self.has_redirects;
        } else {
            self.target.latency_ms = 0;
        }
        self.has_stalls &= self.can_end_old_session();
    }

    /// Whether an initiator has any way to wait for a write that it has lost.
    fn has_fence(&self) -> bool {
        !self.target.has(Habit::NeverReinstates)
    }

    /// Whether the next login is sure to end the old session. If not, nothing can stop a write that
    /// the network delivers later still.
    pub(in crate::simulator) fn can_end_old_session(&self) -> bool {
        self.has_fence()
            && !self.has_redirects
            && !self.target.has(Habit::ReinstatesInSecurityStage)
    }

    /// Whether the target ends sessions over a feature that it has agreed to.
    pub(in crate::simulator) fn has_failing(&self) -> bool {
        FAILINGS.into_iter().any(|habit| self.target.has(habit))
    }
}
