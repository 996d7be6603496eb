// SPDX-License-Identifier: GPL-2.0

//! Holds the latest commands by CmdSN, which shows retries (section 7.2.1).

use super::Session;
use crate::{
    target::Target,
    wire::{at, precedes, Pdu},
};
use std::collections::{BTreeMap, VecDeque};

/// Twice the window is remembered, and at least this many commands.
const LEAST_REMEMBERED: usize = 1024;

struct Record {
    /// The header without ExpStatSN, which is all that a retry may change.
    header: [u8; 48],
    connection: usize,
}

#[derive(Default)]
pub(super) struct History {
    records: BTreeMap<u32, Record>,
    arrivals: VecDeque<u32>,
    /// MaxCmdSN at the latest logout. A command up to it may have been lost with that connection.
    pub lost_up_to: Option<u32>,
}

impl Session {
    /// Checks a command against those before it, and remembers it.
    pub(super) fn note_arrival(&mut self, target: &mut Target, id: usize, command: &Pdu) {
        let cmd_sn = command.word(at::CMD_SN);
        let header = Pdu::from_header(command.bhs).with(at::EXP_STAT_SN, 0).bhs;
        let highest = &mut self.connection(id).highest_cmd_sn;
        let rises = highest.is_none_or(|highest| precedes(highest, cmd_sn));
        if rises {
            *highest = Some(cmd_sn);
        }
        if let Some(record) = self.history.records.get_mut(&cmd_sn) {
            // Immediate data and the F bit depend on the connection's segment length.
            let is_same =
                (record.header[1] ^ header[1]) & 0x7f == 0 && record.header[8..] == header[8..];
            target.check(is_same, "a retry differs from its command");
            let may_move = record.connection == id
                || self
                    .connections
                    .get(&record.connection)
                    .is_none_or(|old| old.is_logged_out());
            if target.check(may_move, "a retry on another connection before the logout") {
                record.connection = id;
            }
            return;
        }
        let may_be_retry = (self.retransmits() && !target.options.is_lossless)
            || self
                .history
                .lost_up_to
                .is_some_and(|last| !precedes(last, cmd_sn));
        target.check(rises || may_be_retry, "CmdSN does not rise on a connection");
        let history = &mut self.history;
        history.records.insert(
            cmd_sn,
            Record {
                header,
                connection: id,
            },
        );
        history.arrivals.push_back(cmd_sn);
        if history.arrivals.len() > LEAST_REMEMBERED.max(2 * target.options.window as usize) {
            history
                .records
                .remove(&history.arrivals.pop_front().unwrap());
        }
    }
}
