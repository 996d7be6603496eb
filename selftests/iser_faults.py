#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""iSER through aborts, outages and rejections, and its fall-back to TCP."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from rig import ctl as exits
from rig import driver, netlink
from rig.ctl import Monitor, ctl, describe, refused, url
from rig.disk import Fio, in_background, read_direct, round_trip
from rig.iser import (
    KINDS,
    PATIENCE,
    carrier,
    link_of,
    own,
    the_module_unloads,
)
from rig.ktap import case, cases, main
from rig.rdma import IserLio, IserTgt, MpaRejector
from rig.session import SESSIONS, Session
from rig.system import KernelLog, load_modules, read, run, wait_for, write
from rig.targets import MIB, Lio


def under_load(stack, session):
    fio = stack.enter_context(Fio.endless(session.disk, size="4m", bsrange="4k-64k", iodepth=8))
    session.moves()
    return fio


def check_fallback(portal, message=""):
    """Logs in by `auto`, and returns the reason why that has led to TCP."""
    with own(portal, "auto") as session:
        found = session.describe()
        assert (found["transport"], found["carrier"]) == ("auto", "tcp"), found
        assert message in found["fallback"]["message"], found["fallback"]
        round_trip(session.disk, 65536)
    return found["fallback"]["reason"]


def check_refusal(portal, code, message):
    refused(code, message, "login", url(portal), "--transport=iser", "--timeout=2")
    wait_for("the session to go", lambda: not list(SESSIONS.iterdir()), PATIENCE)


@cases(KINDS)
def a_rejection(kind, stack):
    link = link_of(stack, kind)
    if kind == "rxe":
        # The connection manager rejects a port that nobody listens on.
        portal = stack.enter_context(Lio(address=link.address))
    else:
        portal = stack.enter_context(MpaRejector(link, stack.enter_context(Lio())))
    with Monitor() as monitor:
        check_refusal(portal, exits.UNREACHABLE, "rejected")
        error = monitor.wait_for("login-failed")[0]["error"]
    assert error["reason"] == "rdma" and "rejected" in error["message"], error
    assert check_fallback(portal, "rejected") == "rdma"


@case
def no_answer(stack):
    """A TCP target takes iWARP's request for the start of a PDU, and waits for the rest."""
    check_fallback(stack.enter_context(Lio(address=link_of(stack, "siw").address)))


@case
def a_slow_answer(stack):
    """tgtd does not survive a connect that has been given up."""
    target = stack.enter_context(IserTgt(link_of(stack, "rxe")))
    target.stall(7)
    with own(target, login_timeout=PATIENCE) as session:
        round_trip(session.disk, 65536)


@case
def no_device(stack):
    driver.load_iser()
    target = stack.enter_context(Lio())
    check_refusal(target, exits.UNREACHABLE, "no RDMA device reaches the portal")
    assert check_fallback(target, "no RDMA device reaches the portal") == "rdma"


@case
def no_module(stack):
    driver.unload_iser()
    target = stack.enter_context(Lio())
    check_refusal(target, exits.NO_DRIVER, "ib_iser_rs")
    check_fallback(target, "ib_iser_rs is not loaded")


def mapper(*words):
    run("dmsetup", "--noudevsync", *words)


def suspendable_disk(stack, name):
    load_modules("loop", "dm_mod")
    file = stack.enter_context(tempfile.NamedTemporaryFile(dir="/run"))
    os.truncate(file.name, 4 * MIB)
    loop = run("losetup", "--find", "--show", file.name).split()[-1]
    stack.callback(run, "losetup", "--detach", loop)
    mapper("create", name, "--table", f"0 {4 * MIB // 512} linear {loop} 0")
    stack.callback(mapper, "remove", "--retry", name)
    (block,) = (path for path in Path("/sys/block").glob("dm-*") if read(path / "dm/name") == name)
    return Path("/dev", block.name)


@cases(KINDS)
def an_abort(kind, stack):
    link, name, log = link_of(stack, kind), f"held-{kind}", KernelLog()
    target = stack.enter_context(IserLio(link, device=suspendable_disk(stack, name)))
    session = stack.enter_context(own(target))
    data, port = round_trip(session.disk, 65536), session.local_port()
    mapper("suspend", "--nolockfs", name)
    try:
        session.set_timeout(1)
        reading = in_background(read_direct, session.disk, 0, len(data))
        wait_for("the abort", lambda: log.lines("ABORT_TASK: Found referenced"), PATIENCE)
    finally:
        # LIO answers the abort only once its disk has given the command back.
        mapper("resume", name)
        session.set_timeout(30)
    assert reading.result(PATIENCE) == data
    assert log.lines("ABORT_TASK: Sending TMR_FUNCTION_COMPLETE")
    round_trip(session.disk, 65536)
    assert session.local_port() == port


