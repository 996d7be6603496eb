// SPDX-License-Identifier: GPL-2.0

//! PDUs from the target, checked as far as that is possible without any state.

use super::{opcode, Bhs, BHS_LEN, FINAL, NO_TTT};
use crate::{
    command::Lun,
    failure::Failure,
    itt::Itt,
    serial::{CmdSn, StatSn},
    u32_from,
};

pub(crate) const CHECK_CONDITION: u8 = 0x02;

const ACKNOWLEDGE: u8 = 0x40;
const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;
const HAS_STATUS: u8 = 0x01;

/// The fields that all PDUs from a target have in the same place, and the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inbound {
    pub(crate) itt: Itt,
    pub(crate) stat_sn: StatSn,
    pub(crate) exp_cmd_sn: CmdSn,
    pub(crate) max_cmd_sn: CmdSn,
    pub(crate) body: Body,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    DataIn(DataIn),
    ScsiResponse(Status),
    R2t(R2t),
    /// A NOP-In that the target started, with what a reply must echo if it wants one.
    TargetNop(Option<Echo>),
    PingReply,
    Management {
        response: u8,
    },
    LoginResponse {
        succeeded: bool,
        is_last: bool,
    },
    TextResponse,
    LogoutResponse,
    Async {
        event: u8,
    },
    Reject {
        reason: u8,
    },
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
    pub(crate) status: Option<Status>,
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
pub(crate) struct Status {
    /// The SCSI status, or nothing if the target failed to execute the command.
    pub(crate) code: Option<u8>,
    pub(crate) underflow: u32,
    /// How many Data-In PDUs were sent. LIO leaves it zero, so it is only a lower bound.
    pub(crate) exp_data_sn: u32,
    pub(crate) snack_tag: u32,
    /// Whether the SCSI layer will take the command for a success.
    pub(crate) is_success: bool,
}

impl Status {
    fn parse(bhs: &Bhs) -> Result<Self, Failure> {
        let flags = bhs.flags();
        if flags & (OVERFLOW | UNDERFLOW) == OVERFLOW | UNDERFLOW {
            return Err(bhs.malformed("residual flags", flags.into()));
        }
        let code = bhs.byte::<3>();
        // CHECK CONDITION, BUSY, RESERVATION CONFLICT, TASK SET FULL, ACA ACTIVE, TASK ABORTED.
        let is_success = !matches!(code, CHECK_CONDITION | 0x08 | 0x18 | 0x28 | 0x30 | 0x40);
        Ok(Self {
            code: Some(code),
            underflow: if flags & UNDERFLOW != 0 {
                bhs.word::<44>()
            } else {
                0
            },
            exp_data_sn: 0,
            snack_tag: 0,
            is_success,
        })
    }

    fn parse_response(bhs: &Bhs) -> Result<Self, Failure> {
        let snack_tag = bhs.word::<20>();
        if bhs.byte::<2>() != 0 {
            // Section 11.4.3: the status and the flags are undefined.
            return Ok(Self {
                code: None,
                underflow: 0,
                exp_data_sn: 0,
                snack_tag,
                is_success: false,
            });
        }
        Ok(Self {
            exp_data_sn: bhs.word::<36>(),
            snack_tag,
            ..Self::parse(bhs)?
        })
    }

