// SPDX-License-Identifier: GPL-2.0

//! This module builds a task's command PDU and its Data-Out PDUs, and takes its R2Ts (RFC 7143,
//! sections 11.3, 11.7 and 11.8).
//!
//! A PDU is only a range of the command's buffer, so any of it can be built again at any time.

use super::{Stage, Task, TaskContext};
use crate::{
    departure::Departure,
    failure::Failure,
    params::Params,
    pdu::{inbound::R2t, outbound::DataOut, Bhs, Outbound, Payload, NO_TTT},
    retry::ensure,
    runs::{Pool, RunQueue},
    serial::CmdSn,
    stats::Step,
};

/// How many times over a target may ask for a write's data.
const MAX_SOLICITATIONS: u64 = 9;

/// A sequence of Data-Out PDUs that has been started.
#[derive(Clone, Debug, Default)]
struct Burst {
    ttt: u32,
    offset: u32,
    end: u32,
    data_sn: u32,
}

/// The data that a write still has to send.
#[derive(Clone, Debug, Default)]
pub(super) struct Bursts {
    /// Over when its offset has reached its end.
    current: Burst,
    /// R2Ts, to be served in the order of their arrival.
    solicited: RunQueue,
    solicited_bytes: u64,
    /// The highest offset that an R2T has reached.
    solicited_to: u32,
}

impl Bursts {
    #[inline]
    pub(super) fn clear(&mut self, pool: &mut Pool<'_>) {
        self.current = Burst::default();
        self.solicited.clear(pool);
    }
}

impl Task {
    /// Whether the target will have to ask for some of this task's data.
    #[inline]
    pub(crate) fn needs_r2ts(&self, params: &Params) -> bool {
        self.needs_r2ts_past(params.unsolicited(self.command.length).1, params)
    }

    /// The same, just after [`Self::send_command`], which has worked out the unsolicited part.
    #[inline]
    pub(crate) fn note_need_of_r2ts(&mut self, params: &Params) -> bool {
        self.awaits_r2ts = self.needs_r2ts_past(self.bursts.current.end, params);
        self.awaits_r2ts
    }

    #[inline]
    fn needs_r2ts_past(&self, unsolicited: u32, params: &Params) -> bool {
        unsolicited < self.command.length && self.is_write() && params.rdma.is_none()
    }

    #[inline]
    pub(crate) fn has_data_out(&self) -> bool {
        self.bursts.current.offset < self.bursts.current.end || !self.bursts.solicited.is_empty()
    }

    /// Leaves the R2Ts that have arrived unanswered, and with `is_all` unsolicited data unsent.
    pub(crate) fn stop_data_out(&mut self, pool: &mut Pool<'_>, is_all: bool) {
        if is_all || self.bursts.current.ttt != NO_TTT {
            self.bursts.current = Burst::default();
        }
        self.bursts.solicited.clear(pool);
    }

    /// Builds the command PDU, for the first time or again, and queues the unsolicited data.
    #[inline(always)]
    pub(crate) fn send_command(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        cmd_sn: CmdSn,
        pdu: &mut Outbound,
    ) {
        let is_repeat = !matches!(self.stage, Stage::Parked);
        self.stage = Stage::Sent(cmd_sn);
        self.repair.segment_length = cx.params.max_recv_segment;
        let (immediate, unsolicited) = match self.is_write() {
            true => cx.params.unsolicited(self.command.length),
            false => (0, 0),
        };
        self.bursts.current = Burst {
            ttt: NO_TTT,
            offset: immediate,
            end: unsolicited,
            data_sn: 0,
        };
        self.bytes.reset(cx.pool, immediate);
        self.command.is_retry |= is_repeat;
        let has_data_out = immediate < unsolicited;
        pdu.set_command(&self.command, cx.itt, cmd_sn, immediate, has_data_out);
        if immediate > 0 {
            pdu.payload = self.payload(0);
        }
        pdu.is_recovery = is_repeat;
    }

    pub(crate) fn handle_r2t(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
        bhs: &Bhs,
        r2t: &R2t,
    ) -> Result<(), Failure> {
        // The target would wait for data that we cannot send, so the command alone cannot be failed.
        if !self.is_write() {
            return Err(bhs.malformed("Initiator Task Tag", cx.itt.0));
        }
        let Some(room) = self.command.length.checked_sub(r2t.offset) else {
            return Err(bhs.malformed("Buffer Offset", r2t.offset));
        };
        if r2t.length > room {
            return Err(bhs.malformed("Desired Data Transfer Length", r2t.length));
        }
        // The RFC does not say how a target numbers R2Ts after a reassignment.
        if core::mem::take(&mut self.moves.awaits_first_r2t) {
            self.numbers.reset(cx.pool, r2t.r2t_sn);
            self.next_number = r2t.r2t_sn;
        }
        let end = r2t.offset.saturating_add(r2t.length);
        if !cx.params.retransmits() {
            if r2t.r2t_sn < self.next_number && end <= self.bursts.solicited_to {
                cx.record(Step::Duplicate, r2t.r2t_sn);
                return Ok(());
            }
            self.count_number(cx, r2t.r2t_sn, Departure::R2tSn);
        } else if self.admit_number(cx, bhs, "R2TSN", r2t.r2t_sn)? {
            self.accept_number(cx, r2t.r2t_sn)?;
        } else {
            return Ok(());
        }
        let bursts = &mut self.bursts;
        bursts.solicited_to = bursts.solicited_to.max(end);
        bursts.solicited_bytes = bursts.solicited_bytes.saturating_add(r2t.length.into());
        let limit = MAX_SOLICITATIONS.saturating_mul(self.command.length.into());
        ensure(bursts.solicited_bytes <= limit, Failure::RetriesExhausted)?;
        if self.was_sent(cx.pool, r2t.offset) {
            cx.record(Step::RecoveryR2t, r2t.offset);
            self.command.is_retry = true;
        }
        let solicited = &mut self.bursts.solicited;
        solicited.push(cx.pool, r2t.offset..end, r2t.ttt)
    }

    pub(crate) fn poll_data_out(
        &mut self,
        cx: &mut TaskContext<'_, '_>,
    ) -> Result<Option<Outbound>, Failure> {
        let burst = &mut self.bursts.current;
        if burst.offset >= burst.end {
            let Some(r2t) = self.bursts.solicited.pop(cx.pool) else {
                return Ok(None);
            };
            *burst = Burst {
                ttt: r2t.tag,
                offset: r2t.start,
                end: r2t.end,
                data_sn: 0,
            };
        }
        let (offset, data_sn) = (burst.offset, burst.data_sn);
        let segment = cx.params.send_segment();
        let end = offset.saturating_add(segment).min(burst.end);
        let data = DataOut {
            ttt: burst.ttt,
            data_sn,
            offset,
            length: end.saturating_sub(offset),
            is_last: end == burst.end,
        };
        (burst.offset, burst.data_sn) = (end, data_sn.wrapping_add(1));

        let mut pdu = Outbound::data_out(self.command.lun, cx.itt, &data);
        pdu.payload = self.payload(offset);
        pdu.is_recovery = self.was_sent(cx.pool, offset);
        self.bytes.insert(cx.pool, offset..end)?;
        Ok(Some(pdu))
    }

    fn was_sent(&self, pool: &Pool<'_>, offset: u32) -> bool {
        self.bytes.covers(pool, offset..offset.saturating_add(1))
    }

    /// A first attempt may have failed because the application changes the buffer.
    #[inline]
    fn payload(&self, offset: u32) -> Payload {
        Payload::Task {
            id: self.command.id,
            offset,
            copy: self.command.is_retry,
        }
    }
}
