// SPDX-License-Identifier: GPL-2.0

//! Counts the writes that were given up without an answer, for each volume of this machine.
//!
//! All sessions share one table, because dm-multipath retries a write on another session.

use crate::time::Instant;

/// How many [`LossEntry`]s the table should have.
pub const LOSS_ENTRIES: usize = 4096;

/// How many entries from its own a volume may stand.
const MAX_DISTANCE: usize = 32;

/// How often a volume's writes were given up without an answer, by any session of this machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    /// All of them, wrapping.
    pub(crate) counted: u32,
    /// How many of those some session has waited out.
    pub(crate) settled: u32,
    /// Until then, a login may yet show the latest of them to be over. No path acts on them before.
    pub(crate) awaited_until: Instant,
}

/// A place in the table. A volume takes one at its first lost write, and keeps it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossEntry {
    key: Option<u64>,
    losses: Losses,
}

/// Runs `action` on the counts of the volume with this key.
///
/// When thousands of volumes have lost writes, one may find no room and then shares the count of
/// another. Each of the two then waits for the other's writes too, which is needless but safe. What
/// has been waited out is not shared, because that says nothing of the other volume's writes.
pub(crate) fn visit<R>(
    table: &mut [LossEntry],
    key: u64,
    action: impl FnOnce(&mut Losses) -> R,
) -> Option<R> {
    let length = table.len();
    let place = |distance| (key as usize).wrapping_add(distance).checked_rem(length);
    let is_available = |&place: &usize| {
        table
            .get(place)
            .is_some_and(|entry| entry.key.is_none_or(|own| own == key))
    };
    let found = (0..MAX_DISTANCE).filter_map(place).find(is_available);
    let entry = table.get_mut(found.or(place(0))?)?;
    let owners = found
        .is_none()
        .then(|| core::mem::take(&mut entry.losses.settled));
    let result = action(&mut entry.losses);
    entry.losses.settled = owners.unwrap_or(entry.losses.settled);
    if entry.losses != Losses::default() {
        entry.key.get_or_insert(key);
    }
    Some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(table: &mut [LossEntry], key: u64, count: u32) -> u32 {
        let add = |losses: &mut Losses| {
            losses.counted += count;
            losses.counted
        };
        visit(table, key, add).unwrap()
    }

    #[test]
    fn volumes_whose_keys_collide_keep_their_own_counts() {
        let mut table = vec![LossEntry::default(); LOSS_ENTRIES];
        let [first, second] = [7, 7 + LOSS_ENTRIES as u64];
        assert_eq!(add(&mut table, second, 0), 0);
        assert_eq!(add(&mut table, first, 1), 1);
        assert_eq!(add(&mut table, second, 0), 0);
        assert_eq!(add(&mut table, second, 2), 2);
        assert_eq!(add(&mut table, first, 0), 1);
    }

    #[test]
    fn a_full_table_shares_counts_and_loses_none() {
        let mut table = [LossEntry::default(); 2];
        assert_eq!([0, 1, 2].map(|key| add(&mut table, key, 1)), [1, 1, 2]);
        assert_eq!(add(&mut table, 2, 0), 2);
        let mut settle = |key, count| {
            visit(&mut table, key, |one| {
                core::mem::replace(&mut one.settled, count)
            })
            .unwrap()
        };
        assert_eq!([settle(0, 1), settle(2, 2), settle(0, 1)], [0, 0, 1]);
    }
}
