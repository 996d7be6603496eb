#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: a long, lossy link, several shaped links, and the stall that a cut causes.

Documentation/performance.rst describes the method.
"""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from benchmark.report import MOST_ROUNDS, Results, in_turn

from rig import driver, multipath
from rig.ctl import Own
from rig.disk import BLOCK, Fio, read_direct
from rig.model import Relay
from rig.session import Portal, Session, portal_of
from rig.system import load_modules, read, run, wait_for
from rig.targets import MIB, Lio

ROUND_TRIP_MS = 20
LOSS = "0.1%"
# Slow start is over by then.
WARM_UP = 3
# Four such links leave an emulated CPU room to spare.
LINK_RATE = "8mbit"
LINKS = 4

type Door = Callable[[Portal], Own | Session]
# MiB/s, and the share of the time that the guest's CPUs were idle.
type Speed = tuple[float, float]


def speed(received: Callable[[], int], seconds: float) -> Speed:
    def sample() -> tuple[float, float, int]:
        uptime, idle = map(float, read("/proc/uptime").split())
        return uptime, idle / (os.cpu_count() or 1), received()

    before = received()
    wait_for("data", lambda: received() > before)
    time.sleep(WARM_UP)
    start = sample()
    time.sleep(seconds)
    took, idle, length = (b - a for a, b in zip(start, sample(), strict=True))
    return length / MIB / took, idle / took


def disk_speed(disk: Path, seconds: float, **load: object) -> Speed:
    block = Path("/sys/block", disk.name)

    def moved() -> int:
        counters = read(block / "stat").split()
        return (int(counters[2]) + int(counters[6])) * BLOCK

    with Fio.unverified(disk, size="64m", **load) as fio:
        wait_for("fio", lambda: sum(map(int, read(block / "inflight").split())) > 1)
        result = speed(moved, seconds)
        fio.stop()
    return result


def read_speed(door: Door, target: Lio, seconds: float) -> Speed:
    with door(target) as session:
        return disk_speed(session.disk, seconds, rw="read", bs="1m", iodepth=4)


def show(title: str, speeds: dict[str, list[Speed]]) -> None:
    print(f"{title}, in MiB/s:")
    for name, samples in speeds.items():
        rates, idle = zip(*samples, strict=True)
        print(
            f"  {name:36} mean {statistics.mean(rates):.2f}, {min(rates):.2f} to {max(rates):.2f},"
            f" CPUs {statistics.mean(idle):.0%} idle",
            flush=True,
        )


def stock_read_speed(target: Lio, seconds: float) -> Speed:
    with driver.stock():
        return read_speed(Session, target, seconds)


def compare_speeds(rounds: int | None, seconds: float) -> None:
    """With no number of `rounds`, it goes on until the ratio is known well enough."""
    title, load = "MiB/s", f"{ROUND_TRIP_MS} ms and {LOSS} loss"
    results = Results([("iscsi_tcp_rs", "iscsi_tcp")])
    load_modules("sch_netem")
    with ExitStack() as stack:
        target = stack.enter_context(Lio(size=64 * MIB))
        # One packet at a time, or netem would lose 64 KiB at once.
        run("ip", "link", "set", "lo", "mtu", 1500, "gso_max_segs", 1)
        stack.callback(run, "ip", "link", "set", "lo", "mtu", 65536, "gso_max_segs", 65535)
        link = ["delay", f"{ROUND_TRIP_MS / 2}ms", "loss", LOSS]
        run("tc", "qdisc", "add", "dev", "lo", "root", "netem", *link)
        stack.callback(run, "tc", "qdisc", "del", "dev", "lo", "root")
        receivers: dict[str, Callable[[float], Speed]] = {
            "iscsi_tcp": partial(stock_read_speed, target),
            "iscsi_tcp_rs": partial(read_speed, Own, target),
        }
        for number in range(1, (rounds or MOST_ROUNDS) + 1):
            print(f"round {number}", flush=True)
            for name in in_turn(list(receivers), number):
                rate, idle = receivers[name](seconds)
                results.add(load, name, {title: rate, "Idle share of the CPUs": idle})
            if not rounds and results.is_certain(title, load):
                break
    results.print("1 MiB reads")


def shaped_portals(stack: ExitStack) -> list[Portal]:
    """LIO in a namespace of its own, with a portal at the end of each link."""
    run("ip", "netns", "add", "far")
    stack.callback(run, "ip", "netns", "delete", "far")
    far = ["nsenter", "--net=/run/netns/far"]
    for link in range(LINKS):
        device = f"link{link}"
        run("ip", "link", "add", device, "type", "veth", "peer", device, "netns", "far")
        for host, prefix in enumerate(([], far), 1):
            run(*prefix, "ip", "address", "add", f"10.0.{link}.{host}/24", "dev", device)
            run(*prefix, "ip", "link", "set", device, "up", "mtu", 9000)
            shape = ["tbf", "rate", LINK_RATE, "burst", "32k", "limit", "4m"]
            run(*prefix, "tc", "qdisc", "add", "dev", device, "root", *shape)
    target = stack.enter_context(Lio(64 * MIB, "10.0.0.2", prefix=far, MaxConnections=LINKS))
    return [target, *(target.add_portal(f"10.0.{link}.2") for link in range(1, LINKS))]


def compare_links(seconds: float) -> None:
    speeds: dict[str, list[Speed]] = defaultdict(list)

    def measure(name: str, disk: Path) -> None:
        for pattern in ("randread", "randwrite"):
            load = {"rw": pattern, "bs": "64k", "iodepth": 32}
            speeds[f"{name}, {pattern}"].append(disk_speed(disk, seconds, **load))

    with ExitStack() as stack:
        first, *others = portals = shaped_portals(stack)
        with Own(first) as session:
            measure("iscsi_tcp_rs, 1 link", session.disk)
        # Writes are spread only to a mended LIO. Its faults show only when a connection is lost.
        routes = (f"--portal={portal_of(other)}" for other in others)
        with Own(first, "--mended-target", *routes) as session:
            measure(f"iscsi_tcp_rs, {LINKS} links", session.disk)
        with driver.stock(), ExitStack() as paths:
            disks = [paths.enter_context(Session(portal)).disk for portal in portals]
            measure(f"iscsi_tcp, {LINKS} paths", multipath.join(paths, disks))
    show(f"64 KiB at depth 32 over links of {LINK_RATE}", speeds)


def stalls(door: Door, cuts: int) -> list[float]:
    """From each cut to the end of the next read."""
    times = []
    with Lio() as target, Relay(target) as relay, door(relay) as session:
        disk = session.disk
        for _ in range(cuts):
            # A session that has only just logged in backs off.
            time.sleep(1)
            port, started = session.local_port(), time.monotonic()
            relay.cut()
            read_direct(disk, 0, 4096)
            times.append(time.monotonic() - started)
            session.wait_for_login(after=port)
    return times


def compare_stalls(cuts: int) -> None:
    print(f"The stall of {cuts} cuts with DefaultTime2Wait=0, in seconds:")
    for name, door, loaded in (
        ("iscsi_tcp_rs, iscsictl", partial(Own), nullcontext),
        ("iscsi_tcp_rs, iscsid", partial(Session), nullcontext),
        ("iscsi_tcp, iscsid", partial(Session), driver.stock),
    ):
        with loaded():
            times = stalls(door, cuts)
        print(
            f"  {name:24} median {statistics.median(times):.2f}, worst {max(times):.2f}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, help="alternated runs on the lossy link")
    parser.add_argument("--seconds", type=float, default=10, help="the length of each run")
    parser.add_argument("--cuts", type=int, default=8, help="cuts of each kind of session")
    parser.add_argument("--no-links", action="store_true", help="leave the shaped links out")
    arguments = parser.parse_args()
    if min(arguments.rounds or 0, arguments.cuts) < 0 or arguments.seconds <= 0:
        parser.error("these arguments leave nothing to measure")

    driver.ensure_loaded()
    if arguments.rounds != 0:
        compare_speeds(arguments.rounds, arguments.seconds)
    if not arguments.no_links:
        compare_links(arguments.seconds)
    if arguments.cuts:
        compare_stalls(arguments.cuts)


if __name__ == "__main__":
    main()
