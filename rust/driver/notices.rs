// SPDX-License-Identifier: GPL-2.0

//! Tells the user, once each, what a session has learnt of its target and its disks.

use crate::{abi::Event, session::Session};
use proto::{departure::Departures, feature::FeatureSet, gate::Gate};

/// What has been logged.
#[derive(Default)]
pub(crate) struct Notices {
    departures: Departures,
    withheld: FeatureSet,
}

impl Session {
    /// Task context, with no lock but `control` held.
    pub(crate) fn give_notices(&self, logged: &mut Notices) {
        for lane in self.lanes() {
            let kinds = lane.core.lock().state.stats().kinds_of_departure();
            for kind in kinds.iter().filter(|&kind| logged.departures.insert(kind)) {
                self.notice(format_args!(
                    "the target departs from RFC 7143, and the session goes on: {} ({})",
                    kind.meaning(),
                    kind.name()
                ));
            }
        }
        while self.log_withheld_feature(logged).is_some() {}
        while self.announce_change_of_volume().is_some() {}
    }

    fn log_withheld_feature(&self, logged: &mut Notices) -> Option<()> {
        let is_new = |&(feature, _): &_| !logged.withheld.contains(feature);
        let (feature, cause) = self.hub.lock().bundle.features().causes().find(is_new)?;
        logged.withheld = logged.withheld.with(feature);
        self.notice(format_args!("{feature}: {cause}"));
        Some(())
    }

    fn announce_change_of_volume(&self) -> Option<()> {
        let (lun, is_replaced) = Gate::poll_news(&mut self.hub.lock().units)?;
        let number = lun.to_linux();
        if is_replaced {
            self.notice(format_args!(
                "LUN {number} has become another volume: its disk fails all I/O until the old \
                 volume is back. Delete the disk and scan to get the new one"
            ));
            self.announce_disk(Event::DiskReplaced, number);
        } else {
            self.notice(format_args!("LUN {number} has its own volume again"));
            self.announce_disk(Event::DiskReturned, number);
        }
        self.have_watched(lun, is_replaced);
        Some(())
    }
}
