// SPDX-License-Identifier: GPL-2.0

//! How many connections iscsid's sessions get, and which level: by target, or by the module's
//! parameters.

use crate::{parameters, session::Session, settings::Settings};
use kernel::prelude::*;
use proto::{
    bundle::{Layout, Route},
    cid::MAX_CONNECTIONS,
    keeper::Owner,
    login::Aims,
    placement::Placement,
};
use sys::{
    heap::{boxed, copy_of, push},
    iscsi::Attribute,
};

pub(crate) const MAX_POLICIES: usize = 1024;

/// What a user has asked of a session's connections. The rest is left to defaults.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wish {
    pub(crate) connections: Option<u8>,
    pub(crate) placement: Option<Placement>,
    pub(crate) level: Option<u8>,
    pub(crate) time_to_retain: Option<u32>,
    pub(crate) is_target_mended: Option<bool>,
    pub(crate) routes: [Option<Route>; MAX_CONNECTIONS - 1],
}

impl Wish {
    pub(crate) fn layout(&self, usual_connections: u8) -> Layout {
        Layout {
            connections: self.connections.unwrap_or(usual_connections),
            routes: self.routes,
            placement: self.placement.unwrap_or_default(),
        }
    }

    pub(crate) fn aims(&self) -> Aims {
        Aims {
            max_level: parameters::max_recovery_level(),
            level: self.level,
            time_to_retain: self.time_to_retain,
            ..Aims::default()
        }
    }
}

pub(crate) struct Policy {
    /// Rises with each policy that is set.
    pub(crate) serial: u32,
    pub(crate) target: KVec<u8>,
    pub(crate) wish: Wish,
}

/// The serial of a policy, and the module's `max_connections`.
pub(crate) type Arrangement = (Option<u32>, u8);

/// In the order of their serials.
#[derive(Default)]
pub(crate) struct Policies {
    all: KVVec<KBox<Policy>>,
    last_serial: u32,
}

impl Policies {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.all.iter().map(|policy| &**policy)
    }

    pub(crate) fn get(&self, target: &[u8]) -> Option<&Policy> {
        self.iter().find(|policy| *policy.target == *target)
    }

    /// Fails with `ENOSPC` if there are too many. The old one stays unless this succeeds.
    pub(crate) fn set(&mut self, name: &[u8], wish: &Wish) -> Result {
        let is_replacement = self.get(name).is_some();
        if !is_replacement && self.all.len() >= MAX_POLICIES {
            return Err(ENOSPC);
        }
        let serial = self.last_serial.checked_add(1).ok_or(ENOSPC)?;
        let target = copy_of(name)?;
        let policy = boxed(|| Policy {
            serial,
            target,
            wish: *wish,
        })?;
        push(&mut self.all, policy)?;
        self.last_serial = serial;
        if is_replacement {
            self.remove(name);
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, target: &[u8]) {
        let index = self.iter().position(|policy| *policy.target == *target);
        drop(index.map(|index| self.all.remove(index)));
    }

    /// iscsid names the target only after the host has been made.
    pub(crate) fn most_connections(&self) -> Result<usize> {
        let usual = parameters::connections()?;
        let counts = self.iter().map(|policy| policy.wish.layout(usual).count());
        Ok(counts.fold(usual.into(), Ord::max))
    }
}

impl Session {
    /// Comes before each leading login. Connections that were added or removed by hand stay so
    /// until the policy changes.
    pub(crate) fn follow_policy(&self) {
        let mut settings = self.settings.lock();
        if self.owner == Owner::Daemon {
            self.adopt_policy(&mut settings);
        }
        let usual = parameters::MENDED_TARGETS.get();
        let is_mended = settings.is_target_mended.unwrap_or(usual);
        self.hub.lock().bundle.features_mut().set_mended(is_mended);
    }

    fn adopt_policy(&self, settings: &mut Settings) {
        let policies = self.registry.policies.lock();
        let policy = settings
            .text(Attribute::TargetName)
            .and_then(|name| policies.get(name));
        let wish = policy.map(|policy| policy.wish).unwrap_or_default();
        let usual = parameters::connections().unwrap_or(1);
        let arrangement = (policy.map(|policy| policy.serial), usual);
        (settings.aims, settings.is_target_mended) = (wish.aims(), wish.is_target_mended);
        if settings.arranged_by.replace(arrangement) != Some(arrangement) {
            self.with_hub(|hub, _| hub.bundle.arrange(&wish.layout(usual)));
        }
    }

    pub(crate) fn aims(&self, settings: &Settings) -> Aims {
        let bundle = &self.hub.lock().bundle;
        Aims {
            has_several_connections: bundle.wants_several(),
            withheld: bundle.features().withheld(),
            ..settings.aims
        }
    }
}
