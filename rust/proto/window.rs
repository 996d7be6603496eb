// SPDX-License-Identifier: GPL-2.0

//! This module keeps the session's command window (RFC 7143, section 4.2.2.1).
//!
//! All of a session's connections use it at once, each under a lock of its own. So it is three
//! words that only ever move forward, and the caller says how they are shared.

use crate::serial::CmdSn;
use core::cell::Cell;

/// One of the window's three words.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// CmdSN.
    Next,
    /// ExpCmdSN.
    Expected,
    /// MaxCmdSN.
    Max,
}

/// Where the window's words are kept.
pub trait Numbers {
    /// Reads a word, before anything that follows.
    fn load(&self, number: Number) -> u32;

    /// Changes a word if it is still `old`, as a full barrier, and says whether it was.
    fn replace(&self, number: Number, old: u32, new: u32) -> bool;

    /// The next number, if the window is open.
    ///
    /// This and [`Self::update`] are in the trait so that each costs one indirect call at most.
    #[inline(always)]
    fn take(&self) -> Option<CmdSn> {
        loop {
            let number = CmdSn(self.load(Number::Next));
            if !admits(number, CmdSn(self.load(Number::Max))) {
                return None;
            }
            if self.replace(Number::Next, number.0, number.next().0) {
                return Some(number);
            }
        }
    }

    /// Takes a PDU's ExpCmdSN and MaxCmdSN. Returns false if it acknowledges a command that was
    /// never sent, and then takes no more as acknowledged than was sent.
    #[inline(always)]
    fn update(&self, expected: CmdSn, max: CmdSn) -> bool {
        let raise = |number, value: CmdSn| loop {
            let old = self.load(number);
            if !CmdSn(old).precedes(value) || self.replace(number, old, value.0) {
                return;
            }
        };
        if max.precedes(expected.previous()) {
            return true;
        }
        let known = CmdSn(self.load(Number::Expected));
        let mut is_possible = true;
        if known.precedes(expected) {
            let next = CmdSn(self.load(Number::Next));
            is_possible = expected.since(known) <= next.since(known);
            raise(Number::Expected, if is_possible { expected } else { next });
        }
        raise(Number::Max, max);
        is_possible
    }
}

#[inline]
fn admits(number: CmdSn, max: CmdSn) -> bool {
    number.previous().precedes(max)
}

/// The words of a session that runs on one thread.
#[derive(Debug, Default)]
pub struct LocalNumbers([Cell<u32>; 3]);

impl Numbers for LocalNumbers {
    fn load(&self, number: Number) -> u32 {
        self.0.get(number as usize).map_or(0, Cell::get)
    }

    fn replace(&self, number: Number, old: u32, new: u32) -> bool {
        let word = self.0.get(number as usize).filter(|word| word.get() == old);
        word.map(|word| word.set(new)).is_some()
    }
}

/// The numbers that the target lets a session use.
#[derive(Clone, Copy)]
pub struct Window<'a>(pub &'a dyn Numbers);

/// The target acknowledged a command that was never sent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Unsent;

impl Window<'_> {
    #[inline]
    fn get(self, number: Number) -> CmdSn {
        CmdSn(self.0.load(number))
    }

    /// Starts anew, closed until the target opens it. No connection may be using it.
    pub fn close_at(self, next: CmdSn) {
        for (number, value) in [
            (Number::Next, next),
            (Number::Expected, next),
            (Number::Max, next.previous()),
        ] {
            self.0.replace(number, self.0.load(number), value.0);
        }
    }

    /// The number that an immediate PDU carries.
    #[inline]
    pub(crate) fn current(self) -> CmdSn {
        self.get(Number::Next)
    }

    /// The first number that the target has not acknowledged.
    #[inline]
    pub(crate) fn expected(self) -> CmdSn {
        self.get(Number::Expected)
    }

    /// Whether there is a number to take.
    #[inline]
    pub fn is_open(self) -> bool {
        admits(self.current(), self.get(Number::Max))
    }

    pub(crate) fn is_acknowledged(self, number: CmdSn) -> bool {
        let expected = self.expected();
        number.since(expected) >= self.current().since(expected)
    }

    /// Takes the next number, if the window is open.
    #[inline]
    pub(crate) fn take(self) -> Option<CmdSn> {
        self.0.take()
    }

    #[inline]
    pub(crate) fn update(self, expected: CmdSn, max: CmdSn) -> Result<(), Unsent> {
        self.0.update(expected, max).then_some(()).ok_or(Unsent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    fn closed_at(next: u32) -> Window<'static> {
        let window = Window(Box::leak(Box::<LocalNumbers>::default()));
        window.close_at(CmdSn(next));
        window
    }

    #[test]
    fn numbers_run_up_to_the_maximum_across_the_wrap() {
        let window = closed_at(u32::MAX);
        assert_eq!(window.take(), None);
        window.update(CmdSn(u32::MAX), CmdSn(1)).unwrap();
        let taken: Vec<_> = std::iter::from_fn(|| window.take()).collect();
        assert_eq!(taken, [CmdSn(u32::MAX), CmdSn(0), CmdSn(1)]);
    }

    #[test]
    fn stale_and_inconsistent_updates_are_ignored() {
        let window = closed_at(10);
        window.update(CmdSn(10), CmdSn(11)).unwrap();
        window.update(CmdSn(5), CmdSn(6)).unwrap();
        window.update(CmdSn(100), CmdSn(50)).unwrap();
        assert_eq!(
            (window.expected(), window.get(Number::Max)),
            (CmdSn(10), CmdSn(11))
        );
    }

    #[test]
    fn only_sent_commands_can_be_acknowledged() {
        let window = closed_at(10);
        window.update(CmdSn(10), CmdSn(20)).unwrap();
        let sent = window.take().unwrap();
        assert!(!window.is_acknowledged(sent));
        assert_eq!(window.update(CmdSn(12), CmdSn(20)), Err(Unsent));
        assert!(window.is_acknowledged(sent));
        assert_eq!(window.expected(), CmdSn(11));
        assert!(!window.is_acknowledged(window.take().unwrap()));
    }

    impl Numbers for [AtomicU32; 3] {
        fn load(&self, number: Number) -> u32 {
            self[number as usize].load(SeqCst)
        }

        fn replace(&self, number: Number, old: u32, new: u32) -> bool {
            // This widens the gap in which another thread can get ahead.
            std::thread::yield_now();
            let word = &self[number as usize];
            word.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
        }
    }

    #[test]
    fn threads_take_each_number_once() {
        let numbers = [0, 0, 3].map(AtomicU32::new);
        let take_some = || {
            let window = Window(&numbers);
            let one = |_| {
                let number = window.take().expect("each thread reopens the window");
                window.update(number.next(), CmdSn(number.0 + 4)).unwrap();
                number.0
            };
            (0..100).map(one).collect::<Vec<_>>()
        };
        let mut taken = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(take_some));
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        taken.sort();
        assert_eq!(taken, (0..400).collect::<Vec<_>>());
    }
}
