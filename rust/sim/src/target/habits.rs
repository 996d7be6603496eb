// SPDX-License-Identifier: GPL-2.0

//! Lists what real targets do that RFC 7143 or SAM does not expect, and which of them does what.

use serde::{Deserialize, Serialize};

/// One habit. Without any, a target follows the RFC, and the commands of a connection that it gives
/// up vanish at once, as no real backend's do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Habit {
    /// StatSN is the request's ExpStatSN, and 0 for task management. It grants only level 0.
    EchoesStatSn,
    /// The first status has the StatSN of the last Login Response. It grants only level 0.
    RepeatsLoginStatSn,
    /// The answer to a ping has an ExpCmdSN that is one too high.
    CountsPings,
    /// The Residual Count of a short reply is its length.
    WrongResidual,
    /// A CHECK CONDITION comes without sense data.
    NoSense,
    /// Login Responses have ISID 0.
    ZeroIsid,
    /// Login Responses have TSIH 0.
    ZeroTsih,
    /// It closes the connection on the key TaskReporting.
    ClosesOnTaskReporting,
    /// It answers any DefaultTime2Wait with 0.
    NoTimeToWait,
    /// It answers a Login Request that has T=0 with T=1.
    TransitsUnasked,
    /// It declares MaxRecvDataSegmentLength in each round of the operational stage.
    RedeclaresSegment,
    /// It ends the session when a command overtakes one on another connection.
    NeedsCmdSnOrder,
    /// It ends the session on a SNACK.
    BreaksOnSnack,
    /// A login that reinstates a session is answered when the backend has finished its writes.
    WaitsForWrites,
    /// The backend finishes the writes of a session that has ended, and no login waits for that.
    LeavesWrites,
    /// It confirms an ABORT TASK while the backend still has the write.
    AbortsEarly,
    /// A new leading login leaves the old session alone.
    NeverReinstates,
    /// Only a login with a security stage reinstates a session.
    ReinstatesInSecurityStage,
    /// Two seconds after the loss of one of several connections, if that has no writes, the session
    /// can no longer be found, and its writes go on. A leading login before then is a crash. A login
    /// with the TSIH waits for the writes of the connection with its CID, and ends the session.
    FallsBack,
    /// ORDERED means no more than SIMPLE.
    IgnoresOrdered,
    /// An ORDERED command gets ILLEGAL REQUEST.
    RefusesOrdered,
    /// An ORDERED command behind a write that has lost its connection is a crash.
    CrashesOnOrdered,
    /// A reset while an ORDERED command waits is a crash.
    CrashesOnResetBehindOrdered,
    /// Above level 0, a TASK REASSIGN or a bad data digest is a crash.
    CrashesInRecovery,
}

/// A real target. The model takes on its habits, and the names by which it can be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Lio,
    Tgt,
    Ctld,
    Scst,
    Spdk,
    Gotgt,
    /// The `iscsi-target` crate.
    Crate,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Lio,
        Self::Tgt,
        Self::Ctld,
        Self::Scst,
        Self::Spdk,
        Self::Gotgt,
        Self::Crate,
    ];

    pub fn habits(self) -> &'static [Habit] {
        use Habit::*;
        match self {
            Self::Lio => &[
                WaitsForWrites,
                FallsBack,
                CrashesOnOrdered,
                CrashesInRecovery,
            ],
            Self::Tgt => &[
                ReinstatesInSecurityStage,
                LeavesWrites,
                AbortsEarly,
                CrashesOnResetBehindOrdered,
            ],
            Self::Ctld => &[TransitsUnasked, LeavesWrites],
            Self::Scst => &[NoTimeToWait, RedeclaresSegment, WaitsForWrites],
            Self::Spdk => &[NeedsCmdSnOrder, BreaksOnSnack, LeavesWrites, IgnoresOrdered],
            Self::Gotgt => &[
                EchoesStatSn,
                CountsPings,
                WrongResidual,
                ZeroIsid,
                ZeroTsih,
                ClosesOnTaskReporting,
                NeverReinstates,
                IgnoresOrdered,
            ],
            Self::Crate => &[
                ZeroIsid,
                RepeatsLoginStatSn,
                NeverReinstates,
                IgnoresOrdered,
            ],
        }
    }

    /// The highest recovery level that it grants.
    pub(super) fn highest_level(self) -> u32 {
        match self {
            Self::Lio => 2,
            Self::Spdk => 1,
            _ => 0,
        }
    }

    pub(super) fn has_several_connections(self) -> bool {
        matches!(self, Self::Lio | Self::Spdk)
    }
}
