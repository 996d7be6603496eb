# SPDX-License-Identifier: GPL-2.0
"""NETLINK_ISCSI, for what iscsid would never send."""

import socket
import struct
from typing import Self

from .system import read, wait_for

CREATE_SESSION, DESTROY_SESSION, CREATE_CONN, DESTROY_CONN, BIND, SET_PARAM = range(11, 17)
SEND_PDU, ENDPOINT_CONNECT, ENDPOINT_POLL, ENDPOINT_DISCONNECT = 19, 22, 23, 24
CREATE_BOUND_SESSION = 28

PARAM_MAX_XMIT, PARAM_TARGET_NAME, PARAM_PASSWORD = 1, 15, 24


def login_header(text: bytes = b"") -> bytes:
    """Of a Login Request that asks for the full feature phase, with at most 255 bytes of text."""
    return bytes([0x43, 0x87, 0, 0, 0, 0, 0, len(text), 0x80, 0, 0, 0, 0, 1]).ljust(48, b"\0")


class Netlink:
    """Each call returns the kernel's result, which is a negative errno on failure."""

    def __init__(self, transport: str = "tcp") -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 8)
        self._socket.settimeout(30)
        self._handle = int(read(f"/sys/class/iscsi_transport/{transport}/handle"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def message(self, kind: int, fields: bytes, data: bytes = b"") -> bytes:
        event = struct.pack("IIQ", kind, 0, self._handle) + fields.ljust(40, b"\0") + data
        return struct.pack("IHHII", 16 + len(event), kind, 0, 0, 0) + event

    def send(self, message: bytes) -> None:
        self._socket.send(message)

    def result(self, timeout: float = 30) -> int:
        self._socket.settimeout(timeout)
        error, value = struct.unpack_from("4xi32xi", self._socket.recv(4096), 16)
        return int(error or value)

    def call(self, kind: int, fields: bytes, data: bytes = b"") -> int:
        self.send(self.message(kind, fields, data))
        return self.result()

    def connect(self, address: str, port: int) -> int:
        """Returns the handle of an endpoint that is connected."""
        peer = struct.pack("H", socket.AF_INET) + struct.pack(
            ">H4s8x", port, socket.inet_aton(address)
        )
        endpoint = self.call(ENDPOINT_CONNECT, struct.pack("I", 1), peer)
        wait_for(
            "the endpoint", lambda: self.call(ENDPOINT_POLL, struct.pack("QI", endpoint, 1)) == 1
        )
        return endpoint

    def disconnect(self, endpoint: int) -> None:
        self.call(ENDPOINT_DISCONNECT, struct.pack("Q", endpoint))

    def create_session(self, endpoint: int | None = None) -> int:
        """Returns the number of a new session with its connection."""
        fields = struct.pack("IHH", 1, 128, 32)
        if endpoint is None:
            sid = self.call(CREATE_SESSION, fields)
        else:
            sid = self.call(CREATE_BOUND_SESSION, struct.pack("Q", endpoint) + fields)
        assert sid > 0 and self.call(CREATE_CONN, struct.pack("II", sid, 0)) == sid
        return sid

    def destroy_session(self, sid: int) -> None:
        self.call(DESTROY_CONN, struct.pack("II", sid, 0))
        self.call(DESTROY_SESSION, struct.pack("I", sid))

    def bind(self, sid: int, connected: socket.socket | int) -> int:
        handle = connected if isinstance(connected, int) else connected.fileno()
        return self.call(BIND, struct.pack("IIQI", sid, 0, handle, 1))

    def set(self, sid: int, param: int, value: bytes) -> int:
        return self.call(
            SET_PARAM, struct.pack("IIII", sid, 0, param, len(value) + 1), value + b"\0"
        )

    def send_pdu(self, sid: int, header: bytes, data: bytes = b"") -> int:
        return self.call(
            SEND_PDU, struct.pack("IIII", sid, 0, len(header), len(data)), header + data
        )
