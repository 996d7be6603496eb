#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Connections that are cut, targets that die, and multipath."""

import os
import time
from contextlib import ExitStack

from rig import multipath
from rig.disk import Fio, in_background, read_direct, round_trip
from rig.doors import DOORS, log_in
from rig.files import checksums, mounted, write_files
from rig.ktap import allow, case, cases, main, note
from rig.model import COMMAND, DATA_IN, DATA_OUT, READS, RESPONSE, WRITES, Relay, rule
from rig.session import SESSIONS, Session
from rig.system import KernelLog, load_modules, read, run, wait_for, write
from rig.targets import MIB, Lio, Tgt


def cut_live_command(relay, session, opcode, **where):
    """Cuts the connection in the middle of a command's PDU, and waits for the next."""
    port = session.local_port()
    relay.rules(rule(opcode, {"cut": 30}, **where))
    session.wait_for_login(after=port)
    relay.assert_hit()


@case
def connections_that_keep_closing(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Lio())))
    session = stack.enter_context(Session(relay, login_timeout=3))
    fio = stack.enter_context(Fio.endless(session.disk))
    for _ in range(3):
        port, wanted = session.local_port(), relay.report()["connections"] + 4
        relay.shape(close_within_ms=50)
        relay.rules(rule(DATA_IN, {"cut": 100}))
        wait_for("attempts", lambda wanted=wanted: relay.report()["connections"] >= wanted)
        relay.assert_hit()
        relay.shape()
        session.wait_for_login(after=port)
    fio.stop()


@cases(DOORS)
def a_command_outlasts_any_number_of_short_connections(door, stack):
    relay = stack.enter_context(Relay(stack.enter_context(Tgt(DefaultTime2Wait=0))))
    session, cuts = log_in(door, stack, relay), 9
    data = round_trip(session.disk, 4096)
    # The SCSI layer gives a disk's command six attempts.
    relay.rules(rule(DATA_IN, {"cut": 100}, commands=READS, times=cuts))
    assert read_direct(session.disk, 0, len(data)) == data
    assert relay.report()["live_hits"] == [cuts]


@case
def a_command_that_kills_every_connection_ends(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Tgt(DefaultTime2Wait=0))))
    session = log_in("iscsictl", stack, relay, recovery_timeout=5)
    data, started = round_trip(session.disk, 4096), time.monotonic()
    relay.rules(rule(COMMAND, {"cut": 0}, commands=WRITES, times=None))
    assert isinstance(in_background(round_trip, session.disk, 4096).exception(90), OSError)
    assert time.monotonic() - started >= 5
    session.wait_for_login()
    assert read_direct(session.disk, 0, len(data)) == data


@cases({"ext4": ("ext4", Lio, ["e2fsck", "-fn"]), "xfs": ("xfs", Tgt, ["xfs_repair", "-n"])})
def filesystem_under_cuts(row, stack):
    kind, target, fsck = row
    relay = stack.enter_context(Relay(stack.enter_context(target(size=320 * MIB))))
    session = stack.enter_context(Session(relay))
    log, sums, cuts = KernelLog(), {}, [COMMAND, DATA_OUT, RESPONSE] * 2
    # XFS clears a log of 64 MiB, which takes minutes with lockdep on PREEMPT_RT.
    run(f"mkfs.{kind}", "-q", session.disk, timeout=540)
    allow()
    with ExitStack() as inner:
        writer = in_background(
            write_files, inner.enter_context(mounted(session.disk)), sums, lambda: cuts
        )
        while cuts:
            cut_live_command(relay, session, cuts[-1], commands=WRITES, skip=12)
            cuts.pop()
        writer.result(60)
    run(*fsck, session.disk)
    assert sums and checksums(stack.enter_context(mounted(session.disk))) == sums
    assert not log.lines("I/O error")


@case
def a_cut_tape_write_fails_and_is_not_repeated(stack):
    load_modules("st")
    relay = stack.enter_context(Relay(stack.enter_context(Tgt(is_tape=True))))
    session = stack.enter_context(Session(relay))
    write_6 = [0x0A]
    relay.rules(
        rule(RESPONSE, {"cut": 0}, commands=write_6), rule(COMMAND, commands=write_6, times=None)
    )
    port = session.local_port()
    output = run("dd", "if=/dev/urandom", f"of={session.disk}", "bs=4k", "count=1", check=False)
    session.wait_for_login(after=port)
    assert "Input/output error" in output and relay.report()["live_hits"] == [1, 1]


