# SPDX-License-Identifier: GPL-2.0
"""An emulated machine that boots through an initramfs into systemd."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from rig.system import COMPLAINT, run

# An address on the caller's loopback. QEMU would translate its own, which discovery then reports.
OUTSIDE = "192.0.2.1"
GATEWAY = "10.0.2.2"
PATIENCE = 600
# The last machine's.
CONSOLE = Path("/lab/install/console")

QEMU = "qemu-system-x86_64 -accel tcg -cpu Westmere -smp 2 -m 1G -nodefaults -display none"
# This firmware trusts Debian's test key.
SECURE_BOOT = [
    "-machine",
    "q35,smm=on",
    "-drive",
    "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.snakeoil.fd",
    "-drive",
    "if=pflash,format=raw,snapshot=on,file=/usr/share/OVMF/OVMF_VARS_4M.snakeoil.fd",
]
OPTIONS = [
    "console=ttyS0 panic=-1 mitigations=off nokaslr norandmaps net.ifnames=0 root=LABEL=root rw",
    "systemd.debug_shell=ttyS1 systemd.journald.forward_to_console=1 systemd.show_status=0",
    "systemd.default_device_timeout_sec=300 systemd.default_timeout_start_sec=300",
    # Early in a boot, the clock's watchdog can wait for ever for the other CPU: see testing.rst.
    "tsc=nowatchdog",
    # The roots leave its module out.
    "systemd.mask=systemd-binfmt.service",
]
SERVE = """exec sh -c 'stty raw -echo; while echo "@@ $?"; read -r line; do \
(eval "$line") </dev/null 2>&1; done'"""


@contextmanager
def own_network() -> Iterator[None]:
    """What is started meanwhile has a loopback of its own, and no route out."""
    with open("/proc/self/ns/net") as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            run("ip", "link", "set", "lo", "up")
            run("ip", "address", "add", OUTSIDE, "dev", "lo")
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


class Machine:
    def __init__(self, shell: socket.socket) -> None:
        self._shell = shell

    def console(self) -> str:
        return CONSOLE.read_text(errors="replace")

    def _read_until(self, pattern: str) -> re.Match[str]:
        text = ""
        while not (found := re.fullmatch(pattern, text, re.DOTALL)):
            if not (more := self._shell.recv(65536)):
                raise EOFError(f"the machine has stopped after: {text}")
            text += more.decode(errors="replace")
        return found

    def _ask(self, line: str) -> re.Match[str]:
        self._shell.sendall(f"{line}\n".encode())
        return self._read_until(r"(.*)@@ (\d+)\n")

    def start_serving(self) -> None:
        self._read_until(r".*# ")
        self._ask(SERVE)

    def run(self, command: str, exit_code: int = 0) -> str:
        output, code = self._ask(command).groups()
        assert int(code) == exit_code, f"{command} exited with {code}: {output}"
        return output.strip()


def booted(
    kernel: Path,
    initramfs: Path,
    options: Sequence[str] = (),
    disk: Path | None = None,
    has_secure_boot: bool = False,
) -> AbstractContextManager[Machine]:
    """QEMU itself loads the kernel."""
    hardware = ["-kernel", str(kernel), "-initrd", str(initramfs)]
    hardware += ["-append", " ".join([*OPTIONS, *options])]
    hardware += ["-netdev", "user,id=out,ipv6=off", "-device", "virtio-net,netdev=out,romfile="]
    if disk:
        hardware += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
    if has_secure_boot:
        hardware += SECURE_BOOT
    return running(hardware)


@contextmanager
def running(hardware: Sequence[str]) -> Iterator[Machine]:
    """The machine has started with no failed unit, and afterwards shuts down with none."""
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        CONSOLE.write_text("")
        command = [*QEMU.split(), "-no-reboot", *hardware, "-serial", f"file:{CONSOLE}"]
        command += ["-chardev", f"socket,id=shell,fd={theirs.fileno()}", "-serial", "chardev:shell"]
        qemu = stack.enter_context(subprocess.Popen(command, pass_fds=[theirs.fileno()]))
        stack.callback(qemu.kill)
        theirs.close()
        ours.settimeout(PATIENCE)
        machine = Machine(ours)
        try:
            machine.start_serving()
            machine.run("systemctl is-system-running --wait || { systemctl --failed; false; }")
            yield machine
            ours.sendall(b"echo shutting down >/dev/kmsg; systemctl poweroff\n")
            qemu.wait(PATIENCE)
            _check_shutdown(machine.console())
        except Exception as error:
            error.add_note("\n".join(machine.console().splitlines()[-150:]))
            raise


def _check_shutdown(console: str) -> None:
    # A udev rule of sg3-utils warns of every multipath map.
    console = re.sub(r".*sg3_id\.rules.*", "", console)
    assert not (complaint := COMPLAINT.search(console)), complaint
    _, shutdown = console.split("shutting down", 1)
    trouble = r"I/O error|Cache.*failed|abandoned|timed out|Failed (unmounting|with result)"
    assert not (found := re.search(trouble, shutdown)), found
    assert "reboot: Power down" in shutdown
