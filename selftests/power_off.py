#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Powers off with no iscsid and with dirty data. It does not return.

Of each door's sessions, one has a target that is gone for good and one a target that is silent.
A third has lost its connection to the target outside, which must still get its flush.
"""

import os
from contextlib import ExitStack

from rig import driver
from rig.ctl import Own
from rig.disk import round_trip
from rig.model import Model, Relay
from rig.session import Session
from rig.system import run, wait_for, write
from rig.targets import Outside

driver.ensure_loaded()
with ExitStack() as stack:
    target, relays, sessions = stack.enter_context(Model()), [], []
    for make in (Own, Session):
        gone, silent = (stack.enter_context(Relay(target)) for _ in range(2))
        relays.append((gone, silent))
        # The wait keeps the third from reconnecting before the shutdown.
        sessions += [make(gone), make(silent, ping_interval=0), make(Outside(), time_to_wait=600)]
    for session in sessions:
        stack.enter_context(session)
        write(session.path / "recovery_tmo", "off")
        device = next(session.host.glob(f"session*/target*/*:{session.portal.first_lun}/block/*"))
        round_trip(f"/dev/{device.name}")
        os.write(os.open(f"/dev/{device.name}", os.O_WRONLY), bytes(65536))
    driver.kill_daemon()
    for gone, silent in relays:
        gone.__exit__()
        silent.shape(is_frozen=True)
    for session in sessions[2::3]:
        session.cut()
    for session in sessions[::3] + sessions[2::3]:
        wait_for("the outage", lambda session=session: session["state"] == "FAILED")
    write("/proc/sys/kernel/printk", 7)
    write("/dev/kmsg", "powering off\n")
    run("busybox", "poweroff", "-f", "-n")
