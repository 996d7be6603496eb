#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""iSER's data path, over soft RoCE and soft iWARP, against LIO and tgt."""

import mmap
import os
import re
import tempfile
from pathlib import Path

from rig import driver
from rig.ctl import describe
from rig.disk import Fio, cdb10, in_background, read_direct, round_trip, sg_io
from rig.files import mounted
from rig.iser import KINDS, PAIRS, PATIENCE, carrier, link_of, own, the_module_unloads
from rig.ktap import Skip, case, cases, main
from rig.rdma import IserLio, IserTgt
from rig.session import Session, portal_of
from rig.system import KernelLog, read, run, wait_for, write
from rig.targets import MIB

TRANSPORT = Path("/sys/class/iscsi_transport/iser")


def stored(target, offset, length):
    with open(target.files[0], "rb") as file:
        return os.pread(file.fileno(), length, offset)


def check_transfer(session, target, length, offset=0):
    """A read could undo what a write has misplaced, so the target's file is compared too."""
    data = round_trip(session.disk, length, offset)
    assert stored(target, offset, length) == data, f"{length} bytes were misplaced"


def check_fio(session, target, size, **options):
    before = stored(target, 0, size)
    Fio(session.disk, size=size, **options).finish()
    after = stored(target, 0, size)
    assert after != before and read_direct(session.disk, 0, size) == after


def check_unaligned(session, target):
    largest = int(read(session.block / "queue/max_hw_sectors_kb")) * 1024
    assert largest <= 512 * 1024
    for skew, length in ((1, 512), (4, 8192), (3584, 1024), (512, 69120), (0, largest)):
        data = os.urandom(length)
        assert sg_io(session.disk, cdb10(0x2A, MIB, length), data, skew=skew).is_good
        assert stored(target, MIB, length) == data, (skew, length)
        reply = sg_io(session.disk, cdb10(0x28, MIB, length), length, skew=skew)
        assert reply.is_good and reply.data == data, (skew, length)


def check_scattered(session, target):
    """One memory key cannot cover pieces that start and end inside pages."""
    memory = memoryview(mmap.mmap(-1, 65536))
    places = ((512, 1024), (8192, 4608), (19968, 9216), (40960, 512))
    pieces = [memory[start : start + length] for start, length in places]
    memory[:] = os.urandom(len(memory))
    data, whole = b"".join(pieces), bytes(memory)
    with open(os.open(session.disk, os.O_RDWR | os.O_DIRECT), "r+b", 0) as file:
        assert os.pwritev(file.fileno(), pieces, 0) == len(data)
        assert stored(target, 0, len(data)) == data
        for piece in pieces:
            piece[:] = bytes(len(piece))
        assert os.preadv(file.fileno(), pieces, 0) == len(data)
    assert bytes(memory) == whole


def check_residual_and_sense(session):
    inquiry = sg_io(session.disk, bytes([0x12, 0, 0, 0, 36, 0]), 4096)
    assert inquiry.is_good and inquiry.residual == 4096 - 36, inquiry.residual
    assert inquiry.data[8:11] in (b"LIO", b"IET")
    beyond = sg_io(session.disk, cdb10(0x28, 1 << 30, 4096), 4096)
    assert (beyond.status, beyond.sense[2], beyond.sense[12]) == (2, 5, 0x21)


def check_discovery(target, *prefix):
    discovery = ["-m", "discovery", "-t", "sendtargets", "-p", portal_of(target), "-I", "iser"]
    found = run(*prefix, "iscsiadm", *discovery, "-o", "nonpersistent", timeout=PATIENCE)
    assert f"{portal_of(target)},1 {target.name}" in found, found


