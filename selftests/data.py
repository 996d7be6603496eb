#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The data path at recovery level 0."""

import mmap
import os
import struct
import tempfile
from functools import partial
from pathlib import Path

from rig import driver
from rig.disk import Fio, cdb10, in_background, read_direct, round_trip, scribbling_on, sg_io
from rig.ktap import Skip, case, cases, main
from rig.model import DATA_IN, LOGIN_REQUEST, R2T, READS, RESPONSE, Model, Relay, rule
from rig.session import DIGESTS, Session
from rig.system import is_debug_kernel, load_modules, netem, read, run, wait_for, write
from rig.targets import GENEROUS, MIB, Istgt, Lio, Outside, Tgt

COLUMNS = {
    "immediate_data": "immediate_data",
    "initial_r2t": "initial_r2t",
    "first_burst": "first_burst_len",
    "max_burst": "max_burst_len",
    "max_r2t": "max_outstanding_r2t",
    "max_recv": "max_recv_dlength",
    "header_digest": "header_digest",
    "data_digest": "data_digest",
}
# The columns above, and then the target's segment length.
MATRIX = [
    ("Yes", "No", 262144, 1048576, 1, 262144, "None", "None", 262144),
    ("Yes", "No", 16384, 32768, 4, 8192, "CRC32C", "CRC32C", 4096),
    ("Yes", "Yes", 4096, 16384, 8, 65536, "CRC32C", "None", 8192),
    ("No", "No", 65536, 65536, 2, 4096, "None", "CRC32C", 16384),
    ("No", "Yes", 2048, 2048, 8, 1024, "CRC32C", "CRC32C", 1024),
]
AS_NUMBER = {"Yes": 1, "No": 0, "CRC32C": 1, "None": 0}


def verify(session, target, size=4 * MIB):
    """Verified I/O, and then the disk must equal the file behind it."""
    before = target.files[0].read_bytes()[:size]
    Fio(session.disk, size=size).finish()
    stored = target.files[0].read_bytes()[:size]
    assert stored != before and read_direct(session.disk, 0, size) == stored


@cases({"lio": Lio, "tgt": Tgt, "istgt": partial(Istgt, MaxConnections=2)})
def a_further_portal(make, stack):
    target = stack.enter_context(make())
    session = stack.enter_context(Session(target.add_portal("127.0.0.2")))
    assert (session["address"], session["tpgt"]) == ("127.0.0.2", "1")
    verify(session, target, MIB)


@cases({"lio": Lio, "tgt": Tgt})
def matrix(kind, stack):
    target = stack.enter_context(Lio() if kind is Lio else Tgt(**GENEROUS))
    if kind is Lio and is_debug_kernel():
        # The shortest PDUs keep it so busy that this timer can expire, with the stock driver too.
        write(target.acl / "attrib/dataout_timeout", 30)
    for *values, segment in MATRIX:
        settings = dict(zip(COLUMNS, values, strict=True))
        if kind is Lio:
            write(target.group / "param/MaxXmitDataSegmentLength", segment)
        else:
            digests = {"HeaderDigest": values[-2], "DataDigest": values[-1]}
            target.set(MaxRecvDataSegmentLength=segment, **digests)
        with Session(target, **settings) as session:
            if settings["immediate_data"] == "No" and settings["initial_r2t"] == "Yes":
                del settings["first_burst"]
            for key, value in settings.items():
                assert session[COLUMNS[key]] == str(AS_NUMBER.get(value, value)), (key, values)
            assert (session["max_xmit_dlength"], session["erl"]) == (str(segment), "0")
            port = session.local_port()
            verify(session, target, size=MIB if segment < 4096 else 4 * MIB)
            assert session.local_port() == port


