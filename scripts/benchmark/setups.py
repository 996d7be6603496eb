# SPDX-License-Identifier: GPL-2.0
"""What a load can run on. Each setup puts what it makes on a stack, and returns its disks."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from rig import driver, multipath
from rig.ctl import Own
from rig.session import DIGESTS, Session, Sysfs
from rig.system import read, run, wait_for, write
from rig.targets import Outside, OutsideModel

NULL_DISK = 2
TUNING = {"cmds_max": 1024, "queue_depth": 128, "first_burst": 262144, "max_burst": 262144}

# The second argument says whether the load wants digests.
type Setup = Callable[[ExitStack, bool], list[Path]]


def tune(disk: Path) -> Path:
    for name, value in (("scheduler", "none"), ("nomerges", 2)):
        write(Path("/sys/block", disk.name, "queue", name), value)
    return disk


def null_disk(session: Sysfs, has_digests: bool = False) -> Path:
    assert session["data_digest"] == session["header_digest"] == str(int(has_digests))
    wait_for("the null disk", session.link(NULL_DISK).exists)
    return session.link(NULL_DISK).resolve()


def by_iscsid(is_stock: bool, is_tuned: bool) -> Setup:
    def set_up(stack: ExitStack, has_digests: bool) -> list[Path]:
        if is_stock:
            stack.enter_context(driver.stock())
        settings = {**(TUNING if is_tuned else {}), **(DIGESTS if has_digests else {})}
        disk = null_disk(
            stack.enter_context(Session(Outside(), "default", **settings)), has_digests
        )
        return [tune(disk) if is_tuned else disk]

    return set_up


def untuned_iscsictl(stack: ExitStack, _: bool) -> list[Path]:
    return [null_disk(stack.enter_context(Own(Outside())))]


def own_session(stack: ExitStack, *words: str) -> Path:
    return tune(null_disk(stack.enter_context(Own(Outside(), *words, commands=1024))))


def sessions(count: int) -> Setup:
    return lambda stack, _: [own_session(stack, f"--isid=80{n:010x}") for n in range(count)]


def four_connections(stack: ExitStack, _: bool) -> list[Path]:
    return [own_session(stack, "--connections=4", "--placement=round-robin")]


def four_stock_paths(stack: ExitStack, _: bool) -> list[Path]:
    stack.enter_context(driver.stock())
    paths = [
        stack.enter_context(Session(portal, "default", **TUNING)) for portal in Outside.paths()
    ]
    return [tune(multipath.join(stack, [tune(null_disk(path)) for path in paths]))]


def at_level(level: int) -> Setup:
    def set_up(stack: ExitStack, _: bool) -> list[Path]:
        session = stack.enter_context(Own(OutsideModel(), erl=level))
        assert session["erl"] == str(level)
        return [tune(session.disk)]

    return set_up


def no_network(stack: ExitStack, _: bool) -> list[Path]:
    """The same stack above the driver, with no copy."""
    run("modprobe", "scsi_debug", "fake_rw=1", "delay=0", "virtual_gb=1")
    stack.callback(run, "modprobe", "-r", "--wait=10000", "scsi_debug")
    run("udevadm", "settle")
    blocks = Path("/sys/block").glob("sd*")
    (block,) = (block for block in blocks if read(block / "device/model") == "scsi_debug")
    return [tune(Path("/dev", block.name))]
