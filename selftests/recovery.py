#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Recovery level 1: a bad digest costs one PDU."""

import mmap
import re
import time
from contextlib import ExitStack

from rig import driver
from rig.capture import PORT, Capture
from rig.disk import Fio, read_direct, round_trip
from rig.ktap import case, cases, main, note
from rig.model import (
    COMMAND,
    DATA_IN,
    DATA_OUT,
    R2T,
    READS,
    RESPONSE,
    SNACK,
    WRITES,
    Model,
    Relay,
    rule,
)
from rig.session import DIGESTS, Session
from rig.system import KernelLog, is_debug_kernel, netem, read, tracing, wait_for, write
from rig.targets import Lio, Tgt

SMALL_SEGMENTS = {"max_recv": 8192, **DIGESTS}
LAST = [0x80, 0x80]

# A fault, and the counter of the step that must repair it.
FAULTS = {
    "damaged_data_in": (rule(DATA_IN, "corrupt_data", commands=READS, skip=2), "data_snacks"),
    "damaged_last_data_in": (
        rule(DATA_IN, "corrupt_data", commands=READS, flags=LAST),
        "data_snacks",
    ),
    "lost_data_in": (rule(DATA_IN, "drop", commands=READS, skip=2), "data_snacks"),
    "lost_last_data_in": (rule(DATA_IN, "drop", commands=READS, flags=LAST), "data_snacks"),
    "repeated_data_in": (rule(DATA_IN, {"repeat": 2}, commands=READS), "duplicates_discarded"),
    "lost_response": (rule(RESPONSE, "drop", commands=WRITES), "status_snacks"),
    "lost_command": (rule(COMMAND, "drop", commands=READS), "command_retries"),
    "lost_data_out": (rule(DATA_OUT, "drop", skip=10), "recovery_r2ts"),
}
# Only a second outstanding R2T shows that one is missing.
R2T_FAULTS = {"lost_r2t": (rule(R2T, "drop"), "r2t_snacks")}
# LIO turns a command with a bad digest into the Reject, and then warns or loses the write.
MODEL_FAULTS = {
    "damaged_data_out": (rule(DATA_OUT, "corrupt_data", skip=10), "recovery_r2ts"),
    "damaged_immediate_data": (rule(COMMAND, "corrupt_data", with_data=True), "command_retries"),
}


def repair_each(faults, relay, session):
    assert session["erl"] == "1"
    for name, (fault, counter) in faults.items():
        before = session.stats()[counter]
        relay.rules(fault)
        round_trip(session.disk, 256 * 1024)
        relay.assert_hit()
        assert session.stats()[counter] > before, name
        assert relay.report()["connections"] == 1, name


def allow_level_1_on_lio(stack):
    """LIO as it ships survives all of level 1 but `MODEL_FAULTS`."""
    stack.enter_context(driver.parameter("mended_targets", "Y"))


@case
def offers_level_1_with_data_digests(stack):
    target = stack.enter_context(Model())
    for max_erl, settings, level in ((1, DIGESTS, "1"), (1, {}, "0"), (0, DIGESTS, "0")):
        with (
            driver.parameter("max_erl", max_erl),
            Session(target, max_r2t=4, **settings) as session,
        ):
            offer = target.report()["offer"]
            assert (offer["ErrorRecoveryLevel"], session["erl"]) == (level, level)
            assert offer["DataSequenceInOrder"] == ("No" if level == "1" else "Yes")
            # This target insists on sequences in order.
            assert session["max_outstanding_r2t"] == ("1" if level == "1" else "4")


@case
def each_repair_with_the_model(stack):
    options = {
        "in_order": False,
        "max_recv_segment": 8192,
        "max_burst": 65536,
        "asks_for_acks": True,
    }
    target = stack.enter_context(Model(**options))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, max_r2t=4, **SMALL_SEGMENTS))
    repair_each(FAULTS | R2T_FAULTS | MODEL_FAULTS, relay, session)
    assert target.report()["data_acks"] == session.stats()["data_acks"] > 0


