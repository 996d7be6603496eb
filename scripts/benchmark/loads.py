# SPDX-License-Identifier: GPL-2.0
"""The loads."""

from dataclasses import dataclass
from pathlib import Path

from rig.disk import Fio

KIB = 1024


@dataclass(frozen=True)
class Load:
    name: str
    pattern: str
    size: int
    depth: int
    batch: int = 1
    has_digests: bool = False

    @property
    def writes(self) -> bool:
        return "write" in self.pattern

    def start(self, disks: list[Path], span: str, **options: object) -> Fio:
        """Runs on each of the disks until it is stopped, unless fio's `options` end it."""
        options |= {"rw": self.pattern, "bs": self.size, "iodepth": self.depth}
        if self.batch > 1:
            options |= {"iodepth_batch": self.batch, "iodepth_low": self.depth - self.batch}
        return Fio.unverified(*disks, size=span, norandommap=1, **options)


SMALL_READS = Load("4 KiB random read, depth 32", "randread", 4 * KIB, 32, batch=16)
SMALL_WRITES = Load("4 KiB random write, depth 32", "randwrite", 4 * KIB, 32, batch=16)
SINGLE_READS = Load("4 KiB random read, depth 1", "randread", 4 * KIB, 1)
LARGE_READS = Load("256 KiB read, depth 8", "read", 256 * KIB, 8)
LARGE_WRITES = Load("256 KiB write, depth 8", "write", 256 * KIB, 8)
CHECKED_WRITES = Load("256 KiB write, both digests", "write", 256 * KIB, 8, has_digests=True)

SMALL = [SMALL_READS, SMALL_WRITES]
PLAIN = [*SMALL, SINGLE_READS, LARGE_READS, LARGE_WRITES]
