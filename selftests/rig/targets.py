# SPDX-License-Identifier: GPL-2.0
"""Other people's targets: LIO, tgt, istgt and the iscsi-target crate, with their disks in files."""

import itertools
import os
import signal
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .driver import INITIATOR
from .session import Portal, portal_at, portal_of
from .system import load_modules, mount_once, read, run, wait_for, write

MIB = 1 << 20
IFF_UP = 1

# What they are set to accept, so that the initiator's offer decides.
GENEROUS = {
    "InitialR2T": "No",
    "MaxBurstLength": 1048576,
    "FirstBurstLength": 262144,
    "MaxOutstandingR2T": 8,
    "DefaultTime2Wait": 0,
}

ISTGT_CONF = """
[Global]
  NodeBase "iqn.2026-01.test.iscsi-rs"
  PidFile {directory}/pid
  AuthFile /dev/null
  MediaDirectory {directory}
  DiscoveryAuthMethod None
{params}
[UnitControl]
  AuthMethod None
[PortalGroup1]
{portals}
[InitiatorGroup1]
  InitiatorName "ALL"
  Netmask ALL
[LogicalUnit1]
  TargetName {name}
  Mapping PortalGroup1 InitiatorGroup1
  AuthMethod None
  UseDigest Auto
  UnitType Disk
  UnitInquiry "istgt" "disk" "0" "{number}"
  QueueDepth 64
  LUN0 Storage {file} Auto
"""

_numbers = itertools.count(os.getpid() % 200 * 100)


