// SPDX-License-Identifier: GPL-2.0

//! Asks user space, by a uevent, to resolve the host names of a session whose login has failed. No daemon
//! waits for that: a udev rule starts `iscsictl set --resolve`.

use crate::{clock::now, registry::Registry, state::SessionState};
use kernel::sync::atomic::Relaxed;
use proto::{address::HostName, session::Owner, time::Millis};
use sys::iscsi::Attribute;

/// The least time between two requests for one session.
const PERIOD: Millis = Millis::from_secs(10);

/// A login has failed. Any context.
pub(crate) fn note_failure(session: &SessionState) {
    let mut slow_path = session.slow_path.lock();
    let host = slow_path.attributes.text(Attribute::PersistentAddress);
    // iscsid resolves the portals of its own sessions.
    let is_by_name =
        slow_path.machine.owner() == Owner::Kernel && host.and_then(HostName::new).is_some();
    let has_name = is_by_name || slow_path.machine.redirect_host().is_some();
    if has_name && now() >= slow_path.next_resolution {
        slow_path.next_resolution = now().after(PERIOD);
        session.wants_resolution.store(true, Relaxed);
        session.services.resolver.hasten();
    }
}

/// The resolver's work. Sending a uevent can wait for memory, so no session's recovery may do it.
pub(crate) fn ask(registry: &Registry) {
    let mut after = 0;
    while let Some(session) = registry.next(after, |it| it.wants_resolution.xchg(false, Relaxed)) {
        after = session.class.id();
        session.class.ask_for_resolution();
    }
}
