// SPDX-License-Identifier: GPL-2.0

//! This module holds what a connection does differently over RDMA (RFC 7145, sections 7.3 and 8).
//!
//! The send queue stands in for TCP's outgoing stream: each entry has a position, and
//! [`Clock::acked`] is that of the last one that has completed. So a command whose key we
//! invalidate drains just like a write whose pages TCP still has.

use super::{table::Queue, Clock, Connection, Phase, Sink};
use crate::{
    command::{Direction, Outcome, TaskId},
    failure::Failure,
    iser::{Fault, Invalidated, Unmapped, Work, ALLOWANCE},
    itt::Itt,
    pdu::{iser::Region, opcode, Bhs, Outbound, NO_TTT},
    serial::{CmdSn, StatSn},
    task::Task,
    usize_from,
};

/// An unexpected PDU of the target's, with the tag of the ping reply that would retire it.
#[derive(Clone, Copy, Debug)]
struct Unretired {
    stat_sn: StatSn,
    ttt: u32,
}

/// The unexpected PDUs that are outstanding in each direction.
#[derive(Debug, Default)]
pub(super) struct Unexpected {
    theirs: [Option<Unretired>; usize_from(ALLOWANCE)],
    /// How many are ours, and the CmdSN of the latest.
    ours: u32,
    latest: CmdSn,
    /// Whether ours are as many as the target allows.
    pub(super) is_full: bool,
}

