#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Leaks, failing allocations and swap."""

import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from rig import driver, netlink
from rig.ctl import Own, ctl
from rig.disk import in_background, round_trip
from rig.genetlink import DUMP, Genetlink, attribute, nest, new_session, text, u32
from rig.ktap import Skip, case, cases, main, note
from rig.model import Model
from rig.session import DIGESTS, Session
from rig.system import lost_memory, meminfo, mount_once, read, run, wait_for, write
from rig.targets import MIB, Outside

HOG = """
import ctypes, mmap, sys
pinned, size = map(int, sys.argv[1:])
ballast = mmap.mmap(-1, pinned, flags=mmap.MAP_PRIVATE | 0x2000)  # MAP_LOCKED
memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
turn = 0
while True:
    for at in range(0, size, 4096):
        if turn and memory[at : at + 8] != (at + turn - 1).to_bytes(8):
            sys.exit("wrong data")
        memory[at : at + 8] = (at + turn).to_bytes(8)
    turn += 1
"""


@case
def load_login_logout_unload(stack):
    target = stack.enter_context(Model(max_recv_segment=262144, blocks=16384))
    session = Session(target, **DIGESTS)
    session.create()
    stack.callback(session.__exit__)

    def cycle():
        driver.unload()
        # A session's tables are then 3 MiB, and each cycle sends 4 MiB of fresh pages.
        driver.load("can_queue=10240")
        session.login()
        round_trip(session.disk, 4 * MIB)
        port = session.local_port()
        target.cut()
        session.wait_for_login(after=port)
        session.logout()
        with Own(target) as own:
            ctl("reconnect", own.sid)
        driver.unload()

    def census():
        run("udevadm", "settle")
        names = [
            path.name
            for kind in ("iscsi_session", "iscsi_host", "scsi_host")
            for path in Path("/sys/class", kind).iterdir()
        ]
        return names, read("/proc/net/sockstat").split("alloc ")[1].split()[0]

    cycle()
    objects, memory = census(), lost_memory()
    for _ in range(5):
        cycle()
    wait_for("the objects to go", lambda: census() == objects)
    note(f"five cycles changed the kernel's memory by {(lost_memory() - memory) // 1024} KiB")
    wait_for("the memory to return", lambda: lost_memory() - memory < 6 * MIB, 20)


@contextmanager
def failing_allocation(number):
    """Fails this thread's allocation with that number. The list tells if it came to that."""
    control, has_failed = os.open("/proc/thread-self/fail-nth", os.O_RDWR), []
    os.write(control, b"%d" % number)
    try:
        yield has_failed
    finally:
        has_failed.append(int(os.pread(control, 16, 0)) == 0)
        os.write(control, b"0")
        os.close(control)


