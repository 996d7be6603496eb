#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Several connections in one iSER session."""

import os

from rig import driver
from rig.ctl import UP, connections, ctl, describe, wait_for_connections
from rig.disk import Fio, read_direct
from rig.iser import PAIRS, link_of, own, the_module_unloads
from rig.ktap import case, cases, main
from rig.mended import mended_lio
from rig.rdma import IserLio
from rig.session import Session
from rig.system import wait_for, write
from rig.targets import MIB


def check_all_carry_data(session, target, **how):
    """A read could undo what a write has misplaced, so the target's file is compared too."""
    before = connections(session)
    Fio(session.disk, size=2 * MIB, iodepth=32, **how).finish()
    assert read_direct(session.disk, 0, 2 * MIB) == target.files[0].read_bytes()[: 2 * MIB]
    for cid, each in connections(session).items():
        assert each["commands"] > before[cid]["commands"], f"connection {cid} was idle"
        assert each["local"] == before[cid]["local"] and each["tcp"] is None


def serve(stack, make, link, **options):
    """Over RDMA, only a mended LIO gets several connections."""
    if make is IserLio:
        stack.enter_context(mended_lio())
        stack.enter_context(driver.parameter("mended_targets", "Y"))
    return stack.enter_context(make(link, **options))


@cases(PAIRS)
def each_carries_commands(row, stack):
    kind, make = row
    target = serve(stack, make, link_of(stack, kind), MaxConnections=4)
    session = stack.enter_context(own(target, connections=3, placement="round-robin"))
    wait_for_connections(session, UP, UP, UP)
    assert len(os.listdir(session.block / "mq")) == min(3, os.cpu_count())
    check_all_carry_data(session, target)
    with Fio.endless(session.disk, size=2 * MIB) as fio:
        session.moves()
        ctl("connection", "remove", session.sid, 1)
        session.moves()
        assert ctl("connection", "add", session.sid)["state"] == UP
        session.moves()
        fio.stop()
    assert session.describe()["statistics"]["logins"] == 1
    ctl("reconnect", session.sid)
    wait_for("a login", lambda: session.describe()["statistics"]["logins"] > 1)
    wait_for_connections(session, UP, UP, UP)
    check_all_carry_data(session, target)


@case
def they_share_a_small_window_and_survive_a_loss(stack):
    target = serve(stack, IserLio, link_of(stack, "rxe"), MaxConnections=2)
    write(target.acl / "cmdsn_depth", 4)
    session = stack.enter_context(own(target, connections=2, placement="round-robin"))
    wait_for_connections(session, UP, UP)
    check_all_carry_data(session, target)
    with Fio.endless(session.disk, size=2 * MIB) as fio:
        session.moves()
        # LIO ends the initiator's sessions when this changes.
        write(target.acl / "cmdsn_depth", 8)
        wait_for("a login", lambda: session.describe()["statistics"]["logins"] > 1)
        wait_for_connections(session, UP, UP)
        session.moves()
        fio.stop()
    assert session.describe()["carrier"] == "iser"


@case
def a_target_that_grants_one_gets_one(stack):
    target = stack.enter_context(IserLio(link_of(stack, "rxe")))
    session = stack.enter_context(own(target, connections=2))
    wait_for_connections(session, UP, "not-granted")
    Fio(session.disk, size=MIB).finish()


@case
def a_policy_gives_iscsids_session_connections_and_polled_queues(stack):
    target = serve(stack, IserLio, link_of(stack, "rxe"), MaxConnections=2)
    ctl("policy", "set", target.name, "--poll-queues=1")
    stack.callback(ctl, "policy", "remove", target.name)
    session = stack.enter_context(Session(target, iface="iser", login_retries=2))
    found = wait_for_connections(session, UP, UP)
    assert found[1]["polled"] and describe(session.sid)["carrier"] == "iser"
    check_all_carry_data(session, target, ioengine="io_uring", hipri=1)


main(tear_down=the_module_unloads)
