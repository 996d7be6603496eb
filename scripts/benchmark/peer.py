# SPDX-License-Identifier: GPL-2.0
"""The second guest, which serves a null disk by LIO, over TCP and soft RoCE, and by NVMe."""

import signal
import socket
from contextlib import suppress
from pathlib import Path

from rig.rdma import IserLio, Link
from rig.system import load_modules, run, wait_for, write
from rig.targets import Lio, Outside

NVME_NAME = "nqn.2026-01.test.iscsi-rs:peer"
NVME_PORT = 4420
NULL_DISK = Path("/dev/nullb0")


class Peer:
    """Its LIO, as the first guest sees it."""

    name = "iqn.2026-01.test.iscsi-rs:lio0"
    address = "192.0.2.3"
    port = 10000
    first_lun = 0

    def __init__(self) -> None:
        Outside()
        wait_for("the second guest", self._is_ready, 600)

    def _is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection((self.address, NVME_PORT), 1):
            return True
        return False


class IserPeer(Peer):
    name = "iqn.2026-01.test.iscsi-rs:lio1"
    port = 10001


def _serve_nvme() -> None:
    load_modules("nvmet_tcp")
    root = Path("/sys/kernel/config/nvmet")
    subsystem, port = root / "subsystems" / NVME_NAME, root / "ports/1"
    namespace = subsystem / "namespaces/1"
    for directory in (subsystem, namespace, port):
        directory.mkdir()
    write(subsystem / "attr_allow_any_host", 1)
    write(namespace / "device_path", NULL_DISK)
    write(namespace / "enable", 1)
    address = {"trtype": "tcp", "adrfam": "ipv4", "traddr": Peer.address, "trsvcid": NVME_PORT}
    for name, value in address.items():
        write(port / f"addr_{name}", value)
    (port / "subsystems" / NVME_NAME).symlink_to(subsystem)


def serve() -> None:
    interface = Outside(own_address=Peer.address).interface
    run("modprobe", "null_blk", "nr_devices=3", "gb=1", "irqmode=0")
    with (
        Lio(
            address=Peer.address,
            number=0,
            device=NULL_DISK.with_name("nullb1"),
            MaxRecvDataSegmentLength=262144,
            MaxXmitDataSegmentLength=262144,
        ),
        Link("rxe", interface, Peer.address) as link,
        IserLio(link, number=1, device=NULL_DISK.with_name("nullb2")),
    ):
        # Its port is the sign that all is ready.
        _serve_nvme()
        signal.pause()