impl Connection<'_> {
    /// Builds the next entry for the send queue in `work`, and returns its position. It replaces
    /// [`Self::poll_transmit_into`].
    ///
    /// If the entry is for a command and refers to its buffer, `map` is asked first to make that
    /// reachable for the device. A command for which this fails ends before it has taken a number.
    /// If another connection takes the last number meanwhile, `unmap` is asked to undo that, because the
    /// command may yet leave for another connection, or end without being sent.
    #[inline(always)]
    pub fn poll_work_into(
        &mut self,
        work: &mut Work,
        mut map: impl FnMut(TaskId) -> Result<(), Unmapped>,
        mut unmap: impl FnMut(TaskId),
    ) -> Option<u64> {
        match self.table.first(Queue::Invalidating) {
            Some(slot) if matches!(self.wire.phase, Phase::FullFeature) => {
                self.table.remove(Queue::Invalidating, slot);
                self.wire.position = self.wire.position.wrapping_add(1);
                let task = self.table.get_mut(slot)?;
                (task.is_exposed, task.sent_to) = (false, self.wire.position);
                *work = Work::Invalidate(task.command.id);
            }
            _ => {
                let (pdu, region) = work.as_send();
                while !self.poll_mapped(pdu, &mut map, &mut unmap)? {}
                if self.counts_theirs() {
                    self.aside().retire_theirs(&pdu.bhs);
                }
                self.keep_within_allowance(pdu);
                *region = self.expose(&pdu.bhs);
            }
        }
        Some(self.wire.position)
    }

    /// Builds the next PDU. Returns false if a command has been given up instead.
    #[inline(always)]
    fn poll_mapped(
        &mut self,
        pdu: &mut Outbound,
        map: impl FnOnce(TaskId) -> Result<(), Unmapped>,
        unmap: impl FnOnce(TaskId),
    ) -> Option<bool> {
        let (mut mapped, mut has_given_up) = (None, false);
        let is_built = self.poll_transmit_into(pdu, |this, slot| {
            if this.window.is_open() {
                has_given_up = !this.map_or_give_up(slot, map);
                mapped = (!has_given_up).then_some(slot);
            }
            mapped.is_some()
        });
        let unnumbered = mapped.filter(|&slot| self.table.first(Queue::Parked) == Some(slot));
        if let Some(task) = unnumbered.and_then(|slot| self.table.get(slot)) {
            unmap(task.command.id);
        }
        (is_built || has_given_up).then_some(is_built)
    }

    /// Says whether the command in `slot` can be sent.
    #[inline(always)]
    fn map_or_give_up(
        &mut self,
        slot: u16,
        map: impl FnOnce(TaskId) -> Result<(), Unmapped>,
    ) -> bool {
        let uses_buffer = |task: &&Task| match task.command.direction {
            Direction::Write => {
                let (immediate, unsolicited) = self.wire.params.unsolicited(task.command.length);
                immediate > 0 || unsolicited < task.command.length
            }
            _ => task.command.length > 0,
        };
        let task = self.table.get(slot).filter(uses_buffer);
        let outcome = match task.map_or(Ok(()), |task| map(task.command.id)) {
            Ok(()) => return true,
            Err(Unmapped::ForNow) => Outcome::Unsent,
            Err(Unmapped::ForGood) => Outcome::TargetFailure,
        };
        self.aside().conclude(slot, outcome);
        false
    }

    /// Entries of the send queue have completed.
    pub fn handle_sent(&mut self, clock: Clock) {
        self.handle_clock(clock);
    }

    /// Takes the header of a message, in place of [`Self::handle_header`].
    #[inline(always)]
    pub fn handle_message(&mut self, bhs: &Bhs, invalidated: Option<Invalidated>) -> Sink {
        self.guard(|this| {
            if matches!(bhs.opcode(), opcode::DATA_IN | opcode::R2T) {
                return Err(bhs.malformed("Opcode", bhs.opcode().into()));
            }
            invalidated.map_or(Ok(()), |key| this.take_invalidation(bhs, key))?;
            this.count_theirs(bhs)
        });
        self.handle_header(bhs)
    }

    #[inline]
    fn take_invalidation(&mut self, bhs: &Bhs, key: Invalidated) -> Result<(), Failure> {
        let answered = match bhs.opcode() {
            opcode::SCSI_RESPONSE => self.look_up(bhs.itt()),
            _ => None,
        };
        let task = answered
            .filter(|&slot| {
                [Invalidated::Slot(slot), Invalidated::Unconfirmed(slot)].contains(&key)
            })
            .and_then(|slot| self.table.get_mut(slot))
            .filter(|task| task.is_exposed);
        task.ok_or(Failure::Rdma(Fault::WrongKey))?.is_exposed =
            matches!(key, Invalidated::Unconfirmed(_));
        Ok(())
    }

    /// The part of a new command's buffer that moves by RDMA, if any does.
    #[inline(always)]
    fn expose(&mut self, bhs: &Bhs) -> Option<Region> {
        if bhs.opcode() != opcode::SCSI_COMMAND {
            return None;
        }
        let (task, cx) = self.task(bhs.itt().slot())?;
        let (id, direction, length) =
            (task.command.id, task.command.direction, task.command.length);
        let (offset, moved) = match direction {
            Direction::Write => (cx.params.unsolicited(length).1, &mut cx.stats.bytes_sent),
            _ => (0, &mut cx.stats.bytes_received),
        };
        moved.add(length.checked_sub(offset).filter(|&rest| rest > 0)?);
        if let Err(failure) = task.expose_from(cx.pool, offset) {
            self.aside().handle_failure(failure);
        }
        Some(Region {
            id,
            direction,
            offset,
        })
    }

    /// Counts a PDU of the target's if it is an unexpected one (section 8.1.2).
    #[inline]
    fn count_theirs(&mut self, bhs: &Bhs) -> Result<(), Failure> {
        let ttt = match bhs.opcode() {
            opcode::NOP_IN if bhs.itt() == Itt::NONE => bhs.ttt(),
            opcode::ASYNC_MESSAGE => NO_TTT,
            // A Reject is counted when it is known to be of a task that is active.
            _ => return Ok(()),
        };
        self.aside().note_unexpected(bhs.stat_sn(), ttt)
    }

    #[inline]
    fn counts_theirs(&self) -> bool {
        let rdma = self.wire.params.rdma;
        rdma.is_some_and(|iser| iser.knows_allowance)
    }

    pub(super) fn note_unexpected(&mut self, stat_sn: StatSn, ttt: u32) -> Result<(), Failure> {
        if !self.counts_theirs() {
            return Ok(());
        }
        let mut places = self.wire.unexpected.theirs.iter_mut();
        let place = places.find(|place| place.is_none());
        *place.ok_or(Failure::Rdma(Fault::TooManyUnexpected))? = Some(Unretired { stat_sn, ttt });
        Ok(())
    }

    fn retire_theirs(&mut self, sent: &Bhs) {
        let acknowledged = sent.exp_stat_sn();
        let mut echoed =
            Some(sent.ttt()).filter(|&ttt| sent.opcode() == opcode::NOP_OUT && ttt != NO_TTT);
        for place in &mut self.wire.unexpected.theirs {
            place.take_if(|pdu| {
                pdu.stat_sn.precedes(acknowledged)
                    || echoed.take_if(|ttt| *ttt == pdu.ttt).is_some()
            });
        }
    }

    /// Section 8.1.1.3. At the target's limit a request takes a number, and so is expected.
    #[inline]
    fn keep_within_allowance(&mut self, pdu: &mut Outbound) {
        let allowance = self.wire.params.rdma.map_or(0, |iser| iser.allowance);
        let is_ping_reply = pdu.bhs.opcode() == opcode::NOP_OUT && pdu.bhs.ttt() != NO_TTT;
        if allowance == 0 || !pdu.bhs.is_immediate() || is_ping_reply {
            return;
        }
        let unexpected = &mut self.wire.unexpected;
        if unexpected.is_full && self.window.take().is_some() {
            pdu.bhs.clear_immediate();
            return;
        }
        unexpected.ours = unexpected.ours.saturating_add(1);
        unexpected.latest = pdu.bhs.cmd_sn();
        unexpected.is_full = unexpected.ours >= allowance;
    }

    /// Call this after each message. It pings when the target has used over half of its allowance
    /// of unexpected PDUs, because an idle connection would never acknowledge them.
    #[inline]
    pub fn handle_end_of_message(&mut self) {
        let unexpected = &mut self.wire.unexpected;
        if unexpected.latest.precedes(self.window.expected()) {
            (unexpected.ours, unexpected.is_full) = (0, false);
        }
        let mut theirs = self.wire.unexpected.theirs.iter().flatten();
        if self.counts_theirs() && theirs.nth(usize_from(ALLOWANCE) / 2).is_some() {
            self.aside().probe_once();
        }
    }

    /// Whether an immediate request has to wait.
    #[inline(always)]
    pub(super) fn is_at_allowance(&self) -> bool {
        self.wire.unexpected.is_full && !self.window.is_open()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        command::{Cdb, Command, Issuer, Lun},
        connection::{Run, Slot, State},
        params::{IserParams, Params},
        time::Instant,
        window::{LocalNumbers, Numbers, Window},
    };

    #[test]
    fn a_command_that_loses_the_last_number_to_another_connection_is_unmapped() {
        let numbers = LocalNumbers::default();
        let (window, now) = (Window(&numbers), Instant(0));
        let (mut state, mut slots, mut runs) =
            (State::default(), [Slot::default()], [Run::default(); 4]);
        state.wire.phase = Phase::Starting;
        let mut connection = Connection::new(&mut state, window, &mut slots, &mut runs);
        let params = Params {
            rdma: Some(IserParams::default()),
            ..Params::default()
        };
        assert!(connection.handle_start(now, params));
        let read = Command {
            id: TaskId {
                slot: 0,
                generation: 1,
            },
            lun: Lun::from_linux(0),
            cdb: Cdb::new([0x28; 32], 10),
            direction: Direction::Read,
            length: 512,
            min_length: 512,
            is_retry: false,
            is_ordered: false,
            issuer: Issuer::Application,
        };
        connection.handle_command(now, &read).unwrap();
        window.close_at(CmdSn(1));

        // Says whether the command is sent, mapped and unmapped.
        let mut poll = |has_rival: bool| {
            let (mut is_mapped, mut is_unmapped) = (false, false);
            let map = |_| {
                is_mapped = true;
                assert!(!has_rival || window.take().is_some());
                Ok(())
            };
            let unmap = |id| is_unmapped = id == read.id;
            let position = connection.poll_work_into(&mut Work::default(), map, unmap);
            (position.is_some(), is_mapped, is_unmapped)
        };
        assert_eq!(poll(false), (false, false, false));
        assert!(numbers.update(CmdSn(1), CmdSn(1)));
        assert_eq!(poll(true), (false, true, true));
        assert!(numbers.update(CmdSn(2), CmdSn(2)));
        assert_eq!(poll(false), (true, true, false));
    }
}
