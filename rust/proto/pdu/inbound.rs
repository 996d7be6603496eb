// SPDX-License-Identifier: GPL-2.0

//! Reads the PDUs that come from the target, and checks them as far as that needs no state.

use super::{
    header::{FINAL, HAS_STATUS},
    opcode, AsyncEvent, Bhs, LoginResponse, LogoutResponse, Message, TextResponse, BHS_LEN, NO_TTT,
};
use crate::{
    command::Lun,
    departure::Departure,
    failure::Failure,
    itt::Itt,
    sense::{status::*, Sense},
    serial::{CmdSn, StatSn},
    stats::Stats,
    u32_from,
};

const ACKNOWLEDGE: u8 = 0x40;
const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;

/// The fields that all PDUs from a target have in the same place, and the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inbound {
    pub(crate) itt: Itt,
    pub(crate) stat_sn: StatSn,
    pub(crate) exp_cmd_sn: CmdSn,
    pub(crate) max_cmd_sn: CmdSn,
    pub(crate) body: Body,
}

/// The fields that depend on the opcode.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    /// Data for a read, perhaps with its status.
    DataIn(DataIn),
    /// The status of a command.
    ScsiResponse(TaskStatus),
    /// A request for the data of a write.
    R2t(R2t),
    /// A NOP-In that the target started, with what a reply must echo if it wants one.
    TargetNop(Option<Echo>),
    /// A NOP-In that answers our NOP-Out.
    PingReply,
    /// A Task Management Function Response, with its code of section 11.6.1.
    Management { response: u8 },
    /// A PDU that belongs to no task.
    Control(Message),
    /// A Reject, with its code of section 11.17.1.
    Reject { reason: u8 },
}

/// A target transfer tag and the LUN that qualifies it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Echo {
    pub(crate) lun: Lun,
    pub(crate) ttt: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DataIn {
    pub(crate) data_sn: u32,
    pub(crate) offset: u32,
    pub(crate) length: u32,
    pub(crate) ends_sequence: bool,
    /// The tag to acknowledge with, if the A bit is set.
    pub(crate) acknowledge: Option<u32>,
    pub(crate) status: Option<TaskStatus>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct R2t {
    pub(crate) ttt: u32,
    pub(crate) r2t_sn: u32,
    pub(crate) offset: u32,
    pub(crate) length: u32,
}

/// The end of a command, from a SCSI Response or a Data-In.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskStatus {
    /// The SCSI status, or nothing if the target failed to execute the command or to say why.
    pub(crate) code: Option<u8>,
    pub(crate) underflow: u32,
    /// How many Data-In PDUs were sent. LIO leaves it zero, so it is only a lower bound.
    pub(crate) exp_data_sn: u32,
    pub(crate) snack_tag: u32,
    /// Whether the SCSI layer will take the command for a success.
    pub(crate) is_success: bool,
    pub(crate) sense: Sense,
}

impl TaskStatus {
    const FAILURE: Self = Self {
        code: None,
        underflow: 0,
        exp_data_sn: 0,
        snack_tag: 0,
        is_success: false,
        sense: Sense([0; 3]),
    };

    fn parse(bhs: &Bhs, stats: &mut Stats) -> Self {
        let (flags, code) = (bhs.flags(), bhs.byte::<3>());
        // If both bits are set, the underflow counts, because it claims that less data has moved.
        if flags & (OVERFLOW | UNDERFLOW) == OVERFLOW | UNDERFLOW {
            stats.note(Departure::Flags);
        }
        let has_underflow = flags & UNDERFLOW != 0;
        let is_refused = matches!(
            code,
            BUSY | RESERVATION_CONFLICT | TASK_SET_FULL | ACA_ACTIVE
        );
        Self {
            code: Some(code),
            underflow: if has_underflow { bhs.word::<44>() } else { 0 },
            is_success: !is_refused && code != CHECK_CONDITION && code != TASK_ABORTED,
            ..Self::FAILURE
        }
    }

    fn parse_response(bhs: &Bhs, stats: &mut Stats) -> Self {
        let mut status = Self::FAILURE;
        // Section 11.4.3: with any other Response, the status and the flags are undefined.
        if bhs.byte::<2>() == 0 {
            status = Self::parse(bhs, stats);
            status.exp_data_sn = bhs.word::<36>();
        }
        status.snack_tag = bhs.word::<20>();
        status
    }

    /// Completes the status with the data segment of its SCSI Response.
    pub(crate) fn with_sense(mut self, bhs: &Bhs, segment: &[u8], stats: &mut Stats) -> Self {
        if self.code != Some(CHECK_CONDITION) {
            return self;
        }
        let data = sense_in(bhs, segment);
        self.sense = Sense::parse(data);
        self.is_success = self.sense.is_success();
        let length = segment.first_chunk().copied().map_or(0, u16::from_be_bytes);
        if data.is_empty() || u32::from(length) > bhs.data_length().saturating_sub(2) {
            stats.note(Departure::SenseData);
            // What is left may still name a failure. It cannot vouch for a success.
            if self.is_success {
                (self.code, self.is_success) = (None, false);
            }
        }
        self
    }
}