@cases({"at_once": 0, "after_5_s": 5, "never": -1})
def target_dies(timeout, stack):
    target = stack.enter_context(Tgt())
    session = stack.enter_context(Session(target))
    write(session.path / "recovery_tmo", "off" if timeout < 0 else timeout)
    disk, data = session.disk, round_trip(session.disk)

    def read_until(should_go_on):
        while should_go_on():
            assert read_direct(disk, 0, len(data)) == data

    going = [True]
    reader = in_background(read_until, lambda: going)
    wait_for("a command in flight", lambda: read(session.block / "inflight").split()[0] != "0")
    target.kill()
    died = time.monotonic()
    if timeout >= 0:
        assert isinstance(reader.exception(30), OSError)
        assert timeout - 0.2 < time.monotonic() - died < timeout + 1
    else:
        time.sleep(6)
        assert not reader.done() and session["state"] == "FAILED"
    target.start()
    session.wait_for_login()
    wait_for("the disk", lambda: read(session.block / "device/state") == "running")
    assert session.disk == disk and read_direct(disk, 0, len(data)) == data
    if timeout < 0:
        assert not reader.done()
        target.kill()
        wait_for("the outage", lambda: session["state"] == "FAILED")
        log = KernelLog()
        session.logout()
        assert isinstance(reader.exception(10), OSError) and log.lines("abandoned a cache flush")


def paths_to_one_disk(stack, paths):
    """Logs in to one disk through relays, and returns the relays, the sessions and the map."""
    target = stack.enter_context(Tgt(size=64 * MIB))
    relays = [stack.enter_context(Relay(target)) for _ in range(paths)]
    quick = {"ping_interval": 1, "ping_timeout": 2, "login_timeout": 3}
    sessions = [stack.enter_context(Session(relay, **quick)) for relay in relays]
    return relays, sessions, multipath.join(stack, [session.disk for session in sessions])


@case
def multipath_failover(stack):
    relays, sessions, device = paths_to_one_disk(stack, 2)
    wait_for(
        "fast_io_fail_tmo", lambda: all(session["recovery_tmo"] == "3" for session in sessions)
    )
    disks, log, sums, going = [session.disk for session in sessions], KernelLog(), {}, [True]
    run("mkfs.ext4", "-q", device)
    directory = stack.enter_context(mounted(device))
    writer = in_background(write_files, directory, sums, lambda: going)
    stack.callback(going.clear)

    def progresses():
        before = dict(sums)
        wait_for(
            "writes",
            lambda: writer.done() or sum(sums[name] != before.get(name) for name in dict(sums)) > 1,
        )

    for relay, session in zip(relays, sessions, strict=True):
        progresses()
        stack.callback(relay.shape)
        relay.shape(is_frozen=True)
        wait_for(
            "a stuck command",
            lambda session=session: read(session.block / "inflight").split() != ["0", "0"],
        )
        wait_for("the ping to time out", lambda session=session: session["state"] != "LOGGED_IN")
        noticed = time.monotonic()
        wait_for("the path to fail", lambda session=session: session["state"] == "FREE")
        assert time.monotonic() - noticed < 3 + 1
    for relay in relays:
        relay.cut()
        relay.shape()
    progresses()
    going.clear()
    writer.result(60)
    for session in sessions:
        session.wait_for_login()
    write("/proc/sys/vm/drop_caches", 1)
    assert checksums(directory) == sums and [session.disk for session in sessions] == disks
    assert not log.lines("EXT4-fs error") and not log.lines("read-only")


@case
def logout_of_all_paths_with_a_disk_open(stack):
    _, sessions, device = paths_to_one_disk(stack, 4)
    round_trip(device)
    # udev probes the map after a write, and with no paths left that would be queued for ever.
    run("udevadm", "settle")
    with open(sessions[0].disk, "rb", 0):
        started = time.monotonic()
        run("iscsiadm", "-m", "node", "--logoutall=all")
        wait_for("sysfs to be empty", lambda: not list(SESSIONS.iterdir()))
        took = time.monotonic() - started
        run("udevadm", "settle")
        idle = float(read("/proc/uptime").split()[1])
        time.sleep(2)
        idle = (float(read("/proc/uptime").split()[1]) - idle) / 2 / os.cpu_count()
        note(f"logged out in {took:.1f} s, then {idle:.0%} idle")
        assert took < 20 and idle > 0.6
        for kind in ("iscsi_connection", "iscsi_host"):
            wait_for(kind, lambda kind=kind: not os.listdir(f"/sys/class/{kind}"))


main()
