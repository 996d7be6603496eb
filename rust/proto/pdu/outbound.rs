// SPDX-License-Identifier: GPL-2.0

//! Builds the PDUs that commands, pings, SNACKs and task management send to the target.

use super::{
    header::{FINAL, IMMEDIATE},
    inbound::Echo,
    opcode, Bhs, Logout, NO_TTT,
};
use crate::{
    command::{Cdb, Command, Direction, Lun, TaskId},
    itt::Itt,
    params::Digests,
    serial::{CmdSn, StatSn},
};

const SIMPLE_TASK: u8 = 0x01;
const ORDERED_TASK: u8 = 0x02;
const EXTENDED_CDB: u8 = 0x01;

const TASK_REASSIGN: u8 = 8;

/// Where a PDU's data segment comes from. Its length is in the header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payload {
    /// There is none.
    #[default]
    None,
    /// From a command's buffer.
    Task {
        /// The command.
        id: TaskId,
        /// Where in the buffer it starts.
        offset: u32,
        /// The buffer may be changing, so the digest must be taken from a copy.
        copy: bool,
    },
    /// The text that came with the current request.
    Request,
}

/// A PDU to send: header, header digest, data segment, padding, data digest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outbound {
    /// The basic header segment.
    pub bhs: Bhs,
    ahs: [u8; 20],
    /// The source of the data segment.
    pub payload: Payload,
    /// The digests to add. The data digest is off when there is no data.
    pub digests: Digests,
    /// Whether it asks for a retransmission, or is one.
    pub is_recovery: bool,
}

/// What a SNACK asks for (section 11.16).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Snack {
    /// Data-In or R2T PDUs. A count of zero means all from `first` on.
    Data { first: u32, count: u32 },
    /// Responses, by their StatSN.
    Status { first: StatSn, count: u32 },
    /// Nothing. It acknowledges the Data-In PDUs before `next`.
    DataAck { ttt: u32, next: u32 },
    /// A read's unacknowledged data, cut into new PDUs. The new status will carry this SNACK Tag.
    Resegment { tag: u32 },
}

/// One Data-Out PDU's share of a burst.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DataOut {
    pub(crate) ttt: u32,
    pub(crate) data_sn: u32,
    pub(crate) offset: u32,
    pub(crate) length: u32,
    pub(crate) is_last: bool,
}

