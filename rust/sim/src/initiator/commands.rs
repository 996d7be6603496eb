// SPDX-License-Identifier: GPL-2.0

//! Holds the commands that a session has been given, and their buffers.

use proto::{
    cid::Cid,
    command::{Command, Completion, Direction, Issuer, Outcome, TaskId, PROBE_SLOTS},
    gate::PAGE_LENGTH,
};
use std::collections::{BTreeMap, VecDeque};

pub(super) struct Pending {
    pub command: Command,
    pub buffer: Vec<u8>,
    pub is_verified: Vec<bool>,
    pub sense: Vec<u8>,
    /// The connection whose TCP refers to the buffer, and up to which position in its stream.
    pub spliced: Option<(Cid, u64)>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    pub command: Command,
    pub outcome: Outcome,
    pub buffer: Vec<u8>,
    pub sense: Vec<u8>,
}

pub struct Commands {
    pending: Vec<Option<Pending>>,
    generations: Vec<u16>,
    pub finished: Vec<Finished>,
    /// The completions of which the gate has yet to hear.
    unheard: VecDeque<Completion>,
    /// The buffers of the probes that have ended, by their slots.
    pages: BTreeMap<u16, Vec<u8>>,
}

impl Commands {
    pub(super) fn new(slots: u16) -> Self {
        Self {
            pending: (0..slots).map(|_| None).collect(),
            generations: vec![0; slots.into()],
            finished: Vec::new(),
            unheard: VecDeque::new(),
            pages: BTreeMap::new(),
        }
    }

    pub(super) fn slots(&self) -> u16 {
        self.pending.len() as u16
    }

    /// The commands that have not ended, without the gate's.
    pub fn outstanding(&self) -> impl Iterator<Item = &Command> {
        self.pending
            .iter()
            .flatten()
            .map(|pending| &pending.command)
            .filter(|command| command.issuer != Issuer::Gate)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.iter().all(Option::is_none)
    }

    /// Gives a command the next id of its slot, if that is free.
    pub(super) fn prepare(&self, mut command: Command, buffer: &[u8]) -> Option<Command> {
        let slot = usize::from(command.id.slot);
        command.id.generation = self.generations[slot].wrapping_add(1);
        command.length = buffer.len() as u32;
        self.pending[slot].is_none().then_some(command)
    }

    /// Keeps a command that has been prepared, and that a connection has taken.
    pub(super) fn begin(&mut self, command: Command, buffer: &[u8]) -> TaskId {
        let slot = usize::from(command.id.slot);
        self.generations[slot] = command.id.generation;
        self.pending[slot] = Some(Pending {
            command,
            buffer: buffer.to_vec(),
            is_verified: vec![false; buffer.len()],
            sense: Vec::new(),
            spliced: None,
        });
        command.id
    }

    /// The last slots of a session are the gate's.
    pub(super) fn open_probe(&mut self, index: u16, reads: bool) -> Option<TaskId> {
        let mut probe = Command {
            issuer: Issuer::Gate,
            ..Command::default()
        };
        probe.id.slot = self.slots() - PROBE_SLOTS + index;
        let mut page = Vec::new();
        if reads {
            (probe.direction, page) = (Direction::Read, vec![0; PAGE_LENGTH.into()]);
        }
        let probe = self.prepare(probe, &page);
        Some(self.begin(probe.expect("a probe's slot is in use"), &page))
    }

    pub(super) fn close_probe(&mut self, id: TaskId, page: &mut [u8]) -> bool {
        let buffer = self.pages.remove(&id.slot);
        let copy = |buffer: Vec<u8>| page[..buffer.len()].copy_from_slice(&buffer);
        buffer.map(copy).is_some()
    }

    pub(super) fn poll_unheard(&mut self) -> Option<Completion> {
        self.unheard.pop_front()
    }

    pub(super) fn lease(&mut self, id: TaskId) -> Option<&mut Pending> {
        self.pending[usize::from(id.slot)]
            .as_mut()
            .filter(|pending| pending.command.id == id)
    }

    /// A connection's socket has been torn down.
    pub(crate) fn unsplice(&mut self, cid: Cid) {
        for pending in self.pending.iter_mut().flatten() {
            pending.spliced.take_if(|(holder, _)| *holder == cid);
        }
    }

    /// `acked` is how much of the stream of connection `cid` TCP has let go of.
    pub(super) fn complete(&mut self, completion: Completion, cid: Cid, acked: u64) {
        let pending = self.pending[usize::from(completion.id.slot)]
            .take_if(|pending| pending.command.id == completion.id)
            .expect("completed twice");
        assert!(
            pending
                .spliced
                .is_none_or(|(holder, end)| holder == cid && end <= acked),
            "completed while TCP still needs its pages"
        );
        if let (Outcome::Status { residual, .. }, Direction::Read) =
            (completion.outcome, pending.command.direction)
        {
            let reported = &pending.is_verified[..pending.buffer.len() - residual as usize];
            assert!(
                !reported.contains(&false),
                "a read reports bytes that did not arrive"
            );
        }
        self.unheard.extend(completion.details.map(|_| completion));
        if pending.command.issuer == Issuer::Gate {
            self.pages.insert(completion.id.slot, pending.buffer);
            return;
        }
        self.finished.push(Finished {
            command: pending.command,
            outcome: completion.outcome,
            buffer: pending.buffer,
            sense: pending.sense,
        });
    }
}
