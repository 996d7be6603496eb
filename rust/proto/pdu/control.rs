// SPDX-License-Identifier: GPL-2.0

//! Builds and reads the PDUs that log in and out, exchange text or announce an event. They belong to
//! no command.

use super::{
    header::{Bhs, CONTINUE, FINAL, IMMEDIATE, NO_TTT},
    opcode,
};
use crate::{
    cid::Cid,
    command::Lun,
    serial::{CmdSn, StatSn},
    time::Millis,
    u32_from,
};
use core::fmt;

/// The bits of byte 1 in a login PDU that name the next stage. They are reserved without the T bit.
const NEXT_STAGE: u8 = 0x03;

const LOGOUT_REQUESTED: u8 = 1;

/// A PDU from the target that concerns a login, a connection or the session, and no single task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Message {
    Login(LoginResponse),
    Text(TextResponse),
    Logout(LogoutResponse),
    Async(AsyncEvent),
}

/// A Login Request (section 11.12).
#[derive(Clone, Copy, Debug, Default)]
pub struct LoginRequest {
    /// The initiator's half of the session's identity.
    pub isid: [u8; 6],
    /// The target's half, or zero for a new session.
    pub tsih: u16,
    /// The connection that logs in.
    pub cid: Cid,
    /// The current stage, CSG.
    pub stage: u8,
    /// The stage that it asks to move on to, if it has the T bit.
    pub next_stage: Option<u8>,
    /// Whether its text goes on in the next request.
    pub continues: bool,
}

impl LoginRequest {
    /// The header for a request with this text.
    pub fn header(&self, text: &[u8]) -> Bhs {
        let transit = self.next_stage.map_or(0, |stage| FINAL | stage);
        let flags = transit | if self.continues { CONTINUE } else { 0 } | (self.stage << 2);
        let mut bhs = Bhs::new(IMMEDIATE | opcode::LOGIN_REQUEST, flags);
        bhs.set::<8, 6>(self.isid);
        bhs.set::<14, 2>(self.tsih.to_be_bytes());
        bhs.set::<20, 2>([0, self.cid.number()]);
        bhs.set_data_length(u32_from(text.len()));
        bhs
    }
}

/// A Login Response (section 11.13).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoginResponse {
    /// Whether the login goes on, is redirected or is refused.
    pub status: LoginStatus,
    /// Version-active.
    pub version: u8,
    /// The ISID, as the target echoes it.
    pub isid: [u8; 6],
    /// The target's half of the session's identity.
    pub tsih: u16,
    /// The current stage, CSG.
    pub stage: u8,
    /// The stage that the target moves on to, if it has the T bit.
    pub next_stage: Option<u8>,
    /// Whether its text goes on in the next response.
    pub continues: bool,
}

impl LoginResponse {
    /// The number of the stage that follows a login.
    pub const FULL_FEATURE: u8 = 3;

    /// Reads the header of a Login Response. Every value of its fields has a meaning.
    pub fn parse(bhs: &Bhs) -> Self {
        let flags = bhs.flags();
        Self {
            status: LoginStatus(bhs.half::<36>()),
            version: bhs.byte::<3>(),
            isid: bhs.isid(),
            tsih: bhs.half::<14>(),
            stage: (flags >> 2) & 3,
            next_stage: (flags & FINAL != 0).then_some(flags & NEXT_STAGE),
            continues: flags & CONTINUE != 0,
        }
    }
}

/// Status-Class and Status-Detail of a Login Response (section 11.13.5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoginStatus(pub u16);

impl LoginStatus {
    pub(crate) const MOVED_FOR_GOOD: Self = Self(0x0102);
    pub(crate) const TOO_MANY_CONNECTIONS: Self = Self(0x0206);
    pub(crate) const UNAVAILABLE: Self = Self(0x0301);

    pub(crate) const SUCCESS: u16 = 0;
    pub(crate) const REDIRECT: u16 = 1;
    pub(crate) const INITIATOR_ERROR: u16 = 2;
    pub(crate) const TARGET_ERROR: u16 = 3;

    pub(crate) fn class(self) -> u16 {
        self.0 >> 8
    }

    pub(crate) fn is_refusal(self) -> bool {
        self.class() > Self::REDIRECT
    }
}

impl fmt::Display for LoginStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            0x0201 => "authentication failure",
            0x0202 => "this initiator is not allowed",
            0x0203 => "no such target",
            0x0204 => "the target has been removed",
            0x0205 => "unsupported version",
            0x0206 => "too many connections",
            0x0207 => "missing parameter",
            0x0208 => "cannot include the connection in the session",
            0x0209 => "session type not supported",
            0x020a => "no such session",
            0x020b => "invalid request during login",
            0x0200..=0x02ff => "initiator error",
            0x0301 => "service unavailable",
            0x0302 => "out of resources",
            0x0300..=0x03ff => "target error",
            _ => "unknown status",
        };
        write!(f, "{meaning} (status {:#06x})", self.0)
    }
}

/// A Text Response (section 11.11).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextResponse {
    /// The LUN and the tag that fetch the rest of the text, if there is any.
    rest: Option<(Lun, u32)>,
}

impl TextResponse {
    pub(super) fn parse(bhs: &Bhs) -> Self {
        // Without a tag there is nothing to fetch, whatever the F bit says.
        let has_rest = bhs.flags() & FINAL == 0 && bhs.ttt() != NO_TTT;
        Self {
            rest: has_rest.then(|| (Lun(bhs.get::<8, 8>()), bhs.ttt())),
        }
    }

