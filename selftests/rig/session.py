# SPDX-License-Identifier: GPL-2.0
"""Sessions in sysfs, and making them with the stock iscsiadm."""

import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from .system import read, run, wait_for, write

SESSIONS = Path("/sys/class/iscsi_session")

# Short names for the keys of a node record.
KEYS = {
    "header_digest": "node.conn[0].iscsi.HeaderDigest",
    "data_digest": "node.conn[0].iscsi.DataDigest",
    "max_recv": "node.conn[0].iscsi.MaxRecvDataSegmentLength",
    "ping_interval": "node.conn[0].timeo.noop_out_interval",
    "ping_timeout": "node.conn[0].timeo.noop_out_timeout",
    "login_timeout": "node.conn[0].timeo.login_timeout",
    "immediate_data": "node.session.iscsi.ImmediateData",
    "initial_r2t": "node.session.iscsi.InitialR2T",
    "first_burst": "node.session.iscsi.FirstBurstLength",
    "max_burst": "node.session.iscsi.MaxBurstLength",
    "max_r2t": "node.session.iscsi.MaxOutstandingR2T",
    "time_to_wait": "node.session.iscsi.DefaultTime2Wait",
    "recovery_timeout": "node.session.timeo.replacement_timeout",
    "abort_timeout": "node.session.err_timeo.abort_timeout",
    "login_retries": "node.session.initial_login_retry_max",
    "cmds_max": "node.session.cmds_max",
    "queue_depth": "node.session.queue_depth",
    "scan": "node.session.scan",
    "auth": "node.session.auth.authmethod",
    "chap_algorithms": "node.session.auth.chap_algs",
    "username": "node.session.auth.username",
    "password": "node.session.auth.password",
    "username_in": "node.session.auth.username_in",
    "password_in": "node.session.auth.password_in",
}

DIGESTS = {"header_digest": "CRC32C", "data_digest": "CRC32C"}

_reserved: deque[str] = deque(maxlen=32)


class Portal(Protocol):
    """Something to log in to."""

    name: str
    address: str
    port: int
    first_lun: int


@dataclass
class _OtherPortal:
    name: str
    address: str
    port: int
    first_lun: int


def portal_at(address: str, portal: Portal) -> Portal:
    """The same target and port at another address."""
    return _OtherPortal(portal.name, address, portal.port, portal.first_lun)


def portal_of(portal: Portal) -> str:
    host = f"[{portal.address}]" if ":" in portal.address else portal.address
    return f"{host}:{portal.port}"


def _reserve(port: str) -> None:
    """A connection that is reset frees its port at once, and TCP picks ports at random.

    Only the latest ports stay reserved, so that a long run cannot use them all up.
    """
    if port not in _reserved:
        _reserved.append(port)
        write("/proc/sys/net/ipv4/ip_local_reserved_ports", ",".join(_reserved))


class Sysfs:
    """A session, as the machine sees it."""

    portal: Portal

    def adopt(self, path: Path) -> None:
        self.path, self.sid = path, int(path.name.removeprefix("session"))
        self.connection = Path(f"/sys/class/iscsi_connection/connection{self.sid}:0")
        self.host = (path / "device").resolve().parent

    def link(self, lun: int | None = None) -> Path:
        portal = self.portal
        lun = portal.first_lun if lun is None else lun
        directory = "tape" if getattr(portal, "is_tape", False) else "disk"
        name = f"ip-{portal.address}:{portal.port}-iscsi-{portal.name}-lun-{lun}"
        return Path("/dev", directory, "by-path", name.replace("%", "_"))

    @property
    def disk(self) -> Path:
        return self.link().resolve()

    @property
    def block(self) -> Path:
        return Path("/sys/block", self.disk.name)

    def luns(self) -> list[int]:
        devices = (self.path / "device").glob("target*/*:*:*:*")
        return sorted(int(device.name.rsplit(":", 1)[1]) for device in devices)

    def __getitem__(self, name: str) -> str:
        """A sysfs attribute of the session or its connection."""
        return read(self.path / name if (self.path / name).exists() else self.connection / name)

    def failed_commands(self) -> int:
        """How many commands have ended with anything but GOOD, which each retry begins with."""
        return int(read(self.block / "device/ioerr_cnt"), 16)

    def writes(self) -> int:
        """How many writes have completed."""
        return int(read(self.block / "stat").split()[4])

    def moves(self, count: int = 20) -> None:
        """Waits until this many more have."""
        wanted = self.writes() + count
        wait_for("writes", lambda: self.writes() >= wanted)

    def set_timeout(self, seconds: int) -> None:
        write(self.block / "device/timeout", seconds)

    def local_port(self) -> str | None:
        """Tells one connection from the next, which is kept from getting the same port."""
        try:
            # The state may otherwise be the last connection's, and the port the next one's.
            port = self["local_port"]
            is_up = self["state"] == "LOGGED_IN" and read(self.connection / "state") == "up"
            if not is_up or self["local_port"] != port:
                return None
        except OSError:
            return None
        _reserve(port)
        return port

    def wait_for_login(self, after: str | None = None) -> None:
        """Waits until it is logged in, on another connection than the one with this local port."""
        wait_for("a login", lambda: self.local_port() not in (None, after))

    def cut(self) -> None:
        """Destroys the connection's socket, from our end."""
        run("ss", "-K", "sport", "=", self["local_port"], "dport", "=", self["port"])


class Session(Sysfs):
    """Logged in while it is entered. Reconnects are not delayed unless `time_to_wait` is given."""

    has_disk = True

    def __init__(self, portal: Portal, iface: str = "default", **settings: object) -> None:
        self.portal = portal
        self.node = ["-m", "node", "-T", portal.name, "-p", portal_of(portal), "-I", iface]
        self.settings = {"time_to_wait": 0} | settings
        self.path = SESSIONS / "none"

    def __enter__(self) -> Self:
        self.create()
        try:
            self.login()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists():
            self.logout()
        run("iscsiadm", *self.node, "-o", "delete")

    def create(self) -> None:
        run("iscsiadm", *self.node, "-o", "new")
        self.update(**self.settings)

    def update(self, **settings: object) -> None:
        pairs = [word for key, value in settings.items() for word in ("-n", KEYS[key], "-v", value)]
        run("iscsiadm", *self.node, "-o", "update", *pairs)

    def login(self) -> None:
        before = set(SESSIONS.iterdir())
        run("iscsiadm", *self.node, "--login")
        self.adopt(*set(SESSIONS.iterdir()) - before)
        if self.has_disk and self.settings.get("scan") != "manual":
            # udev's own reads would otherwise run into the faults that a test sets up.
            wait_for("the disk's link", self.link().exists)
            run("udevadm", "settle")

    def logout(self) -> None:
        run("iscsiadm", *self.node, "--logout")
        wait_for("the session to go", lambda: not self.path.exists() and not self.host.exists())

    def stats(self) -> dict[str, int]:
        text = run("iscsiadm", "-m", "session", "-r", self.sid, "-s")
        return {name: int(value) for name, value in re.findall(r"\t(\w+): (\d+)", text)}
