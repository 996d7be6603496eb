#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Targets that depart from the RFC, fail at what they have agreed to, or can be crashed."""

import mmap
import os

from rig import driver
from rig.ctl import UP, Own, attempt, chap, ctl, describe, url, wait_for_connections
from rig.disk import Fio, read_direct, round_trip, scribbling_on, sg_io
from rig.doors import DOORS, by_both_doors, departures, log_in, logins, withheld
from rig.ktap import case, cases, main
from rig.model import DATA_IN, LOGIN_REQUEST, READS, Model, Relay, rule
from rig.session import portal_of
from rig.system import KernelLog, netem, run, wait_for
from rig.targets import Lio, Tgt

UNKNOWN_COMMAND = bytes([0xC1]) + bytes(9)

# The model target as each of these, and some of the departures that a session must then count.
LIKENESSES = {
    "gotgt": ("gotgt", {"stat_sn", "exp_cmd_sn", "residual_count"}),
    "scst": ("scst", set()),
    "ctld": ("ctld", set()),
}


@cases(by_both_doors(LIKENESSES))
def a_departure_costs_no_login(row, stack):
    door, (like, expected) = row
    target, log = stack.enter_context(Model(like=like)), KernelLog()
    session = log_in(door, stack, target, ping_interval=1)
    Fio(session.disk, size="1m").finish()
    run("sg_reset", "--device", "--no-esc", session.disk)
    # The answer to a ping needs an idle second.
    wait_for(f"the departures {expected}", lambda: expected <= set(departures(session)))
    round_trip(session.disk)
    assert logins(session) == 1 and not log.lines("I/O error")
    status = attempt("status", session.sid).stdout
    for each in describe(session.sid)["departures"]:
        assert each["meaning"] in status
        assert len(wait_for("a line", lambda each=each: log.lines(f"({each['name']})"))) == 1


LOGINS = {
    "scst_with_a_wait": ("scst", {"time_to_wait": 2}),
    "scst_in_two_rounds": ("scst", {"data_digest": "prefer", "max_r2t": 4}),
    "ctld_in_two_rounds": ("ctld", {"data_digest": "prefer", "max_r2t": 4}),
    "gotgt_with_connections": ("gotgt", {"connections": 2}),
}


@cases(LOGINS)
def the_kernel_logs_in(row, stack):
    like, settings = row
    session = stack.enter_context(Own(stack.enter_context(Model(like=like)), **settings))
    round_trip(session.disk)
    assert logins(session) == 1


@case
def chap_is_refused_unless_md5_comes_first(stack):
    target, secret = stack.enter_context(Tgt()), "initiator-sesame"
    target.require_chap(("host", secret))
    relay = stack.enter_context(Relay(target))
    relay.rules(rule(LOGIN_REQUEST, {"replace": ["CHAP_A=7,5", "CHAP_A=1,2"]}, times=None))
    words, stdin = chap(secret, algorithms="sha256,md5")
    assert ctl("discover", portal_of(relay))
    session = stack.enter_context(Own(relay, *words, stdin=stdin))
    round_trip(session.disk)
    assert "chap-order" in withheld(session)
    ctl("logout", session.sid)
    words, stdin = chap(secret, algorithms="sha256")
    assert attempt("login", url(relay), *words, stdin=stdin).returncode


@cases(DOORS)
def no_sense_data_fails_one_command(door, stack):
    session = log_in(door, stack, stack.enter_context(Model(habits=["no_sense"])))
    assert not sg_io(session.disk, UNKNOWN_COMMAND).is_good
    round_trip(session.disk)
    assert logins(session) == 1 and departures(session)["sense_data"]


@cases(DOORS)
def connections_are_given_up_if_they_fail(door, stack):
    target = stack.enter_context(Model(like="spdk"))
    session = log_in(door, stack, target, connections=4)
    with Fio.endless(session.disk, bsrange="4k-64k") as fio:
        reason = wait_for("the finding", lambda: withheld(session).get("several-connections"), 200)
        session.moves(200)
        count = logins(session)
        session.moves(200)
        fio.stop()
    assert logins(session) == count and target.report()["connections"] == 1
    assert reason in attempt("status", session.sid).stdout


@cases(DOORS)
def level_1_is_given_up_if_it_fails(door, stack):
    target = Tgt(ErrorRecoveryLevel=1, HeaderDigest="CRC32C", DataDigest="CRC32C")
    relay = stack.enter_context(Relay(stack.enter_context(target)))
    session = log_in(door, stack, relay, has_digests=True)
    data = round_trip(session.disk, 4096)
    assert session["erl"] == "1"
    relay.rules(rule(DATA_IN, "corrupt_data", commands=READS))
    assert read_direct(session.disk, 0, len(data)) == data
    assert session["erl"] == "0" and "recovery-level-1" in withheld(session)
    port = session.local_port()
    relay.cut()
    session.wait_for_login(after=port)
    assert session["erl"] == "0"


@cases(by_both_doors({"as_it_ships": "LIO Target", "under_another_name": "Appliance"}))
def lio_is_kept_from_the_recovery_that_crashes_it(row, stack):
    """LIO runs in this kernel, so its warnings and oopses fail the case."""
    door, alias = row
    stack.enter_context(driver.parameter("max_erl", 2))
    target = Lio(recovery_level=2, MaxXmitDataSegmentLength=8192, TargetAlias=alias)
    relay = stack.enter_context(Relay(stack.enter_context(target)))
    session = log_in(door, stack, relay, has_digests=True)
    # An application that changes its buffer during a write would spoil the digest.
    buffer = mmap.mmap(-1, 65536)
    descriptor, before = os.open(session.disk, os.O_WRONLY | os.O_DIRECT), logins(session)
    with scribbling_on(buffer), open(descriptor, "wb", 0):
        for _ in range(60):
            os.pwrite(descriptor, buffer, 0)
    assert logins(session) == before
    relay.rules(rule(DATA_IN, {"cut": 100}, commands=READS))
    round_trip(session.disk, 65536)
    relay.assert_hit()
    assert session["erl"] == "0" and describe(session.sid)["product"] == "LIO"
    assert "LIO crashes" in withheld(session)["recovery-level-1"]


@case
def a_mended_lio_gets_what_is_asked_for(stack):
    target = stack.enter_context(Lio(recovery_level=1, MaxConnections=2))
    session = stack.enter_context(Own(target, "--mended-target", connections=2, erl=1))
    wait_for_connections(session, UP, UP)
    round_trip(session.disk)
    assert session["erl"] == "1" and not withheld(session)


@cases(DOORS)
def lio_survives_an_outage_that_hides_our_resets(door, stack):
    """It then still has all connections when the next login comes."""
    target = stack.enter_context(Lio(MaxConnections=4))
    session = log_in(door, stack, target, connections=4, ping_interval=1, ping_timeout=4)
    for _ in range(2):
        wait_for_connections(session, *[UP] * 4)
        data = round_trip(session.disk, 65536)
        with netem("loss", "100%"):
            wait_for("the outage", lambda: session["state"] != "LOGGED_IN")
        assert read_direct(session.disk, 0, len(data)) == data
    wait_for_connections(session, *[UP] * 4)


main()
