#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Recovery level 2: a lost connection that no command notices."""

import random
import time
from contextlib import ExitStack

from rig import driver, multipath
from rig.capture import PORT, Capture
from rig.ctl import UP, Own, wait_for_connections
from rig.disk import Fio, in_background, read_direct, round_trip
from rig.ktap import case, cases, main, note
from rig.model import COMMAND, DATA_IN, DATA_OUT, READS, RESPONSE, WRITES, Model, Relay, rule
from rig.session import DIGESTS, Session, portal_at
from rig.system import KernelLog, load_modules, read, run, wait_for
from rig.targets import Tgt

LEVEL_2 = {"erl": 2, "time_to_wait": 0, "placement": "round-robin"}
SECONDS = 60
WRITE_6, WRITE_10 = "10", "42"


def model(**options):
    return Model(recovery_level=2, **options)


def cut_each_second(target, is_over=lambda: False):
    started = time.monotonic()
    for second in range(1, SECONDS + 1):
        time.sleep(max(0, started + second - time.monotonic()))
        if is_over():
            return
        target.cut_one()


def load_under_cuts(target, disk):
    before = target.report()["executed"].get(WRITE_10, 0)
    with Fio.endless(disk, bsrange="4k-64k", continue_on_error="io") as fio:
        wait_for("fio", lambda: target.report()["executed"].get(WRITE_10, 0) > before)
        cut_each_second(target)
        return fio.stop(allow_errors=True)


@case
def a_cut_each_second(stack):
    with model() as target, Own(target, connections=4, **LEVEL_2) as session:
        run("udevadm", "settle")
        failed = session.failed_commands()
        ours, report = load_under_cuts(target, session.disk), target.report()
        note(f"{report['recovery_logouts']} logouts, {report['reassigned']} tasks reassigned")
        assert (ours.errors, session.failed_commands(), report["logins"]) == (0, failed, 1)
        assert report["executed"][WRITE_10] == session.writes()
        assert report["connection_logins"] > SECONDS / 2 and report["reassigned"]
        wait_for_connections(session, *[UP] * 4)

    with driver.stock(), ExitStack() as paths:
        target = paths.enter_context(Model("0.0.0.0"))
        portals = [portal_at(f"127.0.0.{number}", target) for number in (1, 2, 3, 4)]
        disks = [paths.enter_context(Session(portal)).disk for portal in portals]
        stock = load_under_cuts(target, multipath.join(paths, disks))
    for name, totals in (("iscsi_tcp_rs, 4 connections", ours), ("iscsi_tcp, 4 paths", stock)):
        note(
            f"{name}: {totals.ios} I/Os, {totals.errors} errors, "
            f"worst stall {totals.worst_latency:.2f} s"
        )


@case
def a_tape_under_cuts(stack):
    load_modules("st")
    target = stack.enter_context(model(is_tape=True, latency_ms=40, first_burst=8192))
    session = stack.enter_context(Own(target, connections=4, **LEVEL_2))
    wait_for("the tape", session.link().exists)
    cutting = in_background(cut_each_second, target)

    def record(number):
        rng = random.Random(number)
        return rng.randbytes(rng.randrange(1, 65536))

    passes = 0
    while not cutting.done():
        numbers = range(passes * 100, passes * 100 + 100)
        with open(session.disk, "wb", 0) as tape:
            for number in numbers:
                tape.write(record(number))
        with open(session.disk, "rb", 0) as tape:
            assert list(iter(lambda: tape.read(65536), b"")) == list(map(record, numbers))
        passes += 1
    report = target.report()
    note(f"{passes * 100} records, {report['reassigned']} tasks reassigned")
    assert (report["executed"][WRITE_6], report["logins"]) == (passes * 100, 1)
    assert report["reassigned"] and cutting.exception() is None


# Where a connection is cut, and whether the target has the command by then.
CUTS = [
    (rule(COMMAND, {"cut": 30}, commands=WRITES), False),
    (rule(DATA_OUT, {"cut": 100}, skip=9), True),
    (rule(RESPONSE, {"cut": 0}, commands=WRITES), True),
    (rule(DATA_IN, {"cut": 100}, commands=READS, skip=9), True),
]