@case
def each_repair_with_lio(stack):
    allow_level_1_on_lio(stack)
    target = stack.enter_context(
        Lio(recovery_level=1, MaxXmitDataSegmentLength=8192, FirstBurstLength=65536)
    )
    relay, capture = stack.enter_context(Relay(target, port=PORT)), Capture(stack)
    with Session(relay, max_r2t=4, **SMALL_SEGMENTS) as session:
        assert session["max_outstanding_r2t"] == "1"
        capture.skip_to_now()
        repair_each(FAULTS, relay, session)
        data = round_trip(session.disk)
        assert target.files[0].read_bytes()[: len(data)] == data
    packets = capture.decode("iscsi.snack.type")
    kinds = {kind for packet in packets for kind in packet.get("iscsi.snack.type", [])}
    assert len(packets) > 100 and kinds >= {"0", "1"}


@case
def data_acks_and_r2t_snacks_with_lio(stack):
    allow_level_1_on_lio(stack)
    params = {"MaxXmitDataSegmentLength": 8192, "FirstBurstLength": 8192, "MaxBurstLength": 65536}
    target = stack.enter_context(Lio(recovery_level=1, DataSequenceInOrder="No", **params))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, max_r2t=4, **SMALL_SEGMENTS))
    assert (session["max_outstanding_r2t"], session["data_seq_in_order"]) == ("4", "0")
    repair_each(R2T_FAULTS, relay, session)
    assert session.stats()["data_acks"] > 0


@case
def recovery_leaves_from_softirq(stack):
    relay = stack.enter_context(Relay(stack.enter_context(Model(max_recv_segment=8192))))
    records = stack.enter_context(tracing("iscsi_rs"))
    session = stack.enter_context(Session(relay, **SMALL_SEGMENTS))
    # The delay lets the sender leave the socket first, as on a real network.
    late = {"delay": 50}
    relay.rules(
        rule(DATA_IN, late, "corrupt_data", commands=READS, flags=LAST),
        rule(DATA_OUT, late, "corrupt_data", flags=LAST),
    )
    round_trip(session.disk, 65536)
    relay.assert_hit()
    stats, trace = session.stats(), read(records)
    assert [stats[f"recovery_pdus_{path}"] for path in ("softirq", "worker", "inline")] == [2, 0, 0]
    # The third flag of a trace line is the kernel's own word on the context.
    in_softirq = r"\] ..s.. .* "
    assert re.search(in_softirq + "data_digest_errors", trace)
    assert re.search(in_softirq + f"out opcode={SNACK:#04x}", trace)
    assert re.search(in_softirq + f"out opcode={DATA_OUT:#04x}", trace)
    assert f"session{session.sid} logged in" in trace


def noise():
    return [
        rule(DATA_IN, "corrupt_data", with_data=True, one_in=100, times=None),
        rule([COMMAND, DATA_OUT], "corrupt_data", with_data=True, one_in=100, times=None),
    ]


@case
def one_segment_in_100(stack):
    def measure(name):
        with (
            Model() as target,
            Relay(target) as relay,
            Session(relay, time_to_wait=2, **DIGESTS) as session,
        ):
            # The stock driver is here for its figures, and its ExpStatSN can go back after a login.
            target.is_strict = name != "iscsi_tcp"
            relay.rules(*noise())
            load = {"runtime": 12, "bsrange": "4k-128k", "continue_on_error": "io"}
            # Each direction needs some hundred segments to be hit. A slow guest needs more runs.
            while True:
                totals = Fio.endless(session.disk, **load).finish(allow_errors=True)
                if totals.errors or name == "iscsi_tcp" or all(relay.report()["live_hits"]):
                    break
            report, logins = relay.report(), target.report()["logins"]
            relay.rules()
            session.wait_for_login()
        note(
            f"{name}: {totals.ios} I/Os, {totals.errors} errors, "
            f"worst {totals.worst_latency:.2f} s, "
            f"{logins - 1} relogins, {sum(report['hits'])} segments damaged"
        )
        return totals.errors, logins, report["live_hits"]

    errors, logins, hits = measure("iscsi_tcp_rs")
    assert (errors, logins) == (0, 1) and all(hits)
    with driver.stock():
        measure("iscsi_tcp")


