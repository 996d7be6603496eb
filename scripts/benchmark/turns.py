# SPDX-License-Identifier: GPL-2.0
"""Measures by the wall clock, in turns so short that the machine's speed is the same for both."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from rig.system import Json, run

from .loads import SPAN, Load
from .report import IOPS, Figures, in_turn

TURNS = 4
# A disk that has been idle is checked at its first command, and TCP starts slowly.
WARM_UP_MS = 40


def job_file(disks: dict[str, Path], load: Load, seconds: float, first_turn: int) -> str:
    """One process runs all turns, because starting fio takes longer than a turn does."""
    common = {"thread": 1, "direct": 1, "ioengine": "libaio", "randrepeat": 0, "stonewall": 1}
    timing = {"time_based": 1, "ramp_time": f"{WARM_UP_MS}ms", "runtime": f"{seconds * 1000:.0f}ms"}
    # The latency includes submission, where one driver may send while the other only queues.
    common |= timing | {"lat_percentiles": 1, "disk_util": 0}
    lines = []
    for turn in range(first_turn, first_turn + TURNS):
        for label in in_turn(list(disks), turn):
            options = common | load.options(disks[label], SPAN) | {"filename": disks[label]}
            lines += [f"[{label}]", *(f"{key}={value}" for key, value in options.items())]
    return "\n".join(lines)


def percentile(latencies: Counter[int], share: float) -> float:
    """In microseconds, from how many I/Os took each number of nanoseconds."""
    left = share * latencies.total()
    for nanoseconds, count in sorted(latencies.items()):
        if (left := left - count) <= 0:
            return nanoseconds / 1000
    raise RuntimeError("fio finished no I/O in the time that it had")


def pooled(jobs: list[Json]) -> Figures:
    sides = [job[side] for job in jobs for side in ("read", "write")]
    latencies: Counter[int] = Counter()
    for side in sides:
        latencies.update({int(at): count for at, count in side["lat_ns"].get("bins", {}).items()})
    return {
        IOPS: sum(side["iops"] for side in sides) / len(jobs),
        "Median latency, in microseconds": percentile(latencies, 0.5),
        "99th percentile of latency, in microseconds": percentile(latencies, 0.99),
    }


def by_turns(disks: dict[str, Path], load: Load, seconds: float, number: int) -> dict[str, Figures]:
    """Runs the round with this number, in which each disk has the load for `TURNS` turns."""
    with tempfile.TemporaryDirectory() as folder:
        jobs, report = Path(folder, "jobs"), Path(folder, "report")
        jobs.write_text(job_file(disks, load, seconds, number))
        run("fio", "--eta=never", "--output-format=json+", f"--output={report}", jobs)
        turns = json.loads(report.read_text())["jobs"]
    return {label: pooled([job for job in turns if job["jobname"] == label]) for label in disks}
