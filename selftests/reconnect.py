#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Sessions of the kernel's own through outages, redirects and the loss of their namespace."""

import itertools
import mmap
import os
import time
from contextlib import ExitStack

from rig import ctl as exits
from rig import driver
from rig.ctl import Monitor, Own, chap, ctl, refused
from rig.disk import Fio, in_background, read_direct, round_trip
from rig.ktap import case, cases, main, note
from rig.model import DATA_IN, LOGIN_RESPONSE, LOGOUT_REQUEST, Model, Relay, redirect, rule
from rig.session import SESSIONS
from rig.system import run, wait_for
from rig.targets import Lio, Tgt


@cases({"lio": Lio, "tgt": Tgt})
def cuts_under_load(make, stack):
    driver.kill_daemon()
    relay = stack.enter_context(Relay(stack.enter_context(make(DefaultTime2Wait=0))))
    session = stack.enter_context(Own(relay, recovery_timeout=30))
    disk, fio = session.disk, stack.enter_context(Fio.endless(session.disk, bsrange="4k-16k"))
    for _ in range(5):
        session.moves(1)
        time.sleep(0.3)
        port = session.local_port()
        relay.rules(rule(DATA_IN, {"cut": 60}))
        session.wait_for_login(after=port)
        relay.assert_hit()
    session.moves(1)
    note(f"the longest stall was {fio.stop().worst_latency:.2f} s")
    assert session.disk == disk and session.describe()["statistics"]["logins"] == 6


@case
def connections_that_keep_closing(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Model())))
    session = stack.enter_context(Own(relay))
    fio = stack.enter_context(Fio.endless(session.disk))
    session.moves(1)
    relay.shape(close_within_ms=50)
    assert relay.cut()["outstanding"]
    wait_for("many connections", lambda: relay.report()["connections"] > 12)
    relay.shape()
    ctl("reconnect", session.sid)
    session.moves(1)
    fio.stop()


@case
def the_negotiated_wait_is_kept(stack):
    target = stack.enter_context(Model(time_to_wait=2))
    session = stack.enter_context(Own(target, scan="no"))
    port, started = session.local_port(), time.monotonic()
    target.cut()
    session.wait_for_login(after=port)
    assert time.monotonic() - started >= 2 and session.luns() == []


@case
def a_reconnect_accepts_nothing_weaker(stack):
    secret = "initiator-sesame"
    target = stack.enter_context(Lio())
    target.require_chap(userid="host", password=secret)
    relay, monitor = stack.enter_context(Relay(target)), stack.enter_context(Monitor())
    words, stdin = chap(secret, algorithms="sha256")
    session = stack.enter_context(Own(relay, *words, stdin=stdin))
    for strong, weak, message in (
        ("AuthMethod=CHAP", "AuthMethod=None", "does not use it"),
        ("CHAP_A=7", "CHAP_A=5", "no CHAP algorithm"),
    ):
        relay.rules(rule(LOGIN_RESPONSE, {"replace": [strong, weak]}, times=None))
        relay.cut()
        wait_for(message, lambda text=message: text in str(monitor.events("login-failed")))
    assert (session["state"], len(monitor.events("logged-in"))) == ("FAILED", 1)
    relay.rules()
    ctl("reconnect", session.sid)
    round_trip(session.disk)


@cases({"logout": 1, "connection_drop": 2, "session_drop": 3, "negotiation": 4})
def asynchronous_request(event, stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Own(target))
    target.set(latency_ms=20)
    fio = stack.enter_context(Fio.endless(session.disk))
    session.moves(1)
    port = session.local_port()
    target.announce(event)
    session.wait_for_login(after=port)
    session.moves(1)
    fio.stop()
    assert session.describe()["error"]["reason"] == "requested"


@case
def new_luns_are_found(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Own(target))
    target.set(luns=3)
    target.announce(0)
    wait_for("the LUNs", lambda: session.luns() == [0, 1, 2])


@case
def logout_request_close_redirect_and_back(stack):
    target = stack.enter_context(Model())
    first, monitor = stack.enter_context(Relay(target)), stack.enter_context(Monitor())
    session = stack.enter_context(Own(first))
    disk, fio = session.disk, stack.enter_context(Fio.endless(session.disk))
    session.moves(1)
    with Relay(target) as second:
        first.rules(rule(LOGOUT_REQUEST, {"cut": 0}), redirect(second))
        port, started = session.local_port(), time.monotonic()
        target.announce(1)
        session.wait_for_login(after=port)
        # Waiting for the Logout Response would take 15 seconds.
        assert time.monotonic() - started < 12 and first.report()["hits"] == [1, 1]
        assert (session["port"], session.disk) == (str(second.port), disk)
        session.moves(1)
        port = session.local_port()
    session.wait_for_login(after=port)
    assert (session["port"], session.disk) == (str(first.port), disk)
    session.moves(1)
    fio.stop()
    assert [event["peer"]["port"] for event in monitor.events("redirected")] == [second.port]


