// SPDX-License-Identifier: GPL-2.0

//! Keeps the policies that say, by target, which connections and which level iscsid's sessions get.

use crate::parameters;
use kernel::prelude::*;
use proto::session::Policy;
use sys::heap::{boxed, copy_of, push};

pub(crate) const MAX_POLICIES: usize = 1024;

pub(crate) struct TargetPolicy {
    /// Rises with each policy that is set.
    pub(crate) serial: u32,
    pub(crate) target: KVec<u8>,
    pub(crate) policy: Policy,
}

/// In the order of their serials.
#[derive(Default)]
pub(crate) struct Policies {
    all: KVVec<KBox<TargetPolicy>>,
    last_serial: u32,
}

impl Policies {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &TargetPolicy> {
        self.all.iter().map(|entry| &**entry)
    }

    pub(crate) fn get(&self, target: &[u8]) -> Option<&TargetPolicy> {
        self.iter().find(|entry| *entry.target == *target)
    }

    /// Fails with `ENOSPC` if there are too many. The old one stays unless this succeeds.
    pub(crate) fn set(&mut self, name: &[u8], policy: &Policy) -> Result {
        let is_replacement = self.get(name).is_some();
        if !is_replacement && self.all.len() >= MAX_POLICIES {
            return Err(ENOSPC);
        }
        let serial = self.last_serial.checked_add(1).ok_or(ENOSPC)?;
        let target = copy_of(name)?;
        let entry = boxed(|| TargetPolicy {
            serial,
            target,
            policy: *policy,
        })?;
        push(&mut self.all, entry)?;
        self.last_serial = serial;
        if is_replacement {
            self.remove(name);
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, target: &[u8]) {
        let index = self.iter().position(|entry| *entry.target == *target);
        drop(index.map(|index| self.all.remove(index)));
    }

    pub(crate) fn most_poll_queues(&self) -> u8 {
        let counts = self.iter().filter_map(|entry| entry.policy.poll_queues);
        counts.max().unwrap_or(0)
    }

    pub(crate) fn most_connections(&self) -> Result<usize> {
        let usual = parameters::connections()?;
        let counts = self.iter().map(|entry| entry.policy.count(usual));
        Ok(counts.fold(usual.into(), Ord::max))
    }
}
