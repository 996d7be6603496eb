#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Sessions of iscsid's, while it is dead or stopped."""

import signal
import socket
import time

from rig import ctl as exits
from rig import driver
from rig.ctl import Monitor, Own, attempt, ctl, describe, refused
from rig.disk import Fio, in_background, round_trip
from rig.ktap import case, main
from rig.model import LOGIN_RESPONSE, Model, Relay, rule
from rig.session import DIGESTS, Session
from rig.system import KernelLog, add_link_local, wait_for
from rig.targets import Lio, Tgt


def logged_in_by(session, party, after):
    session.wait_for_login(after=after)
    assert describe(session.sid)["negotiated"]["logged_in_by"] == party
    return session.local_port()


def stop_daemon(stack):
    driver.signal_daemon(signal.SIGSTOP)
    stack.callback(driver.signal_daemon, signal.SIGCONT)


@case
def iscsid_dies_and_returns(stack):
    stack.enter_context(driver.parameter("mended_targets", "Y"))
    target = stack.enter_context(Lio(recovery_level=1))
    secrets = {"password": "initiator-sesame", "password_in": "target-sesame-too"}
    target.require_chap(
        userid="host",
        password=secrets["password"],
        userid_mutual="array",
        password_mutual=secrets["password_in"],
    )
    names = {
        "auth": "CHAP",
        "username": "host",
        "username_in": "array",
        "chap_algorithms": "SHA256",
    }
    session = stack.enter_context(Session(target, **names, **secrets, **DIGESTS))
    before, port = describe(session.sid), session.local_port()
    fio = stack.enter_context(Fio.endless(session.disk))
    driver.kill_daemon()
    stack.callback(driver.start_daemon)
    for _ in range(2):
        session.cut()
        port = logged_in_by(session, "kernel", port)
    after = describe(session.sid)
    assert after["negotiated"] == before["negotiated"] | {"logged_in_by": "kernel"}
    assert (after["isid"], after["disks"]) == (before["isid"], before["disks"])
    assert after["negotiated"]["mutual_chap"] and after["negotiated"]["recovery_level"] == 1
    driver.start_daemon()
    logged_in_by(session, "iscsid", port)
    fio.stop()


@case
def iscsid_is_stopped_and_continued(stack):
    target, monitor = stack.enter_context(Model()), stack.enter_context(Monitor())
    session = stack.enter_context(Session(target))
    port, fio = session.local_port(), stack.enter_context(Fio.endless(session.disk))
    stop_daemon(stack)
    target.cut()
    port = logged_in_by(session, "kernel", port)
    driver.signal_daemon(signal.SIGCONT)
    port = logged_in_by(session, "iscsid", port)
    time.sleep(3)
    fio.stop()
    assert session.local_port() == port and target.report()["logins"] == 3
    kinds = [event["event"] for event in monitor.events()]
    assert kinds == ["logged-in", "disconnected"] * 2 + ["logged-in"], kinds


@case
def iscsid_is_stopped_in_the_middle_of_its_login(stack):
    target = stack.enter_context(Model())
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay))
    port = session.local_port()
    relay.rules(rule(LOGIN_RESPONSE, {"delay": 1500}))
    relay.cut()
    wait_for("iscsid's login", lambda: relay.report()["hits"] == [1])
    stop_daemon(stack)
    port = logged_in_by(session, "kernel", port)
    assert describe(session.sid)["error"]["message"] == "iscsid did not finish its login"
    round_trip(session.disk)
    driver.signal_daemon(signal.SIGCONT)
    logged_in_by(session, "iscsid", port)
    round_trip(session.disk)


@case
def iscsid_dies_during_an_outage(stack):
    target = stack.enter_context(Tgt(DefaultTime2Wait=0))
    session = stack.enter_context(Session(target))
    port = session.local_port()
    target.kill()
    wait_for("the outage", lambda: session["state"] == "FAILED")
    # iscsid answers this only after it has seen to the error.
    session.stats()
    driver.kill_daemon()
    stack.callback(driver.start_daemon)
    target.start()
    port = logged_in_by(session, "kernel", port)
    round_trip(session.disk)
    driver.start_daemon()
    logged_in_by(session, "iscsid", port)


@case
def a_scope_is_kept_without_iscsid(stack):
    scoped = add_link_local(stack)
    session = stack.enter_context(Session(stack.enter_context(Lio(address=scoped))))
    port = session.local_port()
    stop_daemon(stack)
    session.cut()
    port = logged_in_by(session, "kernel", port)
    round_trip(session.disk)
    driver.signal_daemon(signal.SIGCONT)
    logged_in_by(session, "iscsid", port)


@case
def a_logout_request_is_met_without_iscsid(stack):
    target = stack.enter_context(Model())
    session = stack.enter_context(Session(target))
    port = session.local_port()
    driver.kill_daemon()
    target.announce(1)
    logged_in_by(session, "kernel", port)
    ctl("logout", session.sid)
    assert not session.host.exists()
    driver.start_daemon()


@case
def iscsictl_hears_the_class_out_and_takes_no_pdu_of_iscsids(stack):
    target, other = stack.enter_context(Model()), stack.enter_context(Model())
    session = stack.enter_context(Session(target))
    port, log = session.local_port(), KernelLog()
    driver.kill_daemon()
    with Own(other):
        pass
    assert not log.lines("Check iscsi daemon")

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"iscsi://127.0.0.1:{silent.getsockname()[1]}/iqn.silent"
        login = in_background(attempt, "login", address, "--timeout=120")
        with silent.accept()[0]:
            target.announce(1)
            logged_in_by(session, "kernel", port)
            assert not login.done()
            ctl("logout", "--force", "iqn.silent")
        login.result(60)
    ctl("logout", session.sid)
    driver.start_daemon()


@case
def iscsictl_reconnects_and_removes_a_session_of_iscsid(stack):
    target = stack.enter_context(Tgt(DefaultTime2Wait=0))
    session = stack.enter_context(Session(target, recovery_timeout=-1))
    port = session.local_port()
    ctl("reconnect", session.sid)
    logged_in_by(session, "iscsid", port)
    ctl("logout", target.name)
    # iscsid must have forgotten it, or it would refuse this.
    session.login()
    target.kill()
    wait_for("the outage", lambda: session["state"] == "FAILED")
    refused(exits.BUSY, "--force", "logout", session.sid)
    ctl("logout", "--force", session.sid)
    target.start()
    session.login()
    round_trip(session.disk)


main()
