# SPDX-License-Identifier: GPL-2.0
"""dm-multipath over several sessions to one disk."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .system import load_modules, read, run, wait_for, write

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


def _remove_maps() -> None:
    """udev may have a map open, and its read waits for ever if every path has failed."""

    def are_gone() -> bool:
        maps = Path("/sys/block").glob("dm-*/dm")
        names = [read(each / "name") for each in maps if read(each / "uuid").startswith("mpath-")]
        for name in names:
            run("dmsetup", "message", name, 0, "fail_if_no_path", check=False)
            run("dmsetup", "remove", name, check=False)
        return not names

    wait_for("the maps to go", are_gone)


def join(stack: ExitStack, disks: Sequence[Path]) -> Path:
    """Runs multipathd, and returns the map once it has all of the disks."""
    load_modules("dm_multipath", "dm_service_time")
    write("/etc/multipath.conf", CONF)
    stack.callback(os.unlink, "/etc/multipath.conf")
    stack.callback(_remove_maps)
    daemon = subprocess.Popen(
        ["multipathd", "-d", "-s"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.callback(daemon.wait)
    stack.callback(daemon.terminate)

    def holder() -> Path | None:
        holders = [next(Path("/sys/block", disk.name).glob("holders/*"), None) for disk in disks]
        return holders[0] if all(holders) else None

    return Path("/dev", wait_for("the map", holder).name)
