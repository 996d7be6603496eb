# SPDX-License-Identifier: GPL-2.0
"""The ways to measure a load: by the wall clock, by its instructions, and by whom it delays."""

import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig.disk import BLOCK, Fio
from rig.system import mount_once, read, run, wait_for, write
from rig.targets import Outside

from .loads import SPAN, Load
from .report import INSTRUCTIONS, IOPS, Figures

TRACING = Path("/sys/kernel/tracing")
MONITOR_PORT = 4444
# TCP's windows have opened by then.
WARM_UP_IOS = 300


def moved_bytes(disks: list[Path]) -> int:
    names = {disk.name for disk in disks}
    rows = (line.split() for line in read("/proc/diskstats").splitlines())
    return sum(int(row[5]) + int(row[9]) for row in rows if row[2] in names) * BLOCK


def finished_ios(disks: list[Path], load: Load) -> float:
    """Counted by their sectors, because requests can be merged."""
    return moved_bytes(disks) / load.size


@contextmanager
def warmed_up(disks: list[Path], load: Load) -> Iterator[Fio]:
    # fio starts its jobs in order.
    last = disks[-1:]
    enough = finished_ios(last, load) + WARM_UP_IOS / len(disks) + 2 * load.depth
    with load.start(disks, SPAN) as fio:
        wait_for("fio", lambda: fio.check_running() and finished_ios(last, load) > enough, 600)
        yield fio


def by_wall_clock(disks: list[Path], load: Load, seconds: float, span: str) -> Figures:
    """fio keeps the time, because anything else that ran meanwhile would be in the latency's tail.

    The latency includes submission, where one driver sends and the other only queues.
    """
    timing = {"ramp_time": f"{seconds * 250:.0f}ms", "runtime": f"{max(seconds * 1000, 1):.0f}ms"}
    with load.start(disks, span, lat_percentiles=1, **timing) as fio:
        sides = fio.finish(seconds=300 + 1.25 * seconds).sides.values()
    latencies = [side["lat_ns"]["percentile"] for side in sides if side["total_ios"]]
    # A mixed load has the latency of its slower direction.
    median, slow = (max(each[f"{rank}.000000"] for each in latencies) / 1000 for rank in (50, 99))
    return {
        IOPS: sum(side["iops"] for side in sides),
        "Median latency, in microseconds": median,
        "99th percentile of latency, in microseconds": slow,
    }


def by_wakeup_latency(disks: list[Path], load: Load, seconds: float) -> Figures:
    """How late cyclictest's real-time thread wakes while the load runs.

    In a guest that counts instructions, a nanosecond is an instruction, so the host's own delays do
    not show. That holds only while the guest's CPU does not halt, so a loop takes its spare time.
    """
    interval = 100
    options = [f"--interval={interval}", f"--loops={int(seconds * 1e6 / interval)}"]
    loop = ["chrt", "--idle", "0", "sh", "-c", "echo; while :; do :; done"]
    with warmed_up(disks, load) as fio:
        before = finished_ios(disks, load)
        with ExitStack() as stack:
            spinner = stack.enter_context(subprocess.Popen(loop, stdout=subprocess.PIPE))
            stack.callback(spinner.kill)
            assert spinner.stdout and spinner.stdout.readline(), "the loop has not started"
            report = run(
                "cyclictest", "--quiet", "--nsecs", "--mlockall", "--priority=90", *options
            )
        assert finished_ios(disks, load) > before, "no I/O ran meanwhile"
        fio.stop()
    nanoseconds = dict(re.findall(r"(Avg|Max): *(\d+)", report))
    return {
        "Worst wake-up latency, in microseconds": int(nanoseconds["Max"]) / 1000,
        "Mean wake-up latency, in microseconds": int(nanoseconds["Avg"]) / 1000,
    }


@contextmanager
def send_probe() -> Iterator[None]:
    mount_once("tracefs", str(TRACING))
    write(
        TRACING / "kprobe_events",
        "p:bench/send tcp_sendmsg_locked\np:bench/end scsi_finish_command",
    )
    try:
        write(TRACING / "events/bench/enable", 1)
        yield
    finally:
        write(TRACING / "events/bench/enable", 0)
        write(TRACING / "kprobe_events", "")


def sends_per_io() -> float:
    """The probes cost instructions, so they have a window of their own."""

    def hits() -> dict[str, int]:
        rows = map(str.split, read(TRACING / "kprobe_profile").splitlines())
        return {name: int(count) for name, count, _ in rows}

    with send_probe():
        before = hits()
        wait_for("I/O", lambda: hits()["end"] > before["end"] + WARM_UP_IOS)
        after = hits()
    return (after["send"] - before["send"]) / (after["end"] - before["end"])


class InstructionMeter:
    """Asks QEMU's monitor how many instructions the guest has executed."""

    def __init__(self) -> None:
        self._monitor = socket.create_connection((Outside().address, MONITOR_PORT)).makefile("rw")
        self._ask("qmp_capabilities")

    def _ask(self, command: str) -> dict[str, int]:
        print(json.dumps({"execute": command}), file=self._monitor, flush=True)
        while "return" not in (reply := json.loads(self._monitor.readline())):
            assert "error" not in reply, reply
        return dict(reply["return"])

    def _instructions(self) -> int:
        return self._ask("query-replay")["icount"]

    def let_run(self, seconds: float) -> None:
        """Waits for as many instructions as there are nanoseconds in `seconds`."""
        start = self._instructions()
        while (left := seconds - (self._instructions() - start) / 1e9) > 0:
            time.sleep(max(left, 0.1))

    def _counters(self, disks: list[Path], load: Load) -> Figures:
        lines = (line.split() for line in read("/proc/net/snmp").splitlines() if "Tcp:" in line)
        tcp = dict(zip(*lines, strict=True))
        uptime, idle = map(float, read("/proc/uptime").split())
        return {
            "Busy nanoseconds per I/O": (uptime - idle) * 1e9,
            "TCP segments per I/O": int(tcp["InSegs"]) + int(tcp["OutSegs"]),
            "Context switches per I/O": int(read("/proc/stat").split("ctxt")[1].split()[0]),
            "ios": finished_ios(disks, load),
            INSTRUCTIONS: self._instructions(),
        }

    def measure(self, disks: list[Path], load: Load, seconds: float, in_detail: bool) -> Figures:
        with warmed_up(disks, load) as fio:
            start = self._counters(disks, load)
            self.let_run(seconds)
            growth = {name: end - start[name] for name, end in self._counters(disks, load).items()}
            ios = growth.pop("ios")
            figures = {INSTRUCTIONS: growth[INSTRUCTIONS] / ios}
            if in_detail:
                figures |= {name: count / ios for name, count in growth.items()}
                figures["Send calls per I/O"] = sends_per_io()
            fio.stop()
        return figures