@cases(PAIRS)
def iscsiadm(row, stack):
    kind, make = row
    target = stack.enter_context(make(link_of(stack, kind)))
    session = stack.enter_context(Session(target, iface="iser", login_retries=2))
    port = session.local_port()
    assert read(f"/sys/class/scsi_host/{session.host.name}/proc_name") == "iscsi_iser"
    assert (session["address"], carrier(session)) == (target.address, "iser")
    check_transfer(session, target, 2 * MIB)
    check_fio(session, target, 3 * MIB, bsrange="512-128k", iodepth=32)
    check_residual_and_sense(session)
    check_unaligned(session, target)
    check_scattered(session, target)
    assert session.local_port() == port
    check_discovery(target)


@cases(PAIRS)
def iscsictl_and_ext4(row, stack):
    kind, make = row
    target = stack.enter_context(make(link_of(stack, kind)))
    session = stack.enter_context(own(target))
    port = session.local_port()
    assert (session.first["transport"], session.first["carrier"]) == ("iser", "iser")
    assert session.first["fallback"] is None and session["erl"] == "0"
    check_fio(session, target, MIB // 2, bsrange="512-16k", iodepth=1)

    files = {str(size): os.urandom(size) for size in (1, 5000, 70001, MIB)}
    run("mkfs.ext4", "-qF", session.disk)
    with mounted(session.disk) as directory:
        for name, data in files.items():
            (directory / name).write_bytes(data)
    run("e2fsck", "-fn", target.files[0])
    with mounted(session.disk) as directory:
        assert all((directory / name).read_bytes() == data for name, data in files.items())
    assert session.local_port() == port


@cases(KINDS)
def unsolicited_data(kind, stack):
    """tgt takes none over iSER, and LIO only whole pages."""
    target = stack.enter_context(IserLio(link_of(stack, kind), InitialR2T="No"))
    for immediate, initial_r2t in (("yes", "no"), ("no", "no"), ("yes", "yes"), ("no", "yes")):
        options = {"immediate_data": immediate, "initial_r2t": initial_r2t}
        with own(target, first_burst=32768, **options) as session:
            port = session.local_port()
            for key, value in options.items():
                assert session[key] == str(int(value == "yes")), options
            assert initial_r2t == "yes" or session["first_burst_len"] == "32768"
            # Around the ends of a data segment and of the first burst.
            for length in (512, 8192, 8704, 20480, 32768, 33280, MIB):
                check_transfer(session, target, length, offset=length)
            assert session.local_port() == port, options


def small_card(stack):
    """See scripts/lab.d/small_card.c."""
    if "not found" in run("modprobe", "small_card", check=False):
        raise Skip("it needs the lab's module small_card")
    stack.callback(run, "rmmod", "small_card")
    return link_of(stack, "rxe")


@case
def commands_and_messages_shrink_to_a_small_card(stack):
    target = stack.enter_context(IserLio(small_card(stack)))
    session = stack.enter_context(own(target))
    assert read(session.block / "queue/max_hw_sectors_kb") == "508"
    assert read(session.block / "queue/dma_alignment") == "3"
    check_transfer(session, target, 2 * MIB)
    check_unaligned(session, target)
    check_scattered(session, target)
    # Each of these has its immediate data in three pages.
    check_fio(session, target, MIB, bsrange="8k-16k", iodepth=32, iomem_align=512)
    assert describe(session.sid)["statistics"]["logins"] == 1


@case
def a_mapping_that_fails_costs_only_a_retry(stack):
    """tgt maps its memory once, so each failure is the initiator's."""
    link = small_card(stack)
    parameters = Path("/sys/module/small_card/parameters")
    if not (parameters / "refuse_every").exists():
        raise Skip("it needs CONFIG_KRETPROBES")
    target = stack.enter_context(IserTgt(link))
    session = stack.enter_context(own(target))
    write(parameters / "refuse_every", 3)
    stack.callback(write, parameters / "refuse_every", 0)
    check_fio(session, target, MIB, bsrange="512-32k", iodepth=16)
    assert int(read(parameters / "refusals")) > 20
    assert describe(session.sid)["statistics"]["logins"] == 1


@cases(PAIRS)
def resets_under_load(row, stack):
    kind, make = row
    target = stack.enter_context(make(link_of(stack, kind)))
    session = stack.enter_context(own(target))
    disk, going = session.disk, [True]

    def load():
        while going:
            round_trip(disk, 65536)

    def reset(scope):
        port = session.local_port()
        run("sg_reset", scope, "--no-esc", disk, timeout=PATIENCE)
        assert scope != "--device" or session.local_port() == port
        assert scope != "--host" or session.local_port() not in (None, port)

    idle, busy = [], ["--device", "--target", "--host"]
    if make is IserTgt and kind == "siw":
        # As below, and tgtd can also crash when such a connection ends in the middle of a command.
        idle, busy = busy, []
    elif make is IserTgt:
        # tgt's LUN reset overlooks a command that has only just arrived, whose key it then uses.
        idle, busy = busy[:1], busy[1:]
    elif target.must_end_idle:
        idle, busy = busy[1:], busy[:1]
    for scope in idle:
        run("udevadm", "settle")
        reset(scope)
    loader = in_background(load)
    stack.callback(going.clear)
    for scope in busy:
        session.moves(2)
        reset(scope)
    session.moves(2)
    going.clear()
    loader.result(PATIENCE)


@case
def no_login_is_too_quick_for_tgt(stack):
    """Without a pause, some requests overtake the completion of tgt's last response."""
    session = stack.enter_context(own(stack.enter_context(IserTgt(link_of(stack, "rxe")))))
    log = KernelLog()
    for _ in range(20):
        run("sg_reset", "--host", "--no-esc", session.disk, timeout=PATIENCE)
        round_trip(session.disk, 4096)
    assert describe(session.sid)["statistics"]["logins"] == 21 and not log.lines("login failed")


@case
def a_reply_does_not_overtake_iscsiadm(stack):
    """On one CPU, iscsiadm at idle priority runs only when the target has nothing left to do."""
    stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, {0})
    target = stack.enter_context(IserTgt(link_of(stack, "rxe")))
    for _ in range(5):
        check_discovery(target, "chrt", "--idle", 0)


