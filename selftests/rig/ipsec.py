# SPDX-License-Identifier: GPL-2.0
"""strongSwan at one end of the storage network, and a capture of what leaves in the clear."""

import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .system import run, wait_for, write

DAEMON = """charon-systemd {{
    load = random nonce openssl kdf kernel-netlink socket-default vici
    plugins {{
        vici {{
            socket = unix://{folder}/vici
        }}
    }}
}}
swanctl {{
    load = random
}}
"""

# The recipe of Documentation/ipsec.rst.
CONNECTION = """connections {{
    array {{
        local_addrs = {local}
        remote_addrs = {remote}
        local {{
            auth = psk
        }}
        remote {{
            auth = psk
        }}
        children {{
            iscsi {{
                mode = {mode}
                local_ts = dynamic[tcp]
                remote_ts = dynamic[tcp]
                esp_proposals = {cipher}
                start_action = {start}
            }}
        }}
    }}
}}
secrets {{
    ike-array {{
        secret = 0x000102030405060708090a0b0c0d0e0f
    }}
}}
"""

ETH_P_ALL, ETH_P_IP, SYN = 0x0003, 0x0800, 0x02


class StrongSwan:
    """`prefix` enters its namespace."""

    def __init__(self, stack: ExitStack, prefix: Sequence[str] = (), **settings: str) -> None:
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._prefix = [*prefix, "env", f"STRONGSWAN_CONF={self._folder}/daemon.conf"]
        write(self._folder / "daemon.conf", DAEMON.format(folder=self._folder))
        write(self._folder / "swanctl.conf", CONNECTION.format(**settings))
        self.start()
        stack.callback(self.stop)

    def start(self) -> None:
        (self._folder / "vici").unlink(missing_ok=True)
        self._process = subprocess.Popen([*self._prefix, "charon-systemd"])
        wait_for("strongSwan", (self._folder / "vici").exists)
        self.control("--load-all", "--file", self._folder / "swanctl.conf")

    def control(self, *words: object) -> str:
        return run(*self._prefix, "swanctl", *words, "--uri", f"unix://{self._folder}/vici")

    def stop(self) -> None:
        """It takes its policies with it."""
        self._process.terminate()
        self._process.wait()


class ClearText:
    """Counts the TCP packets that leave a card with data or a SYN, and those that leave as ESP."""

    def __init__(self, stack: ExitStack, card: str) -> None:
        self.handshakes = self.clear = self.encrypted = 0
        self._socket = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM))
        self._socket.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE
        self._socket.bind((card, ETH_P_ALL))
        self._socket.setblocking(False)

    def update(self) -> "ClearText":
        """Reads what has been captured. It fails if the capture has dropped anything."""
        with suppress(BlockingIOError):
            while True:
                self._count(*self._socket.recvfrom(128))
        assert self._socket.getsockopt(263, 6, 8)[4:] == bytes(4)  # PACKET_STATISTICS
        return self

    def _count(self, packet: bytes, source: tuple[object, ...]) -> None:
        if source[1:3] != (ETH_P_IP, socket.PACKET_OUTGOING):
            return
        self.encrypted += packet[9] == socket.IPPROTO_ESP
        if packet[9] == socket.IPPROTO_TCP:
            headers = 20 + (packet[32] >> 4) * 4
            self.handshakes += bool(packet[33] & SYN)
            self.clear += int.from_bytes(packet[2:4]) != headers or bool(packet[33] & SYN)
