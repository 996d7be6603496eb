# SPDX-License-Identifier: GPL-2.0
"""The same session by either door, for cases that must hold for both."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from .ctl import Own, ctl, describe
from .session import DIGESTS, Portal, Session, Sysfs
from .system import run, wait_for

DOORS = {"iscsiadm": "iscsiadm", "iscsictl": "iscsictl"}


def by_both_doors(table: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """Each row of a table of cases, paired with each door."""
    return {f"{name}.{door}": (door, row) for name, row in table.items() for door in DOORS}


def log_in(
    door: str,
    stack: ExitStack,
    portal: Portal,
    connections: int = 1,
    has_digests: bool = False,
    **settings: Any,
) -> Sysfs:
    """Several connections take the commands in turn. Both doors know the `settings`."""
    session: Sysfs
    if door == "iscsiadm":
        if connections > 1:
            words = [f"--connections={connections}", "--placement=round-robin"]
            ctl("policy", "set", portal.name, *words)
            stack.callback(ctl, "policy", "remove", portal.name)
        digests: dict[str, Any] = DIGESTS if has_digests else {}
        session = stack.enter_context(Session(portal, **digests | settings))
    else:
        own: dict[str, Any] = {
            "time_to_wait": 0,
            "connections": connections,
            "placement": "round-robin",
        }
        digests = {"header_digest": "require", "data_digest": "require"} if has_digests else {}
        session = stack.enter_context(Own(portal, **own | digests | settings))
        wait_for("the disk's link", session.link().exists)
        run("udevadm", "settle")
    return session


def logins(session: Sysfs) -> int:
    return int(describe(session.sid)["statistics"]["logins"])


def departures(session: Sysfs) -> dict[str, int]:
    return {each["name"]: each["count"] for each in describe(session.sid)["departures"]}


def withheld(session: Sysfs) -> dict[str, str]:
    """The features that a session goes without, each with the reason."""
    return {each["name"]: each["reason"] for each in describe(session.sid)["withheld"]}
