#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What iscsictl says is wrong with a session, or limits its speed."""

import time

from rig.ctl import Own, attempt, ctl
from rig.disk import Fio, read_direct, round_trip
from rig.ktap import case, cases, main
from rig.model import DATA_IN, READS, Model, Relay, rule
from rig.session import DIGESTS, Session
from rig.system import load_modules, read, run, wait_for

READING = {
    "rw": "read",
    "verify": None,
    "verify_fatal": None,
    "verify_backlog": None,
    "size": "32m",
}


def sample_under_load(stack, session, **load):
    stack.enter_context(Fio.endless(session.disk, **READING | load))
    before = int(read(session.block / "stat").split()[0])
    wait_for("reads", lambda: int(read(session.block / "stat").split()[0]) > before + 4)
    (status,) = ctl("status", "--interval=3")
    return status


@cases({"window": (2, 16), "target": (128, 4)})
def the_limit_is_the(row, stack):
    window, depth = row
    target = stack.enter_context(Model(window=window))
    session = stack.enter_context(Own(target))
    target.set(latency_ms=400)
    status = sample_under_load(stack, session, bsrange="4k-4k", rw="randread", iodepth=depth)
    assert status["sample"]["limit"] == ("window" if window < depth else "target"), status["sample"]
    assert (status["sample"]["window_closed_percent"] > 50) == (window < depth)
    assert 50_000 < status["sample"]["latency"]["p50_us"] <= status["latency"]["max_us"]
    assert status["sample"]["limit"] in attempt("top", "--count=1").stdout.splitlines()[2]


@case
def the_limit_is_tcp_on_a_long_lossy_link(stack):
    load_modules("sch_netem")
    session = stack.enter_context(Own(stack.enter_context(Model())))
    run("ip", "link", "set", "lo", "mtu", 1500, "gso_max_segs", 1)
    stack.callback(run, "ip", "link", "set", "lo", "mtu", 65536, "gso_max_segs", 65535)
    run("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "20ms", "loss", "0.1%")
    stack.callback(run, "tc", "qdisc", "del", "dev", "lo", "root")
    ctl("reconnect", session.sid)
    sample_under_load(stack, session, bsrange="1m-1m", iodepth=8)
    wait_for("a lost packet", lambda: session.describe()["statistics"]["tcp"]["out_of_order"])
    (status,) = ctl("status", "--interval=2")
    assert status["sample"]["limit"] == "tcp", status["sample"]
    assert status["statistics"]["tcp"]["round_trip_us"] >= 40_000


@case
def errors_and_recovery_of_a_session_of_iscsid(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Model())))
    session = stack.enter_context(Session(relay, **DIGESTS))
    data, port, started = round_trip(session.disk), session.local_port(), int(time.time())
    for action in ("corrupt_data", "corrupt_header"):
        relay.rules(rule(DATA_IN, action, commands=READS))
        assert read_direct(session.disk, 0, len(data)) == data
    session.wait_for_login(after=port)
    (status,) = ctl("status", session.sid, "--interval=0.1")
    assert (
        status["error"]["reason"] == "digest" and started <= status["error"]["time"] <= time.time()
    )
    counts = {counter["name"]: counter["count"] for counter in status["statistics"]["recovery"]}
    assert counts["data_snacks"] == counts["header_digest_errors"] == 1
    text = attempt("status", "--interval=0.1").stdout
    for part in ("bad HeaderDigest at 20", "data_snacks 1", "round trip", "window closed", "99%"):
        assert part in text, text


main()
