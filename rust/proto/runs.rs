// SPDX-License-Identifier: GPL-2.0

//! This module keeps sets and queues of ranges in a pool that all of a connection's tasks share.
//!
//! Data that arrives in order needs no node at all, so a task stays small, and yet one task can
//! have hundreds of holes or R2Ts. A full pool is an error, never an allocation.

use crate::failure::Failure;
use core::ops::Range;

/// Bounds the walk along one set, which happens under the connection's lock.
const MAX_RUNS_IN_SET: u32 = 1024;

/// An index into the pool. Any value past its end stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RunIndex(u16);

impl RunIndex {
    const NONE: Self = Self(u16::MAX);
}

impl Default for RunIndex {
    fn default() -> Self {
        Self::NONE
    }
}

/// One node of the pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    pub(crate) start: u32,
    pub(crate) end: u32,
    pub(crate) tag: u32,
    next: RunIndex,
}

/// Which nodes of a pool are free: those on a list, and all from `untouched` on.
#[derive(Debug, Default)]
pub(crate) struct FreeRuns {
    list: RunIndex,
    untouched: u16,
}

pub(crate) struct Pool<'a> {
    pub(crate) nodes: &'a mut [Run],
    pub(crate) free: &'a mut FreeRuns,
}

impl Pool<'_> {
    /// See `Connection::aside`.
    #[inline(always)]
    pub(crate) fn aside(&mut self) -> Pool<'_> {
        Pool {
            nodes: self.nodes,
            free: self.free,
        }
    }

    #[inline]
    fn get(&self, link: RunIndex) -> Option<Run> {
        self.nodes.get(usize::from(link.0)).copied()
    }

    #[inline]
    fn edit(&mut self, link: RunIndex, change: impl FnOnce(&mut Run)) {
        self.nodes.get_mut(usize::from(link.0)).map(change);
    }

    fn allocate(
        &mut self,
        range: Range<u32>,
        tag: u32,
        next: RunIndex,
    ) -> Result<RunIndex, Failure> {
        let link = match self.get(self.free.list) {
            Some(node) => core::mem::replace(&mut self.free.list, node.next),
            None if usize::from(self.free.untouched) < self.nodes.len() => {
                let link = RunIndex(self.free.untouched);
                self.free.untouched = link.0.checked_add(1).ok_or(Failure::TooFragmented)?;
                link
            }
            None => return Err(Failure::TooFragmented),
        };
        let Range { start, end } = range;
        let run = Run {
            start,
            end,
            tag,
            next,
        };
        self.edit(link, |node| *node = run);
        Ok(link)
    }

    /// Unlinks and frees the node that `head` points to.
    #[inline]
    fn pop(&mut self, head: &mut RunIndex) -> Option<Run> {
        let node = self.get(*head)?;
        let rest = core::mem::replace(&mut self.free.list, *head);
        self.edit(*head, |node| node.next = rest);
        *head = node.next;
        Some(node)
    }

    fn walk(&self, head: RunIndex) -> impl Iterator<Item = Run> + '_ {
        core::iter::successors(self.get(head), |node| self.get(node.next))
    }
}

/// A set of numbers: `0..prefix`, and a sorted list of runs that touch neither it nor each other.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunSet {
    prefix: u32,
    head: RunIndex,
}

impl RunSet {
    /// The first number that is missing.
    pub(crate) fn prefix(&self) -> u32 {
        self.prefix
    }

    #[inline]
    pub(crate) fn has_holes(&self) -> bool {
        self.head != RunIndex::NONE
    }

    /// The runs above the prefix.
    pub(crate) fn runs<'a>(&self, pool: &'a Pool<'_>) -> impl Iterator<Item = Range<u32>> + 'a {
        pool.walk(self.head).map(|run| run.start..run.end)
    }

