#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Everyday use of each target that other people wrote, with everybody's default settings."""

from rig import driver
from rig.disk import Fio, read_direct
from rig.doors import by_both_doors, log_in, logins
from rig.files import checksums, mounted, write_files
from rig.ktap import case, cases, main
from rig.session import Session
from rig.system import KernelLog, run
from rig.targets import MIB, Crate, Istgt, Lio, Tgt

TARGETS = {"lio": Lio, "tgt": Tgt, "istgt": Istgt, "crate": Crate}
FIO_SIZE = 2 * MIB
FILES = 6


def verify_blocks(disk, target):
    Fio(disk, size=FIO_SIZE).finish()
    # fio cannot see data that is written to the wrong place and read back from there.
    stored = target.files[0].read_bytes()[:FIO_SIZE]
    assert any(stored) and read_direct(disk, 0, FIO_SIZE) == stored


def verify_files(disk):
    sums = {}
    run("mkfs.ext4", "-q", disk)
    with mounted(disk) as directory:
        write_files(directory, sums, lambda: len(sums) < FILES)
    run("e2fsck", "-fn", disk)
    with mounted(disk) as directory:
        assert checksums(directory) == sums


def use(session, target):
    log = KernelLog()
    verify_blocks(session.disk, target)
    verify_files(session.disk)
    assert not log.lines("I/O error")


@cases(by_both_doors(TARGETS))
def fio_and_ext4(row, stack):
    door, make = row
    target = stack.enter_context(make())
    session = log_in(door, stack, target)
    use(session, target)
    # Commands are retried after a new login, so correct data does not rule one out.
    assert logins(session) == 1


@case
def stock_driver_on_the_crate(stack):
    """The crate bends RFC 7143, and this shows that the stock driver puts up with that."""
    stack.enter_context(driver.stock())
    target, log = stack.enter_context(Crate()), KernelLog()
    use(stack.enter_context(Session(target)), target)
    # The stock driver does not count its logins, but it logs each connection that it loses.
    assert not log.lines("detected conn error")


main()