class _Target(ABC):
    first_lun = 0

    def __init__(
        self, kind: str, size: int, address: str, luns: int, number: int | None = None
    ) -> None:
        self.number = next(_numbers) if number is None else number
        self.name = f"iqn.2026-01.test.iscsi-rs:{kind}{self.number}"
        self.address, self.port = address, 10000 + self.number
        self._portals: list[Portal] = [self]
        self._undo = ExitStack()
        directory = Path(self._undo.enter_context(tempfile.TemporaryDirectory(dir="/run")))
        self.files = [directory / f"lun{lun}" for lun in range(luns)]
        for file in self.files:
            file.touch()
            os.truncate(file, size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def add_portal(self, address: str) -> Portal:
        """Listens on another address too, with the same port and in the same portal group."""
        portal = portal_at(address, self)
        self._portals.append(portal)
        self._listen(portal)
        return portal

    def _is_listening(self) -> bool:
        return len(run("ss", "-Hltn", "sport", "=", self.port).splitlines()) == len(self._portals)

    @abstractmethod
    def _listen(self, portal: Portal) -> None: ...


class Lio(_Target):
    """LIO, through configfs. `params` are its iSCSI keys, and `prefix` enters its namespace.

    A `device` is served in place of a file.
    """

    def __init__(
        self,
        size: int = 16 * MIB,
        address: str = "127.0.0.1",
        luns: int = 1,
        recovery_level: int = 0,
        prefix: Sequence[str] = (),
        number: int | None = None,
        device: Path | None = None,
        **params: object,
    ) -> None:
        super().__init__("lio", size, address, luns, number)
        self._prefix = prefix
        store_module = "target_core_iblock" if device else "target_core_file"
        load_modules("target_core_mod", store_module, "iscsi_target_mod")
        mount_once("configfs", "/sys/kernel/config")
        root = Path("/sys/kernel/config/target")
        (root / "iscsi").mkdir(exist_ok=True)
        backend = self._make(root / f"core/{'iblock' if device else 'fileio'}_{self.number}")
        self._stores = [self._make(backend / file.name) for file in self.files]
        for lun, (file, store) in enumerate(zip(self.files, self._stores, strict=True)):
            in_file = f"fd_dev_name={file},fd_dev_size={size},fd_buffered_io=1"
            write(store / "control", f"udev_path={device}" if device else in_file)
            write(store / "wwn/vpd_unit_serial", f"{self.number:08x}{lun:08x}")
            write(store / "enable", 1)
        self._target = self._make(root / "iscsi" / self.name)
        self._level, self._params = recovery_level, GENEROUS | {"AuthMethod": "CHAP,None"} | params
        self.group = self._make_group(1, self)
        self.acl = self.group / "acls" / INITIATOR
        # A LUN can be removed only when no other is mapped to its volume.
        for lun in range(luns):
            self._undo.callback(self.map, lun, None)

    def _make_group(self, tag: int, portal: Portal) -> Path:
        group = self._make(self._target / f"tpgt_{tag}")
        write(group / "attrib/authentication", 0)
        write(group / "attrib/default_erl", self._level)
        for key, value in self._params.items():
            write(group / "param" / key, value)
        acl = self._make(group / "acls" / INITIATOR)
        for lun, store in enumerate(self._stores):
            self._link(acl / f"lun_{lun}", self._link(group / f"lun/lun_{lun}", store))
        self._listen_in(group, portal)
        write(group / "enable", 1)
        self._undo.callback(write, group / "enable", 0)
        return group

    def add_group(self, address: str) -> Portal:
        """Serves the same volumes in a second portal group, at another address."""
        portal = portal_at(address, self)
        self._make_group(2, portal)
        return portal

    def map(self, lun: int, volume: int | None) -> None:
        """Gives a LUN to the volume in `files[volume]`, or to none."""
        link = self.acl / f"lun_{lun}/link"
        link.unlink(missing_ok=True)
        if volume is not None:
            link.symlink_to(self.group / f"lun/lun_{volume}")

    def _listen(self, portal: Portal) -> None:
        self._listen_in(self.group, portal)

    def _listen_in(self, group: Path, portal: Portal) -> None:
        # configfs takes no scope, so a link-local address is served by the wildcard.
        name = f"[::]:{portal.port}" if "%" in portal.address else portal_of(portal)
        directory = group / "np" / name
        if self._prefix:
            run(*self._prefix, "mkdir", directory)
            self._undo.callback(directory.rmdir)
        else:
            self._make(directory)

    def _make(self, directory: Path) -> Path:
        directory.mkdir()
        self._undo.callback(directory.rmdir)
        return directory

    def _link(self, directory: Path, to: Path) -> Path:
        link = self._make(directory) / "link"
        link.symlink_to(to)
        self._undo.callback(link.unlink, missing_ok=True)
        return directory

    def require_chap(self, **secrets: str) -> None:
        """The keys are the files of an ACL's auth folder."""
        write(self.group / "attrib/authentication", 1)
        for key, value in secrets.items():
            write(self.acl / "auth" / key, value)


class Tgt(_Target):
    """A tgtd of its own, with a disk or a tape as LUN 1. `params` are its iSCSI keys.

    A `device` is served in place of a file, past the page cache.
    """

    first_lun = 1
    _driver = "iscsi"
    _options: Sequence[str] = ("--iscsi", "portal=")

    def __init__(
        self,
        size: int = 16 * MIB,
        is_tape: bool = False,
        device: Path | None = None,
        volumes: int = 1,
        address: str = "127.0.0.1",
        **params: object,
    ) -> None:
        super().__init__("tgt", size, address, volumes)
        self.is_tape, self._params = is_tape, params
        self._accounts: Sequence[tuple[str, str]] = ()
        self._store = ["-b", device, "--bsoflags=direct"] if device else ["-b", self.files[0]]
        if is_tape:
            self.files[0].unlink()
            image = ["--barcode=1", f"--size={size // MIB}", "--type=data", "--file", self.files[0]]
            run("tgtimg", "--op=new", "--device-type=tape", *image)
        with self._undo:
            self._undo.callback(self.kill)
            self.start()
            self._undo = self._undo.pop_all()

    def admin(self, mode: str, operation: str, *arguments: object) -> str:
        common = ["-C", self.number, "--lld", self._driver, "--mode", mode, "--op", operation]
        return run("tgtadm", *common, *arguments)

    def set(self, **params: object) -> None:
        for key, value in params.items():
            self.admin("target", "update", "--tid=1", "-n", key, "-v", value)

    def require_chap(self, *accounts: tuple[str, str]) -> None:
        """Takes the initiator's name and secret, and then the target's. They outlive a restart."""
        self._accounts = accounts
        for (user, secret), direction in zip(accounts, ([], ["--outgoing"]), strict=False):
            self.admin("account", "new", "--user", user, "--password", secret)
            self.admin("account", "bind", "--tid=1", "--user", user, *direction)

    def start(self) -> None:
        socket = Path(f"/run/tgtd/socket.{self.number}")
        socket.unlink(missing_ok=True)
        # The portal comes last, so that nobody logs in to a target that is half set up.
        self._process = subprocess.Popen(
            ["tgtd", "-f", "-t", "2", "-C", str(self.number), *self._options],
            stderr=subprocess.DEVNULL,
        )
        wait_for("tgtd", socket.exists)
        self.admin("target", "new", "--tid=1", "-T", self.name)
        kind = ["--device-type=tape", "--bstype=ssc"] if self.is_tape else []
        self.admin("logicalunit", "new", "--tid=1", "--lun=1", *self._store, *kind)
        self.set(**self._params)
        self.require_chap(*self._accounts)
        self.admin("target", "bind", "--tid=1", "-I", "ALL")
        for portal in self._portals:
            self._listen(portal)

    def _listen(self, portal: Portal) -> None:
        self.admin("portal", "new", "--param", f"portal={portal_of(portal)}")

    def map(self, lun: int, volume: int) -> None:
        """Gives a LUN to the volume in `files[volume]`. The first has tgt's default name."""
        unit = ["--tid=1", f"--lun={lun}"]
        self.admin("logicalunit", "delete", *unit)
        self.admin("logicalunit", "new", *unit, "-b", self.files[volume])
        if volume:
            self.admin(
                "logicalunit", "update", *unit, f"--params=scsi_id={volume},scsi_sn={volume}"
            )

    def stall(self, seconds: float) -> None:
        self._process.send_signal(signal.SIGSTOP)
        threading.Timer(seconds, self._process.send_signal, [signal.SIGCONT]).start()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Istgt(_Target):
    """An istgt of its own, with one disk. `params` are its global keys, such as MaxConnections.

    It reads its portals only as it starts, so `add_portal` restarts it.
    """

    def __init__(self, size: int = 16 * MIB, **params: object) -> None:
        super().__init__("istgt", size, "127.0.0.1", 1)
        # It refuses to start with InitialR2T=No.
        self._params = GENEROUS | {"InitialR2T": "Yes"} | params
        self.start()
        self._undo.callback(self.kill)

    def start(self) -> None:
        directory = self.files[0].parent
        text = ISTGT_CONF.format(
            directory=directory,
            params="\n".join(f"  {key} {value}" for key, value in self._params.items()),
            portals="\n".join(f"  Portal DA1 {portal_of(portal)}" for portal in self._portals),
            name=self.name,
            number=self.number,
            file=self.files[0],
        )
        write(directory / "conf", text)
        (directory / "pid").unlink(missing_ok=True)
        with open(directory / "log", "w") as log:
            command = ["istgt", "-D", "-c", str(directory / "conf")]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for("istgt", lambda: self._process.poll() is not None or self._is_listening())
        assert self._process.poll() is None, read(directory / "log")

    def _listen(self, portal: Portal) -> None:
        self.kill()
        self.start()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Crate(_Target):
    """The iscsi-target crate, behind rust/file-target. It has one disk, and no keys to set."""

    def __init__(self, size: int = 16 * MIB) -> None:
        super().__init__("crate", size, "127.0.0.1", 1)
        with self._undo:
            command = ["iscsi-file-target", portal_of(self), self.name, str(self.files[0])]
            self._process = subprocess.Popen(command)
            self._undo.callback(self.kill)
            wait_for(command[0], lambda: self._process.poll() is not None or self._is_listening())
            assert self._process.poll() is None, f"{command[0]} did not start"
            self._undo = self._undo.pop_all()

    def _listen(self, portal: Portal) -> None:
        raise NotImplementedError("the crate listens on one address only")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class Outside:
    """The tgt that scripts/lab.d/outside runs beside the guest. LUN 2 is a null disk."""

    GUEST = "192.0.2.2"

    name = "iqn.2026-01.test.iscsi-rs:outside"
    address = "192.0.2.1"
    port = 3260
    first_lun = 1

    @staticmethod
    def is_there() -> bool:
        return "ISCSI_RS_OUTSIDE" in os.environ

    @classmethod
    def paths(cls) -> list[Portal]:
        """Its four portals."""
        first = cls()
        return [first, *(portal_at(f"192.0.2.{host}", first) for host in (11, 12, 13))]

    def __init__(self, own_address: str = GUEST) -> None:
        load_modules("virtio_net")
        (device,) = Path("/sys/bus/virtio/drivers/virtio_net").glob("virtio*/net/*")
        self.interface = device.name
        if not int(read(device / "flags"), 16) & IFF_UP:
            run("ip", "address", "replace", f"{own_address}/24", "dev", device.name)
            run("ip", "link", "set", device.name, "up")
