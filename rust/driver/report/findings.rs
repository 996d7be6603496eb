// SPDX-License-Identifier: GPL-2.0

//! Describes what a session has learnt of its target and its disks.

use super::fields::put_words;
use crate::{
    abi::{departure, session, withheld},
    state::SessionState,
};
use kernel::prelude::*;
use proto::departure::Departure;
use sys::netlink::GenlMessage;

/// A reply has to fit one message.
const MAX_LUNS: usize = 64;

#[inline(never)]
pub(super) fn put_findings(out: &GenlMessage, state: &SessionState) -> Result {
    let features = *state.slow_path.lock().machine.features();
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
    put_departures(out, state)?;
    let slow_path = state.slow_path.lock();
    let replaced = slow_path.disks.iter().filter(|unit| unit.is_replaced());
    Iterator::zip(0..MAX_LUNS, replaced)
        .try_for_each(|(_, unit)| out.uint(session::REPLACED_LUNS, unit.lun().to_linux()))?;
    let missing = slow_path.disks.iter().filter(|unit| unit.is_missing);
    Iterator::zip(0..MAX_LUNS, missing)
        .try_for_each(|(_, unit)| out.uint(session::MISSING_LUNS, unit.lun().to_linux()))
}

fn put_departures(out: &GenlMessage, state: &SessionState) -> Result {
    let mut counts = [0u64; Departure::ALL.len()];
    for datamover in state.all_datamovers() {
        let mut guarded = datamover.lock();
        for (count, kind) in counts.iter_mut().zip(Departure::ALL) {
            *count = count.wrapping_add(guarded.state.stats().departures(kind));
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
