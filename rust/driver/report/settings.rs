// SPDX-License-Identifier: GPL-2.0

//! Describes the settings that a session runs with, and what has become of the latest change to them.

use super::fields::put_trouble;
use crate::{
    abi::{self, session, settings},
    state::SessionState,
};
use kernel::prelude::*;
use proto::{
    login::DigestChoice,
    session::{ChangeState, Owner},
    time::Millis,
};
use sys::netlink::GenlMessage;

fn digest_number(choice: DigestChoice) -> u32 {
    (match choice {
        DigestChoice::Off => abi::Digest::Never,
        DigestChoice::Allow => abi::Digest::Allow,
        DigestChoice::Prefer => abi::Digest::Prefer,
        DigestChoice::Require => abi::Digest::Require,
    }) as u32
}

fn put_values(out: &GenlMessage, state: &SessionState) -> Result {
    let seconds = |time: Millis| u32::try_from(time.0 / 1000).unwrap_or(u32::MAX);
    let limit = state.class.recovery_timeout();
    let limit = limit.and_then(|it| i32::try_from(it).ok()).unwrap_or(-1);
    out.bytes(settings::RECOVERY_TIMEOUT, &limit.to_ne_bytes())?;
    if let Some(depth) = state.class.queue_depth() {
        out.u32(settings::QUEUE_DEPTH, depth.into())?;
    }
    let slow_path = state.slow_path.lock();
    let (machine, limits) = (&slow_path.machine, &slow_path.attributes);
    let (keepalive, options) = (machine.keepalive(), machine.options());
    for (attribute, value) in [
        (settings::SCAN, options.scans.into()),
        (settings::REQUIRE_IPSEC, machine.requires_ipsec().into()),
        (settings::POLL_QUEUES, machine.poll_queues().into()),
        (settings::LOGIN_TIMEOUT, seconds(options.login_timeout)),
        (settings::PING_INTERVAL, seconds(keepalive.interval)),
        (settings::PING_TIMEOUT, seconds(keepalive.timeout)),
        (settings::ABORT_TIMEOUT, limits.abort_timeout),
        (settings::LUN_RESET_TIMEOUT, limits.unit_reset_timeout),
        (settings::TARGET_RESET_TIMEOUT, limits.target_reset_timeout),
    ] {
        out.u32(attribute, value)?;
    }
    // iscsid makes its own offer.
    if machine.owner() == Owner::Kernel {
        let offer = &machine.template().offer;
        out.u32(settings::HEADER_DIGEST, digest_number(offer.header_digest))?;
        out.u32(settings::DATA_DIGEST, digest_number(offer.data_digest))?;
    }
    Ok(())
}

/// May sleep.
#[inline(never)]
pub(super) fn put_settings(out: &GenlMessage, state: &SessionState) -> Result {
    out.nest(session::SETTINGS, || put_values(out, state))?;
    let change = state.slow_path.lock().machine.change_state();
    let (shown, refusal) = match change {
        None => return Ok(()),
        Some(ChangeState::Waiting | ChangeState::OnTrial) => (abi::ChangeResult::Pending, None),
        Some(ChangeState::Taken) => (abi::ChangeResult::Taken, None),
        Some(ChangeState::Refused(why, time)) => (abi::ChangeResult::Refused, Some((why, time))),
    };
    out.u32(session::CHANGE, shown as u32)?;
    put_trouble(out, session::CHANGE_ERROR, refusal)
}
