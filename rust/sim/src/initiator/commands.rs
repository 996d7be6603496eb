// SPDX-License-Identifier: GPL-2.0

//! The commands that a session has been given, and their buffers.

use proto::{
    cid::Cid,
    command::{Command, Completion, Direction, Outcome, TaskId},
};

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
}

impl Commands {
    pub(super) fn new(slots: u16) -> Self {
        Self {
            pending: (0..slots).map(|_| None).collect(),
            generations: vec![0; slots.into()],
            finished: Vec::new(),
        }
    }

    pub(super) fn slots(&self) -> u16 {
        self.pending.len() as u16
    }

    /// The commands that have not ended.
    pub fn outstanding(&self) -> impl Iterator<Item = &Command> {
        self.pending
            .iter()
            .flatten()
            .map(|pending| &pending.command)
    }

    /// Gives a command the next id of its slot, if that is free, and keeps it if `is_taken`.
    pub(super) fn begin(
        &mut self,
        mut command: Command,
        buffer: &[u8],
        is_taken: impl FnOnce(&Command) -> bool,
    ) -> Option<TaskId> {
        let slot = usize::from(command.id.slot);
        command.id.generation = self.generations[slot].wrapping_add(1);
        command.length = buffer.len() as u32;
        if self.pending[slot].is_some() || !is_taken(&command) {
            return None;
        }
        self.generations[slot] = command.id.generation;
        self.pending[slot] = Some(Pending {
            command,
            buffer: buffer.to_vec(),
            is_verified: vec![false; buffer.len()],
            sense: Vec::new(),
            spliced: None,
        });
        Some(command.id)
    }

    pub(super) fn lease(&mut self, id: TaskId) -> Option<&mut Pending> {
        self.pending[usize::from(id.slot)]
            .as_mut()
            .filter(|pending| pending.command.id == id)
    }

    /// A connection's socket has been torn down.
    pub(super) fn unsplice(&mut self, cid: Cid) {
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
        self.finished.push(Finished {
            command: pending.command,
            outcome: completion.outcome,
            buffer: pending.buffer,
            sense: pending.sense,
        });
    }
}