@case
def a_gap_in_an_older_sequence_costs_one_read(stack):
    # The block layer takes no limit that is less than a page.
    burst = max(16384, mmap.PAGESIZE)
    target = stack.enter_context(Model(max_burst=burst))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, **SMALL_SEGMENTS))
    # By default a read is one sequence, so that this cannot happen.
    assert read(session.block / "queue/max_sectors_kb") == str(burst // 1024)
    write(session.block / "queue/max_sectors_kb", 4 * burst // 1024)
    relay.rules(rule(DATA_IN, "drop", commands=READS, flags=LAST), rule(SNACK))
    round_trip(session.disk, 4 * burst)
    report = relay.report()
    assert (report["live_hits"], report["connections"]) == ([1, 0], 1)
    assert session.stats()["reads_abandoned"] == 1


FALLBACKS = {
    "refused_snack": (lambda: Model(snack="refuse"), "corrupt_data", 1, "rejected our SNACK"),
    "ignored_snack": (lambda: Model(snack="ignore"), "corrupt_data", 1, "did not help"),
    "always_damaged": (Model, "corrupt_data", 9, "did not help"),
    "bad_header_digest": (Model, "corrupt_header", 1, "bad HeaderDigest"),
    "tgt_lacks_level_1": (
        lambda: Tgt(ErrorRecoveryLevel=1, HeaderDigest="CRC32C", DataDigest="CRC32C"),
        "corrupt_data",
        1,
        "closed by the target",
    ),
}


@cases(FALLBACKS)
def falls_back(row, stack):
    target, action, times, reason = row
    relay = stack.enter_context(Relay(stack.enter_context(target())))
    session, log = stack.enter_context(Session(relay, **DIGESTS)), KernelLog()
    assert session["erl"] == "1"
    data = round_trip(session.disk, 4096)
    relay.rules(rule(DATA_IN, action, times=times))
    assert read_direct(session.disk, 0, 4096) == data
    relay.assert_hit()
    assert relay.report()["connections"] == 2 and log.lines(reason)


@case
def a_long_fat_link_stays_full(stack):
    # A retransmission waits behind all the held answers, which the debug kernel reads too slowly.
    luns, depth = 8, 256 if is_debug_kernel() else 1024
    stack.enter_context(driver.parameter("can_queue", luns * depth))
    target = stack.enter_context(Model(luns=luns, window=2 * luns * depth))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, queue_depth=depth, ping_timeout=60, **DIGESTS))
    disks = [
        wait_for(
            "a disk", lambda lun=lun: session.link(lun).exists() and session.link(lun).resolve()
        )
        for lun in range(luns)
    ]
    for disk in disks:
        write(f"/sys/block/{disk.name}/queue/scheduler", "none")
        write(f"/sys/block/{disk.name}/queue/nomerges", 2)
        write(f"/sys/block/{disk.name}/device/timeout", 180)
    with ExitStack() as link:
        # A round trip crosses the loopback device four times, because of the relay.
        link.enter_context(netem("delay", "25ms", "limit", 100000))
        started = time.monotonic()
        read_direct(disks[0], 0, 512)
        assert time.monotonic() - started >= 0.1
        relay.rules(*noise())
        # An emulated CPU cannot issue that many in one round trip, so the target waits for them.
        target.set(held=WRITES)
        fio = link.enter_context(
            Fio(*disks, bsrange="512-512", size=depth * 512, iodepth=depth, iodepth_batch=64)
        )
        wait_for("all writes", lambda: target.report()["outstanding"] == luns * depth, 200)
        target.set(held=READS)
        wait_for(
            "all reads",
            lambda: (report := target.report())["executed"].get("42")
            == luns * depth
            == report["outstanding"],
            200,
        )
        target.set(held=[])
        fio.finish()
    relay.assert_hit()
    stats = session.stats()
    note(f"{stats['command_retries']} commands sent again, {stats['data_snacks']} SNACKs")
    assert target.report()["logins"] == 1 and stats["command_retries"] and stats["data_snacks"]


main()