    /// The empty Text Request that fetches the rest, unless this response was the last.
    pub fn next_request(&self) -> Option<Bhs> {
        // Section 11.10.4: the tag goes back with its LUN.
        let ((lun, ttt), mut bhs) = (self.rest?, Bhs::text_request(&[]));
        bhs.set::<8, 8>(lun.0);
        bhs.set_word::<20>(ttt);
        Some(bhs)
    }
}

/// A Logout Request (section 11.14).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logout {
    /// Closes the session.
    Session,
    /// Closes one connection.
    Connection(Cid),
    /// Removes a lost connection for recovery. Another connection carries the request, so it names
    /// the ExpStatSN of the lost one.
    ForRecovery(Cid, StatSn),
}

impl Logout {
    const FOR_RECOVERY: u8 = 2;

    /// The header of the request.
    pub fn header(self) -> Bhs {
        let (reason, cid, exp_stat_sn) = match self {
            Self::Session => (0, Cid::LEADING, StatSn(0)),
            Self::Connection(cid) => (1, cid, StatSn(0)),
            Self::ForRecovery(cid, exp_stat_sn) => (Self::FOR_RECOVERY, cid, exp_stat_sn),
        };
        let mut bhs = Bhs::new(IMMEDIATE | opcode::LOGOUT_REQUEST, FINAL | reason);
        bhs.set::<20, 2>([0, cid.number()]);
        bhs.set_word::<28>(exp_stat_sn.0);
        bhs
    }

    #[inline]
    pub(crate) fn is_for_recovery(bhs: &Bhs) -> bool {
        bhs.opcode() == opcode::LOGOUT_REQUEST && bhs.flags() & !FINAL == Self::FOR_RECOVERY
    }

    /// Whether `bhs` is a request that ends the connection that carries it.
    pub(crate) fn ends_its_connection(bhs: &Bhs) -> bool {
        bhs.opcode() == opcode::LOGOUT_REQUEST && !Self::is_for_recovery(bhs)
    }
}

/// A Logout Response (section 11.15).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogoutResponse {
    pub(crate) response: u8,
    /// Time2Wait, in seconds.
    pub(crate) time_to_wait: u16,
    pub(crate) exp_cmd_sn: CmdSn,
}

impl LogoutResponse {
    pub(crate) const CLOSED: u8 = 0;
    pub(crate) const CID_NOT_FOUND: u8 = 1;

    pub(super) fn parse(bhs: &Bhs) -> Self {
        Self {
            response: bhs.byte::<2>(),
            time_to_wait: bhs.half::<40>(),
            exp_cmd_sn: bhs.window().0,
        }
    }

    pub(crate) fn is_success(&self) -> bool {
        self.response == Self::CLOSED
    }
}

/// What an Asynchronous Message announces (section 11.9.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum AsyncEvent {
    /// A SCSI event, whose sense data is in the data segment.
    Scsi,
    /// The target wants this connection logged out within a time. A request to negotiate counts as
    /// one too, because a logout may answer it.
    LogoutRequested { within: Millis },
    /// The target drops the connection with this CID, or without one, all connections.
    Dropped {
        cid: Option<u16>,
        time_to_wait: Millis,
        time_to_retain: Millis,
    },
    /// A reset has ended tasks of this LUN, and the target waits for an acknowledgement.
    TaskTermination(Lun),
    /// An event that asks nothing of us.
    Other,
}

impl AsyncEvent {
    pub(super) fn parse(bhs: &Bhs) -> Self {
        // No key of the login allows a wait of more than an hour.
        let time_to_wait = Millis::from_secs(bhs.half::<40>().min(3600).into());
        let third = Millis::from_secs(bhs.half::<42>().into());
        match bhs.byte::<36>() {
            0 => Self::Scsi,
            LOGOUT_REQUESTED | 4 => Self::LogoutRequested { within: third },
            event @ (2 | 3) => Self::Dropped {
                cid: (event == 2).then(|| bhs.half::<38>()),
                time_to_wait,
                time_to_retain: third,
            },
            5 => Self::TaskTermination(Lun(bhs.get::<8, 8>())),
            _ => Self::Other,
        }
    }
}

/// iscsid makes and reads its PDUs as raw headers, so these read and edit one in place.
impl Bhs {
    /// The first Text Request of an exchange, for this text.
    pub fn text_request(text: &[u8]) -> Self {
        let mut bhs = Self::new(opcode::TEXT_REQUEST, FINAL);
        bhs.set_word::<20>(NO_TTT);
        bhs.set_data_length(u32_from(text.len()));
        bhs
    }

    /// The ISID of a login PDU.
    pub fn isid(&self) -> [u8; 6] {
        self.get::<8, 6>()
    }

    /// Keeps a Login Request from asking for the next stage.
    pub(crate) fn clear_transit(&mut self) {
        self.set::<1, 1>([self.flags() & !(FINAL | NEXT_STAGE)]);
    }

    pub(crate) fn set_login_status(&mut self, status: LoginStatus) {
        self.set::<36, 2>(status.0.to_be_bytes());
    }

    /// Makes an Asynchronous Message a request for a logout.
    pub(crate) fn set_logout_requested(&mut self) {
        self.set::<36, 1>([LOGOUT_REQUESTED]);
    }
}