@case
def short_pdus_do_not_fill_the_send_buffer(stack):
    """They would if each header counted as a whole page, on a kernel with pages of 64 KiB."""
    size = 256 * 1024
    bursts = {"first_burst": size, "max_burst": size}
    target = stack.enter_context(Model(max_recv_segment=8192, initial_r2t=False, **bursts))
    session = stack.enter_context(Session(target, initial_r2t="No", ping_interval=0, **bursts))
    disk, ours = session.disk, ("sport", f":{session.local_port()}")
    run("udevadm", "settle")

    def unacknowledged():
        sockets = run("ss", "-Ht", "state", "established", *ours).splitlines()
        return sum(int(line.split()[1]) for line in sockets)

    with netem("loss", "100%"):
        writing = in_background(round_trip, disk, size)
        wait_for("the whole write to be with TCP", lambda: unacknowledged() > size, 15)
    writing.result(90)


@case
def through_a_network_card(stack):
    """The loopback device does no DMA. With swiotlb=force, the card's buffers are bounced."""
    if not Outside.is_there():
        raise Skip("there is no target outside the guest")
    session = stack.enter_context(Session(Outside(), **DIGESTS))
    Fio(session.disk, size=4 * MIB).finish()
    if "swiotlb=force" in read("/proc/cmdline"):
        # The card keeps its receive buffers mapped.
        assert int(read("/sys/kernel/debug/swiotlb/io_tlb_used")) > 0


@case
def sequences_out_of_order_from_lio(stack):
    target = stack.enter_context(
        Lio(
            DataSequenceInOrder="No",
            MaxBurstLength=16384,
            FirstBurstLength=8192,
            MaxXmitDataSegmentLength=4096,
        )
    )
    for attribute in ("random_datain_seq_offsets", "random_r2t_offsets"):
        write(target.acl / "attrib" / attribute, 1)
    relay = stack.enter_context(Relay(target))
    order = {"replace": ["DataSequenceInOrder=Yes", "DataSequenceInOrder=No"]}
    relay.rules(rule(LOGIN_REQUEST, order, times=None))
    session = stack.enter_context(Session(relay, max_recv=4096, max_r2t=4))
    port = session.local_port()
    verify(session, target, size=2 * MIB)
    assert session.local_port() == port


@case
def shuffled_data_and_wrapping_numbers(stack):
    first = 2**32 - 150
    options = {"in_order": False, "max_burst": 16384, "max_recv_segment": 2048}
    target = stack.enter_context(Model(first_stat_sn=first, first_cmd_sn=first, **options))
    session = stack.enter_context(Session(target, max_recv=1024, max_r2t=6))
    Fio(session.disk, size="4m", bsrange="512-64k").finish()
    round_trip(session.disk)
    report = target.report()
    assert (report["logins"], report["most_r2ts"]) == (1, 6) and int(session["exp_statsn"]) < 2**31


@case
def any_segmentation(stack):
    target = stack.enter_context(Lio())
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay, max_recv=1024, **DIGESTS))
    for longest, length in ((1, 2048), (7, 16384), (200, 131072)):
        relay.shape(max_segment=longest)
        round_trip(session.disk, length)
        # Seven bytes need padding, and so does this sense data.
        assert sg_io(session.disk, bytes([0x12, 0, 0, 0, 7, 0]), 7).is_good
        assert sg_io(session.disk, bytes([0xC5, 0, 0, 0, 0, 0])).sense[12] == 0x20
    assert relay.report()["connections"] == 1


@cases({"lio": Lio, "tgt": Tgt})
def residuals_and_sense(kind, stack):
    target = stack.enter_context(kind())
    disk = stack.enter_context(Session(target)).disk
    inquiry = sg_io(disk, bytes([0x12, 0, 0, 0, 36, 0]), 4096)
    assert inquiry.is_good and inquiry.residual == 4096 - 36
    assert inquiry.data[8:11] == (b"LIO" if kind is Lio else b"IET")
    if kind is Lio:
        overflow = sg_io(disk, bytes([0x12, 0, 0, 0, 36, 0]), 8)
        assert overflow.is_good and overflow.data == inquiry.data[:8]
    beyond = sg_io(disk, cdb10(0x28, 1 << 30, 4096), 4096)
    assert (beyond.status, beyond.sense[2], beyond.sense[12], beyond.residual) == (2, 5, 0x21, 4096)
    # The answer can come before the data has been sent.
    refused = sg_io(disk, cdb10(0x2A, 1 << 30, MIB), bytes(MIB))
    assert (refused.status, refused.sense[12]) == (2, 0x21)
    data = round_trip(disk, 8 * MIB)
    assert target.files[0].read_bytes()[: len(data)] == data


