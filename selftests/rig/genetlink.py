# SPDX-License-Identifier: GPL-2.0
"""Our generic netlink family, for what iscsictl would never send.

The numbers are written out here, so that a change to the ABI fails the tests.
"""

import socket
import struct
from typing import Self

ACK, DUMP = 0x4, 0x300
_CONTROL, _GET_FAMILY, _ERROR, _DONE = 0x10, 3, 2, 3
_SOL_NETLINK, _CAP_ACK, _EXT_ACK = 270, 10, 11


def attribute(kind: int, payload: bytes) -> bytes:
    return struct.pack("HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def nest(kind: int, payload: bytes) -> bytes:
    return attribute(kind | 0x8000, payload)


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def u32(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("I", value))


def new_session(target: str, port: int) -> bytes:
    portal = attribute(1, socket.inet_aton("127.0.0.1")) + u32(2, port)
    return text(2, target) + text(3, "iqn.2026-01.test.iscsi-rs:raw") + nest(5, portal)


class Genetlink:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 16)
        self._socket.settimeout(30)
        for option in (_CAP_ACK, _EXT_ACK):
            self._socket.setsockopt(_SOL_NETLINK, option, 1)
        self._family = _CONTROL
        _, reply = self.call(_GET_FAMILY, text(2, "iscsi_rs"))
        (self._family,) = struct.unpack_from("H", reply, reply.index(struct.pack("HH", 6, 1)) + 4)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, command: int, payload: bytes, flags: int = 0) -> None:
        header = struct.pack(
            "IHHIIBBxx", 20 + len(payload), self._family, 1 | flags, 0, 0, command, 1
        )
        self._socket.send(header + payload)

    def call(self, command: int, payload: bytes, flags: int = ACK) -> tuple[int, bytes]:
        """Returns the errno, and the bytes of all replies."""
        self.send(command, payload, flags)
        replies = []
        while True:
            replies.append(message := self._socket.recv(65536))
            while message:
                length, kind, code = struct.unpack_from("IH10xi", message)
                if kind in (_ERROR, _DONE):
                    return -code, b"".join(replies)
                message = message[length + -length % 4 :]
