// SPDX-License-Identifier: GPL-2.0

//! Names the ways in which a target may depart from RFC 7143 while the session goes on.
//!
//! Nearly every target departs from the RFC somewhere. A check refuses only if going on could make
//! a byte wrong, lose or reorder a write, weaken a login, or take unbounded memory or time. Anything
//! else is a departure: we go on with what our own records say, and count it.

use crate::kinds::kinds;

kinds! {
    /// One kind of harmless departure. Its name is that of its counter, and its meaning says what the
    /// target did.
    Departure:
    StatSn "stat_sn" "a StatSN was out of sequence";
    ExpCmdSn "exp_cmd_sn" "an ExpCmdSN did not match the commands that were sent";
    DataSn "data_sn" "a DataSN was out of sequence";
    R2tSn "r2t_sn" "an R2TSN was out of sequence";
    ResidualCount "residual_count" "a Residual Count did not match the data that moved";
    MissingData "missing_data" "a command was answered before all of its data had moved";
    StrayData "stray_data" "a Data-In did not fit its command's buffer";
    SenseData "sense_data" "the sense data of a CHECK CONDITION was missing or cut short";
    Flags "flags" "the flags of a PDU contradicted each other";
    SegmentLength "data_segment_length" "a PDU had more data than it may have";
    AdditionalHeader "additional_header" "a PDU had an additional header segment";
    TaskTag "initiator_task_tag" "a PDU had an Initiator Task Tag that was never used";
    TransferTag "target_transfer_tag" "a Target Transfer Tag was missing or out of place";
    UnexpectedPdu "unexpected_pdu" "a PDU came out of turn";
    Reject "reject" "a PDU was rejected that the session can do without";
    LoginHeader "login_header" "a field of a Login Response was wrong";
    LoginValue "login_value" "a login key had a value that the offer rules out";
    LoginText "login_text" "a login key was repeated, out of place or malformed";
    OrderedTask "ordered_task" "a command with the ORDERED attribute was refused";
    UnitReset "unit_reset" "a LOGICAL UNIT RESET for the writes of an old session was refused";
}

/// A set of kinds of departure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departures(u32);

const _: () = assert!(Departure::ALL.len() <= u32::BITS as usize);

impl Departures {
    /// Adds a kind, and says whether it is new.
    pub fn insert(&mut self, departure: Departure) -> bool {
        let is_new = !self.contains(departure);
        self.0 |= 1u32.wrapping_shl(departure as u32);
        is_new
    }

    /// Whether a kind is among them.
    pub fn contains(self, departure: Departure) -> bool {
        self.0.wrapping_shr(departure as u32) & 1 != 0
    }

    /// The kinds, in order.
    pub fn iter(self) -> impl Iterator<Item = Departure> {
        let all = Departure::ALL.into_iter();
        all.filter(move |&departure| self.contains(departure))
    }
}
