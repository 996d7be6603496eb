// SPDX-License-Identifier: GPL-2.0

//! The session's command window (RFC 7143, section 4.2.2.1).

use crate::serial::CmdSn;

/// The numbers that the target lets a session use. All of its connections share one.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    next: CmdSn,
    expected: CmdSn,
    max: CmdSn,
}

/// The target acknowledged a command that was never sent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Unsent;

impl Window {
    /// A window that is closed until the target opens it.
    pub const fn closed_at(next: CmdSn) -> Self {
        Self {
            next,
            expected: next,
            max: next.previous(),
        }
    }

    /// The number that an immediate PDU carries.
    pub(crate) fn current(&self) -> CmdSn {
        self.next
    }

    /// The first number that the target has not acknowledged.
    pub(crate) fn expected(&self) -> CmdSn {
        self.expected
    }

    pub(crate) fn is_open(&self) -> bool {
        self.next == self.max || self.next.precedes(self.max)
    }

    pub(crate) fn is_acknowledged(&self, number: CmdSn) -> bool {
        number.since(self.expected) >= self.next.since(self.expected)
    }

    /// Takes the next number, if the window is open.
    pub(crate) fn take(&mut self) -> Option<CmdSn> {
        let number = self.is_open().then_some(self.next)?;
        self.next = number.next();
        Some(number)
    }

    pub(crate) fn update(&mut self, expected: CmdSn, max: CmdSn) -> Result<(), Unsent> {
        if max.precedes(expected.previous()) {
            return Ok(());
        }
        if self.expected.precedes(expected) {
            if expected.since(self.expected) > self.next.since(self.expected) {
                return Err(Unsent);
            }
            self.expected = expected;
        }
        if self.max.precedes(max) {
            self.max = max;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_run_up_to_the_maximum_across_the_wrap() {
        let mut window = Window::closed_at(CmdSn(u32::MAX));
        assert_eq!(window.take(), None);
        window.update(CmdSn(u32::MAX), CmdSn(1)).unwrap();
        let taken: Vec<_> = std::iter::from_fn(|| window.take()).collect();
        assert_eq!(taken, [CmdSn(u32::MAX), CmdSn(0), CmdSn(1)]);
    }

    #[test]
    fn stale_and_inconsistent_updates_are_ignored() {
        let mut window = Window::closed_at(CmdSn(10));
        window.update(CmdSn(10), CmdSn(11)).unwrap();
        window.update(CmdSn(5), CmdSn(6)).unwrap();
        window.update(CmdSn(100), CmdSn(50)).unwrap();
        assert_eq!((window.expected, window.max), (CmdSn(10), CmdSn(11)));
    }

    #[test]
    fn only_sent_commands_can_be_acknowledged() {
        let mut window = Window::closed_at(CmdSn(10));
        window.update(CmdSn(10), CmdSn(20)).unwrap();
        let sent = window.take().unwrap();
        assert!(!window.is_acknowledged(sent));
        assert_eq!(window.update(CmdSn(12), CmdSn(20)), Err(Unsent));
        window.update(CmdSn(11), CmdSn(20)).unwrap();
        assert!(window.is_acknowledged(sent));
    }
}
