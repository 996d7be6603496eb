# SPDX-License-Identifier: GPL-2.0
"""Where the guest's instructions go, as the plugin scripts/lab.d/profile.c counts them."""

import socket
from bisect import bisect_right
from collections import Counter
from pathlib import Path

from rig.system import read
from rig.targets import Outside

from .loads import Load
from .meters import InstructionMeter, finished_ios, warmed_up
from .report import INSTRUCTIONS, Figures

PLUGIN_PORT = 4446
DRIVERS = {"iscsi_tcp", "libiscsi", "libiscsi_tcp", "ib_iser", "iscsi_tcp_rs", "ib_iser_rs"}
OWN_SHARE = "Instructions per I/O in the driver's own modules"

# A module and a function in it.
type Function = tuple[str, str]


def by_function(report: str) -> Counter[Function]:
    """Looks the addresses up in the modules that are loaded now."""
    rows = [line.split() for line in read("/proc/kallsyms").splitlines() if line[17] in "tTwW"]
    # A symbol for the padding before each function would take the end of the function before.
    symbols = sorted((row[0], row[2], row[3:]) for row in rows if not row[2].startswith("__pfx_"))
    starts = [int(symbol[0], 16) for symbol in symbols]
    counts: Counter[Function] = Counter()
    for line in report.splitlines():
        address, count = (int(number, 16) for number in line.split())
        _, name, module = symbols[bisect_right(starts, address) - 1]
        place = (module[0].strip("[]") if module else "vmlinux", name)
        counts[place if address else ("", "user space")] += count
    return counts


def by_profile(
    disks: list[Path], load: Load, meter: InstructionMeter, seconds: float, functions: int
) -> Figures:
    """Also prints as many of the costliest `functions`."""
    with warmed_up(disks, load) as fio:
        ios = -finished_ios(disks, load)
        with socket.create_connection((Outside().address, PLUGIN_PORT)) as plugin:
            meter.let_run(seconds)
            plugin.shutdown(socket.SHUT_WR)
            ios += finished_ios(disks, load)
            fio.stop()
            counts = by_function(plugin.makefile().read())
    if functions:
        print(f"{load.name}: {counts.total() / ios:,.0f} instructions per I/O")
    for (module, name), count in counts.most_common(functions):
        print(f"{count / ios:10,.0f}  {module:14} {name}", flush=True)
    own = sum(count for (module, _), count in counts.items() if module in DRIVERS)
    return {INSTRUCTIONS: counts.total() / ios, OWN_SHARE: own / ios}
