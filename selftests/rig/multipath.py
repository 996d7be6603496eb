# SPDX-License-Identifier: GPL-2.0
"""dm-multipath over several sessions to one disk."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .system import load_modules, run, wait_for, write

CONF = """
defaults {
    polling_interval 1
    max_polling_interval 1
    find_multipaths off
}
overrides {
    path_grouping_policy multibus
    path_checker tur
    prio const
    detect_prio no
    detect_checker no
    hardware_handler "0"
    fast_io_fail_tmo 3
    no_path_retry queue
}
"""


def join(stack: ExitStack, disks: Sequence[Path]) -> Path:
    """Runs multipathd, and returns the map once it has all of the disks."""
    load_modules("dm_multipath", "dm_service_time")
    write("/etc/multipath.conf", CONF)
    stack.callback(os.unlink, "/etc/multipath.conf")
    stack.callback(run, "dmsetup", "remove_all")
    daemon = subprocess.Popen(
        ["multipathd", "-d", "-s"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.callback(daemon.wait)
    stack.callback(daemon.terminate)

    def holder() -> Path | None:
        holders = [next(Path("/sys/block", disk.name).glob("holders/*"), None) for disk in disks]
        return holders[0] if all(holders) else None

    return Path("/dev", wait_for("the map", holder).name)