    pub(crate) fn covers(&self, pool: &Pool<'_>, range: Range<u32>) -> bool {
        let contains = |run: Run| run.start <= range.start && range.end <= run.end;
        range.end <= self.prefix || pool.walk(self.head).any(contains)
    }

    pub(crate) fn overlaps(&self, pool: &Pool<'_>, range: Range<u32>) -> bool {
        let shares = |start: u32, end: u32| start.max(range.start) < end.min(range.end);
        shares(0, self.prefix) || pool.walk(self.head).any(|run| shares(run.start, run.end))
    }

    #[inline]
    pub(crate) fn insert(&mut self, pool: &mut Pool<'_>, range: Range<u32>) -> Result<(), Failure> {
        if range.start > self.prefix || self.has_holes() {
            return self.insert_among_holes(&mut pool.aside(), range);
        }
        self.prefix = self.prefix.max(range.end);
        Ok(())
    }

    #[cold]
    fn insert_among_holes(
        &mut self,
        pool: &mut Pool<'_>,
        range: Range<u32>,
    ) -> Result<(), Failure> {
        if range.is_empty() {
            return Ok(());
        }
        if range.start <= self.prefix {
            self.prefix = absorb(pool, &mut self.head, self.prefix.max(range.end));
            return Ok(());
        }
        let (before, mut rest) = self.split_before(pool, range.start)?;
        let following = pool.get(rest);
        let start = following.map_or(range.start, |run| run.start.min(range.start));
        let end = absorb(pool, &mut rest, range.end);
        // If this fails, nothing was absorbed: that would have freed a node.
        let link = pool.allocate(start..end, 0, rest)?;
        self.attach(pool, before, link);
        Ok(())
    }

    #[inline]
    pub(crate) fn remove(&mut self, pool: &mut Pool<'_>, range: Range<u32>) -> Result<(), Failure> {
        match range.is_empty() || (range.start >= self.prefix && !self.has_holes()) {
            true => Ok(()),
            false => self.cut_out(&mut pool.aside(), range),
        }
    }

    #[cold]
    fn cut_out(&mut self, pool: &mut Pool<'_>, range: Range<u32>) -> Result<(), Failure> {
        if range.end < self.prefix {
            self.head = pool.allocate(range.end..self.prefix, 0, self.head)?;
        }
        self.prefix = self.prefix.min(range.start);
        let (mut before, mut rest) = self.split_before(pool, range.start)?;
        if let Some(run) = pool.get(rest).filter(|run| run.start < range.start) {
            let next = match range.end < run.end {
                true => pool.allocate(range.end..run.end, 0, run.next)?,
                false => run.next,
            };
            pool.edit(rest, |run| run.end = range.start);
            (before, rest) = (rest, next);
        }
        while pool.get(rest).is_some_and(|run| run.end <= range.end) {
            pool.pop(&mut rest);
        }
        pool.edit(rest, |run| run.start = run.start.max(range.end));
        self.attach(pool, before, rest);
        Ok(())
    }

    /// Makes the set `0..prefix`.
    #[inline]
    pub(crate) fn reset(&mut self, pool: &mut Pool<'_>, prefix: u32) {
        while pool.pop(&mut self.head).is_some() {}
        self.prefix = prefix;
    }

    /// The last run that ends before `position`, and the one after it.
    fn split_before(
        &self,
        pool: &Pool<'_>,
        position: u32,
    ) -> Result<(RunIndex, RunIndex), Failure> {
        let (mut before, mut rest) = (RunIndex::NONE, self.head);
        for _ in 0..MAX_RUNS_IN_SET {
            match pool.get(rest) {
                Some(run) if run.end < position => (before, rest) = (rest, run.next),
                _ => return Ok((before, rest)),
            }
        }
        Err(Failure::TooFragmented)
    }

    fn attach(&mut self, pool: &mut Pool<'_>, before: RunIndex, rest: RunIndex) {
        match before {
            RunIndex::NONE => self.head = rest,
            _ => pool.edit(before, |run| run.next = rest),
        }
    }
}

