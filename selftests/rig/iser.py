# SPDX-License-Identifier: GPL-2.0
"""What the iSER selftests share."""

from contextlib import ExitStack
from typing import Any

from . import driver
from .ctl import Own, describe
from .rdma import IserLio, IserTgt, Link
from .session import Portal, Sysfs

PATIENCE = 60

KINDS = {"rxe": "rxe", "siw": "siw"}
PAIRS = {
    f"{kind}_{name}": (kind, make)
    for name, make in (("lio", IserLio), ("tgt", IserTgt))
    for kind in KINDS
}


def link_of(stack: ExitStack, kind: str) -> Link:
    driver.load_iser()
    return stack.enter_context(Link(kind))


def own(portal: Portal, transport: str = "iser", **options: Any) -> Own:
    """A session that gives up early enough for the next case to run."""
    return Own(portal, transport=transport, timeout=45, recovery_timeout=PATIENCE, **options)


def carrier(session: Sysfs) -> str | None:
    return describe(session.sid).get("carrier")


def the_module_unloads(_stack: ExitStack) -> None:
    """Other programs expect iscsi_tcp_rs to be unused."""
    driver.unload_iser()
    driver.wait_until_unused()