impl Outbound {
    /// The additional header segments.
    #[inline]
    pub fn ahs(&self) -> &[u8] {
        let length = usize::from(self.bhs.ahs_words()).saturating_mul(4);
        self.ahs.get(..length).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn is_followed_by_unsolicited_data(&self) -> bool {
        self.bhs.flags() & FINAL == 0
            && (self.bhs.opcode() == opcode::SCSI_COMMAND || self.bhs.ttt() == NO_TTT)
    }

    /// Fills in what depends on the connection, and says whether that includes its ExpStatSN.
    #[inline(always)]
    pub(crate) fn seal(&mut self, exp_stat_sn: StatSn, digests: Digests) -> bool {
        let acknowledges = !Logout::is_for_recovery(&self.bhs);
        if acknowledges {
            self.bhs.set_word::<28>(exp_stat_sn.0);
        }
        self.digests = Digests {
            header: digests.header,
            data: digests.data && self.bhs.data_length() != 0,
        };
        acknowledges
    }

    #[inline]
    fn addressed(first: u8, flags: u8, lun: Lun, itt: Itt, tag: u32) -> Self {
        let mut bhs = Bhs::new(first, flags);
        bhs.set::<8, 8>(lun.0);
        bhs.set_word::<16>(itt.0);
        bhs.set_word::<20>(tag);
        Self {
            bhs,
            ..Self::default()
        }
    }

    #[inline]
    fn numbered(mut self, cmd_sn: CmdSn) -> Self {
        self.bhs.set_word::<24>(cmd_sn.0);
        self
    }

    /// Makes this a SCSI Command. `more` says that unsolicited Data-Out PDUs follow.
    #[inline(always)]
    pub(crate) fn set_command(
        &mut self,
        command: &Command,
        itt: Itt,
        cmd_sn: CmdSn,
        immediate: u32,
        more: bool,
    ) {
        let direction = match command.direction {
            Direction::None => 0,
            Direction::Read => 0x40,
            Direction::Write => 0x20,
        };
        let attribute = match command.is_ordered {
            true => ORDERED_TASK,
            false => SIMPLE_TASK,
        };
        let flags = if more { 0 } else { FINAL } | direction | attribute;
        let (lun, length) = (command.lun, command.length);
        *self = Self::addressed(opcode::SCSI_COMMAND, flags, lun, itt, length).numbered(cmd_sn);
        self.bhs.set_data_length(immediate);
        let start = command.cdb.padded().first_chunk();
        self.bhs.set::<32, 16>(start.copied().unwrap_or_default());
        if command.cdb.len() > 16 {
            self.extend_cdb(&command.cdb);
        }
    }

    #[cold]
    #[inline(never)]
    fn extend_cdb(&mut self, cdb: &Cdb) {
        let spill = cdb.len().saturating_sub(16);
        // Section 11.2.2.3: the AHSLength counts a reserved byte too.
        if let Some(head) = self.ahs.first_chunk_mut() {
            *head = [0, spill.wrapping_add(1), EXTENDED_CDB, 0];
        }
        if let (Some(tail), Some(rest)) =
            (self.ahs.last_chunk_mut::<16>(), cdb.padded().last_chunk())
        {
            *tail = *rest;
        }
        self.bhs.set::<4, 1>([spill.div_ceil(4).wrapping_add(1)]);
    }

    pub(crate) fn data_out(lun: Lun, itt: Itt, data: &DataOut) -> Self {
        let flags = if data.is_last { FINAL } else { 0 };
        // Section 11.7.4: without a tag the LUN field is reserved.
        let is_solicited = data.ttt != NO_TTT;
        let lun = if is_solicited { lun } else { Lun::default() };
        let mut pdu = Self::addressed(opcode::DATA_OUT, flags, lun, itt, data.ttt);
        pdu.bhs.set_data_length(data.length);
        pdu.bhs.set_word::<36>(data.data_sn);
        pdu.bhs.set_word::<40>(data.offset);
        pdu
    }

    /// A ping if `itt` is valid, a reply if `echo` is, and otherwise a bare acknowledgement.
    pub(crate) fn nop_out(itt: Itt, echo: Option<Echo>, cmd_sn: CmdSn) -> Self {
        let (lun, ttt) = echo.map_or((Lun::default(), NO_TTT), |echo| (echo.lun, echo.ttt));
        Self::addressed(opcode::NOP_OUT | IMMEDIATE, FINAL, lun, itt, ttt).numbered(cmd_sn)
    }

    pub(crate) fn management(
        function: u8,
        lun: Lun,
        itt: Itt,
        referenced: Option<(Itt, CmdSn)>,
        cmd_sn: CmdSn,
    ) -> Self {
        let (ref_itt, ref_cmd_sn) = referenced.unwrap_or((Itt::NONE, CmdSn(0)));
        let first = opcode::TMF_REQUEST | IMMEDIATE;
        let mut pdu =
            Self::addressed(first, FINAL | function, lun, itt, ref_itt.0).numbered(cmd_sn);
        pdu.bhs.set_word::<32>(ref_cmd_sn.0);
        pdu
    }

    /// Section 11.5.3 has the LUN reserved here, but LIO looks the task up by it.
    pub(crate) fn reassignment(command: &Command, exp_data_sn: u32, cmd_sn: CmdSn) -> Self {
        let task = Some((Itt::of_task(command.id), CmdSn(0)));
        let itt = Itt::of_reassignment(command.id);
        let mut pdu = Self::management(TASK_REASSIGN, command.lun, itt, task, cmd_sn);
        pdu.bhs.set_word::<36>(exp_data_sn);
        pdu.is_recovery = true;
        pdu
    }

    /// `lun` and `itt` are those of the task concerned, where there is one.
    pub(crate) fn snack(snack: Snack, lun: Lun, itt: Itt) -> Self {
        let reserved = Lun::default();
        let (kind, lun, itt, tag, first, count) = match snack {
            Snack::Data { first, count } => (0, reserved, itt, NO_TTT, first, count),
            Snack::Status { first, count } => (1, reserved, Itt::NONE, NO_TTT, first.0, count),
            Snack::DataAck { ttt, next } => (2, lun, Itt::NONE, ttt, next, 0),
            Snack::Resegment { tag } => (3, reserved, itt, tag, 0, 0),
        };
        let mut pdu = Self::addressed(opcode::SNACK, FINAL | kind, lun, itt, tag);
        pdu.bhs.set_word::<40>(first);
        pdu.bhs.set_word::<44>(count);
        pdu.is_recovery = !matches!(snack, Snack::DataAck { .. });
        pdu
    }

    /// A Login, Text or Logout Request whose other fields are already set.
    pub(crate) fn request(mut bhs: Bhs, itt: Itt, cmd_sn: CmdSn) -> Self {
        bhs.set_word::<16>(itt.0);
        let mut pdu = Self::default();
        if bhs.data_length() != 0 {
            pdu.payload = Payload::Request;
        }
        pdu.bhs = bhs;
        pdu.numbered(cmd_sn)
    }
}