@case
def allocations_fail_during_login_and_scan(stack):
    if not Path("/proc/thread-self/fail-nth").exists():
        raise Skip("the kernel has no fault injection; make test-debug runs this")
    mount_once("debugfs", "/sys/kernel/debug")
    for kind in ("failslab", "fail_page_alloc"):
        for name, value in (("verbose", 0), ("ignore-gfp-wait", "N")):
            write(f"/sys/kernel/debug/{kind}/{name}", value)
    target, other = stack.enter_context(Model()), stack.enter_context(Model())
    bystander, going = stack.enter_context(Session(other)), [True]

    def keep_reconnecting():
        while going:
            port = bystander.local_port()
            other.cut()
            bystander.wait_for_login(after=port)
            round_trip(bystander.disk, 65536)

    reconnecting = in_background(keep_reconnecting)
    stack.callback(going.clear)
    door = stack.enter_context(netlink.Netlink())

    def sweep(name, attempt, undo):
        """Fails each allocation of `attempt` in turn, until it gets through them all."""
        for number in count(1):
            with failing_allocation(number) as has_failed, suppress(OSError):
                attempt()
            undo()
            if not has_failed[0]:
                note(f"{name}: {number - 1} allocations failed in turn")
                assert number > 1
                return

    def drain():
        with suppress(TimeoutError):
            door.result(timeout=0.05)

    def destroy_strays():
        drain()
        # A session can exist although its entry under /sys/class could not be made.
        for path in list(Path("/sys/devices/platform").glob("host*/session*")):
            if path.name != bystander.path.name:
                door.destroy_session(int(path.name.removeprefix("session")))

    create = door.message(netlink.CREATE_SESSION, struct.pack("IHH", 1, 4, 4))
    sweep("creating a session", lambda: door.send(create), destroy_strays)

    sid, sockets = door.create_session(), [socket.create_connection((target.address, target.port))]

    def renew_socket():
        drain()
        sockets.pop().close()
        sockets.append(socket.create_connection((target.address, target.port)))

    sweep(
        "binding",
        lambda: door.send(
            door.message(netlink.BIND, struct.pack("IIQI", sid, 0, sockets[0].fileno(), 1))
        ),
        renew_socket,
    )
    door.destroy_session(sid)

    family, watcher = stack.enter_context(Genetlink()), stack.enter_context(Genetlink())
    credentials, small = text(1, "me") + attribute(2, b"secret"), u32(10, 4) + u32(19, 0)
    request = new_session(target.name, target.port) + nest(9, small) + nest(10, credentials)

    def wait_until_gone():
        """The target has no CHAP, so each session removes itself."""
        wait_for(
            "the session to go", lambda: target.name.encode() not in watcher.call(1, b"", DUMP)[1]
        )

    sweep("creating a session of the kernel's", lambda: family.send(2, request), wait_until_gone)

    policy = text(2, "iqn.a")
    sweep("setting a policy", lambda: family.send(8, policy), lambda: watcher.call(9, policy))

    # Only of a LUN that is known: with any driver, Linux 7.3 frees a new device's budget map
    # twice when an allocation fails in scsi_alloc_sdev().
    session = stack.enter_context(Session(target))
    with open(f"/sys/class/scsi_host/{session.host.name}/scan", "wb", 0) as scan:
        sweep("scanning", lambda: scan.write(b"- - -"), lambda: None)
    round_trip(session.disk)
    going.clear()
    reconnecting.result(60)
    assert other.report()["logins"] > 1
    stack.close()
    driver.wait_until_unused()


@cases({"iscsid": partial(Session, **DIGESTS), "kernel": partial(Own, data_digest="require")})
def swap_keeps_moving_across_cuts(make, stack):
    if not Outside.is_there():
        raise Skip("there is no target outside the guest")
    session = stack.enter_context(make(Outside()))
    run("mkswap", session.disk)
    run("swapon", session.disk)
    stack.callback(run, "swapoff", session.disk)
    # The pressure is for the swap disk. The guest's programs are slow to page in again, and
    # virtiofs warns when kswapd evicts one of its inodes.
    for name, value in (("swappiness", 200), ("vfs_cache_pressure", 0)):
        stack.callback(write, f"/proc/sys/vm/{name}", read(f"/proc/sys/vm/{name}"))
        write(f"/proc/sys/vm/{name}", value)
    write("/proc/sys/vm/drop_caches", 1)
    sizes = [meminfo("MemAvailable") - 100 * MIB, 260 * MIB]
    hog = subprocess.Popen([sys.executable, "-c", HOG, *map(str, sizes)])
    stack.callback(hog.wait)
    stack.callback(hog.kill)

    def swapped():
        counters = dict(line.split() for line in read("/proc/vmstat").splitlines())
        return int(counters["pswpin"]), int(counters["pswpout"])

    def wait_for_swapping():
        before = swapped()
        wait_for(
            "swapping both ways",
            lambda: min(b - a for a, b in zip(before, swapped(), strict=True)) > 500 or hog.poll(),
            180,
        )
        assert hog.poll() is None

    wait_for_swapping()
    for _ in range(3):
        started, port = time.monotonic(), session.local_port()
        wait_for(
            "a command in flight", lambda: read(session.block / "inflight").split() != ["0", "0"]
        )
        session.cut()
        session.wait_for_login(after=port)
        wait_for_swapping()
        time.sleep(max(0, started + 10 - time.monotonic()))


main()