    /// Completes the status with its data segment.
    pub(crate) fn with_sense(mut self, bhs: &Bhs, segment: &[u8]) -> Result<Self, Failure> {
        if self.code != Some(CHECK_CONDITION) {
            return Ok(self);
        }
        let Some(&length) = segment.first_chunk() else {
            return Err(bhs.malformed("DataSegmentLength", bhs.data_length()));
        };
        let length = u32::from(u16::from_be_bytes(length));
        if length > bhs.data_length().saturating_sub(2) {
            return Err(bhs.malformed("SenseLength", length));
        }
        let key = match sense_in(bhs, segment) {
            [format, key, ..] if format & 0x7e == 0x72 => key & 0x0f,
            [format, _, key, ..] if format & 0x7e == 0x70 => key & 0x0f,
            _ => 0,
        };
        // NO SENSE, RECOVERED ERROR and COMPLETED do not make a command fail.
        self.is_success = matches!(key, 0x0 | 0x1 | 0xf);
        Ok(self)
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
    is_plain.then_some(length)
}

fn parse_data_in(bhs: &Bhs) -> Result<DataIn, Failure> {
    let flags = bhs.flags();
    let status = match (flags & HAS_STATUS != 0)
        .then(|| Status::parse(bhs))
        .transpose()?
    {
        Some(_) if flags & FINAL == 0 => return Err(bhs.malformed("F bit", flags.into())),
        // Section 11.7.3: sense data cannot come this way.
        Some(Status {
            code: Some(CHECK_CONDITION),
            ..
        }) => {
            return Err(bhs.malformed("Status", CHECK_CONDITION.into()));
        }
        status => status,
    };
    Ok(DataIn {
        data_sn: bhs.word::<36>(),
        offset: bhs.word::<40>(),
        length: bhs.data_length(),
        ends_sequence: flags & FINAL != 0,
        acknowledge: (flags & ACKNOWLEDGE != 0).then(|| bhs.word::<20>()),
        status,
    })
}

fn parse_r2t(bhs: &Bhs) -> Result<R2t, Failure> {
    let (ttt, length) = (bhs.word::<20>(), bhs.word::<44>());
    if ttt == NO_TTT {
        return Err(bhs.malformed("Target Transfer Tag", ttt));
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

fn parse_nop_in(bhs: &Bhs, itt: Itt) -> Result<Body, Failure> {
    let ttt = bhs.word::<20>();
    let echo = (ttt != NO_TTT).then(|| Echo {
        lun: Lun(bhs.get::<8, 8>()),
        ttt,
    });
    match echo {
        _ if itt == Itt::NONE => Ok(Body::TargetNop(echo)),
        None => Ok(Body::PingReply),
        Some(_) => Err(bhs.malformed("Target Transfer Tag", ttt)),
    }
}

impl Inbound {
    pub(crate) fn parse(bhs: &Bhs) -> Result<Self, Failure> {
        let itt = Itt(bhs.word::<16>());
        let length = bhs.data_length();
        let body = match bhs.opcode() {
            opcode::DATA_IN => Body::DataIn(parse_data_in(bhs)?),
            opcode::SCSI_RESPONSE => Body::ScsiResponse(Status::parse_response(bhs)?),
            opcode::R2T if length == 0 => Body::R2t(parse_r2t(bhs)?),
            opcode::NOP_IN => parse_nop_in(bhs, itt)?,
            opcode::TMF_RESPONSE if length == 0 => Body::Management {
                response: bhs.byte::<2>(),
            },
            opcode::LOGIN_RESPONSE => Body::LoginResponse {
                succeeded: bhs.byte::<36>() == 0,
                is_last: bhs.flags() & (FINAL | 3) == FINAL | 3,
            },
            opcode::TEXT_RESPONSE => Body::TextResponse,
            opcode::LOGOUT_RESPONSE if length == 0 => Body::LogoutResponse,
            opcode::ASYNC_MESSAGE => Body::Async {
                event: bhs.byte::<36>(),
            },
            opcode::REJECT if length >= u32_from(BHS_LEN) => Body::Reject {
                reason: bhs.byte::<2>(),
            },
            opcode::R2T | opcode::TMF_RESPONSE | opcode::LOGOUT_RESPONSE | opcode::REJECT => {
                return Err(bhs.malformed("DataSegmentLength", length));
            }
            other => return Err(bhs.malformed("Opcode", other.into())),
        };
        Ok(Self {
            itt,
            stat_sn: StatSn(bhs.word::<24>()),
            exp_cmd_sn: CmdSn(bhs.word::<28>()),
            max_cmd_sn: CmdSn(bhs.word::<32>()),
            body,
        })
    }
}
