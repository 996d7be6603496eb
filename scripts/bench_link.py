#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: the stall that a cut causes, and reads over a long, lossy link."""

import socket
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from rig import driver
from rig.ctl import Own
from rig.disk import Fio, in_background, read_direct
from rig.model import Relay
from rig.session import Session
from rig.system import load_modules, run
from rig.targets import MIB, Lio

CUTS = 20
SECONDS = 40


def stalls(make: Callable[[Relay], Own | Session]) -> str:
    """From a cut to the end of the next read."""
    with Lio() as target, Relay(target) as relay, make(relay) as session:
        times = []
        for _ in range(CUTS):
            time.sleep(0.5)
            started = time.monotonic()
            relay.cut()
            read_direct(session.disk, 0, 4096)
            times.append(time.monotonic() - started)
    return f"median {statistics.median(times):.3f} s, worst {max(times):.3f} s"


def disk_speed(make: Callable[[Lio], Own | Session]) -> float:
    with Lio(size=64 * MIB) as target, make(target) as session:
        load = {"rw": "read", "bsrange": "1m-1m", "iodepth": 8, "size": "64m", "verify": None}
        started = time.monotonic()
        totals = Fio(session.disk, time_based=1, runtime=SECONDS, **load).finish()
        return totals.ios / (time.monotonic() - started)


def stream_speed() -> float:
    def send(server: socket.socket) -> None:
        with server.accept()[0] as peer, suppress(OSError):
            while True:
                peer.sendall(bytes(MIB))

    with socket.create_server(("127.0.0.1", 0)) as server:
        in_background(send, server)
        with socket.create_connection(server.getsockname()) as client:
            received, started = 0, time.monotonic()
            while time.monotonic() < started + SECONDS:
                received += len(client.recv(MIB))
    return received / MIB / SECONDS


def main() -> None:
    driver.ensure_loaded()
    print(f"The stall of {CUTS} cuts, with DefaultTime2Wait=0:")
    print("  iscsi_tcp_rs, iscsictl:", stalls(Own), flush=True)
    print("  iscsi_tcp_rs, iscsid:  ", stalls(Session), flush=True)
    with driver.stock():
        print("  iscsi_tcp, iscsid:     ", stalls(Session), flush=True)

    print("1 MiB reads at a round trip of 10 ms and 0.1% loss:")
    load_modules("sch_netem")
    with ExitStack() as stack:
        run("ip", "link", "set", "lo", "mtu", 1500, "gso_max_segs", 1)
        run("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "5ms", "loss", "0.1%")
        stack.callback(run, "tc", "qdisc", "del", "dev", "lo", "root")
        print(f"  a plain TCP stream:     {stream_speed():.1f} MiB/s", flush=True)
        print(f"  iscsi_tcp_rs, iscsictl: {disk_speed(Own):.1f} MiB/s", flush=True)
        with driver.stock():
            print(f"  iscsi_tcp, iscsid:      {disk_speed(Session):.1f} MiB/s", flush=True)


if __name__ == "__main__":
    main()
