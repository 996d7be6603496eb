#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""sg3_utils, multipath-tools, LVM and discard."""

import os
import tempfile
from itertools import count
from pathlib import Path

from rig import driver, multipath
from rig.ctl import Own, ctl
from rig.disk import read_direct, round_trip
from rig.files import checksums, mounted, write_files
from rig.ktap import case, cases, main
from rig.session import Session
from rig.system import load_modules, run, wait_for
from rig.targets import MIB, Lio, Tgt

TARGETS = {"lio": Lio, "tgt": Tgt}
DOORS = {"iscsid": Session, "iscsictl": Own}

# Each command, and what it must print.
QUERIES = {
    "sg_inq DEVICE": "Vendor identification",
    "sg_vpd -a DEVICE": "Device Identification",
    "sg_luns DEVICE": "Lun list length",
    "sg_readcap -l DEVICE": "Number of logical blocks=32768",
    "sg_turs -n 1000 DEVICE": "with 0 errors",
    "sg_raw -r 4096 DEVICE 12 00 00 00 24 00": "Received 36 bytes",
    "sg_raw DEVICE c5 00 00 00 00 00": "Invalid command operation code",
    "sg_write_x --32 --normal --in=/dev/zero --lba=0 --num=1 DEVICE": "",
    "scsi_mandat DEVICE": "total number of bad errors",
}


def generic_device(session):
    (device,) = (session.block / "device/scsi_generic").iterdir()
    return f"/dev/{device.name}"


def some_files(directory):
    sums, numbers = {}, count()
    write_files(directory, sums, lambda: next(numbers) < 12)
    return sums


@cases(TARGETS)
def sg3_utils_print_what_they_do_with_the_stock_driver(make, stack):
    target = stack.enter_context(make())

    def ask():
        with Session(target) as session:
            device = generic_device(session)
            run("sg_turs", device, check=False)
            commands = {query: query.replace("DEVICE", device).split() for query in QUERIES}
            return {
                query: run(*words, check=False).replace(device, "DEVICE")
                for query, words in commands.items()
            }

    with driver.stock():
        stock = ask()
    for query, answer in ask().items():
        assert QUERIES[query] in answer and answer == stock[query], (query, answer, stock[query])


@cases(TARGETS)
def resets_and_a_threaded_copy(make, stack):
    session = stack.enter_context(Session(stack.enter_context(make())))
    data = round_trip(session.disk, 8 * MIB)
    port, device = session.local_port(), generic_device(session)
    run("sg_reset", "--device", "--no-esc", device)
    assert session.local_port() == port
    # Neither target has TARGET WARM RESET, so this goes on to a new login.
    run("sg_reset", "--target", device)
    session.wait_for_login()
    assert read_direct(session.disk, 0, MIB) == data[:MIB]
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
    run("sgp_dd", f"if={device}", f"of={copy}", "bs=512", "bpt=2048", "thr=8", "count=16384")
    assert copy.read_bytes() == data


@cases(DOORS)
def a_reservation_survives_a_reconnect(door, stack):
    # LIO writes to this folder even for a reservation that need not survive a power loss.
    Path("/var/target/pr").mkdir(parents=True, exist_ok=True)
    target = stack.enter_context(Lio())
    session = stack.enter_context(door(target))
    disk = session.disk
    run("sg_persist", "--out", "--register", "--param-sark=0x1234", disk)
    run("sg_persist", "--out", "--reserve", "--param-rk=0x1234", "--prout-type=1", disk)
    for reconnect in (session.cut, lambda: ctl("reconnect", session.sid)):
        port = session.local_port()
        reconnect()
        session.wait_for_login(after=port)
        # The reservation is for exclusive writes, so only its holder gets through this.
        round_trip(disk, 4096)
        assert "Key=0x1234" in run("sg_persist", "--in", "--read-reservation", disk)
    with Own(target, isid="80000000beef") as other:
        run("sg_turs", other.disk, check=False)
        answer = run(
            "sg_raw",
            "-s512",
            "-i/dev/zero",
            other.disk,
            *["a", "0", "0", "0", "1", "0"],
            check=False,
        )
        assert "reservation conflict" in answer.lower(), answer
    run("sg_persist", "--out", "--clear", "--param-rk=0x1234", disk)


@case
def multipath_joins_a_path_from_each_door(stack):
    target = stack.enter_context(Lio())
    paths = [
        stack.enter_context(Session(target)),
        stack.enter_context(Own(target.add_portal("127.0.0.2"))),
    ]
    device = multipath.join(stack, [path.disk for path in paths])
    data = round_trip(device)
    shown = run("multipathd", "show", "paths", "raw", "format", "%d %n %a %T")
    for path in paths:
        assert f"{path.disk.name} {target.name} 127.0.0.1 ready" in shown, shown
        assert path["recovery_tmo"] == "3"
    ctl("logout", "--force", paths[1].sid)
    assert read_direct(device, 0, len(data)) == data
    wait_for("one path", lambda: run("multipath", "-ll").count("active ready") == 1)


@case
def lvm_across_a_logout(stack):
    load_modules("dm_mod", "ext4")
    target = stack.enter_context(Lio(64 * MIB, luns=2))
    volume = Path("/dev/mapper/group-striped")

    def lvm(*words):
        run("lvm", *words, "--config", "activation { monitoring = 0 }")

    with Session(target) as session:
        wait_for("both disks", session.link(1).exists)
        lvm("vgcreate", "group", session.link(0), session.link(1))
        try:
            lvm("lvcreate", "--stripes=2", "--size=64m", "--name=striped", "group")
            run("mkfs.ext4", "-q", volume)
            with mounted(volume) as directory:
                sums = some_files(directory)
        finally:
            lvm("vgchange", "--activate=n", "group")
    with Own(target):
        lvm("vgchange", "--activate=y", "group")
        try:
            with mounted(volume) as directory:
                assert checksums(directory) == sums
        finally:
            lvm("vgchange", "--activate=n", "group")


@case
def discard_frees_the_targets_space(stack):
    """Not on LIO, whose Block Limits page in Linux 7.3 is too short for sd to use UNMAP."""
    load_modules("ext4")
    target = stack.enter_context(Tgt())
    target.admin("logicalunit", "update", "--tid=1", "--lun=1", "--params", "thin_provisioning=1")
    disk = stack.enter_context(Session(target)).disk

    def used():
        return os.stat(target.files[0]).st_blocks * 512

    data = round_trip(disk, 12 * MIB)
    run("blkdiscard", f"--offset={MIB}", f"--length={2 * MIB}", disk)
    assert used() == 10 * MIB
    assert read_direct(disk, 0, 4 * MIB) == data[:MIB] + bytes(2 * MIB) + data[3 * MIB : 4 * MIB]

    run("mkfs.ext4", "-qF", "-E", "nodiscard", disk)
    with mounted(disk) as directory:
        sums, before = some_files(directory), used()
        run("fstrim", directory)
        assert used() < before - 4 * MIB
    with mounted(disk) as directory:
        assert checksums(directory) == sums


main()
