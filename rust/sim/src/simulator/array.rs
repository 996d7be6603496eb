// SPDX-License-Identifier: GPL-2.0

//! Models what happens behind the target's portals: a slow backend, redirects, and LUNs that are
//! reused.

use super::{network::Socket, scenario::one_of, World};
use crate::{initiator::portal, target::Notice};
use proto::command::Lun;
use rand::Rng;

/// Somebody else's volume.
const FOREIGN: u16 = 9;

const HOLDS_PER_RUN: u32 = 4;
const REMAPS_PER_RUN: u32 = 3;

/// From less than a reconnect to more than any of the initiator's timeouts.
const HOLD_MS: [u64; 5] = [300, 4000, 12_000, 45_000, 400_000];

#[derive(Clone, Copy, Default)]
enum Mapping {
    #[default]
    Own,
    /// The LUN has led nowhere since then.
    Nothing(u16, u64),
    /// It leads to the foreign volume until then.
    Foreign(u16, u64),
}

#[derive(Default)]
pub struct Array {
    holds: u32,
    remaps: u32,
    mapping: Mapping,
}

impl World {
    pub(super) fn run_array(&mut self, sockets: &[Socket]) {
        self.check_foreign_volume();
        self.continue_remap(sockets);
        if self.is_calm() || !self.rng.gen_ratio(1, 15) {
            return;
        }
        match self.rng.gen_range(0..3) {
            0 if self.scenario.has_holds && self.array.holds < HOLDS_PER_RUN => {
                self.array.holds += 1;
                let time = one_of(&mut self.rng, &HOLD_MS);
                self.log(|| format!("the backend holds the next write for {time} ms"));
                (self.target.options.holds, self.target.options.hold_ms) = (1, time);
            }
            1 if self.scenario.has_redirects => {
                let group = self.rng.gen_range(1..=3);
                let redirect = (group != 1).then_some((1, portal(group)));
                self.target.options.redirects = redirect.into_iter().collect();
            }
            2 if self.scenario.has_remaps && self.array.remaps < REMAPS_PER_RUN => {
                self.begin_remap()
            }
            _ => {}
        }
    }

    fn begin_remap(&mut self) {
        let lun = self.rng.gen_range(0..2);
        // With nothing behind the gate, a run is to show what the audit finds.
        let is_fair = self.initiator.knows_volume(Lun::from_linux(lun.into()))
            || self.scenario.initiator.disks.is_empty();
        if !matches!(self.array.mapping, Mapping::Own) || !is_fair {
            return;
        }
        self.array.remaps += 1;
        if self.rng.gen() {
            self.log(|| "the target restarts".into());
            self.target.restart(self.now);
            return self.map_foreign(lun);
        }
        let notices = [Notice::Nothing, Notice::UnitAttention, Notice::AsyncMessage];
        let notice = one_of(&mut self.rng, &notices);
        self.log(|| format!("LUN {lun} is unmapped, with {notice:?}"));
        self.target.remap(lun, None, notice);
        self.array.mapping = Mapping::Nothing(lun, self.now);
    }

    fn map_foreign(&mut self, lun: u16) {
        self.log(|| format!("LUN {lun} leads to another volume"));
        self.target.remap(lun, Some(FOREIGN), Notice::Nothing);
        self.array.mapping = Mapping::Foreign(lun, self.now + self.rng.gen_range(500..6000));
    }

    /// No initiator can call back a write that it sent before it could know, so the LUN is reused
    /// only when none of those is left.
    fn continue_remap(&mut self, sockets: &[Socket]) {
        let has_leftovers = |socket: &Socket| {
            socket.cid.is_none() && socket.id.is_some() && !socket.to_target.flights.is_empty()
        };
        match self.array.mapping {
            Mapping::Nothing(lun, since)
                if self.workload.has_noticed_absence(lun, since)
                    && !sockets.iter().any(has_leftovers) =>
            {
                self.map_foreign(lun)
            }
            Mapping::Foreign(lun, until) if self.now >= until => {
                self.log(|| format!("LUN {lun} has its own volume again"));
                self.target.remap(lun, Some(lun), Notice::Nothing);
                self.array.mapping = Mapping::Own;
            }
            _ => {}
        }
    }

    /// Lets every write land that still can, and only then looks at the volumes.
    pub(super) fn audit_volumes(&mut self) {
        self.target.let_go();
        self.check_foreign_volume();
        self.workload.check_media(&self.target);
    }

    fn check_foreign_volume(&self) {
        let is_written = self.target.report.writes_by_volume.contains_key(&FOREIGN);
        assert!(!is_written, "a write has reached another volume");
    }
}