def cut_at_each_step(target, relay, session, count):
    run("udevadm", "settle")
    failed = session.failed_commands()
    for cut, is_reassigned in CUTS:
        wait_for_connections(session, *[UP] * count)
        before = target.report()
        relay.rules(cut)
        round_trip(session.disk, 256 * 1024)
        relay.assert_hit()
        after = target.report()
        assert after["reassigned"] - before["reassigned"] == is_reassigned, cut
        assert after["executed"][WRITE_10] - before["executed"].get(WRITE_10, 0) == 1, cut
    assert (target.report()["logins"], session.failed_commands()) == (1, failed)


@case
def the_only_connection_of_iscsids_session(stack):
    stack.enter_context(driver.parameter("max_erl", 2))
    target = stack.enter_context(model(max_recv_segment=8192))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, max_recv=8192, **DIGESTS))
    assert session["erl"] == "2"
    cut_at_each_step(target, relay, session, 1)
    assert target.report()["reinstated_connections"] == len(CUTS)


@case
def tshark_decodes_it(stack):
    target = stack.enter_context(model(max_recv_segment=8192))
    relay, capture = stack.enter_context(Relay(target, port=PORT)), Capture(stack)
    with Own(relay, connections=2, max_recv_segment=8192, **LEVEL_2) as session:
        run("udevadm", "settle")
        capture.skip_to_now()
        cut_at_each_step(target, relay, session, 2)
    names = ("logout.reason", "taskmanfun.function", "taskmanfun.response")
    packets = capture.decode(*(f"iscsi.{name}" for name in names))
    found = [
        [int(value, 0) for packet in packets for value in packet.get(f"iscsi.{name}", [])]
        for name in names
    ]
    assert found == [[2] * len(CUTS) + [0], [8] * 3, [0] * 3], found


FALLBACKS = {
    "refused_logout": ({"recovery_logout": "refuse"}, "refused"),
    "refused_reassignment": ({"reassign": "refuse"}, "refused"),
    "no_answer": ({"recovery_logout": "ignore", "time_to_retain": 2}, "time"),
}


@cases(FALLBACKS)
def falls_back(row, stack):
    options, reason = row
    target = stack.enter_context(model(**options))
    relay, log = stack.enter_context(Relay(target)), KernelLog()
    session = stack.enter_context(Own(relay, connections=2, **LEVEL_2))
    relay.rules(rule(RESPONSE, {"cut": 0}, commands=WRITES))
    round_trip(session.disk, 4096)
    relay.assert_hit()
    assert target.report()["logins"] == 2
    assert [reason in line for line in log.lines("connection lost")] == [True]


@cases({"one_connection": 1, "four_connections": 4})
def tgt_claims_it_and_lacks_it(count, stack):
    claims = {"ErrorRecoveryLevel": 2, "MaxConnections": 4, "DefaultTime2Wait": 0}
    relay = stack.enter_context(Relay(stack.enter_context(Tgt(**claims))))
    session = stack.enter_context(Own(relay, connections=count, max_recv_segment=8192, **LEVEL_2))
    log = KernelLog()
    assert session["erl"] == "2"
    run("udevadm", "settle")
    for logins, cut in enumerate((CUTS[2][0], CUTS[3][0]), 2):
        wait_for_connections(session, *[UP] * count)
        relay.rules(cut)
        round_trip(session.disk, 256 * 1024)
        relay.assert_hit()
        assert session.describe()["statistics"]["logins"] == logins
    assert not log.lines("I/O error")


@case
def the_wait_ends_with_the_recovery_timeout(stack):
    relay = stack.enter_context(Relay(stack.enter_context(model())))
    session = stack.enter_context(Own(relay, recovery_timeout=2, **LEVEL_2))
    data = round_trip(session.disk, 4096)
    relay.shape(close_within_ms=0)
    relay.rules(rule(DATA_IN, {"cut": 0}, commands=READS))
    # DefaultTime2Retain is 20 s.
    assert isinstance(in_background(read_direct, session.disk, 0, 4096).exception(15), OSError)
    relay.shape()
    session.wait_for_login()
    wait_for("the disk", lambda: read(session.block / "device/state") == "running")
    assert read_direct(session.disk, 0, 4096) == data


main()
