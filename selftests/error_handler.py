#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Timeouts, task management, and logouts from a target that withholds its replies."""

import os
import random
import time

from rig.disk import (
    DID_RESET,
    DID_TIME_OUT,
    cdb10,
    in_background,
    read_direct,
    round_trip,
    sg_io,
    write_direct,
)
from rig.ktap import case, cases, main, note
from rig.model import FLUSHES, READS, Model, Relay
from rig.session import Session
from rig.system import KernelLog, read, run, wait_for
from rig.targets import MIB, Lio, Tgt

ABORT, UNIT_RESET, TARGET_RESET = 1, 5, 6


def hold_a_read(target, session, count=1):
    """Starts reads that the target does not answer."""
    target.set(held=READS)
    reads = [in_background(read_direct, session.disk, 0, 4096) for _ in range(count)]
    wait_for("the read to arrive", lambda: target.report()["outstanding"])
    return reads


# What the target does, and the functions and the number of logins that follow from it.
LADDER = {
    "abort": ({}, [ABORT], 1),
    "unit_reset": ({"abort": "refuse"}, [ABORT, UNIT_RESET], 1),
    "target_reset": (
        {"abort": "refuse", "unit_reset": "refuse"},
        [ABORT, UNIT_RESET, TARGET_RESET],
        1,
    ),
    "session_reset": (
        {"abort": "refuse", "unit_reset": "refuse", "target_reset": "refuse"},
        [ABORT, UNIT_RESET, TARGET_RESET],
        2,
    ),
    "no_answer": ({"abort": "ignore"}, [ABORT], 2),
}


@cases(LADDER)
def timeout(row, stack):
    options, functions, logins = row
    target = stack.enter_context(Model(**options))
    session = stack.enter_context(Session(target, abort_timeout=2))
    data = round_trip(session.disk, 4096)
    session.set_timeout(2)
    (reading,) = hold_a_read(target, session)

    def has_climbed():
        report = target.report()
        return (report["functions"], report["logins"]) == (functions, logins)

    wait_for("the error handler", has_climbed)
    target.set(held=[])
    assert reading.result(60) == data and has_climbed()
    assert read(session.block / "device/state") == "running"


@case
def management_passes_a_closed_window(stack):
    target = stack.enter_context(Model(window=1))
    session = stack.enter_context(Session(target))
    data = round_trip(session.disk, 4096)
    target.set(held=READS)
    held = in_background(sg_io, session.disk, cdb10(0x28, 0, 4096), 4096, 1)
    assert held.result(60).host == DID_TIME_OUT and target.report()["functions"] == [ABORT]

    sent = in_background(sg_io, session.disk, cdb10(0x28, 0, 4096), 4096)
    wait_for("the read to arrive", lambda: target.report()["outstanding"])
    parked = in_background(sg_io, session.disk, cdb10(0x2A, 4096, 4096), data)
    wait_for("the write to be parked", lambda: read(session.block / "device/device_busy") == "2")
    writes = target.report()["executed"]["42"]
    run("sg_reset", "--device", "--no-esc", session.disk)
    # What was sent is reported as reset. What was not is sent afterwards, once.
    assert sent.result(30).host == DID_RESET and parked.result(30).is_good
    target.set(held=[])
    report = target.report()
    assert (report["executed"]["42"], report["logins"]) == (writes + 1, 1)
    assert read_direct(session.disk, 4096, 4096) == data


@cases({"lio": Lio, "tgt": Tgt})
def resets_under_load(kind, stack):
    session = stack.enter_context(Session(stack.enter_context(kind())))
    going = [True]

    def load():
        while going:
            round_trip(session.disk, 256 * 1024)

    loader = in_background(load)
    stack.callback(going.clear)
    for scope in ("--device", "--target", "--host"):
        port = session.local_port()
        wait_for("I/O", lambda: read(session.block / "inflight").split() != ["0", "0"])
        run("sg_reset", scope, "--no-esc", session.disk)
        assert scope != "--device" or session.local_port() == port
        assert scope != "--host" or session.local_port() not in (None, port)
    going.clear()
    loader.result(60)
    assert session.stats()["tmfrsp_pdus"] == 2


@case
def a_busy_link_is_not_a_dead_one(stack):
    target = stack.enter_context(Model(max_recv_segment=262144, first_burst=262144))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(
        Session(relay, ping_interval=1, ping_timeout=3, first_burst=262144)
    )
    session.set_timeout(2)
    relay.shape(rate=MIB // 2)
    started = time.monotonic()
    round_trip(session.disk, 3 * MIB)
    assert time.monotonic() - started > 10
    report = target.report()
    assert (report["functions"], report["logins"]) == ([], 1)


@case
def replies_race_a_logout(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Session(target))
    data, rng = round_trip(session.disk, 4096), random.Random(5)
    for attempt in range(5):
        if attempt:
            session.login()
        session.set_timeout(1)
        aborts = len(target.report()["functions"])
        target.set(abort=rng.choice(["serve", "ignore", "refuse"]))
        reads = hold_a_read(target, session, count=3)
        wait_for("an abort", lambda aborts=aborts: len(target.report()["functions"]) > aborts)
        logout = in_background(session.logout)
        events = [lambda: target.set(held=[]), target.cut]
        for event in rng.sample(events, 2):
            time.sleep(rng.uniform(0, 0.6))
            event()
        logout.result(40)
        for reading in reads:
            assert isinstance(reading.exception(10), OSError) or reading.result() == data


WITHHELD = {
    "a_read": {"abort": "ignore"},
    "the_logout": {"logout": "ignore"},
    "everything": {"held": FLUSHES, "ping": "ignore", "logout": "ignore", "abort": "ignore"},
}


@cases(WITHHELD)
def logout_despite(options, stack):
    log, target = KernelLog(), stack.enter_context(Model())
    session = stack.enter_context(Session(target, ping_interval=0))
    reads = hold_a_read(target, session) if options is WITHHELD["a_read"] else []
    target.set(**options)
    started = time.monotonic()
    session.logout()
    took = time.monotonic() - started
    note(f"logged out in {took:.1f} s")
    assert 4 < took < 20
    assert all(isinstance(reading.exception(10), OSError) for reading in reads)
    assert bool(log.lines("abandoned a cache flush")) == (options is not WITHHELD["the_logout"])


@case
def a_slow_flush_is_waited_for_and_holds_up_no_other_session(stack):
    log = KernelLog()
    slow, other = stack.enter_context(Model()), stack.enter_context(Model())
    leaving, staying = stack.enter_context(Session(slow)), stack.enter_context(Session(other))
    write_direct(leaving.disk, 0, os.urandom(4096))
    slow.set(held=FLUSHES)
    started, logout = time.monotonic(), in_background(leaving.logout)
    wait_for("the flush", lambda: slow.report()["outstanding"])
    port = staying.local_port()
    other.cut()
    staying.wait_for_login(after=port)
    round_trip(staying.disk)
    time.sleep(max(0, started + 14 - time.monotonic()))
    assert not logout.done()
    slow.set(held=[])
    logout.result(20)
    assert slow.report()["executed"]["53"] == 1 and not log.lines("abandoned")


main()