def fails(session, timeout=PATIENCE):
    wait_for("the outage", lambda: session["state"] != "LOGGED_IN", timeout)


def link_down(link, target, session, fio):
    link.down()
    fio.resume()
    fails(session)
    if target.must_end_idle:
        # Otherwise TCP brings it the lost commands, together with the connection's end.
        run("ss", "--kill", "--tcp", "sport", "=", target.port)
    if link.kind == "rxe":
        target.leave_device()
        link.remove()
    link.up()
    if link.kind == "rxe":
        link.create()
        target.listen_again()


def device_removal(link, target, session, fio):
    removal = in_background(link.remove)
    # The kernel may wait for tgtd before it tells the initiator.
    with suppress(TimeoutError):
        fails(session, timeout=3)
    target.leave_device()
    removal.result()
    fails(session)
    fio.resume()
    link.create()
    target.listen_again()


OUTAGES = {
    f"{kind}_{name}": (kind, *row)
    for name, row in {
        "lio_link_down": (IserLio, [link_down]),
        "lio_device_removal": (IserLio, [device_removal]),
        "tgt_both": (IserTgt, [link_down, device_removal]),
    }.items()
    for kind in KINDS
}


@cases(OUTAGES)
def outage(row, stack):
    kind, make, faults = row
    link = link_of(stack, kind)
    target = stack.enter_context(make(link))
    session = stack.enter_context(own(target, ping_interval=1, ping_timeout=3))
    disk, fio = session.disk, under_load(stack, session)
    for fault in faults:
        port = session.local_port()
        if target.must_end_idle:
            fio.pause()
            wait_for("the last I/O", lambda: read(session.block / "inflight").split() == ["0", "0"])
        fault(link, target, session, fio)
        session.wait_for_login(after=port)
        session.moves()
    fio.stop()
    assert (session.disk, carrier(session)) == (disk, "iser")
    assert read_direct(disk, 0, MIB) == target.files[0].read_bytes()[:MIB]


@case
def an_abandoned_login_lets_the_device_go(stack):
    """Nothing reads a connection between its last Login Response and its start."""
    link = link_of(stack, "rxe")
    target = stack.enter_context(IserTgt(link))
    door = stack.enter_context(netlink.Netlink("iser"))
    endpoint = door.connect(target.address, target.port)
    sid = door.create_session(endpoint)
    stack.callback(door.destroy_session, sid)
    stack.callback(door.disconnect, endpoint)
    assert door.bind(sid, endpoint) == 0
    text = f"InitiatorName={driver.INITIATOR}\0SessionType=Discovery\0".encode()
    assert door.send_pdu(sid, netlink.login_header(text), text) == 0
    wait_for(
        "the response",
        lambda: read(f"/sys/class/iscsi_connection/connection{sid}:0/exp_statsn") != "0",
    )
    target.leave_device()
    link.remove()


@case
def a_live_session_falls_back_and_returns(stack):
    link = link_of(stack, "rxe")
    target = stack.enter_context(IserLio(link))
    session = stack.enter_context(own(target, "auto"))
    assert session.first["carrier"] == "iser"
    disk, port, fio = session.disk, session.local_port(), under_load(stack, session)

    link.remove()
    session.wait_for_login(after=port)
    session.moves()
    fallen = session.describe()
    assert (fallen["carrier"], fallen["fallback"]["reason"]) == ("tcp", "rdma"), fallen

    link.create()
    target.listen_again()
    port = session.local_port()
    ctl("reconnect", session.sid)
    session.wait_for_login(after=port)
    session.moves()
    back = session.describe()
    assert back["carrier"] == "iser" and back["fallback"] is None, back
    fio.stop()
    assert session.disk == disk and fallen["disks"] == back["disks"]
    assert read_direct(disk, 0, MIB) == target.files[0].read_bytes()[:MIB]
    assert "the RDMA device was removed" in fallen["fallback"]["message"], fallen["fallback"]


@case
def a_session_of_iscsid_recovers_without_it(stack):
    target = stack.enter_context(IserLio(link_of(stack, "rxe")))
    settings = {"login_retries": 2, "recovery_timeout": PATIENCE}
    session = stack.enter_context(Session(target, iface="iser", **settings))
    fio = under_load(stack, session)
    driver.kill_daemon()
    stack.callback(driver.start_daemon)

    def drop():
        write(target.group / "enable", 0)
        write(target.group / "enable", 1)

    for event, party in ((drop, "kernel"), (driver.start_daemon, "iscsid")):
        port = session.local_port()
        event()
        session.wait_for_login(after=port)
        session.moves()
        found = describe(session.sid)
        assert (found["negotiated"]["logged_in_by"], found["carrier"]) == (party, "iser")
    fio.stop()


main(tear_down=the_module_unloads)
