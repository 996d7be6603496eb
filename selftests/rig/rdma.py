# SPDX-License-Identifier: GPL-2.0
"""Soft RoCE (rxe) and soft iWARP (siw), and iSER targets on them."""

import itertools
import os
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from .disk import in_background
from .driver import INITIATOR
from .session import Portal
from .system import load_modules, read, run, write
from .targets import Lio, Tgt

MODULES = {"rxe": "rdma_rxe", "siw": "siw"}

# RFC 5044, section 7.1.
MPA_REQUEST, MPA_REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MPA_REJECT = 0x20

_numbers = itertools.count(os.getpid() % 8 * 30 + 1)


def _run_unkillable(*command: str) -> None:
    """For a command that may hang in the kernel, where no timeout can end it."""
    in_background(run, *command).result(60)


class Link:
    """A soft RDMA device, while it is entered.

    It sits on a dummy interface, or on an `interface` that is up and has the `address`.
    """

    def __init__(self, kind: str, interface: str | None = None, address: str | None = None) -> None:
        number = next(_numbers)
        self.kind, self.name = kind, f"{kind}{number}"
        self.interface = interface or f"rdma{number}"
        self.address = address or f"198.51.100.{number}"
        self._is_dummy = interface is None
        self._path = Path("/sys/class/infiniband", self.name)
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        load_modules("rdma_cm", MODULES[self.kind])
        with ExitStack() as undo:
            if self._is_dummy:
                # rxe then has its largest packets, which saves time under emulation.
                run("ip", "link", "add", self.interface, "up", "mtu", 9000, "type", "dummy")
                undo.callback(_run_unkillable, "ip", "link", "delete", self.interface)
                run("ip", "address", "add", self.address, "dev", self.interface)
            self.create()
            undo.callback(self.remove)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def create(self) -> None:
        run("rdma", "link", "add", self.name, "type", self.kind, "netdev", self.interface)

    def remove(self) -> None:
        """Removes the RDMA device and leaves the interface. It waits for the device's users."""
        if self._path.exists():
            _run_unkillable("rdma", "link", "delete", self.name)

    def down(self) -> None:
        """For a dummy interface. siw's connections fall silent, and rxe's fail.

        rxe also fails its management queue pair for good, so only a new device connects again.
        """
        run("ip", "link", "set", self.interface, "down")
        # TCP would still reach a local address.
        run("ip", "address", "delete", f"{self.address}/32", "dev", self.interface)

    def up(self) -> None:
        run("ip", "link", "set", self.interface, "up")
        run("ip", "address", "add", self.address, "dev", self.interface)

    def counter(self, name: str) -> int:
        """One of rxe's hardware counters."""
        return int(read(self._path / "ports/1/hw_counters" / name))

    def rnr_events(self) -> int:
        """How often either end has found the receiver not ready."""
        return self.counter("send_rnr_err") + self.counter("rcvd_rnr_err")


class IserLio(Lio):
    """LIO with iSER on its portal. Over rxe it serves TCP there too."""

    def __init__(self, link: Link, **options: Any) -> None:
        load_modules("ib_isert")
        # siw needs the TCP port for itself, so LIO's own listener goes to another namespace.
        prefix = ["unshare", "--net"] if link.kind == "siw" else []
        # LIO's own default. Long unsolicited bursts could overrun its 128 receive buffers.
        options.setdefault("InitialR2T", "Yes")
        super().__init__(address=link.address, prefix=prefix, **options)
        # siw refuses work for a connection that is closing. LIO then waits for ever for that
        # work's command, and cannot even be removed.
        self.must_end_idle = link.kind == "siw"

    def _listen_in(self, group: Path, portal: Portal) -> None:
        super()._listen_in(group, portal)
        self._switch = group / f"np/{portal.address}:{portal.port}/iser"
        write(self._switch, 1)

    def leave_device(self) -> None:
        """isert does so by itself."""

    def listen_again(self) -> None:
        """The listener ends with its device."""
        write(self._switch, 0)
        write(self._switch, 1)


class IserTgt(Tgt):
    """tgt with iSER only. It has the default port, so there can be one at a time."""

    must_end_idle = False
    _driver = "iser"
    # Without a TCP portal it would listen on the default port, which siw needs.
    _options = ("--iser", "pool_sz_mb=128", "--iscsi", "portal=127.0.0.1:3261")

    def __init__(self, link: Link, **options: Any) -> None:
        load_modules("ib_uverbs", "rdma_ucm")
        super().__init__(**{"DefaultTime2Wait": 0} | options)
        self.address, self.port = link.address, 3260

    def _listen(self, portal: Portal) -> None:
        # It listens from its start, but may not let anyone in by address alone.
        self.admin("target", "bind", "--tid=1", "-Q", INITIATOR)

    def leave_device(self) -> None:
        """tgtd ignores the removal of a device, and so holds it up."""
        self.kill()

    def listen_again(self) -> None:
        self.start()


class MpaRejector:
    """A portal that rejects iWARP connections and passes the others on to a target."""

    def __init__(self, link: Link, target: Portal) -> None:
        self._listener = socket.create_server((link.address, 0))
        self._target = target
        self.name, self.first_lun = target.name, target.first_lun
        self.address, self.port = link.address, int(self._listener.getsockname()[1])
        in_background(self._accept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while True:
            in_background(self._serve, self._listener.accept()[0])

    def _serve(self, near: socket.socket) -> None:
        with near:
            start = near.recv(len(MPA_REQUEST) + 4, socket.MSG_WAITALL)
            if start.startswith(MPA_REQUEST):
                revision = start[len(MPA_REQUEST) + 1]
                near.sendall(MPA_REPLY + struct.pack(">BBH", MPA_REJECT, revision, 0))
                # siw does not read a reply that the end of the stream follows.
                while near.recv(4096):
                    pass
                return
            with socket.create_connection((self._target.address, self._target.port)) as far:
                far.sendall(start)
                back = in_background(_pass_on, far, near)
                _pass_on(near, far)
                back.result()


def _pass_on(source: socket.socket, sink: socket.socket) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
