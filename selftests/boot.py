#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The systemd unit, under a real systemd in a PID namespace of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from rig.ctl import Own, ctl
from rig.ktap import Skip, case, main
from rig.system import load_modules, read, run, wait_for, write
from rig.targets import Lio

UNIT = Path(__file__).parents[1] / "rust/ctl/iscsictl.service"

# The distribution's own units, which order a start and a shutdown.
TARGETS = ("remote-fs", "remote-fs-pre", "network-online", "local-fs", "shutdown", "umount")
HALT = """[Unit]
DefaultDependencies=no
Requires=shutdown.target umount.target
After=shutdown.target umount.target
AllowIsolate=yes
"""
# systemd does not unmount what it is still mounting, so the shutdown waits for this unit's file.
WRITER = """[Unit]
DefaultDependencies=no
Requires=tmp-data.mount
After=tmp-data.mount

[Service]
ExecStart=sh -c 'echo written just before the shutdown >/tmp/data/file'
"""
START = """
mount -t tmpfs none /run/systemd && mount -t cgroup2 none /sys/fs/cgroup &&
exec /usr/lib/systemd/systemd --unit=remote-fs.target --log-target=console
"""


@case
def a_saved_session_comes_before_its_mount_and_goes_after_it(stack):
    if not Path("/proc/self/ns/pid").exists():
        raise Skip("the kernel has no PID namespaces")
    load_modules("ext4")
    target = stack.enter_context(Lio())
    with Own(target, "--save", "--name=boot") as session:
        stack.callback(ctl, "forget", "boot")
        link = session.link()
        run("mkfs.ext4", "-q", link)
    stack.callback(ctl, "logout", "--all", "--force")

    units = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    for name in TARGETS:
        shutil.copy(f"/usr/lib/systemd/system/{name}.target", units)
    write(units / "halt.target", HALT)
    write(units / UNIT.name, read(UNIT).replace("/usr/sbin/iscsictl", shutil.which("iscsictl")))
    write(units / "tmp-data.mount", f"[Mount]\nWhat={link}\nWhere=/tmp/data\nOptions=_netdev\n")
    write(units / "writer.service", WRITER)
    (units / "remote-fs.target.wants").mkdir()
    for name in (UNIT.name, "writer.service"):
        (units / "remote-fs.target.wants" / name).symlink_to(units / name)

    Path("/run/systemd").mkdir(exist_ok=True)
    namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--cgroup"]
    environment = os.environ | {"SYSTEMD_UNIT_PATH": str(units), "container": "test"}
    outer = subprocess.Popen([*namespaces, "sh", "-c", START], env=environment)
    stack.callback(outer.wait)
    stack.callback(outer.kill)
    init = int(wait_for("systemd", lambda: run("pgrep", "-P", outer.pid, check=False)))
    file = Path(f"/proc/{init}/root/tmp/data/file")
    wait_for("a file on the mount", lambda: file.exists() and read(file))

    # A logout that came before the unmount would be refused, and the session would stay.
    os.kill(init, signal.SIGRTMIN + 3)
    wait_for("the logout", lambda: not ctl("list"))
    assert "just before" in run("debugfs", "-R", "cat file", target.files[0])
    assert "needs_recovery" not in run("dumpe2fs", "-h", target.files[0])


main()
