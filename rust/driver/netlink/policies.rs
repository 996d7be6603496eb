// SPDX-License-Identifier: GPL-2.0

//! The requests that concern the policies for iscsid's sessions.

use super::{
    connections::{placement_number, put_route, wish},
    missing,
    request::{invalid, name, nest},
    Door,
};
use crate::{
    abi::{session, settings},
    policy::{Policy, MAX_POLICIES},
};
use kernel::prelude::*;
use sys::{
    netlink::{GenlError as Refusal, GenlMessage as Message, NlAttributes as Attributes},
    reclaim::without_io,
};

/// The others are in iscsid's node records.
const SETTINGS: [u16; 5] = [
    settings::CONNECTIONS.id,
    settings::PLACEMENT.id,
    settings::ERL.id,
    settings::TIME_TO_RETAIN.id,
    settings::MENDED_TARGET.id,
];

fn target(attributes: Attributes<'_>) -> Result<&[u8], Refusal> {
    name(attributes, session::TARGET)?.ok_or_else(|| missing(session::TARGET))
}

fn describe(policy: &Policy, out: &Message) -> Result {
    let wish = &policy.wish;
    let values = [
        wish.connections.map(u32::from),
        wish.placement.map(placement_number),
        wish.level.map(u32::from),
        wish.time_to_retain,
        wish.is_target_mended.map(u32::from),
    ];
    out.text(session::TARGET, &policy.target)?;
    out.nest(session::SETTINGS, || {
        SETTINGS
            .into_iter()
            .zip(values)
            .try_for_each(|(id, value)| value.map_or(Ok(()), |value| out.u32(id, value)))
    })?;
    wish.routes
        .iter()
        .flatten()
        .try_for_each(|route| put_route(out, session::ROUTES, route))
}

impl Door {
    #[inline(never)]
    pub(super) fn set_policy(&self, attributes: Attributes<'_>) -> Result<(), Refusal> {
        let wanted = nest(attributes, session::SETTINGS);
        let mut others = settings::ALL
            .iter()
            .filter(|setting| !SETTINGS.contains(&setting.id));
        if let Some(other) = others.find(|other| wanted.get(other.id).is_some()) {
            return Err(invalid(format_args!("a policy cannot set {}", other.name)));
        }
        // The interface is that of iscsid's connection, and is not known yet.
        let (target, wish) = (target(attributes)?, wish(attributes, true)?);
        without_io(|| self.registry.policies.lock().set(target, &wish)).map_err(|error| match error
            == ENOSPC
        {
            true => Refusal::new(
                error,
                format_args!("there are {MAX_POLICIES} policies already"),
            ),
            false => error.into(),
        })
    }

    pub(super) fn remove_policy(&self, attributes: Attributes<'_>) -> Result<(), Refusal> {
        self.registry.policies.lock().remove(target(attributes)?);
        Ok(())
    }

    pub(super) fn get_policy(
        &self,
        attributes: Attributes<'_>,
        reply: &Message,
    ) -> Result<(), Refusal> {
        let policies = self.registry.policies.lock();
        let policy = policies
            .get(target(attributes)?)
            .ok_or_else(|| Refusal::new(ENXIO, format_args!("this target has no policy")))?;
        Ok(describe(policy, reply)?)
    }

    pub(super) fn dump_policy(&self, after: u32, reply: &Message) -> Result<Option<u32>> {
        let policies = self.registry.policies.lock();
        let policy = policies.iter().find(|policy| policy.serial > after);
        policy
            .map(|policy| describe(policy, reply).map(|()| policy.serial))
            .transpose()
    }
}
