// SPDX-License-Identifier: GPL-2.0

//! This module chooses what a connection sends, and in which order.

use super::{status::pop_front, table::Queue, Connection, Phase};
use crate::{
    itt::{Control, Itt},
    pdu::{inbound::Echo, opcode, Bhs, Logout, Outbound, Payload},
    serial::StatSn,
    stats::Step,
    time::{Instant, Millis},
    u32_from,
};

/// A target has one ping outstanding. Those past this many get no reply.
const MAX_OWED_REPLIES: usize = 16;

/// How long writes are copied after a sign that an application changes its buffers.
const DISTRUST: Millis = Millis::from_secs(600);

/// The distance from a request's opcode to that of its response.
const RESPONSE: u8 = 0x20;

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestError {
    /// It is not a Login, Text or Logout Request, or has an additional header segment.
    Unsupported,
    /// The connection is not in the phase for it.
    WrongPhase,
    /// The last request has not been answered.
    Busy,
}

#[derive(Clone, Copy, Debug, Default)]
enum Request {
    #[default]
    None,
    Queued(Bhs),
    Sent {
        opcode: u8,
    },
}

/// Whether a PDU belongs to the connection itself, or to the task in a slot.
enum Source {
    Connection,
    Task(u16),
}

#[inline(always)]
fn place(built: Option<Outbound>, room: &mut Outbound, source: Source) -> Option<Source> {
    *room = built?;
    Some(source)
}

/// What waits to be sent that belongs to no task.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    request: Request,
    /// When a Logout Request was taken that ends this connection.
    pub(super) logout_since: Option<Instant>,
    replies: [Echo; MAX_OWED_REPLIES],
    reply_count: usize,
    /// The latest ExpStatSN that was sent.
    pub(super) acknowledged: StatSn,
    pub(super) owes_acknowledgement: bool,
    /// A task whose unsolicited data must follow its command before another command starts.
    unsolicited: Option<u16>,
    /// Commands and solicited data take turns.
    is_datas_turn: bool,
}

impl Outbox {
    /// Queues a NOP-Out in reply to the target, and says whether there was room for it.
    pub(super) fn owe_reply(&mut self, echo: Echo) -> bool {
        let Some(room) = self.replies.get_mut(self.reply_count) else {
            return false;
        };
        *room = echo;
        self.reply_count = self.reply_count.saturating_add(1);
        true
    }

    fn poll_reply(&mut self) -> Option<Echo> {
        self.reply_count = self.reply_count.checked_sub(1)?;
        Some(pop_front(&mut self.replies))
    }

    /// Ends the request that a response with this opcode answers, if there is one.
    pub(super) fn take_reply(&mut self, response: u8) -> bool {
        let is_awaited =
            matches!(self.request, Request::Sent { opcode } if opcode | RESPONSE == response);
        if is_awaited {
            self.request = Request::None;
        }
        is_awaited
    }
}