@case
def redirect_by_tgt(stack):
    first, second = stack.enter_context(Tgt()), stack.enter_context(Model("127.0.0.2"))
    first.set(RedirectAddress=second.address, RedirectPort=second.port, RedirectReason="Permanent")
    first.first_lun = second.first_lun
    session = stack.enter_context(Own(first))
    first.kill()
    ctl("reconnect", session.sid)
    assert (session["port"], session["persistent_port"]) == (str(second.port), str(first.port))
    round_trip(session.disk)


@case
def the_recovery_timeout_fails_io_until_the_target_is_back(stack):
    target, monitor = stack.enter_context(Tgt(DefaultTime2Wait=0)), stack.enter_context(Monitor())
    session = stack.enter_context(Own(target, recovery_timeout=1))
    data = round_trip(session.disk)
    target.kill()
    monitor.wait_for("recovery-timed-out")
    assert isinstance(in_background(read_direct, session.disk, 0, 512).exception(30), OSError)
    assert session.describe()["io"] == "failing"
    target.start()
    session.wait_for_login()
    assert read_direct(session.disk, 0, len(data)) == data


@case
def a_deleted_target_is_removed_by_force(stack):
    target, monitor = stack.enter_context(Tgt(DefaultTime2Wait=0)), stack.enter_context(Monitor())
    session = stack.enter_context(Own(target, recovery_timeout=-1))
    descriptor = os.open(session.disk, os.O_WRONLY | os.O_SYNC)
    stack.callback(os.close, descriptor)
    # A tgtd with no target at all only closes its connections.
    target.admin("target", "new", "--tid=2", "-T", f"{target.name}.other")
    target.admin("target", "delete", "--force", "--tid=1")
    wait_for("the refusal", lambda: "no such target" in str(monitor.events("login-failed")))
    writing = in_background(os.write, descriptor, bytes(4096))
    refused(exits.BUSY, "--force", "logout", session.sid)
    assert not writing.done()
    ctl("logout", "--force", session.sid)
    assert isinstance(writing.exception(30), OSError) and not session.host.exists()


@cases({"logging_in": {"is_frozen": True}, "scanning": None})
def force_works_while(shape, stack):
    target = stack.enter_context(Model(held=[0x12]))
    relay = stack.enter_context(Relay(target))
    relay.shape(**shape or {})
    login = in_background(exits.attempt, "login", exits.url(relay), "--timeout=100")
    state = "logging-in" if shape else "scanning"
    wait_for(state, lambda: [session["state"] for session in ctl("list")] == [state])
    ctl("logout", "--all", "--force")
    assert login.result(30).returncode == exits.LOGIN and not list(SESSIONS.iterdir())


def use_until_gone(disk):
    """Counts the rounds. fio would take the empty reads of a removed disk for wrong data."""
    buffer = mmap.mmap(-1, 65536)
    with open(os.open(disk, os.O_RDWR | os.O_DIRECT), "rb", 0) as file:
        for rounds in itertools.count():
            buffer[:] = data = os.urandom(len(buffer))
            try:
                written = os.pwrite(file.fileno(), buffer, 0)
                buffer[:] = bytes(len(buffer))
                if (written, os.preadv(file.fileno(), [buffer], 0)) != (len(data), len(data)):
                    return rounds
            except OSError:
                return rounds
            assert buffer[:] == data, "wrong data"


@case
def a_namespace_is_deleted_under_load(stack):
    sessions, targets = {}, {}
    for name in ("left", "right"):
        run("ip", "netns", "add", name)
        stack.callback(run, "ip", "netns", "delete", name, check=False)
        run("ip", "-n", name, "link", "set", "lo", "up")
        prefix = ["nsenter", f"--net=/run/netns/{name}"]
        targets[name] = stack.enter_context(ExitStack())
        target = targets[name].enter_context(Model(prefix=prefix))
        sessions[name] = session = stack.enter_context(Own(target, prefix=prefix))
        assert [listed["id"] for listed in ctl("list", prefix=prefix)] == [session.sid]
    assert ctl("list") == []
    refused(exits.NO_SESSION, "no session", "reconnect", session.sid)

    # A device of the namespace goes when the namespace really does.
    run("ip", "link", "add", "witness", "type", "veth", "peer", "netns", "left")
    left, right = sessions.values()
    fio = stack.enter_context(Fio.endless(right.disk))
    load = in_background(use_until_gone, left.disk)
    left.moves(1)
    run("ip", "netns", "delete", "left")
    targets["left"].close()
    assert load.result(60) > 0
    wait_for("the session to go", lambda: not left.host.exists())
    wait_for("the namespace to go", lambda: not os.path.exists("/sys/class/net/witness"))
    right.moves(1)
    fio.stop()


main()
