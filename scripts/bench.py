#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: what an I/O costs, ours beside the stock driver's.

A guest with one CPU is taken to count instructions. In any other, the wall clock is used.
Documentation/performance.rst describes the method.
"""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from rig import driver
from rig.disk import Fio
from rig.session import DIGESTS, Session
from rig.system import mount_once, read, wait_for, write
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


# What is measured, by name.
type Figures = dict[str, float]

COUNTS_INSTRUCTIONS = os.cpu_count() == 1
TRACING = Path("/sys/kernel/tracing")


def counters(block: Path) -> Figures:
    """Running totals of the whole guest, and the disk's finished I/Os."""
    uptime, idle = map(float, read("/proc/uptime").split())
    ios = read(block / "stat").split()
    names, values = (line.split() for line in read("/proc/net/snmp").splitlines() if "Tcp:" in line)
    tcp = dict(zip(names, values, strict=True))
    return {
        "seconds": uptime - idle if COUNTS_INSTRUCTIONS else uptime,
        "ios": int(ios[0]) + int(ios[4]),
        "segments": int(tcp["InSegs"]) + int(tcp["OutSegs"]),
        "switches": int(read("/proc/stat").split("ctxt")[1].split()[0]),
    }


def growth(block: Path, seconds: float) -> Figures:
    start = end = counters(block)
    while end["seconds"] - start["seconds"] < seconds:
        time.sleep(0.1)
        end = counters(block)
    return {name: end[name] - start[name] for name in start}


@contextmanager
def send_probe() -> Iterator[None]:
    mount_once("tracefs", str(TRACING))
    write(TRACING / "kprobe_events", "p:bench/send tcp_sendmsg_locked")
    try:
        write(TRACING / "events/bench/enable", 1)
        yield
    finally:
        write(TRACING / "events/bench/enable", 0)
        write(TRACING / "kprobe_events", "")


def sends_per_io(block: Path) -> float:
    """The probe costs instructions, so it has a window of its own."""
    with send_probe():
        before = int(read(TRACING / "kprobe_profile").split()[1])
        ios = growth(block, 0.05)["ios"]
        return (int(read(TRACING / "kprobe_profile").split()[1]) - before) / ios


def measure(disk: Path, load: Load, seconds: float) -> Figures:
    block = Path("/sys/block", disk.name)
    # Merged requests would be counted as one.
    for name, value in (("scheduler", "none"), ("nomerges", 2)):
        write(block / "queue" / name, value)
    options: dict[str, object] = {"rw": load.pattern, "bs": load.size, "iodepth": load.depth}
    if load.batch > 1:
        options |= {"iodepth_batch": load.batch, "iodepth_low": load.batch}
    unverified = dict.fromkeys(("verify", "verify_backlog", "bsrange"))
    before = counters(block)["ios"]
    with Fio.endless(disk, size="1g", norandommap=1, **unverified, **options) as fio:
        wait_for("fio", lambda: counters(block)["ios"] > before + 200, 600)
        if not COUNTS_INSTRUCTIONS:
            window = growth(block, seconds)
            return {
                "I/Os per second": window["ios"] / window["seconds"],
                "99th percentile of latency, in µs": fio.stop().slow_latency * 1e6,
            }
        window = growth(block, seconds)
        sends = sends_per_io(block)
        fio.stop()
    return {
        "Guest instructions per I/O": window["seconds"] * 1e9 / window["ios"],
        "TCP segments per I/O": window["segments"] / window["ios"],
        "Context switches per I/O": window["switches"] / window["ios"],
        "Send calls per I/O": sends,
    }


def run_loads(loads: list[Load], seconds: float) -> dict[Load, Figures]:
    figures = {}
    for has_digests in sorted({load.has_digests for load in loads}):
        with Session(Outside(), "default", **TUNING, **(DIGESTS if has_digests else {})) as session:
            assert session["data_digest"] == session["header_digest"] == str(int(has_digests))
            wait_for("the null disk", session.link(NULL_DISK).exists)
            for load in loads:
                if load.has_digests == has_digests:
                    figures[load] = measure(session.link(NULL_DISK).resolve(), load, seconds)
    return figures


def describe(samples: list[float]) -> str:
    median = statistics.median(samples)
    return (
        f"{median:>12,.{0 if median >= 100 else 2}f} {(max(samples) - min(samples)) / median:>5.0%}"
    )


def report(runs: dict[str, list[dict[Load, Figures]]]) -> None:
    first = runs["ours"][0]
    for title in next(iter(first.values())):
        print(f"\n{title}: median of {len(runs['ours'])}, and spread")
        print(f"{'':30} {'iscsi_tcp':>12} {'':5} {'iscsi_tcp_rs':>12} {'':5} stock/ours")
        for load in first:
            stock, ours = ([run[load][title] for run in runs[name]] for name in ("stock", "ours"))
            ratio = statistics.median(stock) / statistics.median(ours)
            print(f"{load.name:30} {describe(stock)} {describe(ours)} {ratio:>10.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="alternated runs of each driver")
    parser.add_argument(
        "--seconds",
        type=float,
        default=0.5 if COUNTS_INSTRUCTIONS else 3,
        help="the length of each run",
    )
    parser.add_argument("--only", default="", help="only loads with this text in their name")
    arguments = parser.parse_args()
    loads = [load for load in LOADS if arguments.only in load.name]
    if not loads or arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("these arguments leave nothing to measure")

    driver.ensure_loaded()
    runs = defaultdict(list)
    for number in range(1, arguments.rounds + 1):
        for name in ("stock", "ours"):
            print(f"round {number} of {arguments.rounds}: {name}", flush=True)
            with driver.stock() if name == "stock" else nullcontext():
                runs[name].append(run_loads(loads, arguments.seconds))
    report(runs)


if __name__ == "__main__":
    main()
