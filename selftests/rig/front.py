# SPDX-License-Identifier: GPL-2.0
"""Programs called iscsiadm: open-iscsi's, and iscsictl in its place."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import driver
from .ctl import ctl
from .system import run, write

RECORDS = Path("/var/lib/iscsi")
OPEN_ISCSI = Path("/usr/sbin/iscsiadm")
# The two ends of the link between the machine and a container.
HOST_END, CONTAINER_END = "198.51.100.1", "198.51.100.2"


@dataclass
class Iscsiadm:
    command: list[str]
    # Where a target has to listen to be reached.
    address: str = "127.0.0.1"

    def attempt(self, line: str) -> subprocess.CompletedProcess[str]:
        words = [*self.command, *line.split()]
        return subprocess.run(words, capture_output=True, text=True, timeout=400)

    def __call__(self, line: str) -> str:
        """Runs a command that must succeed, and returns its output."""
        result = self.attempt(line)
        assert result.returncode == 0, result
        return result.stdout

    def exit_code(self, line: str) -> int:
        return self.attempt(line).returncode


def _mount(stack: ExitStack, *words: object) -> None:
    run("mount", *words)
    stack.callback(run, "umount", "--lazy", words[-1])


def _our_program() -> Path:
    return Path(shutil.which("iscsictl") or "iscsictl")


def empty_records(stack: ExitStack) -> None:
    """Hides what other tests have left, and what this one leaves."""
    _mount(stack, "-t", "tmpfs", "-o", "mode=700", "records", RECORDS)


@contextmanager
def open_iscsi() -> Iterator[Iscsiadm]:
    with ExitStack() as stack:
        empty_records(stack)
        iscsiadm = Iscsiadm([str(OPEN_ISCSI)])
        stack.callback(iscsiadm.attempt, "-m session -u")
        yield iscsiadm


@contextmanager
def ours(keeps_defaults: bool = False) -> Iterator[Iscsiadm]:
    """A machine without open-iscsi, whose iscsiadm is iscsictl. It has only an initiator's name,
    unless it `keeps_defaults` in iscsid.conf."""
    driver.kill_daemon()
    with ExitStack() as stack:
        empty_records(stack)
        if not keeps_defaults:
            _mount(stack, "-t", "tmpfs", "settings", "/etc/iscsi")
            write("/etc/iscsi/initiatorname.iscsi", f"InitiatorName={driver.INITIATOR}\n")
        _mount(stack, "--bind", "/dev/null", "/usr/sbin/iscsid")
        _mount(stack, "--bind", _our_program(), OPEN_ISCSI)
        stack.callback(ctl, "logout", "--all", "--force")
        yield Iscsiadm([str(OPEN_ISCSI)])


@contextmanager
def in_container() -> Iterator[Iscsiadm]:
    """A root with iscsictl and an initiator's name as its only files, and a network of its own."""
    driver.kill_daemon()
    with ExitStack() as stack:
        root = Path(tempfile.mkdtemp())
        _mount(stack, "-t", "tmpfs", "container", root)
        shutil.copy(_our_program(), root / "iscsiadm")
        (root / "etc/iscsi").mkdir(parents=True)
        write(root / "etc/iscsi/initiatorname.iscsi", f"InitiatorName={driver.INITIATOR}\n")
        for name in ("sys", "dev"):
            (root / name).mkdir()
            run("mount", "--bind", f"/{name}", root / name)
        run("ip", "netns", "add", "pod")
        stack.callback(run, "ip", "netns", "delete", "pod")
        run("ip", "link", "add", "pod", "up", "type", "veth", "peer", "eth0", "netns", "pod")
        stack.callback(run, "ip", "link", "delete", "pod")
        run("ip", "address", "add", f"{HOST_END}/24", "dev", "pod")
        run("ip", "-n", "pod", "address", "add", f"{CONTAINER_END}/24", "dev", "eth0")
        run("ip", "-n", "pod", "link", "set", "eth0", "up")
        enter = ["nsenter", "--net=/run/netns/pod"]
        stack.callback(ctl, "logout", "--all", "--force", prefix=enter)
        yield Iscsiadm([*enter, "chroot", str(root), "/iscsiadm"], HOST_END)
