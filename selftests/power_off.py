#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Powers off with no iscsid, one target gone for good and another silent. It does not return."""

from rig import driver
from rig.disk import round_trip
from rig.model import Model, Relay
from rig.session import Session
from rig.system import run, wait_for, write

driver.ensure_loaded()
with (
    Model() as target,
    Relay(target) as gone,
    Relay(target) as silent,
    Session(gone) as blocked,
    Session(silent, ping_interval=0) as waiting,
):
    for session in (blocked, waiting):
        write(session.path / "recovery_tmo", "off")
        round_trip(session.disk)
    driver.kill_daemon()
    gone.cut()
    silent.shape(is_frozen=True)
    wait_for("the outage", lambda: blocked["state"] == "FAILED")
    write("/proc/sys/kernel/printk", 7)
    write("/dev/kmsg", "powering off\n")
    run("busybox", "poweroff", "-f", "-n")
