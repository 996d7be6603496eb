#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: logs in to LIO with the stock iscsiadm and with iscsictl, and uses the disk."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "selftests"))

from rig import driver
from rig.ctl import Own, url
from rig.session import DIGESTS, Session, portal_of
from rig.system import KernelLog, run
from rig.targets import MIB, Lio

FILES = 16


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(*command: object) -> None:
    print("$", *command)
    print(run(*command), end="", flush=True)


def use_filesystem(session: Session, directory: Path) -> None:
    say("Making an ext4 filesystem")
    show("mkfs.ext4", "-q", session.link())
    show("mount", session.disk, directory)

    say(f"Writing {FILES} files, and cutting the connection half-way")
    sums = {}
    for number in range(FILES):
        if number == FILES // 2:
            session.cut()
        data = os.urandom(MIB)
        (directory / f"file{number}").write_bytes(data)
        sums[f"file{number}"] = hashlib.sha256(data).digest()
    show("umount", directory)

    say("Reading them back")
    show("e2fsck", "-fn", session.disk)
    show("mount", session.disk, directory)
    wrong = [
        name
        for name, digest in sums.items()
        if hashlib.sha256((directory / name).read_bytes()).digest() != digest
    ]
    show("umount", directory)
    if wrong:
        sys.exit(f"wrong data in {wrong}")
    print(f"All {FILES} files have the right SHA-256.")


def use_iscsictl(target: Lio, directory: Path) -> None:
    say("Stopping iscsid, and logging in with iscsictl")
    driver.kill_daemon()
    show("iscsictl", "discover", portal_of(target))
    show("iscsictl", "login", "--data-digest=require", url(target))
    with Own(target) as session:
        say("Cutting the connection: the kernel logs in again by itself")
        session.cut()
        show("mount", "-o", "ro", session.disk, directory)
        print(f"The {len(list(directory.glob('file*')))} files are there.")
        show("iscsictl", "status")
        show("umount", directory)
        show("iscsictl", "logout", url(target))


def main() -> None:
    log = KernelLog()
    say(f"Loading iscsi_tcp_rs on Linux {os.uname().release}")
    driver.ensure_loaded()
    say("Logging in to LIO with iscsiadm")
    with Lio(size=64 * MIB) as target, tempfile.TemporaryDirectory() as directory:
        with Session(target, **DIGESTS) as session:
            show("iscsiadm", "-m", "session")
            print(f"The disk is {session.disk}, at recovery level {session['erl']}.")
            use_filesystem(session, Path(directory))
            say("What the driver counted and logged")
            print(
                *(f"{name}: {count}" for name, count in session.stats().items() if count), sep="\n"
            )
            print(*log.lines("iscsi_tcp_rs: session"), sep="\n")
        use_iscsictl(target, Path(directory))
    driver.unload()
    if log.complaints():
        sys.exit("\n".join(log.complaints()))
    say("Logged out and unloaded")


if __name__ == "__main__":
    main()
