# SPDX-License-Identifier: GPL-2.0
"""The udev rules of the iscsictl package, in a guest that has neither the package nor systemd."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from .system import read, run, write

CHECKOUT = Path(__file__).parents[2]


def install_udev_rules(stack: ExitStack) -> None:
    """Where a rule starts a unit, udev runs the unit's command itself."""
    unit = read(CHECKOUT / "rust/ctl/iscsictl-resolve@.service")
    (command,) = re.findall(r"ExecStart=(.*)", unit)
    rules = re.sub(
        r"/usr/bin/systemctl --no-block start iscsictl-resolve@(.*)\.service",
        lambda found: command.replace("%i", found[1]),
        read(CHECKOUT / "scripts/packaging/udev.rules"),
    )
    copy = Path("/run/udev/rules.d/90-iscsictl.rules")
    copy.parent.mkdir(exist_ok=True)
    write(copy, rules.replace("/usr/sbin/iscsictl", str(shutil.which("iscsictl"))) + "\n")
    stack.callback(run, "udevadm", "control", "--reload")
    stack.callback(copy.unlink)
    run("udevadm", "control", "--reload")
