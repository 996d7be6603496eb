# SPDX-License-Identifier: GPL-2.0
"""Files on a mounted disk."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .system import run


@contextmanager
def mounted(disk: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        run("mount", disk, directory)
        try:
            yield Path(directory)
        finally:
            run("umount", directory)


def write_files(
    directory: Path, sums: dict[str, bytes], should_go_on: Callable[[], object]
) -> None:
    """Writes synced files for as long as asked, and notes their checksums."""
    number = 0
    while should_go_on():
        data, path = os.urandom(1 + number * 37717 % 400000), directory / str(number % 24)
        with open(path, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        sums[path.name] = hashlib.sha256(data).digest()
        number += 1


def checksums(directory: Path) -> dict[str, bytes]:
    files = (path for path in directory.iterdir() if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in files}
