// SPDX-License-Identifier: GPL-2.0

//! Serves the requests that concern the policies for iscsid's sessions.

use super::values::{nest, read_policy, required_name};
use crate::{
    abi::{session, settings},
    policies::{TargetPolicy, MAX_POLICIES},
    report::fields::{placement_number, put_route},
    services::Services,
};
use kernel::prelude::*;
use sys::{
    genl_error,
    netlink::{GenlError, GenlMessage, NlAttributes},
    reclaim::without_io,
};

/// The others are in iscsid's node records.
const SETTINGS: [u16; 7] = [
    settings::CONNECTIONS.id,
    settings::PLACEMENT.id,
    settings::ERL.id,
    settings::TIME_TO_RETAIN.id,
    settings::MENDED_TARGET.id,
    settings::REQUIRE_IPSEC.id,
    settings::POLL_QUEUES.id,
];

fn describe(entry: &TargetPolicy, out: &GenlMessage) -> Result {
    let policy = &entry.policy;
    let values = [
        policy.connections.map(u32::from),
        policy.placement.map(placement_number),
        policy.level.map(u32::from),
        policy.time_to_retain,
        policy.is_target_mended.map(u32::from),
        policy.requires_ipsec.map(u32::from),
        policy.poll_queues.map(u32::from),
    ];
    out.text(session::TARGET, &entry.target)?;
    out.nest(session::SETTINGS, || {
        SETTINGS
            .into_iter()
            .zip(values)
            .try_for_each(|(id, value)| value.map_or(Ok(()), |value| out.u32(id, value)))
    })?;
    policy
        .routes
        .iter()
        .flatten()
        .try_for_each(|route| put_route(out, session::ROUTES, route))
}

#[inline(never)]
pub(super) fn set(services: &Services, attributes: NlAttributes<'_>) -> Result<(), GenlError> {
    let wanted = nest(attributes, session::SETTINGS);
    let mut others = settings::ALL
        .iter()
        .filter(|setting| !SETTINGS.contains(&setting.id));
    if let Some(other) = others.find(|other| wanted.get(other.id).is_some()) {
        return Err(genl_error!(EINVAL, "a policy cannot set {}", other.name));
    }
    let target = required_name(attributes, session::TARGET)?;
    // The interface is that of iscsid's connection, and is not known yet.
    let policy = read_policy(attributes, true)?;
    without_io(|| services.policies.lock().set(target, &policy)).map_err(|error| {
        match error == ENOSPC {
            true => genl_error!(error, "there are {MAX_POLICIES} policies already"),
            false => error.into(),
        }
    })
}

pub(super) fn remove(services: &Services, attributes: NlAttributes<'_>) -> Result<(), GenlError> {
    let target = required_name(attributes, session::TARGET)?;
    services.policies.lock().remove(target);
    Ok(())
}

pub(super) fn get(
    services: &Services,
    attributes: NlAttributes<'_>,
    reply: &GenlMessage,
) -> Result<(), GenlError> {
    let policies = services.policies.lock();
    let policy = policies
        .get(required_name(attributes, session::TARGET)?)
        .ok_or_else(|| genl_error!(ENXIO, "this target has no policy"))?;
    Ok(describe(policy, reply)?)
}

pub(super) fn dump(services: &Services, after: u32, reply: &GenlMessage) -> Result<Option<u32>> {
    let policies = services.policies.lock();
    let policy = policies.iter().find(|policy| policy.serial > after);
    policy
        .map(|policy| describe(policy, reply).map(|()| policy.serial))
        .transpose()
}