def cdb32(action, block, count):
    return struct.pack(">B6xBH2xQ8xI", 0x7F, 0x18, action, block, count)


@cases({"model": Model, "lio": Lio, "tgt": Tgt})
def long_cdbs(kind, stack):
    # LIO leaves the extended CDB out of its header digest.
    settings = DIGESTS if kind is Model else {}
    session = stack.enter_context(Session(stack.enter_context(kind()), **settings))
    data, port = os.urandom(4096), session.local_port()
    written = sg_io(session.disk, cdb32(0x0B, 16, 8), data)
    if kind is Model:
        assert written.is_good and read_direct(session.disk, 16 * 512, 4096) == data
        assert sg_io(session.disk, cdb32(0x09, 16, 8), 4096).data == data
    else:
        # They do not have the command, but must have understood the PDU.
        assert (written.host, written.status, written.sense[2]) == (0, 2, 5)
    assert session.local_port() == port


@case
def r2t_beyond_max_burst(stack):
    target = stack.enter_context(Model(max_burst=16384, r2t_length=MIB, status_in_data=False))
    relay = stack.enter_context(Relay(target))
    session = stack.enter_context(Session(relay))
    relay.rules(rule(R2T, times=None), rule(RESPONSE, commands=READS), rule(DATA_IN))
    round_trip(session.disk, 256 * 1024)
    relay.assert_hit()
    assert relay.report()["hits"][0] == 1 and target.report()["logins"] == 1


@case
def tar_on_tape(stack):
    load_modules("st")
    session = stack.enter_context(Session(stack.enter_context(Tgt(is_tape=True))))
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    files = {name: os.urandom(size) for name, size in (("a", 1), ("b", 70001), ("c", 2 * MIB))}
    for name, data in files.items():
        (directory / name).write_bytes(data)
    run("tar", "-cf", session.disk, "-b", 256, "-C", directory, "--remove-files", *files)
    # Records longer than the blocks, so that each read has data, sense and a residual.
    run("tar", "-xf", session.disk, "-b", 512, "-B", "-C", directory)
    assert {file.name: file.read_bytes() for file in directory.iterdir()} == files


@cases({"level_0": 0, "level_1": 1})
def buffers_that_change(level, stack):
    stack.enter_context(driver.parameter("max_erl", level))
    target = stack.enter_context(Model())
    session = stack.enter_context(Session(target, **DIGESTS))
    assert read(session.block / "queue/stable_writes") == "1"
    direct = stack.enter_context(open(os.open(session.disk, os.O_RDWR | os.O_DIRECT), "r+b", 0))
    cached = stack.enter_context(open(session.disk, "r+b", 0))
    buffer, mapped = mmap.mmap(-1, 256 * 1024), mmap.mmap(cached.fileno(), 65536, offset=MIB)
    for memory, flush in (
        (buffer, lambda: os.pwrite(direct.fileno(), buffer, 0)),
        (mapped, mapped.flush),
    ):
        with scribbling_on(memory):
            for _ in range(60):
                flush()
    mapped.flush()
    assert read_direct(session.disk, MIB, 65536) == mapped[:]
    mapped.close()
    # The scribbling must have spoilt a digest, which costs a login only at level 0.
    assert target.report()["logins"] == 2 - level
    assert level == 0 or session.stats()["rjt_pdus"] > 0


main()
