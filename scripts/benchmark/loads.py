# SPDX-License-Identifier: GPL-2.0
"""The loads, and how one is measured."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.disk import BLOCK, Fio
from rig.system import mount_once, read, wait_for, write

KIB = 1024
TRACING = Path("/sys/kernel/tracing")
# The lab gives a guest one CPU only to count instructions.
COUNTS_INSTRUCTIONS = os.cpu_count() == 1

INSTRUCTIONS = "Guest instructions per I/O"

# What is measured, by name.
type Figures = dict[str, float]


@dataclass(frozen=True)
class Load:
    name: str
    pattern: str
    size: int
    depth: int
    batch: int = 1
    has_digests: bool = False


SMALL_READS = Load("4 KiB random read, depth 32", "randread", 4 * KIB, 32, batch=16)
SMALL_WRITES = Load("4 KiB random write, depth 32", "randwrite", 4 * KIB, 32, batch=16)
SINGLE_READS = Load("4 KiB random read, depth 1", "randread", 4 * KIB, 1)
LARGE_READS = Load("256 KiB read, depth 8", "read", 256 * KIB, 8)
LARGE_WRITES = Load("256 KiB write, depth 8", "write", 256 * KIB, 8)
CHECKED_WRITES = Load("256 KiB write, both digests", "write", 256 * KIB, 8, has_digests=True)


def counters(disks: list[Path], load: Load) -> Figures:
    """Running totals. I/Os are counted by their sectors, because requests can be merged."""
    uptime, idle = map(float, read("/proc/uptime").split())
    wanted = {disk.name for disk in disks}
    rows = (row for row in map(str.split, read("/proc/diskstats").splitlines()) if row[2] in wanted)
    names, values = (line.split() for line in read("/proc/net/snmp").splitlines() if "Tcp:" in line)
    tcp = dict(zip(names, values, strict=True))
    return {
        "seconds": uptime - idle if COUNTS_INSTRUCTIONS else uptime,
        "ios": sum(int(row[5]) + int(row[9]) for row in rows) * BLOCK / load.size,
        "segments": int(tcp["InSegs"]) + int(tcp["OutSegs"]),
        "switches": int(read("/proc/stat").split("ctxt")[1].split()[0]),
    }


def growth(disks: list[Path], load: Load, seconds: float) -> Figures:
    start = end = counters(disks, load)
    while end["seconds"] - start["seconds"] < seconds:
        time.sleep(0.1)
        end = counters(disks, load)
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


def sends_per_io(disks: list[Path], load: Load) -> float:
    """The probe costs instructions, so it has a window of its own."""
    with send_probe():
        before = int(read(TRACING / "kprobe_profile").split()[1])
        ios = growth(disks, load, 0.05)["ios"]
        return (int(read(TRACING / "kprobe_profile").split()[1]) - before) / ios


def measure(disks: list[Path], load: Load, seconds: float, in_detail: bool) -> Figures:
    options: dict[str, object] = {"rw": load.pattern, "bs": load.size, "iodepth": load.depth}
    if load.batch > 1:
        options |= {"iodepth_batch": load.batch, "iodepth_low": load.depth - load.batch}
    unverified = dict.fromkeys(("verify", "verify_backlog", "bsrange"))
    warm = counters(disks, load)["ios"] + 200 * len(disks)
    with Fio.endless(*disks, size="1g", norandommap=1, **unverified, **options) as fio:
        wait_for("fio", lambda: counters(disks, load)["ios"] > warm, 600)
        window = growth(disks, load, seconds)
        sends = sends_per_io(disks, load) if in_detail and COUNTS_INSTRUCTIONS else None
        totals = fio.stop()
    if not COUNTS_INSTRUCTIONS:
        return {
            "I/Os per second": window["ios"] / window["seconds"],
            "99th percentile of latency, in microseconds": totals.slow_latency * 1e6,
        }
    figures = {INSTRUCTIONS: window["seconds"] * 1e9 / window["ios"]}
    if sends is not None:
        figures["TCP segments per I/O"] = window["segments"] / window["ios"]
        figures["Context switches per I/O"] = window["switches"] / window["ios"]
        figures["Send calls per I/O"] = sends
    return figures
