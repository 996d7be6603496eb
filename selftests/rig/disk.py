# SPDX-License-Identifier: GPL-2.0
"""I/O on a disk: direct, by SG_IO, and with fio."""

import ctypes
import fcntl
import json
import mmap
import os
import signal
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .system import read, wait_for

BLOCK = 512
POISON = b"\xa5"

# Host bytes of a SCSI result.
DID_TIME_OUT, DID_ERROR, DID_RESET, DID_TRANSPORT_DISRUPTED = 0x03, 0x07, 0x08, 0x0E


def read_direct(disk: Path, offset: int, length: int) -> bytes:
    with open(os.open(disk, os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
        buffer = mmap.mmap(-1, length)
        buffer.write(POISON * length)
        assert os.preadv(file.fileno(), [buffer], offset) == length
        return buffer[:]


def write_direct(disk: Path, offset: int, data: bytes) -> None:
    with open(os.open(disk, os.O_WRONLY | os.O_DIRECT), "wb", 0) as file:
        buffer = mmap.mmap(-1, len(data))
        buffer.write(data)
        assert os.pwrite(file.fileno(), buffer, offset) == len(data)


def round_trip(disk: Path, length: int = 1 << 20, offset: int = 0) -> bytes:
    """Writes fresh data, reads it back, and returns it."""
    data = os.urandom(length)
    write_direct(disk, offset, data)
    assert read_direct(disk, offset, length) == data, "wrong data"
    return data


def in_background[T](function: Callable[..., T], *arguments: Any) -> Future[T]:
    """The thread does not keep the program alive, so a hang is reported."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


@contextmanager
def scribbling_on(memory: mmap.mmap) -> Iterator[None]:
    """Keeps changing a buffer, from another thread."""
    is_done = threading.Event()

    def scribble() -> None:
        with open("/dev/urandom", "rb", 0) as noise:
            while not is_done.is_set():
                noise.readinto(memory)

    scribbler = in_background(scribble)
    try:
        yield
    finally:
        is_done.set()
        scribbler.result()


@dataclass
class Reply:
    status: int
    host: int
    residual: int
    sense: bytes
    data: bytes

    @property
    def is_good(self) -> bool:
        return self.status == 0 and self.host == 0


def cdb10(opcode: int, offset: int, length: int) -> bytes:
    return struct.pack(">BxIxHx", opcode, offset // BLOCK, length // BLOCK)


def sg_io(
    disk: Path, cdb: bytes, transfer: int | bytes = 0, timeout: int = 30, skew: int | None = None
) -> Reply:
    """Sends one command, which is not retried. `transfer` is a length to read, or data to write.

    With a `skew`, the buffer starts that far into a page, and what is around it must not change.
    """
    data = POISON * transfer if isinstance(transfer, int) else transfer
    direction = -1 if not data else -3 if isinstance(transfer, int) else -2
    margin = b"" if skew is None else POISON * 3 * mmap.PAGESIZE
    parts = (POISON * len(data) + margin, cdb, bytes(96))
    buffers = [ctypes.create_string_buffer(part, len(part)) for part in parts]
    addresses = [ctypes.addressof(buffer) for buffer in buffers]
    start = 0 if skew is None else -addresses[0] % mmap.PAGESIZE + skew
    addresses[0] += start
    ctypes.memmove(addresses[0], data, len(data))
    request = struct.pack(
        "iiBBHIPPPI", ord("S"), direction, len(cdb), 96, 0, len(data), *addresses, timeout * 1000
    )
    header = bytearray(request.ljust(88, b"\0"))
    with open(os.open(disk, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        fcntl.ioctl(file, 0x2285, header)
    status, sense_length, host, residual = struct.unpack_from("BxxBHxxi", header, 64)
    memory, end = buffers[0].raw, start + len(data)
    assert memory[:start] + memory[end:] == margin, "memory beside the buffer was changed"
    return Reply(status, host, residual, buffers[2].raw[:sense_length], memory[start:end])


@dataclass
class Totals:
    ios: int
    errors: int
    worst_latency: float
    # fio's own report on each direction, "read" and "write".
    sides: dict[str, Any]


class Fio:
    """A run of fio with O_DIRECT. By default it writes fresh data and verifies all of it."""

    def __init__(self, *disks: Path, **options: object) -> None:
        verified = {"verify": "crc32c", "verify_fatal": 1, "verify_state_save": 0}
        defaults = {"rw": "randwrite", "bsrange": "512-128k", "iodepth": 16, "size": "8m"}
        fixed = {"direct": 1, "ioengine": "libaio", "randrepeat": 0, "group_reporting": 1}
        chosen = defaults | verified | fixed | options
        words = [f"--{key}={value}" for key, value in chosen.items() if value is not None]
        jobs = [word for disk in disks for word in (f"--name={disk.name}", f"--filename={disk}")]
        self._process = subprocess.Popen(
            ["fio", "--thread", "--output-format=json", *words, *jobs],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    @classmethod
    def endless(cls, *disks: Path, **options: object) -> Self:
        """Keeps writing and verifying until `stop`."""
        return cls(*disks, **{"time_based": 1, "runtime": 600, "verify_backlog": 64} | options)

    @classmethod
    def unverified(cls, *disks: Path, **options: object) -> Self:
        """Runs until `stop`, in blocks of the size `bs`, and checks nothing."""
        unchecked = {"verify": None, "verify_backlog": None, "bsrange": None}
        return cls.endless(*disks, **unchecked | options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait(120)

    def check_running(self) -> bool:
        assert self._process.poll() is None, f"fio ended early: {self._process.communicate()[1]}"
        return True

    def pause(self) -> None:
        """Submits nothing more until `resume`."""
        self._process.send_signal(signal.SIGSTOP)
        threads = Path(f"/proc/{self._process.pid}/task")
        wait_for("fio", lambda: all(") T " in read(each) for each in threads.glob("*/stat")))

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def stop(self, allow_errors: bool = False) -> Totals:
        self.check_running()
        self._process.terminate()
        return self.finish(allow_errors)

    def finish(self, allow_errors: bool = False, seconds: float = 300) -> Totals:
        """Waits for the end. A wrong byte is a failure even where errors are allowed."""
        output, messages = self._process.communicate(timeout=seconds)
        assert "verify" not in messages and "{" in output, messages
        (job,) = json.loads(output[output.index("{") :])["jobs"]
        errors = job.get("total_err", 0) or job["error"]
        assert allow_errors or not errors, messages
        sides = {name: job[name] for name in ("read", "write")}
        worst = max(side["clat_ns"]["max"] for side in sides.values()) / 1e9
        totals = Totals(sum(side["total_ios"] for side in sides.values()), errors, worst, sides)
        if not totals.ios:
            raise RuntimeError("fio finished no I/O in the time that it had")
        return totals