/// Frees the leading runs that a run ending at `end` reaches, and returns their joint end.
fn absorb(pool: &mut Pool<'_>, head: &mut RunIndex, mut end: u32) -> u32 {
    while let Some(run) = pool.get(*head).filter(|run| run.start <= end) {
        end = end.max(run.end);
        pool.pop(head);
    }
    end
}

/// Tagged ranges, first in, first out.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunQueue {
    head: RunIndex,
    tail: RunIndex,
}

impl RunQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.head == RunIndex::NONE
    }

    pub(crate) fn push(
        &mut self,
        pool: &mut Pool<'_>,
        range: Range<u32>,
        tag: u32,
    ) -> Result<(), Failure> {
        let link = pool.allocate(range, tag, RunIndex::NONE)?;
        match self.head {
            RunIndex::NONE => self.head = link,
            _ => pool.edit(self.tail, |run| run.next = link),
        }
        self.tail = link;
        Ok(())
    }

    #[inline]
    pub(crate) fn pop(&mut self, pool: &mut Pool<'_>) -> Option<Run> {
        pool.pop(&mut self.head)
    }

    #[inline]
    pub(crate) fn clear(&mut self, pool: &mut Pool<'_>) {
        while self.pop(pool).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::TestRunner};

    #[test]
    fn a_set_agrees_with_a_bitmap_and_returns_its_nodes() {
        let edits = vec((any::<bool>(), 0u32..60, 0u32..12), 0..60);
        let check = |edits: Vec<(bool, u32, u32)>| {
            let (mut nodes, mut free) = ([Run::default(); 40], FreeRuns::default());
            let mut pool = Pool {
                nodes: &mut nodes,
                free: &mut free,
            };
            let (mut set, mut model) = (RunSet::default(), [false; 80]);
            for (insert, start, length) in edits {
                match insert {
                    true => set.insert(&mut pool, start..start + length).unwrap(),
                    false => set.remove(&mut pool, start..start + length).unwrap(),
                }
                model[start as usize..][..length as usize].fill(insert);
                let prefix = model.iter().position(|&present| !present).unwrap();
                prop_assert_eq!(set.prefix() as usize, prefix);
                prop_assert_eq!(set.has_holes(), model[prefix..].contains(&true));
                for (at, width) in (0..75).flat_map(|at| [(at, 1), (at, 4)]) {
                    let expected = !model[at as usize..][..width as usize].contains(&false);
                    prop_assert_eq!(set.covers(&pool, at..at + width), expected);
                    let expected = model[at as usize..][..width as usize].contains(&true);
                    prop_assert_eq!(set.overlaps(&pool, at..at + width), expected);
                }
            }
            set.reset(&mut pool, 0);
            prop_assert_eq!(
                pool.walk(pool.free.list).count(),
                pool.free.untouched.into()
            );
            Ok(())
        };
        TestRunner::deterministic().run(&edits, check).unwrap();
    }

    #[test]
    fn a_queue_keeps_order_and_refuses_when_the_pool_is_full() {
        let (mut nodes, mut free) = ([Run::default(); 2], FreeRuns::default());
        let mut pool = Pool {
            nodes: &mut nodes,
            free: &mut free,
        };
        let mut queue = RunQueue::default();
        queue.push(&mut pool, 0..1, 7).unwrap();
        queue.push(&mut pool, 0..1, 8).unwrap();
        assert_eq!(queue.push(&mut pool, 0..1, 9), Err(Failure::TooFragmented));
        assert_eq!(queue.pop(&mut pool).unwrap().tag, 7);
        queue.push(&mut pool, 0..1, 9).unwrap();
        let rest: Vec<_> = std::iter::from_fn(|| queue.pop(&mut pool))
            .map(|run| run.tag)
            .collect();
        assert_eq!(rest, [8, 9]);
    }
}
