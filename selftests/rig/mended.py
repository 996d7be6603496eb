# SPDX-License-Identifier: GPL-2.0
"""Swapping LIO's iSCSI module for the one that the lab builds with scripts/lab.d/lio.patch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .driver import wait_until_unused
from .ktap import Skip
from .system import load_modules, read, run, wait_for

LOADED = Path("/sys/module/iscsi_target_mod")
ISER = Path("/sys/module/ib_isert")
FABRIC = Path("/sys/kernel/config/target/iscsi")


def _has_threads() -> bool:
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if read(name) in ("iscsi_np", "iscsi_trx", "iscsi_ttx"):
                return True
    return False


def _unload() -> None:
    if FABRIC.exists():
        FABRIC.rmdir()
    # The thread that closes a session runs the module's code without holding a reference to it.
    wait_for("LIO's threads to end", lambda: not _has_threads())
    for module in (ISER, LOADED):
        if module.exists():
            wait_until_unused(module)
            run("rmmod", module.name)


@contextmanager
def mended_lio() -> Iterator[None]:
    """Puts the mended module in the stock one's place. The next `Lio` after it loads that again.

    No LIO target may exist when it begins or ends.
    """
    module = os.environ.get("ISCSI_RS_MENDED_LIO")
    if not module:
        raise Skip("ISCSI_RS_MENDED_LIO names no module")
    _unload()
    load_modules("target_core_mod")
    run("insmod", module)
    try:
        yield
    finally:
        _unload()
