# SPDX-License-Identifier: GPL-2.0
"""Loading our module or the stock one, and iscsid."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .system import load_modules, read, run, wait_for, write

MODULE = os.environ.get("ISCSI_RS_MODULE", str(Path(__file__).parents[2] / "build/iscsi_tcp_rs.ko"))
ISER_MODULE = str(Path(MODULE).with_name("ib_iser_rs.ko"))
OURS = Path("/sys/module/iscsi_tcp_rs")
OUR_ISER = Path("/sys/module/ib_iser_rs")
STOCK = Path("/sys/module/iscsi_tcp")
STOCK_ISER = Path("/sys/module/ib_iser")
INITIATOR = "iqn.2026-01.test.iscsi-rs:initiator"


def _daemon_pids() -> list[int]:
    pids = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, name, state = read(stat).split()[:3]
            if name == "(iscsid)" and state != "Z":
                pids.append(int(pid))
    return pids


def signal_daemon(number: int) -> None:
    for pid in _daemon_pids():
        os.kill(pid, number)


def kill_daemon() -> None:
    signal_daemon(signal.SIGKILL)
    wait_for("iscsid to end", lambda: not _daemon_pids())
    Path("/run/iscsid.pid").unlink(missing_ok=True)


def start_daemon(prefix: Sequence[str] = ()) -> None:
    if not Path("/run/iscsid.pid").exists():
        write("/etc/iscsi/initiatorname.iscsi", f"InitiatorName={INITIATOR}\n")
        # Otherwise udev reads a disk after each write to it, into the faults that a test sets up.
        Path("/run/udev/rules.d").mkdir(exist_ok=True)
        write("/run/udev/rules.d/99-no-watch.rules", 'KERNEL=="sd*", OPTIONS:="nowatch"\n')
        run("udevadm", "control", "--reload")
        run(*prefix, "iscsid")


def load(*parameters: str) -> None:
    load_modules("scsi_transport_iscsi", "sd_mod", "sg")
    run("insmod", MODULE, *parameters)


def remove(*modules: Path) -> None:
    for module in modules:
        if module.exists():
            wait_until_unused(module)
            run("rmmod", module.name)


def unload() -> None:
    """Unloads whichever drivers are there. ib_iser_rs holds ours, and so may an alias."""
    remove(STOCK_ISER, OUR_ISER, STOCK, OURS)


def load_iser() -> None:
    """Loads ib_iser_rs, unless it is there. iscsi_tcp_rs must be."""
    if not OUR_ISER.exists():
        remove(STOCK_ISER)
        load_modules("rdma_cm", "ib_core")
        run("insmod", ISER_MODULE)


def unload_iser() -> None:
    """Unloads whichever iSER driver is there."""
    remove(OUR_ISER, STOCK_ISER)


def wait_until_unused(module: Path = OURS) -> None:
    wait_for(f"{module.name} to be unused", lambda: read(module / "refcnt") == "0")


def ensure_loaded() -> None:
    if not OURS.exists():
        unload()
        load()
    start_daemon()


@contextmanager
def stock() -> Iterator[None]:
    """Puts iscsi_tcp in our place for a while."""
    unload()
    load_modules("iscsi_tcp", "sd_mod", "sg")
    try:
        yield
    finally:
        unload()
        load()


@contextmanager
def stock_iser() -> Iterator[None]:
    """Puts ib_iser in the place of ib_iser_rs for a while. The debug kernel has none."""
    was_ours = OUR_ISER.exists()
    unload_iser()
    load_modules("ib_iser", "sd_mod", "sg")
    try:
        yield
    finally:
        unload_iser()
        if was_ours:
            load_iser()


@contextmanager
def parameter(name: str, value: object) -> Iterator[None]:
    path = OURS / "parameters" / name
    old = read(path)
    write(path, value)
    try:
        yield
    finally:
        write(path, old)
