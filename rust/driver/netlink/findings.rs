// SPDX-License-Identifier: GPL-2.0

//! Describes what a session has learnt of its target and its disks.

use crate::{
    abi::{self, departure, session, withheld},
    session::Session,
    settings,
};
use core::fmt::Display;
use kernel::prelude::*;
use proto::{departure::Departure, text::Writer};
use sys::netlink::GenlMessage as Message;

/// A reply has to fit one message.
const MAX_REPLACED_LUNS: usize = 64;

fn put_words(out: &Message, attribute: abi::Attribute, words: impl Display) -> Result {
    let mut buffer = [0; 192];
    let mut text = Writer::new(&mut buffer);
    settings::show(words, &mut text)?;
    out.text(attribute, text.text())
}

impl Session {
    #[inline(never)]
    pub(super) fn put_findings(&self, out: &Message) -> Result {
        let features = *self.hub.lock().bundle.features();
        if let Some(product) = features.product() {
            put_words(out, session::PRODUCT, product)?;
        }
        for (feature, cause) in features.causes() {
            out.nest(session::WITHHELD, || {
                out.text(withheld::NAME, feature.name().as_bytes())?;
                put_words(out, withheld::EFFECT, feature)?;
                put_words(out, withheld::REASON, cause)
            })?;
        }
        self.put_departures(out)?;
        let hub = self.hub.lock();
        let replaced = hub.units.iter().filter(|unit| unit.is_replaced());
        Iterator::zip(0..MAX_REPLACED_LUNS, replaced)
            .try_for_each(|(_, unit)| out.uint(session::REPLACED_LUNS, unit.lun().to_linux()))
    }

    fn put_departures(&self, out: &Message) -> Result {
        let mut counts = [0u64; Departure::ALL.len()];
        for lane in self.lanes() {
            let mut core = lane.core.lock();
            for (count, kind) in counts.iter_mut().zip(Departure::ALL) {
                *count = count.wrapping_add(core.state.stats().departures(kind));
            }
        }
        let seen = counts.into_iter().zip(Departure::ALL);
        seen.filter(|&(count, _)| count > 0)
            .try_for_each(|(count, kind)| {
                out.nest(session::DEPARTURES, || {
                    out.text(departure::NAME, kind.name().as_bytes())?;
                    out.text(departure::MEANING, kind.meaning().as_bytes())?;
                    out.uint(departure::COUNT, count)
                })
            })
    }
}
