// SPDX-License-Identifier: GPL-2.0

//! Reads and carries out a `session-set` request, which changes a live session.

use super::{
    new_session::{algorithms, host_text, offer, portals, set_time_limits},
    values::{missing, name, nest, portal, read_policy, required_name, too_many_with_polled},
};
use crate::{
    abi::{chap, session, settings, Attribute as Field},
    attributes::{Replacements, Text},
    services::Hashes,
    state::SessionState,
};
use kernel::prelude::*;
use proto::{
    cid::MAX_CONNECTIONS,
    login::{check_secrets, LoginTemplate},
    session::{Change, Event, Owner, Policy},
    time::Millis,
};
use sys::{
    genl_error,
    heap::boxed,
    iscsi::Attribute,
    netlink::{GenlError, NlAttributes, NlaValue},
};

/// The settings that the SCSI host is made with.
const FIXED: [Field; 3] = [
    settings::COMMANDS,
    settings::TRANSPORT,
    settings::POLL_QUEUES,
];

/// The settings that no login depends on.
const IMMEDIATE: [Field; 9] = [
    settings::SCAN,
    settings::QUEUE_DEPTH,
    settings::RECOVERY_TIMEOUT,
    settings::LOGIN_TIMEOUT,
    settings::PING_INTERVAL,
    settings::PING_TIMEOUT,
    settings::ABORT_TIMEOUT,
    settings::LUN_RESET_TIMEOUT,
    settings::TARGET_RESET_TIMEOUT,
];

pub(super) fn set(
    state: &SessionState,
    attributes: NlAttributes<'_>,
    hashes: &Hashes,
) -> Result<(), GenlError> {
    let wanted = nest(attributes, session::SETTINGS);
    let given = || settings::ALL.iter().filter(|&&it| wanted.get(it).is_some());
    let is_fixed = |it: &&Field| FIXED.iter().any(|other| other.id == it.id);
    if let Some(fixed) = given().find(is_fixed) {
        return Err(genl_error!(EINVAL, "{} takes a new session", fixed.name));
    }
    let needs_login = given().any(|it| IMMEDIATE.iter().all(|other| other.id != it.id))
        || [session::CHAP, session::PORTALS, session::ROUTES]
            .into_iter()
            .any(|it| attributes.get(it).is_some());
    let is_only_scan = !needs_login && given().all(|it| it.id == settings::SCAN.id);
    if state.owner() == Owner::Iscsid && !is_only_scan {
        return Err(genl_error!(
            EINVAL,
            "iscsid would undo this: adopt the session, or change its node record"
        ));
    }
    if let Some(host) = name(attributes, session::REDIRECT_HOST)? {
        let peer = portal(nest(attributes, session::PEER), None, true)?;
        state.handle(Event::Resolved(host, peer.ip()));
    }
    if needs_login {
        begin_change(state, attributes, hashes)?;
    }
    set_at_once(state, wanted);
    Ok(())
}

fn set_at_once(state: &SessionState, wanted: NlAttributes<'_>) {
    let mut slow_path = state.slow_path.lock();
    let keepalive = slow_path.machine.keepalive();
    let keepalive = set_time_limits(&mut slow_path.attributes, keepalive, wanted);
    drop(slow_path);
    let login_timeout = wanted.u32(settings::LOGIN_TIMEOUT).map(Millis::from_secs);
    let scans = wanted.u32(settings::SCAN).map(|value| value != 0);
    if state.owner() == Owner::Kernel {
        state.handle(Event::SetKeepalive(keepalive));
    }
    login_timeout.inspect(|&limit| state.handle(Event::SetLoginTimeout(limit)));
    scans.inspect(|&scans| state.handle(Event::SetScanning(scans)));
    let recovery_timeout = wanted.get(settings::RECOVERY_TIMEOUT);
    if let Some(seconds) = recovery_timeout.and_then(NlaValue::i32) {
        state.class.set_recovery_timeout(seconds);
    }
    let queue_depth = wanted.u32(settings::QUEUE_DEPTH);
    if let Some(depth) = queue_depth.and_then(|depth| depth.try_into().ok()) {
        state.class.set_queue_depth(depth);
    }
}