impl Connection<'_> {
    /// Whether [`Self::handle_request`] would take this request.
    pub fn check_request(&self, bhs: &Bhs) -> Result<(), RequestError> {
        let phase = match (bhs.opcode(), bhs.ahs_words()) {
            (opcode::LOGIN_REQUEST, 0) => Phase::Login,
            (opcode::TEXT_REQUEST | opcode::LOGOUT_REQUEST, 0) => Phase::FullFeature,
            _ => return Err(RequestError::Unsupported),
        };
        match self.wire.outbox.request {
            _ if self.wire.phase != phase => Err(RequestError::WrongPhase),
            Request::None => Ok(()),
            _ => Err(RequestError::Busy),
        }
    }

    pub(crate) fn has_request(&self) -> bool {
        !matches!(self.wire.outbox.request, Request::None)
    }

    /// Takes a Login, Text or Logout Request, and will fill in its tag and its numbers.
    ///
    /// The caller keeps its text for [`Payload::Request`] until the response is passed up.
    pub fn handle_request(&mut self, now: Instant, bhs: &Bhs) -> Result<(), RequestError> {
        self.check_request(bhs)?;
        self.wire.outbox.request = Request::Queued(*bhs);
        if Logout::ends_its_connection(bhs) {
            self.wire.outbox.logout_since = Some(now);
        }
        Ok(())
    }

    /// Whether [`Self::poll_transmit`] has anything to do.
    #[inline]
    pub fn wants_transmit(&self) -> bool {
        match self.wire.phase {
            Phase::Login => self.queued_request().is_some(),
            Phase::FullFeature => {
                self.has_control()
                    || self.table.first(Queue::Urgent).is_some()
                    || self.table.first(Queue::Data).is_some()
                    || self.table.first(Queue::Invalidating).is_some()
                    || (self.waiting_command().is_some() && self.window.is_open())
            }
            _ => false,
        }
    }

    /// Whether it has commands that wait for a number. Another connection may be the one to learn
    /// that the window has opened.
    #[inline]
    pub fn has_parked(&self) -> bool {
        self.table.first(Queue::Parked).is_some()
    }

    /// The next PDU to send. The caller must send each one whole and in order, or fail the
    /// connection: half a PDU cannot be taken back, and padding it would write wrong data.
    pub fn poll_transmit(&mut self) -> Option<Outbound> {
        let mut pdu = Outbound::default();
        self.poll_transmit_into(&mut pdu, |_, _| true)
            .then_some(pdu)
    }

    /// Builds the PDUs that [`Self::poll_transmit`] would return, until `room` is full or their data
    /// comes to `limit` bytes, and returns their number.
    #[inline(always)]
    pub fn poll_round(&mut self, room: &mut [Outbound], limit: u32) -> usize {
        let (capacity, mut room, mut left) = (room.len(), room, limit);
        while let [pdu, rest @ ..] = room {
            if left == 0 || !self.poll_transmit_into(pdu, |_, _| true) {
                return capacity.wrapping_sub(rest.len()).wrapping_sub(1);
            }
            left = left.saturating_sub(pdu.bhs.data_length());
            let is_new_command = pdu.bhs.opcode() == opcode::SCSI_COMMAND && !pdu.is_recovery;
            room = match is_new_command {
                true => self.poll_more_commands(rest, &mut left),
                false => rest,
            };
        }
        capacity
    }

    /// A command has just started, so nothing is ahead of the next one unless there is Data-Out.
    /// Returns what is left of `room`.
    #[inline(always)]
    fn poll_more_commands<'r>(
        &mut self,
        mut room: &'r mut [Outbound],
        left: &mut u32,
    ) -> &'r mut [Outbound] {
        while *left > 0 && self.table.first(Queue::Data).is_none() {
            let (Some(slot), Some(pdu)) = (self.first_parked(), room.first_mut()) else {
                break;
            };
            if self.start_command(slot, pdu).is_none() {
                break;
            }
            self.hand_over(pdu, Source::Task(slot));
            *left = left.saturating_sub(pdu.bhs.data_length());
            room = room.get_mut(1..).unwrap_or_default();
        }
        room
    }

    /// Builds the next PDU in place, and says whether there was one. Moving it would cost as much.
    /// A command starts only if `is_ready` agrees for its slot.
    #[inline(always)]
    pub(super) fn poll_transmit_into(
        &mut self,
        pdu: &mut Outbound,
        is_ready: impl FnOnce(&mut Self, u16) -> bool,
    ) -> bool {
        let source = match self.wire.phase {
            Phase::FullFeature => self.choose(pdu, is_ready),
            Phase::Login => place(self.aside().poll_request(), pdu, Source::Connection),
            _ => None,
        };
        source.map(|source| self.hand_over(pdu, source)).is_some()
    }

    /// Completes a PDU that has been chosen, and counts it as sent.
    #[inline(always)]
    fn hand_over(&mut self, pdu: &mut Outbound, source: Source) {
        let acknowledgement = self.wire.statuses.acknowledgement();
        if pdu.seal(acknowledgement, self.wire.params.digests) {
            self.wire.outbox.acknowledged = acknowledgement;
            self.wire.outbox.owes_acknowledgement = false;
        }
        let length = pdu.bhs.wire_length(pdu.digests);
        self.wire.position = self.wire.position.wrapping_add(length.into());
        self.lasting.stats.count_pdu(&pdu.bhs);
        self.lasting.stats.bytes_sent.add(length);
        if let Payload::Task { copy, .. } = &mut pdu.payload {
            let lasting = &self.lasting;
            *copy = pdu.digests.data
                && (*copy || lasting.orders.copies_writes || lasting.now < lasting.copy_until);
        }
        if let Source::Task(slot) = source {
            if let Some(task) = self.table.get_mut(slot) {
                task.sent_to = self.wire.position;
            }
        } else if pdu.bhs.itt().is(Control::Ping) {
            let generation = self.wire.liveness.ping_generation();
            self.wire.deferred_ack.note_ping_sent(generation);
            let (now, end, cmd_sn) = (self.lasting.now, self.wire.position, self.window.current());
            self.wire.liveness.note_ping_sent(now, end, cmd_sn);
        }
    }

    pub(super) fn request_itt(&self) -> Itt {
        self.control_itt(Control::Request, 0)
    }

    /// One buffer that changes under a write is seldom the last, and each would cost a retry.
    pub(super) fn distrust_buffers(&mut self) {
        self.lasting.copy_until = self.lasting.now.after(DISTRUST);
    }

    #[inline(always)]
    fn choose(
        &mut self,
        pdu: &mut Outbound,
        is_ready: impl FnOnce(&mut Self, u16) -> bool,
    ) -> Option<Source> {
        if self.has_control() {
            if let Some(source) = place(self.aside().poll_control(), pdu, Source::Connection) {
                return Some(source);
            }
        }
        let unsolicited = self.wire.outbox.unsolicited.take();
        if let Some(slot) =
            unsolicited.filter(|&slot| self.table.has(slot, |task| task.has_data_out()))
        {
            return place(self.aside().poll_data_out(slot), pdu, Source::Task(slot));
        }
        while let Some(slot) = self.table.first(Queue::Urgent) {
            if let Some(source) = place(self.aside().poll_repair(slot), pdu, Source::Task(slot)) {
                return Some(source);
            }
        }
        let data = self.table.first(Queue::Data);
        let is_commands_turn = data.is_none() || !self.wire.outbox.is_datas_turn;
        if let Some(slot) = self.waiting_command().filter(|_| is_commands_turn) {
            if is_ready(self, slot) && self.start_command(slot, pdu).is_some() {
                return Some(Source::Task(slot));
            }
        }
        place(self.aside().poll_data_out(data?), pdu, Source::Task(data?))
    }

    /// Section 11.14: no new request follows a Logout Request.
    #[inline(always)]
    pub(super) fn may_start(&self) -> bool {
        self.wire.outbox.logout_since.is_none()
            && !self.lasting.orders.is_logging_out_elsewhere
            && !self.is_at_allowance()
    }

    #[inline(always)]
    fn has_control(&self) -> bool {
        self.wire.outbox.reply_count > 0
            || self.wire.outbox.owes_acknowledgement
            || self.wire.statuses.has_snack()
            || ((self.wire.liveness.is_ping_due()
                || self.lasting.management.is_queued()
                || self.has_reassignment())
                && self.may_start())
            || self.queued_request().is_some()
    }

    /// All of these are immediate, or wait for the window without holding up the others.
    #[cold]
    fn poll_control(&mut self) -> Option<Outbound> {
        let cmd_sn = self.window.current();
        if let Some(echo) = self.wire.outbox.poll_reply() {
            return Some(Outbound::nop_out(Itt::NONE, Some(echo), cmd_sn));
        }
        if let Some(snack) = self.wire.statuses.poll_snack() {
            let pdu = Outbound::snack(snack, Default::default(), Itt::NONE);
            self.wire.first_snack_at.get_or_insert(self.lasting.now);
            self.record(Step::StatusSnack, Itt::NONE, pdu.bhs.beg_run());
            return Some(pdu);
        }
        if self.wire.liveness.is_ping_due() && self.may_start() {
            let generation = self.wire.liveness.next_ping_generation();
            let itt = self.control_itt(Control::Ping, generation);
            return Some(Outbound::nop_out(itt, None, cmd_sn));
        }
        let owes_acknowledgement = self.wire.outbox.owes_acknowledgement;
        self.poll_management()
            .or_else(|| self.poll_request())
            .or_else(|| self.poll_reassignment())
            .or_else(|| owes_acknowledgement.then(|| Outbound::nop_out(Itt::NONE, None, cmd_sn)))
    }

    #[inline(always)]
    fn queued_request(&self) -> Option<&Bhs> {
        match &self.wire.outbox.request {
            Request::Queued(_) if self.are_requests_held() || self.is_at_allowance() => None,
            Request::Queued(bhs) if bhs.is_immediate() || self.window.is_open() => Some(bhs),
            _ => None,
        }
    }

    fn poll_request(&mut self) -> Option<Outbound> {
        let bhs = *self.queued_request()?;
        let cmd_sn = match bhs.is_immediate() {
            true => self.window.current(),
            false => self.window.take()?,
        };
        let opcode = bhs.opcode();
        self.wire.outbox.request = Request::Sent { opcode };
        Some(Outbound::request(bhs, self.request_itt(), cmd_sn))
    }

    #[inline(never)]
    fn poll_repair(&mut self, slot: u16) -> Option<Outbound> {
        self.table.remove(Queue::Urgent, slot);
        self.table.get_mut(slot)?.review_command_loss(self.window);
        let (task, mut cx) = self.task(slot)?;
        let pdu = task.poll_repair(&mut cx);
        match task.poll_abandoned() {
            Some(outcome) => self.conclude(slot, outcome),
            None => self.requeue(slot),
        }
        let pdu = pdu?;
        self.note_unsolicited(slot, &pdu);
        if pdu.bhs.opcode() == opcode::SCSI_COMMAND {
            // The reply to a ping that went before the retry would report the same loss again.
            self.wire.liveness.next_ping_generation();
            self.silence_if_reset(slot);
        } else {
            self.wire.first_snack_at.get_or_insert(self.lasting.now);
        }
        Some(pdu)
    }

    /// The command to start as soon as the window is open.
    #[inline(always)]
    fn waiting_command(&self) -> Option<u16> {
        let slot = self.first_parked()?;
        let is_held = self.lasting.orders.is_draining || self.lasting.management.is_resetting();
        (self.may_start() && !is_held).then_some(slot)
    }

    /// The oldest command without a number, unless it must wait for room for its R2Ts.
    #[inline(always)]
    fn first_parked(&self) -> Option<u16> {
        let slot = self.table.first(Queue::Parked)?;
        // A target may use every R2T that was negotiated, so half of the pool is promised to them.
        let writes = self.lasting.writes_awaiting_r2ts;
        let promised = writes.saturating_mul(self.wire.params.max_outstanding_r2t);
        let has_room = promised < u32_from(self.pool.nodes.len()) >> 1;
        (has_room || !self.table.get(slot)?.needs_r2ts(&self.wire.params)).then_some(slot)
    }

    #[inline(always)]
    fn start_command(&mut self, slot: u16, pdu: &mut Outbound) -> Option<()> {
        let cmd_sn = self.window.take()?;
        self.table.remove(Queue::Parked, slot);
        let (task, mut cx) = self.task(slot)?;
        task.send_command(&mut cx, cmd_sn, pdu);
        let awaits_r2ts = task.note_need_of_r2ts(cx.params);
        self.lasting.charge_sent(awaits_r2ts);
        self.wire.outbox.is_datas_turn = true;
        self.note_unsolicited(slot, pdu);
        Some(())
    }

    #[inline(always)]
    fn note_unsolicited(&mut self, slot: u16, pdu: &Outbound) {
        if pdu.is_followed_by_unsolicited_data() {
            self.wire.outbox.unsolicited = Some(slot);
            self.table.push(Queue::Data, slot);
        }
    }

    #[inline(never)]
    fn poll_data_out(&mut self, slot: u16) -> Option<Outbound> {
        let pdu = self.guard(|this| match this.task(slot) {
            Some((task, mut cx)) => task.poll_data_out(&mut cx),
            None => Ok(None),
        })?;
        self.wire.outbox.is_datas_turn = false;
        self.note_progress(slot);
        self.requeue(slot);
        pdu.inspect(|pdu| self.note_unsolicited(slot, pdu))
    }
}