/// The sense data in the data segment of a SCSI Response (section 11.4.7), if it has any.
pub fn sense_in<'a>(bhs: &Bhs, segment: &'a [u8]) -> &'a [u8] {
    match segment.split_first_chunk() {
        Some((&length, sense)) if bhs.byte::<3>() == CHECK_CONDITION => sense
            .get(..usize::from(u16::from_be_bytes(length)))
            .unwrap_or(sense),
        _ => &[],
    }
}

/// If this is GOOD with nothing else to say, how many of the command's first bytes come with it.
#[inline(always)]
pub(crate) fn plain_success(bhs: &Bhs) -> Option<u32> {
    const RESPONSE: [u8; 4] = [opcode::SCSI_RESPONSE, FINAL, 0, 0];
    const DATA_IN: [u8; 4] = [opcode::DATA_IN, FINAL | HAS_STATUS, 0, 0];
    let (start, length) = (bhs.get::<0, 4>(), bhs.data_length());
    let is_plain = match length {
        0 => start == RESPONSE,
        // DataSN and Buffer Offset.
        _ => start == DATA_IN && bhs.get::<36, 8>() == [0; 8],
    };
    (is_plain && bhs.ahs_words() == 0).then_some(length)
}

fn parse_data_in(bhs: &Bhs, stats: &mut Stats) -> DataIn {
    let flags = bhs.flags();
    if flags & (HAS_STATUS | FINAL) == HAS_STATUS {
        stats.note(Departure::Flags);
    }
    // Section 11.7.3: sense data cannot come this way.
    let status = (flags & HAS_STATUS != 0)
        .then(|| TaskStatus::parse(bhs, stats).with_sense(bhs, &[], stats));
    DataIn {
        data_sn: bhs.word::<36>(),
        offset: bhs.word::<40>(),
        length: bhs.data_length(),
        ends_sequence: flags & (FINAL | HAS_STATUS) != 0,
        acknowledge: (flags & ACKNOWLEDGE != 0).then(|| bhs.word::<20>()),
        status,
    }
}

fn parse_r2t(bhs: &Bhs, stats: &mut Stats) -> Result<R2t, Failure> {
    let (ttt, length) = (bhs.word::<20>(), bhs.word::<44>());
    if ttt == NO_TTT {
        stats.note(Departure::TransferTag);
    }
    // A length above MaxBurstLength is served: real targets ask for it.
    if length == 0 {
        return Err(bhs.malformed("Desired Data Transfer Length", length));
    }
    Ok(R2t {
        ttt,
        r2t_sn: bhs.word::<36>(),
        offset: bhs.word::<40>(),
        length,
    })
}

fn parse_nop_in(bhs: &Bhs, itt: Itt, stats: &mut Stats) -> Body {
    let (lun, ttt) = (Lun(bhs.get::<8, 8>()), bhs.ttt());
    let echo = (ttt != NO_TTT).then_some(Echo { lun, ttt });
    if itt == Itt::NONE {
        return Body::TargetNop(echo);
    }
    if echo.is_some() {
        stats.note(Departure::TransferTag);
    }
    Body::PingReply
}

impl Inbound {
    /// Departures that need no state to be seen are counted in `stats`.
    pub(crate) fn parse(bhs: &Bhs, stats: &mut Stats) -> Result<Self, Failure> {
        let itt = bhs.itt();
        let length = bhs.data_length();
        if bhs.ahs_words() != 0 {
            stats.note(Departure::AdditionalHeader);
        }
        let has_no_data = matches!(
            bhs.opcode(),
            opcode::R2T | opcode::TMF_RESPONSE | opcode::LOGOUT_RESPONSE
        );
        if has_no_data && length != 0 {
            stats.note(Departure::SegmentLength);
        }
        let body = match bhs.opcode() {
            opcode::DATA_IN => Body::DataIn(parse_data_in(bhs, stats)),
            opcode::SCSI_RESPONSE => Body::ScsiResponse(TaskStatus::parse_response(bhs, stats)),
            opcode::R2T => Body::R2t(parse_r2t(bhs, stats)?),
            opcode::NOP_IN => parse_nop_in(bhs, itt, stats),
            opcode::TMF_RESPONSE => Body::Management {
                response: bhs.byte::<2>(),
            },
            opcode::LOGIN_RESPONSE => Body::Control(Message::Login(LoginResponse::parse(bhs))),
            opcode::TEXT_RESPONSE => Body::Control(Message::Text(TextResponse::parse(bhs))),
            opcode::LOGOUT_RESPONSE => Body::Control(Message::Logout(LogoutResponse::parse(bhs))),
            opcode::ASYNC_MESSAGE => Body::Control(Message::Async(AsyncEvent::parse(bhs))),
            opcode::REJECT if length >= u32_from(BHS_LEN) => Body::Reject {
                reason: bhs.byte::<2>(),
            },
            // Nobody can tell what has been rejected, and it may have been write data.
            opcode::REJECT => return Err(bhs.malformed("DataSegmentLength", length)),
            // The likeliest cause is that the boundaries of PDUs have been lost.
            other => return Err(bhs.malformed("Opcode", other.into())),
        };
        let (stat_sn, (exp_cmd_sn, max_cmd_sn)) = (bhs.stat_sn(), bhs.window());
        Ok(Self {
            itt,
            stat_sn,
            exp_cmd_sn,
            max_cmd_sn,
            body,
        })
    }
}
