#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Several connections in one session (MC/S)."""

import os

from rig import ctl as exits
from rig import driver
from rig.ctl import UP, Monitor, Own, connections, ctl, refused, wait_for_connections
from rig.disk import (
    DID_RESET,
    DID_TIME_OUT,
    Fio,
    cdb10,
    in_background,
    read_direct,
    round_trip,
    sg_io,
)
from rig.ktap import case, cases, main
from rig.model import READS, WRITES, Model, Relay
from rig.session import DIGESTS, Session, portal_of
from rig.system import KernelLog, read, run, wait_for
from rig.targets import MIB, Istgt, Lio, Tgt

ABORT, UNIT_RESET = 1, 5
LOGOUT_REQUESTED = 1


def commands_during(target, action):
    """How many commands each connection gets."""
    before = target.report()["commands_by_cid"]
    action()
    after = target.report()["commands_by_cid"]
    return {int(cid): new for cid in after if (new := after[cid] - before.get(cid, 0))}


def assert_one_disk(session, queues):
    run("udevadm", "settle")
    assert session.luns() == [0]
    assert len(os.listdir(session.block / "mq")) == min(queues, os.cpu_count())
    assert os.listdir("/sys/class/iscsi_connection") == [session.connection.name]


REAL_TARGETS = {
    "lio": lambda: Lio(MaxConnections=4),
    "tgt": lambda: Tgt(MaxConnections=4, DefaultTime2Wait=0, DataDigest="CRC32C"),
    # It counts a connection for a while after its logout.
    "istgt": lambda: Istgt(MaxConnections=5),
}


@cases(REAL_TARGETS)
def real_target(make, stack):
    target = stack.enter_context(make())
    other = f"--portal={portal_of(target.add_portal('127.0.0.2'))},source=127.0.0.3"
    settings = {"placement": "round-robin", "data_digest": "require", "time_to_wait": 0}
    session = stack.enter_context(Own(target, other, connections=4, **settings))
    ends = [
        (each["local"]["address"], each["peer"]["address"])
        for each in wait_for_connections(session, *[UP] * 4).values()
    ]
    assert ends == [("127.0.0.1", "127.0.0.1"), ("127.0.0.3", "127.0.0.2")] * 2
    with Fio.endless(session.disk) as fio:
        session.moves()
        ctl("connection", "remove", session.sid, 1)
        session.moves()
        assert ctl("connection", "add", session.sid)["state"] == UP
        session.moves()
        assert session.describe()["statistics"]["logins"] == 1
        # Below level 2, the loss of any connection reinstates the session.
        run("ss", "-K", "sport", "=", connections(session)[2]["local"]["port"])
        wait_for("a login", lambda: session.describe()["statistics"]["logins"] > 1)
        wait_for_connections(session, *[UP] * 4)
        session.moves()
        fio.stop()
    # istgt closes the other connections on a reset, so that one has to escalate.
    run("sg_reset", "--device", *([] if isinstance(target, Istgt) else ["--no-esc"]), session.disk)
    wait_for_connections(session, *[UP] * 4)
    data = round_trip(session.disk, 4 * MIB)
    assert all(each["commands"] for each in connections(session).values())
    ctl("logout", session.sid)
    assert target.files[0].read_bytes()[: len(data)] == data


@case
def iscsid_gets_max_connections(stack):
    stack.enter_context(driver.parameter("max_connections", 4))
    target = stack.enter_context(Lio(MaxConnections=4))
    session = stack.enter_context(Session(target, **DIGESTS))
    wait_for_connections(session, *[UP] * 4)
    assert_one_disk(session, queues=4)
    assert "[none]" in read(session.block / "queue/scheduler")
    assert "iSCSI Session State: LOGGED_IN" in run("iscsiadm", "-m", "session", "-P", 3)
    with Fio.endless(session.disk, bsrange="128k-256k") as fio:
        session.moves()
        port = session.local_port()
        session.cut()
        session.wait_for_login(after=port)
        wait_for_connections(session, *[UP] * 4)
        wait_for("all to work", lambda: all(c["commands"] for c in connections(session).values()))
        fio.stop()


