# SPDX-License-Identifier: GPL-2.0
"""The loads."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from rig.disk import Fio
from rig.system import read

KIB = 1024
# How much of a disk a load uses.
SPAN = "1g"


class Needs(IntEnum):
    """What a load asks of its session."""

    NOTHING = 0
    DIGESTS = 1
    POLLING = 2


@dataclass(frozen=True)
class Load:
    name: str
    pattern: str
    # The mean size, and how far each I/O's can be from that.
    size: int
    depth: int
    batch: int = 1
    needs: Needs = Needs.NOTHING
    size_spread: int = 0

    @property
    def writes(self) -> bool:
        return not self.pattern.endswith("read")

    def options(self, disk: Path, span: str) -> dict[str, object]:
        """The load in fio's words."""
        sizes = f"{self.size - self.size_spread}-{self.size + self.size_spread}"
        options: dict[str, object] = {"rw": self.pattern, "bsrange": sizes, "iodepth": self.depth}
        if self.pattern == "randrw":
            options["rwmixread"] = 70
        if self.batch > 1:
            options |= {"iodepth_batch": self.batch, "iodepth_low": self.depth - self.batch}
        # A disk that cannot be polled runs the load as usual, for comparison.
        polls = Path("/sys/block", disk.name, "queue/io_poll")
        if self.needs == Needs.POLLING and read(polls) == "1":
            options |= {"ioengine": "io_uring", "hipri": 1}
        return options | {"size": span, "norandommap": 1}

    def start(self, disks: list[Path], span: str, **options: object) -> Fio:
        """Runs on each of the disks until it is stopped, unless fio's `options` end it."""
        return Fio.unverified(*disks, **options | self.options(disks[0], span))


SMALL_READS = Load("4 KiB random read, depth 32", "randread", 4 * KIB, 32, batch=16)
SMALL_WRITES = Load("4 KiB random write, depth 32", "randwrite", 4 * KIB, 32, batch=16)
SINGLE_READS = Load("4 KiB random read, depth 1", "randread", 4 * KIB, 1)
POLLED_READS = Load("The same, polled", "randread", 4 * KIB, 1, needs=Needs.POLLING)
LARGE_READS = Load("256 KiB read, depth 8", "read", 256 * KIB, 8)
LARGE_WRITES = Load("256 KiB write, depth 8", "write", 256 * KIB, 8)
CHECKED_READS = Load("256 KiB read, both digests", "read", 256 * KIB, 8, needs=Needs.DIGESTS)
CHECKED_WRITES = Load("256 KiB write, both digests", "write", 256 * KIB, 8, needs=Needs.DIGESTS)
MIXED = Load("70% reads, 4 to 64 KiB", "randrw", 34 * KIB, 32, size_spread=30 * KIB)

SMALL = [SMALL_READS, SMALL_WRITES]
PLAIN = [*SMALL, SINGLE_READS, LARGE_READS, LARGE_WRITES, MIXED]
CHECKED = [CHECKED_READS, CHECKED_WRITES]