@case
def the_receiver_is_ready_at_full_depth(stack):
    """LIO has 128 receive buffers and a window of 64 commands, each of which is one PDU here."""
    link = link_of(stack, "rxe")
    target = stack.enter_context(IserLio(link))
    session = stack.enter_context(own(target, commands=512, queue_depth=512))
    deep = {"iodepth": 256, "iodepth_batch": 256, "iodepth_low": 16, "verify_backlog": 512}
    fio = stack.enter_context(Fio.endless(session.disk, bsrange="4k-12k", **deep))
    inflight = session.block / "inflight"
    wait_for("a full window", lambda: sum(map(int, read(inflight).split())) >= 64, PATIENCE)
    session.moves(600)
    fio.stop()
    assert link.counter("rdma_recvs") > 600 and link.rnr_events() == 0
    assert describe(session.sid)["statistics"]["logins"] == 1


@case
def a_session_holds_the_module(stack):
    target = stack.enter_context(IserLio(link_of(stack, "rxe")))
    with own(target) as session:
        for module in (driver.OUR_ISER, driver.OURS):
            assert "in use" in run("rmmod", module.name, check=False)
        data = round_trip(session.disk, 65536)
    driver.unload_iser()
    assert not TRANSPORT.exists()
    driver.load_iser()
    with own(target) as session:
        assert TRANSPORT.exists() and read_direct(session.disk, 0, len(data)) == data


@case
def a_module_of_another_build_is_refused(stack):
    driver.load_iser()
    driver.unload_iser()
    module, log = Path(driver.ISER_MODULE).read_bytes(), KernelLog()
    other = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ib_iser_rs.ko")
    other.write_bytes(re.sub(rb"(?<=iscsi_tcp_rs_build_)\w{16}", b"0" * 16, module))
    run("insmod", other, check=False)
    assert log.lines("Unknown symbol iscsi_tcp_rs_build_") and not TRANSPORT.exists()


main(tear_down=the_module_unloads)
