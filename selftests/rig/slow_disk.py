# SPDX-License-Identifier: GPL-2.0
"""A block device for a target to serve, which can hold one write back while later ones pass."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .disk import BLOCK, read_direct
from .system import load_modules, run, wait_for
from .targets import MIB

SIZE = 16 * MIB


def _remove(name: str) -> None:
    wait_for(f"{name} to go", lambda: not run("dmsetup", "remove", name, check=False))


def _create(stack: ExitStack, name: str, target: str) -> Path:
    run("dmsetup", "create", name, "--table", f"0 {SIZE // BLOCK} {target}")
    stack.callback(_remove, name)
    return Path(
        "/dev", run("dmsetup", "info", "-C", "--noheadings", "-o", "blkdevname", name).strip()
    )


class SlowDisk:
    """dm-switch sends a write either straight to a loop device, or to it through dm-delay."""

    def __init__(self, stack: ExitStack, seconds: int) -> None:
        load_modules("loop", "dm_delay", "dm_switch")
        file = stack.enter_context(tempfile.NamedTemporaryFile(dir="/run"))
        os.truncate(file.name, SIZE)
        self._loop = Path(run("losetup", "--find", "--show", file.name).strip())
        stack.callback(run, "losetup", "--detach", self._loop)
        delay = _create(stack, "delay", f"delay {self._loop} 0 0 {self._loop} 0 {seconds}000")
        paths = f"{self._loop} 0 {delay} 0"
        self.device = _create(stack, "switch", f"switch 2 {SIZE // BLOCK} 0 {paths}")

    def _switch_to(self, path: int) -> None:
        run("dmsetup", "message", "switch", 0, "set_region_mappings", f"0:{path}")

    def is_holding(self) -> bool:
        _reads, writes, _flushes = run("dmsetup", "status", "delay").split()[-3:]
        return writes != "0"

    def hold[T](self, start_write: Callable[[], T]) -> T:
        """Holds the write that this function starts, and returns its result."""
        self._switch_to(1)
        started = start_write()
        wait_for("the write to reach the backend", self.is_holding)
        self._switch_to(0)
        return started

    def final_contents(self, offset: int, length: int) -> bytes:
        wait_for("the backend to finish", lambda: not self.is_holding())
        return read_direct(self._loop, offset, length)