@case
def a_policy_applies_to_its_target(stack):
    chosen, other = (stack.enter_context(Model(recovery_level=2)) for _ in range(2))
    portal = f"--portal={portal_of(stack.enter_context(Relay(chosen)))}"
    ctl("policy", "set", chosen.name, "--connections=3", "--placement=failover", "--erl=2", portal)
    stack.callback(ctl, "policy", "remove", chosen.name)
    driver.unload()
    driver.load()
    assert [policy["kernel"] for policy in ctl("policy", "list")] == ["absent"]
    ctl("policy", "load")
    assert [policy["kernel"] for policy in ctl("policy", "list")] == ["loaded"]
    with Session(other) as session:
        assert len(connections(session)) == 1 and session["erl"] == "0"
    session = stack.enter_context(Session(chosen))
    ports = [each["peer"]["port"] for each in wait_for_connections(session, UP, UP, UP).values()]
    assert ports[0] == ports[2] == chosen.port != ports[1] and session["erl"] == "2"
    assert list(commands_during(chosen, lambda: round_trip(session.disk, 4 * MIB))) == [0]

    ctl("policy", "remove", chosen.name)
    ctl("reconnect", session.sid)
    wait_for_connections(session, UP)
    assert session["erl"] == "0"


@case
def a_saved_session_keeps_its_connections(stack):
    target = stack.enter_context(Model())
    portal = f"--portal={portal_of(stack.enter_context(Relay(target)))}"
    with Own(target, portal, "--save", "--name=wide", connections=16):
        stack.callback(ctl, "forget", "wide")
    session = stack.enter_context(Own(target))
    wait_for_connections(session, *[UP] * 16)
    assert_one_disk(session, queues=16)
    assert target.report()["connections"] == 16
    refused(1, "at most 16", "connection", "add", session.sid)
    Fio(session.disk, size="4m").finish()


@case
def fewer_granted_is_no_error(stack):
    for granted, make in ((1, Lio), (2, lambda: Model(max_connections=2))):
        with make() as target, Own(target, connections=4) as session:
            wait_for_connections(session, *[UP] * granted, *["not-granted"] * (4 - granted))
            round_trip(session.disk)
            assert session.describe()["error"] is None


@case
def placement(stack):
    target = stack.enter_context(Model())
    stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))

    def spread(session, cpu=0):
        os.sched_setaffinity(0, [cpu])
        return commands_during(
            target, lambda: [read_direct(session.disk, 0, 512) for _ in range(8)]
        )

    def session_with(rule, count=4):
        session = Own(target, connections=count, placement=rule).__enter__()
        stack.callback(session.__exit__)
        run("udevadm", "settle")
        return session

    session = session_with("cpu")
    assert [spread(session, cpu) for cpu in (0, 1)] in ([{0: 8}, {1: 8}], [{1: 8}, {0: 8}])
    ctl("logout", session.sid)

    session = session_with("round-robin")
    assert spread(session) == dict.fromkeys(range(4), 2)
    ctl("logout", session.sid)

    session = session_with("failover")
    assert spread(session, cpu=1) == {0: 8}
    ctl("connection", "remove", session.sid, 0)
    assert spread(session) == {1: 8}
    ctl("logout", session.sid)

    session = session_with("least-bytes", 2)
    target.set(held=WRITES)
    held = in_background(sg_io, session.disk, cdb10(0x2A, MIB, 65536), bytes(65536))
    wait_for("the write to arrive", lambda: target.report()["outstanding"])
    (idle,) = (cid for cid, each in connections(session).items() if not each["outstanding"])
    assert spread(session, cpu=0) == spread(session, cpu=1) == {idle: 8}
    target.set(held=[])
    assert held.result(30).is_good


