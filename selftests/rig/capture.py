# SPDX-License-Identifier: GPL-2.0
"""What tshark makes of the traffic on iSCSI's own port."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from .system import run, wait_for

PORT = 3260


class Capture:
    """It must begin before the login, from which tshark learns the digests."""

    def __init__(self, stack: ExitStack) -> None:
        self._file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "iscsi.pcap")
        self._dumpcap = subprocess.Popen(
            ["dumpcap", "-q", "-B", "32", "-i", "lo", "-f", f"port {PORT}", "-w", self._file],
            stderr=subprocess.DEVNULL,
        )
        stack.callback(self._dumpcap.wait)
        stack.callback(self._dumpcap.kill)
        wait_for("the capture", self._file.exists)
        self._catch_up()
        self._since = 0.0

    def _catch_up(self) -> None:
        """dumpcap takes packets in batches, and drops the last one when it is stopped."""
        mark = os.urandom(16)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:

            def is_recorded() -> bool:
                sender.sendto(mark, ("127.0.0.1", PORT))
                return mark in self._file.read_bytes()

            wait_for("the capture to catch up", is_recorded)

    def skip_to_now(self) -> None:
        """tshark takes a scan's replies, which are cut to the length asked for, for malformed."""
        self._since = time.time()

    def decode(self, *fields: str) -> list[dict[str, list[str]]]:
        """Ends the capture, and returns each packet's values. None may be malformed."""
        self._catch_up()
        self._dumpcap.terminate()
        self._dumpcap.wait()
        names = ("frame.time_epoch", "_ws.malformed", *fields)
        options = [
            "-Y",
            "iscsi || (tcp && _ws.malformed)",
            "-T",
            "fields",
            *(f"-e{name}" for name in names),
        ]
        lines = run("tshark", "-r", self._file, *options).splitlines()
        rows = [line.split("\t") for line in lines if line.count("\t") == len(names) - 1]
        rows = [row for row in rows if float(row[0]) >= self._since]
        assert not (malformed := [row for row in rows if row[1]]), malformed
        return [
            {name: text.split(",") for name, text in zip(fields, row[2:], strict=True) if text}
            for row in rows
        ]
