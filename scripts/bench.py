#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest that counts instructions: the cost of an I/O, ours beside the stock driver's.

Documentation/performance.rst describes the method.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from rig import driver
from rig.disk import Fio
from rig.session import DIGESTS, Session
from rig.system import read, wait_for, write
from rig.targets import Outside

NULL_DISK = 2
TUNING = {"cmds_max": 1024, "queue_depth": 128, "first_burst": 262144, "max_burst": 262144}


@dataclass(frozen=True)
class Load:
    name: str
    pattern: str
    size: str
    depth: int
    batch: int = 1
    has_digests: bool = False


LOADS = [
    Load("4 KiB random read, depth 32", "randread", "4k", 32, batch=16),
    Load("4 KiB random write, depth 32", "randwrite", "4k", 32, batch=16),
    Load("4 KiB random read, depth 1", "randread", "4k", 1),
    Load("256 KiB read, depth 8", "read", "256k", 8),
    Load("256 KiB write, depth 8", "write", "256k", 8),
    Load("256 KiB write, both digests", "write", "256k", 8, has_digests=True),
]


def sample(block: Path) -> tuple[float, int]:
    """The guest's busy seconds, and the disk's finished I/Os."""
    uptime, idle = map(float, read("/proc/uptime").split())
    counters = read(block / "stat").split()
    return uptime - idle, int(counters[0]) + int(counters[4])


def measure(disk: Path, load: Load, busy_seconds: float) -> float:
    """Instructions per I/O."""
    block = Path("/sys/block", disk.name)
    # Merged requests would be counted as one.
    for name, value in (("scheduler", "none"), ("nomerges", 2)):
        write(block / "queue" / name, value)
    options: dict[str, object] = {"rw": load.pattern, "bs": load.size, "iodepth": load.depth}
    if load.batch > 1:
        options |= {"iodepth_batch": load.batch, "iodepth_low": load.batch}
    unverified = dict.fromkeys(("verify", "verify_backlog", "bsrange"))
    before = sample(block)[1]
    with Fio.endless(disk, size="1g", norandommap=1, **unverified, **options) as fio:
        wait_for("fio", lambda: sample(block)[1] > before + 200, 600)
        start = end = sample(block)
        while end[0] - start[0] < busy_seconds:
            time.sleep(0.1)
            end = sample(block)
        fio.stop()
    return (end[0] - start[0]) * 1e9 / (end[1] - start[1])


def run_loads(loads: list[Load], busy_seconds: float) -> dict[Load, float]:
    costs = {}
    for has_digests in sorted({load.has_digests for load in loads}):
        with Session(Outside(), "default", **TUNING, **(DIGESTS if has_digests else {})) as session:
            assert session["data_digest"] == session["header_digest"] == str(int(has_digests))
            wait_for("the null disk", session.link(NULL_DISK).exists)
            for load in loads:
                if load.has_digests == has_digests:
                    costs[load] = measure(session.link(NULL_DISK).resolve(), load, busy_seconds)
    return costs


def describe(costs: list[float]) -> str:
    median = statistics.median(costs)
    return f"{round(median, -2):>11,.0f} {(max(costs) - min(costs)) / median:>6.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="alternated runs of each driver")
    parser.add_argument("--seconds", type=float, default=1, help="busy seconds in each run")
    parser.add_argument("--only", default="", help="only loads with this text in their name")
    arguments = parser.parse_args()
    loads = [load for load in LOADS if arguments.only in load.name]
    if not loads or arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("these arguments leave nothing to measure")

    driver.ensure_loaded()
    costs: dict[tuple[str, Load], list[float]] = defaultdict(list)
    for number in range(1, arguments.rounds + 1):
        for name in ("stock", "ours"):
            print(f"round {number} of {arguments.rounds}: {name}", flush=True)
            with driver.stock() if name == "stock" else nullcontext():
                for load, cost in run_loads(loads, arguments.seconds).items():
                    costs[name, load].append(cost)

    print(f"\nGuest instructions per I/O: median of {arguments.rounds}, and spread")
    print(f"{'':30} {'iscsi_tcp':>11} {'':6} {'iscsi_tcp_rs':>12} {'':5} stock/ours")
    for load in loads:
        stock, ours = costs["stock", load], costs["ours", load]
        ratio = statistics.median(stock) / statistics.median(ours)
        print(f"{load.name:30} {describe(stock)} {describe(ours)} {ratio:>10.2f}")


if __name__ == "__main__":
    main()