@case
def connections_come_and_go_under_load(stack):
    target, monitor = stack.enter_context(Model(is_lossless=True)), stack.enter_context(Monitor())
    session = stack.enter_context(Own(target, placement="round-robin"))
    refused(exits.BUSY, "", "connection", "remove", session.sid, 0)
    failed = session.failed_commands()
    with Fio.endless(session.disk) as fio:
        for gone in (0, 1, 2):
            added = ctl("connection", "add", session.sid)["id"]
            assert added in commands_during(target, lambda: session.moves())
            ctl("connection", "remove", session.sid, gone % 2)
            assert list(commands_during(target, lambda: session.moves())) == [added]
        ctl("connection", "add", session.sid)
        target.announce_on(1, LOGOUT_REQUESTED)
        monitor.wait_for("connection-up", 5)
        session.moves()
        fio.stop()
    assert len(monitor.events("connection-down")) == 4
    assert (target.report()["logins"], session.failed_commands()) == (1, failed)
    assert session["state"] == "LOGGED_IN"


@case
def a_stalled_connection_takes_no_numbers(stack):
    target = stack.enter_context(Model())
    relay = stack.enter_context(Relay(target))
    quick = {"placement": "round-robin", "ping_interval": 1, "ping_timeout": 60}
    session = stack.enter_context(Own(target, f"--portal={portal_of(relay)}", **quick))
    run("udevadm", "settle")
    relay.shape(is_frozen=True)
    stack.callback(relay.shape)
    wait_for_connections(session, UP, "stalled")
    assert list(commands_during(target, lambda: round_trip(session.disk, 4 * MIB))) == [0]
    relay.shape()
    wait_for_connections(session, UP, UP)
    assert len(commands_during(target, lambda: round_trip(session.disk, 4 * MIB))) == 2
    assert target.report()["logins"] == 1


@case
def a_dead_portal_is_tried_again_and_can_lead(stack):
    target = stack.enter_context(Model())
    first, second = stack.enter_context(Relay(target)), stack.enter_context(Relay(target))
    second.shape(close_within_ms=0)
    session = stack.enter_context(Own(first, f"--portal={portal_of(second)}", time_to_wait=0))
    data, link = round_trip(session.disk), session.link()
    assert connections(session)[1]["error"]
    second.shape()
    wait_for_connections(session, UP, UP)
    first.shape(close_within_ms=0)
    first.cut()
    assert read_direct(link, 0, len(data)) == data
    first.shape()
    wait_for_connections(session, UP, UP)


@cases({"ordinary": False, "fast_abort": True})
def a_reset_ends_the_tasks_of_every_connection(fast_abort, stack):
    target = stack.enter_context(Model(fast_abort=fast_abort, is_lossless=True))
    session = stack.enter_context(Own(target, connections=4, placement="round-robin"))
    assert bool(session.describe()["negotiated"]["fast_abort"]) == fast_abort
    run("udevadm", "settle")
    data = round_trip(session.disk, 4096)
    target.set(held=READS)
    reads = [in_background(sg_io, session.disk, cdb10(0x28, 0, 4096), 4096) for _ in range(4)]
    wait_for("the reads to arrive", lambda: target.report()["outstanding"] == 4)
    assert [each["outstanding"] for each in connections(session).values()] == [1] * 4
    run("sg_reset", "--device", "--no-esc", session.disk)
    assert [reading.result(30).host for reading in reads] == [DID_RESET] * 4

    # An abort must take its task's connection, whichever that is.
    reads = [in_background(sg_io, session.disk, cdb10(0x28, 0, 4096), 4096, 1) for _ in range(4)]
    assert [reading.result(60).host for reading in reads] == [DID_TIME_OUT] * 4
    target.set(held=[])
    assert read_direct(session.disk, 0, 4096) == data
    report = target.report()
    assert (report["functions"], report["logins"]) == ([UNIT_RESET] + [ABORT] * 4, 1)
    assert (report["task_terminations_acknowledged"] > 0) == fast_abort


@case
def max_connections_is_checked(stack):
    stack.callback(driver.load)
    driver.unload()
    log = KernelLog()
    assert "Invalid" in run("insmod", driver.MODULE, "max_connections=17", check=False)
    assert log.lines("max_connections must be from 1 to 16")


main()