/// What the request leaves out stays, so a change never makes the authentication weaker by omission.
fn read_chap(
    state: &SessionState,
    wanted: NlAttributes<'_>,
    hashes: &Hashes,
    template: &mut LoginTemplate,
    new: &mut Replacements,
) -> Result<(), GenlError> {
    let secret = |attribute| wanted.get(attribute).ok_or_else(|| missing(attribute));
    let own = secret(chap::SECRET)?.bytes();
    let own_name = required_name(wanted, chap::NAME)?;
    new.add(Attribute::Username, Text::new(own_name)?);
    new.add(Attribute::Password, Text::new(own)?);
    let mut check = Ok(());
    if wanted.get(chap::TARGET_NAME).is_some() || wanted.get(chap::TARGET_SECRET).is_some() {
        let targets = secret(chap::TARGET_SECRET)?.bytes();
        let target_name = required_name(wanted, chap::TARGET_NAME)?;
        new.add(Attribute::UsernameIn, Text::new(target_name)?);
        new.add(Attribute::PasswordIn, Text::new(targets)?);
        (check, template.is_mutual) = (check_secrets(own, targets), true);
    } else if let Some(targets) = state.slow_path.lock().attributes.names().target_chap {
        check = check_secrets(own, targets.secret);
    }
    check.map_err(|error| genl_error!(EINVAL, "{error}"))?;
    template.is_chap_optional = wanted.get(chap::OPTIONAL).is_some();
    if template.is_chap_optional && template.is_mutual {
        return Err(genl_error!(EINVAL, "mutual CHAP cannot be optional"));
    }
    if template.chap.is_none() || wanted.get(chap::ALGORITHMS).is_some() {
        template.chap = Some(algorithms(wanted, hashes)?);
    }
    Ok(())
}

/// A policy is too large for the stack frame that also holds the rest of a change.
#[inline(never)]
fn boxed_policy(
    attributes: NlAttributes<'_>,
    has_interface: bool,
) -> Result<KBox<Policy>, GenlError> {
    let policy = read_policy(attributes, has_interface)?;
    Ok(boxed(|| policy)?)
}

#[inline(never)]
fn begin_change(
    state: &SessionState,
    attributes: NlAttributes<'_>,
    hashes: &Hashes,
) -> Result<(), GenlError> {
    let slow_path = state.slow_path.lock();
    let is_busy = || genl_error!(EBUSY, "the session is being made, changed or removed");
    let (mut template, earlier) = (
        *slow_path.machine.template(),
        slow_path.machine.change_state(),
    );
    if slow_path.machine.is_changing() {
        return Err(is_busy());
    }
    let origin = slow_path.attributes.origin.clone();
    drop(slow_path);
    template.offer = offer(template.offer, nest(attributes, session::SETTINGS));
    let mut new = boxed(Replacements::default)?;
    if let Some(wanted) = attributes.get(session::CHAP) {
        read_chap(state, wanted.nest(), hashes, &mut template, &mut new)?;
    }
    let addresses = portals(attributes, &origin)?;
    if let [Some(first), ..] = addresses {
        let host = host_text(name(attributes, session::HOST)?, first)?;
        new.add(Attribute::PersistentAddress, host);
        new.port = Some(first.port().into());
    }
    let policy = boxed_policy(attributes, origin.interface.is_some())?;
    let change = Change {
        template,
        policy: &policy,
        addresses: &addresses,
    };
    let mut slow_path = state.slow_path.lock();
    // Another change may have come and gone meanwhile, and this one would undo it.
    if slow_path.machine.change_state() != earlier {
        return Err(is_busy());
    }
    let polled = slow_path.machine.poll_queues();
    if policy.count(1).saturating_add(polled.into()) > MAX_CONNECTIONS {
        return Err(too_many_with_polled());
    }
    let result = state.call(&mut slow_path, |machine, cx| {
        machine.handle(cx, Event::Change(&change))
    });
    result.map_err(|_| is_busy())?;
    slow_path.replacements = Some(new);
    Ok(())
}
